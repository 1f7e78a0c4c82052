//! Tolerates camera failures while the driver restarts, and raises a fault if the outage lasts.

use std::time::Duration;

use safety::fault::Fault;
use safety::robot_state::RobotState;

use crate::snapshot_v1::CameraSnapshot;

/// A harvest halts if no frame arrives for this long.
pub const FRAME_TIMEOUT: Duration = Duration::from_millis(500);
/// The maximum outage of a camera that has delivered a frame before.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(120);
/// The maximum outage of a camera that has never delivered a frame.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(5);
/// Failures that are less than this apart belong to one outage.
const FAILURE_WINDOW: Duration = Duration::from_secs(15);

/// Whether a frame has arrived within `FRAME_TIMEOUT`.
pub fn has_recent_frame(now: Duration, robot_state: &RobotState) -> bool {
    robot_state.camera.get_if_fresh(now, FRAME_TIMEOUT).is_some()
}

struct Outage {
    first_failure_at: Duration,
    last_failure_at: Duration,
    last_message: String,
}

#[derive(Default)]
pub struct CameraWatchdog {
    has_received_frame: bool,
    outage: Option<Outage>,
}

impl CameraWatchdog {
    pub fn from_snapshot(snapshot: &CameraSnapshot) -> Self {
        let outage =
            snapshot.outage.clone().map(|(first_failure_at, last_failure_at, last_message)| {
                Outage { first_failure_at, last_failure_at, last_message }
            });
        Self { has_received_frame: snapshot.has_received_frame, outage }
    }

    pub fn has_received_frame(&self) -> bool {
        self.has_received_frame
    }

    /// The value of [`CameraSnapshot::outage`].
    pub fn take_outage_snapshot(&self) -> Option<(Duration, Duration, String)> {
        let outage = self.outage.as_ref()?;
        Some((outage.first_failure_at, outage.last_failure_at, outage.last_message.clone()))
    }

    /// A frame does not end an outage, since a camera that keeps restarting delivers some.
    pub fn record_frame(&mut self) {
        self.has_received_frame = true;
    }

    pub fn record_failure(&mut self, now: Duration, message: &str) {
        let first_failure_at = match &self.outage {
            Some(outage) if now - outage.last_failure_at < FAILURE_WINDOW => {
                outage.first_failure_at
            }
            _ => now,
        };
        self.outage =
            Some(Outage { first_failure_at, last_failure_at: now, last_message: message.into() });
    }

    pub fn clear_outage(&mut self) {
        self.outage = None;
    }

    /// Fails if the failures of the current outage span more than the timeout.
    pub fn check_outage(&self) -> Result<(), Fault> {
        let timeout = if self.has_received_frame { RECOVERY_TIMEOUT } else { STARTUP_TIMEOUT };
        match &self.outage {
            Some(outage) if outage.last_failure_at - outage.first_failure_at > timeout => {
                Err(Fault::CameraFailed(outage.last_message.clone()))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_watchdog(failure_times_s: &[u64]) -> CameraWatchdog {
        let mut watchdog = CameraWatchdog::default();
        for time_s in failure_times_s {
            watchdog.record_failure(Duration::from_secs(*time_s), "unplugged");
        }
        watchdog
    }

    #[test]
    fn startup_timeout_applies_only_before_the_first_frame() {
        let mut watchdog = create_watchdog(&[0, 6]);
        assert_eq!(watchdog.check_outage(), Err(Fault::CameraFailed("unplugged".into())));
        watchdog.record_frame();
        assert_eq!(watchdog.check_outage(), Ok(()));
    }

    #[test]
    fn failures_outside_the_window_are_separate_outages() {
        assert_eq!(create_watchdog(&[0, 15, 30]).check_outage(), Ok(()));
    }
}
