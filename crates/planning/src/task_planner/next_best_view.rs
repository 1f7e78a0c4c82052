//! Viewpoint planning: the fixed scan first, then next-best views for the fruit that was rejected.
//!
//! A next-best view is selected from a grid of poses around the survey pose. Each pose is scored in
//! seconds: its move time minus the estimated gain for each rejected fruit.

use std::time::Duration;

use geometry::{CollisionModel, Joints, Mount, Point, Vector};
use perception::{Fruit, PosedDepthImage, SkipReason, can_detect_wire};

use super::{RejectedFruit, TaskPlanner, ViewPlan};
use crate::{CollisionChecker, Path};

/// The number of extra views of a fruit after which it is picked with the estimate as it is.
const MAX_REFINEMENT_VIEW_COUNT: usize = 1;
/// The number of extra views of a fruit after which it is skipped.
const MAX_VIEW_COUNT_PER_FRUIT: usize = 4;
/// The dwell that measures a sway period. A fixed camera always dwells, to average its noisier depth.
const DWELL_TIME: Duration = Duration::from_millis(2400);
/// Only this many of the best viewpoints are checked for collisions.
const MAX_CHECKED_VIEWPOINT_COUNT: usize = 30;
/// The weight of the move back to the survey pose, which approximates the later move to the fruit.
const RETURN_TIME_WEIGHT: f64 = 0.5;

/// The gain of a view that has the fruit in its frustum, and the further gain for a new direction.
const FRUIT_VIEW_GAIN_S: f64 = 1.0;
const NOVELTY_GAIN_S: f64 = 1.2;
/// A view direction has full novelty at this angle from every earlier direction.
const FULL_NOVELTY_ANGLE_RAD: f64 = 0.3;
/// Offsets from a fruit's centre that must be in the frustum: both sides, the branch, and below.
const FRUIT_EXTENT_OFFSETS_MM: [Vector; 4] = [
    Vector::new(0.0, 45.0, 0.0),
    Vector::new(0.0, -45.0, 0.0),
    Vector::new(40.0, 0.0, 90.0),
    Vector::new(0.0, 0.0, -55.0),
];

/// The gain of a view that covers the fraction `f` of a path's unobserved points is
/// `PATH_VIEW_GAIN_S * (PARTIAL_COVERAGE_WEIGHT * f + f^FULL_COVERAGE_EXPONENT)`. The high exponent
/// favors full coverage, since a single unobserved point blocks the path.
const PATH_VIEW_GAIN_S: f64 = 1.5;
const PARTIAL_COVERAGE_WEIGHT: f64 = 0.5;
const FULL_COVERAGE_EXPONENT: i32 = 16;
/// A view that covers a smaller fraction has no gain.
const MIN_COVERED_FRACTION: f64 = 0.5;
/// An occluded point counts as covered only from a direction with more than this novelty.
const MIN_UNOCCLUDING_NOVELTY: f64 = 0.5;
/// A path's unobserved points are subsampled to at most this many.
const MAX_PATH_SAMPLE_COUNT: usize = 40;
/// Depth frames during the move count too. They are represented by the pose at this fraction of the
/// move before its end.
const EN_ROUTE_FRACTION: f64 = 0.3;

/// The grid of viewpoints, as offsets from the survey pose. J1 pans, J2 retracts and J3 lifts.
const PAN_OFFSETS_DEG: [f64; 11] =
    [-40.0, -32.0, -24.0, -16.0, -8.0, 0.0, 8.0, 16.0, 24.0, 32.0, 40.0];
const RETRACT_OFFSETS_DEG: [f64; 2] = [-13.0, 0.0];
const LIFT_OFFSETS_DEG: [f64; 5] = [-15.0, -3.0, 9.0, 21.0, 33.0];
/// The tool's tilt, after J5 has compensated for J2 and J3.
const TILT_OFFSETS_DEG: [f64; 7] = [-40.0, -30.0, -20.0, -10.0, 0.0, 10.0, 20.0];
/// Each pair rolls the camera, so that its stereo baseline is not parallel to a horizontal wire.
const ROLL_OFFSETS: [RollOffset; 4] = [
    RollOffset { j4_deg: 8.0, j6_deg: 17.0 },
    RollOffset { j4_deg: -8.0, j6_deg: -17.0 },
    RollOffset { j4_deg: 40.0, j6_deg: -12.0 },
    RollOffset { j4_deg: -40.0, j6_deg: 12.0 },
];

