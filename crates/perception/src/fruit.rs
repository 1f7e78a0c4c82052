//! The estimate of one fruit: its body, its branch, and whether it may be picked.

use std::sync::Arc;

use geometry::{Point, Spheroid, Vector};
use ripeness::ColorClass;

use crate::branch_edge::BranchEdge;
use crate::ripeness_verdict::Ripeness;
use crate::skip_reason::SkipReason;

/// A fruit that oscillates with a smaller amplitude needs no timed approach.
const MIN_SWAY_AMPLITUDE_MM: f64 = 6.0;

/// What the planner needs of a fruit that may be picked.
#[derive(Clone, Copy, Debug)]
pub struct PickTarget {
    /// The edge of the rib that the fruit is attached to.
    pub edge: BranchEdge,
    /// Another view would add little.
    pub is_well_observed: bool,
    /// An approach must keep the blade's plane this far from the fitted body.
    pub min_blade_clearance_mm: f64,
}

/// The extent of the parts of a fruit that bend unharmed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SoftParts {
    /// From the skin.
    pub bracts_mm: f64,
    /// From the tip.
    pub flower_mm: f64,
}

/// The estimate of one fruit.
#[derive(Clone, Debug)]
pub struct Fruit {
    /// Constant from frame to frame and from pick to pick.
    pub id: usize,
    /// Its box in the last frame that showed it.
    pub bbox: [f32; 4],
    /// The fitted body, without bracts or flower.
    pub body: Spheroid,
    pub(crate) soft_parts: SoftParts,
    /// The observed skin's area over that of the body's cross-section.
    pub coverage: f64,
    /// `coverage` is sufficient to confirm that the track is a fruit.
    pub is_confirmed: bool,
    /// `body` can replace its points in collision checks: it is well covered, and attached to a
    /// branch. Anything else may be a glove, of which no part bends.
    pub is_fitted: bool,
    /// The detector's votes and the skin's colour.
    pub ripeness: Ripeness,
    /// The edge of its rib, if the association is unambiguous.
    pub edge: Option<BranchEdge>,
    /// Points on its branch.
    pub branch: Arc<[Point]>,
    /// The amplitude of its sway.
    pub sway_amplitude_mm: f64,
    /// The time over which the sway was observed.
    pub observed_s: f64,
    /// What the planner needs to pick it, or why it is skipped.
    pub verdict: Result<PickTarget, SkipReason>,
}

impl Fruit {
    /// Whether its approach must be timed to the sway.
    pub fn is_swaying(&self) -> bool {
        self.sway_amplitude_mm > MIN_SWAY_AMPLITUDE_MM
    }

    /// The body's diameter.
    pub fn width_mm(&self) -> f64 {
        2.0 * self.body.radius_mm
    }

    /// The angle between its axis and the direction toward the robot.
    pub fn compute_facing_angle_deg(&self) -> f64 {
        self.body.axis.angle(&-Vector::x()).to_degrees()
    }

    pub(crate) fn translated(&self, offset: Vector) -> Self {
        Self {
            body: Spheroid { centre: self.body.centre + offset, ..self.body },
            edge: self.edge.map(|edge| edge.translated(offset)),
            branch: self.branch.iter().map(|point| point + offset).collect(),
            verdict: self
                .verdict
                .map(|target| PickTarget { edge: target.edge.translated(offset), ..target }),
            ..*self
        }
    }

    /// Whether `point` is within `margin_mm` of its skin or bracts, or by its colour is on its flower.
    pub(crate) fn contains_point(
        &self,
        point: &Point,
        color_class: ColorClass,
        margin_mm: f64,
    ) -> bool {
        let SoftParts { bracts_mm, flower_mm } = self.soft_parts;
        let tip = self.body.centre + self.body.axis * self.body.half_length_mm;
        let tip_distance_mm = (point - tip).norm() - margin_mm;
        // The first test is a cheap bound on the second.
        tip_distance_mm < 3.0 * self.body.half_length_mm + flower_mm
            && (self.body.signed_distance(point) - margin_mm < bracts_mm
                || (color_class == ColorClass::YellowBrown && tip_distance_mm < flower_mm))
    }
}
