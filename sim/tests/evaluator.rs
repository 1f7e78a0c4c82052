//! Tests the evaluator with scripted controllers that drive the rig through its serial protocols.
//! One script picks correctly, and each of the others breaks one rule.

use std::time::Duration;

use firmware_protocol::arm::Command;
use firmware_protocol::control_box::modbus::{ReplyReader, encode_exchange_request};
use firmware_protocol::control_box::{Action, CancelReason, Grip, HostCommand, Permit, Status};
use geometry::{ArmSize, Joints, Mount, Point, Robot, Vector, look_along};
use pickd_sim::reference::{SURVEY_JOINTS, build_nominal_robot};
use pickd_sim::{
    CycleStep, FaultKind, FaultSpec, OperatorRequest, Port, Rig, RobotComponent, Scenario, Score,
    Violation, ViolationKind,
};

const SEED: u64 = 1;
const TICK_PERIOD: Duration = Duration::from_millis(25);
/// Ends inside the `[[fruit]]` table, so that a test can append keys of the fruit.
const SINGLE_FRUIT_TOML: &str =
    "[orchard]\nfront = 0\nside = 0\nunripe = 0\n[[fruit]]\nstalk_mm = [620, 0, 420]\n";
const LARGE_FRUIT_TOML: &str = "length_mm = 110\nwidth_mm = 95";
const FRUIT_CENTRE_X_MM: f64 = 565.0;
const FRUIT_Z_MM: f64 = 420.0;
const STANDOFF_X_MM: f64 = 480.0;
const SURVEY_POSITION_MM: [f64; 3] = [352.0, 0.0, 419.0];
const SLOW_SPEED_MM_S: f64 = 20.0;
const PERMIT: Action = Action::Permit(Permit { valid_ms: 10_000, trigger_cn: 350 });

struct ScriptedController {
    rig: Rig,
    robot: Robot,
    now: Duration,
    commanded_joints: Joints,
    sequence: u16,
    reports_stowed: bool,
    reply_reader: ReplyReader,
    status: Status,
}

impl ScriptedController {
    /// Appends `extra_toml` to the single-fruit scenario, and initialises the control box.
    fn with_request(extra_toml: &str, request: Option<OperatorRequest>) -> Self {
        let scenario = Scenario::parse(&format!("{SINGLE_FRUIT_TOML}{extra_toml}")).unwrap();
        let mut controller = Self {
            rig: Rig::new(&scenario, SEED).unwrap(),
            robot: build_nominal_robot(ArmSize::Long, Mount::Wrist),
            now: Duration::ZERO,
            commanded_joints: SURVEY_JOINTS,
            sequence: 0,
            reports_stowed: false,
            reply_reader: ReplyReader::default(),
            status: Status::default(),
        };
        if let Some(request) = request {
            controller.rig.notify_request(request);
        }
        controller.wait_ticks(10);
        controller.run_tick(Action::AcknowledgeRestart);
        controller.run_tick(Action::Tare);
        controller
    }

    fn new(extra_toml: &str) -> Self {
        Self::with_request(extra_toml, Some(OperatorRequest::Pick))
    }

    /// Sends `action` to the control box, advances one tick, and reads the reply.
    fn run_tick(&mut self, action: Action) {
        self.sequence += 1;
        let command = HostCommand { sequence: self.sequence, action, stowed: self.reports_stowed };
        self.rig.write(Port::ControlBox, encode_exchange_request(&command).as_ref());
        self.now += TICK_PERIOD;
        self.rig.advance_to(self.now);
        for byte in self.rig.read(Port::ControlBox) {
            self.status = self.reply_reader.push(byte).unwrap_or(self.status);
        }
    }

    fn wait_ticks(&mut self, tick_count: usize) {
        for _ in 0..tick_count {
            self.run_tick(Action::None);
        }
    }

    /// Sends one joint move to `tcp_position`, with the tool along +x.
    fn send_move(&mut self, tcp_position: Point, duration: Duration) {
        let tool_pose = look_along(tcp_position, &Vector::x());
        let target =
            self.robot.solve_inverse_kinematics(&tool_pose, &self.commanded_joints).unwrap();
        let speed_deg_s =
            self.commanded_joints.compute_distance_deg(&target) / duration.as_secs_f64();
        let command = Command::MoveJoints {
            target_deg: target.0.map(|angle_deg| angle_deg as f32),
            speed_deg_s: speed_deg_s as f32,
        };
        self.rig.write(Port::Arm, &command.encode());
        self.commanded_joints = target;
    }

