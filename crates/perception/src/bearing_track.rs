//! Tracks of detections that have a direction and no position, so that they are reported once each.

use std::time::Duration;

use geometry::Point;
use ripeness::{Bracts, SkinArea};

use crate::detection::Detection2d;
use crate::ripeness_verdict::{ClassVotes, Ripeness};
use crate::skip_reason::SkipReason;

/// A fruit's true range is tested at these multiples of the range that its apparent size suggests.
const RANGE_FACTORS: [f64; 5] = [0.6, 0.8, 1.0, 1.2, 1.5];

/// The cone from the camera through one box.
#[derive(Clone, Copy, Debug)]
pub struct Bearing {
    pub origin: Point,
    /// On the cone's axis, where a body of `radius_mm` would fill it.
    pub nominal_center: Point,
    pub radius_mm: f64,
    pub exposed_at: Duration,
}

impl Bearing {
    /// The angle from the axis to `center`, over the sum of the cone's half angle and that of a sphere
    /// of `radius_mm` there. The two intersect if this is below 1.
    pub fn measure_separation(&self, center: &Point, radius_mm: f64) -> f64 {
        let axis = self.nominal_center - self.origin;
        let ray = center - self.origin;
        axis.angle(&ray) / ((self.radius_mm / axis.norm()).atan() + (radius_mm / ray.norm()).atan())
    }

    /// The minimum separation of a plausible position on `other`'s axis.
    pub fn measure_separation_from(&self, other: &Self) -> f64 {
        let centers = RANGE_FACTORS.map(|factor| other.origin.lerp(&other.nominal_center, factor));
        centers
            .iter()
            .map(|center| self.measure_separation(center, other.radius_mm))
            .fold(f64::INFINITY, f64::min)
    }
}

#[derive(Clone, Debug)]
pub struct BearingTrack {
    pub id: usize,
    /// These four are of its last detection.
    pub bearing: Bearing,
    pub bbox: [f32; 4],
    pub core_depth_fraction: f64,
    pub reason: SkipReason,
    votes: ClassVotes,
    skin: SkinArea,
}

impl BearingTrack {
    /// A track of one detection, which has no `id` yet.
    pub fn new(
        image: &Detection2d,
        bearing: Bearing,
        core_depth_fraction: f64,
        reason: SkipReason,
    ) -> Self {
        let mut votes = ClassVotes::default();
        votes.add(image.vote);
        Self {
            id: 0,
            bearing,
            bbox: image.bbox,
            core_depth_fraction,
            reason,
            votes,
            skin: image.skin,
        }
    }

    pub fn with_id(self, id: usize) -> Self {
        Self { id, ..self }
    }

    /// Continues this track with `next`, a track of one later detection.
    pub fn extend(&mut self, mut next: Self) {
        next.votes.merge(&self.votes);
        next.skin += self.skin;
        *self = Self { id: self.id, ..next };
    }

    pub fn ripeness(&self) -> Ripeness {
        Ripeness {
            votes: self.votes,
            color_fraction: self.skin.compute_ripe_fraction(Bracts::Included),
        }
    }
}
