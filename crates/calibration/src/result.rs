//! The results of a rig's calibration steps, and the dependencies between them.

use std::time::Duration;

use geometry::{Intrinsics, Robot};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::format_v1::{self, VersionedDocument};
use crate::{CalibrationError, ParseError, arm, force, hand_eye, tool};

/// One calibration procedure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum CalibrationStep {
    /// The arm's kinematic errors.
    Arm,
    /// The camera's extrinsics and errors. Depends on `Arm`.
    HandEye,
    /// The cup's length. Depends on `HandEye`.
    Tool,
    /// The force sensor's gain. Independent of the other steps.
    Force,
}

impl CalibrationStep {
    /// All steps, in the order of execution.
    pub const ALL: [Self; 4] = [Self::Arm, Self::HandEye, Self::Tool, Self::Force];
}

/// The results of a rig's calibration steps. The default has no result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "format_v1::StoredCalibration", into = "format_v1::StoredCalibration")]
pub struct Calibration {
    pub(crate) arm: Option<arm::Fit>,
    pub(crate) hand_eye: Option<hand_eye::Fit>,
    pub(crate) tool: Option<tool::Fit>,
    pub(crate) force: Option<force::Fit>,
    /// Whether the results were measured on a simulated rig.
    pub simulated: bool,
}

impl Calibration {
    /// `nominal`, corrected by each result that is valid for `nominal`.
    pub fn apply_to_robot(&self, nominal: Robot) -> Robot {
        let Self { arm, hand_eye, tool, .. } = self.keep_valid_for(&nominal);
        let mut robot = arm.map(|fit| fit.errors).unwrap_or_default().apply_to(nominal);
        if let Some(fit) = hand_eye {
            robot.camera = fit.mount;
        }
        if let Some(fit) = tool {
            robot.cup.length_mm = fit.length_mm;
        }
        robot
    }

    /// Removes the camera's focal length, disparity and timestamp errors from the fields of a frame.
    /// Non-finite depths are unchanged.
    pub fn correct_frame(
        &self,
        intrinsics: &mut Intrinsics,
        depth_mm: &mut [f32],
        exposed_at: &mut Duration,
    ) {
        if let Some(fit) = &self.hand_eye {
            fit.correct_intrinsics(intrinsics);
            fit.correct_depths(depth_mm);
            *exposed_at = fit.correct_timestamp(*exposed_at);
        }
    }

    /// The ratio of the measured force to the applied force. 1 if the sensor is not calibrated.
    pub fn force_gain(&self) -> f64 {
        self.force.map_or(1.0, |fit| fit.gain)
    }

    /// An operator message with the steps that `nominal` requires before picking, if there are any.
    pub fn describe_missing_steps(&self, nominal: &Robot) -> Option<String> {
        let valid = self.keep_valid_for(nominal);
        let missing_steps: Vec<CalibrationStep> =
            CalibrationStep::ALL.into_iter().filter(|step| !valid.has_result(*step)).collect();
        if missing_steps.is_empty() {
            return None;
        }
        let are_all_missing = missing_steps.len() == CalibrationStep::ALL.len();
        let invalidated_step = missing_steps.iter().find(|step| self.has_result(**step));
        let cause = match invalidated_step {
            None if self.simulated && are_all_missing => "the calibration was made in simulation",
            None => "the rig is not calibrated",
            Some(CalibrationStep::Arm) => {
                "arm.size or arm.link_length_offsets_mm is not what the rig was calibrated with"
            }
            Some(CalibrationStep::HandEye) => {
                "the camera's mount is not what the rig was calibrated with"
            }
            Some(CalibrationStep::Tool | CalibrationStep::Force) => {
                "the cup is not what the rig was calibrated with"
            }
        };
        let commands: Vec<String> = if are_all_missing {
            vec!["`pickctl calibrate all`".into()]
        } else {
            missing_steps.iter().map(|step| format!("`pickctl calibrate {step}`")).collect()
        };
        Some(format!("{cause}; stop pickd, and run {}", commands.join(", then ")))
    }

