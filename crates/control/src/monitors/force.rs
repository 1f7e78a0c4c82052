//! Classifies the axial force on the cup as contact, preload or pull, allowing for sensor drift.

use std::time::Duration;

use safety::fault::{Fault, Motion};
use settings::ForceThresholds;

/// The sensor's zero drifts by up to 1 N per minute.
const DRIFT_RATE_N_S: f64 = 1.0 / 60.0;
/// The drift allowance is capped, so that a strong pull is always detected.
const MAX_DRIFT_N: f64 = 6.0;
/// A smaller offset at rest needs no tare.
const TARE_TOLERANCE_N: f64 = 0.25;

pub struct ForceMonitor {
    thresholds: ForceThresholds,
    /// The force at the start of the current move.
    baseline_n: f64,
    /// When the sensor's zero was last verified or tared; `None` before the first time.
    tared_at: Option<Duration>,
}

impl ForceMonitor {
    pub fn new(thresholds: ForceThresholds) -> Self {
        Self { thresholds, baseline_n: 0.0, tared_at: None }
    }

    pub fn take_snapshot(&self) -> (f64, Option<Duration>) {
        (self.baseline_n, self.tared_at)
    }

    pub fn restore_snapshot(&mut self, (baseline_n, tared_at): (f64, Option<Duration>)) {
        self.baseline_n = baseline_n;
        self.tared_at = tared_at;
    }

    /// Whether `force_n`, measured at rest, calls for a tare.
    pub fn needs_tare(force_n: f64) -> bool {
        force_n.abs() > TARE_TOLERANCE_N
    }

    pub fn record_tare(&mut self, now: Duration) {
        self.tared_at = Some(now);
    }

    pub fn set_baseline(&mut self, force_n: f64) {
        self.baseline_n = force_n;
    }

    /// Whether `force_n` exceeds both zero and the baseline by the collision threshold.
    pub fn is_in_contact(&self, force_n: f64) -> bool {
        force_n > self.baseline_n.max(0.0) + self.thresholds.collision_threshold_n
    }

    /// Fails if [`Self::is_in_contact`].
    pub fn check_no_contact(&self, force_n: f64, motion: Motion) -> Result<(), Fault> {
        if self.is_in_contact(force_n) {
            return Err(self.create_contact_fault(force_n, self.baseline_n.max(0.0), motion));
        }
        Ok(())
    }

    /// Fails if the load has increased by the collision threshold, as a push or as a pull.
    pub fn check_no_load_increase(&self, force_n: f64, motion: Motion) -> Result<(), Fault> {
        self.check_no_contact(force_n, motion)?;
        let pull_baseline_n = self.baseline_n.min(0.0);
        if force_n < pull_baseline_n - self.thresholds.collision_threshold_n {
            return Err(self.create_contact_fault(force_n, pull_baseline_n, motion));
        }
        Ok(())
    }

    fn create_contact_fault(&self, force_n: f64, baseline_n: f64, motion: Motion) -> Fault {
        let threshold_n = self.thresholds.collision_threshold_n;
        Fault::UnexpectedContact { motion, force_n, baseline_n, threshold_n }
    }

    /// Fails if `force_n`, measured at rest after a tare, exceeds the collision threshold.
    pub fn check_no_preload(&self, force_n: f64) -> Result<(), Fault> {
        let threshold_n = self.thresholds.collision_threshold_n;
        if force_n.abs() > threshold_n {
            return Err(Fault::PreloadExceeded { force_n, threshold_n });
        }
        Ok(())
    }

    /// Fails if the cup is pulled harder than the threshold for an uncut stalk plus the drift since the
    /// last tare. The baseline does not apply, since a withdrawal starts pressed against the branch.
    pub fn check_no_pull(&self, now: Duration, force_n: f64) -> Result<(), Fault> {
        let drift_n = self.tared_at.map_or(MAX_DRIFT_N, |tared_at| {
            (DRIFT_RATE_N_S * (now - tared_at).as_secs_f64()).min(MAX_DRIFT_N)
        });
        let threshold_n = self.thresholds.uncut_pull_threshold_n + drift_n;
        let pull_n = -force_n;
        if pull_n > threshold_n {
            return Err(Fault::ToolSnagged { pull_n, threshold_n });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use settings::Settings;

    use super::*;

    #[test]
    fn pull_threshold_allows_for_drift_up_to_the_cap() {
        let mut monitor = ForceMonitor::new(Settings::default().force);
        monitor.record_tare(Duration::ZERO);
        let after_an_hour = Duration::from_secs(3600);
        assert!(monitor.check_no_pull(Duration::from_secs(5), -4.0).is_err());
        assert!(monitor.check_no_pull(after_an_hour, -4.0).is_ok());
        assert!(monitor.check_no_pull(after_an_hour, -10.0).is_err());
    }
}
