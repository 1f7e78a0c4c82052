//! Selects the cheapest feasible candidate by branch and bound, and plans its approach and retreat.

use geometry::{Joints, Point};
use perception::SkipReason;
use safety::ContactZone;

use crate::route::{Route, RouteDirection};
use crate::{ApproachCandidate, CollisionChecker, Path, RetreatPath, Trajectory};

/// The time that one more viewpoint costs. Once a candidate lacks only a view, the search ignores those
/// that are slower by more than this.
const VIEWPOINT_COST_S: f64 = 2.6;
/// A candidate's planned time may be this much below its estimate.
const ESTIMATE_TOLERANCE_S: f64 = 0.3;
/// The largest excess of planned over estimated time that is assumed for the remaining candidates.
const MAX_EXPECTED_EXCESS_S: f64 = 2.0 * ESTIMATE_TOLERANCE_S;
/// Candidates of similar cost are mostly similar, so the n-th that is checked has the rank n + n² / this.
const RANK_STRIDE_DIVISOR: usize = 16;
/// A retreat's insertion must end within this of the approach's insertion.
const SAME_END_TOLERANCE_DEG: f64 = 1e-3;

/// Three parts of the insertion line, which all extend to its end.
#[derive(Clone, Copy, Debug)]
pub struct InsertionZones {
    /// From the end of the transit's blend.
    pub insertion: ContactZone,
    /// From where the tool moves at creep speed.
    pub creep: ContactZone,
    /// From where a blade permit may be requested.
    pub firing: ContactZone,
}

/// The motion of one pick, checked for collisions.
#[derive(Clone, Debug)]
pub struct PickPlan {
    /// The transit and the insertion. It ends at the start of `final_approach`, if there is one.
    pub approach: Trajectory,
    /// The zones on the insertion line.
    pub zones: InsertionZones,
    /// The time from the start of `approach` until the rim passes the fruit's centre.
    pub entry_time_s: f64,
    /// The displacement from equilibrium that the fruit may have at `entry_time_s`.
    pub radial_clearance_mm: f64,
    /// The creep, if the branch sways and it must be timed.
    pub final_approach: Option<TimedFinalApproach>,
    /// The paths back to the survey pose.
    pub retreat_path: RetreatPath,
}

/// A creep from rest, which is started so that the branch sways toward the rim at contact.
#[derive(Clone, Debug)]
pub struct TimedFinalApproach {
    /// The motion.
    pub creep: Trajectory,
    /// The time from its start until the rim reaches the branch's equilibrium position.
    pub contact_time_s: f64,
}

/// Why no pick was planned.
#[derive(Clone, Debug)]
pub struct PlanningFailure {
    /// The cause.
    pub reason: SkipReason,
    /// For [`SkipReason::PathUnobserved`], the unobserved points on the best route.
    pub unobserved_points: Vec<Point>,
}

impl From<SkipReason> for PlanningFailure {
    fn from(reason: SkipReason) -> Self {
        Self { reason, unobserved_points: Vec::new() }
    }
}

