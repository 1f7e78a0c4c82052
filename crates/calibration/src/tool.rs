//! TCP calibration: the cup's length, from probing a target whose pose the camera has measured.

use std::fmt;

use geometry::statistics::{compute_standard_deviation, mean};
use geometry::{Cup, Pose, Robot};

use crate::bundle_adjustment::{Parameter, RigModel};
use crate::error::{Limit, check_detection_count};
use crate::observation::check_target_stationary;
use crate::{CalibrationError, JointStateWithBacklash, TargetObservation, arm, hand_eye};

/// A smaller force may be sensor noise.
const CONTACT_THRESHOLD_N: f64 = 0.5;
const MIN_RAMP_SAMPLE_COUNT: usize = 3;

/// The probe searches for contact within this distance of the configured cup length.
pub const SEARCH_RANGE_MM: f64 = 10.0;
const LENGTH_ERROR_LIMIT: Limit = Limit {
    quantity: "cup: length error",
    max: SEARCH_RANGE_MM,
    unit: "mm",
    remedy: "measure the cup, and correct cup.length_mm",
};
const LENGTH_SIGMA_LIMIT: Limit = Limit {
    quantity: "cup: the probes' standard deviation",
    max: 0.3,
    unit: "mm",
    remedy: "fasten the cup and the target's board",
};

/// The result of `pickctl calibrate tool`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fit {
    /// The cup's configured dimensions at the time of the calibration.
    pub cup: Cup,
    /// The distance from the flange to the rim, including any length error of the last link.
    pub length_mm: f64,
    /// The standard deviation of `length_mm` between probes.
    pub sigma_mm: f64,
}

impl Fit {
    pub(crate) fn check_limits(&self) -> Result<(), CalibrationError> {
        LENGTH_ERROR_LIMIT.check(self.length_mm - self.cup.length_mm)?;
        LENGTH_SIGMA_LIMIT.check(self.sigma_mm)
    }
}

impl fmt::Display for Fit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { length_mm, sigma_mm, .. } = self;
        write!(formatter, "rim {length_mm:.2} mm from the flange, sigma {sigma_mm:.2}")
    }
}

/// The time series of one probing move: the joint state, and the force on the cup in newtons.
pub type ProbeSamples = Vec<(JointStateWithBacklash, f64)>;

/// A stationary target whose pose in the base frame has been estimated.
pub struct LocatedTarget {
    model: RigModel,
}

impl LocatedTarget {
    /// Estimates the target's pose from one or more `observations`.
    pub fn new(
        nominal: &Robot,
        arm_fit: &arm::Fit,
        hand_eye_fit: &hand_eye::Fit,
        observations: &[TargetObservation],
    ) -> Result<Self, CalibrationError> {
        check_detection_count(observations.len(), 1)?;
        check_target_stationary(observations)?;
        let mut model = RigModel {
            nominal: nominal.clone(),
            errors: arm_fit.errors,
            camera_pose: hand_eye_fit.mount.to_transform(),
            focal_error: hand_eye_fit.focal_error,
            target_pose: Pose::identity(),
            is_target_on_tool: false,
        };
        let TargetObservation { joint_state, detection } = &observations[0];
        // While `target_pose` is the identity, the target frame is the base frame.
        let camera = model.compute_camera_in_target(joint_state);
        model.target_pose =
            camera.optical_frame() * detection.compute_target_pose_in_optical_frame();
        model.optimize(&Parameter::list_target(), observations)?;
        Ok(Self { model })
    }

    /// The target's pose in the base frame.
    pub fn compute_target_pose(&self) -> Pose {
        self.model.target_pose
    }

    /// The robot with the calibrated arm and camera, and the configured cup.
    pub fn robot(&self) -> Robot {
        self.model.to_robot()
    }

    /// Estimates the cup's length from `probes`, each made with the rim parallel to the target.
    pub fn solve(&self, probes: &[ProbeSamples]) -> Result<Fit, CalibrationError> {
        let cup = self.model.nominal.cup;
        let mut lengths_mm = Vec::new();
        for samples in probes {
            lengths_mm.push(cup.length_mm + self.estimate_contact_gap_mm(samples)?);
        }
        let fit = Fit {
            cup,
            length_mm: mean(&lengths_mm),
            sigma_mm: compute_standard_deviation(&lengths_mm),
        };
        fit.check_limits()?;
        Ok(fit)
    }

    /// The modelled distance from the rim to the target at first contact.
    ///
    /// The arm and the board deflect under load, so the distance is regressed linearly on the force
    /// over the final ramp of `samples`, and extrapolated to zero force.
    fn estimate_contact_gap_mm(&self, samples: &ProbeSamples) -> Result<f64, CalibrationError> {
        let robot = self.robot();
        let compute_gap_mm = |joint_state: &JointStateWithBacklash| {
            let joints = joint_state.apply_backlash(&self.model.errors.backlash_deg);
            -self.model.target_pose.inverse_transform_point(&robot.tcp_position(&joints)).z
        };
        let (gaps_mm, forces_n): (Vec<f64>, Vec<f64>) = samples
            .iter()
            .rev()
            .take_while(|(_, force_n)| *force_n > CONTACT_THRESHOLD_N)
            .map(|(joint_state, force_n)| (compute_gap_mm(joint_state), *force_n))
            .unzip();
        let force_sigma_n = compute_standard_deviation(&forces_n);
        if forces_n.len() < MIN_RAMP_SAMPLE_COUNT || force_sigma_n == 0.0 {
            return Err(CalibrationError::NoForceRamp);
        }
        let mean_gap_mm = mean(&gaps_mm);
        let mean_force_n = mean(&forces_n);
        let products: Vec<f64> = gaps_mm
            .iter()
            .zip(&forces_n)
            .map(|(gap_mm, force_n)| (gap_mm - mean_gap_mm) * (force_n - mean_force_n))
            .collect();
        let slope_mm_per_n = mean(&products) / force_sigma_n.powi(2);
        Ok(mean_gap_mm - slope_mm_per_n * mean_force_n)
    }
}
