//! Drives the event loop and the trajectory executor from a sequential procedure.

use std::time::Duration;

use control::event::{ArmCommand, CameraCommand, Command, Event};
use control::trajectory_executor::{ExecutorCommand, TrajectoryExecutor};
use firmware_protocol::control_box::{Action, Status as BoxStatus};
use perception::FrameProcessor;
use safety::Authorization;
use safety::fault::Fault;
use safety::robot_state::RobotState;
use settings::Settings;
use tokio::time::Instant;

use super::check::CheckError;
use super::{ConfirmationKind, Device, OperatorAction, OperatorPrompt};
use crate::runtime::{DeviceSet, EventLoop};

/// The time in which the arm or the control box must reach an expected state.
pub(super) const DEVICE_TIMEOUT: Duration = Duration::from_secs(3);
/// The time in which the operator must complete a manual action.
pub(super) const OPERATOR_ACTION_TIMEOUT: Duration = Duration::from_secs(30);
const CAPTURE_TIMEOUT: Duration = Duration::from_secs(15);

/// Open connections to a rig's devices. The drivers and the heartbeat run only while an async
/// method is awaited.
pub(super) struct CommissioningSession<'a> {
    /// Checks overwrite the values that they measure.
    pub settings: Settings,
    pub operator: &'a dyn OperatorPrompt,
    pub robot_state: RobotState,
    pub executor: TrajectoryExecutor,
    pub sent_segment_count: u32,
    event_loop: EventLoop,
}

impl<'a> CommissioningSession<'a> {
    pub fn new(
        settings: Settings,
        frame_processor: FrameProcessor,
        devices: DeviceSet,
        operator: &'a dyn OperatorPrompt,
    ) -> Self {
        Self {
            operator,
            robot_state: RobotState::new(&settings),
            executor: TrajectoryExecutor::new(&settings),
            sent_segment_count: 0,
            event_loop: EventLoop::new(&settings, frame_processor, devices),
            settings,
        }
    }

    /// Closes the ports, and returns the settings with all measured values.
    pub fn into_settings(self) -> Settings {
        self.settings
    }

    /// The event loop's monotonic time.
    pub fn now(&self) -> Duration {
        self.event_loop.now()
    }

    /// Replaces the executor, so that changed arm or motion settings take effect.
    pub fn reset_executor(&mut self) {
        self.executor = TrajectoryExecutor::new(&self.settings);
    }

    pub fn execute_command(&mut self, command: ExecutorCommand) -> Result<(), Fault> {
        self.executor.execute_command(self.now(), command, &self.robot_state)
    }

    /// Sends a command that needs no authorization from the safety gate.
    pub fn forward_command(&mut self, command: Command) -> Result<(), Fault> {
        self.execute_command(ExecutorCommand::Forward(command))
    }

    fn send_pending_commands(&mut self) {
        for command in self.executor.drain_commands() {
            if matches!(command, Command::Arm(ArmCommand::Move(_))) {
                self.sent_segment_count += 1;
            }
            command.apply_to(&mut self.robot_state);
            self.event_loop.send_command(command);
        }
    }

    /// Sends the pending commands, and processes one event. A fault enters the safe state.
    async fn process_next_event(&mut self) -> Result<Event, Fault> {
        self.send_pending_commands();
        let event = self.event_loop.next_event().await;
        if let Err(fault) = self.handle_event(&event) {
            self.enter_safe_state();
            return Err(fault);
        }
        Ok(event)
    }

    fn handle_event(&mut self, event: &Event) -> Result<(), Fault> {
        let now = self.now();
        event.apply_to(now, &mut self.robot_state);
        self.executor.handle_event(now, event, &self.robot_state)?;
        // The carrier is never released during commissioning.
        let is_resting = false;
        self.executor.stream_segments(now, is_resting, &self.robot_state)
    }

    /// Stops streaming, aborts any permit or stroke, and revokes the authorization.
    pub fn enter_safe_state(&mut self) {
        _ = self.execute_command(ExecutorCommand::EnterSafeState);
        self.executor.set_authorization(Authorization::None);
        self.send_pending_commands();
    }

