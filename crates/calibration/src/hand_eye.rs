//! Hand-eye calibration: the camera's extrinsics, and its focal length, disparity and timestamp errors.

use std::time::Duration;
use std::{array, fmt};

use geometry::statistics::{compute_median, compute_standard_deviation, find_max_abs, mean};
use geometry::{CameraMount, Intrinsics, Joints, Robot};

use crate::bundle_adjustment::{Parameter, RigModel};
use crate::error::{Limit, check_detection_count};
use crate::joint_noise::JointNoiseModel;
use crate::solver::minimize_from_zero;
use crate::{
    CalibrationError, DetectedDot, JointStateWithBacklash, MovingObservation, Residuals,
    TargetObservation, arm,
};

const MIN_OBSERVATION_COUNT: usize = 8;
const MIN_MOVING_OBSERVATION_COUNT: usize = 2;
/// An observation contributes a disparity offset only if this many of its dots have valid depth.
const MIN_DEPTH_SAMPLE_COUNT: usize = 12;
const MS_PER_S: f64 = 1e3;

const MOUNT_REMEDY: &str = "correct the camera's pose in camera.wrist or camera.fixed";
const FACTORY_REMEDY: &str = "recalibrate the camera with the manufacturer's tool";
const TIMING_REMEDY: &str = "check the CPU load, and run `pickctl hil` to test the arm's link";
const POSITION_OFFSET_LIMIT: Limit = Limit {
    quantity: "camera: the offset from the configured position",
    max: 40.0,
    unit: "mm",
    remedy: MOUNT_REMEDY,
};
const ROTATION_OFFSET_LIMIT: Limit = Limit {
    quantity: "camera: the offset from the configured orientation",
    max: 8.0,
    unit: "deg",
    remedy: MOUNT_REMEDY,
};
const FOCAL_ERROR_LIMIT: Limit =
    Limit { quantity: "camera: focal length error", max: 2.0, unit: "%", remedy: FACTORY_REMEDY };
const DISPARITY_OFFSET_LIMIT: Limit =
    Limit { quantity: "camera: disparity offset", max: 2.0, unit: "px", remedy: FACTORY_REMEDY };
const DISPARITY_SIGMA_LIMIT: Limit = Limit {
    quantity: "camera: the disparity offset's standard deviation",
    max: 1.0,
    unit: "px",
    remedy: FACTORY_REMEDY,
};
const TIMESTAMP_OFFSET_LIMIT: Limit =
    Limit { quantity: "camera: timestamp offset", max: 100.0, unit: "ms", remedy: TIMING_REMEDY };
/// The jitter times the joint speed during the capture, since a slower arm tolerates more jitter.
const TIMESTAMP_JITTER_LIMIT: Limit = Limit {
    quantity: "camera: timestamp jitter, as a joint angle,",
    max: 0.5,
    unit: "deg",
    remedy: TIMING_REMEDY,
};

/// The result of `pickctl calibrate hand-eye`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fit {
    /// The camera's extrinsics.
    pub mount: CameraMount,
    /// The true focal length divided by the reported focal length, minus 1.
    pub focal_error: f64,
    /// The measured minus the true disparity.
    pub disparity_offset_px: f64,
    /// The standard deviation of `disparity_offset_px` between images.
    pub disparity_sigma_px: f64,
    /// The reported focal length times the baseline, at the resolution of `disparity_offset_px`.
    pub focal_baseline_px_mm: f64,
    /// The camera's timestamp minus the timestamp of the arm's feedback for the same instant.
    pub timestamp_offset_ms: f64,
    /// The standard deviation of `timestamp_offset_ms` between images.
    pub timestamp_sigma_ms: f64,
    /// The reprojection errors of the fit.
    pub residuals: Residuals,
}

impl Fit {
    pub(crate) fn check_limits(&self) -> Result<(), CalibrationError> {
        FOCAL_ERROR_LIMIT.check(100.0 * self.focal_error)?;
        DISPARITY_OFFSET_LIMIT.check(self.disparity_offset_px)?;
        DISPARITY_SIGMA_LIMIT.check(self.disparity_sigma_px)?;
        TIMESTAMP_OFFSET_LIMIT.check(self.timestamp_offset_ms)?;
        if self.focal_baseline_px_mm > 0.0 {
            Ok(())
        } else {
            Err(CalibrationError::InsufficientDepth)
        }
    }

    pub(crate) fn is_valid_for(&self, nominal: &Robot) -> bool {
        self.mount.kind == nominal.camera.kind
            && check_mount_offset(&self.mount, &nominal.camera).is_ok()
    }

    pub(crate) fn correct_intrinsics(&self, intrinsics: &mut Intrinsics) {
        let focal_scale = 1.0 + self.focal_error;
        intrinsics.focal_px = intrinsics.focal_px.map(|focal_px| focal_px * focal_scale);
    }

    /// Removes the disparity offset and the focal length error from each finite depth.
    pub(crate) fn correct_depths(&self, depths_mm: &mut [f32]) {
        let focal_scale = (1.0 + self.focal_error) as f32;
        let inverse_depth_offset = (self.disparity_offset_px / self.focal_baseline_px_mm) as f32;
        for depth_mm in depths_mm {
            let corrected_mm =
                *depth_mm * focal_scale / (1.0 - *depth_mm * inverse_depth_offset).max(0.0);
            // An unconditional store lets the loop vectorise.
            *depth_mm = if depth_mm.is_finite() { corrected_mm } else { *depth_mm };
        }
    }

