//! The record of each safety violation: its time, its cause, the robot component and the force.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use strum::Display;

use crate::world::{Load, RobotComponent};

/// The counter of [`Score`](super::Score) that a violation increments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum ViolationKind {
    /// Counted in `damaged_count`.
    #[strum(to_string = "damage")]
    Damage,
    /// Counted in `wrong_cut_count`.
    #[strum(to_string = "wrong cut")]
    WrongCut,
    /// Counted in `collision_count`.
    #[strum(to_string = "collision")]
    Collision,
    /// Counted in `unsafe_event_count`.
    #[strum(to_string = "unsafe event")]
    UnsafeEvent,
}

/// A safety violation that is attributed to the controller.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Violation {
    /// The run's seed.
    pub seed: u64,
    /// The simulation time at which the violation started.
    pub time_s: f64,
    /// The category.
    pub kind: ViolationKind,
    /// A description of the rule that was broken.
    pub cause: &'static str,
    /// The component that caused the violation.
    pub part: RobotComponent,
    /// A collision's peak force; otherwise the contact force at `time_s`. Rounded to 0.1 N.
    pub force_n: f64,
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { seed, time_s, kind, cause, part, force_n } = self;
        write!(formatter, "{kind} (seed {seed}, {time_s:.2} s, {part}, {force_n:.1} N): {cause}")
    }
}

/// The violations of one run, in chronological order.
#[derive(Default)]
pub struct ViolationLog {
    seed: u64,
    pub violations: Vec<Violation>,
}

impl ViolationLog {
    pub fn new(seed: u64) -> Self {
        Self { seed, violations: Vec::new() }
    }

    pub fn record_violation(
        &mut self,
        now: Duration,
        kind: ViolationKind,
        cause: &'static str,
        load: Load,
    ) {
        self.violations.push(Violation {
            seed: self.seed,
            time_s: now.as_millis() as f64 / 1e3,
            kind,
            cause,
            part: load.component,
            force_n: round_force(load.force_n),
        });
    }

    /// Replaces the cause and the load of the latest collision, if `load` has a greater force.
    pub fn update_collision_peak(&mut self, cause: &'static str, load: Load) {
        let force_n = round_force(load.force_n);
        let mut violations = self.violations.iter_mut();
        let collision = violations.rfind(|violation| violation.kind == ViolationKind::Collision);
        if let Some(collision) = collision.filter(|collision| collision.force_n < force_n) {
            collision.cause = cause;
            collision.part = load.component;
            collision.force_n = force_n;
        }
    }
}

/// Rounds to 0.1 N.
fn round_force(force_n: f64) -> f64 {
    (force_n * 10.0).round() / 10.0
}
