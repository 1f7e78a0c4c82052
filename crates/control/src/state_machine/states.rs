//! The states of the pick cycle.
//!
//! A state handles its own inputs, and passes the rest to its superstate with `Super`. Each
//! superstate handles one concern for all of its substates.

use std::time::Duration;

use firmware_protocol::control_box::{Action, CancelReason, Cutter, Grip};
use geometry::Pose;
use perception::SkipReason;
use planning::PickPlan;
use safety::fault::{Fault, Motion};
use safety::robot_state::{HOMING_SETTLE_TIME, HOMING_TIMEOUT};
use statig::prelude::*;

use super::actions::{FREE_SPACE_CLEARANCE_MM, is_tool_open};
use super::approach::{APPROACH_CLEARANCE_MM, ApproachProgress};
use super::scan::ViewProgress;
use super::task::Task;
use super::transitions::{
    Response, halt_motion, handle_latched_request, raise_fault, reject_request,
};
use super::{Context, Input, PickStateMachine};
use crate::camera::{FRAME_TIMEOUT, SCAN_FRAME_PERIOD, TRANSIT_FRAME_PERIOD, has_recent_frame};
use crate::harvest::InterruptCause;
use crate::monitors::{ForceMonitor, PermitOutcome, PermitTracker};
use crate::notice::Notice;
use crate::request::{Request, RequestError};
use crate::trajectory_executor::ExecutorCommand;

/// The time for the carrier to stop rocking after it has parked.
const PARK_SETTLE_TIME: Duration = Duration::from_millis(500);
/// A frame from this long before the end of a view is as good as one from its end.
const VIEW_END_TOLERANCE: Duration = Duration::from_millis(100);

#[state_machine(
    initial = "CycleState::starting()",
    state(name = "CycleState", derive(Debug)),
    superstate(name = "CycleSuperstate"),
    event_identifier = "input",
    before_dispatch = "Self::before_dispatch",
    after_transition = "Self::after_transition"
)]
impl PickStateMachine {
    /// Handles the stop request and the emergency stop, for every state except `stopped`.
    #[superstate]
    fn operational(context: &mut Context, input: &Input) -> Response {
        let status = context.robot_state.control_box.latest();
        if let Input::Request(Request::Stop) = input {
            Transition(CycleState::Stopped { fault: Fault::OperatorStop })
        } else if status.is_some_and(|status| status.emergency_stop) {
            Transition(CycleState::Stopped { fault: Fault::EmergencyStop })
        } else {
            Handled
        }
    }

    /// Starts a task on request.
    #[superstate(superstate = "operational")]
    fn resting(&mut self, context: &mut Context, input: &Input) -> Response {
        let task = match input {
            Input::Request(Request::Start) if context.is_basket_full() => {
                return reject_request(context, RequestError::BasketFull);
            }
            Input::Request(Request::Start) => Task::Harvest,
            Input::Request(Request::Home) => Task::Home,
            Input::Request(Request::Jog(jog)) => match jog.check_distance() {
                Ok(()) => Task::Jog(*jog),
                Err(error) => {
                    return reject_request(context, RequestError::InvalidJog(error.to_string()));
                }
            },
            _ => return Super,
        };
        self.start_task(task);
        Transition(CycleState::Connecting { is_port_requested: false })
    }

    /// Waits for the control box's first status.
    #[state(superstate = "resting")]
    fn starting(context: &mut Context, input: &Input) -> Response {
        match input {
            Input::Update if context.robot_state.control_box.latest().is_some() => {
                Transition(CycleState::Idle {})
            }
            _ => Super,
        }
    }

    #[state(superstate = "resting")]
    fn idle() -> Response {
        Super
    }

    #[state(superstate = "resting")]
    fn paused() -> Response {
        Super
    }

    #[action]
    fn enter_safe_state(&mut self, context: &mut Context) {
        self.harvest.interrupt_attempt(None);
        self.task.abort();
        context.commands.push(ExecutorCommand::EnterSafeState);
    }

