//! The protocol between the daemon and `pickd-zed`, the child process that loads the ZED SDK.
//!
//! The child's standard input is a socket, which carries JSON lines in both directions. Its standard
//! output is shared memory, which holds the last frame: the depth as `f32`, then the RGB bytes.

use std::path::PathBuf;
use std::time::Duration;

use geometry::Intrinsics;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
pub use settings::{DepthMode, ZedConfig};

/// A message to the child.
#[derive(Debug, Serialize, Deserialize)]
pub enum CaptureRequest {
    /// Opens the camera. It is the first request, and is sent only once.
    Open {
        /// The camera's settings.
        zed: ZedConfig,
        /// An SVO file to play in place of the live camera.
        recording: Option<PathBuf>,
    },
    /// Captures an RGB-D frame.
    Frame,
    /// Captures a low-resolution depth frame.
    DepthFrame,
}

/// The child's response to one [`CaptureRequest`].
#[derive(Debug, Serialize, Deserialize)]
pub enum CaptureResponse {
    /// The camera is open.
    Opened,
    /// The shared memory holds the requested frame.
    Captured {
        /// The exposure time, on the clock of [`read_monotonic_clock`].
        captured_at: Duration,
        /// The frame's intrinsics, which include its size.
        intrinsics: Intrinsics,
    },
    /// The SVO file has no more frames.
    EndOfStream,
    /// The request failed. The message gives the cause and the remedy.
    Failed(String),
}

/// Reads `CLOCK_MONOTONIC`, which is the same in both processes.
pub fn read_monotonic_clock() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}
