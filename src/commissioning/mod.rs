//! Procedures that run a rig's devices under an operator's supervision, without the controller.
//!
//! [`checks`] measures how a rig differs from its settings, and [`calibrate`] collects the data for
//! the `calibration` crate. Both use the daemon's event loop, trajectory executor and safety gate,
//! and neither moves the arm or arms the blade without the operator's confirmation.

pub mod calibrate;
mod check;
pub mod checks;
mod force_sampling;
mod moves;
mod operator_prompt;
mod preconditions;
mod session;

pub use self::check::{CheckRecord, CheckStatus};
pub use self::operator_prompt::{ConfirmationKind, Device, OperatorAction, OperatorPrompt};
