//! Random deviations of a rig from its nominal geometry, which calibration must identify.

use std::array;
use std::time::Duration;

use geometry::{CameraMount, Robot};
use rand::prelude::*;

use crate::rng::RngStream;

/// The number of consecutive seeds that share one set of errors.
const SEEDS_PER_RIG: u64 = 10;

// Each error is uniform between the negative and the positive bound.
const MAX_LINK_LENGTH_ERROR_MM: f64 = 1.0;
const MAX_JOINT_ZERO_ERROR_DEG: f64 = 0.3;
const MAX_MOUNT_POSITION_ERROR_MM: f64 = 5.0;
const MAX_MOUNT_ROTATION_ERROR_DEG: f64 = 2.0;
const MAX_DISPARITY_OFFSET_PX: f64 = 0.2;
const MAX_FOCAL_LENGTH_ERROR: f64 = 0.003;
const MAX_TIMESTAMP_OFFSET_MS: f64 = 10.0;

/// Returns the lowest seed that has the same [`CalibrationErrors`] as `seed`.
pub fn get_rig_seed(seed: u64) -> u64 {
    seed - seed % SEEDS_PER_RIG
}

/// The errors of one rig. This is ground truth: tests may read it, and the controller must not.
#[derive(Clone, Copy, Debug, Default)]
pub struct CalibrationErrors {
    link_length_offsets_mm: [f64; 6],
    joint_zero_offsets_deg: [f64; 6],
    mount_position_offset_mm: [f64; 3],
    mount_rotation_offset_deg: [f64; 3],
    /// Measured minus true disparity.
    pub disparity_offset_px: f64,
    /// The true focal length divided by the reported one, minus 1.
    pub focal_length_error: f64,
    /// A frame's timestamp minus its true exposure time.
    pub timestamp_offset_ms: f64,
}

impl CalibrationErrors {
    /// Samples the errors of the rig that `seed` runs on.
    pub fn from_seed(seed: u64) -> Self {
        let mut rng = RngStream::CalibrationErrors.create_rng(get_rig_seed(seed));
        let mut sample_error = |bound: f64| rng.random_range(-bound..=bound);
        Self {
            link_length_offsets_mm: [MAX_LINK_LENGTH_ERROR_MM; 6].map(&mut sample_error),
            joint_zero_offsets_deg: [MAX_JOINT_ZERO_ERROR_DEG; 6].map(&mut sample_error),
            mount_position_offset_mm: [MAX_MOUNT_POSITION_ERROR_MM; 3].map(&mut sample_error),
            mount_rotation_offset_deg: [MAX_MOUNT_ROTATION_ERROR_DEG; 3].map(&mut sample_error),
            disparity_offset_px: sample_error(MAX_DISPARITY_OFFSET_PX),
            focal_length_error: sample_error(MAX_FOCAL_LENGTH_ERROR),
            timestamp_offset_ms: sample_error(MAX_TIMESTAMP_OFFSET_MS),
        }
    }

    /// Returns the true robot: `nominal` with the kinematic and mount errors added.
    pub fn apply_to(&self, nominal: Robot) -> Robot {
        let Robot { arm, cup, camera } = nominal;
        let arm = arm
            .with_length_offsets(self.link_length_offsets_mm)
            .with_zero_offsets(self.joint_zero_offsets_deg);
        let camera = CameraMount {
            position_mm: add_offsets(camera.position_mm, self.mount_position_offset_mm),
            roll_pitch_yaw_deg: add_offsets(
                camera.roll_pitch_yaw_deg,
                self.mount_rotation_offset_deg,
            ),
            ..camera
        };
        Robot { arm, cup, camera }
    }

    /// Returns the timestamp that the camera reports for a frame exposed at `exposed_at`.
    pub(crate) fn offset_timestamp(&self, exposed_at: Duration) -> Duration {
        let timestamp_s = exposed_at.as_secs_f64() + self.timestamp_offset_ms / 1e3;
        Duration::from_secs_f64(timestamp_s.max(0.0))
    }
}

fn add_offsets(values: [f64; 3], offsets: [f64; 3]) -> [f64; 3] {
    array::from_fn(|axis| values[axis] + offsets[axis])
}