struct RollOffset {
    j4_deg: f64,
    j6_deg: f64,
}

/// What a view must show for one fruit: the unobserved points of its path, or else the fruit.
struct ViewGoal {
    track_id: usize,
    centre: ViewTarget,
    unobserved_points: Vec<ViewTarget>,
}

/// A point to observe.
struct ViewTarget {
    position: Point,
    /// Unit vectors toward the keyframes' cameras whose view of `position` was insufficient.
    previous_directions: Vec<Vector>,
}

impl ViewTarget {
    /// From 0, if the camera of `robot` repeats a previous direction, to 1.
    fn compute_novelty(&self, robot: &CollisionModel) -> f64 {
        let direction = (robot.camera.origin() - self.position).normalize();
        let angles_rad =
            self.previous_directions.iter().map(|previous| (previous - direction).norm());
        angles_rad.fold(FULL_NOVELTY_ANGLE_RAD, f64::min) / FULL_NOVELTY_ANGLE_RAD
    }
}

struct ScoredViewpoint {
    pose: Joints,
    /// The move time minus the gains.
    cost_s: f64,
    /// The tracks for which the view has a gain.
    target_ids: Vec<usize>,
}

impl TaskPlanner<'_, '_> {
    /// Plans the rest of the scan as one sweep. If frames in motion have no accurate pose, or the sweep
    /// is blocked, plans a move to the next reachable scan pose. With a fixed camera, the scan
    /// uncovers the space behind the arm.
    pub(super) fn plan_remaining_scan(&self, checker: &CollisionChecker) -> Option<ViewPlan> {
        let planner = self.motion_planner;
        let scan_poses = &planner.poses.scan;
        let first_index = self.view_history.scanned_pose_count();
        if !self.view_history.is_scanning() || first_index >= scan_poses.len() {
            return None;
        }
        let can_sweep = planner.speed_limits.is_pose_accurate_in_motion();
        let sweep = can_sweep.then(|| {
            (Path::through(&self.start_joints, &scan_poses[first_index..]), scan_poses.len())
        });
        let single_moves = (first_index..scan_poses.len())
            .map(|index| (Path::between(&self.start_joints, &scan_poses[index]), index + 1));
        let (path, scanned_pose_count) =
            sweep.into_iter().chain(single_moves).find(|(path, _)| checker.is_path_valid(path))?;
        Some(ViewPlan {
            trajectory: Some(planner.plan_at_full_speed(path)),
            is_sweep: can_sweep && scanned_pose_count > first_index + 1,
            scanned_pose_count,
            ..ViewPlan::default()
        })
    }

    /// Whether another view may be spent on `fruit` before it is skipped.
    pub(super) fn has_view_budget(&self, fruit: &Fruit) -> bool {
        let max_view_count = match self.motion_planner.robot.camera.kind {
            Mount::Wrist => MAX_VIEW_COUNT_PER_FRUIT,
            // Further views from the same viewpoint add nothing.
            Mount::Fixed => MAX_REFINEMENT_VIEW_COUNT,
        };
        self.view_history.extra_view_count() < self.motion_planner.poses.max_extra_viewpoints
            && self.view_history.count_views_of(fruit.id) < max_view_count
    }

    /// Whether another view may be spent on refining the estimate of `fruit`.
    pub(super) fn has_refinement_view_budget(&self, fruit: &Fruit) -> bool {
        self.has_view_budget(fruit)
            && self.view_history.count_views_of(fruit.id) < MAX_REFINEMENT_VIEW_COUNT
    }

