//! The events that the actors send to the controller, and the commands that it sends to them.

use std::time::Duration;

use firmware_protocol::control_box::{Action, Status as BoxStatus};
use geometry::{DepthFrame, Frame};
use perception::CameraObservation;
use planning::RetreatPath;
use planning::task_planner::{PlanRequest, PlanResponse};
use safety::robot_state::{ConnectionState, Device, JointState, RobotState};
use safety::{Authorized, Flush, Segment, Stowed};

/// Matches a plan to its request, so that a late response is recognized.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestId(u32);

impl RequestId {
    /// The ID that follows this one.
    pub(crate) fn successor(self) -> Self {
        Self(self.0.wrapping_add(1))
    }
}

impl From<u32> for RequestId {
    fn from(value: u32) -> Self {
        Self(value)
    }
}

impl From<RequestId> for u32 {
    fn from(id: RequestId) -> Self {
        id.0
    }
}

/// An input from an actor, or from the clock.
#[derive(Debug)]
pub enum Event {
    /// Time has passed with no other event.
    Tick,
    /// The arm sent feedback.
    ArmFeedback(JointState),
    /// The control box sent its status, which reflects this many more of the pending commands.
    BoxStatus(BoxStatus, usize),
    /// The camera has started or restarted.
    CameraOpened,
    /// The response to [`CameraCommand::CaptureAndDetect`].
    FrameProcessed(Box<CameraObservation>),
    /// The response to [`CameraCommand::CaptureRaw`].
    RawFrame(Frame),
    /// The response to [`CameraCommand::CaptureDepth`].
    DepthFrame(DepthFrame),
    /// The response to [`Command::Plan`].
    PlanReady(RequestId, Box<PlanResponse>),
    /// The response to [`Command::SaveRetreatPath`].
    RetreatPathSaved,
    /// An actor is running, but gets no valid data from its device.
    ProtocolError(Device, String),
    /// An actor has failed and will be restarted. Its queued commands are discarded.
    ActorFailed(Device, String),
}

impl Event {
    /// Records the event's reading or error in `robot_state`.
    pub fn apply_to(&self, now: Duration, robot_state: &mut RobotState) {
        match self {
            Self::Tick | Self::PlanReady(..) => {}
            Self::ArmFeedback(state) => robot_state.update_arm(now, *state),
            Self::BoxStatus(status, acknowledged_count) => {
                robot_state.update_box(now, *status, *acknowledged_count)
            }
            Self::CameraOpened => robot_state.camera = ConnectionState::Closed,
            Self::FrameProcessed(_) | Self::RawFrame(_) | Self::DepthFrame(_) => {
                robot_state.camera = ConnectionState::Connected { latest: (), received_at: now }
            }
            Self::RetreatPathSaved => robot_state.disk = ConnectionState::Closed,
            Self::ProtocolError(device, message) => {
                robot_state.set_device_error(*device, message.clone())
            }
            Self::ActorFailed(device, message) => {
                robot_state.record_actor_failure(*device, message.clone())
            }
        }
    }
}

/// A command for an actor.
#[derive(Debug)]
pub enum Command {
    /// For the arm's driver.
    Arm(ArmCommand),
    /// For the control box's driver.
    ControlBox(ControlBoxCommand),
    /// For the camera's driver.
    Camera(CameraCommand),
    /// Runs the task planner.
    Plan(RequestId, Box<PlanRequest>),
    /// Saves the retreat path, for use after a restart.
    SaveRetreatPath(RetreatPath),
}

impl Command {
    /// Records in `robot_state` that the command has been issued. Call once per command, before the
    /// next read of `robot_state`.
    pub fn apply_to(&self, robot_state: &mut RobotState) {
        match self {
            Self::Arm(ArmCommand::OpenPort) => robot_state.record_arm_port_request(),
            Self::ControlBox(_) => robot_state.pending_box_commands += 1,
            Self::Arm(_) | Self::Camera(_) | Self::Plan(..) | Self::SaveRetreatPath(_) => {}
        }
    }
}

/// A command for the arm's driver.
#[derive(Debug)]
pub enum ArmCommand {
    /// Opens the serial port, which makes some arms home.
    OpenPort,
    /// Queues one segment of a trajectory.
    Move(Authorized<Segment>),
    /// Asks the arm to discard its queue.
    Flush(Authorized<Flush>),
}

/// A command for the control box's driver.
#[derive(Debug)]
pub enum ControlBoxCommand {
    /// Sends one action.
    Execute(Authorized<Action>),
    /// Sets the stowed flag of every later exchange.
    SetStowed(Authorized<Stowed>),
    /// Sends nothing for this long, to test the box's heartbeat timeout.
    SuspendHeartbeat(Duration),
}

/// A command for the camera's driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CameraCommand {
    /// Captures an RGB-D frame, and detects the fruit in it.
    CaptureAndDetect,
    /// Captures a low-resolution depth frame.
    CaptureDepth,
    /// Captures an RGB-D frame without depth correction, for calibration.
    CaptureRaw,
}
