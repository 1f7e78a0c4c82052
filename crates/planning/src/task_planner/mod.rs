//! The task planner: selects the next fruit to pick, or else the next viewpoint.
//!
//! Planning takes up to seconds, so the planner's actor runs it outside the control loop. It is a pure
//! function of the [`PlanRequest`], which lets a replay repeat it.

mod fruit_selection;
mod next_best_view;
mod retry_policy;
mod view_history;

use std::sync::Arc;

use geometry::{Joints, Mount};
use perception::{Fruit, SceneEstimate, SkipReason, TargetTracker, TrackUpdate, WorldSnapshot};
use safety::fault::Fault;
use settings::PickingConfig;

pub use self::retry_policy::FailedAttempt;
pub use self::view_history::{ViewHistory, ViewPlan};
use crate::{CollisionChecker, MotionPlanner, PickPlan, PlanningFailure};

/// The task planner's input.
#[derive(Debug)]
pub struct PlanRequest {
    /// The robot's model and limits.
    pub planner: Arc<MotionPlanner>,
    /// The criteria for picking a fruit.
    pub picking: PickingConfig,
    /// Everything that has been observed at this station.
    pub world: WorldSnapshot,
    /// The views that have been taken since the tracks were last reset.
    pub view_history: ViewHistory,
    /// The failed attempts at this station, oldest first.
    pub failed_attempts: Vec<FailedAttempt>,
    /// The pose at which the arm will be at rest when the plan starts.
    pub start_joints: Joints,
}

/// The task planner's output.
#[derive(Debug)]
pub struct PlanResponse {
    /// The plan.
    pub action: NextAction,
    /// The fruit that was considered and cannot be picked now.
    pub skipped: Vec<(Fruit, SkipReason)>,
    /// The track estimates that the plan is based on, for the world model.
    pub track_update: TrackUpdate,
    /// The request's history, extended by `action`.
    pub view_history: ViewHistory,
    /// The sway amplitude of a typical branch, once the scan is complete.
    pub sway_amplitude_mm: Option<f64>,
}

/// The action that the robot takes next.
#[derive(Clone, Debug)]
pub enum NextAction {
    /// Pick a fruit.
    Pick(Box<PlannedAttempt>),
    /// Capture more frames.
    Observe(ViewPlan),
    /// No fruit can be picked at this station, and no further view would change that.
    Finish,
    /// The frames show that the robot differs from its model.
    RaiseFault(Fault),
}

/// The plan for one attempt at one fruit.
#[derive(Clone, Debug)]
pub struct PlannedAttempt {
    /// The fruit's track.
    pub track_id: usize,
    /// The fruit's bounding box in the last frame that showed it: left, top, right and bottom.
    pub bbox: [f32; 4],
    /// The width of the fruit's body.
    pub width_mm: f64,
    /// The approach and the retreat.
    pub plan: PickPlan,
    /// Follows the fruit during the approach.
    pub target_tracker: TargetTracker,
}

impl PlanRequest {
    /// Estimates the scene from the snapshot, and plans the next action in it.
    pub fn plan_next_action(self) -> PlanResponse {
        let Self { planner, picking, world, mut view_history, failed_attempts, start_joints } =
            self;
        // The scan is the first motion of J4 and J6 that a wrist camera observes.
        let can_check_wrist =
            view_history.is_scanning() && planner.robot.camera.kind == Mount::Wrist;
        let reversed_joints =
            can_check_wrist.then(|| world.detect_reversed_wrist(&planner.robot)).flatten();
        let estimate = world.estimate_scene();
        let (action, rejected) = if let Some(joints) = reversed_joints {
            (NextAction::RaiseFault(Fault::JointReversed { joints }), Vec::new())
        } else {
            let task_planner = TaskPlanner {
                motion_planner: &planner,
                picking,
                estimate: &estimate,
                view_history: &view_history,
                failed_attempts: &failed_attempts,
                start_joints,
            };
            task_planner.select_action()
        };
        let skipped = rejected
            .into_iter()
            .map(|RejectedFruit { fruit, failure }| (fruit.clone(), failure.reason))
            .collect();
        view_history.record_action(&action);
        let sway_amplitude_mm =
            (!view_history.is_scanning()).then_some(estimate.scene.ambient_sway_mm);
        let track_update = estimate.into_track_update();
        PlanResponse { action, skipped, track_update, view_history, sway_amplitude_mm }
    }
}

/// A fruit for which no pick was found.
struct RejectedFruit<'a> {
    fruit: &'a Fruit,
    failure: PlanningFailure,
}

/// The read-only inputs of one planning run.
struct TaskPlanner<'run, 'scene> {
    motion_planner: &'run MotionPlanner,
    picking: PickingConfig,
    estimate: &'scene SceneEstimate,
    view_history: &'run ViewHistory,
    failed_attempts: &'run [FailedAttempt],
    start_joints: Joints,
}

impl<'scene> TaskPlanner<'_, 'scene> {
    /// In order of priority: complete the scan, pick a fruit, take another view, finish.
    fn select_action(&self) -> (NextAction, Vec<RejectedFruit<'scene>>) {
        let depth_image = self.estimate.iter_depth_images().next();
        let checker = CollisionChecker::new(self.motion_planner, &self.estimate.scene, depth_image);
        let mut rejected = Vec::new();
        let action = if let Some(view) = self.plan_remaining_scan(&checker) {
            NextAction::Observe(view)
        } else if let Some(attempt) = self.plan_next_pick(&checker, &mut rejected) {
            NextAction::Pick(Box::new(attempt))
        } else if let Some(view) = self.plan_next_best_view(&checker, &rejected) {
            NextAction::Observe(view)
        } else {
            NextAction::Finish
        };
        (action, rejected)
    }
}

#[cfg(test)]
mod tests;
