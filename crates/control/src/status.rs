//! The status that the controller publishes. Its JSON names are documented in `docs/operating.md`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

pub use perception::SkippedFruit;
use perception::round_position;
use planning::task_planner::PlannedAttempt;
pub use safety::robot_state::{DeviceHealth, DeviceHealthSummary};
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

/// The controller's operating state.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// The control box has not responded yet.
    #[default]
    Starting,
    /// At rest, with no task.
    Idle,
    /// Picking.
    Running,
    /// At rest after a pause request, or with a full basket.
    Paused,
    /// Moving to the survey pose.
    Homing,
    /// Executing a jog.
    Jogging,
    /// Halted by a fault, until a reset.
    Faulted,
    /// Halted by an emergency stop or a stop request, until a reset.
    Stopped,
}

impl State {
    /// Whether the arm may move in this state.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Running | Self::Homing | Self::Jogging)
    }
}

/// The step of the pick cycle, while the controller is running or homing.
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
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Step {
    /// Opening the arm's port and checking the devices.
    Connect,
    /// Scanning, or capturing an extra view.
    Detect,
    /// Fitting fruit and planning a pick.
    Localize,
    /// Moving to the start of the insertion.
    Transit,
    /// Moving the cup over the fruit.
    Insert,
    /// Moving at creep speed until the rim contacts the branch.
    Creep,
    /// The blade's stroke.
    Cut,
    /// Moving back along the insertion line.
    Withdraw,
    /// Returning to the basket.
    Carry,
    /// Opening the grip over the basket.
    Release,
    /// Decelerating, or waiting for the camera.
    Halt,
    /// Stowed, until the carrier has parked.
    Wait,
}

/// The result of an attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    /// The grip held the fruit over the basket.
    Picked,
    /// The attempt failed. Holds the text for [`Attempt::reason_code`].
    Failed(String),
    /// A request or a fault ended the attempt. A fruit that was already cut may still be delivered.
    Interrupted,
}

/// One attempt to pick one fruit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    /// Counts from 1 since the daemon started.
    pub number: usize,
    /// The fruit's number at this station.
    #[serde(rename = "fruit")]
    pub fruit_number: usize,
    /// The fruit's centre.
    #[serde(rename = "at_mm")]
    pub position_mm: [i32; 3],
    /// The width of the fruit's body.
    pub width_mm: u32,
    /// The start and the end of the insertion line.
    #[serde(rename = "line_mm")]
    pub insertion_line_mm: [[i32; 3]; 2],
    /// `None` while the attempt is in progress.
    pub outcome: Option<Outcome>,
    /// The stable identifier of the reason for a failure, or for an interruption by the camera or
    /// the carrier.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason_code: Option<String>,
}

impl Attempt {
    /// The status of `planned` while it is in progress. The fruit's number is its track ID.
    pub fn from_plan(planned: &PlannedAttempt, number: usize) -> Self {
        let line = planned.plan.zones.insertion;
        let line_end = line.start + line.direction * line.length_mm;
        Self {
            number,
            fruit_number: planned.track_id,
            position_mm: round_position(planned.target_tracker.equilibrium_centre()),
            width_mm: planned.width_mm.round() as u32,
            insertion_line_mm: [line.start, line_end].map(round_position),
            outcome: None,
            reason_code: None,
        }
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { number, fruit_number, position_mm, width_mm, .. } = self;
        write!(formatter, "attempt {number} ")?;
        match &self.outcome {
            None => {
                write!(
                    formatter,
                    "targets fruit {fruit_number} at {position_mm:?}, {width_mm} mm wide"
                )
            }
            Some(Outcome::Picked) => write!(formatter, "picked"),
            Some(Outcome::Failed(reason)) => write!(formatter, "failed: {reason}"),
            Some(Outcome::Interrupted) => write!(formatter, "interrupted"),
        }
    }
}

/// The controller's status. The daemon fills in the fields from `dashboard` on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// The operating state.
    pub state: State,
    /// The step of the pick cycle, while running or homing.
    pub step: Option<Step>,
    /// The number of fruit delivered since the daemon started.
    #[serde(rename = "picked")]
    pub picked_count: usize,
    /// The number of attempts since the daemon started.
    #[serde(rename = "attempts")]
    pub attempt_count: usize,
    /// No pickable fruit remains at this station, and the arm is stowed.
    pub finished: bool,
    /// The number of stations finished since the daemon started.
    #[serde(rename = "stops")]
    pub station_count: usize,
    /// The number of fruit delivered at this station.
    #[serde(rename = "picked_here")]
    pub station_picked_count: usize,
    /// A condition that needs no reset: what the controller is recovering from or waiting for.
    pub notice: Option<String>,
    /// The grip's switch detects a fruit.
    pub holding: bool,
    /// The centre of the rim, while the arm is at rest and connected.
    #[serde(rename = "tool_mm")]
    pub tool_position_mm: Option<[i32; 3]>,
    /// The control box signals to the carrier that it may move.
    pub clear_to_move: bool,
    /// The cause and the remedy, while faulted or stopped.
    pub fault: Option<String>,
    /// The stable identifier of `fault`.
    #[serde(default)]
    pub fault_code: Option<String>,
    /// The health of each device.
    pub devices: DeviceHealthSummary,
    /// The number of the fruit of the attempt in progress.
    pub target: Option<usize>,
    /// The current centre of that fruit.
    #[serde(rename = "target_mm")]
    pub target_position_mm: Option<[f64; 3]>,
    /// The attempt in progress, or else the last attempt.
    pub attempt: Option<Attempt>,
    /// The fruit that the latest plan skipped.
    #[serde(rename = "left")]
    pub skipped: Vec<SkippedFruit>,
    /// The total time in each step, up to the last delivery.
    #[serde(rename = "spent_s")]
    pub step_durations_s: BTreeMap<Step, f64>,
    /// The dashboard's URL, with its token.
    pub dashboard: Option<String>,
    /// The directory of the history and the recordings.
    #[serde(rename = "state_dir")]
    pub state_directory: Option<PathBuf>,
    /// The health of the history and the recorder.
    pub records: Option<DeviceHealth>,
    /// The daemon's settings file.
    pub settings_file: Option<PathBuf>,
    /// The daemon runs the simulated rig.
    pub simulated: bool,
}

impl Status {
    /// Whether the requested task has ended, successfully or not.
    pub fn is_task_complete(&self) -> bool {
        self.finished || !self.state.is_active()
    }

    /// Whether the arm is moving or about to move.
    pub fn is_motion_expected(&self) -> bool {
        self.state.is_active() && self.step != Some(Step::Wait)
    }

    /// The fault, the notice and the disk's error. Other devices' errors lead to one of the first two.
    pub fn list_error_messages(&self) -> impl Iterator<Item = &str> {
        [self.fault.as_deref(), self.notice.as_deref(), self.devices.disk.error()]
            .into_iter()
            .flatten()
    }
}
