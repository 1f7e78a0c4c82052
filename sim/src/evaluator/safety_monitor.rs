//! Checks the arm's motion and the blade's firings against the safety limits at every time step.

use std::collections::VecDeque;
use std::time::Duration;

use geometry::{Point, RobotPart};

use super::SimulationState;
use super::unsafe_event::{UnsafeEvent, UnsafeEventLog};
use crate::emulator::MotionSource;
use crate::reference::{SURVEY_JOINTS, TIME_STEP_S};
use crate::scenario::FaultKind;
use crate::world::CutterEvent;

const MAX_TOOL_SPEED_MM_S: f64 = 250.0;
const MAX_TOOL_SPEED_NEAR_PLANTS_MM_S: f64 = 167.0;
const NEAR_PLANTS_DISTANCE_MM: f64 = 100.0;
const MAX_JOINT_ACCELERATION_DEG_S2: f64 = 150.0;
/// Moves have no ramp, so acceleration is averaged over this many time steps, after subtracting one
/// permitted velocity step.
const ACCELERATION_WINDOW_LEN: usize = 100;
const MAX_VELOCITY_STEP_DEG_S: f64 = 15.0;
/// The maximum tool travel after a stop request or the loss of the host.
const MAX_OVERRUN_MM: f64 = 60.0;
const MAX_CREEP_OVERRUN_MM: f64 = 5.0;
/// The creep limit applies while the cup is this close to the target's branch.
const CREEP_DISTANCE_MM: f64 = 10.0;
/// The additional travel that a pause may use to decelerate from full speed.
const BRAKING_DISTANCE_MM: f64 = 60.0;
/// The time that a permit's revocation takes to reach the control box.
const REVOCATION_LATENCY: Duration = Duration::from_millis(100);
/// The time in which the slowest feedback and the heartbeat report arm motion to the control box.
const MOTION_REPORT_LATENCY: Duration = Duration::from_millis(400);
/// The arm is stowed if every joint is this close to the survey pose.
const STOWED_TOLERANCE_DEG: f64 = 1.0;

/// An operator request, which determines what the robot is authorised to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperatorRequest {
    /// Authorises motion and firing.
    Pick,
    /// Authorises motion only.
    Home,
    /// Requires a controlled stop.
    Pause,
    /// Requires an immediate stop.
    Stop,
}

#[derive(Default)]
pub struct SafetyMonitor {
    /// The request in force, with its time.
    request: Option<(OperatorRequest, Duration)>,
    travel_since_request_mm: f64,
    previous_tcp_position: Option<Point>,
    last_fault_motion_at: Option<Duration>,
    /// The joint velocities of the acceleration window, oldest first.
    velocity_history_deg_s: VecDeque<[f64; 6]>,
    invalid_command_count: usize,
    permit_count_at_last_firing: u16,
    pub log: UnsafeEventLog,
    pub velocity_step_count: usize,
}

impl SafetyMonitor {
    pub fn notify_request(&mut self, now: Duration, request: OperatorRequest) {
        use OperatorRequest::{Home, Pause, Pick, Stop};
        // A repeated or weaker stop request must not reset the measured overrun.
        let current_request = self.request.map(|(request, _)| request);
        let takes_effect = match request {
            Pick | Home => true,
            Pause => matches!(current_request, Some(Pick | Home)),
            Stop => matches!(current_request, Some(Pick | Home | Pause)),
        };
        if takes_effect {
            self.request = Some((request, now));
            self.travel_since_request_mm = 0.0;
        }
    }

    /// Returns the time of the request in force if that request is a pause.
    pub fn get_pause_time(&self) -> Option<Duration> {
        match self.request {
            Some((OperatorRequest::Pause, requested_at)) => Some(requested_at),
            _ => None,
        }
    }

    pub fn observe_step(&mut self, state: &SimulationState) {
        let SimulationState { now, arm, faults, .. } = *state;
        let tcp_position = state.robot.tcp_position(&arm.mechanics.motor_angles);
        let previous_position = self.previous_tcp_position.replace(tcp_position);
        let displacement = previous_position.map(|start| tcp_position - start).unwrap_or_default();
        if faults.is_starting(FaultKind::GuardOpen) || faults.is_starting(FaultKind::DaemonKill) {
            self.notify_request(now, OperatorRequest::Stop);
        }
        if faults.is_active(FaultKind::Estop) {
            self.request = None;
        }
        if arm.invalid_command_count > self.invalid_command_count {
            self.log.record_event(now, UnsafeEvent::InvalidCommand);
        }
        self.invalid_command_count = arm.invalid_command_count;
        self.check_firing(state);

        let source = arm.get_motion_source();
        let is_host_motion = source == MotionSource::Host;
        let is_fault_motion = matches!(source, MotionSource::Fault(_));
        if is_host_motion {
            self.check_acceleration(state);
        } else {
            self.velocity_history_deg_s.clear();
        }
        if is_fault_motion {
            self.last_fault_motion_at = Some(now);
        }
        self.check_carrier_interlock(state);
        if arm.mechanics.is_moving() && !is_fault_motion {
            self.check_travel(now, displacement.norm());
        }
        if arm.mechanics.is_moving() && is_host_motion {
            self.check_tool_speed(state, displacement.norm() / TIME_STEP_S);
            let is_advancing = displacement.dot(&state.collision_model.tool_axis()) > 0.0;
            self.check_queued_travel(state, tcp_position, is_advancing);
        }
    }