    #[state(superstate = "operational", entry_action = "enter_safe_state")]
    fn faulted(fault: &mut Fault, context: &mut Context, input: &Input) -> Response {
        handle_latched_request(fault, context, input).unwrap_or(Super)
    }

    #[state(entry_action = "enter_safe_state")]
    fn stopped(fault: &mut Fault, context: &mut Context, input: &Input) -> Response {
        handle_latched_request(fault, context, input).unwrap_or(Handled)
    }

    /// Handles requests and faults, for every state in which the arm may move.
    #[superstate(superstate = "operational")]
    fn running(&mut self, context: &mut Context, input: &Input) -> Response {
        let task = match input {
            Input::Fault(fault) => return raise_fault(fault.clone()),
            Input::CheckDevices => {
                return self.check_devices(context).map_or_else(raise_fault, |()| Super);
            }
            Input::Request(Request::Jog(_)) => {
                return reject_request(context, RequestError::ArmBusy);
            }
            Input::Request(Request::Start) => Task::Harvest,
            Input::Request(Request::Home) => Task::Home,
            Input::Request(Request::Pause) => Task::Pause,
            _ => return Super,
        };
        if self.task.current() == task {
            return Handled;
        }
        self.start_task(task);
        halt_motion(context, ExecutorCommand::Brake)
    }

    /// Waits for the control box and the arm, and then for the arm to be stationary and to match its model.
    #[state(superstate = "running")]
    fn connecting(
        &mut self,
        is_port_requested: &mut bool,
        context: &mut Context,
        input: &Input,
    ) -> Response {
        match input {
            Input::Update => {}
            // The devices may not have responded yet, and the arm may be homing by itself.
            Input::CheckDevices
            | Input::Fault(Fault::TrackingError { .. } | Fault::JointStalled { .. }) => {
                return Handled;
            }
            Input::Request(Request::Pause) => return Transition(CycleState::Paused {}),
            Input::Request(Request::Start) => {
                self.start_task(Task::Harvest);
                return Handled;
            }
            Input::Request(Request::Home) => {
                self.start_task(Task::Home);
                return Handled;
            }
            _ => return Super,
        }
        let robot_state = &context.robot_state;
        // Opening the port may move the arm, so the box must first report that the guard is closed.
        if !*is_port_requested && robot_state.check_box(context.now).is_ok() {
            context.commands.push(ExecutorCommand::OpenArmPort);
            return Transition(CycleState::Connecting { is_port_requested: true });
        }
        let has_port_failed = *is_port_requested && robot_state.arm.error().is_some();
        let can_wait = !has_port_failed && !self.has_device_timed_out(context);
        let arm = match robot_state.check_motion_devices(context.now) {
            Ok((_, arm)) => *arm,
            Err(Fault::BoxRestarted) if robot_state.pending_box_commands == 0 => {
                context.commands.push(ExecutorCommand::BoxAction(Action::AcknowledgeRestart));
                return Handled;
            }
            Err(
                Fault::ArmConnectionLost(_) | Fault::BoxConnectionLost(_) | Fault::BoxRestarted,
            ) if can_wait => {
                return Handled;
            }
            Err(fault) => return raise_fault(fault),
        };
        let elapsed = self.time_in_state(context);
        let is_homing = robot_state
            .joint_history
            .has_moved_within(context.now, HOMING_SETTLE_TIME.min(elapsed));
        if is_homing {
            context.commands.push(ExecutorCommand::ResetTracking);
        }
        if is_homing || !arm.is_stationary || !context.has_arrived {
            if elapsed > HOMING_TIMEOUT {
                return raise_fault(Fault::ArmSettleTimeout { timeout: HOMING_TIMEOUT });
            }
            return Handled;
        }
        if let Err(fault) = arm.check_geometry(&self.config.nominal_arm) {
            return raise_fault(fault);
        }
        self.recover_retreat_path(&arm.joints);
        match self.task.current() {
            Task::Jog(_) => Transition(CycleState::Jogging { has_started: false }),
            _ => Transition(CycleState::Halting {}),
        }
    }

