//! The counters that outlast a station.

use safety::fault::Fault;

use crate::snapshot_v1::HarvestSnapshot;
use crate::status::Attempt;

/// This many failed cuts in a row are a fault. A fruit is cut at most twice, so two fruit are involved.
const MAX_CONSECUTIVE_FAILED_CUTS: usize = 4;

#[derive(Default)]
pub struct HarvestCounters {
    pub attempt_count: usize,
    pub last_attempt: Option<Attempt>,
    /// The grip holds a fruit over the basket, and has been commanded to open.
    pub is_delivery_pending: bool,
    pub picked_count: usize,
    pub picked_count_before_station: usize,
    /// The next harvest starts a new station.
    pub has_station_ended: bool,
    pub station_count: usize,
    pub consecutive_failed_cuts: usize,
    /// The grip closes before each stroke, and opens once the result of that cut is known.
    pub is_grip_closed: bool,
}

impl HarvestCounters {
    /// The fault for too many failed cuts in a row. Taking it restarts the count.
    pub fn take_cutter_fault(&mut self) -> Option<Fault> {
        if self.consecutive_failed_cuts < MAX_CONSECUTIVE_FAILED_CUTS {
            return None;
        }
        Some(Fault::RepeatedCutFailure { count: std::mem::take(&mut self.consecutive_failed_cuts) })
    }

    pub fn take_snapshot(&self) -> HarvestSnapshot {
        HarvestSnapshot {
            attempt_count: self.attempt_count,
            last_attempt: self.last_attempt.clone(),
            is_delivery_pending: self.is_delivery_pending,
            picked_count: self.picked_count,
            picked_count_before_station: self.picked_count_before_station,
            has_station_ended: self.has_station_ended,
            station_count: self.station_count,
            consecutive_failed_cuts: self.consecutive_failed_cuts,
            is_grip_closed: self.is_grip_closed,
        }
    }

    pub fn from_snapshot(snapshot: HarvestSnapshot) -> Self {
        Self {
            attempt_count: snapshot.attempt_count,
            last_attempt: snapshot.last_attempt,
            is_delivery_pending: snapshot.is_delivery_pending,
            picked_count: snapshot.picked_count,
            picked_count_before_station: snapshot.picked_count_before_station,
            has_station_ended: snapshot.has_station_ended,
            station_count: snapshot.station_count,
            consecutive_failed_cuts: snapshot.consecutive_failed_cuts,
            is_grip_closed: snapshot.is_grip_closed,
        }
    }
}
