//! Checks the rest of the current path against obstacles that have appeared since it was planned.

use geometry::{Joints, Point};
use perception::PosedDepthImage;
use planning::{MotionPlanner, Path};

/// A path approaches a point only if it reduces the robot's distance to it by more than this.
const MIN_APPROACH_MM: f64 = 3.0;
/// The new obstacle points of one frame are subsampled to at most this many.
const MAX_POINTS_PER_FRAME: usize = 400;
/// Beyond this many points, the oldest are discarded.
const MAX_POINT_COUNT: usize = 2 * MAX_POINTS_PER_FRAME;

#[derive(Default)]
pub struct CollisionMonitor {
    /// The path of the latest trajectory.
    path: Option<Path>,
    min_clearance_mm: f64,
    /// The points of dynamic obstacles that no plan has accounted for, oldest first.
    obstacle_points: Vec<Point>,
    /// The robot's distance to the nearest of those points that `path` approaches.
    obstacle_distance_mm: Option<f64>,
}

impl CollisionMonitor {
    /// The path of the latest trajectory, also after the arm has left or completed it.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_ref()
    }

    /// Monitors `path`, which must keep `min_clearance_mm` from new obstacles.
    pub fn set_path(&mut self, path: Path, min_clearance_mm: f64) {
        self.path = Some(path);
        self.min_clearance_mm = min_clearance_mm;
        self.obstacle_distance_mm = None;
    }

    /// Call when a plan or the operator has accounted for every obstacle so far.
    pub fn clear_obstacle_points(&mut self) {
        self.obstacle_points.clear();
    }

    /// Removes the points that `depth_image` shows as free space, and adds `new_points`.
    pub fn update_obstacle_points(&mut self, depth_image: &PosedDepthImage, new_points: &[Point]) {
        self.obstacle_points.retain(|point| !depth_image.is_free_space(point));
        let stride = 1 + new_points.len() / MAX_POINTS_PER_FRAME;
        self.obstacle_points.extend(new_points.iter().step_by(stride));
        let excess_count = self.obstacle_points.len().saturating_sub(MAX_POINT_COUNT);
        self.obstacle_points.drain(..excess_count);
    }

    /// Checks the path from `joints` onward, for [`Self::take_obstacle_distance_mm`].
    pub fn check_remaining_path(&mut self, planner: &MotionPlanner, joints: Option<Joints>) {
        self.obstacle_distance_mm =
            joints.and_then(|joints| self.find_obstacle_distance_mm(planner, &joints));
    }

    /// The distance to the nearest obstacle in the path, once per frame that shows one.
    pub fn take_obstacle_distance_mm(&mut self) -> Option<f64> {
        self.obstacle_distance_mm.take()
    }

    fn find_obstacle_distance_mm(&self, planner: &MotionPlanner, joints: &Joints) -> Option<f64> {
        if self.obstacle_points.is_empty() {
            return None;
        }
        let remaining_path = self.path.as_ref()?.compute_remainder_from(joints);
        let current_robot = planner.robot.build_collision_model(joints);
        let future_robots: Vec<_> = planner.sample_collision_models(&remaining_path).collect();
        let distances_mm = self.obstacle_points.iter().filter_map(|point| {
            let distance_mm = current_robot.compute_clearance(point);
            // A point that is already within the clearance does not block a move away from it.
            let limit_mm = self.min_clearance_mm.min(distance_mm - MIN_APPROACH_MM);
            let is_in_path =
                future_robots.iter().any(|robot| robot.compute_clearance(point) < limit_mm);
            is_in_path.then_some(distance_mm)
        });
        distances_mm.min_by(f64::total_cmp)
    }
}