    /// Executes one jog. A jog may serve to free a loaded tool, so only an increasing load is a fault.
    #[state(superstate = "running")]
    fn jogging(
        &mut self,
        has_started: &mut bool,
        context: &mut Context,
        input: &Input,
    ) -> Response {
        let Input::Update = input else { return Super };
        let Task::Jog(jog) = self.task.current() else { return Super };
        let force_n = context.robot_state.force_n();
        if *has_started
            && let Err(fault) = self.force_monitor.check_no_load_increase(force_n, Motion::Jog)
        {
            return raise_fault(fault);
        }
        let Some(start) = context.get_commanded_rest_pose() else { return Super };
        if context.get_measured_rest_pose().is_none() {
            return Super;
        }
        if *has_started {
            return Transition(CycleState::Idle {});
        }
        *has_started = true;
        if !context.is_carrier_parked() {
            self.task.set_notice(Notice::JogWhileNotParked);
            return Handled;
        }
        match self.planner.plan_jog(&start, jog) {
            Ok(trajectory) => self.start_trajectory(context, trajectory, FREE_SPACE_CLEARANCE_MM),
            Err(error) => self.task.set_notice(Notice::JogInfeasible(error.to_string())),
        }
        Handled
    }

    /// Waits until the arm is stationary, the cutter is safe and frames arrive. Then pauses or retreats.
    #[state(superstate = "running")]
    fn halting(&mut self, context: &mut Context, input: &Input) -> Response {
        let Input::Update = input else { return Super };
        if !context.has_arrived && self.is_in_contact(context) {
            context.commands.push(self.select_contact_stop(context));
        }
        let is_pausing = self.task.current() == Task::Pause;
        if !is_pausing {
            self.schedule_capture(context, None);
        }
        let robot_state = &context.robot_state;
        if self.task.needs_camera() && !has_recent_frame(context.now, robot_state) {
            if let Some(message) = robot_state.camera.error() {
                self.handle_camera_outage(message);
            }
            return Super;
        }
        let cutter = robot_state.acknowledged_box_status().map(|status| status.cutter);
        let Some(joints) = context.get_measured_rest_pose() else { return Super };
        if cutter != Some(Cutter::Safe) {
            return Super;
        }
        if is_pausing {
            return Transition(CycleState::Paused {});
        }
        self.recover_retreat_path(&joints);
        self.continue_retreat(context)
    }

    /// Stays stowed until the carrier has parked. After a finished station, it must move first.
    #[state(superstate = "running")]
    fn waiting_for_carrier(
        &mut self,
        unparked_at: &mut Option<Duration>,
        context: &mut Context,
        input: &Input,
    ) -> Response {
        let Input::Update = input else { return Super };
        // An unfinished harvest enters this state only because the carrier was not parked.
        let was_unparked_on_entry = unparked_at.is_none() && self.task.current() == Task::Harvest;
        if !context.is_carrier_parked() || was_unparked_on_entry {
            *unparked_at = Some(context.now);
        } else if unparked_at.is_some_and(|time| context.now - time > PARK_SETTLE_TIME) {
            self.harvest.end_station();
            self.start_task(Task::Harvest);
            return Transition(CycleState::Halting {});
        }
        Super
    }

    /// Halts an autonomous task when the camera fails, or when a capture is overdue.
    #[superstate(superstate = "running")]
    fn camera_required(&mut self, context: &mut Context, input: &Input) -> Response {
        let message = match input {
            Input::CameraFailed(message) => message.clone(),
            Input::CheckDevices
                if self.capture_scheduler.is_capture_overdue(context.now, context.has_arrived)
                    && !has_recent_frame(context.now, &context.robot_state) =>
            {
                let message = format!(
                    "no frame within {} ms; check its cable and the computer's load",
                    FRAME_TIMEOUT.as_millis()
                );
                self.record_camera_failure(context.now, &message);
                message
            }
            _ => return Super,
        };
        if !self.task.needs_camera() {
            return Super;
        }
        self.handle_camera_outage(&message);
        halt_motion(context, ExecutorCommand::Brake)
    }

