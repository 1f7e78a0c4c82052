//! The controller: the pick state machine, the trajectory executor and their monitors.
//!
//! It is synchronous, with no I/O and no clock: time and events are inputs, and commands are outputs.
//! The daemon, the simulator and a replay therefore run the same code. See `docs/architecture.md`.

mod camera;
pub mod controller;
pub mod event;
mod harvest;
mod monitors;
mod notice;
pub mod request;
mod snapshot_v1;
mod state_machine;
pub mod status;
pub mod trajectory_executor;
