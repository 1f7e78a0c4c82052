//! A configuration of the arm in joint space.

use std::array;

use nalgebra::Vector6;
use serde::{Deserialize, Serialize};

/// The number of the arm's joints.
pub const JOINT_COUNT: usize = 6;

/// The angles of J1 to J6 in degrees, with the zeros and signs of the arm's serial protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Joints(#[serde(deserialize_with = "crate::deserialize_exact_array")] pub [f64; 6]);

impl Joints {
    /// `other - self` for each joint, in degrees.
    pub fn compute_delta_to(&self, other: &Self) -> [f64; JOINT_COUNT] {
        array::from_fn(|joint| other.0[joint] - self.0[joint])
    }

    /// The Chebyshev distance to `other`: the maximum absolute difference of any joint.
    pub fn compute_distance_deg(&self, other: &Self) -> f64 {
        self.compute_delta_to(other).into_iter().map(f64::abs).fold(0.0, f64::max)
    }

    /// Interpolates linearly from `self` at `fraction` 0 to `other` at `fraction` 1.
    pub fn lerp(&self, other: &Self, fraction: f64) -> Self {
        let delta = self.compute_delta_to(other);
        Self(array::from_fn(|joint| self.0[joint] + fraction * delta[joint]))
    }

    /// The fraction, from 0 to 1, at which the segment from `start` to `end` is nearest to `self`.
    pub fn project_onto_segment(&self, start: &Self, end: &Self) -> f64 {
        let offset = Vector6::from(start.compute_delta_to(self));
        let segment = Vector6::from(start.compute_delta_to(end));
        (offset.dot(&segment) / segment.norm_squared().max(f64::MIN_POSITIVE)).clamp(0.0, 1.0)
    }
}