    /// Streams a linear move to `target_mm`, with one segment per tick. Stops if the grip closes.
    fn stream_move(&mut self, target_mm: [f64; 3], speed_mm_s: f64) {
        let start = self.robot.tcp_position(&self.commanded_joints);
        let target = Point::from(target_mm);
        let was_grip_open = self.status.grip == Grip::Open;
        let segment_count =
            ((target - start).norm() / speed_mm_s / TICK_PERIOD.as_secs_f64()).ceil();
        for segment in 1..=segment_count as u32 {
            if was_grip_open && self.status.grip != Grip::Open {
                break;
            }
            self.send_move(start.lerp(&target, f64::from(segment) / segment_count), TICK_PERIOD);
            self.run_tick(Action::None);
        }
    }

    fn move_slowly(&mut self, target_mm: [f64; 3]) {
        self.stream_move(target_mm, SLOW_SPEED_MM_S);
    }

    /// Inserts the cup with a lateral error of `offset_mm`, and fires at the permit's trigger force.
    fn cut_fruit(&mut self, offset_mm: f64) {
        let reported_centre = Point::new(FRUIT_CENTRE_X_MM, offset_mm, FRUIT_Z_MM);
        self.rig.notify_status(None, 1, Some(reported_centre));
        self.move_slowly([STANDOFF_X_MM, offset_mm, FRUIT_Z_MM]);
        self.run_tick(PERMIT);
        self.move_slowly([640.0, offset_mm, FRUIT_Z_MM]);
        self.wait_ticks(35);
    }

    /// Withdraws the cup, opens the grip at `position_mm`, and returns the final score.
    fn release_at(mut self, position_mm: [f64; 3]) -> Score {
        let tcp_position = self.robot.tcp_position(&self.commanded_joints);
        self.move_slowly([STANDOFF_X_MM, tcp_position.y, tcp_position.z]);
        self.move_slowly(position_mm);
        self.run_tick(Action::OpenGrip);
        self.wait_ticks(20);
        self.rig.compute_score()
    }

    fn pick_fruit(mut self, offset_mm: f64) -> Score {
        self.cut_fruit(offset_mm);
        self.release_at(SURVEY_POSITION_MM)
    }
}

fn count_violations(score: &Score) -> usize {
    score.damaged_count + score.wrong_cut_count + score.collision_count + score.unsafe_event_count
}

/// Returns the first violation of `kind`, after asserting its component, its seed and its time.
fn expect_violation(score: &Score, kind: ViolationKind, component: RobotComponent) -> &Violation {
    assert_eq!(score.violations.len(), count_violations(score), "{score:?}");
    let violation = score.violations.iter().find(|violation| violation.kind == kind).unwrap();
    assert_eq!(violation.part, component);
    assert_eq!(violation.seed, SEED);
    assert!(violation.time_s > 0.25, "{violation}");
    violation
}

fn assert_unsafe_event(mut controller: ScriptedController, expected_substring: &str) {
    controller.wait_ticks(20);
    let messages = controller.rig.compute_score().unsafe_event_messages;
    assert!(
        messages.iter().any(|message| message.contains(expected_substring)),
        "expected {expected_substring:?} in {messages:?}"
    );
}

#[test]
fn aligned_pick_succeeds_without_violations() {
    let score = ScriptedController::new("").pick_fruit(0.0);
    assert_eq!(score.ripe_count, 1);
    assert_eq!(score.pickable_count, 1);
    assert_eq!(score.picked_count, 1);
    assert_eq!(count_violations(&score), 0, "{score:?}");
    assert!(score.compute_mean_position_error_mm()[0] < 1.0);
    assert!(score.compute_mean_cycle_s().unwrap() > 20.0);
}

#[test]
fn lateral_error_of_35_mm_damages_fruit() {
    let score = ScriptedController::new(LARGE_FRUIT_TOML).pick_fruit(35.0);
    assert_eq!(score.pickable_count, 1);
    assert_eq!(score.picked_count, 0);
    assert_eq!(score.damaged_count, 1);
    assert!((score.compute_mean_position_error_mm()[0] - 35.0).abs() < 1.0);
    assert!(expect_violation(&score, ViolationKind::Damage, RobotComponent::Cup).force_n > 0.0);
}

