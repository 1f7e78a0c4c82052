//! Distances from a point to geometric primitives.

use crate::{Point, Vector};

/// Prevents a division by zero for a segment of zero length.
const MIN_SQUARED_LENGTH_MM2: f64 = 1e-12;

/// The distance from `point` to the line segment from `start` to `end`.
pub fn compute_segment_distance(point: &Point, start: &Point, end: &Point) -> f64 {
    let segment = end - start;
    let offset = point - start;
    let squared_length = segment.norm_squared().max(MIN_SQUARED_LENGTH_MM2);
    let fraction = (offset.dot(&segment) / squared_length).clamp(0.0, 1.0);
    (offset - segment * fraction).norm()
}

/// The signed distance to an axis-aligned box from the point at `offset` from the box's centre.
/// Negative inside the box.
#[inline]
pub fn compute_signed_box_distance(offset: &Vector, half_extents: &Vector) -> f64 {
    let excess = offset.abs() - half_extents;
    excess.sup(&Vector::zeros()).norm() + excess.max().min(0.0)
}
