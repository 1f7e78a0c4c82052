//! Checks that the camera sees the cup where the calibration predicts it.

use std::f64::consts::PI;

use geometry::{CollisionModel, Frame, Joints, Mount, OpticalPoint, Point, Robot};

use crate::posed_depth_image::PosedDepthImage;

/// Tolerance on the rim's position in the image. A displacement that matters is several times larger.
const RIM_TOLERANCE_MM: f64 = 2.0;
/// An object at the rim's depth that extends this far outside it is an occluder, not the cup.
const OCCLUDER_OFFSET_MM: f64 = 28.0;
const RIM_SAMPLE_COUNT: i32 = 180;
/// A pixel shows the background if its depth exceeds the rim's by this factor.
const BACKGROUND_DEPTH_RATIO: f64 = 1.1;
/// The cup's edge is a depth discontinuity: at `OCCLUDER_OFFSET_MM` the depth is this factor greater.
const MIN_EDGE_DEPTH_RATIO: f64 = 1.5;
/// The fraction of samples that may contradict the prediction, since depth has holes.
const MAX_CONTRADICTION_FRACTION: f64 = 0.15;

/// A fixed camera's depth on the cup's wall may differ by this, over this fraction of the samples.
const WALL_TOLERANCE_MM: f32 = 6.0;
const MAX_WALL_MISMATCH_FRACTION: f64 = 0.6;
const WALL_RING_COUNT: usize = 6;
/// Stereo matching blurs the wall's end by less than this.
const RIM_BLUR_MM: f64 = 13.0;
/// Only samples whose normal is within this angle of the direction to the camera are used.
const MAX_INCIDENCE_RAD: f64 = 0.9;
/// Fractions are taken of at least this many samples for each ring.
const MIN_SAMPLES_PER_RING: usize = 4;

/// Three points on one radius of the rim, in the camera's frame.
#[derive(Clone, Debug)]
struct RimSample {
    inside: OpticalPoint,
    outside: OpticalPoint,
    occluder: OpticalPoint,
}

impl RimSample {
    /// Whether `frame` contradicts the rim's position here. `None` if the sample is outside the frustum.
    fn is_contradicted_by(&self, frame: &Frame) -> Option<bool> {
        let intrinsics = &frame.intrinsics;
        let read_depth_mm = |point: OpticalPoint| {
            let [x, y] =
                intrinsics.project(point).filter(|_| intrinsics.is_in_stereo_frustum(point))?;
            Some(f64::from(frame.depth_mm[y as usize * intrinsics.width + x as usize]))
        };
        let background_mm = BACKGROUND_DEPTH_RATIO * self.inside.depth_mm();
        let inside_mm = read_depth_mm(self.inside)?;
        let outside_mm = read_depth_mm(self.outside)?;
        // A branch at the minimum range has holes, and depths just above the rim's.
        let is_occluded = read_depth_mm(self.occluder).is_some_and(|depth_mm| {
            depth_mm.is_nan() || depth_mm < MIN_EDGE_DEPTH_RATIO * self.inside.depth_mm()
        });
        Some(inside_mm > background_mm || (outside_mm < background_mm && !is_occluded))
    }
}

/// The cup's silhouette in a wrist camera, where its depth reads as too near. Empty for a fixed camera.
#[derive(Clone, Debug)]
pub struct CupSilhouette(Vec<RimSample>);

impl CupSilhouette {
    pub fn new(robot: &Robot) -> Self {
        let model = robot.build_collision_model(&Joints::default());
        if model.mount != Mount::Wrist {
            return Self(Vec::new());
        }
        let cup = robot.cup;
        let samples = (0..RIM_SAMPLE_COUNT).map(|index| {
            let (sin, cos) =
                (PI * (f64::from(index) / f64::from(RIM_SAMPLE_COUNT) - 0.5)).sin_cos();
            let to_optical = |radial_offset_mm: f64| {
                let radius_mm = cup.outer_diameter_mm / 2.0 + radial_offset_mm;
                let point = Point::new(
                    -cup.half_wall_thickness_mm() / 2.0,
                    radius_mm * sin,
                    radius_mm * cos,
                );
                model.camera.to_optical(&(model.tool_pose * point))
            };
            RimSample {
                inside: to_optical(-RIM_TOLERANCE_MM),
                outside: to_optical(RIM_TOLERANCE_MM),
                occluder: to_optical(OCCLUDER_OFFSET_MM),
            }
        });
        Self(samples.collect())
    }

