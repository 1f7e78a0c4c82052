//! Accumulates the time in each step of the pick cycle.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::status::Step;

#[derive(Default)]
pub struct StepTimer {
    last_update_at: Duration,
    current_step: Option<Step>,
    totals: BTreeMap<Step, Duration>,
    /// The totals at the end of the last release, and the number of fruit delivered by then.
    totals_at_delivery: BTreeMap<Step, Duration>,
    delivered_count: usize,
}

impl StepTimer {
    /// Adds the time since the last call to the previous step, and makes `step` current.
    pub fn record_step(&mut self, now: Duration, step: Option<Step>, picked_count: usize) {
        if let Some(previous_step) = self.current_step {
            *self.totals.entry(previous_step).or_default() += now - self.last_update_at;
        }
        self.last_update_at = now;
        self.current_step = step;
        if picked_count > self.delivered_count && step != Some(Step::Release) {
            self.delivered_count = picked_count;
            self.totals_at_delivery = self.totals.clone();
        }
    }

    /// The totals up to the last delivery, truncated to milliseconds.
    pub fn get_durations_s(&self) -> BTreeMap<Step, f64> {
        let totals = self.totals_at_delivery.iter();
        totals.map(|(step, total)| (*step, total.as_millis() as f64 / 1e3)).collect()
    }
}
