//! Connects the synchronous controller to the device actors, on tokio's clock.

mod control_loop;
mod event_loop;
mod handle;
mod observer;

pub use self::control_loop::start_controller;
pub use self::event_loop::DeviceSet;
pub(crate) use self::event_loop::EventLoop;
pub use self::handle::ControllerHandle;
pub(crate) use self::handle::DEADLINE_MISSED;
pub use self::observer::{LoopIteration, LoopObserver};