impl CollisionChecker<'_> {
    /// Plans the fastest feasible pick among `candidates`, which are sorted by cost. The retreat is
    /// optimised for continuing to `next_entry`. With `can_observe`, a candidate that needs another view
    /// is preferred to a much slower one that does not.
    pub fn plan_pick(
        &self,
        candidates: &[ApproachCandidate],
        start: &Joints,
        next_entry: Option<&Joints>,
        can_observe: bool,
    ) -> Result<PickPlan, PlanningFailure> {
        let (candidate, route) = self.select_route(candidates, start, can_observe)?;
        let zones = InsertionZones {
            insertion: route.create_zone_from(route.start_mm),
            creep: route.create_zone_from(route.approach.creep_mm),
            firing: route.create_zone_from(route.approach.permit_mm),
        };
        // An insertion has one waypoint for each millimetre, and the fruit's centre is at position 0.
        let entry_index = route.transit.waypoints().len() + (-route.start_mm).max(0.0) as usize;
        let mut plan = PickPlan {
            zones,
            entry_time_s: route.trajectory.get_waypoint_time_s(entry_index),
            radial_clearance_mm: route.approach.radial_clearance_mm,
            final_approach: None,
            retreat_path: self.plan_retreat(candidate, &route, start, next_entry),
            approach: route.trajectory.clone(),
        };
        if route.approach.is_swaying
            && let Some((approach, final_approach)) = self.split_at_creep(&route, &zones.creep)
        {
            plan.approach = approach;
            plan.final_approach = Some(final_approach);
        }
        Ok(plan)
    }

    fn select_route<'c>(
        &self,
        candidates: &'c [ApproachCandidate],
        start: &Joints,
        can_observe: bool,
    ) -> Result<(&'c ApproachCandidate, Route), PlanningFailure> {
        let mut best = Err(PlanningFailure::from(SkipReason::NoClearance));
        let mut cost_bound_s = f64::INFINITY;
        // The last route's planned time minus its estimate, which ignores acceleration and blending.
        let mut expected_excess_s = 0.0;
        let sampled = (0..)
            .map(|index: usize| index + index * index / RANK_STRIDE_DIVISOR)
            .map_while(|rank| candidates.get(rank))
            .filter(|candidate| self.is_insertion_pose_collision_free(&candidate.seat));
        for candidate in sampled {
            if candidate.cost_s + expected_excess_s - ESTIMATE_TOLERANCE_S >= cost_bound_s {
                break;
            }
            let Some((route, unobserved_points)) =
                self.find_route(candidate, start, RouteDirection::Approach)
            else {
                continue;
            };
            let cost_s = candidate.cost_s + route.time_to_seat_s() - candidate.approach_time_s;
            expected_excess_s = (cost_s - candidate.cost_s).min(MAX_EXPECTED_EXCESS_S);
            if cost_s >= cost_bound_s {
                continue;
            }
            if unobserved_points.is_empty() {
                cost_bound_s = cost_s;
                best = Ok((candidate, route));
            } else if best.as_ref().is_err_and(|failure| failure.reason == SkipReason::NoClearance)
            {
                if can_observe {
                    cost_bound_s = cost_s + VIEWPOINT_COST_S;
                }
                best =
                    Err(PlanningFailure { reason: SkipReason::PathUnobserved, unobserved_points });
            }
        }
        best
    }

    /// Splits `route` into two trajectories that meet at rest, just before `creep_zone`.
    fn split_at_creep(
        &self,
        route: &Route,
        creep_zone: &ContactZone,
    ) -> Option<(Trajectory, TimedFinalApproach)> {
        let path = route.trajectory.path();
        // One waypoint for each millimetre, one for the zone's start, and one for the truncated fraction.
        let creep_waypoint_count = creep_zone.length_mm as usize + 2;
        let (to_creep, creep) =
            path.split_at(path.waypoints().len().checked_sub(creep_waypoint_count)?)?;
        let approach = self.planner.plan_toward_contact(to_creep, creep_zone);
        let creep = self.planner.plan_toward_contact(creep, creep_zone);
        let contact_index = (route.approach.contact_mm - route.approach.creep_mm) as usize;
        let contact_time_s = creep.get_waypoint_time_s(contact_index);
        Some((approach, TimedFinalApproach { creep, contact_time_s }))
    }

    /// Withdraws along the line and moves to a release pose, if that is collision-free and observed.
    /// Otherwise reverses the approach.
    fn plan_retreat(
        &self,
        candidate: &ApproachCandidate,
        route: &Route,
        start: &Joints,
        next_entry: Option<&Joints>,
    ) -> RetreatPath {
        let survey_pose = &self.planner.poses.survey;
        let mut release_poses = [next_entry, None, Some(survey_pose)]
            .into_iter()
            .filter_map(|next| self.planner.optimize_release_pose(&candidate.entry, next))
            .chain([*survey_pose]);
        let through_release_pose = release_poses.find_map(|release_pose| {
            let to_survey = Path::between(&release_pose, survey_pose);
            if !self.is_path_valid(&to_survey) {
                return None;
            }
            let (retreat, unobserved_points) =
                self.find_route(candidate, &release_pose, route.compute_retreat_direction())?;
            // The withdrawal must cover the whole creep, since contact may stop the tool anywhere in it.
            let end_gap_deg = retreat.insertion.end().compute_distance_deg(&route.insertion.end());
            (unobserved_points.is_empty() && end_gap_deg < SAME_END_TOLERANCE_DEG)
                .then_some((retreat, to_survey))
        });

        let start_to_survey = Path::between(start, survey_pose);
        let Some((retreat, to_survey)) = through_release_pose else {
            return RetreatPath {
                withdrawal: Some(route.insertion.reversed()),
                return_paths: vec![route.transit.reversed(), start_to_survey],
                is_unverified: false,
            };
        };
        // An approach that is interrupted before the withdrawal's end retraces its own transit.
        let transit = route
            .trajectory
            .path()
            .truncate_at(&retreat.insertion.waypoints()[0], route.transit.waypoints().len());
        RetreatPath {
            withdrawal: Some(retreat.insertion.reversed()),
            return_paths: vec![
                retreat.transit.reversed(),
                to_survey,
                transit.reversed(),
                start_to_survey,
            ],
            is_unverified: false,
        }
    }
}
