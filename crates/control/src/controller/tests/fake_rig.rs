//! A fast fake of the rig: the real interlock, an arm with no dynamics, and one short fixed pick.

use std::collections::VecDeque;
use std::time::Duration;

use firmware_protocol::control_box::{Action, Cutter, HostCommand, Inputs, Interlock, Outputs};
use geometry::{DepthFrame, Intrinsics, Joints, Robot};
use perception::{CameraObservation, TargetTracker};
use planning::task_planner::{NextAction, PlanRequest, PlanResponse, PlannedAttempt};
use planning::{InsertionZones, MotionPlanner, Path, PickPlan, RetreatPath};
use safety::ContactZone;
use safety::robot_state::{Device, JointState};
use settings::Settings;
use strum::{EnumCount, VariantArray};

use crate::event::{ArmCommand, CameraCommand, Command, ControlBoxCommand, Event};

/// The arm executes one segment per tick.
const TICK_PERIOD: Duration = Duration::from_millis(20);
/// Positions along the tool's axis, from the rim at the survey pose.
const FRUIT_POSITION_MM: f64 = -40.0;
const INSERTION_START_MM: f64 = 5.0;
const CREEP_START_MM: f64 = 8.0;
const BRANCH_POSITION_MM: f64 = 12.0;
const INSERTION_END_MM: f64 = 24.0;
const CREEP_START_TOLERANCE_MM: f64 = 0.5;

const BOX_SAMPLES_PER_TICK: u32 = 10;
const BOX_SAMPLE_PERIOD_MS: u32 = 2;
const BLADE_TRAVEL_MS: u32 = 400;
const BRANCH_STIFFNESS_CN_MM: f64 = 80.0;
const CUP_LOAD_CN: f64 = 400.0;
/// A sawtooth of this period keeps the interlock from reporting a frozen sensor.
const NOISE_PERIOD_SAMPLES: u32 = 3;
const ARM_PUSH_DEG: f64 = 2.0;

const INTRINSICS: Intrinsics =
    Intrinsics { width: 4, height: 4, focal_px: [4.0; 2], centre_px: [2.0; 2], baseline_mm: 63.0 };

/// A condition that can be injected for a number of ticks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, VariantArray)]
pub enum Condition {
    EmergencyStop,
    GuardOpen,
    Unparked,
    BasketFull,
    ArmSilent,
    ArmStalled,
    BoxSilent,
    ForceSensorSilent,
    CupLoaded,
    /// The responses of the camera, the planner and the disk are delayed.
    ResponsesDelayed,
    NoFruit,
}

pub struct FakeRig {
    now: Duration,
    settings: Settings,
    robot: Robot,
    /// Indexed by [`Condition`].
    remaining_ticks: [u32; Condition::COUNT],
    joints: Joints,
    is_arm_port_open: bool,
    arm_queue: VecDeque<Joints>,
    interlock: Interlock,
    box_outputs: Outputs,
    box_queue: VecDeque<ControlBoxCommand>,
    last_box_command: HostCommand,
    /// The blade's travel time from its open position.
    blade_position_ms: u32,
    responses: Vec<Event>,
    failed_actors: Vec<Device>,
}

