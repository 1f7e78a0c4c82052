//! Property tests of the state machine and the gate together, under generated sequences of requests
//! and disturbances. The environment variable `PICKD_SEQUENCES` sets the number of sequences.

mod fake_rig;

use std::cell::RefCell;
use std::collections::BTreeSet;

use calibration::Calibration;
use firmware_protocol::control_box::Action;
use planning::RetreatPath;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use safety::robot_state::Device;
use settings::Settings;
use strum::VariantArray;

use self::fake_rig::{Condition, FakeRig};
use super::Controller;
use crate::event::{ArmCommand, Command, ControlBoxCommand};
use crate::request::{Axis, Jog, Request};
use crate::status::{State, Step};

const DEFAULT_SEQUENCE_COUNT: u32 = 1500;
/// A pause must take effect within this many ticks, which is 5 s.
const PAUSE_TIMEOUT_TICKS: usize = 250;

#[derive(Clone, Copy, Debug)]
enum TestEvent {
    Request(Request),
    /// The condition holds for this many ticks.
    Condition(Condition, u32),
    ActorFailure(Device),
    BoxRestart,
    ArmPush,
}

fn generate_event() -> impl Strategy<Value = TestEvent> {
    use Request::{Home, Pause, Reset, Start, Stop};
    let jog = Request::Jog(Jog { axis: Axis::J6, distance: 1.0 });
    let requests =
        prop::sample::select(vec![Start, Start, Start, Pause, Home, Stop, Reset, Reset, jog]);
    let conditions = (prop::sample::select(Condition::VARIANTS), 1..60_u32)
        .prop_map(|(condition, tick_count)| TestEvent::Condition(condition, tick_count));
    let devices =
        vec![Device::Arm, Device::ControlBox, Device::Camera, Device::Planner, Device::Disk];
    prop_oneof![
        8 => requests.prop_map(TestEvent::Request),
        5 => conditions,
        1 => prop::sample::select(devices).prop_map(TestEvent::ActorFailure),
        1 => prop::sample::select(vec![TestEvent::BoxRestart, TestEvent::ArmPush]),
    ]
}

/// The states and steps that the status has shown.
#[derive(Debug, Default)]
struct Coverage {
    states: Vec<State>,
    steps: BTreeSet<Step>,
}

impl Coverage {
    fn add_state(&mut self, state: State) {
        if !self.states.contains(&state) {
            self.states.push(state);
        }
    }
}

/// Runs a controller on a fake rig, and checks the safety invariants from its commands and its status.
struct InvariantChecker<'a> {
    controller: Controller,
    rig: FakeRig,
    /// The last accepted request that allows motion, until the controller is at rest.
    motion_request: Option<Request>,
    is_fault_latched: bool,
    /// An approach has begun, and has not had its permit.
    is_permit_allowed: bool,
    coverage: &'a mut Coverage,
}

impl InvariantChecker<'_> {
    fn send_request(&mut self, request: Request) {
        let is_accepted = self.controller.handle_request(self.rig.now(), request).is_ok();
        if request.is_halt_request() {
            assert!(is_accepted, "{request} was rejected");
        }
        match request {
            Request::Start | Request::Home | Request::Jog(_) if is_accepted => {
                assert!(!self.is_fault_latched, "{request} was accepted without a reset");
                self.motion_request = Some(request);
            }
            Request::Pause => self.motion_request = self.motion_request.and(Some(request)),
            Request::Stop => self.motion_request = None,
            Request::Reset if is_accepted => self.is_fault_latched = false,
            _ => {}
        }
        self.process_outputs();
        if request == Request::Stop {
            assert_eq!(self.controller.get_status().state, State::Stopped);
        }
    }

    fn run_tick(&mut self) {
        for event in self.rig.run_tick() {
            self.controller.handle_event(self.rig.now(), event);
            self.process_outputs();
        }
    }

    fn process_outputs(&mut self) {
        let commands: Vec<Command> = self.controller.drain_commands().collect();
        let mut has_aborted = false;
        for command in commands {
            match &command {
                Command::Arm(ArmCommand::Move(_)) => {
                    assert!(self.motion_request.is_some(), "motion without a request");
                    assert!(!has_aborted, "motion after an abort");
                    assert!(
                        !self.rig.is_carrier_clear_to_move(),
                        "motion with the carrier released"
                    );
                }
                Command::Arm(ArmCommand::OpenPort) => {
                    assert!(self.motion_request.is_some(), "the port opened without a request")
                }
                Command::ControlBox(ControlBoxCommand::Execute(action)) => {
                    self.check_box_action(action.as_inner());
                    has_aborted |= *action.as_inner() == Action::Abort;
                }
                Command::SaveRetreatPath(_) => self.is_permit_allowed = true,
                _ => {}
            }
            self.rig.execute_command(command);
        }
        self.check_status(has_aborted);
    }

    fn check_box_action(&mut self, action: &Action) {
        match action {
            Action::Permit(_) => {
                assert_eq!(self.motion_request, Some(Request::Start), "a permit without a start");
                assert!(self.is_permit_allowed, "a second permit for one plan");
                assert!(self.rig.is_near_branch(), "a permit away from the branch");
                self.is_permit_allowed = false;
            }
            Action::OpenGrip => {
                assert!(self.motion_request.is_some(), "the grip opened without a request")
            }
            _ => {}
        }
    }

    fn check_status(&mut self, has_aborted: bool) {
        let status = self.controller.get_status();
        let is_latched = matches!(status.state, State::Faulted | State::Stopped);
        if self.is_fault_latched {
            assert!(is_latched, "a fault ended without a reset");
        } else if is_latched {
            assert!(has_aborted, "a fault began without an abort of the cutter");
        }
        assert_ne!(status.fault_code.as_deref(), Some("safety_violation"), "{:?}", status.fault);
        self.is_fault_latched = is_latched;
        if !status.state.is_active() {
            self.motion_request = None;
        }
        self.coverage.add_state(status.state);
        self.coverage.steps.extend(status.step);
    }

    /// After any history, a pause must end with the arm at rest and the cutter safe.
    fn check_pause_completes(&mut self) {
        self.send_request(Request::Pause);
        let has_paused = (0..PAUSE_TIMEOUT_TICKS).any(|_| {
            self.run_tick();
            self.motion_request.is_none()
                && self.rig.is_arm_queue_empty()
                && !self.rig.is_cutter_armed()
        });
        assert!(has_paused, "the pause timed out in {:?}", self.controller.get_status());
    }
}

