//! The solvers' input: detections of the target, each with the arm's joint state.

use std::array;

use geometry::{JOINT_COUNT, Joints};

use crate::{CalibrationError, TargetDetection};

/// A smaller joint motion may not take up the backlash.
const MIN_REVERSAL_DEG: f64 = 0.2;
/// Joint configurations that are closer than this count as the same pose.
const SAME_POSE_TOLERANCE_DEG: f64 = 0.05;
/// The maximum image shift between two observations from the same pose. Backlash causes less.
const MAX_TARGET_SHIFT_PX: f64 = 6.0;

/// Joint angles, with the direction of each joint's last motion, which determines its backlash error.
#[derive(Clone, Copy, Debug, Default)]
pub struct JointStateWithBacklash {
    /// The angles that the arm reports.
    pub joints: Joints,
    /// For each joint: 1 if its last motion was positive, −1 if negative, and 0 if unknown.
    pub last_direction: [f64; 6],
}

impl JointStateWithBacklash {
    /// The state after a linear joint move from this state to `joints`.
    pub fn after_move_to(&self, joints: Joints) -> Self {
        let mut last_direction = self.last_direction;
        for (direction, delta_deg) in
            last_direction.iter_mut().zip(self.joints.compute_delta_to(&joints))
        {
            if delta_deg.abs() > MIN_REVERSAL_DEG {
                *direction = delta_deg.signum();
            }
        }
        Self { joints, last_direction }
    }

    /// The true joint angles, which lag the reported angles by half of `backlash_deg`.
    pub(crate) fn apply_backlash(&self, backlash_deg: &[f64; JOINT_COUNT]) -> Joints {
        Joints(array::from_fn(|joint| {
            self.joints.0[joint] - self.last_direction[joint] * backlash_deg[joint] / 2.0
        }))
    }
}

/// A detection of the target, with the arm's joint state.
#[derive(Clone, Debug)]
pub struct TargetObservation {
    /// The joint state at the image's timestamp.
    pub joint_state: JointStateWithBacklash,
    /// The detection in the uncorrected frame.
    pub detection: TargetDetection,
}

/// An observation that was captured while the arm moved.
#[derive(Clone, Debug)]
pub struct MovingObservation {
    /// The detection and the joint state.
    pub observation: TargetObservation,
    /// The joint velocities at the image's timestamp.
    pub velocities_deg_s: [f64; 6],
}

/// Fails if two `observations` from the same pose show the target at different image positions.
pub(crate) fn check_target_stationary(
    observations: &[TargetObservation],
) -> Result<(), CalibrationError> {
    let shift_px = iter_pairs(observations)
        .filter(|(first, second)| {
            let distance_deg =
                first.joint_state.joints.compute_distance_deg(&second.joint_state.joints);
            distance_deg < SAME_POSE_TOLERANCE_DEG
        })
        .map(|(first, second)| first.detection.measure_max_shift_px(&second.detection))
        .fold(0.0, f64::max);
    if shift_px > MAX_TARGET_SHIFT_PX {
        return Err(CalibrationError::TargetMoved { shift_px });
    }
    Ok(())
}

/// Iterates over all unordered pairs of `items`.
pub(crate) fn iter_pairs<T>(items: &[T]) -> impl Iterator<Item = (&T, &T)> {
    items
        .iter()
        .enumerate()
        .flat_map(|(index, first)| items[index + 1..].iter().map(move |second| (first, second)))
}
