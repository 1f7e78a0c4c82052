//! The SEED S6H4D's serial protocol. `docs/protocols.md` gives the layouts and their sources.

mod command;
mod feedback;
mod feedback_reader;

pub use command::{COMMAND_LEN, Command, QUEUE_CAPACITY};
pub use feedback::{Feedback, FeedbackFormat, Packet};
pub use feedback_reader::{FeedbackReader, FeedbackUpdate};
