//! Tests of the gate. Each rule has an authorized case and a refused case.

mod carrier;
mod motion;
mod snapshot;
mod tool;
mod tracking;

use std::time::Duration;

use firmware_protocol::control_box::{Action, Status};
use geometry::{Joints, Pose, Vector};
use settings::Settings;

use crate::fault::Fault;
use crate::robot_state::{ArmState, JointState, RobotState};
use crate::{Authorization, ContactZone, SafetyGate, Segment, Violation};

const SEGMENT_DURATION: Duration = Duration::from_millis(25);
/// With these settings the unconfirmed travel, not the segment count, is the binding limit.
const SLOW_FEEDBACK: &str = "[arm]\nfeedback_round_ms = 1000\nsegment_ms = 10";

fn create_healthy_status() -> Status {
    Status { parked: true, ..Status::default() }
}

/// Asserts that `$result` is a refusal that matches `$violation`.
macro_rules! assert_violation {
    ($result:expr, $violation:pat) => {
        match $result {
            Err(Fault::SafetyViolation($violation)) => {}
            other => panic!("expected {}, got {other:?}", stringify!($violation)),
        }
    };
}
use assert_violation;

/// A gate with healthy devices and a stationary arm at the survey pose.
struct Fixture {
    gate: SafetyGate,
    robot_state: RobotState,
    now: Duration,
    survey_pose: Joints,
}

impl Fixture {
    fn new(authorization: Authorization) -> Self {
        Self::with_settings("", authorization)
    }

    fn with_settings(settings_text: &str, authorization: Authorization) -> Self {
        let settings = Settings::parse(settings_text).unwrap();
        let mut fixture = Self {
            gate: SafetyGate::new(&settings),
            robot_state: RobotState::new(&settings),
            now: Duration::from_secs(10),
            survey_pose: settings.poses.survey,
        };
        fixture.gate.set_authorization(authorization);
        fixture.report_box_status(create_healthy_status());
        fixture.report_stationary_arm(fixture.survey_pose);
        assert_eq!(fixture.poll_stowed_signal(false), None);
        fixture
    }

    fn advance_clock(&mut self, duration_ms: u64) {
        self.now += Duration::from_millis(duration_ms);
    }

    fn report_box_status(&mut self, status: Status) {
        self.robot_state.update_box(self.now, status, 0);
    }

    /// Passes a sample to the gate directly, which bypasses the robot state's outlier filter.
    fn report_moving_arm(&mut self, joints: Joints) -> Result<(), Fault> {
        let latest = self.robot_state.arm.latest().unwrap();
        self.gate.check_tracking(self.now, &ArmState { joints, is_stationary: false, ..*latest })
    }

    fn update_arm_state(&mut self, joints: Joints) {
        let state = JointState {
            joints,
            updated_joints: [true; 6],
            is_cycle_complete: true,
            ..JointState::default()
        };
        self.robot_state.update_arm(self.now, state);
    }

    fn report_stationary_arm(&mut self, joints: Joints) {
        for _ in 0..3 {
            self.update_arm_state(joints);
            self.gate.check_tracking(self.now, self.robot_state.arm.latest().unwrap()).unwrap();
        }
    }

    /// The survey pose with `delta_deg` added to the joint at `joint_index`.
    fn offset_joint(&self, joint_index: usize, delta_deg: f64) -> Joints {
        let mut joints = self.survey_pose;
        joints.0[joint_index] += delta_deg;
        joints
    }

    /// Returns whether a segment to `target` was authorized, as opposed to withheld.
    fn send_segment(&mut self, target: Joints) -> Result<bool, Fault> {
        let start = self.gate.commanded_joints().unwrap_or(self.survey_pose);
        let segment = Segment { start, target, duration: SEGMENT_DURATION };
        Ok(self.gate.authorize_segment(self.now, segment, &self.robot_state)?.is_some())
    }

    /// Sends 1 mm segments along the tool axis, and returns the number that was authorized.
    fn move_tool(&mut self, distance_mm: i32) -> Result<i32, Fault> {
        let mut joints = self.gate.commanded_joints().unwrap();
        let start_pose = self.gate.robot.compute_tool_pose(&joints);
        for step in 1..=distance_mm.abs() {
            let offset = Pose::translation(f64::from(step * distance_mm.signum()), 0.0, 0.0);
            joints =
                self.gate.robot.solve_inverse_kinematics(&(start_pose * offset), &joints).unwrap();
            if !self.send_segment(joints)? {
                return Ok(step - 1);
            }
        }
        Ok(distance_mm.abs())
    }

    /// Sets a contact zone that starts at this offset from the tool position at the survey pose, and
    /// confirms a fruit in the cup.
    fn set_contact_zone(&mut self, [x_mm, y_mm]: [f64; 2], length_mm: f64) {
        let start = self.gate.robot.tcp_position(&self.survey_pose) + Vector::new(x_mm, y_mm, 0.0);
        self.gate.set_contact_zone(Some(ContactZone { start, direction: Vector::x(), length_mm }));
        self.confirm_fruit([-40.0, 0.0]);
    }

    /// Confirms a fruit whose centre is at this offset from the tool position at the survey pose.
    fn confirm_fruit(&mut self, [x_mm, y_mm]: [f64; 2]) {
        let tcp_position = self.gate.robot.tcp_position(&self.survey_pose);
        self.gate.confirm_fruit(tcp_position + Vector::new(x_mm, y_mm, 0.0));
    }

    fn send_action(&mut self, action: Action) -> Result<(), Fault> {
        self.gate.authorize_action(self.now, action, &self.robot_state).map(drop)
    }

    fn poll_stowed_signal(&mut self, is_idle: bool) -> Option<bool> {
        let signal = self.gate.authorize_stowed_signal(self.now, is_idle, &self.robot_state);
        signal.map(|signal| signal.into_inner().0)
    }
}