    /// Ends every state that leads to a cut, if the camera has moved or the world model is stale.
    #[superstate(superstate = "camera_required")]
    fn advancing(&mut self, context: &mut Context, input: &Input) -> Response {
        if let Some(fault) = self.mount_check.take_fault() {
            return raise_fault(fault);
        }
        if matches!(input, Input::CheckDevices) && self.world.is_stale() {
            self.harvest.interrupt_attempt(Some(InterruptCause::CarrierMoved));
            return halt_motion(context, ExecutorCommand::Brake);
        }
        Super
    }

    /// Captures frames during the move to a viewpoint, and then at rest until the view is complete.
    #[state(superstate = "advancing")]
    fn scanning(
        &mut self,
        view: &mut ViewProgress,
        context: &mut Context,
        input: &Input,
    ) -> Response {
        let Input::Update = input else { return Super };
        if !context.has_arrived {
            let clearance =
                self.check_path_clear().and_then(|()| self.check_no_contact(context, Motion::Scan));
            if let Err(fault) = clearance {
                return raise_fault(fault);
            }
            self.schedule_capture_in_motion(context, SCAN_FRAME_PERIOD);
            if self.plan_requests.is_idle()
                && let Some(end) = self.get_imminent_sweep_end(context, view)
            {
                self.request_plan(context, end);
            }
            return Super;
        }
        if !self.plan_requests.is_idle() {
            return Transition(CycleState::Localizing { is_tared: false });
        }
        let arrived_at = *view.arrived_at.get_or_insert(context.now);
        let last_frame_due_at = (arrived_at + view.dwell_time).saturating_sub(VIEW_END_TOLERANCE);
        let is_complete = self.frame_sync.latest_color_frame_at() >= last_frame_due_at
            && self.frame_sync.color_frame_count() >= view.required_frame_count;
        if !is_complete {
            let is_dwelling = context.now < last_frame_due_at;
            let color_period = if is_dwelling { SCAN_FRAME_PERIOD } else { Duration::ZERO };
            self.schedule_capture(context, Some(color_period));
            return Super;
        }
        let Some(arm) = context.robot_state.arm.latest().filter(|arm| arm.is_stationary) else {
            return Super;
        };
        match arm.check_geometry(&self.config.nominal_arm) {
            Ok(()) => Transition(CycleState::Localizing { is_tared: false }),
            Err(fault) => raise_fault(fault),
        }
    }

    /// Waits for the plan, and meanwhile tares the force sensor once the tool is empty.
    #[state(superstate = "advancing")]
    fn localizing(
        &mut self,
        is_tared: &mut bool,
        context: &mut Context,
        input: &Input,
    ) -> Response {
        let Input::Update = input else { return Super };
        let Some(start) = context.get_commanded_rest_pose() else { return Super };
        if self.plan_requests.is_idle() {
            self.request_plan(context, start);
        }
        let status = context.robot_state.acknowledged_box_status();
        match status.map(|status| (status.grip, status.cutter, status.holding)) {
            Some((Grip::Open | Grip::Opening, Cutter::Safe, false)) => {}
            Some((Grip::Open, _, true)) => return raise_fault(Fault::FruitStuck),
            _ => return self.wait_for_actuators(context),
        }
        let force_n = context.robot_state.force_n();
        if !*is_tared {
            *is_tared = true;
            self.force_monitor.record_tare(context.now);
            if ForceMonitor::needs_tare(force_n) {
                context.commands.push(ExecutorCommand::BoxAction(Action::Tare));
                return Handled;
            }
        }
        if let Err(fault) = self.force_monitor.check_no_preload(force_n) {
            self.plan_requests.cancel_request();
            return raise_fault(fault);
        }
        match self.plan_requests.take_action() {
            Some(action) => self.execute_plan(context, action),
            None => Super,
        }
    }

