//! The actions that capture a view, request a plan, and start the planned action.

use std::time::Duration;

use geometry::Joints;
use planning::task_planner::{NextAction, PlanRequest, ViewPlan};
use planning::{Path, RetreatPath, Trajectory};
use statig::prelude::*;

use super::actions::FREE_SPACE_CLEARANCE_MM;
use super::states::CycleState;
use super::transitions::{Response, raise_fault};
use super::{Context, PickStateMachine};
use crate::event::Command;
use crate::trajectory_executor::ExecutorCommand;

/// The plan is requested this long before a sweep ends, since the deceleration shows nothing new.
const SWEEP_PLAN_LEAD_TIME: Duration = Duration::from_millis(160);

/// The local storage of the state `scanning`.
#[derive(Debug)]
pub struct ViewProgress {
    /// See [`ViewPlan::dwell_time`].
    pub dwell_time: Duration,
    /// The count of color frames at which the view is complete.
    pub required_frame_count: usize,
    /// The duration of the move, if it is a sweep.
    pub sweep_duration_s: Option<f64>,
    pub arrived_at: Option<Duration>,
}

impl PickStateMachine {
    pub(super) fn start_view(&mut self, context: &mut Context, view: ViewPlan) -> Response {
        // Frames from a sweep already show each fruit several times. Without a sweep, each viewpoint
        // must supply all the detections that a pick needs.
        let has_sweep = !self.planner.poses.scan.is_empty()
            && self.planner.speed_limits.is_pose_accurate_in_motion();
        let new_frame_count = if has_sweep { 1 } else { self.config.picking.min_detections };
        let sweep = view.trajectory.as_ref().filter(|_| view.is_sweep);
        let progress = ViewProgress {
            dwell_time: view.dwell_time,
            required_frame_count: self.frame_sync.color_frame_count() + new_frame_count,
            sweep_duration_s: sweep.map(Trajectory::duration_s),
            arrived_at: None,
        };
        if let Some(trajectory) = view.trajectory {
            let start = trajectory.path().waypoints()[0];
            // A move that starts outside the clear radius is also the only known retreat path.
            if !self.planner.is_valid_rest_pose(&start) {
                let to_survey = Path::between(&start, &self.planner.poses.survey);
                let return_paths = vec![trajectory.path().reversed(), to_survey];
                self.save_retreat_path(context, RetreatPath { return_paths, ..Default::default() });
            }
            self.start_trajectory(context, trajectory, FREE_SPACE_CLEARANCE_MM);
        }
        Transition(CycleState::Scanning { view: progress })
    }

    /// The end pose of the sweep, once less than `SWEEP_PLAN_LEAD_TIME` of it remains.
    pub(super) fn get_imminent_sweep_end(
        &self,
        context: &Context,
        progress: &ViewProgress,
    ) -> Option<Joints> {
        let remaining_s = progress.sweep_duration_s? - self.time_in_state(context).as_secs_f64();
        let path = self.collision_monitor.path()?;
        (remaining_s < SWEEP_PLAN_LEAD_TIME.as_secs_f64()).then(|| path.end())
    }

    /// Requests the plan for an arm that will be at rest at `start_joints`.
    pub(super) fn request_plan(&mut self, context: &mut Context, start_joints: Joints) {
        let request = PlanRequest {
            planner: self.planner.clone(),
            picking: self.config.picking,
            world: self.world.take_snapshot(),
            view_history: self.harvest.view_history().clone(),
            failed_attempts: self.harvest.failed_attempts().to_vec(),
            start_joints,
        };
        let id = self.plan_requests.begin_request();
        context.commands.push(ExecutorCommand::Forward(Command::Plan(id, Box::new(request))));
        self.collision_monitor.clear_obstacle_points();
    }

    pub(super) fn execute_plan(&mut self, context: &mut Context, action: NextAction) -> Response {
        if let Some(fault) = self.harvest.take_cutter_fault() {
            return raise_fault(fault);
        }
        if context.is_basket_full() {
            return self.start_retreat_or_halt(context);
        }
        match action {
            NextAction::Pick(attempt) => {
                self.harvest.start_attempt(&attempt, self.world.pending_frames());
                Transition(CycleState::WaitingForEntry { plan: Box::new(attempt.plan) })
            }
            NextAction::Observe(view) => self.start_view(context, view),
            NextAction::Finish => {
                self.task.begin_finishing();
                // A color frame verifies the camera's mount, on which the empty result depends.
                self.capture_scheduler.reset_color_period();
                self.start_retreat_or_halt(context)
            }
            NextAction::RaiseFault(fault) => raise_fault(fault),
        }
    }
}
