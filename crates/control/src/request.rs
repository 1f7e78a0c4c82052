//! The operator's requests, and the reasons for rejecting one.

pub use planning::{Axis, Jog};
use safety::fault::Fault;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::notice::Notice;

/// An operator's request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Request {
    /// Pick until no pickable fruit remains.
    Start,
    /// Come to a controlled halt.
    Pause,
    /// Retreat from the canopy, deliver a held fruit, and move to the survey pose.
    Home,
    /// Halt immediately, until a reset.
    Stop,
    /// Clear a fault or a stop. Never moves the arm.
    Reset,
    /// Move one axis slowly by a bounded distance.
    Jog(Jog),
}

impl Request {
    /// Whether the request can only end motion, so that it is executed even after its deadline.
    pub fn is_halt_request(self) -> bool {
        matches!(self, Self::Stop | Self::Pause)
    }
}

/// Why the controller rejected a request.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RequestError {
    /// The settings or the calibration do not allow picking. Holds the settings' explanation.
    #[error("{0}")]
    PickingBlocked(String),
    /// The basket's sensor prevents a start.
    #[error("{}", Notice::BasketFull)]
    BasketFull,
    /// The jog exceeds its maximum distance. Holds the planner's explanation.
    #[error("{0}")]
    InvalidJog(String),
    /// A jog was requested during another task.
    #[error("the arm is in use; pause it first")]
    ArmBusy,
    /// Motion was requested while this fault is latched.
    #[error("a reset is needed first: {0}")]
    ResetRequired(Fault),
    /// A reset was requested while a device still shows this fault.
    #[error("{0}")]
    FaultPersists(Fault),
}