    pub(crate) fn correct_timestamp(&self, timestamp: Duration) -> Duration {
        let offset = Duration::from_secs_f64(self.timestamp_offset_ms.abs() / MS_PER_S);
        if self.timestamp_offset_ms > 0.0 {
            timestamp.saturating_sub(offset)
        } else {
            timestamp + offset
        }
    }
}

impl fmt::Display for Fit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(formatter, "position {:.2?} mm", self.mount.position_mm)?;
        writeln!(formatter, "roll, pitch and yaw {:.3?}°", self.mount.roll_pitch_yaw_deg)?;
        writeln!(formatter, "focal length {:+.3}%", 100.0 * self.focal_error)?;
        writeln!(
            formatter,
            "disparity {:+.3} px, sigma {:.3}",
            self.disparity_offset_px, self.disparity_sigma_px
        )?;
        writeln!(
            formatter,
            "timestamps {:+.1} ms, sigma {:.1}",
            self.timestamp_offset_ms, self.timestamp_sigma_ms
        )?;
        write!(formatter, "residual {}", self.residuals)
    }
}

/// Estimates the camera's parameters from `observations` at standstill, and the timestamp offset
/// from `moving_observations`. All must show the target in the same placement.
pub fn solve_hand_eye(
    nominal: &Robot,
    arm_fit: &arm::Fit,
    observations: &[TargetObservation],
    moving_observations: &[MovingObservation],
) -> Result<Fit, CalibrationError> {
    check_detection_count(observations.len(), MIN_OBSERVATION_COUNT)?;
    check_detection_count(moving_observations.len(), MIN_MOVING_OBSERVATION_COUNT)?;
    let mut model = RigModel::estimate_initial(nominal, arm_fit.errors, observations)?;
    let residuals = model.optimize(&Parameter::list_target_and_camera(), observations)?;
    let mount = model.to_robot().camera;
    check_mount_offset(&mount, &nominal.camera)?;

    let intrinsics = observations[0].detection.intrinsics;
    let focal_baseline_px_mm = intrinsics.focal_px[0] * intrinsics.baseline_mm;
    let disparity_offsets_px: Vec<f64> = observations
        .iter()
        .filter_map(|observation| {
            estimate_disparity_offset_px(&model, observation, focal_baseline_px_mm)
        })
        .collect();
    if disparity_offsets_px.len() < MIN_OBSERVATION_COUNT {
        return Err(CalibrationError::InsufficientDepth);
    }

    let timestamp_offsets_ms: Vec<f64> = moving_observations
        .iter()
        .map(|moving| estimate_timestamp_offset_ms(&model, moving))
        .collect();
    let timestamp_sigma_ms = compute_standard_deviation(&timestamp_offsets_ms);
    let max_speed_deg_s =
        find_max_abs(moving_observations.iter().flat_map(|moving| moving.velocities_deg_s));
    TIMESTAMP_JITTER_LIMIT.check(timestamp_sigma_ms / MS_PER_S * max_speed_deg_s)?;

    let fit = Fit {
        mount,
        focal_error: model.focal_error,
        disparity_offset_px: mean(&disparity_offsets_px),
        disparity_sigma_px: compute_standard_deviation(&disparity_offsets_px),
        focal_baseline_px_mm,
        timestamp_offset_ms: mean(&timestamp_offsets_ms),
        timestamp_sigma_ms,
        residuals,
    };
    fit.check_limits()?;
    Ok(fit)
}

/// Fails if the position or the orientation of `mount` is too far from that of `nominal`.
fn check_mount_offset(mount: &CameraMount, nominal: &CameraMount) -> Result<(), CalibrationError> {
    let offset = nominal.to_transform().inv_mul(&mount.to_transform());
    POSITION_OFFSET_LIMIT.check(offset.translation.vector.norm())?;
    ROTATION_OFFSET_LIMIT.check(offset.rotation.angle().to_degrees())
}

/// The median, over the dots, of the measured disparity minus the disparity that `model` predicts.
fn estimate_disparity_offset_px(
    model: &RigModel,
    observation: &TargetObservation,
    focal_baseline_px_mm: f64,
) -> Option<f64> {
    let camera = model.compute_camera_in_target(&observation.joint_state);
    let true_focal_baseline_px_mm = focal_baseline_px_mm * (1.0 + model.focal_error);
    let compute_offset_px = |dot: &DetectedDot| {
        let measured_px = focal_baseline_px_mm / dot.depth_mm?;
        let predicted_px = true_focal_baseline_px_mm / camera.to_optical(&dot.position).depth_mm();
        Some(measured_px - predicted_px)
    };
    let offsets_px: Vec<f64> =
        observation.detection.dots.iter().filter_map(compute_offset_px).collect();
    (offsets_px.len() >= MIN_DEPTH_SAMPLE_COUNT).then(|| compute_median(&offsets_px))
}

/// The delay from the exposure to its timestamp that minimises the reprojection error of `moving`,
/// with the joints extrapolated backward at constant velocity.
fn estimate_timestamp_offset_ms(model: &RigModel, moving: &MovingObservation) -> f64 {
    let MovingObservation { observation, velocities_deg_s } = moving;
    let TargetObservation { joint_state, detection } = observation;
    let noise_model = JointNoiseModel::new(model, observation);
    let solution = minimize_from_zero(1, &|parameters| {
        let offset_ms = parameters[0];
        let joints = Joints(array::from_fn(|joint| {
            joint_state.joints.0[joint] - velocities_deg_s[joint] * offset_ms / MS_PER_S
        }));
        let state_at_exposure = JointStateWithBacklash { joints, ..*joint_state };
        let errors_px = model.compute_reprojection_errors_px(&state_at_exposure, detection);
        noise_model.whiten_errors(errors_px).into()
    });
    solution[0]
}
