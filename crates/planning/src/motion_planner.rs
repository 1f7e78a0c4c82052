//! The robot description and limits that all plans share, and the timing of paths.

use geometry::{CollisionModel, Joints, Point, Robot};
use safety::ReleaseZone;
use settings::{ApproachMode, KeepOut, PoseConfig, SensorModel, Settings};

use crate::{Path, SpeedLimits, Trajectory};

/// Collision checks use every n-th waypoint, which is a few millimetres of tool travel.
const COLLISION_CHECK_STRIDE: usize = 5;

/// Plans motion for one robot. It is immutable, and holds no scene.
#[derive(Debug)]
pub struct MotionPlanner {
    /// The calibrated kinematics and collision geometry.
    pub robot: Robot,
    /// The speeds that the settings and the arm's link allow.
    pub speed_limits: SpeedLimits,
    /// The survey pose, the scan poses and the clear radius.
    pub poses: PoseConfig,
    /// Where a fruit may be released.
    pub release_zone: ReleaseZone,
    /// The camera's depth noise.
    pub sensor: SensorModel,
    pub(crate) approach_mode: ApproachMode,
    pub(crate) require_observed_space: bool,
    pub(crate) keep_out: Vec<KeepOut>,
}

impl MotionPlanner {
    /// A planner for the robot that `settings` describe.
    pub fn new(settings: &Settings) -> Self {
        Self {
            robot: settings.build_calibrated_robot(),
            speed_limits: SpeedLimits::new(settings),
            poses: settings.poses.clone(),
            release_zone: ReleaseZone::new(settings),
            sensor: settings.sensor,
            approach_mode: settings.picking.approach,
            require_observed_space: settings.picking.require_observed_space,
            keep_out: settings.keep_out.clone(),
        }
    }

    /// Times `path`. `max_speed_mm_s` gives the tool's speed limit at each position.
    pub(crate) fn time_parameterize(
        &self,
        path: Path,
        max_speed_mm_s: impl Fn(&Point) -> f64,
    ) -> Trajectory {
        Trajectory::new(path, &self.robot, &self.speed_limits.limits, max_speed_mm_s)
    }

    /// Times `path` at the speed limit for free space.
    pub fn plan_at_full_speed(&self, path: Path) -> Trajectory {
        self.time_parameterize(path, |_| self.speed_limits.compute_full_speed_mm_s())
    }

    /// Times `path` at the speed limit for expected contact.
    pub fn plan_at_creep_speed(&self, path: Path) -> Trajectory {
        self.time_parameterize(path, |_| self.speed_limits.creep_speed_mm_s())
    }

    /// Estimates the duration of a joint-space move, ignoring acceleration.
    pub fn estimate_move_time_s(&self, start: &Joints, end: &Joints) -> f64 {
        let [first, midpoint, last] =
            [*start, start.lerp(end, 0.5), *end].map(|joints| self.robot.tcp_position(&joints));
        let length_mm = (midpoint - first).norm() + (last - midpoint).norm();
        self.speed_limits.compute_min_move_time_s(start, end, length_mm)
    }

    /// Whether the tool is within `poses.clear_radius_mm` of the base's axis, where there are no plants.
    pub(crate) fn is_in_clear_radius(&self, joints: &Joints) -> bool {
        self.robot.tcp_position(joints).xy().coords.norm() <= self.poses.clear_radius_mm
    }

    /// Whether `joints` is within the joint ranges and the clear radius.
    pub fn is_valid_rest_pose(&self, joints: &Joints) -> bool {
        self.robot.arm.find_joint_out_of_range(joints).is_none() && self.is_in_clear_radius(joints)
    }

    /// The robot's collision model at every `COLLISION_CHECK_STRIDE`-th waypoint, from the end of `path`.
    pub fn sample_collision_models(&self, path: &Path) -> impl Iterator<Item = CollisionModel> {
        let waypoints = path.waypoints().iter().rev().step_by(COLLISION_CHECK_STRIDE);
        waypoints.map(|joints| self.robot.build_collision_model(joints))
    }
}
