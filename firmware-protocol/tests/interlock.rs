//! The blade fires when every condition holds, and does not fire when any condition is violated.

use pickd_firmware_protocol::control_box::{
    Action, CancelReason, Cutter, Grip, HostCommand, Inputs, Interlock, Outputs, Permit, Status,
};

const PERMIT: Action = Action::Permit(Permit { valid_ms: 2000, trigger_cn: 350 });
const STEP_MS: u32 = 2;
const HEARTBEAT_PERIOD_MS: u32 = 10;
const RAMP_STEP_CN: usize = 5;

/// An interlock with a simulated host, force sensor and blade. Its clock wraps during each test.
struct Harness {
    interlock: Interlock,
    now_ms: u32,
    sequence: u16,
    inputs: Inputs,
    outputs: Outputs,
    is_host_connected: bool,
    is_arm_stowed: bool,
    /// Whether the grip's switch closes with the grip.
    has_fruit: bool,
    /// The total time for which the blade has been driven.
    blade_on_ms: u32,
}

impl Harness {
    /// The state 200 ms after power-on, with the grip's switch at `holding`.
    fn power_on(holding: bool) -> Self {
        let inputs = Inputs {
            blade_open: true,
            blade_closed: true,
            parked: true,
            holding,
            ..Inputs::default()
        };
        let mut harness = Self {
            interlock: Interlock::default(),
            now_ms: u32::MAX - 301,
            sequence: 0,
            inputs,
            outputs: Outputs::default(),
            is_host_connected: true,
            is_arm_stowed: false,
            has_fruit: true,
            blade_on_ms: 0,
        };
        harness.hold_force(0, 100);
        harness
    }

    /// The state in which a permit can be granted.
    fn new() -> Self {
        let mut harness = Self::power_on(false);
        harness.send_action(Action::AcknowledgeRestart);
        harness
    }

    fn with_permit() -> Self {
        let mut harness = Self::new();
        harness.send_action(PERMIT);
        harness
    }

    /// The state at the step in which the grip starts to close.
    fn with_closing_grip() -> Self {
        let mut harness = Self::with_permit();
        harness.ramp_force(370);
        harness
    }

    /// The state at the step in which the stroke starts.
    fn with_stroke() -> Self {
        let mut harness = Self::with_closing_grip();
        harness.hold_force(370, 150);
        harness
    }

    fn send_action(&mut self, action: Action) {
        self.sequence += 1;
        let command = HostCommand { sequence: self.sequence, action, stowed: self.is_arm_stowed };
        self.interlock.handle_command(command);
    }

    fn step(&mut self, force_cn: Option<i16>) {
        self.now_ms = self.now_ms.wrapping_add(STEP_MS);
        // The blade moves instantly. A test disables one of its switches through `inputs`.
        let blade_open = self.inputs.blade_open && !self.outputs.blade;
        let blade_closed = self.inputs.blade_closed && self.outputs.blade;
        let holding = self.inputs.holding || (self.has_fruit && self.outputs.grip);
        let inputs = Inputs { force_cn, blade_open, blade_closed, holding, ..self.inputs };
        self.outputs = self.interlock.step(self.now_ms, inputs);
        self.blade_on_ms += STEP_MS * u32::from(self.outputs.blade);
        if self.is_host_connected && self.now_ms.is_multiple_of(HEARTBEAT_PERIOD_MS) {
            self.send_action(Action::None);
        }
    }

    /// Runs `step_count` steps with the identical sample `force_cn`.
    fn repeat_step(&mut self, force_cn: Option<i16>, step_count: usize) {
        for _ in 0..step_count {
            self.step(force_cn);
        }
    }

    /// Runs `step_count` steps at `force_cn`, plus up to 2 cN of noise.
    fn hold_force(&mut self, force_cn: i16, step_count: i16) {
        for index in 0..step_count {
            self.step(Some(force_cn + index % 3));
        }
    }

    /// Raises the force linearly from zero to just below `end_cn`.
    fn ramp_force(&mut self, end_cn: i16) {
        for force_cn in (0..end_cn).step_by(RAMP_STEP_CN) {
            self.step(Some(force_cn));
        }
    }

    /// Applies the force profile of a contact with a branch, and returns the status 800 ms later.
    fn press_on_branch(&mut self) -> Status {
        self.ramp_force(600);
        self.hold_force(600, 400);
        self.get_status()
    }

    fn get_status(&self) -> Status {
        self.interlock.get_status()
    }
}

