//! Read-only hooks into the control loop, for the recorder, the history and the dashboard.

use std::time::Duration;

use control::controller::{Controller, ControllerSnapshot};
use control::event::{Command, Event};
use control::request::Request;
use control::status::Status;
use geometry::Joints;
use safety::robot_state::RobotState;
use tokio::time::Instant;

/// The result of one iteration of the control loop, after its commands have been sent.
pub struct LoopIteration<'a> {
    /// The controller time at which the iteration's input was handled.
    pub timestamp: Duration,
    /// When the iteration should have started. `None` for the initial call, which has no input.
    pub scheduled_at: Option<Instant>,
    /// The status after the iteration.
    pub status: &'a Status,
    /// The status before the iteration, if it has changed.
    pub previous_status: Option<&'a Status>,
    pub(super) controller: &'a Controller,
}

impl LoopIteration<'_> {
    pub(crate) fn robot_state(&self) -> &RobotState {
        self.controller.robot_state()
    }

    /// The measured joint angles, or `None` if the arm's feedback is stale.
    pub(crate) fn get_joints(&self) -> Option<Joints> {
        self.robot_state().get_fresh_arm_state(self.timestamp).map(|arm| arm.joints)
    }

    /// The controller's state, or `None` unless it is between stations.
    pub(crate) fn take_snapshot(&self) -> Option<ControllerSnapshot> {
        self.controller.take_snapshot()
    }
}

/// Is called from the control loop, so no method may block.
///
/// Each iteration calls either [`Self::on_request`] or [`Self::on_event`], then [`Self::on_command`]
/// for each command, then [`Self::on_iteration`].
pub trait LoopObserver: Send {
    /// Receives a request before the controller handles it.
    fn on_request(&mut self, _request: Request) {}

    /// Receives an event before the controller handles it.
    fn on_event(&mut self, _event: &Event) {}

    /// Receives a command before it is sent.
    fn on_command(&mut self, _command: &Command) {}

    /// Receives the result of each iteration, and the initial status before the first one.
    fn on_iteration(&mut self, iteration: &LoopIteration);
}