    /// Processes events until `extract_value` returns `Some`. Returns `None` after `timeout`.
    pub async fn wait_until<T>(
        &mut self,
        timeout: Duration,
        mut extract_value: impl FnMut(&Self, &Event) -> Option<T>,
    ) -> Result<Option<T>, Fault> {
        let started_at = Instant::now();
        while started_at.elapsed() < timeout {
            let event = self.process_next_event().await?;
            if let Some(value) = extract_value(self, &event) {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    /// Processes events for `duration`.
    pub async fn wait_for(&mut self, duration: Duration) -> Result<(), Fault> {
        self.wait_until(duration, |_, _| None::<()>).await?;
        Ok(())
    }

    /// Waits for a control box status that acknowledges every command and satisfies `predicate`.
    /// After `timeout`, enters the safe state and fails with `timeout_message`.
    pub async fn wait_for_box_status(
        &mut self,
        timeout: Duration,
        timeout_message: &str,
        predicate: impl Fn(&BoxStatus) -> bool,
    ) -> Result<BoxStatus, CheckError> {
        let find_status = |session: &Self, _: &Event| {
            session.robot_state.acknowledged_box_status().copied().filter(&predicate)
        };
        if let Some(status) = self.wait_until(timeout, find_status).await? {
            return Ok(status);
        }
        let message = match self.robot_state.check_box(self.now()) {
            Ok(_) => timeout_message.to_owned(),
            Err(fault) => format!("{timeout_message} ({fault})"),
        };
        self.enter_safe_state();
        Err(CheckError::Failed(message))
    }

    /// Sends `action`, and returns the first status that acknowledges it.
    pub async fn execute_box_action(&mut self, action: Action) -> Result<BoxStatus, CheckError> {
        self.execute_command(ExecutorCommand::BoxAction(action))?;
        let message =
            format!("the control box did not acknowledge a command within {DEVICE_TIMEOUT:?}");
        self.wait_for_box_status(DEVICE_TIMEOUT, &message, |_| true).await
    }

    /// Asks the operator `question`, and keeps processing events until the response arrives.
    pub async fn confirm(
        &mut self,
        device: Device,
        kind: ConfirmationKind,
        question: &str,
    ) -> Result<bool, Fault> {
        let mut response = self.operator.confirm(device, kind, question.into());
        loop {
            tokio::select! {
                biased;
                is_confirmed = &mut response => return Ok(is_confirmed),
                event = self.process_next_event() => drop(event?),
            }
        }
    }

    /// Revokes the authorization, so that nothing moves while the operator follows `instruction`.
    pub async fn request_action(
        &mut self,
        device: Device,
        action: OperatorAction,
        instruction: &str,
    ) -> Result<(), CheckError> {
        self.executor.set_authorization(Authorization::None);
        let question = format!("{instruction} Is that done?");
        if !self.confirm(device, ConfirmationKind::Standard, &question).await? {
            return Err(CheckError::Declined);
        }
        self.operator.perform_action(action);
        Ok(())
    }

    /// Grants `authorization` once the operator has confirmed `warning`.
    pub async fn request_authorization(
        &mut self,
        device: Device,
        authorization: Authorization,
        kind: ConfirmationKind,
        warning: &str,
    ) -> Result<(), CheckError> {
        self.executor.set_authorization(Authorization::None);
        if !self.confirm(device, kind, &format!("{warning} Continue?")).await? {
            return Err(CheckError::Declined);
        }
        self.executor.set_authorization(authorization);
        self.execute_box_action(Action::AcknowledgeRestart).await?;
        Ok(())
    }

    /// Sends `command` to the camera, and returns the next frame event of any kind.
    pub async fn capture(&mut self, command: CameraCommand) -> Result<Event, Fault> {
        let started_at = Instant::now();
        self.forward_command(Command::Camera(command))?;
        loop {
            let event = self.process_next_event().await?;
            if matches!(event, Event::DepthFrame(_) | Event::FrameProcessed(_) | Event::RawFrame(_))
            {
                return Ok(event);
            }
            if let Some(cause) = self.robot_state.camera.error() {
                return Err(Fault::CameraFailed(cause.into()));
            }
            if started_at.elapsed() > CAPTURE_TIMEOUT {
                let cause = format!("no frame within {CAPTURE_TIMEOUT:?}; check its cable");
                return Err(Fault::CameraFailed(cause));
            }
        }
    }
}
