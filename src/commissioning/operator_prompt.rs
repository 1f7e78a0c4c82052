//! The interface through which a commissioning procedure interacts with its operator.

use calibration::TargetPlacement;
use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

use super::CheckRecord;

/// A device that can be real or simulated during commissioning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Device {
    /// The arm.
    #[strum(to_string = "arm")]
    Arm,
    /// The control box, including the cutter and the force sensor.
    #[strum(to_string = "control box")]
    ControlBox,
    /// The camera.
    #[strum(to_string = "camera")]
    Camera,
}

impl Device {
    /// Every device, in the order of `Settings::find_emulator_directories`.
    pub const ALL: [Self; 3] = [Self::Arm, Self::ControlBox, Self::Camera];
}

/// The hazard that a confirmation accepts. It selects the word that the operator must type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfirmationKind {
    /// Any confirmation other than [`Self::BladeFiring`].
    Standard,
    /// The blade fires after this confirmation.
    BladeFiring,
}

/// A manual action on the rig.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum OperatorAction {
    /// Press the emergency stop.
    PressStop,
    /// Release the emergency stop.
    ReleaseStop,
    /// Press the cup's rim with a stick.
    PressCup,
    /// Remove the stick from the rim.
    ReleaseCup,
    /// Mount the calibration target at this placement; `None` removes the target.
    PlaceTarget(Option<TargetPlacement>),
    /// Replace the load on the upturned cup with this mass, in grams.
    LoadCup(f64),
    /// Put a ball in the cup, for the grip to hold.
    InsertTestBall,
}

/// The operator of a commissioning procedure: a person at a terminal, or a test script.
pub trait OperatorPrompt {
    /// Whether `device` is simulated in this process.
    fn is_simulated(&self, device: Device) -> bool;

    /// Presents `question` about `device`, and returns whether the operator confirmed.
    fn confirm(
        &self,
        device: Device,
        kind: ConfirmationKind,
        question: String,
    ) -> LocalBoxFuture<'_, bool>;

    /// Applies `action` to simulated and emulated devices. For a real device, the preceding question
    /// has already instructed the operator.
    fn perform_action(&self, action: OperatorAction);

    /// Reports the progress of a long procedure.
    fn report_progress(&self, _message: &str) {}

    /// Reports a completed check.
    fn report_check(&self, check: &CheckRecord);
}
