//! The unit of motion that is sent to the arm.

use std::time::Duration;

use geometry::Joints;

/// One joint-space move at constant velocity.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    /// Must equal the previous segment's `target`.
    pub start: Joints,
    /// The joint angles at the end of the move.
    pub target: Joints,
    /// The time from `start` to `target`.
    pub duration: Duration,
}
