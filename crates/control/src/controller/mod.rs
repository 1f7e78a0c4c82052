//! The controller: owns the robot state, and connects the state machine to the trajectory executor.

use std::time::Duration;

use planning::RetreatPath;
use safety::Authorization;
use safety::fault::Fault;
use safety::robot_state::{Device, RobotState};
use settings::Settings;

use crate::camera::CapturedFrame;
use crate::event::{Command, Event};
use crate::request::{Request, RequestError};
pub use crate::snapshot_v1::ControllerSnapshot;
use crate::state_machine::{Context, Input, PickCycle};
use crate::status::Status;
use crate::trajectory_executor::TrajectoryExecutor;

/// Maps timestamped events and requests to commands, deterministically.
pub struct Controller {
    cycle: PickCycle,
    context: Context,
    executor: TrajectoryExecutor,
    commands: Vec<Command>,
}

impl Controller {
    /// Creates a controller in the state `starting`. `retreat_path` is the last one that was saved.
    pub fn new(settings: &Settings, retreat_path: RetreatPath) -> Self {
        Self {
            cycle: PickCycle::new(settings, retreat_path),
            context: Context::new(RobotState::new(settings)),
            executor: TrajectoryExecutor::new(settings),
            commands: Vec::new(),
        }
    }

    /// The complete state, from which a recording can be replayed. `None` unless the controller is
    /// between stations, when its world model is empty.
    pub fn take_snapshot(&self) -> Option<ControllerSnapshot> {
        Some(ControllerSnapshot {
            cycle: self.cycle.take_snapshot()?,
            robot_state: self.context.robot_state.take_snapshot(),
            gate: self.executor.take_snapshot(),
        })
    }

    /// Restores the controller that produced `snapshot`. For replay only: never drive devices with it.
    pub fn from_snapshot(settings: &Settings, snapshot: ControllerSnapshot) -> Self {
        Self {
            cycle: PickCycle::from_snapshot(settings, snapshot.cycle),
            context: Context::new(RobotState::from_snapshot(snapshot.robot_state)),
            executor: TrajectoryExecutor::from_snapshot(settings, snapshot.gate),
            commands: Vec::new(),
        }
    }

    /// The latest reading from each device.
    pub fn robot_state(&self) -> &RobotState {
        &self.context.robot_state
    }

    /// The status after the latest event or request.
    pub fn get_status(&self) -> Status {
        self.cycle.get_status(&self.context)
    }

    /// Accepts or rejects an operator's request. Only an accepted request raises the gate's
    /// authorization: the state machine cannot.
    pub fn handle_request(&mut self, now: Duration, request: Request) -> Result<(), RequestError> {
        self.context.now = now;
        self.dispatch(&Input::Request(request));
        if let Some(error) = self.context.request_error.take() {
            return Err(error);
        }
        if request == Request::Reset {
            self.context.robot_state.clear_failed_port_request();
        }
        let current = self.executor.authorization();
        self.executor.set_authorization(match request {
            Request::Start => Authorization::Pick,
            Request::Home | Request::Jog(_) => Authorization::Move,
            // A pause still has to decelerate along the path.
            Request::Pause if current == Authorization::None => Authorization::None,
            Request::Pause => Authorization::Move,
            Request::Stop => Authorization::None,
            Request::Reset => current,
        });
        self.handle_event(now, Event::Tick);
        Ok(())
    }

    /// Updates the robot state, checks the devices, runs the state machine, and streams segments.
    pub fn handle_event(&mut self, now: Duration, event: Event) {
        self.context.now = now;
        event.apply_to(now, &mut self.context.robot_state);
        let tracking = self.executor.handle_event(now, &event, &self.context.robot_state);
        // Device faults go first, since they explain a tracking error.
        self.dispatch(&Input::CheckDevices);
        self.dispatch_if_fault(tracking);
        match event {
            Event::FrameProcessed(observation) => {
                self.context.captured_frame = Some(CapturedFrame::Color(observation))
            }
            Event::DepthFrame(frame) => {
                self.context.captured_frame = Some(CapturedFrame::Depth(frame))
            }
            Event::PlanReady(id, response) => self.context.plan_response = Some((id, response)),
            Event::ActorFailed(Device::Camera, message) => {
                self.dispatch(&Input::CameraFailed(message))
            }
            Event::ActorFailed(Device::Planner, message) => {
                self.dispatch(&Input::Fault(Fault::PlannerFailed(message)))
            }
            _ => {}
        }
        self.dispatch(&Input::Update);
        let is_resting = self.cycle.is_resting();
        let streaming = self.executor.stream_segments(now, is_resting, &self.context.robot_state);
        self.collect_commands();
        self.dispatch_if_fault(streaming);
    }

    /// The commands since the last call, in order.
    pub fn drain_commands(&mut self) -> impl Iterator<Item = Command> {
        self.commands.drain(..)
    }

    /// Runs the state machine on `input`, and executes its commands up to the first that is refused.
    fn dispatch(&mut self, input: &Input) {
        let now = self.context.now;
        self.context.commanded_joints = self.executor.commanded_joints();
        self.context.has_arrived = self.executor.has_arrived(now);
        self.cycle.handle_input(input, &mut self.context);
        let execution =
            std::mem::take(&mut self.context.commands).into_iter().try_for_each(|command| {
                let result = self.executor.execute_command(now, command, &self.context.robot_state);
                self.collect_commands();
                result
            });
        if !self.cycle.get_state().is_active() {
            self.executor.set_authorization(Authorization::None);
        }
        self.dispatch_if_fault(execution);
    }

    fn dispatch_if_fault(&mut self, result: Result<(), Fault>) {
        if let Err(fault) = result {
            self.dispatch(&Input::Fault(fault));
        }
    }

    /// Moves the executor's commands to the output, and records them in the robot state.
    fn collect_commands(&mut self) {
        for command in self.executor.drain_commands() {
            command.apply_to(&mut self.context.robot_state);
            self.commands.push(command);
        }
    }
}

#[cfg(test)]
mod tests;
