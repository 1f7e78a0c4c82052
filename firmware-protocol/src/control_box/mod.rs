//! The control box: its Modbus RTU link, its registers, and the interlock that fires the blade.
//! `docs/control-box.md` specifies all three.
//!
//! Forces are in centinewtons (cN). A push on the cup is positive.

mod force;
mod interlock;
pub mod modbus;
mod registers;

use core::ops::RangeInclusive;

pub use interlock::{Inputs, Interlock, Outputs};
pub use registers::{Action, CancelReason, Cutter, Grip, HostCommand, Permit, Status};

/// The link's baud rate, with 8 data bits, no parity and 2 stop bits.
pub const BAUD: u32 = 115_200;
/// With no new command for longer than this, the interlock cancels any permit or stroke.
pub const HEARTBEAT_TIMEOUT_MS: u32 = 90;
/// The minimum time for which the blade is driven.
pub const STROKE_MS: u32 = 400;
/// A blade that has not closed after this time is jammed.
pub const JAM_TIMEOUT_MS: u32 = 500;
/// The time that the grip takes to close or to open.
pub const GRIP_TRAVEL_MS: u32 = 300;
/// A grip that has not confirmed a fruit after this time cancels the permit.
pub const GRIP_TIMEOUT_MS: u32 = 500;
/// The maximum of [`Permit::valid_ms`].
pub const MAX_PERMIT_MS: u16 = 10_000;
/// A force within this distance of the tare counts as no contact.
pub const CONTACT_THRESHOLD_CN: i16 = 80;
/// The accepted range of [`Permit::trigger_cn`].
pub const TRIGGER_RANGE_CN: RangeInclusive<i16> = 200..=1000;
/// The maximum push or pull. It is measured from the calibrated zero, so a tare cannot hide a load.
pub const OVERLOAD_CN: i16 = 2000;
