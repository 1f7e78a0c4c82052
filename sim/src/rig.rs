//! The simulated rig: emulators, world and evaluator. The caller supplies the time and does all I/O.

use std::sync::Arc;
use std::time::Duration;

use firmware_protocol::control_box;
use geometry::{CollisionModel, Point, Robot};

use crate::calibration_errors::CalibrationErrors;
use crate::emulator::{
    ArmEmulator, CameraEmulator, Carrier, ControlBoxEmulator, MotionSource, SerialLink,
};
use crate::evaluator::{Evaluator, OperatorRequest, Score, SimulationState};
use crate::fault_injector::{FaultInjector, FaultStatus};
use crate::fixtures::{Fixtures, TargetBoard};
use crate::orchard::Orchard;
use crate::reference::{SURVEY_JOINTS, TIME_STEP, build_nominal_robot};
use crate::render::{RenderScene, SceneSnapshot};
use crate::scenario::{CycleStep, FaultKind, FaultSpec, Scenario, ScenarioError};
use crate::world::{Cutter, World};

/// The delay from a pause request to the manual move of an `arm-moved` fault.
const MANUAL_MOVE_DELAY: Duration = Duration::from_secs(2);
/// A baud rate mismatch is modelled by clearing the low bits of each byte that the host receives.
const BAUD_MISMATCH_MASK: u8 = 0xF0;

/// A serial port of the rig.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    /// The arm's port.
    Arm,
    /// The control box's port.
    ControlBox,
}

/// A simulated robot in an orchard, with the evaluator that scores its controller.
pub struct Rig {
    now: Duration,
    /// The true geometry, including the calibration errors.
    robot: Robot,
    arm: ArmEmulator,
    control_box: ControlBoxEmulator,
    camera: CameraEmulator,
    carrier: Carrier,
    cutter: Cutter,
    world: World,
    /// In the orchard frame, which equals the base frame until the carrier moves.
    collision_model: CollisionModel,
    scene: Arc<RenderScene>,
    faults: FaultInjector,
    evaluator: Evaluator,
    fixtures: Fixtures,
    arm_baud: u32,
    /// Indexed by [`Port`]: whether the host's baud rate differs from the device's.
    has_baud_mismatch: [bool; 2],
    /// An `arm-moved` fault has started, and the arm has not been moved for it yet.
    is_manual_move_pending: bool,
    /// The centre of the controller's target, in the base frame.
    target_centre: Option<Point>,
    /// A `fruit-fallen` fault has started, and no fruit has fallen for it yet.
    is_fall_pending: bool,
}

impl Rig {
    /// Builds the rig of `scenario` for `seed`, with the arm at the survey pose.
    pub fn new(scenario: &Scenario, seed: u64) -> Result<Self, ScenarioError> {
        let orchard = Arc::new(Orchard::generate(scenario, seed)?);
        let errors = CalibrationErrors::from_seed(seed);
        let nominal_robot = build_nominal_robot(scenario.rig.arm_size, scenario.camera_mount());
        let robot = errors.apply_to(Robot { arm: scenario.build_firmware_arm(), ..nominal_robot });
        let collision_model = robot.build_collision_model(&SURVEY_JOINTS);
        let mut faults = FaultInjector::default();
        for fault in &scenario.faults {
            faults.add_fault(*fault);
        }
        let mut rig = Self {
            now: Duration::ZERO,
            arm: ArmEmulator::new(scenario, seed),
            control_box: ControlBoxEmulator::new(seed),
            camera: CameraEmulator::new(robot.camera, &collision_model, seed),
            carrier: Carrier::default(),
            cutter: Cutter::default(),
            scene: Arc::new(RenderScene::new(&orchard, &collision_model, scenario, errors, seed)),
            evaluator: Evaluator::new(orchard.fruit.len(), seed),
            world: World::new(orchard, scenario.wind_mm, seed),
            collision_model,
            robot,
            faults,
            fixtures: Fixtures::default(),
            arm_baud: scenario.get_arm_link_parameters().baud,
            has_baud_mismatch: [false; 2],
            is_manual_move_pending: false,
            target_centre: None,
            is_fall_pending: false,
        };
        // Activates the faults that start at time zero before a host can open a port.
        rig.step();
        Ok(rig)
    }

    /// Replaces the orchard with that of `seed`, as at a new station, and resets the score.
    pub fn regenerate_orchard(
        &mut self,
        scenario: &Scenario,
        seed: u64,
    ) -> Result<(), ScenarioError> {
        let orchard = Arc::new(Orchard::generate(scenario, seed)?);
        let errors = self.scene.calibration_errors();
        self.scene =
            Arc::new(RenderScene::new(&orchard, &self.collision_model, scenario, errors, seed));
        self.carrier = Carrier::default();
        let controller_model = self.evaluator.controller_model.take();
        self.evaluator = Evaluator::new(orchard.fruit.len(), seed);
        self.evaluator.controller_model = controller_model;
        self.world = World::new(orchard, scenario.wind_mm, seed);
        Ok(())
    }

