//! From boxes and depth to fruit: its body, its branch, its sway, and the obstacles around it.
//!
//! A [`FrameProcessor`] reduces one frame to a [`CameraObservation`], which the arm's pose at the exposure transforms
//! to the base frame. The tracker fuses those into one track for each fruit, and a planning scene is
//! derived from it before each pick. The occupancy grid holds the space that was observed to be free.

mod association;
mod bearing_track;
mod branch_association;
mod branch_edge;
mod config;
mod detection;
mod frame_processor;
mod fruit;
mod fruit_estimator;
mod joint_direction_check;
mod mount_check;
mod mount_monitor;
mod observation;
mod obstacle_hypothesis;
mod occupancy_grid;
mod planning_scene;
mod point;
mod posed_depth_image;
mod presence;
mod ripeness_verdict;
mod skip_reason;
mod skip_report;
mod skipped_fruit;
mod spheroid_fit;
mod sway_estimator;
mod synthetic_fruit;
mod target_tracker;
mod template_matching;
#[cfg(test)]
mod test_scenes;
mod track;
mod tracker;
mod visibility;
mod voxel;
mod voxel_cloud;
mod wire_detector;
mod world_model;

pub use detection::{DepthlessDetection, Detection2d, Detection3d, SurfacePoint};
pub use frame_processor::{BalancedFrame, FrameProcessor};
pub use fruit::{Fruit, PickTarget};
pub use mount_check::verify_cup_pose;
pub use mount_monitor::MountMonitor;
pub use observation::CameraObservation;
pub use obstacle_hypothesis::ObstacleHypothesis;
pub use occupancy_grid::{ExpectedMotion, OccupancyGrid};
pub use planning_scene::PlanningScene;
pub use point::ColoredPoint;
pub use posed_depth_image::PosedDepthImage;
pub use skip_reason::SkipReason;
pub use skip_report::ReportScope;
pub use skipped_fruit::{SkippedFruit, round_bbox, round_position};
pub use target_tracker::TargetTracker;
pub use tracker::{FruitTracker, PosedFrame, TrackPosition};
pub use wire_detector::can_detect_wire;
pub use world_model::{RegisteredFrame, SceneEstimate, TrackUpdate, WorldModel, WorldSnapshot};
