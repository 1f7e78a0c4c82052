//! Converts the state machine's shared storage to and from its stored form.

use settings::Settings;

use super::PickStateMachine;
use super::plan_request_tracker::PlanRequestTracker;
use super::task::TaskState;
use crate::camera::{CameraWatchdog, CaptureScheduler, FramePoseSync};
use crate::monitors::DeviceMonitor;
use crate::snapshot_v1::{CameraSnapshot, CycleSnapshot, StateSnapshot};

impl PickStateMachine {
    /// `None` if anything has been observed or planned since the last station was finished.
    pub(super) fn take_snapshot(&self, state: StateSnapshot) -> Option<CycleSnapshot> {
        let is_empty = self.world.is_empty()
            && self.frame_sync.is_queue_empty()
            && self.collision_monitor.path().is_none();
        if !is_empty {
            return None;
        }
        Some(CycleSnapshot {
            state,
            task: self.task.take_snapshot(),
            harvest: (self.harvest.take_snapshot()?, self.world.last_track_id()),
            camera: CameraSnapshot {
                min_exposure_time: self.frame_sync.min_exposure_time(),
                last_request_at: self.capture_scheduler.last_request_at(),
                is_capture_pending: self.capture_scheduler.is_capture_pending(),
                has_received_frame: self.camera_watchdog.has_received_frame(),
                outage: self.camera_watchdog.take_outage_snapshot(),
            },
            force_monitor: self.force_monitor.take_snapshot(),
            retreat_path: self.retreat_path.clone().into(),
            last_request_id: self.plan_requests.last_id().into(),
            is_station_finished: self.task.is_station_finished(),
            reported_jam_firing: self.device_monitor.reported_jam_firing(),
            last_expected_motion_at: self.device_monitor.last_expected_motion_at(),
            state_entered_at: self.state_entered_at,
        })
    }

    pub(super) fn from_snapshot(settings: &Settings, snapshot: CycleSnapshot) -> Self {
        let mut machine = Self {
            state_entered_at: snapshot.state_entered_at,
            task: TaskState::from_snapshot(&snapshot),
            plan_requests: PlanRequestTracker::with_last_id(snapshot.last_request_id.into()),
            capture_scheduler: CaptureScheduler::from_snapshot(&snapshot.camera),
            camera_watchdog: CameraWatchdog::from_snapshot(&snapshot.camera),
            frame_sync: FramePoseSync::new(snapshot.camera.min_exposure_time),
            device_monitor: DeviceMonitor::from_snapshot(&snapshot),
            ..Self::new(settings, snapshot.retreat_path.into())
        };
        let (counters, last_track_id) = snapshot.harvest;
        machine.harvest.restore_snapshot(counters);
        machine.world.set_last_track_id(last_track_id);
        machine.force_monitor.restore_snapshot(snapshot.force_monitor);
        machine
    }
}
