//! Tracks the fruit of one attempt during the approach, and its branch once the cup occludes the fruit.

use std::time::Duration;

use geometry::{Point, Spheroid, Vector};

use crate::posed_depth_image::PosedDepthImage;
use crate::presence::{Presence, detect_presence};
use crate::sway_estimator::SwayEstimator;
use crate::template_matching::{MatchResult, Template};

/// The template search extends this far beyond the expected sway.
const SEARCH_MARGIN_MM: f64 = 10.0;
/// A match contradicts the plan if it is further from the planned equilibrium than this distance plus
/// this multiple of the sway amplitude.
const MAX_DEVIATION_MM: f64 = 7.0;
const DEVIATION_SWAY_FACTOR: f64 = 1.8;
/// The target is lost after this many contradicting frames, since one may be noise.
const MAX_MISMATCH_COUNT: u8 = 2;
/// A match confirms the plan for this long. That covers the slowest arm's creep, during which the target
/// is below the camera's minimum range.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(6);

/// Checks each depth frame of an approach against the plan, and refines the sway estimate.
#[derive(Clone, Debug, Default)]
pub struct TargetTracker {
    /// `centre` and `template` are at the track's first frame, which is the origin of all offsets.
    pub(crate) centre: Point,
    pub(crate) template: Template,
    pub(crate) sway: SwayEstimator,
    /// The offset and the amplitude that the plan assumes.
    pub(crate) equilibrium: Vector,
    pub(crate) sway_amplitude_mm: f64,
    pub(crate) mismatch_count: u8,
    /// Frames that showed the fruit absent, since the last that showed its skin.
    pub(crate) absence_count: u8,
    pub(crate) confirmed_at: Option<Duration>,
    /// The fitted body, at `centre`.
    pub(crate) body: Option<Spheroid>,
    /// Exposure time of the latest depth frame that showed the fruit itself, not only its branch.
    pub(crate) fruit_seen_at: Option<Duration>,
}

impl TargetTracker {
    /// For tests of the state machine: a fruit at `centre` that is confirmed at `timestamp` and stays visible.
    pub fn stationary(timestamp: Duration, centre: Point) -> Self {
        let fruit_seen_at = Some(Duration::MAX);
        Self { centre, confirmed_at: Some(timestamp), fruit_seen_at, ..Self::default() }
    }

    /// Processes one frame. Without `is_pose_accurate` it can confirm the plan, but neither contradicts it
    /// nor updates the sway.
    pub fn integrate(&mut self, depth_image: &PosedDepthImage, is_pose_accurate: bool) {
        let range_mm = self.sway_amplitude_mm * DEVIATION_SWAY_FACTOR + SEARCH_MARGIN_MM;
        let match_result = self.template.find_match(depth_image, &self.equilibrium, range_mm);
        match self.classify_presence(depth_image, &match_result) {
            Presence::Present => {
                self.absence_count = 0;
                self.fruit_seen_at = Some(depth_image.exposed_at);
            }
            Presence::Absent if is_pose_accurate => {
                self.absence_count += 1;
                self.fruit_seen_at = None;
            }
            Presence::Absent | Presence::Unknown => {}
        }
        match match_result {
            MatchResult::Absent | MatchResult::Occluded => {}
            MatchResult::Matched { offset, .. } if !self.is_plausible(&offset) => {
                self.mismatch_count += u8::from(is_pose_accurate)
            }
            MatchResult::Matched { offset, weight, .. } => {
                self.mismatch_count = 0;
                self.confirmed_at = Some(depth_image.exposed_at);
                if is_pose_accurate {
                    self.sway.add_sample(depth_image.exposed_at, offset, weight);
                    self.sway.fit();
                }
            }
        }
        self.mismatch_count = self.mismatch_count.min(MAX_MISMATCH_COUNT);
        self.absence_count = self.absence_count.min(MAX_MISMATCH_COUNT);
    }

    /// Whether the branch's sway explains a measured `offset`.
    fn is_plausible(&self, offset: &Vector) -> bool {
        (offset - self.equilibrium).norm()
            <= MAX_DEVIATION_MM + DEVIATION_SWAY_FACTOR * self.sway_amplitude_mm
    }

    /// The template covers only the skin that the scan saw, which the cup may hide during the
    /// approach. The fitted body is then tested instead, at the branch's measured offset.
    fn classify_presence(
        &self,
        depth_image: &PosedDepthImage,
        match_result: &MatchResult,
    ) -> Presence {
        let detect_at = |offset: Vector| {
            self.body.map_or(Presence::Unknown, |body| {
                detect_presence(depth_image, &Spheroid { centre: body.centre + offset, ..body })
            })
        };
        match *match_result {
            MatchResult::Absent => Presence::Absent,
            MatchResult::Matched { offset, .. } if !self.is_plausible(&offset) => Presence::Unknown,
            MatchResult::Matched { shows_skin: true, .. } => Presence::Present,
            MatchResult::Matched { offset, .. } => detect_at(offset),
            // A predicted offset can be wrong, so it can confirm the fruit but not refute it.
            MatchResult::Occluded => {
                match detect_at(self.sway.predict_at(depth_image.exposed_at)) {
                    Presence::Present => Presence::Present,
                    Presence::Absent | Presence::Unknown => Presence::Unknown,
                }
            }
        }
    }

    /// The predicted position of the fruit's centre at `timestamp`.
    pub fn predict_centre(&self, timestamp: Duration) -> Point {
        self.centre + self.sway.predict_at(timestamp)
    }

    /// The position of the fruit's centre that the plan assumes.
    pub fn equilibrium_centre(&self) -> Point {
        self.centre + self.equilibrium
    }

    /// The predicted displacement from that position at `timestamp`.
    pub fn predict_displacement(&self, timestamp: Duration) -> Vector {
        self.sway.predict_at(timestamp) - self.equilibrium
    }

    /// Whether `MAX_MISMATCH_COUNT` frames have shown the fruit absent or displaced.
    pub fn is_lost(&self) -> bool {
        self.mismatch_count + self.absence_count >= MAX_MISMATCH_COUNT
    }

    /// Whether a depth frame has shown free space at the fruit's position, and none has shown the fruit since.
    pub fn is_fruit_missing(&self) -> bool {
        self.absence_count > 0
    }

    /// Whether a depth frame exposed at or after `timestamp` has shown the fruit itself, and no later
    /// one has shown it missing.
    pub fn has_seen_fruit_since(&self, timestamp: Duration) -> bool {
        self.fruit_seen_at.is_some_and(|seen_at| seen_at >= timestamp)
    }

    /// Whether the fruit or its branch has matched the plan within `CONFIRMATION_TIMEOUT`.
    pub fn is_confirmed(&self, now: Duration) -> bool {
        !self.is_lost()
            && self
                .confirmed_at
                .is_some_and(|timestamp| now.saturating_sub(timestamp) < CONFIRMATION_TIMEOUT)
    }
}
