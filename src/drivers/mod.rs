//! Device drivers and the actors that run them.
//!
//! Each actor owns its I/O, receives commands through a mailbox and sends events, under a supervisor
//! that restarts it. The planner and the state store have actors too, because they can block.

pub(crate) mod arm;
mod blocking_executor;
pub(crate) mod camera;
pub(crate) mod camera_actor;
pub(crate) mod control_box;
pub(crate) mod intrinsics_format;
pub(crate) mod persistence_actor;
pub(crate) mod planner;
pub(crate) mod port;
pub mod port_identity;
pub mod recorded_camera;
mod recorded_labels;
pub mod remote_camera;
pub mod retreat_path_file;
pub mod state_store;
pub(crate) mod supervisor;
pub mod zed;

pub use self::blocking_executor::BlockingExecutor;
pub use self::camera::{Camera, CameraError, capture_next_frame};
pub use self::camera_actor::{FrameCallback, HasViewers};
pub use self::port::{ByteStream, Port};
