//! The flight recorder, the harvest history, and the tools that read them.
//!
//! The recorder and the history are each a [`LoopObserver`](crate::runtime::LoopObserver) that passes
//! its data to a writer thread, so the control loop never waits for the disk.

pub mod bundle;
pub mod export;
pub mod flight;
pub mod format;
pub mod frame_cache;
mod health;
pub mod history;
pub mod replay;
pub mod state_directory;

use std::time::{Duration, SystemTime};

pub use self::health::StorageHealth;

/// The recorder keeps this much disk space free for the history and the retreat path.
pub const MIN_FREE_BYTES: u64 = 256 << 20;
const BACKGROUND_NICE_INCREMENT: i32 = 10;

/// Returns the wall-clock time since the Unix epoch. It can jump, so never measure a duration with it.
pub fn get_unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Gives the calling thread a lower scheduling priority than the control loop and the detector.
pub(crate) fn lower_thread_priority() {
    // On Linux, `nice` affects only the calling thread.
    _ = rustix::process::nice(BACKGROUND_NICE_INCREMENT);
}
