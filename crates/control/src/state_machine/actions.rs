//! The actions and checks that several states share.

use std::time::Duration;

use firmware_protocol::control_box::{Cutter, Grip};
use perception::SkipReason;
use planning::{RetreatPath, Trajectory};
use safety::fault::{Actuator, Fault, Motion};
use statig::prelude::*;

use super::task::{Task, TaskState};
use super::transitions::{Response, raise_fault};
use super::{Context, PickStateMachine};
use crate::event::Command;
use crate::harvest::InterruptCause;
use crate::notice::Notice;
use crate::trajectory_executor::ExecutorCommand;

/// The clearance from new obstacles on moves through space that the robot has just left, or that is
/// within the clear radius.
pub const FREE_SPACE_CLEARANCE_MM: f64 = 15.0;
/// For a nearer obstacle, braking along the path would take too far, so streaming stops at once.
const MIN_BRAKING_DISTANCE_MM: f64 = 75.0;
/// Below this tool speed, a quick stop against the stiffest branch does no damage.
const MAX_QUICK_STOP_SPEED_MM_S: f64 = 110.0;
/// The tool speed is a finite difference over this window. The window ends one feedback period plus
/// this margin ago, so that every joint has a later sample.
const SPEED_WINDOW: Duration = Duration::from_millis(50);
const SPEED_WINDOW_MARGIN: Duration = Duration::from_millis(10);

impl PickStateMachine {
    pub(super) fn time_in_state(&self, context: &Context) -> Duration {
        context.now - self.state_entered_at
    }

    pub(super) fn has_device_timed_out(&self, context: &Context) -> bool {
        self.time_in_state(context) > context.device_timeout()
    }

    /// The checks that apply whenever the arm may move.
    pub(super) fn check_devices(&mut self, context: &Context) -> Result<(), Fault> {
        let timeout = context.device_timeout();
        self.device_monitor.check_devices(context.now, &context.robot_state, timeout)?;
        if self.task.needs_camera() {
            if !self.task.is_station_finished() {
                self.harvest.check_progress(context.now)?;
            }
            self.camera_watchdog.check_outage()?;
        }
        Ok(())
    }

    /// Replaces the current task. The scene may have changed since, so the world model is stale.
    pub(super) fn start_task(&mut self, task: Task) {
        if task == Task::Harvest {
            self.harvest.start_harvest();
        }
        self.task = TaskState::new(task);
        self.world.mark_stale();
        self.harvest.interrupt_attempt(None);
        self.camera_watchdog.clear_outage();
        self.mount_check.reset();
        self.collision_monitor.clear_obstacle_points();
    }

    /// Starts a move that must keep `min_clearance_mm` from new obstacles.
    pub(super) fn start_trajectory(
        &mut self,
        context: &mut Context,
        trajectory: Trajectory,
        min_clearance_mm: f64,
    ) {
        self.force_monitor.set_baseline(context.robot_state.force_n());
        self.collision_monitor.set_path(trajectory.path().clone(), min_clearance_mm);
        context.commands.push(ExecutorCommand::FollowTrajectory(trajectory));
    }

    pub(super) fn save_retreat_path(&mut self, context: &mut Context, path: RetreatPath) {
        context.commands.push(ExecutorCommand::Forward(Command::SaveRetreatPath(path.clone())));
        self.retreat_path = path;
    }

    pub(super) fn fail_attempt(&mut self, reason: SkipReason) {
        self.task.set_notice(Notice::AttemptFailed(reason));
        self.harvest.record_failure(reason);
    }

    /// Requests the next capture if one is due. An autonomous task gets a color frame once per
    /// `color_period`; all other captures are depth frames.
    pub(super) fn schedule_capture(
        &mut self,
        context: &mut Context,
        color_period: Option<Duration>,
    ) {
        let color_period = color_period.filter(|_| self.task.needs_camera());
        if let Some(command) = self.capture_scheduler.schedule_capture(context.now, color_period) {
            context.commands.push(ExecutorCommand::Forward(Command::Camera(command)));
        }
    }

    /// Like [`Self::schedule_capture`], but with no color frames if their pose would be inaccurate.
    pub(super) fn schedule_capture_in_motion(
        &mut self,
        context: &mut Context,
        color_period: Duration,
    ) {
        let is_pose_accurate = self.planner.speed_limits.is_pose_accurate_in_motion();
        self.schedule_capture(context, is_pose_accurate.then_some(color_period));
    }

    /// Discards the attempt and invalidates the world model, since the last frames before a camera
    /// failure may be wrong.
    pub(super) fn handle_camera_outage(&mut self, message: &str) {
        self.harvest.interrupt_attempt(Some(InterruptCause::CameraFailed));
        self.world.mark_stale();
        self.task.set_notice(Notice::CameraUnavailable(message.into()));
    }

    /// Fails if the latest frame showed a new obstacle in the path.
    pub(super) fn check_path_clear(&mut self) -> Result<(), Fault> {
        match self.collision_monitor.take_obstacle_distance_mm() {
            Some(distance_mm) => Err(Fault::DynamicObstacle { distance_mm }),
            None => Ok(()),
        }
    }

    /// The command that stops the arm, if the latest frame showed a new obstacle in the path.
    pub(super) fn select_obstacle_stop(&mut self) -> Option<ExecutorCommand> {
        if self.collision_monitor.take_obstacle_distance_mm()? < MIN_BRAKING_DISTANCE_MM {
            Some(ExecutorCommand::StopStreaming)
        } else {
            Some(ExecutorCommand::Brake)
        }
    }

    pub(super) fn is_in_contact(&self, context: &Context) -> bool {
        self.force_monitor.is_in_contact(context.robot_state.force_n())
    }

    pub(super) fn check_no_contact(&self, context: &Context, motion: Motion) -> Result<(), Fault> {
        self.force_monitor.check_no_contact(context.robot_state.force_n(), motion)
    }

    /// The command that stops the arm after a contact. At high or unknown speed, even a quick stop
    /// would press on too far.
    pub(super) fn select_contact_stop(&self, context: &Context) -> ExecutorCommand {
        match self.estimate_tool_speed_mm_s(context) {
            Some(speed_mm_s) if speed_mm_s < MAX_QUICK_STOP_SPEED_MM_S => {
                ExecutorCommand::QuickStop
            }
            _ => ExecutorCommand::StopStreaming,
        }
    }

    fn estimate_tool_speed_mm_s(&self, context: &Context) -> Option<f64> {
        let robot_state = &context.robot_state;
        let get_past_position = |age| {
            let joints =
                robot_state.joint_history.interpolate_at(context.now.saturating_sub(age))?;
            Some(self.planner.robot.tcp_position(&joints))
        };
        let end_age = robot_state.feedback_period + SPEED_WINDOW_MARGIN;
        let travel = get_past_position(end_age)? - get_past_position(end_age + SPEED_WINDOW)?;
        Some(travel.norm() / SPEED_WINDOW.as_secs_f64())
    }

    /// The response while a state waits for the blade or the grip: a fault after the timeout.
    pub(super) fn wait_for_actuators(&self, context: &Context) -> Response {
        if self.has_device_timed_out(context) {
            let timeout = context.device_timeout();
            return raise_fault(Fault::ActuatorTimeout {
                actuator: Actuator::BladeOrGrip,
                timeout,
            });
        }
        Super
    }
}

/// Whether the grip and the blade are both fully open, with no command pending.
pub fn is_tool_open(context: &Context) -> bool {
    let status = context.robot_state.acknowledged_box_status();
    status.is_some_and(|status| status.grip == Grip::Open && status.cutter == Cutter::Safe)
}
