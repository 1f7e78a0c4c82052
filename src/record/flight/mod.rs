//! The flight recorder: writes every iteration of the control loop, with camera images, to MCAP files.

mod foxglove_topics;
mod mcap_writer;
mod queue;
mod reader;
mod recorder;
mod recovery;
pub mod retention;
mod writer_thread;

pub(super) use self::reader::RecordingReader;
pub use self::reader::read_entries;
pub use self::recorder::Recorder;
