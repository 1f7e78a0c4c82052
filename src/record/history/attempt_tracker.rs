//! Derives the history's record of each attempt from the sequence of statuses.

use std::collections::BTreeMap;
use std::time::Duration;

use control::status::{Attempt, Outcome, Status, Step};

/// The reason of an interruption for which the status shows neither a fault nor a notice.
pub const REQUEST_OR_CARRIER: FixedReason =
    FixedReason { code: "request_or_carrier", message: "a request, or the carrier" };

/// A [`Reason`] that the history defines itself.
#[derive(Clone, Copy)]
pub struct FixedReason {
    pub code: &'static str,
    pub message: &'static str,
}

/// Why an attempt gave no fruit. Both fields are empty for an open or a successful attempt.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reason {
    pub code: String,
    pub message: String,
}

/// The values of the column `outcome`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredOutcome {
    Open,
    Picked,
    Failed,
    Interrupted,
}

impl StoredOutcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Picked => "picked",
            Self::Failed => "failed",
            Self::Interrupted => "interrupted",
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        [Self::Open, Self::Picked, Self::Failed, Self::Interrupted]
            .into_iter()
            .find(|outcome| outcome.as_str() == name)
    }
}

/// The current contents of one attempt's row.
#[derive(Clone, Debug, PartialEq)]
pub struct AttemptRecord {
    pub start_unix_s: f64,
    pub attempt: Attempt,
    pub outcome: StoredOutcome,
    pub reason: Reason,
    pub step_durations_s: BTreeMap<Step, f64>,
}

#[derive(Debug, PartialEq)]
pub enum HistoryUpdate {
    /// An attempt has started or changed.
    Attempt(Box<AttemptRecord>),
    /// A fruit that was cut before the daemon started has been delivered.
    LateDelivery,
}

#[derive(Default)]
pub struct AttemptTracker {
    step: Option<Step>,
    step_started_at: Duration,
    /// The time in each step since the previous attempt closed, so scanning counts toward the next one.
    step_durations: BTreeMap<Step, Duration>,
    record: Option<AttemptRecord>,
    /// The attempt in `record` has ended, so its durations are final.
    is_closed: bool,
    picked_count: usize,
}

impl AttemptTracker {
    /// Returns the update that `status` causes, if any. `get_unix_time_s` is called for a new attempt.
    pub fn process_status(
        &mut self,
        now: Duration,
        status: &Status,
        get_unix_time_s: impl FnOnce() -> f64,
    ) -> Option<HistoryUpdate> {
        let has_delivered = status.picked_count > self.picked_count;
        self.picked_count = status.picked_count;
        self.update_step_durations(now, status.step);
        let Some(attempt) = &status.attempt else {
            return has_delivered.then_some(HistoryUpdate::LateDelivery);
        };

        let previous = self.record.take().filter(|record| record.attempt.number == attempt.number);
        self.is_closed &= previous.is_some();
        let (outcome, reason) = classify_attempt(attempt, status, previous.as_ref());
        let step_durations_s = match &previous {
            Some(previous) if self.is_closed => previous.step_durations_s.clone(),
            _ => self.get_step_durations_s(),
        };
        if !self.is_closed && attempt.outcome.is_some() && status.step != Some(Step::Release) {
            self.is_closed = true;
            self.step_durations.clear();
        }
        let start_unix_s =
            previous.as_ref().map_or_else(get_unix_time_s, |previous| previous.start_unix_s);
        let attempt = attempt.clone();
        self.record =
            Some(AttemptRecord { start_unix_s, attempt, outcome, reason, step_durations_s });
        if self.record == previous {
            return None;
        }
        self.record.clone().map(Box::new).map(HistoryUpdate::Attempt)
    }

    /// Waiting for the carrier is not working time, so it is not counted.
    fn update_step_durations(&mut self, now: Duration, step: Option<Step>) {
        if step == self.step {
            return;
        }
        if let Some(ended_step) = self.step.filter(|step| *step != Step::Wait) {
            *self.step_durations.entry(ended_step).or_default() += now - self.step_started_at;
        }
        self.step = step;
        self.step_started_at = now;
    }

    /// Truncates to milliseconds.
    fn get_step_durations_s(&self) -> BTreeMap<Step, f64> {
        let durations = self.step_durations.iter();
        durations.map(|(step, duration)| (*step, duration.as_millis() as f64 / 1e3)).collect()
    }
}

