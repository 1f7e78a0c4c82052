//! The messages and the shared state between the control loop and the recorder's writer thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use control::controller::ControllerSnapshot;
use control::status::Status;
use geometry::Joints;

use crate::record::format::LogEntry;
use crate::record::frame_cache::CachedFrame;

/// The approximate limit on the memory of queued messages. Beyond it, messages are dropped.
const MAX_QUEUED_KB: usize = 64 << 10;
/// Preview frames have a lower limit, so that they are dropped first.
const MAX_QUEUED_PREVIEW_KB: usize = MAX_QUEUED_KB / 4;
/// The approximate size of an entry that contains a depth image.
const IMAGE_ENTRY_KB: usize = 512;
/// The approximate size of a 1280×720 RGB-D frame.
const FRAME_KB: usize = 6400;

/// A fault, a stop or a failed pick.
pub struct Incident {
    pub cause: String,
    /// False for a failed pick.
    pub is_fault: bool,
}

pub enum RecorderMessage {
    Entry(LogEntry),
    /// Starts a new file, which can be replayed on its own.
    Snapshot(Box<ControllerSnapshot>),
    Status(Box<Status>),
    Telemetry {
        joints: Option<Joints>,
        force_n: f64,
    },
    Preview(Arc<CachedFrame>),
    /// An incident and the frames that preceded it.
    Incident(Incident, Vec<Arc<CachedFrame>>),
}

impl RecorderMessage {
    /// Estimates the memory that this message keeps allocated while it is queued.
    pub fn estimate_size_kb(&self) -> usize {
        match self {
            Self::Entry(entry) if entry.input.contains_image() => IMAGE_ENTRY_KB,
            Self::Preview(_) => FRAME_KB,
            // Counted at half size, because the frame cache shares these frames.
            Self::Incident(_, frames) => FRAME_KB * frames.len() / 2,
            _ => 1,
        }
    }

    /// Returns the queue size above which this message is dropped. Incidents are dropped last.
    pub fn get_queue_limit_kb(&self) -> usize {
        match self {
            Self::Preview(_) => MAX_QUEUED_PREVIEW_KB,
            Self::Incident(..) => MAX_QUEUED_KB + FRAME_KB,
            _ => MAX_QUEUED_KB,
        }
    }
}

/// A message with its controller time.
pub type TimedMessage = (Duration, RecorderMessage);

pub struct SharedState {
    pub queued_kb: AtomicUsize,
    /// The writer wants to start a new file as soon as the controller can take a snapshot.
    pub is_snapshot_requested: AtomicBool,
}