    /// A copy without the results that were measured on a robot other than `nominal`, and without
    /// their dependents.
    pub fn keep_valid_for(&self, nominal: &Robot) -> Self {
        let arm = self.arm.filter(|fit| fit.is_valid_for(nominal));
        let hand_eye = arm.and(self.hand_eye).filter(|fit| fit.is_valid_for(nominal));
        let tool = hand_eye.and(self.tool).filter(|fit| fit.cup == nominal.cup);
        Self { arm, hand_eye, tool, ..*self }
    }

    /// Discards every result if `simulated` is set, since such results do not describe a real rig.
    pub fn reject_simulated(self) -> Self {
        if self.simulated { Self { simulated: true, ..Self::default() } } else { self }
    }

    fn has_result(&self, step: CalibrationStep) -> bool {
        match step {
            CalibrationStep::Arm => self.arm.is_some(),
            CalibrationStep::HandEye => self.hand_eye.is_some(),
            CalibrationStep::Tool => self.tool.is_some(),
            CalibrationStep::Force => self.force.is_some(),
        }
    }

    /// The result and residuals of `step`, as lines of text.
    pub fn describe_result(&self, step: CalibrationStep) -> Option<String> {
        Some(match step {
            CalibrationStep::Arm => self.arm?.to_string(),
            CalibrationStep::HandEye => self.hand_eye?.to_string(),
            CalibrationStep::Tool => self.tool?.to_string(),
            CalibrationStep::Force => self.force?.to_string(),
        })
    }

    /// The arm's result, or an error that names the missing step.
    pub fn require_arm(&self) -> Result<arm::Fit, CalibrationError> {
        self.arm.ok_or(CalibrationError::MissingPrerequisite(CalibrationStep::Arm))
    }

    /// The hand-eye result, or an error that names the first missing step.
    pub fn require_hand_eye(&self) -> Result<hand_eye::Fit, CalibrationError> {
        self.require_arm()?;
        self.hand_eye.ok_or(CalibrationError::MissingPrerequisite(CalibrationStep::HandEye))
    }

    /// Sets the arm's result, and clears the dependent hand-eye and tool results.
    pub fn set_arm(&mut self, fit: arm::Fit) {
        self.arm = Some(fit);
        self.hand_eye = None;
        self.tool = None;
    }

    /// Sets the hand-eye result, and clears the dependent tool result.
    pub fn set_hand_eye(&mut self, fit: hand_eye::Fit) {
        self.hand_eye = Some(fit);
        self.tool = None;
    }

    /// Sets the tool's result.
    pub fn set_tool(&mut self, fit: tool::Fit) {
        self.tool = Some(fit);
    }

    /// Sets the force sensor's result.
    pub fn set_force(&mut self, fit: force::Fit) {
        self.force = Some(fit);
    }

    /// The text of `calibration.json`.
    pub fn to_json(&self) -> String {
        let document = VersionedDocument { format: format_v1::VERSION, calibration: self };
        serde_json::to_string_pretty(&document).expect("the schema has only string keys") + "\n"
    }

    /// Parses the text of `calibration.json`, and checks each result against its step's limits.
    pub fn from_json(text: &str) -> Result<Self, ParseError> {
        let header: VersionedDocument<IgnoredAny> = serde_json::from_str(text)?;
        if header.format != format_v1::VERSION {
            return Err(ParseError::UnsupportedFormat(header.format));
        }
        let VersionedDocument::<Self> { calibration, .. } = serde_json::from_str(text)?;
        calibration.check_limits().map_err(ParseError::OutOfRange)?;
        Ok(calibration)
    }

    fn check_limits(&self) -> Result<(), CalibrationError> {
        self.arm.iter().try_for_each(arm::Fit::check_limits)?;
        self.hand_eye.iter().try_for_each(hand_eye::Fit::check_limits)?;
        self.tool.iter().try_for_each(tool::Fit::check_limits)?;
        self.force.iter().try_for_each(force::Fit::check_limits)
    }
}
