//! Checks paths of the whole robot against a scene's obstacles, the keep-out volumes and unobserved space.

use geometry::{CollisionModel, Joints, Point, RobotPart};
use perception::{OccupancyGrid, PlanningScene, PosedDepthImage};
use settings::KeepOut;

use crate::approach::Approach;
use crate::sphere_tree::SphereTree;
use crate::{MotionPlanner, Path};

/// Minimum clearance of every part during a transit. Stereo depth misses the edge of a rib.
const TRANSIT_CLEARANCE_MM: f64 = 9.0;
/// Minimum clearance of the arm's links during an insertion.
const INSERTION_CLEARANCE_MM: f64 = 6.0;
/// Minimum clearance of the camera's case during an insertion. The force sensor does not measure contact
/// there, and an occluded rib may share a grid cell with an observed surface.
const CAMERA_CLEARANCE_MM: f64 = 12.0;
/// Minimum clearance from a dynamic obstacle, of which only the front surface is known.
pub const DYNAMIC_OBSTACLE_CLEARANCE_MM: f64 = 40.0;
/// Minimum clearance from a keep-out volume.
const KEEP_OUT_CLEARANCE_MM: f64 = 6.0;
/// Tolerance for a point on a part's surface.
const SURFACE_TOLERANCE_MM: f64 = 0.01;
/// The region that a fruit occludes is taken to extend this far outside the cup's outer wall.
const OCCLUDED_REGION_MARGIN_MM: f64 = 1.0;

/// Validates paths in one planning scene.
pub struct CollisionChecker<'a> {
    pub(crate) planner: &'a MotionPlanner,
    occupancy_grid: &'a OccupancyGrid,
    /// Any depth image from the robot's camera, which supplies the field of view.
    pub(crate) depth_image: Option<&'a PosedDepthImage>,
    obstacles: SphereTree,
    dynamic_obstacles: SphereTree,
}

impl<'a> CollisionChecker<'a> {
    /// Indexes the obstacles of `scene`. `depth_image` supplies the camera's field of view.
    pub fn new(
        planner: &'a MotionPlanner,
        scene: &'a PlanningScene,
        depth_image: Option<&'a PosedDepthImage>,
    ) -> Self {
        let occupancy_grid = &scene.occupancy_grid;
        Self {
            planner,
            occupancy_grid,
            depth_image,
            obstacles: SphereTree::new(scene.sample_obstacle_points()),
            dynamic_obstacles: SphereTree::new(occupancy_grid.dynamic_obstacles.iter().copied()),
        }
    }

    /// Whether a path that approaches no fruit is collision-free, and lies in observed space or within the
    /// clear radius.
    pub fn is_path_valid(&self, path: &Path) -> bool {
        let models = Vec::from_iter(self.planner.sample_collision_models(path));
        let is_in_clear_radius =
            path.waypoints().iter().all(|joints| self.planner.is_in_clear_radius(joints));
        (is_in_clear_radius || self.find_unobserved_points(&models, None).is_empty())
            && self.clears_static_obstacles(&models, &RobotPart::ALL, TRANSIT_CLEARANCE_MM)
    }

    /// Whether a transit clears all known obstacles. Unobserved space is not checked.
    pub(crate) fn is_transit_collision_free(&self, path: &Path) -> bool {
        let models = Vec::from_iter(self.planner.sample_collision_models(path));
        self.clears_dynamic_obstacles(&models)
            && self.clears_static_obstacles(&models, &RobotPart::ALL, TRANSIT_CLEARANCE_MM)
    }

    /// Whether the arm and the camera clear all known obstacles during an insertion. The cup's clearance
    /// is checked by the [`Approach`].
    pub(crate) fn is_insertion_collision_free(&self, path: &Path) -> bool {
        self.has_insertion_clearance(&Vec::from_iter(self.planner.sample_collision_models(path)))
    }

    /// [`Self::is_insertion_collision_free`] for one pose, as a quick rejection test.
    pub(crate) fn is_insertion_pose_collision_free(&self, joints: &Joints) -> bool {
        self.has_insertion_clearance(&[self.planner.robot.build_collision_model(joints)])
    }

    fn has_insertion_clearance(&self, models: &[CollisionModel]) -> bool {
        self.clears_dynamic_obstacles(models)
            && self.obstacles.has_clearance(models, &[RobotPart::Camera], CAMERA_CLEARANCE_MM)
            && self.clears_static_obstacles(models, &[RobotPart::Arm], INSERTION_CLEARANCE_MM)
    }

    fn clears_dynamic_obstacles(&self, models: &[CollisionModel]) -> bool {
        self.dynamic_obstacles.has_clearance(models, &RobotPart::ALL, DYNAMIC_OBSTACLE_CLEARANCE_MM)
    }

    /// Checks `parts` against the scene's obstacles, and the whole robot against the keep-out volumes.
    fn clears_static_obstacles(
        &self,
        models: &[CollisionModel],
        parts: &[RobotPart],
        clearance_mm: f64,
    ) -> bool {
        let clears_volume = |volume: &KeepOut| {
            models.iter().all(|model| volume.compute_clearance_mm(model) > KEEP_OUT_CLEARANCE_MM)
        };
        self.obstacles.has_clearance(models, parts, clearance_mm)
            && self.planner.keep_out.iter().all(clears_volume)
    }

    /// The leading points of the cup and the camera that lie in unobserved space, over `models`.
    ///
    /// The fruit of `approach` occludes the region that the cup must enter, so there only the search for
    /// wires is required. Poses past the seated position are ignored.
    pub(crate) fn find_unobserved_points(
        &self,
        models: &[CollisionModel],
        approach: Option<&Approach>,
    ) -> Vec<Point> {
        let mut unobserved = Vec::new();
        if !self.planner.require_observed_space {
            return unobserved;
        }
        let grid = self.occupancy_grid;
        let occluded_radius_mm =
            self.planner.robot.cup.outer_diameter_mm / 2.0 + OCCLUDED_REGION_MARGIN_MM;
        let is_occluded_by_fruit = |point: &Point| {
            approach.is_some_and(|approach| {
                let local = approach.origin_pose.inverse_transform_point(point);
                local.x >= approach.tip_mm && local.yz().coords.norm() <= occluded_radius_mm
            })
        };
        let is_known_free = |point: &Point| grid.is_observed(point) || is_occluded_by_fruit(point);
        let is_before_seat = |model: &&CollisionModel| {
            approach.is_none_or(|approach| {
                approach.origin_pose.inverse_transform_point(&model.tcp_position()).x
                    <= approach.seat_mm
            })
        };
        for model in models.iter().filter(is_before_seat) {
            unobserved.extend(
                model
                    .list_leading_points()
                    .filter(|point| !(grid.was_searched_for_wires(point) && is_known_free(point))),
            );
            if approach.is_some() {
                unobserved
                    .extend(sample_camera_margin(model).filter(|point| !is_known_free(point)));
            }
        }
        unobserved
    }
}

/// Points at `CAMERA_CLEARANCE_MM` outside the edges of the camera's case. They must have been observed
/// too: an occluded rib can reach into a cell that counts as observed, but only from one that does not.
fn sample_camera_margin(model: &CollisionModel) -> impl Iterator<Item = Point> {
    model
        .list_leading_points()
        .filter(|point| model.signed_distance(RobotPart::Camera, point) < SURFACE_TOLERANCE_MM)
        .map(|point| {
            point + model.compute_surface_normal(RobotPart::Camera, &point) * CAMERA_CLEARANCE_MM
        })
}
