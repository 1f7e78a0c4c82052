//! Schedules the start and the end of each injected fault.

use std::time::Duration;

use crate::scenario::{CycleStep, FaultKind, FaultSpec};

/// The persistence of the active faults, in increasing order of severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultStatus {
    /// No fault is active.
    NoFault,
    /// Every active fault has a finite duration.
    Transient,
    /// At least one active fault has no end.
    Permanent,
}

#[derive(Clone, Copy, PartialEq)]
enum FaultState {
    AwaitingTrigger,
    Scheduled { starts_at: Duration },
    Active { started_at: Duration },
    Ended,
}

#[derive(Default)]
pub struct FaultInjector {
    now: Duration,
    faults: Vec<(FaultSpec, FaultState)>,
}

impl FaultInjector {
    pub fn add_fault(&mut self, fault: FaultSpec) {
        let state = match fault.trigger_step {
            Some(_) => FaultState::AwaitingTrigger,
            None => FaultState::Scheduled { starts_at: self.now + fault.delay() },
        };
        self.faults.push((fault, state));
    }

    /// Schedules the faults that `step` triggers. `attempt_count` is the number of attempts that
    /// the controller has started.
    pub fn notify_cycle_step(&mut self, step: CycleStep, attempt_count: usize) {
        // Detection and localisation precede the attempt that they belong to.
        let precedes_attempt = matches!(step, CycleStep::Detect | CycleStep::Localize);
        let attempt_number = attempt_count + usize::from(precedes_attempt);
        for (fault, state) in &mut self.faults {
            if *state == FaultState::AwaitingTrigger
                && fault.trigger_step == Some(step)
                && attempt_number >= fault.attempt_number
            {
                *state = FaultState::Scheduled { starts_at: self.now + fault.delay() };
            }
        }
    }

    /// Ends every active fault of `kind`.
    pub fn clear_fault(&mut self, kind: FaultKind) {
        for (fault, state) in &mut self.faults {
            if fault.kind == kind && matches!(state, FaultState::Active { .. }) {
                *state = FaultState::Ended;
            }
        }
    }

    /// Starts and ends the faults that are due at `now`.
    pub fn step(&mut self, now: Duration) {
        self.now = now;
        for (fault, state) in &mut self.faults {
            match *state {
                FaultState::Scheduled { starts_at } if now >= starts_at => {
                    *state = FaultState::Active { started_at: now };
                }
                FaultState::Active { started_at }
                    if fault.duration().is_some_and(|duration| now >= started_at + duration) =>
                {
                    *state = FaultState::Ended;
                }
                _ => {}
            }
        }
    }

    /// Yields each active fault with its start time.
    fn iter_active(&self) -> impl Iterator<Item = (&FaultSpec, Duration)> {
        self.faults.iter().filter_map(|(fault, state)| match state {
            FaultState::Active { started_at } => Some((fault, *started_at)),
            _ => None,
        })
    }

    pub fn is_active(&self, kind: FaultKind) -> bool {
        self.iter_active().any(|(fault, _)| fault.kind == kind)
    }

    /// Whether a fault of `kind` started in the current time step.
    pub fn is_starting(&self, kind: FaultKind) -> bool {
        self.iter_active().any(|(fault, started_at)| fault.kind == kind && started_at == self.now)
    }

    /// Counts the faults that are active or have ended.
    pub fn count_started(&self) -> usize {
        self.iter_active().count() + self.count_ended()
    }

    pub fn count_ended(&self) -> usize {
        self.faults.iter().filter(|(_, state)| *state == FaultState::Ended).count()
    }

    /// Whether an active fault has a finite duration.
    pub fn has_transient_fault(&self) -> bool {
        self.iter_active().any(|(fault, _)| fault.duration().is_some())
    }

    pub fn get_status(&self) -> FaultStatus {
        let statuses = self.iter_active().map(|(fault, _)| match fault.duration() {
            Some(_) => FaultStatus::Transient,
            None => FaultStatus::Permanent,
        });
        statuses.max().unwrap_or(FaultStatus::NoFault)
    }
}