    /// Runs every time step that ends at or before `now`.
    pub fn advance_to(&mut self, now: Duration) {
        while self.now + TIME_STEP <= now {
            self.now += TIME_STEP;
            self.step();
        }
    }

    fn step(&mut self) {
        self.faults.step(self.now);
        self.apply_manual_move();
        self.apply_fruit_fall();
        self.cutter.is_jammed = self.faults.is_active(FaultKind::CutterJam);
        self.cutter.is_blunt = self.faults.is_active(FaultKind::CutIncomplete);

        self.arm.step(self.now, &self.faults);
        self.carrier.step(self.control_box.outputs.clear_to_move, &self.faults);
        self.robot.camera = self.camera.get_mount(&self.faults);
        let joints = self.arm.mechanics.get_true_joints(self.now);
        let base_offset = self.carrier.base_offset();
        self.collision_model = self.robot.build_collision_model(&joints).translated(base_offset);
        self.camera.step(&self.collision_model, &self.faults);

        let forces = self.world.step(&self.collision_model, self.cutter.grasp);
        let axial_force_n = forces.axial_force_n + self.fixtures.step(&self.collision_model);
        let is_parked = self.carrier.is_parked();
        self.control_box.step(self.now, axial_force_n, &self.cutter, is_parked, &self.faults);
        let outputs = self.control_box.outputs;
        let cutter_events =
            self.cutter.step(outputs, &self.collision_model, &mut self.world, &forces);

        self.evaluator.observe_step(&SimulationState {
            now: self.now,
            robot: &self.robot,
            arm: &self.arm,
            collision_model: &self.collision_model,
            base_offset,
            world: &self.world,
            forces: &forces,
            cutter_events: &cutter_events,
            permit_count: self.control_box.interlock.get_status().permit_count,
            is_clear_to_move: outputs.clear_to_move,
            faults: &self.faults,
        });
    }

    /// Applies an `arm-moved` fault once the arm is paused and stationary.
    fn apply_manual_move(&mut self) {
        self.is_manual_move_pending |= self.faults.is_starting(FaultKind::ArmMoved);
        let paused_at = self.evaluator.get_pause_time();
        let is_due = paused_at.is_some_and(|paused_at| self.now - paused_at > MANUAL_MOVE_DELAY);
        if self.is_manual_move_pending && is_due && !self.arm.is_moving() {
            self.is_manual_move_pending = false;
            self.arm.start_manual_move();
        }
    }

    /// Applies a `fruit-fallen` fault to the controller's target, unless the grip holds it.
    fn apply_fruit_fall(&mut self) {
        self.is_fall_pending |= self.faults.is_starting(FaultKind::FruitFallen);
        if self.is_fall_pending
            && !self.cutter.is_holding_fruit()
            && let Some(centre) = self.target_centre
        {
            let position = centre + self.carrier.base_offset();
            self.is_fall_pending = !self.world.detach_fruit_near(&position);
        }
    }

    fn get_link_mut(&mut self, port: Port) -> &mut SerialLink {
        match port {
            Port::Arm => &mut self.arm.link,
            Port::ControlBox => &mut self.control_box.link,
        }
    }

    /// Whether the device of `port` is plugged in.
    pub fn is_connected(&self, port: Port) -> bool {
        let unplug_fault = match port {
            Port::Arm => FaultKind::ArmUnplug,
            Port::ControlBox => FaultKind::BoxUnplug,
        };
        !self.has_fault(unplug_fault)
    }

    /// Opens `port` at `baud`, and discards the bytes that have already arrived.
    pub fn open_port(&mut self, port: Port, baud: u32) {
        let device_baud = match port {
            Port::Arm => self.arm_baud,
            Port::ControlBox => control_box::BAUD,
        };
        self.has_baud_mismatch[port as usize] = baud != device_baud;
        self.read(port);
        if port == Port::Arm {
            self.arm.handle_port_open();
        }
    }

    /// Starts to transmit `bytes` from the host to the device of `port`.
    pub fn write(&mut self, port: Port, bytes: &[u8]) {
        if self.has_baud_mismatch[port as usize] {
            return;
        }
        match port {
            Port::Arm => self.arm.link.incoming.send_bytes(self.now, bytes),
            Port::ControlBox => self.control_box.write_request(self.now, bytes, &self.faults),
        }
    }

    /// Returns the bytes that have reached the host on `port` since the previous call.
    pub fn read(&mut self, port: Port) -> Vec<u8> {
        let mask = if self.has_baud_mismatch[port as usize] { BAUD_MISMATCH_MASK } else { u8::MAX };
        let now = self.now;
        let line = &mut self.get_link_mut(port).outgoing;
        std::iter::from_fn(|| line.receive_byte(now).map(|(_, byte)| byte & mask)).collect()
    }

