//! The actions that carry a fruit to the basket, and return the arm to the survey pose.

use firmware_protocol::control_box::{Action, CancelReason, Grip, Status as BoxStatus};
use geometry::Joints;
use planning::RetreatStage;
use planning::task_planner::ViewPlan;
use statig::prelude::*;

use super::actions::FREE_SPACE_CLEARANCE_MM;
use super::states::CycleState;
use super::task::Task;
use super::transitions::{Response, raise_fault};
use super::{Context, PickStateMachine};
use crate::notice::Notice;
use crate::trajectory_executor::ExecutorCommand;

impl PickStateMachine {
    /// Adapts the retreat path to an arm that is at rest at `joints`, possibly off that path.
    pub(super) fn recover_retreat_path(&mut self, joints: &Joints) {
        self.retreat_path = self.planner.recover_retreat_path(&self.retreat_path, joints);
    }

    /// Starts the next stage of the retreat. Returns `Super` if the arm is not at rest yet.
    pub(super) fn continue_retreat(&mut self, context: &mut Context) -> Response {
        let Some(start) = context.get_commanded_rest_pose() else { return Super };
        let Some(&status) = context.robot_state.control_box.latest() else { return Super };
        let is_gripping = status.grip != Grip::Open;
        context.commands.push(ExecutorCommand::SetContactZone(None));
        self.plan_requests.cancel_request();
        let sway_mm = self.world.sway_amplitude_mm();
        match self.planner.plan_retreat_stage(&self.retreat_path, &start, is_gripping, sway_mm) {
            // A stroke that jammed or was aborted has not cut the stalk.
            RetreatStage::Withdraw(..)
                if is_gripping && status.cancel_reason != CancelReason::None =>
            {
                Transition(CycleState::ReleasingUncut { is_commanded: false })
            }
            RetreatStage::Withdraw(trajectory, exit_joints) => {
                self.start_trajectory(context, trajectory, FREE_SPACE_CLEARANCE_MM);
                let exit_pose = self.planner.robot.compute_tool_pose(&exit_joints);
                Transition(CycleState::Withdrawing { is_gripping, exit_pose })
            }
            RetreatStage::Carry(trajectory) => {
                self.start_trajectory(context, trajectory, FREE_SPACE_CLEARANCE_MM);
                Transition(CycleState::Carrying {})
            }
            RetreatStage::Arrived if status.grip == Grip::Opening => {
                Transition(CycleState::Releasing {})
            }
            RetreatStage::Arrived if is_gripping => self.release_fruit(context, &status),
            RetreatStage::Arrived => self.continue_task_from_survey_pose(context),
        }
    }

    /// For a state that cannot retry [`Self::continue_retreat`]: `halting` retries it instead.
    pub(super) fn start_retreat_or_halt(&mut self, context: &mut Context) -> Response {
        match self.continue_retreat(context) {
            Super => Transition(CycleState::Halting {}),
            response => response,
        }
    }

    /// Whether the next pick can start from the basket, without a return to the survey pose.
    pub(super) fn can_continue_harvest(&self, context: &Context) -> bool {
        self.task.current() == Task::Harvest
            && !self.world.is_stale()
            && !self.world.has_dynamic_obstacle()
            && !context.is_basket_full()
    }

    /// The end pose of the current path, if the rim is in the release zone and stays there.
    pub(super) fn get_path_end_in_release_zone(&self, context: &Context) -> Option<Joints> {
        let is_in_zone = |joints: &Joints| {
            self.planner.release_zone.contains(&self.planner.robot.tcp_position(joints))
        };
        let joints = context.robot_state.get_fresh_arm_state(context.now)?.joints;
        let path = self.collision_monitor.path()?;
        let stays_in_zone = is_in_zone(&joints)
            && is_in_zone(&context.commanded_joints?)
            && path.compute_remainder_from(&joints).waypoints().iter().all(is_in_zone);
        stays_in_zone.then(|| path.end())
    }

    /// Ends the attempt according to the grip's switch, and opens the grip.
    pub(super) fn release_fruit(&mut self, context: &mut Context, status: &BoxStatus) -> Response {
        if !status.holding {
            self.harvest.record_empty_grip();
        } else if let Some(track_id) = self.harvest.record_pick() {
            self.world.mark_picked(track_id, self.harvest.cut_at());
        }
        context.commands.push(ExecutorCommand::BoxAction(Action::OpenGrip));
        Transition(CycleState::Releasing {})
    }

    fn continue_task_from_survey_pose(&mut self, context: &mut Context) -> Response {
        self.force_monitor.set_baseline(context.robot_state.force_n());
        self.task.clear_notice();
        match self.task.current() {
            Task::Harvest => self.resume_harvest(context),
            Task::Finish => self.finish_station(context),
            Task::Home | Task::Pause | Task::Jog(_) => Transition(CycleState::Idle {}),
        }
    }

    fn resume_harvest(&mut self, context: &mut Context) -> Response {
        if !context.is_carrier_parked() {
            self.task.set_notice(Notice::CarrierNotParked);
            return Transition(CycleState::WaitingForCarrier { unparked_at: None });
        }
        if context.is_basket_full() {
            self.task.set_notice(Notice::BasketFull);
            return Transition(CycleState::Paused {});
        }
        if self.world.is_stale() {
            self.reset_observations(context.now);
            self.harvest.reset_track_state();
        } else if self.world.has_dynamic_obstacle() {
            self.world.reset_static_scene();
            self.harvest.reset_track_state();
        }
        self.start_view(context, ViewPlan::default())
    }

    fn finish_station(&mut self, context: &Context) -> Response {
        // No state in `advancing` follows the last return, so the mount is checked here.
        if let Some(fault) = self.mount_check.take_fault() {
            return raise_fault(fault);
        }
        self.harvest.finish_station();
        self.reset_observations(context.now);
        self.task.mark_station_finished();
        if self.config.pick_at_each_station {
            Transition(CycleState::WaitingForCarrier { unparked_at: None })
        } else {
            Transition(CycleState::Idle {})
        }
    }
}