#[test]
fn force_ramp_under_a_permit_fires_one_stroke_and_closes_the_grip() {
    let mut harness = Harness::with_permit();
    assert_eq!(harness.get_status().cutter, Cutter::Permitted);
    assert_eq!(harness.press_on_branch().grip, Grip::Closed);
    harness.send_action(Action::OpenGrip);
    harness.hold_force(0, 200);
    let status = harness.press_on_branch();
    assert_eq!(status.firing_count, 1);
    assert_eq!(status.grip, Grip::Open);
    assert_eq!(harness.blade_on_ms, 400);
}

#[test]
fn stroke_starts_300_ms_after_the_grip() {
    let mut harness = Harness::with_closing_grip();
    harness.hold_force(370, 149);
    assert_eq!(harness.get_status().cutter, Cutter::Permitted);
    assert_eq!(harness.get_status().grip, Grip::Closing);
    harness.hold_force(370, 1);
    assert_eq!(harness.get_status().cutter, Cutter::Cutting);
}

#[test]
fn empty_grip_cancels_the_permit_after_500_ms_without_a_firing() {
    let mut harness = Harness::with_closing_grip();
    harness.has_fruit = false;
    harness.hold_force(370, 249);
    assert_eq!(harness.get_status().cutter, Cutter::Permitted);
    harness.hold_force(370, 1);
    assert_eq!(harness.get_status().cancel_reason, CancelReason::GripEmpty);
    harness.has_fruit = true;
    assert_eq!(harness.press_on_branch().firing_count, 0);
}

#[test]
fn grip_switch_that_closes_within_500_ms_fires() {
    let mut harness = Harness::with_closing_grip();
    harness.has_fruit = false;
    harness.hold_force(370, 248);
    harness.has_fruit = true;
    harness.hold_force(370, 1);
    assert_eq!(harness.get_status().firing_count, 1);
}

#[test]
fn firing_requires_more_than_80_cn_once_the_grip_has_closed() {
    for (force_cn, expected_reason) in [(78, CancelReason::Expired), (81, CancelReason::None)] {
        let mut harness = Harness::with_closing_grip();
        for index in 0..250 {
            harness.step(Some(force_cn + 2 * (index % 2)));
        }
        assert_eq!(harness.get_status().cancel_reason, expected_reason, "{force_cn} cN");
    }
}

#[test]
fn permit_can_be_cancelled_while_the_grip_closes() {
    type Disturbance = fn(&mut Harness);
    let cases: [(Disturbance, CancelReason); 4] = [
        (|harness| harness.send_action(Action::Revoke), CancelReason::Revoked),
        (|harness| harness.send_action(Action::Abort), CancelReason::Revoked),
        (|harness| harness.inputs.parked = false, CancelReason::Unparked),
        (|harness| harness.is_host_connected = false, CancelReason::HostLost),
    ];
    for (apply_disturbance, expected_reason) in cases {
        let mut harness = Harness::with_closing_grip();
        apply_disturbance(&mut harness);
        harness.hold_force(370, 300);
        assert_eq!(harness.get_status().cancel_reason, expected_reason);
        assert_eq!(harness.blade_on_ms, 0, "{expected_reason:?}");
    }
}

#[test]
fn contact_without_a_permit_does_not_fire() {
    assert_eq!(Harness::new().press_on_branch().firing_count, 0);
}

#[test]
fn each_violated_condition_cancels_the_permit() {
    type Disturbance = fn(&mut Harness);
    let cases: [(Disturbance, CancelReason); 11] = [
        (|harness| harness.send_action(Action::Revoke), CancelReason::Revoked),
        (|harness| harness.send_action(PERMIT), CancelReason::NotReady),
        (|harness| harness.inputs.parked = false, CancelReason::Unparked),
        (|harness| harness.hold_force(0, 1000), CancelReason::Expired),
        (|harness| harness.is_host_connected = false, CancelReason::HostLost),
        (|harness| harness.inputs.emergency_stop = true, CancelReason::EmergencyStop),
        (|harness| harness.inputs.guard_open = true, CancelReason::GuardOpen),
        (|harness| harness.repeat_step(None, 6), CancelReason::SensorFailed),
        (|harness| harness.repeat_step(Some(40), 30), CancelReason::SensorFailed),
        (|harness| harness.hold_force(500, 10), CancelReason::ForceStep),
        (|harness| harness.hold_force(2500, 10), CancelReason::Overload),
    ];
    for (apply_disturbance, expected_reason) in cases {
        let mut harness = Harness::with_permit();
        apply_disturbance(&mut harness);
        assert_eq!(harness.press_on_branch().cancel_reason, expected_reason);
        assert_eq!(harness.blade_on_ms, 0, "{expected_reason:?}");
    }
}