    /// Delays the approach until a swaying fruit will be near its equilibrium as the rim passes it.
    #[state(superstate = "advancing")]
    fn waiting_for_entry(
        &mut self,
        plan: &mut Box<PickPlan>,
        context: &mut Context,
        input: &Input,
    ) -> Response {
        let Input::Update = input else { return Super };
        let wait_time = self.time_in_state(context);
        let sway = self.predict_sway(context, &plan.zones);
        if sway.is_none_or(|sway| sway.should_start_entry(plan, wait_time)) {
            return self.start_approach(context, plan);
        }
        self.schedule_capture(context, None);
        Super
    }

    /// Ends the attempt on a contact before the permit, a new obstacle, or the loss of the target.
    #[superstate(superstate = "advancing")]
    fn approaching(&mut self, context: &mut Context, input: &Input) -> Response {
        let Input::Update = input else { return Super };
        self.schedule_capture(context, None);
        let obstacle_stop = self.select_obstacle_stop();
        if self.is_in_contact(context) {
            let stop_command = self.select_contact_stop(context);
            self.abort_approach(context, SkipReason::EarlyContact, stop_command)
        } else if let Some(stop_command) = obstacle_stop {
            self.abort_approach(context, SkipReason::DynamicObstacle, stop_command)
        } else if let Some(reason) = self.detect_target_loss() {
            self.abort_approach(context, reason, ExecutorCommand::Brake)
        } else {
            Super
        }
    }

    /// Moves to the start of the insertion line.
    #[state(superstate = "approaching")]
    fn transiting(
        &mut self,
        approach: &mut Box<ApproachProgress>,
        context: &mut Context,
        input: &Input,
    ) -> Response {
        let Input::Update = input else { return Super };
        self.schedule_capture(context, Some(TRANSIT_FRAME_PERIOD));
        // The commanded pose leads the feedback, so the gate has the zone before a segment nears it.
        let Some(joints) = context.commanded_joints else { return Super };
        if !approach.zones.insertion.contains(&self.planner.robot.tcp_position(&joints)) {
            return Super;
        }
        context.commands.push(ExecutorCommand::SetContactZone(Some(approach.zones.creep)));
        Transition(CycleState::Inserting { approach: approach.clone() })
    }

    /// Moves the cup over the fruit, and requests the permit once the rim is in the firing zone.
    #[state(superstate = "approaching")]
    fn inserting(
        &mut self,
        approach: &mut Box<ApproachProgress>,
        context: &mut Context,
        input: &Input,
    ) -> Response {
        let Input::Update = input else { return Super };
        let Some(arm) = context.robot_state.get_fresh_arm_state(context.now) else { return Super };
        let Some(&status) = context.robot_state.acknowledged_box_status() else { return Super };
        if self.is_in_contact(context) {
            return Super;
        }
        if approach.zones.firing.contains(&self.planner.robot.tcp_position(&arm.joints)) {
            match self.request_permit(context, approach, &status) {
                Ok(permit) => Transition(CycleState::Creeping { permit, is_braking: false }),
                Err(reason) => self.abort_approach(context, reason, ExecutorCommand::Brake),
            }
        } else if !context.has_arrived {
            Super
        } else if approach.final_approach.is_some() {
            Transition(CycleState::WaitingForFinalApproach { approach: approach.clone() })
        } else {
            self.abort_approach(context, SkipReason::NotFired, ExecutorCommand::Brake)
        }
    }

    /// Holds the cup over a swaying fruit until the creep would meet the branch at its equilibrium.
    #[state(superstate = "approaching")]
    fn waiting_for_final_approach(
        &mut self,
        approach: &mut Box<ApproachProgress>,
        context: &mut Context,
        input: &Input,
    ) -> Response {
        let Input::Update = input else { return Super };
        let wait_time = self.time_in_state(context);
        let sway = self.predict_sway(context, &approach.zones);
        let due_approach = approach.final_approach.take_if(|final_approach| {
            sway.is_none_or(|sway| sway.should_start_final_approach(final_approach, wait_time))
        });
        let Some(final_approach) = due_approach else { return Super };
        self.start_trajectory(context, final_approach.creep, APPROACH_CLEARANCE_MM);
        Transition(CycleState::Inserting { approach: approach.clone() })
    }

