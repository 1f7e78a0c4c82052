//! Conditions that the status reports, and that need no reset.

use std::fmt;

use perception::SkipReason;

/// A condition that the controller recovers from or waits for.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    AttemptFailed(SkipReason),
    /// Holds the driver's message.
    CameraUnavailable(String),
    CarrierNotParked,
    BasketFull,
    /// Holds the planner's explanation.
    JogInfeasible(String),
    JogWhileNotParked,
}

impl fmt::Display for Notice {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AttemptFailed(reason) => write!(formatter, "attempt ended: {reason}"),
            Self::CameraUnavailable(message) => {
                write!(formatter, "camera: {message}; picking resumes when the camera recovers")
            }
            Self::CarrierNotParked => {
                write!(formatter, "carrier: not parked; picking resumes when it is parked")
            }
            Self::BasketFull => write!(formatter, "basket: full; empty it, then start"),
            Self::JogInfeasible(message) => write!(formatter, "jog: {message}"),
            Self::JogWhileNotParked => write!(formatter, "jog: the carrier is not parked"),
        }
    }
}