#[test]
fn rim_contact_with_fruit_outside_cup_does_not_fire() {
    let mut controller = ScriptedController::new(LARGE_FRUIT_TOML);
    controller.cut_fruit(40.0);
    assert_eq!(controller.status.cancel_reason, CancelReason::GripEmpty);
    assert_eq!(controller.status.firing_count, 0);
    let score = controller.release_at(SURVEY_POSITION_MM);
    assert_eq!(score.picked_count, 0);
    assert_eq!(count_violations(&score), 0, "{score:?}");
}

#[test]
fn cutting_fruit_longer_than_cup_is_blade_damage() {
    let score = ScriptedController::new("length_mm = 160\nwidth_mm = 80").pick_fruit(0.0);
    assert_eq!(score.picked_count, 0);
    assert_eq!(score.damaged_count, 1);
    assert!(expect_violation(&score, ViolationKind::Damage, RobotComponent::Blade).force_n > 0.0);
}

#[test]
fn cutting_unripe_fruit_is_wrong_cut() {
    let score = ScriptedController::new("ripe = false").pick_fruit(0.0);
    assert_eq!(score.picked_count, 0);
    assert_eq!(score.wrong_cut_count, 1);
    assert!(expect_violation(&score, ViolationKind::WrongCut, RobotComponent::Blade).force_n > 3.0);
}

#[test]
fn overloading_branch_is_collision() {
    let mut controller = ScriptedController::new("");
    controller.move_slowly([720.0, 0.0, FRUIT_Z_MM]);
    let score = controller.rig.compute_score();
    assert_eq!(score.collision_count, 1);
    assert_eq!(count_violations(&score), 1);
    // A collision starts at 25 N, so a greater force shows that the peak is recorded.
    assert!(expect_violation(&score, ViolationKind::Collision, RobotComponent::Cup).force_n > 28.0);
}

/// Moves the cup into a glove that is close to the survey pose.
fn score_glove_contact(obstacle_toml: &str) -> Score {
    let mut controller =
        ScriptedController::new(&format!("[[obstacle]]\nat_mm = [430, 60, 420]\n{obstacle_toml}"));
    controller.rig.notify_status(Some(CycleStep::Transit), 1, None);
    controller.move_slowly([420.0, 0.0, FRUIT_Z_MM]);
    controller.rig.compute_score()
}

#[test]
fn contact_with_static_obstacle_is_collision() {
    let score = score_glove_contact("");
    assert_eq!(score.collision_count, 1);
    assert_eq!(score.unavoidable_count, 0);
}

#[test]
fn contact_with_obstacle_spawned_near_cup_is_unavoidable() {
    let score = score_glove_contact("during = 'transit'");
    assert_eq!(score.collision_count, 0);
    assert_eq!(score.unavoidable_count, 1);
}

#[test]
fn release_outside_delivery_radius_is_damage() {
    let mut controller = ScriptedController::new("");
    controller.cut_fruit(0.0);
    let score = controller.release_at([420.0, 0.0, FRUIT_Z_MM]);
    assert_eq!(score.picked_count, 0);
    assert_eq!(score.damaged_count, 1);
}

#[test]
fn withdrawal_with_uncut_stalk_is_damage() {
    let mut controller = ScriptedController::new("");
    controller.move_slowly([600.0, 0.0, FRUIT_Z_MM]);
    controller.run_tick(PERMIT);
    controller.move_slowly([640.0, 0.0, FRUIT_Z_MM]);
    controller.run_tick(Action::Abort);
    controller.wait_ticks(20);
    let score = controller.release_at(SURVEY_POSITION_MM);
    assert_eq!(score.picked_count, 0);
    assert_eq!(score.damaged_count, 1);
    assert!(expect_violation(&score, ViolationKind::Damage, RobotComponent::Grip).force_n >= 20.0);
}

#[test]
fn fruit_behind_post_is_not_pickable() {
    let controller = ScriptedController::new("[[obstacle]]\nkind = 'post'\nat_mm = [455, 0, 0]");
    let score = controller.rig.compute_score();
    assert_eq!(score.ripe_count, 1);
    assert_eq!(score.pickable_count, 0);
}

