//! Planning, as pure functions from a scene and a start state to timed trajectories.
//!
//! [`task_planner`] selects the next fruit or viewpoint. For one fruit, [`MotionPlanner::rank_candidates`]
//! enumerates insertion lines, and [`CollisionChecker::plan_pick`] turns the best feasible one into an
//! approach and a retreat path. [`SegmentStreamer`] cuts a [`Trajectory`] into commands for the arm.

mod approach;
mod candidate_ranking;
mod collision_checker;
mod cup_clearance;
mod jog;
mod motion_planner;
mod path;
mod pick_planner;
mod release_pose;
mod retreat_path;
mod route;
mod segment_streamer;
mod speed_limits;
mod sphere_tree;
pub mod task_planner;
mod trajectory;

pub use approach::Approach;
pub use candidate_ranking::ApproachCandidate;
pub use collision_checker::{CollisionChecker, DYNAMIC_OBSTACLE_CLEARANCE_MM};
pub use jog::{Axis, Jog, JogError};
pub use motion_planner::MotionPlanner;
pub use path::{Path, TooFewWaypoints};
pub use pick_planner::{InsertionZones, PickPlan, PlanningFailure, TimedFinalApproach};
pub use retreat_path::{RetreatPath, RetreatStage};
pub use segment_streamer::{PendingSegment, SegmentStreamer};
pub use speed_limits::{DEPTH_FRAME_PERIOD, SpeedLimits};
pub use trajectory::Trajectory;
