//! A watchdog that ends a harvest which makes no progress.

use std::time::Duration;

use safety::fault::Fault;
use settings::Settings;

/// The timeout at the default speeds. Longer than the camera's recovery timeout, whose fault is more specific.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(180);

pub struct ProgressWatchdog {
    timeout: Duration,
    /// The time of the first check after the last progress.
    started_at: Option<Duration>,
}

impl ProgressWatchdog {
    /// Speed limits below the defaults lengthen the timeout in proportion.
    pub fn new(settings: &Settings) -> Self {
        let configured = &settings.motion;
        let default = Settings::default().motion;
        let joint_ratio = default.joint_speed_deg_s / configured.joint_speed_deg_s;
        let tool_ratio = default.tool_speed_mm_s / configured.tool_speed_mm_s;
        let timeout = PROGRESS_TIMEOUT.mul_f64(joint_ratio.max(tool_ratio).max(1.0));
        Self { timeout, started_at: None }
    }

    pub fn reset(&mut self) {
        self.started_at = None;
    }

    pub fn check_timeout(&mut self, now: Duration) -> Result<(), Fault> {
        if now - *self.started_at.get_or_insert(now) > self.timeout {
            return Err(Fault::NoProgress { timeout_s: self.timeout.as_secs() });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeout_counts_from_the_last_reset() {
        let mut watchdog = ProgressWatchdog::new(&Settings::default());
        assert_eq!(watchdog.check_timeout(Duration::from_secs(10)), Ok(()));
        assert_eq!(watchdog.check_timeout(Duration::from_secs(190)), Ok(()));
        let expected = Err(Fault::NoProgress { timeout_s: 180 });
        assert_eq!(watchdog.check_timeout(Duration::from_secs(191)), expected);
        watchdog.reset();
        assert_eq!(watchdog.check_timeout(Duration::from_secs(192)), Ok(()));
    }
}
