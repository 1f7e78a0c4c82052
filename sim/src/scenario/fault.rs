//! The `[[fault]]` table: the kinds of injectable fault, and their triggers.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use super::check_range;

/// The default duration of a fault that is an instantaneous event.
const EVENT_DURATION_S: f64 = 0.01;
const CONTROL_BOX_REBOOT_DURATION_S: f64 = 0.5;
/// The default duration of a restart of the arm or the daemon.
const RESTART_DURATION_S: f64 = 1.0;
const MAX_TIME_S: f64 = 3600.0;

/// A step of the picking cycle that can trigger a fault or an obstacle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Display, EnumString, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CycleStep {
    /// Scanning for fruit.
    Detect,
    /// Fitting the fruit's pose and planning the pick.
    Localize,
    /// Moving to the start of the insertion.
    Transit,
    /// Moving the cup over the fruit.
    Insert,
    /// Advancing slowly until the rim contacts the branch.
    Creep,
    /// The blade's stroke.
    Cut,
    /// Retracting the cup.
    Withdraw,
    /// Moving to the release pose.
    Carry,
    /// Opening the grip.
    Release,
}

/// A kind of injectable fault.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum FaultKind {
    /// The arm's serial port is disconnected.
    ArmUnplug,
    /// The arm sends no feedback, but still executes commands.
    ArmSilent,
    /// Bytes are inserted into and dropped from the arm's feedback.
    ArmNoise,
    /// The arm drops one byte of a command.
    ArmLostByte,
    /// One joint stops following its setpoint.
    ArmStall,
    /// The arm restarts, and then homes.
    ArmReboot,
    /// The arm is moved by hand after the next pause request.
    ArmMoved,
    /// The control box's serial port is disconnected.
    BoxUnplug,
    /// The control box receives no requests and sends no replies.
    BoxSilent,
    /// Some of the control box's replies arrive after the next request.
    BoxLateReply,
    /// The control box executes a request, and the reply is lost.
    BoxLostReply,
    /// 10% of the control box's frames have a bad CRC, in both directions.
    BoxCorrupt,
    /// The serial adapter echoes the host's requests.
    BoxEcho,
    /// The control box restarts.
    BoxReboot,
    /// The force sensor reads 12 N, plus noise and drift.
    ForceStuckHigh,
    /// The force sensor reads 0 N, plus noise and drift.
    ForceStuckLow,
    /// The force sensor delivers no samples.
    ForceDead,
    /// The force sensor delivers one sample that is 15 N too high.
    ForceSpike,
    /// The blade jams at half of its stroke.
    CutterJam,
    /// The blade completes its stroke without severing the stalk.
    CutIncomplete,
    /// The camera is disconnected.
    CameraUnplug,
    /// A frame capture never returns.
    CameraHang,
    /// The camera repeats one frame with new timestamps.
    CameraFrozen,
    /// Frames arrive 500 ms after their exposure.
    CameraLate,
    /// The camera's mount shifts by 15 mm and 3°.
    CameraBumped,
    /// Fruit pixels have no valid depth.
    DepthLost,
    /// The hard-wired emergency stop is pressed: the arm loses power, sags, and keeps its queue.
    Estop,
    /// The guard opens.
    GuardOpen,
    /// The carrier is not parked, and moves 200 mm once it is clear to move.
    BaseMoved,
    /// The basket is full.
    BasketFull,
    /// The controller is killed and restarted.
    DaemonKill,
    /// The wall clock jumps by years. The rig does not expose that clock to the controller.
    ClockJump,
    /// Writes to the state directory fail for lack of space.
    DiskFull,
    /// A write to the state directory never returns.
    DiskBlocked,
    /// The detector never returns.
    DetectorHang,
    /// The controller's current or next target falls from its branch.
    FruitFallen,
}

impl FaultKind {
    /// Returns the default duration of an event, or `None` for a condition, which is permanent.
    fn default_duration_s(self) -> Option<f64> {
        match self {
            Self::ForceSpike
            | Self::ClockJump
            | Self::BaseMoved
            | Self::ArmMoved
            | Self::FruitFallen => Some(EVENT_DURATION_S),
            Self::BoxReboot => Some(CONTROL_BOX_REBOOT_DURATION_S),
            Self::ArmReboot | Self::DaemonKill => Some(RESTART_DURATION_S),
            _ => None,
        }
    }
}

/// A fault to inject, with its trigger and duration.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FaultSpec {
    /// The kind of fault.
    pub kind: FaultKind,
    /// The step that triggers the fault. With `None` the fault is triggered when it is added.
    #[serde(rename = "during")]
    pub trigger_step: Option<CycleStep>,
    /// The first attempt, counted from 1, in which `trigger_step` triggers the fault.
    #[serde(rename = "pick", default = "default_attempt_number")]
    pub attempt_number: usize,
    /// The delay from the trigger to the start of the fault.
    #[serde(rename = "after_s", default)]
    pub delay_s: f64,
    /// The duration. With `None`, an event has its default duration and a condition is permanent.
    #[serde(rename = "for_s")]
    pub duration_s: Option<f64>,
}

fn default_attempt_number() -> usize {
    1
}

impl FaultSpec {
    /// Returns a fault of `kind` that has no trigger step and no delay.
    pub fn new_immediate(kind: FaultKind, duration_s: Option<f64>) -> Self {
        let attempt_number = default_attempt_number();
        Self { kind, trigger_step: None, attempt_number, delay_s: 0.0, duration_s }
    }

    pub(crate) fn delay(&self) -> Duration {
        Duration::from_secs_f64(self.delay_s)
    }

    /// `None` for a permanent fault.
    pub(crate) fn duration(&self) -> Option<Duration> {
        self.duration_s.or(self.kind.default_duration_s()).map(Duration::from_secs_f64)
    }

    pub(super) fn validate(&self) -> Result<(), String> {
        check_range("pick", self.attempt_number as f64, 1.0..=1000.0)?;
        check_range("after_s", self.delay_s, 0.0..=MAX_TIME_S)?;
        if let Some(duration_s) = self.duration_s {
            check_range("for_s", duration_s, EVENT_DURATION_S..=MAX_TIME_S)?;
        }
        Ok(())
    }
}