impl FakeRig {
    pub fn new(settings: &Settings) -> Self {
        Self {
            now: Duration::ZERO,
            settings: settings.clone(),
            robot: settings.build_calibrated_robot(),
            remaining_ticks: [0; _],
            joints: settings.poses.survey,
            is_arm_port_open: settings.arm.open_at_startup,
            arm_queue: VecDeque::new(),
            interlock: Interlock::default(),
            box_outputs: Outputs::default(),
            box_queue: VecDeque::new(),
            last_box_command: HostCommand { sequence: 0, action: Action::None, stowed: false },
            blade_position_ms: 0,
            responses: Vec::new(),
            failed_actors: Vec::new(),
        }
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn inject_condition(&mut self, condition: Condition, tick_count: u32) {
        self.remaining_ticks[condition as usize] = tick_count;
    }

    fn has_condition(&self, condition: Condition) -> bool {
        self.remaining_ticks[condition as usize] > 0
    }

    pub fn fail_actor(&mut self, device: Device) {
        self.failed_actors.push(device);
    }

    pub fn restart_box(&mut self) {
        self.interlock = Interlock::default();
    }

    pub fn push_arm(&mut self) {
        self.joints.0[0] += ARM_PUSH_DEG;
    }

    fn get_extension_mm(&self) -> f64 {
        let survey_position = self.robot.tcp_position(&self.settings.poses.survey);
        self.robot.tcp_position(&self.joints).x - survey_position.x
    }

    pub fn is_near_branch(&self) -> bool {
        (CREEP_START_MM - CREEP_START_TOLERANCE_MM..=INSERTION_END_MM)
            .contains(&self.get_extension_mm())
    }

    pub fn is_arm_queue_empty(&self) -> bool {
        self.arm_queue.is_empty()
    }

    pub fn is_cutter_armed(&self) -> bool {
        matches!(self.interlock.get_status().cutter, Cutter::Permitted | Cutter::Cutting)
    }

    pub fn is_carrier_clear_to_move(&self) -> bool {
        self.box_outputs.clear_to_move
    }

    pub fn execute_command(&mut self, command: Command) {
        match command {
            Command::Arm(ArmCommand::OpenPort) => self.is_arm_port_open = true,
            Command::Arm(ArmCommand::Move(segment)) => {
                self.arm_queue.push_back(segment.into_inner().target)
            }
            Command::Arm(ArmCommand::Flush(_)) => self.arm_queue.clear(),
            Command::ControlBox(command) => self.box_queue.push_back(command),
            Command::Camera(CameraCommand::CaptureAndDetect) => {
                let observation = CameraObservation::from_depth_frame(self.capture_empty_frame());
                self.responses.push(Event::FrameProcessed(Box::new(observation)));
            }
            Command::Camera(_) => {
                self.responses.push(Event::DepthFrame(self.capture_empty_frame()))
            }
            Command::Plan(id, request) => {
                self.responses.push(Event::PlanReady(id, Box::new(self.create_response(*request))))
            }
            Command::SaveRetreatPath(_) => self.responses.push(Event::RetreatPathSaved),
        }
    }

    fn capture_empty_frame(&self) -> DepthFrame {
        let depth_mm = vec![f32::NAN; INTRINSICS.width * INTRINSICS.height];
        DepthFrame { exposed_at: self.now, intrinsics: INTRINSICS, depth_mm }
    }

    fn create_response(&self, request: PlanRequest) -> PlanResponse {
        let action = if self.has_condition(Condition::NoFruit) {
            NextAction::Finish
        } else {
            NextAction::Pick(Box::new(self.plan_attempt(&request.planner, &request.start_joints)))
        };
        PlanResponse {
            action,
            skipped: Vec::new(),
            track_update: request.world.estimate_scene().into_track_update(),
            view_history: request.view_history,
            sway_amplitude_mm: None,
        }
    }

    /// A pick along the tool's axis from `start`, at creep speed.
    fn plan_attempt(&self, planner: &MotionPlanner, start: &Joints) -> PlannedAttempt {
        let transit = Path::along_axis(&self.robot, start, INSERTION_START_MM).unwrap();
        let insertion_length_mm = INSERTION_END_MM - INSERTION_START_MM;
        let insertion = Path::along_axis(&self.robot, &transit.end(), insertion_length_mm).unwrap();
        let model = self.robot.build_collision_model(start);
        let get_axis_point = |position_mm| model.tcp_position() + model.tool_axis() * position_mm;
        let create_zone = |start_mm| ContactZone {
            start: get_axis_point(start_mm),
            direction: model.tool_axis(),
            length_mm: INSERTION_END_MM - start_mm,
        };
        let plan = PickPlan {
            retreat_path: RetreatPath {
                withdrawal: Some(insertion.reversed()),
                return_paths: vec![transit.reversed()],
                is_unverified: false,
            },
            approach: planner.plan_at_creep_speed(transit.concatenate(&insertion).unwrap()),
            zones: InsertionZones {
                insertion: create_zone(INSERTION_START_MM),
                creep: create_zone(CREEP_START_MM),
                firing: create_zone(CREEP_START_MM),
            },
            entry_time_s: 0.0,
            radial_clearance_mm: 0.0,
            final_approach: None,
        };
        let target_tracker = TargetTracker::stationary(self.now, get_axis_point(FRUIT_POSITION_MM));
        PlannedAttempt { track_id: 1, bbox: [0.0; 4], width_mm: 70.0, plan, target_tracker }
    }

    /// Advances by one tick, and returns the events that the actors would send.
    pub fn run_tick(&mut self) -> Vec<Event> {
        for tick_count in &mut self.remaining_ticks {
            *tick_count = tick_count.saturating_sub(1);
        }
        let mut events = Vec::new();
        if let Some(device) = self.failed_actors.pop() {
            self.restart_actor(device);
            events.push(Event::ActorFailed(device, "injected failure".into()));
        }
        let previous_extension_mm = self.get_extension_mm();
        let is_arm_blocked = self.has_condition(Condition::ArmStalled)
            || self.has_condition(Condition::EmergencyStop);
        if !is_arm_blocked && let Some(target) = self.arm_queue.pop_front() {
            self.joints = target;
        }
        self.run_interlock(previous_extension_mm);
        self.now += TICK_PERIOD;
        if self.is_arm_port_open && !self.has_condition(Condition::ArmSilent) {
            events.push(Event::ArmFeedback(self.get_joint_state()));
        }
        if !self.has_condition(Condition::BoxSilent) {
            events.push(self.exchange_with_box());
        }
        if !self.has_condition(Condition::ResponsesDelayed) {
            events.append(&mut self.responses);
        }
        if events.is_empty() {
            events.push(Event::Tick);
        }
        events
    }

    fn get_joint_state(&self) -> JointState {
        JointState {
            joints: self.joints,
            updated_joints: [true; 6],
            flange_position: self
                .robot
                .arm
                .forward_kinematics(&self.joints)
                .translation
                .vector
                .into(),
            is_cycle_complete: true,
            ..JointState::default()
        }
    }

    /// Discards the state that the actor of `device` loses in a restart.
    fn restart_actor(&mut self, device: Device) {
        match device {
            Device::Arm => self.is_arm_port_open = self.settings.arm.open_at_startup,
            Device::ControlBox => {
                self.box_queue.clear();
                self.last_box_command.stowed = false;
            }
            Device::Camera => self
                .responses
                .retain(|event| !matches!(event, Event::FrameProcessed(_) | Event::DepthFrame(_))),
            Device::Planner => {
                self.responses.retain(|event| !matches!(event, Event::PlanReady(..)))
            }
            Device::Disk => {}
        }
    }

    /// Runs the interlock for one tick, during which the rim moves linearly from `start_mm`.
    fn run_interlock(&mut self, start_mm: f64) {
        let travel_mm = self.get_extension_mm() - start_mm;
        let load_cn = if self.has_condition(Condition::CupLoaded) { CUP_LOAD_CN } else { 0.0 };
        for sample in 1..=BOX_SAMPLES_PER_TICK {
            let position_mm =
                start_mm + travel_mm * f64::from(sample) / f64::from(BOX_SAMPLES_PER_TICK);
            let deflection_mm = (position_mm - BRANCH_POSITION_MM).max(0.0);
            let noise_cn = f64::from(sample % NOISE_PERIOD_SAMPLES);
            let force_cn = BRANCH_STIFFNESS_CN_MM * deflection_mm + noise_cn + load_cn;
            let inputs = Inputs {
                force_cn: (!self.has_condition(Condition::ForceSensorSilent))
                    .then_some(force_cn as i16),
                emergency_stop: self.has_condition(Condition::EmergencyStop),
                guard_open: self.has_condition(Condition::GuardOpen),
                blade_open: self.blade_position_ms == 0,
                blade_closed: self.blade_position_ms == BLADE_TRAVEL_MS,
                holding: self.box_outputs.grip,
                parked: !self.has_condition(Condition::Unparked),
                basket_full: self.has_condition(Condition::BasketFull),
            };
            let now_ms = self.now.as_millis() as u32 + BOX_SAMPLE_PERIOD_MS * sample;
            self.box_outputs = self.interlock.step(now_ms, inputs);
            self.blade_position_ms = if self.box_outputs.blade {
                BLADE_TRAVEL_MS.min(self.blade_position_ms + BOX_SAMPLE_PERIOD_MS)
            } else {
                self.blade_position_ms.saturating_sub(BOX_SAMPLE_PERIOD_MS)
            };
        }
    }

    /// Sends the next queued command, or a heartbeat, and returns the status.
    fn exchange_with_box(&mut self) -> Event {
        let queued = self.box_queue.pop_front();
        let acknowledged_count = usize::from(queued.is_some());
        self.last_box_command.sequence += 1;
        self.last_box_command.action = Action::None;
        match queued {
            Some(ControlBoxCommand::Execute(action)) => {
                self.last_box_command.action = action.into_inner()
            }
            Some(ControlBoxCommand::SetStowed(stowed)) => {
                self.last_box_command.stowed = stowed.into_inner().0
            }
            Some(ControlBoxCommand::SuspendHeartbeat(_)) | None => {}
        }
        self.interlock.handle_command(self.last_box_command);
        let status = self.interlock.get_status();
        self.box_outputs.clear_to_move = status.clear_to_move;
        Event::BoxStatus(status, acknowledged_count)
    }
}
