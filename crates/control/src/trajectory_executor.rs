//! The trajectory executor: streams trajectories as segments, and passes every command that can move
//! something through the safety gate. It reads the robot state and never writes it.

use std::time::Duration;

use firmware_protocol::control_box::Action;
use geometry::{Joints, Point};
use planning::{SegmentStreamer, SpeedLimits, Trajectory};
use safety::fault::Fault;
use safety::robot_state::{Device, RobotState};
use safety::{Authorization, ContactZone, GateSnapshot, SafetyGate};
use settings::Settings;

use crate::event::{ArmCommand, Command, ControlBoxCommand, Event};

/// The gate may delay a segment for this long. A disconnected box and a stalled arm time out earlier,
/// with their own faults.
const MOTION_BLOCKED_TIMEOUT: Duration = Duration::from_secs(5);

/// A command to the executor, from the state machine or from a commissioning session.
#[derive(Debug)]
pub enum ExecutorCommand {
    /// Opens the arm's port.
    OpenArmPort,
    /// Restarts tracking from wherever the arm next comes to rest, because it is moving by itself.
    ResetTracking,
    /// Starts a trajectory.
    FollowTrajectory(Trajectory),
    /// Decelerates to rest along the path.
    Brake,
    /// Decelerates along the path at the highest rate within the joint velocity step limit.
    QuickStop,
    /// Sends no further segments, so the arm stops when its queue is empty.
    StopStreaming,
    /// Stops streaming, flushes the arm's queue, and aborts any permit or stroke.
    EnterSafeState,
    /// Sets or clears the zone in which the gate expects contact with the branch.
    SetContactZone(Option<ContactZone>),
    /// Gives the gate the fruit's centre, as the camera confirmed it during this approach.
    ConfirmFruit(Point),
    /// Sends an action to the control box, if the gate authorizes it.
    BoxAction(Action),
    /// Sends a command that needs no authorization.
    Forward(Command),
}

/// Converts [`ExecutorCommand`]s to authorized device commands.
pub struct TrajectoryExecutor {
    gate: SafetyGate,
    streamer: SegmentStreamer,
    /// When the gate first delayed the segment that is due.
    blocked_since: Option<Duration>,
    commands: Vec<Command>,
}

impl TrajectoryExecutor {
    /// Creates an executor that has no authorization.
    pub fn new(settings: &Settings) -> Self {
        Self {
            gate: SafetyGate::new(settings),
            streamer: SegmentStreamer::new(SpeedLimits::new(settings)),
            blocked_since: None,
            commands: Vec::new(),
        }
    }

    pub(crate) fn from_snapshot(settings: &Settings, snapshot: GateSnapshot) -> Self {
        let mut executor = Self::new(settings);
        executor.gate.restore_snapshot(snapshot);
        executor
    }

    /// The snapshot is complete only while no trajectory is in progress.
    pub(crate) fn take_snapshot(&self) -> GateSnapshot {
        self.gate.take_snapshot()
    }

    pub(crate) fn authorization(&self) -> Authorization {
        self.gate.authorization()
    }

    /// Sets what the operator has enabled.
    pub fn set_authorization(&mut self, authorization: Authorization) {
        self.gate.set_authorization(authorization);
    }

    /// The target of the last segment. `None` until the arm has been observed at rest.
    pub fn commanded_joints(&self) -> Option<Joints> {
        self.gate.commanded_joints()
    }

    /// Whether every segment has been sent, and the feedback shows the arm at the last target.
    pub fn has_arrived(&self, now: Duration) -> bool {
        self.streamer.is_done(now) && self.gate.has_arrived()
    }

    /// Checks the arm's tracking against `robot_state`, to which `event` must already be applied.
    pub fn handle_event(
        &mut self,
        now: Duration,
        event: &Event,
        robot_state: &RobotState,
    ) -> Result<(), Fault> {
        match (event, robot_state.arm.latest()) {
            (Event::ArmFeedback(_), Some(arm)) => self.gate.check_tracking(now, arm)?,
            (Event::ActorFailed(Device::ControlBox, _), _) => self.gate.reset_box_state(),
            _ => {}
        }
        Ok(())
    }

    /// Executes `command`. Fails if the gate refuses it.
    pub fn execute_command(
        &mut self,
        now: Duration,
        command: ExecutorCommand,
        robot_state: &RobotState,
    ) -> Result<(), Fault> {
        match command {
            ExecutorCommand::OpenArmPort => self.commands.push(Command::Arm(ArmCommand::OpenPort)),
            ExecutorCommand::ResetTracking => self.gate.reset_tracking(),
            ExecutorCommand::FollowTrajectory(trajectory) => {
                self.streamer.start_trajectory(trajectory)
            }
            ExecutorCommand::Brake => self.streamer.brake(),
            ExecutorCommand::QuickStop => self.streamer.quick_stop(),
            ExecutorCommand::StopStreaming => self.streamer.stop_streaming(),
            ExecutorCommand::EnterSafeState => {
                self.streamer.stop_streaming();
                if let Some(flush) = self.gate.authorize_flush(now) {
                    self.commands.push(Command::Arm(ArmCommand::Flush(flush)));
                }
                self.send_box_action(now, Action::Abort, robot_state)?;
            }
            ExecutorCommand::SetContactZone(zone) => self.gate.set_contact_zone(zone),
            ExecutorCommand::ConfirmFruit(centre) => self.gate.confirm_fruit(centre),
            ExecutorCommand::BoxAction(action) => self.send_box_action(now, action, robot_state)?,
            ExecutorCommand::Forward(command) => self.commands.push(command),
        }
        Ok(())
    }

    fn send_box_action(
        &mut self,
        now: Duration,
        action: Action,
        robot_state: &RobotState,
    ) -> Result<(), Fault> {
        let action = self.gate.authorize_action(now, action, robot_state)?;
        self.commands.push(Command::ControlBox(ControlBoxCommand::Execute(action)));
        Ok(())
    }

    /// Updates the stowed signal, and sends each due segment that the gate authorizes. `is_resting`
    /// says that no motion is planned.
    pub fn stream_segments(
        &mut self,
        now: Duration,
        is_resting: bool,
        robot_state: &RobotState,
    ) -> Result<(), Fault> {
        if let Some(stowed) = self.gate.authorize_stowed_signal(now, is_resting, robot_state) {
            self.commands.push(Command::ControlBox(ControlBoxCommand::SetStowed(stowed)));
        }
        while let Some(pending) = self.streamer.get_due_segment(now) {
            let Some(segment) = self.gate.authorize_segment(now, pending.segment, robot_state)?
            else {
                return self.check_blocked_timeout(now);
            };
            self.blocked_since = None;
            self.streamer.mark_sent(now, pending);
            self.commands.push(Command::Arm(ArmCommand::Move(segment)));
        }
        self.blocked_since = None;
        Ok(())
    }

    fn check_blocked_timeout(&mut self, now: Duration) -> Result<(), Fault> {
        let blocked_since = *self.blocked_since.get_or_insert(now);
        if now - blocked_since > MOTION_BLOCKED_TIMEOUT {
            return Err(Fault::MotionBlockedTimeout { timeout: MOTION_BLOCKED_TIMEOUT });
        }
        Ok(())
    }

    /// The device commands since the last call, in order. The owner of the robot state must record
    /// each with [`Command::apply_to`].
    pub fn drain_commands(&mut self) -> impl Iterator<Item = Command> {
        self.commands.drain(..)
    }
}
