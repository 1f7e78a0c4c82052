//! Updates the components from frames, plans and readings, before any state handles an input.

use std::time::Duration;

use firmware_protocol::control_box::Grip;
use perception::ReportScope;
use planning::task_planner::PlanResponse;
use safety::robot_state::RobotState;
use statig::prelude::*;

use super::states::{CycleState, CycleSuperstate};
use super::{Context, Input, PickStateMachine};
use crate::camera::FramePoseSync;
use crate::monitors::CollisionMonitor;

impl PickStateMachine {
    /// statig calls this before the current state, and again before each superstate that `input` reaches.
    pub(super) fn before_dispatch(
        &mut self,
        _handler: StateOrSuperstate<CycleState, CycleSuperstate>,
        input: &Input,
        context: &mut Context,
    ) {
        if let Input::CameraFailed(message) = input {
            self.record_camera_failure(context.now, message);
            self.world.mark_stale();
        }
        if let Some(frame) = context.captured_frame.take() {
            self.capture_scheduler.clear_pending_capture();
            self.camera_watchdog.record_frame();
            self.frame_sync.push_frame(frame);
        }
        self.integrate_next_frame(&context.robot_state);
        if let Some((id, response)) = context.plan_response.take()
            && self.plan_requests.is_pending(id)
        {
            self.apply_plan_response(*response);
        }
        if !context.has_arrived || context.get_measured_rest_pose().is_some() {
            self.device_monitor.record_expected_motion(context.now);
        }
        match context.robot_state.control_box.latest().map(|status| status.grip) {
            Some(Grip::Opening | Grip::Open) => self.harvest.record_grip_opened(),
            Some(Grip::Closing | Grip::Closed) => self.harvest.record_grip_closed(),
            None => {}
        }
        if !context.is_carrier_parked() {
            self.harvest.clear_station_state();
            self.world.mark_stale();
        }
    }

    pub(super) fn after_transition(
        &mut self,
        _source: &CycleState,
        _target: &CycleState,
        context: &mut Context,
    ) {
        self.state_entered_at = context.now;
    }

    pub(super) fn record_camera_failure(&mut self, now: Duration, message: &str) {
        self.camera_watchdog.record_failure(now, message);
        self.capture_scheduler.clear_pending_capture();
        self.frame_sync.clear_queue();
    }

    /// Passes the oldest frame whose pose is known to every component that uses frames.
    fn integrate_next_frame(&mut self, robot_state: &RobotState) {
        let joint_history = &robot_state.joint_history;
        let Some(registered) = self.frame_sync.register_next_frame(&self.planner, joint_history)
        else {
            return;
        };
        self.mount_check.add_frame(&registered);
        let obstacle_points = self.world.integrate_frame(&registered);
        let depth_image = registered.frame.depth_image();
        self.collision_monitor.update_obstacle_points(depth_image, &obstacle_points);
        let joints = robot_state.arm.latest().map(|arm| arm.joints);
        self.collision_monitor.check_remaining_path(&self.planner, joints);
        self.harvest.track_target(&registered);
    }

    fn apply_plan_response(&mut self, response: PlanResponse) {
        self.world.apply_track_update(response.track_update);
        if let Some(amplitude_mm) = response.sway_amplitude_mm {
            self.world.set_sway_amplitude_mm(amplitude_mm);
        }
        let skipped = self.world.list_skipped(&response.skipped, ReportScope::ConfirmedTracks);
        self.harvest.record_plan(response.view_history, self.world.list_track_positions(), skipped);
        self.plan_requests.complete_request(response.action);
    }

    /// Discards every observation, and any frame that was exposed before `now`.
    pub(super) fn reset_observations(&mut self, now: Duration) {
        self.world.reset();
        self.frame_sync = FramePoseSync::new(now);
        self.capture_scheduler.reset_color_period();
        self.mount_check.reset();
        self.collision_monitor = CollisionMonitor::default();
    }
}
