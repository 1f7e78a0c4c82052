//! Obstacles that one frame suggests without measuring their surface: wires, and detections with no depth.

use std::sync::Arc;

use geometry::Point;

use crate::observation::Observation;

/// An observation supports a hypothesis if one of its own has a point within this of the centre.
const SUPPORT_RADIUS_MM: f64 = 22.0;
/// The fraction of the observations that could detect a hypothesis which must support it. A hypothesis
/// that no other observation could detect is therefore confirmed.
const MIN_SUPPORT_FRACTION: f64 = 0.25;

/// A possible obstacle.
#[derive(Clone, Debug)]
pub struct ObstacleHypothesis {
    /// The position at which it was observed.
    pub center: Point,
    /// Samples of the whole volume that it may occupy.
    pub points: Vec<Point>,
}

/// The points of each hypothesis of `source` that enough of `observations` support. `get_hypotheses`
/// selects one kind of hypothesis, and `can_detect` tells whether an observation would show one at a point.
pub fn filter_by_consensus<'a>(
    source: &'a Observation,
    observations: &'a [Arc<Observation>],
    get_hypotheses: impl Fn(&'a Observation) -> &'a [ObstacleHypothesis] + Copy,
    can_detect: impl Fn(&Observation, &Point) -> bool + Copy,
) -> impl Iterator<Item = Point> {
    let is_confirmed = move |hypothesis: &&ObstacleHypothesis| {
        let center = &hypothesis.center;
        let is_supporting = |observation: &&'a Arc<Observation>| {
            let mut points = get_hypotheses(observation).iter().flat_map(|other| &other.points);
            points.any(|point| {
                (point - center).norm_squared() < SUPPORT_RADIUS_MM * SUPPORT_RADIUS_MM
            })
        };
        let support_count = observations.iter().filter(is_supporting).count();
        let eligible_count =
            observations.iter().filter(|observation| can_detect(observation, center)).count();
        support_count as f64 >= MIN_SUPPORT_FRACTION * eligible_count as f64
    };
    let confirmed = get_hypotheses(source).iter().filter(is_confirmed);
    confirmed.flat_map(|hypothesis| hypothesis.points.iter().copied())
}
