//! Searches for a collision-free route between a pose in free space and one insertion line.

use geometry::{Joints, Point};
use safety::ContactZone;
use settings::ApproachMode;

use crate::approach::{Approach, MIN_OVERTRAVEL_MM};
use crate::{ApproachCandidate, CollisionChecker, MotionPlanner, Path, Trajectory};

/// The corner at which a transit joins the insertion line.
#[derive(Clone, Copy)]
struct Corner {
    /// Its distance before the fruit's tip.
    standoff_mm: f64,
    /// The maximum length of the line that its blend replaces.
    blend_mm: f64,
}

/// The first `FAST_CORNER_COUNT` blends end at similar positions, and are tried in order of duration.
/// The others stay further from the fruit, and are tried in this order.
const CORNERS: [Corner; 9] = [
    Corner { standoff_mm: 18.0, blend_mm: 46.0 },
    Corner { standoff_mm: 45.0, blend_mm: 73.0 },
    Corner { standoff_mm: 80.0, blend_mm: 108.0 },
    Corner { standoff_mm: 2.0, blend_mm: 26.0 },
    Corner { standoff_mm: 28.0, blend_mm: 30.0 },
    Corner { standoff_mm: 55.0, blend_mm: 36.0 },
    Corner { standoff_mm: 90.0, blend_mm: 40.0 },
    Corner { standoff_mm: 130.0, blend_mm: 40.0 },
    Corner { standoff_mm: 170.0, blend_mm: 40.0 },
];
const FAST_CORNER_COUNT: usize = 4;

/// A via point, as the fraction of its total motion that each of J1 to J6 has made.
type ViaFractions = [f64; 6];
const ROTATE_MOSTLY_FIRST: ViaFractions = [0.9, 0.3, 0.3, 0.7, 0.7, 0.7];
const ROTATE_FIRST: ViaFractions = [1.0, 0.0, 0.1, 0.9, 0.9, 0.9];
const EXTEND_FIRST: ViaFractions = [0.2, 0.6, 0.6, 0.5, 0.5, 0.5];
/// If every direct transit collides, these via points are tried with these indices of `CORNERS`.
const DETOURS: [ViaFractions; 3] = [ROTATE_MOSTLY_FIRST, ROTATE_FIRST, EXTEND_FIRST];
const DETOUR_CORNER_INDICES: [usize; 3] = [3, 5, 7];

/// The blend ends at least this far before the fruit's centre, and before the creep.
const MIN_STRAIGHT_MM: f64 = 6.0;
/// The creep ends at the first of these distances past the seat that the arm reaches. With a force sensor
/// that reads zero, the stiffest branch is then still loaded with less than 25 N.
const OVERTRAVEL_OPTIONS_MM: [f64; 3] = [19.0, 14.0, MIN_OVERTRAVEL_MM];

/// The camera must confirm the fruit during the approach. The route is sampled at this period, and at
/// `MIN_VIEW_COUNT` samples the camera must see `MIN_VISIBLE_FRACTION` of the fruit's surface.
const VIEW_PERIOD_S: f64 = 0.13;
const MIN_VIEW_COUNT: usize = 2;
const MIN_VISIBLE_FRACTION: f64 = 0.12;

/// The direction in which a route is followed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RouteDirection {
    /// To the fruit, which the camera must observe.
    Approach,
    /// From the fruit, by a corner with at least this index.
    Retreat { min_corner_index: usize },
}

/// A transit from a pose in free space, and the insertion into which it blends.
pub(crate) struct Route {
    pub approach: Approach,
    corner_index: usize,
    /// The positions on the line at which `insertion` starts and ends.
    pub start_mm: f64,
    pub end_mm: f64,
    pub transit: Path,
    pub insertion: Path,
    /// `transit` followed by `insertion`.
    pub trajectory: Trajectory,
}

impl Route {
    /// The part of the line from `position_mm` to the insertion's end.
    pub fn create_zone_from(&self, position_mm: f64) -> ContactZone {
        create_zone(&self.approach, position_mm, self.end_mm)
    }

