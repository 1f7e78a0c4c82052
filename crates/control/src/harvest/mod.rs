//! The bookkeeping of a harvest: the attempt in progress, failed attempts and counters.
//!
//! The state has three lifetimes: until the tracks are reset, until the station ends, and until the
//! daemon exits.

mod counters;
mod fruit_numbers;
mod progress_watchdog;
mod step_timer;

use std::time::Duration;

use geometry::Vector;
use perception::{PosedFrame, RegisteredFrame, SkipReason, TargetTracker, TrackPosition};
use planning::task_planner::{FailedAttempt, PlannedAttempt, ViewHistory};
use safety::fault::Fault;
use settings::Settings;

use self::counters::HarvestCounters;
use self::fruit_numbers::FruitNumbers;
use self::progress_watchdog::ProgressWatchdog;
pub use self::step_timer::StepTimer;
use crate::snapshot_v1::HarvestSnapshot;
use crate::status::{Attempt, Outcome, SkippedFruit, Status};

/// The target's position is sampled at the midpoint of each such period, and rounded to steps of
/// 0.05 mm, so that the status does not change with every event.
const TARGET_PUBLISH_PERIOD: Duration = Duration::from_millis(20);
const TARGET_STEPS_PER_MM: f64 = 20.0;
/// Further failed attempts at one station do not count as progress: four for each of twelve fruit.
const MAX_FAILED_ATTEMPT_COUNT: usize = 48;

/// A cause for which the controller interrupts an attempt by itself.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum InterruptCause {
    CameraFailed,
    CarrierMoved,
}

struct ActiveAttempt {
    track_id: usize,
    target_tracker: TargetTracker,
    direction: Vector,
}

impl ActiveAttempt {
    fn to_failure(&self, reason: SkipReason) -> FailedAttempt {
        let centre = self.target_tracker.equilibrium_centre();
        FailedAttempt { centre, direction: self.direction, reason }
    }
}

/// State that refers to track IDs, and so ends when the tracks are reset.
#[derive(Default)]
struct TrackState {
    view_history: ViewHistory,
    attempt: Option<ActiveAttempt>,
    /// The track of the latest attempt, also after that attempt has failed.
    last_target_id: Option<usize>,
    skipped: Vec<SkippedFruit>,
}

/// State that outlasts interruptions, until the station is finished or the carrier moves.
#[derive(Default)]
struct StationState {
    fruit_numbers: FruitNumbers,
    failed_attempts: Vec<FailedAttempt>,
    /// The failure to record if the latest attempt's cut fails, even after an interruption.
    pending_cut_failure: Option<FailedAttempt>,
}

pub struct HarvestState {
    tracks: TrackState,
    station: StationState,
    counters: HarvestCounters,
    watchdog: ProgressWatchdog,
    /// When the last creep ended, which is when the blade fired if it did.
    cut_at: Duration,
}

impl HarvestState {
    pub fn new(settings: &Settings) -> Self {
        Self {
            tracks: TrackState::default(),
            station: StationState::default(),
            counters: HarvestCounters::default(),
            watchdog: ProgressWatchdog::new(settings),
            cut_at: Duration::ZERO,
        }
    }

    /// `None` while the state of a station is held.
    pub fn take_snapshot(&self) -> Option<HarvestSnapshot> {
        let is_empty =
            self.station.fruit_numbers.is_empty() && self.station.failed_attempts.is_empty();
        is_empty.then(|| self.counters.take_snapshot())
    }

    pub fn restore_snapshot(&mut self, snapshot: HarvestSnapshot) {
        self.counters = HarvestCounters::from_snapshot(snapshot);
    }

    pub fn view_history(&self) -> &ViewHistory {
        &self.tracks.view_history
    }

    pub fn failed_attempts(&self) -> &[FailedAttempt] {
        &self.station.failed_attempts
    }

    /// The tracker of the attempt in progress.
    pub fn target_tracker(&self) -> Option<&TargetTracker> {
        self.tracks.attempt.as_ref().map(|attempt| &attempt.target_tracker)
    }

