//! The safety gate, which every arm and control box command passes, and the robot state that it checks.
//!
//! The gate refuses by default and never clamps. It trusts the state machine for two facts only: the
//! contact zone, and the position at which the fruit was observed. The drivers accept only commands
//! that are wrapped in [`Authorized`], which only the gate can construct.

mod contact_zone;
pub mod fault;
mod gate;
mod release_zone;
pub mod robot_state;
mod segment;
mod tracking_monitor;
mod violation;

pub use contact_zone::ContactZone;
pub use gate::{
    Authorization, Authorized, Flush, GateSnapshot, MAX_UNCONFIRMED_CREEP_MM,
    MAX_UNCONFIRMED_TRAVEL_MM, SafetyGate, Stowed,
};
pub use release_zone::ReleaseZone;
pub use segment::Segment;
pub use violation::Violation;
