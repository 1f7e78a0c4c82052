//! Device emulators. The arm and the control box are emulated at the byte level.

mod arm;
mod camera;
mod carrier;
mod control_box;
mod serial_link;

pub use arm::{ArmEmulator, MotionSource};
pub use camera::CameraEmulator;
pub use carrier::Carrier;
pub use control_box::ControlBoxEmulator;
pub use serial_link::SerialLink;
