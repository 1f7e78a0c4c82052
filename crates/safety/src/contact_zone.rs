//! The part of an insertion in which contact with the branch is expected.

use geometry::{Point, Vector};

/// Tolerance on the tool's distance from the zone, which allows for the age of the arm's feedback.
const DISTANCE_TOLERANCE_MM: f64 = 3.0;

/// A line segment along the insertion axis, in the base frame.
#[derive(Clone, Copy, Debug)]
pub struct ContactZone {
    /// The end that the tool reaches first.
    pub start: Point,
    /// The unit direction of insertion.
    pub direction: Vector,
    /// The distance from `start` to the other end.
    pub length_mm: f64,
}

impl ContactZone {
    /// The signed distance of `tcp_position` past `start`, along `direction`.
    pub(crate) fn compute_progress_mm(&self, tcp_position: &Point) -> f64 {
        (tcp_position - self.start).dot(&self.direction)
    }

    /// The distance from `tcp_position` to the nearest point of the segment.
    pub fn distance_mm(&self, tcp_position: &Point) -> f64 {
        let end = self.start + self.direction * self.length_mm;
        geometry::compute_segment_distance(tcp_position, &self.start, &end)
    }

    /// Whether `tcp_position` is past `start` and within `DISTANCE_TOLERANCE_MM` of the segment.
    pub fn contains(&self, tcp_position: &Point) -> bool {
        self.compute_progress_mm(tcp_position) >= 0.0
            && self.distance_mm(tcp_position) <= DISTANCE_TOLERANCE_MM
    }
}
