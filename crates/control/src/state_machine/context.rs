//! The inputs of the state machine, and the context through which it exchanges data with the controller.

use std::time::Duration;

use geometry::Joints;
use planning::task_planner::PlanResponse;
use safety::fault::Fault;
use safety::robot_state::RobotState;

use crate::camera::CapturedFrame;
use crate::event::RequestId;
use crate::request::{Request, RequestError};
use crate::trajectory_executor::ExecutorCommand;

/// The timeout for a device's response is this time plus this many of the arm's feedback periods.
const BASE_DEVICE_TIMEOUT: Duration = Duration::from_secs(3);
const DEVICE_TIMEOUT_PERIOD_COUNT: u32 = 8;

/// An event of the state machine.
#[derive(Debug)]
pub enum Input {
    Request(Request),
    Fault(Fault),
    /// The camera's actor has failed with this message, and is being restarted.
    CameraFailed(String),
    /// Precedes each `Update`, so that no state acts on the readings of a failed device.
    CheckDevices,
    /// Time has passed, or a reading has changed.
    Update,
}

#[derive(Debug, Default)]
pub struct Context {
    // Written by the controller, and only read by the state machine.
    pub now: Duration,
    pub robot_state: RobotState,
    /// The target of the last segment. `None` until the arm has been observed at rest.
    pub commanded_joints: Option<Joints>,
    /// The arm has completed its trajectory.
    pub has_arrived: bool,

    // Written by the controller, and consumed by the state machine.
    pub captured_frame: Option<CapturedFrame>,
    pub plan_response: Option<(RequestId, Box<PlanResponse>)>,

    // Written by the state machine, and consumed by the controller.
    pub commands: Vec<ExecutorCommand>,
    pub request_error: Option<RequestError>,
}

impl Context {
    pub fn new(robot_state: RobotState) -> Self {
        Self { robot_state, ..Self::default() }
    }

    /// The time within which a device must respond, or complete an action.
    pub(super) fn device_timeout(&self) -> Duration {
        BASE_DEVICE_TIMEOUT + DEVICE_TIMEOUT_PERIOD_COUNT * self.robot_state.feedback_period
    }

    /// The commanded pose, once the arm has arrived there.
    pub(super) fn get_commanded_rest_pose(&self) -> Option<Joints> {
        self.commanded_joints.filter(|_| self.has_arrived)
    }

    /// The measured pose, once the arm has arrived and is stationary.
    pub(super) fn get_measured_rest_pose(&self) -> Option<Joints> {
        let arm = self.robot_state.arm.latest()?;
        (self.has_arrived && arm.is_stationary).then_some(arm.joints)
    }

    /// True also without a status, since a disconnected box raises its own fault.
    pub(super) fn is_carrier_parked(&self) -> bool {
        self.robot_state.control_box.latest().is_none_or(|status| status.parked)
    }

    pub(super) fn is_basket_full(&self) -> bool {
        self.robot_state.control_box.latest().is_some_and(|status| status.basket_full)
    }
}