    fn can_benefit_from_view(&self, rejected: &RejectedFruit) -> bool {
        match rejected.failure.reason {
            SkipReason::InsufficientCoverage
            | SkipReason::NoBranch
            | SkipReason::PathUnobserved => self.has_view_budget(rejected.fruit),
            SkipReason::NoClearance
            | SkipReason::OutOfReach
            | SkipReason::SizeOutOfRange
            | SkipReason::LargerThanCup => self.has_refinement_view_budget(rejected.fruit),
            _ => false,
        }
    }

    /// Plans the collision-free view with the lowest cost. `None` if no view can help any of `rejected`.
    pub(super) fn plan_next_best_view(
        &self,
        checker: &CollisionChecker,
        rejected: &[RejectedFruit],
    ) -> Option<ViewPlan> {
        let targets: Vec<&RejectedFruit> =
            rejected.iter().filter(|rejected| self.can_benefit_from_view(rejected)).collect();
        if targets.is_empty() {
            return None;
        }
        // The fallback uses up view budget, so a fruit that waits for refinement is picked eventually.
        let stationary_view = ViewPlan {
            target_ids: targets.iter().map(|target| target.fruit.id).collect(),
            ..ViewPlan::default()
        };
        if self.motion_planner.robot.camera.kind == Mount::Fixed {
            return Some(ViewPlan { dwell_time: DWELL_TIME, ..stationary_view });
        }
        let goals: Vec<ViewGoal> =
            targets.iter().map(|target| self.build_view_goal(target)).collect();
        let mut viewpoints: Vec<ScoredViewpoint> = self
            .sample_viewpoints()
            .into_iter()
            .filter_map(|pose| self.score_viewpoint(pose, &goals))
            .collect();
        viewpoints.sort_by(|first, second| first.cost_s.total_cmp(&second.cost_s));
        for viewpoint in viewpoints.into_iter().take(MAX_CHECKED_VIEWPOINT_COUNT) {
            let path = Path::between(&self.start_joints, &viewpoint.pose);
            if !checker.is_path_valid(&path) {
                continue;
            }
            let must_measure_sway = targets.iter().any(|RejectedFruit { fruit, failure }| {
                fruit.is_swaying()
                    && failure.unobserved_points.is_empty()
                    && viewpoint.target_ids.contains(&fruit.id)
            });
            return Some(ViewPlan {
                trajectory: Some(self.motion_planner.plan_at_full_speed(path)),
                dwell_time: if must_measure_sway { DWELL_TIME } else { Duration::ZERO },
                target_ids: viewpoint.target_ids,
                ..ViewPlan::default()
            });
        }
        Some(stationary_view)
    }

    /// The poses of the grid that are valid and have not been visited.
    fn sample_viewpoints(&self) -> Vec<Joints> {
        let Joints([j1, j2, j3, j4, j5, j6]) = self.motion_planner.poses.survey;
        let mut poses = Vec::new();
        for pan_deg in PAN_OFFSETS_DEG {
            for lift_deg in LIFT_OFFSETS_DEG {
                for retract_deg in RETRACT_OFFSETS_DEG {
                    for tilt_deg in TILT_OFFSETS_DEG {
                        poses.extend(ROLL_OFFSETS.map(|roll| {
                            Joints([
                                j1 + pan_deg,
                                j2 + retract_deg,
                                j3 + lift_deg,
                                j4 + roll.j4_deg,
                                j5 + retract_deg - lift_deg + tilt_deg,
                                j6 + roll.j6_deg,
                            ])
                        }));
                    }
                }
            }
        }
        poses.retain(|pose| {
            !self.view_history.has_visited(pose) && self.motion_planner.is_valid_rest_pose(pose)
        });
        poses
    }

    fn build_view_goal(&self, RejectedFruit { fruit, failure }: &RejectedFruit) -> ViewGoal {
        let stride = 1 + failure.unobserved_points.len() / MAX_PATH_SAMPLE_COUNT;
        let unobserved_points = failure.unobserved_points.iter().step_by(stride);
        ViewGoal {
            track_id: fruit.id,
            centre: self.build_view_target(fruit.body.centre, PosedDepthImage::is_in_frustum),
            unobserved_points: unobserved_points
                .map(|point| self.build_view_target(*point, PosedDepthImage::is_hidden))
                .collect(),
        }
    }