    /// Captures the scene of the camera's next frame. The snapshot renders without the rig's lock.
    pub fn capture_scene(&mut self) -> SceneSnapshot {
        self.camera.capture_scene(self.now, &self.faults, |exposed_at, model, previous_model| {
            SceneSnapshot::new(&self.scene, &self.world, model, previous_model.camera, exposed_at)
                .with_target(self.fixtures.get_target_mesh(model))
        })
    }

    /// Reports the operator's `request` to the evaluator.
    pub fn notify_request(&mut self, request: OperatorRequest) {
        self.evaluator.notify_request(self.now, request);
    }

    /// Sets the controller's calibrated model, in which the evaluator interprets reported positions.
    pub fn set_controller_model(&mut self, robot: Robot) {
        self.evaluator.controller_model = Some(robot);
    }

    /// Reports the controller's published status. `step` and `attempt_count` trigger faults and
    /// obstacles. `target_centre`, in the base frame, is scored for its position error.
    pub fn notify_status(
        &mut self,
        step: Option<CycleStep>,
        attempt_count: usize,
        target_centre: Option<Point>,
    ) {
        self.evaluator.set_reported_target(target_centre);
        self.target_centre = target_centre;
        if let Some(step) = step {
            self.faults.notify_cycle_step(step, attempt_count);
            self.spawn_obstacles(step);
        }
    }

    /// Adds the obstacles that `step` triggers to the world.
    fn spawn_obstacles(&mut self, step: CycleStep) {
        for index in 0..self.world.orchard.obstacles.len() {
            let is_triggered = self.world.orchard.obstacles[index].trigger_step == Some(step);
            if is_triggered && !self.world.is_obstacle_present[index] {
                self.world.is_obstacle_present[index] = true;
                self.evaluator.notify_obstacle_spawned(index, &self.world, &self.collision_model);
            }
        }
    }

    /// Adds `fault` to those of the scenario.
    pub fn inject_fault(&mut self, fault: FaultSpec) {
        self.faults.add_fault(fault);
    }

    /// Ends every active fault of `kind`.
    pub fn clear_fault(&mut self, kind: FaultKind) {
        self.faults.clear_fault(kind);
    }

    /// Whether a fault of `kind` is active.
    pub fn has_fault(&self, kind: FaultKind) -> bool {
        self.faults.is_active(kind)
    }

    /// Returns the persistence of the active faults. Arm motion that a fault caused is transient.
    pub fn get_fault_status(&self) -> FaultStatus {
        let status = self.faults.get_status();
        if self.has_transient_fault() { status.max(FaultStatus::Transient) } else { status }
    }

    /// Whether a fault of finite duration is active, or a fault is still moving the arm.
    /// Permanent faults do not affect the result.
    pub fn has_transient_fault(&self) -> bool {
        let is_fault_motion = matches!(self.arm.get_motion_source(), MotionSource::Fault(_));
        (is_fault_motion && self.arm.is_moving()) || self.faults.has_transient_fault()
    }

    /// Counts the faults that have started.
    pub fn count_injected_faults(&self) -> usize {
        self.faults.count_started()
    }

    /// Counts the faults that have ended.
    pub fn count_ended_faults(&self) -> usize {
        self.faults.count_ended()
    }

    /// Whether an `arm-moved` fault is waiting for a pause.
    pub fn is_manual_move_pending(&self) -> bool {
        self.is_manual_move_pending
    }

    /// Starts or stops pressing the cup with a rod.
    pub fn set_cup_pressed(&mut self, is_pressed: bool) {
        self.fixtures.rod_force_n = is_pressed.then_some(0.0);
    }

    /// Puts a ball in the cup, which the grip holds in place of a fruit.
    pub fn insert_test_ball(&mut self) {
        self.cutter.has_test_ball = true;
    }

    /// Sets the test mass on the cup. The sensor measures the axial component of its weight.
    pub fn set_cup_load(&mut self, mass_g: f64) {
        self.fixtures.test_mass_g = mass_g;
    }

    /// Sets or removes the calibration target, which the camera renders and the rim can contact.
    pub fn set_target_board(&mut self, board: Option<TargetBoard>) {
        self.fixtures.set_target_board(board);
    }

    /// Whether the arm is moving or has pending moves.
    pub fn is_arm_moving(&self) -> bool {
        self.arm.is_moving()
    }

    /// Returns the true tool centre point, the centre of the rim, in the base frame.
    pub fn get_tcp_position(&self) -> Point {
        self.collision_model.tcp_position() - self.carrier.base_offset()
    }

    /// Whether the control box holds a firing permit.
    pub fn has_permit(&self) -> bool {
        self.control_box.interlock.get_status().cutter == control_box::Cutter::Permitted
    }

    /// Whether the control box's blade output is on.
    pub fn is_blade_driven(&self) -> bool {
        self.control_box.outputs.blade
    }

    /// Computes the score of the run up to the current time.
    pub fn compute_score(&self) -> Score {
        let score = self.evaluator.compute_score(&self.robot, &self.world, self.scene.light());
        Score { injected_fault_count: self.count_injected_faults(), ..score }
    }
}