    /// Whether `frame` shows the cup just inside the predicted rim, and the background just outside it.
    pub fn matches_frame(&self, frame: &Frame) -> bool {
        let results: Vec<bool> =
            self.0.iter().filter_map(|sample| sample.is_contradicted_by(frame)).collect();
        let contradiction_count =
            results.iter().filter(|is_contradicted| **is_contradicted).count();
        contradiction_count as f64 <= MAX_CONTRADICTION_FRACTION * results.len() as f64
    }
}

/// Whether a fixed camera's `depth_image` shows the cup at the pose of `robot`. True if the cup is out of view.
pub fn verify_cup_pose(depth_image: &PosedDepthImage, robot: &CollisionModel) -> bool {
    let faces_camera = |point: &Point| {
        let normal =
            (point - robot.tcp_position()).cross(&robot.tool_axis()).cross(&-robot.tool_axis());
        normal.angle(&(depth_image.camera.origin() - point)) < MAX_INCIDENCE_RAD
    };
    // Over rings at these positions along the tool's axis, the fraction of residuals that satisfy `predicate`.
    let measure_fraction = |ring_positions_mm: &[f64], predicate: fn(&f32) -> bool| {
        let residuals_mm: Vec<f32> = ring_positions_mm
            .iter()
            .flat_map(|position_mm| {
                robot.sample_circle(*position_mm, robot.cup.outer_diameter_mm / 2.0)
            })
            .filter(faces_camera)
            .map(|point| depth_image.compute_depth_residual_mm(&point))
            .filter(|residual_mm| !residual_mm.is_nan())
            .collect();
        let sample_count = residuals_mm.len().max(MIN_SAMPLES_PER_RING * ring_positions_mm.len());
        residuals_mm.into_iter().filter(predicate).count() as f64 / sample_count as f64
    };
    let wall_rings_mm: [f64; WALL_RING_COUNT] = std::array::from_fn(|index| {
        -robot.cup.length_mm * (index + 1) as f64 / (WALL_RING_COUNT + 1) as f64
    });
    let is_match = |residual_mm: &f32| residual_mm.abs() <= WALL_TOLERANCE_MM;
    let is_mismatch = |residual_mm: &f32| residual_mm.abs() > WALL_TOLERANCE_MM;
    let is_free_space = |residual_mm: &f32| *residual_mm > WALL_TOLERANCE_MM;
    // The wall may be occluded, but never transparent. A shift along the axis shows only at the rim.
    measure_fraction(&wall_rings_mm, is_mismatch) <= MAX_WALL_MISMATCH_FRACTION
        && measure_fraction(&wall_rings_mm, is_free_space) <= MAX_CONTRADICTION_FRACTION
        && measure_fraction(&[-RIM_BLUR_MM], is_free_space) <= MAX_WALL_MISMATCH_FRACTION
        && measure_fraction(&[RIM_BLUR_MM], is_match) <= MAX_WALL_MISMATCH_FRACTION
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use settings::Settings;

    use super::*;
    use crate::test_scenes::INTRINSICS;

    /// Whether a frame matches in which the depth is too near up to 10 mm outside the rim's top, and
    /// `outer_depth_mm` above that.
    fn matches_with_outer_depth(outer_depth_mm: f32) -> bool {
        let robot = Settings::default().build_calibrated_robot();
        let model = robot.build_collision_model(&Joints::default());
        let boundary = Point::new(0.0, 0.0, robot.cup.outer_diameter_mm / 2.0 + 10.0);
        let [_, boundary_row] =
            INTRINSICS.project(model.camera.to_optical(&(model.tool_pose * boundary))).unwrap();
        let mut depth_mm = vec![f32::NEG_INFINITY; INTRINSICS.width * INTRINSICS.height];
        depth_mm[..boundary_row as usize * INTRINSICS.width].fill(outer_depth_mm);
        let frame =
            Frame { exposed_at: Duration::ZERO, intrinsics: INTRINSICS, rgb: Vec::new(), depth_mm };
        CupSilhouette::new(&robot).matches_frame(&frame)
    }

    #[test]
    fn displaced_edge_before_a_distant_background_does_not_match() {
        assert!(!matches_with_outer_depth(400.0));
    }

    #[test]
    fn branch_at_the_minimum_range_is_not_a_displaced_edge() {
        assert!(matches_with_outer_depth(115.0));
        assert!(matches_with_outer_depth(f32::NAN));
    }
}