#[test]
fn permit_is_rejected_while_the_cup_is_loaded() {
    let mut harness = Harness::new();
    harness.ramp_force(150);
    harness.send_action(PERMIT);
    assert_eq!(harness.press_on_branch().cancel_reason, CancelReason::Preloaded);
    assert_eq!(harness.blade_on_ms, 0);
}

#[test]
fn single_outlier_neither_fires_nor_cancels() {
    let mut harness = Harness::with_permit();
    harness.step(Some(3000));
    harness.hold_force(0, 20);
    assert_eq!(harness.blade_on_ms, 0);
    assert_eq!(harness.press_on_branch().firing_count, 1);
}

#[test]
fn repeated_command_grants_no_second_permit() {
    let mut harness = Harness::with_permit();
    let command = HostCommand { sequence: harness.sequence, action: PERMIT, stowed: false };
    harness.interlock.handle_command(command);
    assert_eq!(harness.get_status().permit_count, 1);
}

#[test]
fn heartbeat_timeout_ends_a_stroke_within_100_ms() {
    let mut harness = Harness::with_stroke();
    harness.is_host_connected = false;
    harness.hold_force(380, 300);
    assert!((1..=100).contains(&harness.blade_on_ms), "{} ms", harness.blade_on_ms);
}

#[test]
fn tare_removes_drift_and_cannot_hide_an_overload() {
    let mut harness = Harness::new();
    harness.hold_force(300, 200);
    harness.send_action(Action::Tare);
    assert!(harness.get_status().force_cn.abs() < 5);
    harness.hold_force(2100, 200);
    harness.send_action(Action::Tare);
    assert!(harness.get_status().overload);
}

#[test]
fn permit_is_rejected_until_the_restart_is_acknowledged() {
    let mut harness = Harness::power_on(false);
    harness.send_action(PERMIT);
    assert!(harness.get_status().restarted);
    assert_eq!(harness.get_status().cancel_reason, CancelReason::NotReady);
    harness.send_action(Action::AcknowledgeRestart);
    harness.send_action(PERMIT);
    assert!(!harness.get_status().restarted);
    assert_eq!(harness.get_status().cancel_reason, CancelReason::None);
}

#[test]
fn permit_is_granted_only_within_its_limits() {
    for (valid_ms, trigger_cn, expected_cutter) in [
        (10_000, 200, Cutter::Permitted),
        (10_000, 1000, Cutter::Permitted),
        (10_001, 200, Cutter::Safe),
        (10_000, 199, Cutter::Safe),
        (10_000, 1001, Cutter::Safe),
    ] {
        let mut harness = Harness::new();
        harness.send_action(Action::Permit(Permit { valid_ms, trigger_cn }));
        assert_eq!(harness.get_status().cutter, expected_cutter, "{valid_ms} ms, {trigger_cn} cN");
    }
}

#[test]
fn preload_threshold_is_80_cn_in_both_directions() {
    for (force_cn, expected_reason) in [
        (80, CancelReason::None),
        (-80, CancelReason::None),
        (81, CancelReason::Preloaded),
        (-81, CancelReason::Preloaded),
    ] {
        let mut harness = Harness::new();
        harness.repeat_step(Some(force_cn), 2);
        harness.send_action(PERMIT);
        assert_eq!(harness.get_status().cancel_reason, expected_reason, "{force_cn} cN");
    }
}

#[test]
fn closing_the_grip_requires_three_rising_samples_three_trigger_samples_and_no_force_step() {
    let cases: [(&[i16], _, _); 6] = [
        (&[81, 200, 349, 350, 351, 352], Grip::Closing, CancelReason::None),
        (&[81, 200, 349, 350, 351], Grip::Open, CancelReason::None),
        (&[80, 200, 349, 350, 351, 352], Grip::Open, CancelReason::ForceStep),
        (&[81, 231, 349, 350, 351, 352], Grip::Closing, CancelReason::None),
        (&[81, 232, 349, 350, 351, 352], Grip::Open, CancelReason::ForceStep),
        (&[81, 200, 349, 350, 351, 349, 349, 350], Grip::Open, CancelReason::None),
    ];
    for (forces_cn, expected_grip, expected_reason) in cases {
        let mut harness = Harness::with_permit();
        // The median filter lags by one sample, so the last sample is repeated.
        for force_cn in forces_cn.iter().chain(forces_cn.last()) {
            harness.step(Some(*force_cn));
            // A step without a sample must not advance the counts.
            harness.step(None);
        }
        assert_eq!(harness.get_status().grip, expected_grip, "{forces_cn:?}");
        assert_eq!(harness.get_status().cancel_reason, expected_reason, "{forces_cn:?}");
    }
}