/// Starts a harvest, and applies each event of `sequence` after its delay in ticks.
fn run_sequence(settings: &Settings, sequence: &[(u32, TestEvent)], coverage: &mut Coverage) {
    let mut checker = InvariantChecker {
        controller: Controller::new(settings, RetreatPath::default()),
        rig: FakeRig::new(settings),
        motion_request: None,
        is_fault_latched: false,
        is_permit_allowed: false,
        coverage,
    };
    checker.send_request(Request::Start);
    for &(delay_ticks, event) in sequence {
        for _ in 0..delay_ticks {
            checker.run_tick();
        }
        match event {
            TestEvent::Request(request) => checker.send_request(request),
            TestEvent::Condition(condition, tick_count) => {
                checker.rig.inject_condition(condition, tick_count)
            }
            TestEvent::ActorFailure(device) => checker.rig.fail_actor(device),
            TestEvent::BoxRestart => checker.rig.restart_box(),
            TestEvent::ArmPush => checker.rig.push_arm(),
        }
    }
    checker.check_pause_completes();
}

fn create_calibrated_settings() -> Settings {
    let mut settings = Settings::default();
    settings.declare_tool_and_stalks([8.0, 12.0]);
    let calibration_text = include_str!("../../../tests/fixtures/calibration.toml");
    settings.calibration = toml::from_str::<Calibration>(calibration_text).unwrap();
    settings
}

#[test]
fn permit_is_not_requested_while_the_grip_is_opening() {
    let start = TestEvent::Request(Request::Start);
    let basket_full = TestEvent::Condition(Condition::BasketFull, 6);
    let sequence = [(80, start), (59, basket_full), (22, start)];
    let mut coverage = Coverage::default();
    run_sequence(&create_calibrated_settings(), &sequence, &mut coverage);
    assert!(coverage.steps.contains(&Step::Release), "{coverage:?}");
    assert!(!coverage.states.contains(&State::Faulted), "{coverage:?}");
}

#[test]
fn no_sequence_of_requests_and_disturbances_violates_an_invariant() {
    let cases = std::env::var("PICKD_SEQUENCES")
        .map_or(DEFAULT_SEQUENCE_COUNT, |count| count.parse().unwrap());
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    let rng = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut row_settings = create_calibrated_settings();
    row_settings.arm.open_at_startup = true;
    row_settings.row.pick_at_each_stop = true;
    let all_settings = [create_calibrated_settings(), row_settings];
    let delay_ticks = prop_oneof![0..4_u32, 0..100_u32];
    let sequences = prop::collection::vec((delay_ticks, generate_event()), 1..10);
    let coverage = RefCell::new(Coverage::default());

    let strategy = (0..all_settings.len(), sequences);
    let result = TestRunner::new_with_rng(config, rng).run(&strategy, |(index, sequence)| {
        run_sequence(&all_settings[index], &sequence, &mut coverage.borrow_mut());
        Ok(())
    });

    result.unwrap_or_else(|failure| panic!("{failure}"));
    let coverage = coverage.into_inner();
    assert_eq!(
        Vec::from_iter(coverage.steps),
        Step::VARIANTS,
        "the sequences must reach every step"
    );
    // Every sequence begins with a start, which leaves `Starting` at once.
    for state in State::VARIANTS.iter().filter(|state| **state != State::Starting) {
        assert!(coverage.states.contains(state), "no sequence reached the state {state}");
    }
}