    /// The time to the seat. The overtravel is excluded, since contact usually ends the move earlier.
    pub fn time_to_seat_s(&self) -> f64 {
        // An insertion has one waypoint for each millimetre.
        let overtravel_count = (self.end_mm - self.approach.seat_mm) as usize;
        self.trajectory
            .get_waypoint_time_s(self.trajectory.path().waypoints().len() - overtravel_count)
    }

    /// The direction of a retreat that stays at least as far from the fruit as this route does.
    pub fn compute_retreat_direction(&self) -> RouteDirection {
        let min_corner_index = if self.has_fast_corner() { 0 } else { self.corner_index };
        RouteDirection::Retreat { min_corner_index }
    }

    fn has_fast_corner(&self) -> bool {
        self.corner_index < FAST_CORNER_COUNT
    }
}

fn create_zone(approach: &Approach, start_mm: f64, end_mm: f64) -> ContactZone {
    ContactZone {
        start: approach.compute_tool_pose_at(start_mm) * Point::origin(),
        direction: approach.direction(),
        length_mm: end_mm - start_mm,
    }
}

impl MotionPlanner {
    /// Times `path` so that the tool reaches creep speed at `creep_zone`.
    pub(crate) fn plan_toward_contact(&self, path: Path, creep_zone: &ContactZone) -> Trajectory {
        self.time_parameterize(path, |tcp_position| {
            self.speed_limits.compute_max_tool_speed_mm_s(creep_zone.distance_mm(tcp_position))
        })
    }

    /// Builds the route from `free_pose` by one corner, if it is reachable. Collisions are not checked.
    fn build_route(
        &self,
        candidate: &ApproachCandidate,
        corner_index: usize,
        detour: Option<&ViaFractions>,
        free_pose: &Joints,
    ) -> Option<Route> {
        let approach = &candidate.approach;
        let corner = CORNERS[corner_index];
        let corner_mm = approach.tip_mm - corner.standoff_mm;
        let corner_pose = approach.compute_tool_pose_at(corner_mm);
        let corner_joints = self.robot.solve_inverse_kinematics(&corner_pose, &candidate.entry)?;
        let (end_mm, line) = OVERTRAVEL_OPTIONS_MM.into_iter().find_map(|overtravel_mm| {
            let end_mm = approach.seat_mm + overtravel_mm;
            Some((end_mm, Path::along_axis(&self.robot, &corner_joints, end_mm - corner_mm)?))
        })?;

        let cartesian_transit = match self.approach_mode {
            ApproachMode::Free => None,
            ApproachMode::Straight => {
                Path::interpolate_cartesian(&self.robot, free_pose, &corner_pose)
            }
        };
        // A Cartesian line cannot cross the wrist singularity, so it may end in another configuration.
        let to_corner = cartesian_transit
            .filter(|path| path.concatenate(&line).is_some())
            .unwrap_or_else(|| build_joint_transit(free_pose, &corner_joints, detour));

        let available_mm = approach.creep_mm.min(0.0) - MIN_STRAIGHT_MM - corner_mm;
        let blend_mm = available_mm
            .clamp(0.0, corner.blend_mm)
            .floor()
            .min((to_corner.waypoints().len() - 1) as f64);
        let (transit, insertion) = to_corner.blend_into(&line, blend_mm as usize);
        let creep_zone = create_zone(approach, approach.creep_mm, end_mm);
        let trajectory = self.plan_toward_contact(transit.concatenate(&insertion)?, &creep_zone);
        Some(Route {
            approach: *approach,
            corner_index,
            start_mm: corner_mm + blend_mm,
            end_mm,
            transit,
            insertion,
            trajectory,
        })
    }