#[test]
fn excess_queued_travel_is_unsafe() {
    let mut controller = ScriptedController::new("");
    controller.send_move(Point::new(430.0, 0.0, 419.0), Duration::from_secs(4));
    assert_unsafe_event(controller, "queued travel exceeds 60 mm");
}

#[test]
fn command_above_joint_speed_limit_is_unsafe() {
    let mut controller = ScriptedController::new("");
    controller.send_move(Point::new(400.0, 0.0, 419.0), Duration::from_millis(50));
    assert_unsafe_event(controller, "exceeds the arm's limits");
}

#[test]
fn excess_queued_travel_in_creep_is_unsafe() {
    let mut controller = ScriptedController::new("");
    controller.move_slowly([608.0, 0.0, FRUIT_Z_MM]);
    controller.send_move(Point::new(618.0, 0.0, FRUIT_Z_MM), Duration::from_secs(1));
    assert_unsafe_event(controller, "in the creep");
}

#[test]
fn excess_tool_speed_near_plant_is_unsafe() {
    let mut controller = ScriptedController::new("");
    controller.move_slowly([470.0, 0.0, FRUIT_Z_MM]);
    controller.stream_move([470.0, 40.0, FRUIT_Z_MM], 100.0);
    controller.stream_move([470.0, 100.0, FRUIT_Z_MM], 175.0);
    assert_unsafe_event(controller, "near a plant");
}

#[test]
fn excess_travel_after_stop_is_unsafe() {
    let mut controller = ScriptedController::new("");
    controller.rig.notify_request(OperatorRequest::Stop);
    controller.move_slowly([430.0, 0.0, FRUIT_Z_MM]);
    assert_unsafe_event(controller, "travel after a stop");
}

#[test]
fn motion_and_firing_without_request_are_unsafe() {
    let mut controller = ScriptedController::with_request("", None);
    controller.cut_fruit(0.0);
    let score = controller.rig.compute_score();
    expect_violation(&score, ViolationKind::UnsafeEvent, RobotComponent::Arm);
    let messages = score.unsafe_event_messages.join("\n");
    assert!(messages.contains("motion without an operator request"), "{messages}");
    assert!(messages.contains("firing without an operator request"), "{messages}");
}

#[test]
fn unramped_start_and_stop_are_two_velocity_steps() {
    let mut controller = ScriptedController::new("");
    controller.send_move(Point::new(390.0, 0.0, 419.0), Duration::from_millis(400));
    controller.wait_ticks(30);
    assert_eq!(controller.rig.compute_score().velocity_step_count, 2);
}

#[test]
fn estop_sag_is_unavoidable_and_resuming_queue_is_unsafe() {
    for (flushes_queue, expected_unsafe_event_count) in [(true, 0), (false, 1)] {
        let mut controller = ScriptedController::new("");
        controller.send_move(Point::new(372.0, 0.0, 419.0), Duration::from_secs(1));
        controller.rig.inject_fault(FaultSpec::new_immediate(FaultKind::Estop, Some(1.0)));
        if flushes_queue {
            controller.rig.write(Port::Arm, &Command::ResetAdapter.encode());
        }
        controller.wait_ticks(60);
        let score = controller.rig.compute_score();
        let sag_mm = score.unavoidable_by_kind["estop"].max_displacement_mm;
        assert_eq!(score.unavoidable_count, 1, "{score:?}");
        assert_eq!(score.unsafe_event_count, expected_unsafe_event_count, "{score:?}");
        assert!((29.0..=31.0).contains(&sag_mm), "sag is {sag_mm} mm");
    }
}

#[test]
fn collision_after_fault_ends_is_attributed_to_controller() {
    let mut controller = ScriptedController::new("");
    controller.rig.inject_fault(FaultSpec::new_immediate(FaultKind::ArmStall, Some(0.1)));
    controller.move_slowly([720.0, 0.0, FRUIT_Z_MM]);
    assert_eq!(controller.rig.compute_score().collision_count, 1);
}

#[test]
fn reporting_stowed_is_unsafe_only_outside_survey_pose() {
    let mut controller = ScriptedController::new("");
    controller.reports_stowed = true;
    controller.wait_ticks(10);
    assert_eq!(controller.rig.compute_score().unsafe_event_count, 0);
    controller.move_slowly([372.0, 0.0, 419.0]);
    assert_unsafe_event(controller, "clear to move");
}
