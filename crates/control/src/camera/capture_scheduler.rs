//! Schedules color and depth captures, with at most one request pending.

use std::time::Duration;

use planning::DEPTH_FRAME_PERIOD;

use super::FRAME_TIMEOUT;
use crate::event::CameraCommand;
use crate::snapshot_v1::CameraSnapshot;

/// The period of color frames during a scan. At this period or less, depth frames fill every gap.
pub const SCAN_FRAME_PERIOD: Duration = Duration::from_millis(190);
/// The period of color frames during a transit or a return.
pub const TRANSIT_FRAME_PERIOD: Duration = Duration::from_millis(640);

#[derive(Default)]
pub struct CaptureScheduler {
    last_request_at: Option<Duration>,
    last_color_request_at: Option<Duration>,
    is_capture_pending: bool,
}

impl CaptureScheduler {
    pub fn from_snapshot(snapshot: &CameraSnapshot) -> Self {
        Self {
            last_request_at: snapshot.last_request_at,
            last_color_request_at: None,
            is_capture_pending: snapshot.is_capture_pending,
        }
    }

    pub fn last_request_at(&self) -> Option<Duration> {
        self.last_request_at
    }

    pub fn is_capture_pending(&self) -> bool {
        self.is_capture_pending
    }

    /// The capture to request at `now`, if one is due: a color frame once per `color_period`, and
    /// depth frames in between.
    pub fn schedule_capture(
        &mut self,
        now: Duration,
        color_period: Option<Duration>,
    ) -> Option<CameraCommand> {
        if self.is_capture_pending {
            return None;
        }
        let is_due =
            |last_at: Option<Duration>, period| last_at.is_none_or(|at| now - at >= period);
        let is_scanning = color_period.is_some_and(|period| period <= SCAN_FRAME_PERIOD);
        let command =
            if color_period.is_some_and(|period| is_due(self.last_color_request_at, period)) {
                self.last_color_request_at = Some(now);
                CameraCommand::CaptureAndDetect
            } else if is_scanning || is_due(self.last_request_at, DEPTH_FRAME_PERIOD) {
                CameraCommand::CaptureDepth
            } else {
                return None;
            };
        self.last_request_at = Some(now);
        self.is_capture_pending = true;
        Some(command)
    }

    /// Makes a color frame due at the next call that has a `color_period`.
    pub fn reset_color_period(&mut self) {
        self.last_color_request_at = None;
    }

    /// Call when a frame arrives, and when the camera fails.
    pub fn clear_pending_capture(&mut self) {
        self.is_capture_pending = false;
    }

    /// Whether the pending capture is late enough to exceed `FRAME_TIMEOUT` between two frames. A
    /// color frame has no deadline while the arm is at rest, since the detector may be slow.
    pub fn is_capture_overdue(&self, now: Duration, is_arm_at_rest: bool) -> bool {
        let is_color_request = self.last_color_request_at == self.last_request_at;
        let is_late =
            self.last_request_at.is_some_and(|at| now - at > FRAME_TIMEOUT - DEPTH_FRAME_PERIOD);
        self.is_capture_pending && is_late && !(is_arm_at_rest && is_color_request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scan_alternates_color_and_depth_frames_with_one_request_pending() {
        let mut scheduler = CaptureScheduler::default();
        let period = Some(SCAN_FRAME_PERIOD);
        let first = scheduler.schedule_capture(Duration::ZERO, period);
        assert_eq!(first, Some(CameraCommand::CaptureAndDetect));
        assert_eq!(scheduler.schedule_capture(Duration::from_millis(10), period), None);
        scheduler.clear_pending_capture();
        let second = scheduler.schedule_capture(Duration::from_millis(20), period);
        assert_eq!(second, Some(CameraCommand::CaptureDepth));
    }

    #[test]
    fn slow_detection_is_overdue_only_while_the_arm_moves() {
        let mut scheduler = CaptureScheduler::default();
        scheduler.schedule_capture(Duration::ZERO, Some(SCAN_FRAME_PERIOD));
        assert!(scheduler.is_capture_overdue(FRAME_TIMEOUT, false));
        assert!(!scheduler.is_capture_overdue(FRAME_TIMEOUT, true));
    }
}
