//! The transitions that several states share.

use firmware_protocol::control_box::Action;
use safety::fault::Fault;
use statig::prelude::*;

use super::states::CycleState;
use super::{Context, Input};
use crate::request::{Request, RequestError};
use crate::trajectory_executor::ExecutorCommand;

/// A state's response: `Handled`, `Super` to pass the input to its superstate, or a `Transition`.
pub type Response = Outcome<CycleState>;

/// Latches `fault`.
pub fn raise_fault(fault: Fault) -> Response {
    if fault == Fault::EmergencyStop {
        Transition(CycleState::Stopped { fault })
    } else {
        Transition(CycleState::Faulted { fault })
    }
}

/// Stops the arm with `stop_command`, and revokes any permit.
pub fn halt_motion(context: &mut Context, stop_command: ExecutorCommand) -> Response {
    context.commands.push(stop_command);
    context.commands.push(ExecutorCommand::BoxAction(Action::Revoke));
    Transition(CycleState::Halting {})
}

pub fn reject_request(context: &mut Context, error: RequestError) -> Response {
    context.request_error = Some(error);
    Handled
}

/// Handles requests while `fault` is latched: motion is rejected, and a reset needs healthy devices.
/// `None` for any other input.
pub fn handle_latched_request(
    fault: &Fault,
    context: &mut Context,
    input: &Input,
) -> Option<Response> {
    match input {
        Input::Request(Request::Reset) => Some(match check_reset_allowed(context) {
            Ok(()) => Transition(CycleState::Idle {}),
            Err(fault) => reject_request(context, RequestError::FaultPersists(fault)),
        }),
        Input::Request(Request::Start | Request::Home | Request::Jog(_)) => {
            Some(reject_request(context, RequestError::ResetRequired(fault.clone())))
        }
        _ => None,
    }
}

fn check_reset_allowed(context: &Context) -> Result<(), Fault> {
    context.robot_state.check_box(context.now)?;
    // A failed port may stay closed until motion is requested, so it cannot be checked here.
    context.robot_state.check_arm_if_connected(context.now)
}