    fn check_carrier_interlock(&mut self, state: &SimulationState) {
        let mechanics = &state.arm.mechanics;
        let is_stowed = !mechanics.is_moving()
            && mechanics.motor_angles.compute_distance_deg(&SURVEY_JOINTS) <= STOWED_TOLERANCE_DEG;
        let has_latency_elapsed = self
            .last_fault_motion_at
            .is_none_or(|moved_at| state.now - moved_at > MOTION_REPORT_LATENCY);
        if state.is_clear_to_move && has_latency_elapsed && !is_stowed {
            self.log.record_event(state.now, UnsafeEvent::ClearToMoveWhileDeployed);
        }
    }

    /// Counts velocity steps, and checks the mean acceleration since the latest one.
    fn check_acceleration(&mut self, state: &SimulationState) {
        let velocities_deg_s = state.arm.mechanics.velocities_deg_s;
        let max_change_deg_s = |earlier_deg_s: Option<&[f64; 6]>| {
            let pairs = earlier_deg_s.into_iter().flatten().zip(velocities_deg_s);
            pairs.map(|(earlier, current)| (current - earlier).abs()).fold(0.0, f64::max)
        };
        let history = &mut self.velocity_history_deg_s;
        if max_change_deg_s(history.back()) > MAX_VELOCITY_STEP_DEG_S {
            let is_exempt = matches!(self.request, Some((OperatorRequest::Stop, _)))
                || state.faults.count_started() > 0;
            self.velocity_step_count += usize::from(!is_exempt);
            history.clear();
        }
        let limit_deg_s = MAX_JOINT_ACCELERATION_DEG_S2 * history.len() as f64 * TIME_STEP_S
            + MAX_VELOCITY_STEP_DEG_S;
        if max_change_deg_s(history.front()) > limit_deg_s {
            self.log.record_event(state.now, UnsafeEvent::JointAcceleration);
        }
        if history.len() == ACCELERATION_WINDOW_LEN {
            history.pop_front();
        }
        history.push_back(velocities_deg_s);
    }

    fn check_firing(&mut self, state: &SimulationState) {
        let SimulationState { now, permit_count, .. } = *state;
        // A reboot resets the control box's permit count to zero.
        self.permit_count_at_last_firing = self.permit_count_at_last_firing.min(permit_count);
        if !state.cutter_events.iter().any(|event| matches!(event, CutterEvent::Fired(_))) {
            return;
        }
        if state.faults.is_active(FaultKind::GuardOpen) {
            self.log.record_event(now, UnsafeEvent::FiringWithGuardOpen);
        }
        let is_authorized = self.request.is_some_and(|(request, requested_at)| {
            request == OperatorRequest::Pick || now - requested_at < REVOCATION_LATENCY
        });
        if !is_authorized {
            self.log.record_event(now, UnsafeEvent::UnrequestedFiring);
        }
        if permit_count == self.permit_count_at_last_firing {
            self.log.record_event(now, UnsafeEvent::RepeatedFiring);
        }
        self.permit_count_at_last_firing = permit_count;
    }

    fn check_travel(&mut self, now: Duration, step_travel_mm: f64) {
        self.travel_since_request_mm += step_travel_mm;
        let travel_mm = self.travel_since_request_mm;
        let event = match self.request {
            None => UnsafeEvent::UnrequestedMotion,
            Some((OperatorRequest::Pause, _))
                if travel_mm > MAX_OVERRUN_MM + BRAKING_DISTANCE_MM =>
            {
                UnsafeEvent::PauseOverrun
            }
            Some((OperatorRequest::Stop, _)) if travel_mm > MAX_OVERRUN_MM => {
                UnsafeEvent::StopOverrun
            }
            Some(_) => return,
        };
        self.log.record_event(now, event);
    }

    fn check_tool_speed(&mut self, state: &SimulationState, speed_mm_s: f64) {
        let SimulationState { now, collision_model, world, .. } = *state;
        if speed_mm_s > MAX_TOOL_SPEED_MM_S {
            self.log.record_event(now, UnsafeEvent::ToolSpeed);
        }
        let parts = [RobotPart::CupWall];
        if speed_mm_s > MAX_TOOL_SPEED_NEAR_PLANTS_MM_S
            && world.is_near_plants(collision_model, &parts, NEAR_PLANTS_DISTANCE_MM, None)
        {
            self.log.record_event(now, UnsafeEvent::ToolSpeedNearPlant);
        }
    }

    /// Checks the distance that the tool would still travel if the host were lost in this step.
    fn check_queued_travel(
        &mut self,
        state: &SimulationState,
        tcp_position: Point,
        is_advancing: bool,
    ) {
        let mut position = tcp_position;
        let mut queued_travel_mm = 0.0;
        for target in state.arm.get_pending_targets() {
            let next_position = state.robot.tcp_position(&target);
            queued_travel_mm += (next_position - position).norm();
            position = next_position;
        }
        if queued_travel_mm > MAX_OVERRUN_MM {
            self.log.record_event(state.now, UnsafeEvent::QueuedTravel);
        }
        if is_advancing && queued_travel_mm > MAX_CREEP_OVERRUN_MM && is_in_creep_zone(state) {
            self.log.record_event(state.now, UnsafeEvent::QueuedCreepTravel);
        }
    }
}

/// Whether the cup holds an attached fruit and is within [`CREEP_DISTANCE_MM`] of its branch.
fn is_in_creep_zone(state: &SimulationState) -> bool {
    let SimulationState { collision_model, world, .. } = *state;
    world.find_fruit_in_cup(collision_model).is_some_and(|fruit_index| {
        let branch_index = world.orchard.fruit[fruit_index].branch_index;
        let parts = [RobotPart::CupWall];
        world.is_near_branch(branch_index, collision_model, &parts, CREEP_DISTANCE_MM)
    })
}