    pub fn picked_count(&self) -> usize {
        self.counters.picked_count
    }

    pub fn cut_at(&self) -> Duration {
        self.cut_at
    }

    /// Call on each update during a creep.
    pub fn record_creep(&mut self, now: Duration) {
        self.cut_at = now;
    }

    /// Call when the world model resets its tracks. Fruit numbers and failed attempts are kept.
    pub fn reset_track_state(&mut self) {
        self.tracks = TrackState::default();
        self.station.fruit_numbers.detach_tracks();
    }

    /// Call while the carrier is not parked.
    pub fn clear_station_state(&mut self) {
        self.station = StationState::default();
        self.watchdog.reset();
    }

    /// Call at each start. If the previous station has ended, the station's count restarts from zero.
    pub fn start_harvest(&mut self) {
        self.watchdog.reset();
        if std::mem::take(&mut self.counters.has_station_ended) {
            self.counters.picked_count_before_station = self.counters.picked_count;
        }
    }

    /// Call when the carrier has moved on, whether or not the station was finished.
    pub fn end_station(&mut self) {
        self.counters.has_station_ended = true;
    }

    /// Counts the station, and clears its state except for the list of skipped fruit.
    pub fn finish_station(&mut self) {
        let skipped = std::mem::take(&mut self.tracks.skipped);
        self.tracks = TrackState { skipped, ..TrackState::default() };
        self.clear_station_state();
        self.end_station();
        self.counters.station_count += 1;
    }

    /// Fails if no attempt has been completed within the watchdog's timeout.
    pub fn check_progress(&mut self, now: Duration) -> Result<(), Fault> {
        self.watchdog.check_timeout(now)
    }

    /// See [`HarvestCounters::take_cutter_fault`].
    pub fn take_cutter_fault(&mut self) -> Option<Fault> {
        self.counters.take_cutter_fault()
    }

    /// Stores the results of a plan. `tracks` holds every current track.
    pub fn record_plan(
        &mut self,
        view_history: ViewHistory,
        tracks: impl Iterator<Item = TrackPosition>,
        mut skipped: Vec<SkippedFruit>,
    ) {
        self.station.fruit_numbers.match_tracks(tracks);
        for fruit in &mut skipped {
            fruit.id = self.station.fruit_numbers.get_number(fruit.id);
        }
        self.tracks.view_history = view_history;
        self.tracks.skipped = skipped;
    }

    /// Starts an attempt. `recent_frames` are those that arrived while it was being planned.
    pub fn start_attempt(&mut self, planned: &PlannedAttempt, recent_frames: &[PosedFrame]) {
        let mut attempt = ActiveAttempt {
            track_id: planned.track_id,
            target_tracker: planned.target_tracker.clone(),
            direction: planned.plan.zones.creep.direction,
        };
        for frame in recent_frames {
            attempt.target_tracker.integrate(frame.depth_image(), true);
        }
        self.station.pending_cut_failure = Some(attempt.to_failure(SkipReason::StalkHeld));
        self.tracks.attempt = Some(attempt);
        self.tracks.last_target_id = Some(planned.track_id);
        self.counters.attempt_count += 1;
        self.counters.last_attempt = Some(Attempt {
            fruit_number: self.station.fruit_numbers.get_number(planned.track_id),
            ..Attempt::from_plan(planned, self.counters.attempt_count)
        });
    }

    /// Updates the tracker of the attempt in progress, if there is one.
    pub fn track_target(&mut self, registered: &RegisteredFrame) {
        if let Some(attempt) = &mut self.tracks.attempt {
            let depth_image = registered.frame.depth_image();
            attempt.target_tracker.integrate(depth_image, registered.is_camera_pose_accurate());
        }
    }