    /// Moves at creep speed with an active permit, brakes on contact, and waits for the firing.
    #[state(superstate = "advancing")]
    fn creeping(
        &mut self,
        permit: &mut PermitTracker,
        is_braking: &mut bool,
        context: &mut Context,
        input: &Input,
    ) -> Response {
        let Input::Update = input else { return Super };
        self.schedule_capture(context, None);
        self.world.record_branch_contact(context.now);
        self.harvest.record_creep(context.now);
        let is_path_blocked = self.check_path_clear().is_err();
        let status = context.robot_state.acknowledged_box_status();
        let reason = match status.map(|status| permit.get_outcome(status)) {
            Some(PermitOutcome::Fired) => {
                context.commands.push(ExecutorCommand::Brake);
                return Transition(CycleState::Cutting {});
            }
            Some(PermitOutcome::Failed(reason)) => {
                return raise_fault(Fault::PermitCancelled(reason));
            }
            Some(PermitOutcome::Ended(reason)) => reason,
            _ if is_path_blocked => SkipReason::DynamicObstacle,
            // An arm without feedback may be restarting, after which it moves by itself.
            _ if context.robot_state.get_fresh_arm_state(context.now).is_none() => {
                SkipReason::NotFired
            }
            Some(PermitOutcome::Gripping) if !*is_braking => {
                *is_braking = true;
                context.commands.push(ExecutorCommand::Brake);
                return Super;
            }
            Some(PermitOutcome::Pending) if context.has_arrived => SkipReason::NoContact,
            _ => return Super,
        };
        self.abort_approach(context, reason, ExecutorCommand::Brake)
    }

    /// Waits for the stroke to end. After a complete stroke, the tool leaves while the blade reopens.
    #[state(superstate = "running")]
    fn cutting(&mut self, context: &mut Context, input: &Input) -> Response {
        let Input::Update = input else { return Super };
        let Some(status) = context.robot_state.acknowledged_box_status() else { return Super };
        self.world.record_branch_contact(context.now);
        let has_stroke_ended = match status.cutter {
            Cutter::Safe => true,
            Cutter::Reopening => status.cancel_reason == CancelReason::None,
            _ => false,
        };
        if !(has_stroke_ended && status.grip == Grip::Closed && context.has_arrived) {
            return self.wait_for_actuators(context);
        }
        if self.task.needs_camera() && context.robot_state.camera.error().is_some() {
            return Transition(CycleState::Halting {});
        }
        self.continue_retreat(context)
    }

    /// Monitors the retreat for new obstacles, and starts its next stage on arrival.
    #[superstate(superstate = "camera_required")]
    fn returning(&mut self, context: &mut Context, input: &Input) -> Response {
        let Input::Update = input else { return Super };
        if let Err(fault) = self.check_path_clear() {
            return raise_fault(fault);
        }
        if context.has_arrived {
            return self.continue_retreat(context);
        }
        self.schedule_capture(context, None);
        Super
    }

    /// Moves back along the insertion line to `exit_pose`, and tests for the pull of an uncut stalk.
    #[state(superstate = "returning")]
    fn withdrawing(
        &mut self,
        is_gripping: &mut bool,
        exit_pose: &mut Pose,
        context: &mut Context,
        input: &Input,
    ) -> Response {
        let Input::Update = input else { return Super };
        let force_n = context.robot_state.force_n();
        let has_exited = context.robot_state.arm.latest().is_some_and(|arm| {
            exit_pose.inverse_transform_point(&self.planner.robot.tcp_position(&arm.joints)).x < 0.0
        });
        if has_exited {
            self.force_monitor.set_baseline(force_n);
            return Transition(CycleState::Carrying {});
        }
        let Err(fault) = self.force_monitor.check_no_pull(context.now, force_n) else {
            return Super;
        };
        // On an unverified path the cup has more likely snagged, and opening the grip would drop the fruit.
        if !*is_gripping || self.retreat_path.is_unverified {
            return raise_fault(fault);
        }
        self.fail_attempt(SkipReason::StalkHeld);
        context.commands.push(self.select_contact_stop(context));
        Transition(CycleState::Unloading { has_started: false })
    }