fn classify_attempt(
    attempt: &Attempt,
    status: &Status,
    previous: Option<&AttemptRecord>,
) -> (StoredOutcome, Reason) {
    // An ended attempt keeps its first reason, whatever faults follow.
    if let Some(previous) = previous
        && attempt.outcome.is_some()
        && attempt.outcome == previous.attempt.outcome
    {
        return (previous.outcome, previous.reason.clone());
    }
    let is_carrying = status.holding && status.step == Some(Step::Carry);
    let was_picked = previous.is_some_and(|previous| previous.outcome == StoredOutcome::Picked);
    match &attempt.outcome {
        // A carried fruit counts as picked, so a pick is stored before the status reports it.
        None if is_carrying => (StoredOutcome::Picked, Reason::default()),
        None => (StoredOutcome::Open, Reason::default()),
        Some(Outcome::Picked) => (StoredOutcome::Picked, Reason::default()),
        Some(Outcome::Interrupted) if was_picked => (StoredOutcome::Picked, Reason::default()),
        Some(Outcome::Interrupted) => {
            (StoredOutcome::Interrupted, get_interruption_reason(attempt, status))
        }
        Some(Outcome::Failed(message)) => {
            let code = attempt.reason_code.clone().unwrap_or_default();
            (StoredOutcome::Failed, Reason { code, message: message.clone() })
        }
    }
}

fn get_interruption_reason(attempt: &Attempt, status: &Status) -> Reason {
    let message = status.fault.as_deref().or(status.notice.as_deref());
    let message = message.unwrap_or(REQUEST_OR_CARRIER.message);
    let code = status.fault_code.as_deref().or(attempt.reason_code.as_deref());
    // The remedy, which follows a semicolon, is of no use in the history.
    let cause = message.split_once(';').map_or(message, |(cause, _remedy)| cause);
    Reason { code: code.unwrap_or(REQUEST_OR_CARRIER.code).into(), message: cause.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_status(step: Step, attempt_number: usize, outcome: Option<Outcome>) -> Status {
        let attempt = Attempt {
            number: attempt_number,
            fruit_number: 1,
            position_mm: [0; 3],
            width_mm: 70,
            insertion_line_mm: [[0; 3]; 2],
            reason_code: matches!(outcome, Some(Outcome::Failed(_))).then(|| "stalk_held".into()),
            outcome,
        };
        Status {
            step: Some(step),
            holding: step == Step::Carry,
            attempt: (attempt_number > 0).then_some(attempt),
            ..Status::default()
        }
    }

    fn process_status(
        tracker: &mut AttemptTracker,
        time_s: u64,
        status: &Status,
    ) -> Option<Box<AttemptRecord>> {
        match tracker.process_status(Duration::from_secs(time_s), status, || time_s as f64)? {
            HistoryUpdate::Attempt(record) => Some(record),
            HistoryUpdate::LateDelivery => None,
        }
    }

    #[test]
    fn attempt_is_stored_as_picked_before_delivery_and_includes_the_preceding_scan() {
        let mut tracker = AttemptTracker::default();
        let mut updates = Vec::new();
        let failed = Some(Outcome::Failed("the stalk held".into()));
        for (time_s, step, attempt_number, outcome) in [
            (0, Step::Detect, 0, None),
            (3, Step::Transit, 1, None),
            (5, Step::Withdraw, 1, failed.clone()),
            (6, Step::Wait, 1, failed),
            (60, Step::Transit, 2, None),
            (62, Step::Carry, 2, None),
            (63, Step::Release, 2, Some(Outcome::Picked)),
            (64, Step::Detect, 2, Some(Outcome::Picked)),
            (69, Step::Wait, 2, Some(Outcome::Picked)),
        ] {
            let status = create_status(step, attempt_number, outcome);
            if let Some(record) = process_status(&mut tracker, time_s, &status) {
                let duration_s: f64 = record.step_durations_s.values().sum();
                updates.push((time_s, record.start_unix_s, record.outcome.as_str(), duration_s));
            }
        }
        let expected = [
            (3, 3.0, "open", 3.0),
            (5, 3.0, "failed", 5.0),
            (60, 60.0, "open", 1.0),
            (62, 60.0, "picked", 3.0),
            (63, 60.0, "picked", 4.0),
            (64, 60.0, "picked", 5.0),
        ];
        assert_eq!(updates, expected);
    }

    #[test]
    fn failed_attempt_has_the_code_of_its_skip_reason() {
        let status = create_status(Step::Withdraw, 1, Some(Outcome::Failed("any text".into())));
        let record = process_status(&mut AttemptTracker::default(), 0, &status).unwrap();
        assert_eq!(record.reason.code, "stalk_held");
    }

    #[test]
    fn interrupted_attempt_has_the_code_of_the_fault_and_no_remedy() {
        let status = Status {
            fault: Some("control box: the guard is open; close it".into()),
            fault_code: Some("guard_open".into()),
            ..create_status(Step::Halt, 1, Some(Outcome::Interrupted))
        };
        let record = process_status(&mut AttemptTracker::default(), 0, &status).unwrap();
        assert_eq!(record.reason.code, "guard_open");
        assert_eq!(record.reason.message, "control box: the guard is open");
    }
}
