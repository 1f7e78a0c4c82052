//! Faults: conditions that halt the controller until a reset.
//!
//! A fault is a code plus the measured values. Its text is derived, and names the device, the value,
//! the limit and the remedy. No control flow depends on that text.

use std::time::Duration;

use firmware_protocol::control_box::{CancelReason, JAM_TIMEOUT_MS};

use crate::Violation;

/// A condition that halts the controller until a reset.
#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[expect(missing_docs, reason = "each variant's message documents the variant and its fields")]
pub enum Fault {
    #[error("stopped by the operator; run `pickctl reset` when it is safe")]
    OperatorStop,

    #[error("control box: the emergency stop is pressed; release it, then reset")]
    EmergencyStop,
    #[error("control box: the guard is open; clear the row, close the guard, then reset")]
    GuardOpen,
    #[error("control box: {0}; check its cable, its power and control_box.port")]
    BoxConnectionLost(ConnectionError),
    #[error("control box: restarted unexpectedly; check its power supply, then reset")]
    BoxRestarted,
    #[error(
        "control box: motion was blocked for over {} s, by late status replies or by a clear-to-move output that stays on; run `pickctl hil`",
        .timeout.as_secs()
    )]
    MotionBlockedTimeout { timeout: Duration },
    #[error(
        "control box: the permit was refused or cancelled ({0:?}); check the box and the force sensor"
    )]
    PermitCancelled(CancelReason),
    #[error(
        "control box: the blade did not close within {JAM_TIMEOUT_MS} ms; switch the cutter off and check it for a jam"
    )]
    BladeJammed,
    #[error(
        "control box: the {actuator} did not finish moving within {} ms; switch the cutter off and check it for a jam",
        .timeout.as_millis()
    )]
    ActuatorTimeout { actuator: Actuator, timeout: Duration },
    #[error(
        "control box: the open grip still detects a fruit; empty the cup, or check the grip's switch, then reset"
    )]
    FruitStuck,

    #[error("force sensor: no samples, or a frozen value; check the sensor's cable")]
    ForceSensorFailed,
    #[error("force sensor: the load exceeds the control box's limit; free the tool, then reset")]
    ForceOverload,
    #[error(
        "force sensor: a load of {force_n:.1} N at rest exceeds the limit of {threshold_n:.1} N; free the cup, or check the sensor, then reset"
    )]
    PreloadExceeded { force_n: f64, threshold_n: f64 },
    #[error(
        "force sensor: unexpected contact {motion}: {force_n:.1} N is over {threshold_n:.1} N from the baseline of {baseline_n:.1} N; remove the obstacle, then reset and home"
    )]
    UnexpectedContact { motion: Motion, force_n: f64, baseline_n: f64, threshold_n: f64 },
    #[error(
        "force sensor: a pull of {pull_n:.1} N during the withdrawal exceeds the limit of {threshold_n:.1} N; free the cup, then reset and home"
    )]
    ToolSnagged { pull_n: f64, threshold_n: f64 },

    #[error(
        "arm: {0}; check its cable and power, then reset and home. If it has never worked, run `pickctl hil`"
    )]
    ArmConnectionLost(ConnectionError),
    #[error(
        "arm: did not come to rest within {:.1} s; if it is homing, wait, then reset",
        .timeout.as_secs_f64()
    )]
    ArmSettleTimeout { timeout: Duration },
    #[error(
        "arm: the reported position differs from the forward kinematics by {error_mm:.0} mm, limit {limit_mm:.0} mm; {cause}"
    )]
    GeometryMismatch { error_mm: f64, limit_mm: f64, cause: GeometryMismatchCause },
    /// `joints` holds joint numbers, from 1.
    #[error(
        "arm: the rotation of {} is reversed relative to the model; this arm is not supported",
        format_joint_names(.joints)
    )]
    JointReversed { joints: &'static [usize] },
    #[error(
        "arm: J{joint} is {error_deg:.1} deg from its commanded path, above the limit of {limit_deg} deg; check that nothing holds or pushes the arm, and that it is not at a limit"
    )]
    TrackingError { joint: usize, error_deg: f64, limit_deg: f64 },
    #[error(
        "arm: J{joint} does not follow its commands: it is {error_deg:.1} deg from its target, with no progress for {timeout:?}; check that the arm is not paused, blocked or at a limit, or power-cycle it"
    )]
    JointStalled { joint: usize, error_deg: f64, timeout: Duration },
    #[error("arm: the path enters the keep-out volume \"{0}\"; jog the arm clear, then home")]
    KeepOutViolation(String),

    /// Holds the driver's message, which includes the remedy.
    #[error("camera: {0}")]
    CameraFailed(String),
    #[error(
        "camera: the cup is not at its calibrated position in the image; if nothing occludes the camera, its mount has moved, so calibrate it again"
    )]
    CameraMountMoved,
    #[error(
        "camera: an obstacle has moved into the arm's path, {distance_mm:.0} mm from the robot; remove it, then reset"
    )]
    DynamicObstacle { distance_mm: f64 },

    #[error(
        "cutter: {count} cuts in a row did not free the fruit; switch the cutter off, sharpen or replace the blade, check the grip's switch, then reset"
    )]
    RepeatedCutFailure { count: usize },
    #[error(
        "harvest: no attempt was completed in {timeout_s} s; check the log for a camera that keeps restarting or something that moves in view, then reset"
    )]
    NoProgress { timeout_s: u64 },
    #[error("planner: {0}; reset, and please report it")]
    PlannerFailed(String),
    #[error("safety gate: {0}; this is a bug in pickd, so please report it")]
    SafetyViolation(Violation),
}