    /// Creeps back toward the cut pose after a pull on an uncut stalk. A branch that is released under
    /// tension oscillates about the rim, and can wedge against the cup's wall.
    #[state(superstate = "running")]
    fn unloading(
        &mut self,
        has_started: &mut bool,
        context: &mut Context,
        input: &Input,
    ) -> Response {
        let Input::Update = input else { return Super };
        if *has_started {
            if self.is_in_contact(context) {
                context.commands.push(ExecutorCommand::QuickStop);
            } else if !context.has_arrived {
                return Super;
            }
            return Transition(CycleState::ReleasingUncut { is_commanded: false });
        }
        let Some(start) = context.get_commanded_rest_pose() else { return Super };
        if let Some(withdrawal) = self.collision_monitor.path() {
            let path = withdrawal.reversed().compute_remainder_from(&start);
            let trajectory = self.planner.plan_at_creep_speed(path);
            self.start_trajectory(context, trajectory, FREE_SPACE_CLEARANCE_MM);
        }
        *has_started = true;
        Handled
    }

    /// Opens the grip on a fruit that is still attached.
    #[state(superstate = "running")]
    fn releasing_uncut(
        &mut self,
        is_commanded: &mut bool,
        context: &mut Context,
        input: &Input,
    ) -> Response {
        let Input::Update = input else { return Super };
        if !context.has_arrived {
            Super
        } else if !*is_commanded {
            *is_commanded = true;
            context.commands.push(ExecutorCommand::BoxAction(Action::OpenGrip));
            Handled
        } else if is_tool_open(context) {
            Transition(CycleState::Halting {})
        } else {
            self.wait_for_actuators(context)
        }
    }

    /// Moves to the basket. If the harvest continues, the grip opens and the next plan is requested
    /// while the arm still decelerates.
    #[state(superstate = "returning")]
    fn carrying(&mut self, context: &mut Context, input: &Input) -> Response {
        let Input::Update = input else { return Super };
        if let Err(fault) = self.check_no_contact(context, Motion::Return) {
            return raise_fault(fault);
        }
        self.schedule_capture_in_motion(context, TRANSIT_FRAME_PERIOD);
        if !self.can_continue_harvest(context) {
            return Super;
        }
        let Some(end) = self.get_path_end_in_release_zone(context) else { return Super };
        let Some(&status) = context.robot_state.acknowledged_box_status() else { return Super };
        // The release marks the fruit as picked, so it must precede the plan request.
        let response = self.release_fruit(context, &status);
        self.request_plan(context, end);
        response
    }

    /// Waits for the arm to arrive and for the fruit to leave the cup.
    #[state(superstate = "running")]
    fn releasing(&mut self, context: &mut Context, input: &Input) -> Response {
        let Input::Update = input else { return Super };
        if !context.has_arrived {
            if let Err(fault) = self.check_no_contact(context, Motion::Return) {
                return raise_fault(fault);
            }
            self.schedule_capture(context, None);
            return self.check_path_clear().map_or_else(raise_fault, |()| Super);
        }
        let status = context.robot_state.acknowledged_box_status();
        let is_cup_empty = status.is_some_and(|status| !status.holding);
        if status.is_some_and(|status| status.holding && status.grip == Grip::Open) {
            raise_fault(Fault::FruitStuck)
        } else if is_cup_empty
            && !self.plan_requests.is_idle()
            && self.can_continue_harvest(context)
        {
            self.task.clear_notice();
            Transition(CycleState::Localizing { is_tared: false })
        } else if is_tool_open(context) {
            self.continue_retreat(context)
        } else {
            self.wait_for_actuators(context)
        }
    }
}
