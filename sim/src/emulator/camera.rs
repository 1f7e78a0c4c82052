//! Applies the camera faults: late frames, frozen frames, a displaced mount and lost depth.

use std::collections::VecDeque;
use std::time::Duration;

use geometry::{CameraMount, CollisionModel, Vector};
use rand::prelude::*;

use crate::fault_injector::FaultInjector;
use crate::reference::{FRAME_LATENCY, TIME_STEP};
use crate::render::SceneSnapshot;
use crate::rng::{RngStream, sample_direction};
use crate::scenario::FaultKind;

/// The delay that brings the total latency of a `camera-late` fault to 500 ms.
const LATE_FRAME_DELAY: Duration = Duration::from_millis(500).saturating_sub(FRAME_LATENCY);
const BUMP_TRANSLATION_MM: f64 = 15.0;
const BUMP_ROTATION_DEG: f64 = 3.0;

pub struct CameraEmulator {
    /// The robot's pose at each recent time step, newest first.
    pose_history: VecDeque<CollisionModel>,
    frozen_snapshot: Option<SceneSnapshot>,
    mount: CameraMount,
    /// The mount during a `camera-bumped` fault.
    bumped_mount: CameraMount,
    /// The depth of fruit pixels during a `depth-lost` fault.
    invalid_depth_mm: f32,
}

impl CameraEmulator {
    pub fn new(mount: CameraMount, robot: &CollisionModel, seed: u64) -> Self {
        let rng = &mut RngStream::CameraFaults.create_rng(seed);
        let bumped_mount = CameraMount {
            position_mm: add_random_offset(mount.position_mm, BUMP_TRANSLATION_MM, rng),
            roll_pitch_yaw_deg: add_random_offset(mount.roll_pitch_yaw_deg, BUMP_ROTATION_DEG, rng),
            ..mount
        };
        // Holds the current step, the delayed steps, and one earlier step for motion blur.
        let history_len = LATE_FRAME_DELAY.div_duration_f64(TIME_STEP) as usize + 2;
        Self {
            pose_history: vec![robot.clone(); history_len].into(),
            frozen_snapshot: None,
            mount,
            bumped_mount,
            invalid_depth_mm: if seed.is_multiple_of(2) { f32::NAN } else { f32::INFINITY },
        }
    }

    pub fn get_mount(&self, faults: &FaultInjector) -> CameraMount {
        if faults.is_active(FaultKind::CameraBumped) { self.bumped_mount } else { self.mount }
    }

    pub fn step(&mut self, robot: &CollisionModel, faults: &FaultInjector) {
        self.pose_history.pop_back();
        self.pose_history.push_front(robot.clone());
        self.frozen_snapshot.take_if(|_| !faults.is_active(FaultKind::CameraFrozen));
    }

    /// Returns the snapshot of the next frame, with the active faults applied. `take_snapshot`
    /// receives the exposure time, the robot's pose at that time, and its pose one step earlier.
    pub fn capture_scene(
        &mut self,
        now: Duration,
        faults: &FaultInjector,
        take_snapshot: impl FnOnce(Duration, &CollisionModel, &CollisionModel) -> SceneSnapshot,
    ) -> SceneSnapshot {
        let is_late = faults.is_active(FaultKind::CameraLate);
        let delay = if is_late { LATE_FRAME_DELAY.min(now) } else { Duration::ZERO };
        let index = delay.div_duration_f64(TIME_STEP) as usize;
        let mut snapshot =
            take_snapshot(now - delay, &self.pose_history[index], &self.pose_history[index + 1]);
        snapshot.fruit_depth_override_mm =
            faults.is_active(FaultKind::DepthLost).then_some(self.invalid_depth_mm);
        if faults.is_active(FaultKind::CameraFrozen) {
            let timestamp = snapshot.timestamp;
            snapshot = self.frozen_snapshot.get_or_insert(snapshot).clone();
            snapshot.timestamp = timestamp;
        }
        snapshot
    }
}

/// Adds a vector of length `magnitude` and uniformly random direction to `values`.
fn add_random_offset(values: [f64; 3], magnitude: f64, rng: &mut impl Rng) -> [f64; 3] {
    (Vector::from(values) + sample_direction(rng) * magnitude).into()
}