    /// Ends the attempt in progress as failed. A failed cut is recorded even if its attempt has
    /// already been interrupted.
    pub fn record_failure(&mut self, reason: SkipReason) {
        let failure = self.tracks.attempt.take().map(|attempt| attempt.to_failure(reason));
        if failure.is_some() {
            self.set_outcome(Outcome::Failed(reason.to_string()), Some(reason.code()));
        }
        let is_failed_cut = matches!(reason, SkipReason::StalkHeld | SkipReason::GripEmpty);
        if is_failed_cut && self.counters.is_grip_closed {
            if let Some(cut_failure) = self.station.pending_cut_failure.take() {
                self.counters.consecutive_failed_cuts += 1;
                self.add_failed_attempt(FailedAttempt { reason, ..failure.unwrap_or(cut_failure) });
            }
        } else if let Some(failure) = failure {
            self.add_failed_attempt(failure);
        }
    }

    /// Ends the attempt in progress, if any, without counting it against its fruit.
    /// `cause` is `None` for a request or a fault, which the status reports separately.
    pub fn interrupt_attempt(&mut self, cause: Option<InterruptCause>) {
        if self.tracks.attempt.take().is_some() {
            self.set_outcome(Outcome::Interrupted, cause.map(Into::into));
        }
    }

    /// Ends the latest attempt as picked, even if it was ended during its cut. The fruit is counted
    /// once the grip opens. Returns its track ID, unless the tracks have been reset.
    pub fn record_pick(&mut self) -> Option<usize> {
        self.tracks.attempt = None;
        self.set_outcome(Outcome::Picked, None);
        self.station.pending_cut_failure = None;
        self.counters.consecutive_failed_cuts = 0;
        self.counters.is_delivery_pending = true;
        self.watchdog.reset();
        self.tracks.last_target_id.take()
    }

    /// Ends the latest attempt as failed, because the grip holds no fruit over the basket.
    pub fn record_empty_grip(&mut self) {
        self.record_failure(SkipReason::GripEmpty);
        self.counters.is_delivery_pending = false;
    }

    pub fn record_grip_closed(&mut self) {
        self.counters.is_grip_closed = true;
    }

    pub fn record_grip_opened(&mut self) {
        // A stroke that a stop or a jam ended counts against its fruit, and not against the blade.
        if std::mem::take(&mut self.counters.is_grip_closed)
            && let Some(failure) = self.station.pending_cut_failure.take()
        {
            self.add_failed_attempt(failure);
        }
        if std::mem::take(&mut self.counters.is_delivery_pending) {
            self.counters.picked_count += 1;
        }
    }

    fn set_outcome(&mut self, outcome: Outcome, reason_code: Option<&'static str>) {
        if let Some(attempt) = &mut self.counters.last_attempt {
            attempt.outcome = Some(outcome);
            attempt.reason_code = reason_code.map(Into::into);
        }
    }

    fn add_failed_attempt(&mut self, failure: FailedAttempt) {
        self.station.failed_attempts.push(failure);
        if self.station.failed_attempts.len() <= MAX_FAILED_ATTEMPT_COUNT {
            self.watchdog.reset();
        }
    }

    /// A status in which only the harvest's fields are set.
    pub fn get_partial_status(&self, now: Duration) -> Status {
        let counters = &self.counters;
        let attempt = self.tracks.attempt.as_ref();
        Status {
            picked_count: counters.picked_count,
            station_picked_count: counters.picked_count - counters.picked_count_before_station,
            station_count: counters.station_count,
            attempt_count: counters.attempt_count,
            target: attempt.map(|attempt| self.station.fruit_numbers.get_number(attempt.track_id)),
            target_position_mm: attempt
                .map(|attempt| sample_target_position(&attempt.target_tracker, now)),
            attempt: counters.last_attempt.clone(),
            skipped: self.tracks.skipped.clone(),
            ..Status::default()
        }
    }
}

fn sample_target_position(tracker: &TargetTracker, now: Duration) -> [f64; 3] {
    let period_index = now.div_duration_f64(TARGET_PUBLISH_PERIOD).floor();
    let midpoint = TARGET_PUBLISH_PERIOD.mul_f64(period_index + 0.5);
    let centre = tracker.predict_centre(midpoint);
    centre.map(|value_mm| (value_mm * TARGET_STEPS_PER_MM).round() / TARGET_STEPS_PER_MM).into()
}
