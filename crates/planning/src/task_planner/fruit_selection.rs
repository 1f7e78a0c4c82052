//! Orders the fruit greedily by detour time, and plans a pick of the first feasible one.

use geometry::Joints;
use perception::{Fruit, SkipReason};
use rayon::prelude::*;

use super::retry_policy::RetryHistory;
use super::{PlannedAttempt, RejectedFruit, TaskPlanner};
use crate::{ApproachCandidate, CollisionChecker};

/// A swaying fruit must be observed for this long to estimate its equilibrium.
const MIN_SWAY_OBSERVATION_S: f64 = 2.2;
/// Added to the uncertainty of a branch's edge after the cup has made contact too early.
const EARLY_CONTACT_UNCERTAINTY_MM: f64 = 10.0;
/// The weight of a pick's risk in the order. Later views and picked neighbors may lower that risk.
const RISK_WEIGHT: f64 = 0.5;

/// A fruit with at least one approach candidate.
struct ReachableFruit<'a> {
    fruit: &'a Fruit,
    /// By increasing cost.
    candidates: Vec<ApproachCandidate>,
}

impl ReachableFruit<'_> {
    fn select_best_candidate(&self) -> &ApproachCandidate {
        &self.candidates[0]
    }
}

impl<'scene> TaskPlanner<'_, 'scene> {
    /// Plans the pick with the lowest ordering cost that is collision-free. Appends the fruit that
    /// failed on the way to `rejected`.
    pub(super) fn plan_next_pick(
        &self,
        checker: &CollisionChecker,
        rejected: &mut Vec<RejectedFruit<'scene>>,
    ) -> Option<PlannedAttempt> {
        let all_fruit = &self.estimate.scene.fruit;
        let results: Vec<_> =
            all_fruit.par_iter().map(|fruit| self.find_candidates(fruit)).collect();
        let mut reachable = Vec::new();
        for (fruit, result) in all_fruit.iter().zip(results) {
            match result {
                Ok(candidates) => reachable.push(ReachableFruit { fruit, candidates }),
                Err(reason) => rejected.push(RejectedFruit { fruit, failure: reason.into() }),
            }
        }
        let compare_from = |start: &Joints, first: &ReachableFruit, second: &ReachableFruit| {
            let first_cost_s = self.compute_ordering_cost_s(start, first.select_best_candidate());
            let second_cost_s = self.compute_ordering_cost_s(start, second.select_best_candidate());
            first_cost_s.total_cmp(&second_cost_s)
        };
        reachable.sort_by(|first, second| compare_from(&self.start_joints, first, second));

        for (index, current) in reachable.iter().enumerate() {
            // The release pose is optimized for the transit to the fruit that is likely to follow.
            let exit = &current.select_best_candidate().entry;
            let next_entry = reachable[index + 1..]
                .iter()
                .min_by(|first, second| compare_from(exit, first, second))
                .map(|next| &next.select_best_candidate().entry);
            let fruit = current.fruit;
            let can_observe = self.has_view_budget(fruit);
            match checker.plan_pick(
                &current.candidates,
                &self.start_joints,
                next_entry,
                can_observe,
            ) {
                Ok(plan) => {
                    return Some(PlannedAttempt {
                        track_id: fruit.id,
                        bbox: fruit.bbox,
                        width_mm: fruit.width_mm(),
                        plan,
                        target_tracker: self
                            .estimate
                            .create_target_tracker(fruit)
                            .unwrap_or_default(),
                    });
                }
                Err(failure) => rejected.push(RejectedFruit { fruit, failure }),
            }
        }
        None
    }

    /// The time to reach `candidate` from `start`, relative to the time from the survey pose, plus
    /// the weighted risk.
    fn compute_ordering_cost_s(&self, start: &Joints, candidate: &ApproachCandidate) -> f64 {
        let planner = self.motion_planner;
        let from_start_s = planner.estimate_move_time_s(start, &candidate.entry);
        let from_survey_s = planner.estimate_move_time_s(&planner.poses.survey, &candidate.entry);
        from_start_s - from_survey_s + RISK_WEIGHT * candidate.approach.risk_s
    }

    /// The approach candidates for `fruit` by increasing cost, or the reason to skip it for now.
    fn find_candidates(&self, fruit: &Fruit) -> Result<Vec<ApproachCandidate>, SkipReason> {
        let history = RetryHistory::for_body(self.failed_attempts, &fruit.body);
        history.check_retry_allowed()?;
        let mut target = fruit.verdict?;
        if history.has_early_contact() {
            target.edge = target.edge.with_added_uncertainty(EARLY_CONTACT_UNCERTAINTY_MM);
        }
        if fruit.sway_amplitude_mm > self.picking.max_sway_mm {
            return Err(SkipReason::ExcessiveSway);
        }
        let is_equilibrium_known =
            !fruit.is_swaying() || fruit.observed_s >= MIN_SWAY_OBSERVATION_S;
        let is_well_observed = target.is_well_observed && is_equilibrium_known;
        if !is_well_observed && self.has_refinement_view_budget(fruit) {
            return Err(SkipReason::InsufficientCoverage);
        }
        let last_failure = history.find_last_counted_failure();
        let failed_direction = last_failure.map(|attempt| attempt.direction);
        self.motion_planner
            .rank_candidates(
                &self.estimate.scene,
                (fruit, &target),
                &self.start_joints,
                failed_direction,
            )
            .map_err(|reason| last_failure.map_or(reason, |attempt| attempt.reason))
    }
}