#[test]
fn blade_that_never_closes_is_released_as_jammed_after_500_ms() {
    let mut harness = Harness::with_permit();
    harness.inputs.blade_closed = false;
    assert_eq!(harness.press_on_branch().cancel_reason, CancelReason::Jammed);
    assert_eq!(harness.blade_on_ms, 500);
}

#[test]
fn permit_is_rejected_until_the_blade_has_reopened() {
    let mut harness = Harness::new();
    harness.inputs.blade_open = false;
    harness.hold_force(0, 1);
    harness.send_action(PERMIT);
    assert_eq!(harness.get_status().cutter, Cutter::Reopening);
    assert_eq!(harness.get_status().cancel_reason, CancelReason::NotReady);
}

#[test]
fn abort_ends_a_stroke_and_revoke_lets_it_finish() {
    for (action, expected_blade) in [(Action::Abort, false), (Action::Revoke, true)] {
        let mut harness = Harness::with_stroke();
        harness.send_action(action);
        harness.hold_force(380, 1);
        assert_eq!(harness.get_status().firing_count, 1);
        assert_eq!(harness.outputs.blade, expected_blade, "{action:?}");
    }
}

#[test]
fn grip_stays_closed_on_a_fruit_after_a_restart_until_it_is_opened() {
    let mut harness = Harness::power_on(true);
    assert!(harness.outputs.grip);
    assert_eq!(harness.get_status().grip, Grip::Closed);
    harness.send_action(Action::OpenGrip);
    harness.hold_force(0, 149);
    assert!(!harness.outputs.grip);
    assert_eq!(harness.get_status().grip, Grip::Opening);
    harness.hold_force(0, 1);
    assert_eq!(harness.get_status().grip, Grip::Open);
}

#[test]
fn heartbeat_timeout_stops_the_carrier_after_92_ms() {
    let mut harness = Harness::new();
    assert!(!harness.outputs.clear_to_move);
    harness.is_arm_stowed = true;
    harness.is_host_connected = false;
    harness.send_action(Action::None);
    harness.hold_force(0, 45);
    assert!(harness.outputs.clear_to_move);
    harness.hold_force(0, 1);
    assert!(!harness.outputs.clear_to_move);
}

#[test]
fn tare_is_the_moving_average_clamped_to_500_cn() {
    for (force_cn, expected_tare_cn) in [(300, 301), (-300, -299), (900, 500), (-900, -500)] {
        let mut harness = Harness::new();
        harness.hold_force(force_cn, 200);
        // Two samples pass the median filter, but barely change the average.
        harness.repeat_step(Some(force_cn + 5), 2);
        harness.send_action(Action::Tare);
        let tare_cn = harness.get_status().tare_cn;
        assert!(tare_cn.abs_diff(expected_tare_cn) <= 1, "{tare_cn} cN at {force_cn} cN");
    }
}

#[test]
fn overload_threshold_is_2000_cn_in_both_directions() {
    for force_cn in [2000, -2000, 2001, -2001, i16::MAX, i16::MIN] {
        let mut harness = Harness::new();
        harness.repeat_step(Some(force_cn), 2);
        assert_eq!(harness.get_status().overload, force_cn.unsigned_abs() > 2000, "{force_cn} cN");
    }
}

#[test]
fn frozen_sensor_fails_from_the_25th_repeat() {
    let mut harness = Harness::new();
    for repeat_count in 0..600 {
        harness.step(Some(40));
        assert_eq!(
            harness.get_status().sensor_failed,
            repeat_count >= 25,
            "{repeat_count} repeats"
        );
    }
}

#[test]
fn sensor_timeout_persists_across_a_clock_wraparound() {
    let mut interlock = Interlock::default();
    interlock.step(7, Inputs { force_cn: Some(1), ..Inputs::default() });
    for (now_ms, expected_failed) in [(17, false), (18, true), (u32::MAX, true), (8, true)] {
        interlock.step(now_ms, Inputs::default());
        assert_eq!(interlock.get_status().sensor_failed, expected_failed, "{now_ms} ms");
    }
}
