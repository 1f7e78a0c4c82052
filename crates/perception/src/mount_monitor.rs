//! Estimates the rotation of a fixed camera's mount from the cup's wall in recent depth frames.
//!
//! A translation and a rotation of the mount can cancel at one cup pose, but not at all the poses of
//! the scan. The estimate is one Gauss-Newton step of a point-to-plane registration with a Gaussian prior.

use std::collections::VecDeque;

use geometry::{CollisionModel, Point};
use nalgebra::{Matrix6, Vector6};

use crate::posed_depth_image::PosedDepthImage;

/// Number of most recent depth frames in the estimate.
const WINDOW_FRAME_COUNT: usize = 40;
/// No verdict is given on fewer frames.
const MIN_FRAME_COUNT: usize = 12;
/// The wall is sampled on this many rings, which exclude both ends.
const RING_COUNT: u32 = 9;
/// A frame with fewer valid samples is ignored.
const MIN_SAMPLE_COUNT: usize = 16;
/// Depth is unreliable where the cosine of the incidence angle is below this.
const MIN_INCIDENCE_COSINE: f64 = 0.5;
/// A sample with a larger depth residual measures an occluder or the background.
const MAX_RESIDUAL_MM: f64 = 12.0;
/// Pose and timestamp errors are common to a frame's samples, so each frame is weighted as one
/// measurement with this standard deviation.
const FRAME_SIGMA_MM: f64 = 0.5;
/// Standard deviations of the prior on the mount's displacement.
const TRANSLATION_SIGMA_MM: f64 = 20.0;
const ROTATION_SIGMA_DEG: f64 = 3.0;
/// A larger rotation means that the calibration no longer holds.
const MAX_ROTATION_DEG: f64 = 1.4;

/// One frame's term of the normal equations, in (translation in mm, rotation in radians).
struct NormalEquations {
    information: Matrix6<f64>,
    gradient: Vector6<f64>,
}

/// Detects that a fixed camera has rotated since its calibration.
#[derive(Default)]
pub struct MountMonitor {
    frames: VecDeque<NormalEquations>,
}

impl MountMonitor {
    /// Adds a depth frame that was exposed with the robot at `robot`.
    pub fn add_frame(&mut self, depth_image: &PosedDepthImage, robot: &CollisionModel) {
        self.frames.extend(build_normal_equations(depth_image, robot));
        if self.frames.len() > WINDOW_FRAME_COUNT {
            self.frames.pop_front();
        }
    }

    /// Whether the estimated rotation exceeds `MAX_ROTATION_DEG`.
    pub fn has_rotated(&self) -> bool {
        let prior = Vector6::from_fn(|index, _| {
            let sigma =
                if index < 3 { TRANSLATION_SIGMA_MM } else { ROTATION_SIGMA_DEG.to_radians() };
            sigma.powi(-2)
        });
        let information: Matrix6<f64> = self.frames.iter().map(|frame| frame.information).sum();
        let gradient: Vector6<f64> = self.frames.iter().map(|frame| frame.gradient).sum();
        let Some(cholesky) = (information + Matrix6::from_diagonal(&prior)).cholesky() else {
            return false;
        };
        let rotation_deg = cholesky.solve(&gradient).fixed_rows::<3>(3).norm().to_degrees();
        self.frames.len() >= MIN_FRAME_COUNT && rotation_deg > MAX_ROTATION_DEG
    }
}

/// Returns `None` if the frame shows too little of the wall.
fn build_normal_equations(
    depth_image: &PosedDepthImage,
    robot: &CollisionModel,
) -> Option<NormalEquations> {
    let samples = (1..=RING_COUNT).flat_map(|ring| {
        let along_mm = -robot.cup.length_mm * f64::from(ring) / f64::from(RING_COUNT + 1);
        robot.sample_circle(along_mm, robot.cup.outer_diameter_mm / 2.0)
    });
    let mut information = Matrix6::zeros();
    let mut gradient = Vector6::zeros();
    let mut sample_count = 0;
    for (jacobian, residual_mm) in
        samples.filter_map(|point| measure_sample(depth_image, robot, &point))
    {
        information += jacobian * jacobian.transpose();
        gradient += jacobian * residual_mm;
        sample_count += 1;
    }
    let weight = 1.0 / (sample_count as f64 * FRAME_SIGMA_MM.powi(2));
    (sample_count >= MIN_SAMPLE_COUNT)
        .then(|| NormalEquations { information: information * weight, gradient: gradient * weight })
}

/// The Jacobian and the residual along the wall's normal at `point`, for a rotation about the camera.
fn measure_sample(
    depth_image: &PosedDepthImage,
    robot: &CollisionModel,
    point: &Point,
) -> Option<(Vector6<f64>, f64)> {
    let normal = (point - robot.tcp_position())
        .cross(&robot.tool_axis())
        .cross(&-robot.tool_axis())
        .normalize();
    let ray = point - depth_image.camera.origin();
    let depth_mm = depth_image.camera.to_optical(point).depth_mm();
    let depth_residual_mm = f64::from(depth_image.compute_depth_residual_mm(point));
    let is_valid = normal.angle(&-ray).cos() > MIN_INCIDENCE_COSINE
        && depth_residual_mm.abs() < MAX_RESIDUAL_MM;
    let moment = ray.cross(&normal);
    let jacobian = Vector6::new(normal.x, normal.y, normal.z, moment.x, moment.y, moment.z);
    is_valid.then(|| (jacobian, depth_residual_mm * normal.dot(&ray) / depth_mm))
}
