//! Kinematic calibration: the arm's link lengths, joint zero offsets and backlash.

use std::fmt;
use std::ops::Range;

use geometry::statistics::find_max_abs;
use geometry::{JOINT_COUNT, Robot};

use crate::bundle_adjustment::{Parameter, RigModel};
use crate::error::{Limit, check_detection_count};
use crate::observation::iter_pairs;
use crate::{CalibrationError, Residuals, TargetObservation};

const MIN_OBSERVATION_COUNT: usize = 15;
const MIN_JOINT_SPAN_DEG: f64 = 15.0;
/// The indices of the lengths and zero offsets that are estimated. Errors of the first and the last
/// are indistinguishable from the poses of the camera and the target, so they also cancel in a pick.
const OBSERVABLE_INDICES: Range<usize> = 1..5;

/// The recorded poses of a real arm differ from the published geometry by up to 10 mm.
const LENGTH_OFFSET_LIMIT: Limit = Limit {
    quantity: "arm: link length error",
    max: 12.0,
    unit: "mm",
    remedy: "check arm.size, arm.link_length_offsets_mm and the print scale of the target",
};
const ZERO_OFFSET_LIMIT: Limit = Limit {
    quantity: "arm: joint zero offset",
    max: 3.0,
    unit: "deg",
    remedy: "power-cycle the arm, so that it homes",
};
const BACKLASH_LIMIT: Limit = Limit {
    quantity: "arm: joint backlash",
    max: 1.0,
    unit: "deg",
    remedy: "tighten the joint's drive",
};

/// The differences between a real arm and its nominal kinematic model.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct KinematicErrors {
    /// The argument of [`geometry::Arm::with_length_offsets`].
    pub length_offsets_mm: [f64; 6],
    /// The argument of [`geometry::Arm::with_zero_offsets`].
    pub zero_offsets_deg: [f64; 6],
    /// The total backlash of each joint. A joint lags its motor by half of this angle.
    pub backlash_deg: [f64; 6],
}

impl KinematicErrors {
    /// `nominal`, with the length and zero offsets applied to its arm.
    pub(crate) fn apply_to(&self, nominal: Robot) -> Robot {
        let arm = nominal
            .arm
            .with_length_offsets(self.length_offsets_mm)
            .with_zero_offsets(self.zero_offsets_deg);
        Robot { arm, ..nominal }
    }
}

/// The result of `pickctl calibrate arm`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fit {
    /// The link lengths to which `errors` are relative.
    pub nominal_lengths_mm: [f64; 6],
    /// The estimated errors.
    pub errors: KinematicErrors,
    /// The reprojection errors of the fit.
    pub residuals: Residuals,
}

impl Fit {
    pub(crate) fn check_limits(&self) -> Result<(), CalibrationError> {
        LENGTH_OFFSET_LIMIT.check(find_max_abs(self.errors.length_offsets_mm))?;
        ZERO_OFFSET_LIMIT.check(find_max_abs(self.errors.zero_offsets_deg))?;
        BACKLASH_LIMIT.check(find_max_abs(self.errors.backlash_deg))
    }

    pub(crate) fn is_valid_for(&self, nominal: &Robot) -> bool {
        self.nominal_lengths_mm == nominal.arm.link_lengths_mm()
    }
}

impl fmt::Display for Fit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let KinematicErrors { length_offsets_mm, zero_offsets_deg, backlash_deg } = self.errors;
        writeln!(formatter, "lengths {length_offsets_mm:+.2?} mm")?;
        writeln!(formatter, "zeros {zero_offsets_deg:+.3?}°")?;
        writeln!(formatter, "backlash {backlash_deg:.2?}°")?;
        write!(formatter, "residual {}", self.residuals)
    }
}

/// Estimates the kinematic errors, jointly with the camera and the target's pose, by bundle
/// adjustment over `observations`, which were captured at standstill.
pub fn solve_arm(
    nominal: &Robot,
    observations: &[TargetObservation],
) -> Result<Fit, CalibrationError> {
    check_detection_count(observations.len(), MIN_OBSERVATION_COUNT)?;
    let mut model = RigModel::estimate_initial(nominal, KinematicErrors::default(), observations)?;
    check_joint_spans(observations)?;

    let mut parameters = Parameter::list_target_and_camera();
    for index in OBSERVABLE_INDICES {
        parameters.extend([Parameter::LengthOffset(index), Parameter::ZeroOffset(index)]);
    }
    parameters.extend((0..JOINT_COUNT).map(Parameter::Backlash));
    let residuals = model.optimize(&parameters, observations)?;

    let nominal_lengths_mm = nominal.arm.link_lengths_mm();
    let fit = Fit { nominal_lengths_mm, errors: model.errors, residuals };
    fit.check_limits()?;
    Ok(fit)
}

/// Fails if a joint spans less than [`MIN_JOINT_SPAN_DEG`] over `observations`.
fn check_joint_spans(observations: &[TargetObservation]) -> Result<(), CalibrationError> {
    for index in 0..JOINT_COUNT {
        let deltas_deg = iter_pairs(observations).map(|(first, second)| {
            first.joint_state.joints.compute_delta_to(&second.joint_state.joints)[index]
        });
        let span_deg = find_max_abs(deltas_deg);
        if span_deg < MIN_JOINT_SPAN_DEG {
            return Err(CalibrationError::InsufficientJointRange { joint: index + 1, span_deg });
        }
    }
    Ok(())
}