impl Fault {
    /// The stable identifier, for programs: the variant's name in snake case.
    pub fn code(&self) -> &'static str {
        self.into()
    }
}

/// Why a device delivers no readings.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConnectionError {
    /// No reading arrived within this timeout.
    #[error("no data within {} ms", .0.as_millis())]
    Timeout(Duration),
    /// The driver reported this error.
    #[error("{0}")]
    Driver(String),
}

/// The part of the tool that did not finish moving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Actuator {
    /// The blade.
    #[strum(to_string = "blade")]
    Blade,
    /// The blade or the grip, where the controller waited for both.
    #[strum(to_string = "blade or grip")]
    BladeOrGrip,
}

/// The motion during which the cup made an unexpected contact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Motion {
    /// A jog.
    #[strum(to_string = "in a jog")]
    Jog,
    /// A move to a viewpoint.
    #[strum(to_string = "in a scan")]
    Scan,
    /// The return to the basket or to the survey pose.
    #[strum(to_string = "on the return path")]
    Return,
    /// A move of a commissioning check or a calibration.
    #[strum(to_string = "in a commissioning move")]
    Commissioning,
    /// The retreat from the calibration target after probing.
    #[strum(to_string = "in the retreat from the target")]
    ProbeRetreat,
}

/// The most likely cause of a [`Fault::GeometryMismatch`]. `Display` includes the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum GeometryMismatchCause {
    /// The error equals the origin that the arm reports.
    #[strum(
        to_string = "its origin is not zero; switch the arm off and on, or zero the origin with the manufacturer's software"
    )]
    NonzeroOrigin,
    /// The position matches the other arm size.
    #[strum(to_string = "the position matches the other arm size; change arm.size")]
    WrongArmSize,
    /// Neither of the above explains the error.
    #[strum(
        to_string = "its geometry, a joint's sign or its origin does not match arm.size; measure the links, and set arm.link_length_offsets_mm"
    )]
    Unknown,
}

/// Formats `[4, 6]` as "J4 and J6".
fn format_joint_names(joints: &[usize]) -> String {
    let names: Vec<String> = joints.iter().map(|joint| format!("J{joint}")).collect();
    names.join(" and ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_independent_of_the_measured_values() {
        assert_eq!(Fault::DynamicObstacle { distance_mm: 42.0 }.code(), "dynamic_obstacle");
    }

    #[test]
    fn message_gives_device_value_limit_and_remedy() {
        let fault = Fault::PreloadExceeded { force_n: 12.04, threshold_n: 3.0 };
        let expected = "force sensor: a load of 12.0 N at rest exceeds the limit of 3.0 N; \
                        free the cup, or check the sensor, then reset";
        assert_eq!(fault.to_string(), expected);
    }
}
