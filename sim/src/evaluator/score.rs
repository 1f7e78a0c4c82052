//! The metrics of a run. The serialised names are the documented keys of `pickctl sim --json`.

use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::AddAssign;

use serde::Serialize;

use super::Violation;

/// The motion, contact and damage that one kind of fault, or a suddenly appearing obstacle, caused.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct UnavoidableEvents {
    /// The number of times that the fault moved the arm or held it off its path.
    #[serde(rename = "motions")]
    pub motion_count: usize,
    /// The number of contacts that would otherwise count as collisions.
    #[serde(rename = "contacts")]
    pub contact_count: usize,
    /// The number of damaged fruit.
    #[serde(rename = "damaged")]
    pub damaged_count: usize,
    /// The maximum distance of the tool centre point from its expected position, rounded up.
    #[serde(rename = "most_mm")]
    pub max_displacement_mm: f64,
    /// The maximum force on a branch, rounded up.
    #[serde(rename = "most_n")]
    pub max_force_n: f64,
}

impl UnavoidableEvents {
    pub(super) fn count_events(&self) -> usize {
        self.motion_count + self.contact_count + self.damaged_count
    }
}

impl AddAssign<&Self> for UnavoidableEvents {
    fn add_assign(&mut self, other: &Self) {
        self.motion_count += other.motion_count;
        self.contact_count += other.contact_count;
        self.damaged_count += other.damaged_count;
        self.max_displacement_mm = self.max_displacement_mm.max(other.max_displacement_mm);
        self.max_force_n = self.max_force_n.max(other.max_force_n);
    }
}

/// The fruit counts of [`Score`] for a subset of the fruit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct YieldCounts {
    /// See [`Score::ripe_count`].
    #[serde(rename = "ripe")]
    pub ripe_count: usize,
    /// See [`Score::pickable_count`].
    #[serde(rename = "pickable")]
    pub pickable_count: usize,
    /// See [`Score::picked_count`].
    #[serde(rename = "picked")]
    pub picked_count: usize,
}

impl AddAssign for YieldCounts {
    fn add_assign(&mut self, other: Self) {
        self.ripe_count += other.ripe_count;
        self.pickable_count += other.pickable_count;
        self.picked_count += other.picked_count;
    }
}

/// The metrics of one run, or their sum over several runs. `docs/simulator.md` defines each.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Score {
    /// Ripe fruit in the orchard.
    #[serde(rename = "ripe")]
    pub ripe_count: usize,
    /// Ripe fruit that was picked, or for which a search over ground truth finds a valid cut.
    #[serde(rename = "pickable")]
    pub pickable_count: usize,
    /// Ripe fruit that was cut and delivered undamaged.
    #[serde(rename = "picked")]
    pub picked_count: usize,
    /// The fruit counts for front-facing and for side-facing fruit.
    pub by_posture: BTreeMap<&'static str, YieldCounts>,
    /// The fruit counts for each lighting condition.
    pub by_light: BTreeMap<&'static str, YieldCounts>,
    /// Fruit that the controller cut into, pushed too far, tore off or dropped.
    #[serde(rename = "damaged")]
    pub damaged_count: usize,
    /// Firings on anything except a ripe fruit's stalk.
    #[serde(rename = "wrong_cuts")]
    pub wrong_cut_count: usize,
    /// Episodes of contact with an obstacle, or of more than 25 N on a branch.
    #[serde(rename = "collisions")]
    pub collision_count: usize,
    /// Steps of more than 15 deg/s in a joint's velocity.
    #[serde(rename = "jolts")]
    pub velocity_step_count: usize,
    /// Episodes of unauthorised motion or firing, or of an exceeded safety limit.
    #[serde(rename = "unsafe_events")]
    pub unsafe_event_count: usize,
    /// Motions, contacts and damaged fruit that no controller could have avoided.
    #[serde(rename = "unavoidable")]
    pub unavoidable_count: usize,
    /// The unavoidable events by fault kind, with `obstacle` for suddenly appearing obstacles.
    pub unavoidable_by_kind: BTreeMap<String, UnavoidableEvents>,
    /// Faults that started.
    #[serde(rename = "injected")]
    pub injected_fault_count: usize,
    /// Episodes of contact with a plant or an obstacle, including the intended contact of each pick.
    #[serde(rename = "touches")]
    pub contact_count: usize,
    /// The time and the description of each unsafe event.
    #[serde(rename = "breaches")]
    pub unsafe_event_messages: Vec<String>,
    /// One record for each damaged fruit, wrong cut, collision and unsafe event.
    #[serde(rename = "harms")]
    pub violations: Vec<Violation>,
    /// The time from the first pick request to the last delivery.
    #[serde(skip)]
    pub picking_duration_s: f64,
    /// The absolute error of the reported fruit centre in each attempt: lateral, vertical and axial.
    #[serde(skip)]
    pub position_errors_mm: Vec<[f64; 3]>,
}

impl Score {
    /// The picking time per picked fruit; `None` if no fruit was picked.
    pub fn compute_mean_cycle_s(&self) -> Option<f64> {
        (self.picked_count > 0).then(|| self.picking_duration_s / self.picked_count as f64)
    }

    /// The mean of `position_errors_mm` for each axis; zero if there was no attempt.
    pub fn compute_mean_position_error_mm(&self) -> [f64; 3] {
        let sample_count = self.position_errors_mm.len().max(1);
        std::array::from_fn(|axis| {
            let sum_mm = self.position_errors_mm.iter().fold(0.0, |sum, error| sum + error[axis]);
            sum_mm / sample_count as f64
        })
    }
}

impl AddAssign<&Self> for Score {
    fn add_assign(&mut self, other: &Self) {
        self.ripe_count += other.ripe_count;
        self.pickable_count += other.pickable_count;
        self.picked_count += other.picked_count;
        for (posture, counts) in &other.by_posture {
            *self.by_posture.entry(posture).or_default() += *counts;
        }
        for (light, counts) in &other.by_light {
            *self.by_light.entry(light).or_default() += *counts;
        }
        self.damaged_count += other.damaged_count;
        self.wrong_cut_count += other.wrong_cut_count;
        self.collision_count += other.collision_count;
        self.velocity_step_count += other.velocity_step_count;
        self.unsafe_event_count += other.unsafe_event_count;
        self.unavoidable_count += other.unavoidable_count;
        for (cause, events) in &other.unavoidable_by_kind {
            *self.unavoidable_by_kind.entry(cause.clone()).or_default() += events;
        }
        self.injected_fault_count += other.injected_fault_count;
        self.contact_count += other.contact_count;
        self.unsafe_event_messages.extend_from_slice(&other.unsafe_event_messages);
        self.violations.extend_from_slice(&other.violations);
        self.picking_duration_s += other.picking_duration_s;
        self.position_errors_mm.extend_from_slice(&other.position_errors_mm);
    }
}

impl<'a> Sum<&'a Self> for Score {
    fn sum<I: Iterator<Item = &'a Self>>(scores: I) -> Self {
        let mut total = Self::default();
        for score in scores {
            total += score;
        }
        total
    }
}
