//! The target is detected, and its dots are identified and located, in ray-traced images.

use std::time::Duration;

use geometry::{CameraPose, Frame, Point, Pose, Vector};
use pickd_calibration::target::{self, Dot};
use pickd_calibration::{TargetDetection, TargetPlacement};

use crate::support::INTRINSICS;

const BACKGROUND_LEVEL: f64 = 70.0;
const INK_LEVEL: f64 = 40.0;
const PAPER_LEVEL: f64 = 230.0;

fn build_camera() -> CameraPose {
    CameraPose::looking_along_x(&Pose::identity())
}

/// The pose of a target at `distance_mm` from the camera, rotated about its own axes.
fn build_target_pose(distance_mm: f64, rotation_deg: [f64; 3]) -> Pose {
    TargetPlacement::Stationary(Point::new(distance_mm, 10.0, -5.0)).compute_local_pose()
        * Pose::rotation(Vector::from(rotation_deg.map(f64::to_radians)))
}

/// Renders the target. The points of the sheet for which `is_visible` is false are occluded.
fn render_frame(target_pose: &Pose, is_visible: impl Fn(&Point) -> bool) -> Frame {
    let camera = build_camera();
    let dots: Vec<Dot> = target::iter_dots().collect();
    let origin = target_pose.inverse() * Point::origin();
    let compute_level = |point: Point| {
        let is_on_sheet = (0..2).all(|axis| 2.0 * point[axis].abs() < target::SHEET_SIZE_MM[axis]);
        if !is_on_sheet || !is_visible(&point) {
            return BACKGROUND_LEVEL;
        }
        let is_ink = dots
            .iter()
            .filter(|dot| (point.x - dot.centre.x).abs() < dot.radius_mm)
            .any(|dot| (dot.hole_radius_mm..dot.radius_mm).contains(&(point - dot.centre).norm()));
        if is_ink { INK_LEVEL } else { PAPER_LEVEL }
    };
    let shade_pixel = |index: usize| {
        let x = (index % INTRINSICS.width) as f64 + 0.5;
        let y = (index / INTRINSICS.width) as f64 + 0.5;
        let ray_point = camera.to_base(INTRINSICS.back_project([x, y], 1.0));
        let ray = target_pose.inverse_transform_point(&ray_point) - origin;
        // The illumination falls to half across the image.
        let illumination = 1.0 - x / (2 * INTRINSICS.width) as f64;
        [(compute_level(origin - ray * origin.z / ray.z) * illumination) as u8; 3]
    };
    let pixel_count = INTRINSICS.width * INTRINSICS.height;
    Frame {
        exposed_at: Duration::ZERO,
        intrinsics: INTRINSICS,
        rgb: (0..pixel_count).flat_map(shade_pixel).collect(),
        depth_mm: vec![f32::NAN; pixel_count],
    }
}

#[test]
fn target_is_detected_at_varied_distance_orientation_and_occlusion() {
    for (distance_mm, rotation_deg, max_visible_x_mm, min_dot_count) in [
        (170.0, [35.0, 0.0, 10.0], f64::MAX, 40),
        (300.0, [20.0, -30.0, 160.0], 50.0, 49),
        (550.0, [0.0, 45.0, -80.0], f64::MAX, 77),
    ] {
        let target_pose = build_target_pose(distance_mm, rotation_deg);
        let frame = render_frame(&target_pose, |point| point.x < max_visible_x_mm);
        let detection = TargetDetection::detect(&frame).unwrap();
        let dot_count = detection.dots().len();
        assert!(dot_count >= min_dot_count, "{dot_count} dots at {distance_mm} mm");

        let errors_px = detection.dots().iter().map(|dot| {
            let point = build_camera().to_optical(&(target_pose * dot.position));
            let [x, y] = INTRINSICS.project(point).unwrap();
            (x - dot.pixel.x).hypot(y - dot.pixel.y)
        });
        let mean_error_px = errors_px.sum::<f64>() / dot_count as f64;
        assert!(mean_error_px < 0.08, "mean error of {mean_error_px} px at {distance_mm} mm");

        let pose_error = target_pose.inv_mul(&detection.compute_target_pose());
        assert!(pose_error.translation.vector.norm() < 1.0);
        assert!(pose_error.rotation.angle() < 0.01);
    }
}

#[test]
fn target_with_an_occluded_ring_or_too_few_dots_is_not_detected() {
    let target_pose = build_target_pose(300.0, [0.0; 3]);
    let occluded_ring = render_frame(&target_pose, |point| point.x < 12.0);
    assert!(TargetDetection::detect(&occluded_ring).is_none());
    let nine_dots = render_frame(&target_pose, |point| point.coords.amax() < 36.0);
    assert!(TargetDetection::detect(&nine_dots).is_none());
}
