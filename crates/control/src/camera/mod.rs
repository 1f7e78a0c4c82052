//! The components between the camera's driver and the world model.

mod capture_scheduler;
mod frame_pose_sync;
mod mount_check;
mod watchdog;

pub use self::capture_scheduler::{CaptureScheduler, SCAN_FRAME_PERIOD, TRANSIT_FRAME_PERIOD};
pub use self::frame_pose_sync::{CapturedFrame, FramePoseSync};
pub use self::mount_check::MountCheck;
pub use self::watchdog::{CameraWatchdog, FRAME_TIMEOUT, has_recent_frame};
