//! The wire protocols of the arm and the control box, and the control box's interlock.
//!
//! The crate uses neither `std` nor an allocator, so the control box's firmware can run it unchanged.
#![no_std]

pub mod arm;
pub mod control_box;
mod sliding_window;