    /// The reachable routes for `candidate`, in the order in which they are tried. All but those by the
    /// fast corners are built lazily.
    fn enumerate_routes(
        &self,
        candidate: &ApproachCandidate,
        free_pose: &Joints,
        min_corner_index: usize,
    ) -> impl Iterator<Item = Route> {
        let build_direct = |index| self.build_route(candidate, index, None, free_pose);
        let mut fast_routes: Vec<Route> =
            (min_corner_index..FAST_CORNER_COUNT).filter_map(build_direct).collect();
        fast_routes
            .sort_by(|first, second| first.time_to_seat_s().total_cmp(&second.time_to_seat_s()));
        let wide_routes =
            (min_corner_index.max(FAST_CORNER_COUNT)..CORNERS.len()).filter_map(build_direct);
        let detours: &[ViaFractions] = match self.approach_mode {
            ApproachMode::Free => &DETOURS,
            ApproachMode::Straight => &[],
        };
        let detour_routes = detours.iter().flat_map(move |detour| {
            DETOUR_CORNER_INDICES
                .into_iter()
                .filter(move |index| *index >= min_corner_index)
                .filter_map(move |index| {
                    self.build_route(candidate, index, Some(detour), free_pose)
                })
        });
        fast_routes.into_iter().chain(wide_routes).chain(detour_routes)
    }
}

fn build_joint_transit(start: &Joints, end: &Joints, detour: Option<&ViaFractions>) -> Path {
    let Some(fractions) = detour else { return Path::between(start, end) };
    let deltas_deg = start.compute_delta_to(end);
    let via = std::array::from_fn(|index| start.0[index] + fractions[index] * deltas_deg[index]);
    Path::through(start, &[Joints(via), *end])
}

impl CollisionChecker<'_> {
    /// The first collision-free route for `candidate` that lies in observed space. If there is none, the
    /// first collision-free route, with its unobserved points.
    pub(crate) fn find_route(
        &self,
        candidate: &ApproachCandidate,
        free_pose: &Joints,
        direction: RouteDirection,
    ) -> Option<(Route, Vec<Point>)> {
        let min_corner_index = match direction {
            RouteDirection::Approach => 0,
            RouteDirection::Retreat { min_corner_index } => min_corner_index,
        };
        let mut fallback = None;
        let mut blocked_start_mm = f64::NEG_INFINITY;
        for route in self.planner.enumerate_routes(candidate, free_pose, min_corner_index) {
            // An obstacle on one insertion also blocks every longer insertion.
            if route.start_mm <= blocked_start_mm
                || !self.is_insertion_collision_free(&route.insertion)
            {
                if route.has_fast_corner() {
                    break;
                }
                blocked_start_mm = blocked_start_mm.max(route.start_mm);
                continue;
            }
            let lacks_view =
                direction == RouteDirection::Approach && !self.has_view_of_fruit(&route);
            if lacks_view || !self.is_transit_collision_free(&route.transit) {
                continue;
            }
            let models: Vec<_> = [&route.transit, &route.insertion]
                .into_iter()
                .flat_map(|path| self.planner.sample_collision_models(path))
                .collect();
            let unobserved = self.find_unobserved_points(&models, Some(&route.approach));
            if unobserved.is_empty() {
                return Some((route, unobserved));
            }
            fallback.get_or_insert((route, unobserved));
        }
        fallback
    }

    /// Whether the camera has the fruit in view for long enough on `route` to confirm it.
    fn has_view_of_fruit(&self, route: &Route) -> bool {
        let Some(depth_image) = self.depth_image else { return false };
        let sample_count = (route.trajectory.duration_s() / VIEW_PERIOD_S) as u32;
        let views = (1..=sample_count).filter(|index| {
            let joints = route.trajectory.sample_at(f64::from(*index) * VIEW_PERIOD_S);
            let model = self.planner.robot.build_collision_model(&joints);
            depth_image.predict_visible_fraction(&model, &route.approach.fruit)
                >= MIN_VISIBLE_FRACTION
        });
        views.take(MIN_VIEW_COUNT).count() == MIN_VIEW_COUNT
    }
}