    /// `is_previous_view` selects the keyframes whose direction is not worth repeating.
    fn build_view_target(
        &self,
        position: Point,
        is_previous_view: impl Fn(&PosedDepthImage, &Point) -> bool,
    ) -> ViewTarget {
        let previous_directions = self
            .estimate
            .iter_depth_images()
            .filter(|image| is_previous_view(image, &position))
            .map(|image| (image.camera.origin() - position).normalize())
            .collect();
        ViewTarget { position, previous_directions }
    }

    /// `None` if `pose` has no gain for any of `goals`.
    fn score_viewpoint(&self, pose: Joints, goals: &[ViewGoal]) -> Option<ScoredViewpoint> {
        let planner = self.motion_planner;
        let get_robot_before_end = |fraction| {
            planner.robot.build_collision_model(&pose.lerp(&self.start_joints, fraction))
        };
        let at_viewpoint = get_robot_before_end(0.0);
        let en_route = get_robot_before_end(EN_ROUTE_FRACTION);
        let mut gains_s = Vec::new();
        let mut target_ids = Vec::new();
        for goal in goals {
            let gain_s = if goal.unobserved_points.is_empty() {
                self.estimate_fruit_view_gain_s(&at_viewpoint, &goal.centre)
            } else {
                self.estimate_path_view_gain_s(&at_viewpoint, &en_route, &goal.unobserved_points)
            };
            if let Some(gain_s) = gain_s {
                gains_s.push(gain_s);
                target_ids.push(goal.track_id);
            }
        }
        // The largest gain counts twice, which favors a view that makes one fruit pickable.
        let max_gain_s = gains_s.iter().copied().reduce(f64::max)?;
        let move_time_s = planner.estimate_move_time_s(&self.start_joints, &pose)
            + RETURN_TIME_WEIGHT * planner.estimate_move_time_s(&pose, &planner.poses.survey);
        let cost_s = move_time_s - max_gain_s - gains_s.iter().sum::<f64>();
        Some(ScoredViewpoint { pose, cost_s, target_ids })
    }

    fn estimate_fruit_view_gain_s(
        &self,
        robot: &CollisionModel,
        centre: &ViewTarget,
    ) -> Option<f64> {
        let is_in_view = FRUIT_EXTENT_OFFSETS_MM
            .iter()
            .all(|offset| self.is_in_frustum(robot, &(centre.position + offset)));
        is_in_view.then(|| FRUIT_VIEW_GAIN_S + NOVELTY_GAIN_S * centre.compute_novelty(robot))
    }

    fn estimate_path_view_gain_s(
        &self,
        at_viewpoint: &CollisionModel,
        en_route: &CollisionModel,
        unobserved_points: &[ViewTarget],
    ) -> Option<f64> {
        // Any depth frame can show free space, but only the color frame at the viewpoint is
        // certain to be searched for wires.
        let is_covered = |target: &&ViewTarget| {
            if self.estimate.scene.occupancy_grid.was_searched_for_wires(&target.position) {
                [at_viewpoint, en_route].into_iter().any(|robot| {
                    self.is_in_frustum(robot, &target.position)
                        && target.compute_novelty(robot) > MIN_UNOCCLUDING_NOVELTY
                })
            } else {
                can_detect_wire(at_viewpoint, &target.position)
                    && self.is_in_frustum(at_viewpoint, &target.position)
            }
        };
        let covered_count = unobserved_points.iter().filter(is_covered).count();
        let fraction = covered_count as f64 / unobserved_points.len() as f64;
        (fraction >= MIN_COVERED_FRACTION).then(|| {
            PATH_VIEW_GAIN_S
                * (PARTIAL_COVERAGE_WEIGHT * fraction + fraction.powi(FULL_COVERAGE_EXPONENT))
        })
    }

    /// Whether the camera of `robot` has `point` in its frustum, by the first keyframe's intrinsics.
    fn is_in_frustum(&self, robot: &CollisionModel, point: &Point) -> bool {
        let keyframe = self.estimate.iter_depth_images().next();
        keyframe.is_some_and(|image| image.is_in_frustum_from(&robot.camera, point))
    }
}
