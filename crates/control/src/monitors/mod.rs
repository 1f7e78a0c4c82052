//! Monitors that the state machine consults. Each owns its state, and sends no commands.

mod collision;
mod device;
mod force;
mod permit;

pub use self::collision::CollisionMonitor;
pub use self::device::DeviceMonitor;
pub use self::force::ForceMonitor;
pub use self::permit::{PermitOutcome, PermitTracker, create_permit};
