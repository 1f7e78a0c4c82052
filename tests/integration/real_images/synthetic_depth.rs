//! Synthesises an RGB-D frame of the wrist camera from one labelled fruit of a photograph.

use std::time::Duration;

use detector::Rect;
use geometry::{CameraPose, Frame, Intrinsics, Point, Spheroid, Vector};
use image::{RgbImage, imageops};
use rand::prelude::*;

const INTRINSICS: Intrinsics = Intrinsics {
    width: 1280,
    height: 720,
    focal_px: [700.0; 2],
    centre_px: [640.0, 360.0],
    baseline_mm: 63.0,
};
const BACKGROUND_MM: f64 = 1200.0;
/// The bracts make a box's shorter side longer than the body's width.
const BOX_TO_BODY_WIDTH_RATIO: f64 = 1.1;
const BORDER_COLOR: [u8; 3] = [110; 3];
/// The minimum and maximum length of the stalk between the body and the branch.
pub const STALK_MM: [f64; 2] = [10.0, 16.0];
/// The branch is a vertical triangular prism with one edge toward the fruit.
const BRANCH_DEPTH_MM: f64 = 40.0;
const BRANCH_HALF_WIDTH_MM: f64 = 25.0;
/// The disparity noise is uniform within this bound at the nodes of a grid, and bilinear between them.
const MAX_DISPARITY_ERROR_PX: f64 = 0.6;
/// The spacing of the noise grid.
const NOISE_PITCH_PX: usize = 8;

/// A frame of one fruit, and the fruit's bounding box.
pub struct SyntheticFrame {
    pub frame: Frame,
    pub bbox: Rect,
}

/// Scales `source_image` so that the fruit in `label` appears at a depth of 300 to 450 mm, and renders
/// the depth. The fruit is 70 to 90 mm wide and at most 122 mm long, the limit of the reference cup.
pub fn synthesize_frame(
    source_image: &RgbImage,
    label: &Rect,
    camera: &CameraPose,
    rng: &mut impl Rng,
) -> SyntheticFrame {
    let center_px = [rng.random_range(520.0..860.0), rng.random_range(240.0..360.0)];
    let depth_mm = rng.random_range(300.0..450.0);
    let radius_mm = rng.random_range(35.0..45.0);
    let centre = camera.to_base(INTRINSICS.back_project(center_px, depth_mm));
    let axis = -centre.xy().coords.normalize().push(0.0);
    let body = Spheroid {
        centre,
        axis,
        half_length_mm: radius_mm * rng.random_range(1.1..1.35),
        radius_mm,
    };
    let branch_edge = body.base() - axis * rng.random_range(STALK_MM[0]..STALK_MM[1]);

    let side_px = BOX_TO_BODY_WIDTH_RATIO * 2.0 * radius_mm * INTRINSICS.focal_px[0] / depth_mm;
    let scale = side_px as f32 / label.width().min(label.height());
    let (label_x, label_y) = label.centre();
    let shift_x = center_px[0] as f32 - label_x * scale;
    let shift_y = center_px[1] as f32 - label_y * scale;
    let image = RgbImage::from_fn(INTRINSICS.width as u32, INTRINSICS.height as u32, |x, y| {
        imageops::interpolate_bilinear(
            source_image,
            (x as f32 - shift_x) / scale,
            (y as f32 - shift_y) / scale,
        )
        .unwrap_or(BORDER_COLOR.into())
    });
    let frame = Frame {
        exposed_at: Duration::ZERO,
        intrinsics: INTRINSICS,
        rgb: image.into_raw(),
        depth_mm: render_depth(&body, &branch_edge, camera, rng),
    };
    SyntheticFrame { frame, bbox: label.scaled(scale, scale).shifted(shift_x, shift_y) }
}

fn render_depth(
    body: &Spheroid,
    branch_edge: &Point,
    camera: &CameraPose,
    rng: &mut impl Rng,
) -> Vec<f32> {
    let Intrinsics { width, height, focal_px, baseline_mm, .. } = INTRINSICS;
    let grid_width = width / NOISE_PITCH_PX + 1;
    let noise_px: Vec<f64> = (0..grid_width * (height / NOISE_PITCH_PX + 1))
        .map(|_| rng.random_range(-MAX_DISPARITY_ERROR_PX..MAX_DISPARITY_ERROR_PX))
        .collect();
    let interpolate_noise = |x: usize, y: usize| {
        let corner = y / NOISE_PITCH_PX * grid_width + x / NOISE_PITCH_PX;
        let [fraction_x, fraction_y] =
            [x, y].map(|px| (px % NOISE_PITCH_PX) as f64 / NOISE_PITCH_PX as f64);
        let interpolate_row =
            |start: usize| noise_px[start] * (1.0 - fraction_x) + noise_px[start + 1] * fraction_x;
        interpolate_row(corner) * (1.0 - fraction_y)
            + interpolate_row(corner + grid_width) * fraction_y
    };
    let origin = camera.origin();
    let compute_depth_mm = |pixel_index: usize| {
        let x = pixel_index % width;
        let y = pixel_index / width;
        // This ray advances one millimetre of depth per unit.
        let ray =
            camera.to_base(INTRINSICS.back_project([x as f64 + 0.5, y as f64 + 0.5], 1.0)) - origin;
        let depth_mm = intersect_body(body, &origin, &ray)
            .or_else(|| intersect_branch(branch_edge, &-body.axis, &origin, &ray))
            .unwrap_or(BACKGROUND_MM);
        let focal_baseline = focal_px[0] * baseline_mm;
        (focal_baseline / (focal_baseline / depth_mm + interpolate_noise(x, y))) as f32
    };
    (0..width * height).map(compute_depth_mm).collect()
}

/// The depth at which `ray` enters `body`: a ray-sphere intersection after scaling to the unit sphere.
fn intersect_body(body: &Spheroid, origin: &Point, ray: &Vector) -> Option<f64> {
    let to_unit_sphere = |vector: Vector| {
        let axial = body.axis * vector.dot(&body.axis);
        axial / body.half_length_mm + (vector - axial) / body.radius_mm
    };
    let start = to_unit_sphere(origin - body.centre);
    let direction = to_unit_sphere(*ray);
    let projection = start.dot(&direction);
    let discriminant = projection.powi(2) - direction.norm_squared() * (start.norm_squared() - 1.0);
    (discriminant > 0.0).then(|| (-projection - discriminant.sqrt()) / direction.norm_squared())
}

/// The depth at which `ray` meets the nearer of the two faces that extend from `edge` along `inward`.
fn intersect_branch(edge: &Point, inward: &Vector, origin: &Point, ray: &Vector) -> Option<f64> {
    let lateral = Vector::z().cross(inward);
    let depths_mm = [-1.0, 1.0].into_iter().filter_map(|side| {
        let along_face = inward * BRANCH_DEPTH_MM + lateral * side * BRANCH_HALF_WIDTH_MM;
        let normal = along_face.cross(&Vector::z());
        let depth_mm = (edge - origin).dot(&normal) / ray.dot(&normal);
        let inward_offset_mm = (origin + ray * depth_mm - edge).dot(inward);
        (depth_mm > 0.0 && (0.0..BRANCH_DEPTH_MM).contains(&inward_offset_mm)).then_some(depth_mm)
    });
    depths_mm.reduce(f64::min)
}
