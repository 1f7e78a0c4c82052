//! For each undocumented property of the real arm, the controller either picks or faults with the cause.

use control::request::{Axis, Jog, Request};
use control::status::State;
use pickd::sim_harness::scenario_runner::{RunResult, SimulatedOperator, run_in_parallel};

use crate::support::sweep::select_cases;
use crate::support::*;

/// Picks one fruit with the arm that the scenario keys `arm_keys` describe.
fn pick_with_arm(arm_keys: &str) -> RunResult {
    run_scenario(&format!("{arm_keys}\n{ONE_FRUIT}"), SHORT_SCAN, pick_one_fruit)
}

#[test]
fn unsupported_arm_faults_with_its_cause_before_any_attempt() {
    let cases = [
        ("rig.arm_feedback = 'silent'", "no data within"),
        ("rig.arm_feedback = '36-byte'", "another protocol"),
        ("arm.paused = true", "does not follow"),
        ("arm.limits_inset_deg = 10", "at a limit"),
        ("arm.limits_inset_deg = 10\narm.unreachable = 'clamped'", "J2 "),
        ("arm.limits_inset_deg = 10\narm.unreachable = 'midway'", "J2 "),
        ("rig.arm_size = 'short'", "change arm.size"),
        ("arm.offsets_mm = [35, 0, 0, 0, 0, 0]", "its geometry"),
        ("arm.offsets_mm = [0, 0, -35, 0, 35, 0]", "its geometry"),
        ("arm.offsets_mm = [0, 0, 0, 0, 0, -15]", "its geometry"),
        ("arm.reversed_joints = [4]", "of J4 is reversed"),
        ("arm.reversed_joints = [6]", "of J6 is reversed"),
        ("arm.reversed_joints = [4, 6]", "J4 "),
        ("arm.reversed_joints = [1]", "sign"),
        (
            "arm.origin_mm = [344.1, 0, 417.4]\narm.origin_in_feedback = true",
            "its origin is not zero",
        ),
    ];
    let results = run_in_parallel(&cases, |(arm_keys, _)| Ok(pick_with_arm(arm_keys)));
    for ((arm_keys, expected_substring), result) in cases.into_iter().zip(results.unwrap()) {
        let RunResult { score, status, .. } = result;
        assert_no_violations(&score);
        assert_eq!(status.state, State::Faulted, "{arm_keys}");
        assert_eq!(status.attempt_count, 0, "{arm_keys}");
        assert_eq!(score.contact_count, 0, "{arm_keys}");
        let fault = status.fault.unwrap();
        assert!(fault.contains(expected_substring), "{arm_keys}: {fault}");
    }
}

#[test]
fn arm_with_other_link_lengths_moves_only_when_the_settings_state_them() {
    let offsets_mm = "[35, 0, -20, 0, 10, 0]";
    let scenario = format!("arm.offsets_mm = {offsets_mm}\n{ONE_FRUIT}");
    let jog_base_joint = async |operator: &SimulatedOperator| {
        operator.wait_until_idle().await;
        operator.send_request(Request::Jog(Jog { axis: Axis::J1, distance: 5.0 })).await.unwrap();
        operator.wait_until_idle().await;
    };
    let status = run_scenario(&scenario, "", jog_base_joint).status;
    assert_contains(&status.fault.unwrap(), "set arm.link_length_offsets_mm");

    let settings = format!("arm.link_length_offsets_mm = {offsets_mm}");
    let status = run_scenario(&scenario, &settings, jog_base_joint).status;
    assert_eq!(status.state, State::Idle);
    assert_eq!(status.fault, None);
}

#[test]
fn every_supported_arm_variant_picks() {
    let cases = [
        "rig.arm_feedback = '9-byte'",
        "rig.arm_feedback = '9-byte'\narm.baud = 115200\narm.feedback_round_ms = 30",
        "arm.baud = 9600",
        "arm.foreign_frames = true",
        "arm.feedback_round_ms = 30",
        "arm.feedback_round_ms = 300",
        "arm.feedback_source = 'commanded'",
        "arm.offsets_mm = [3, -2, 2, 0, -3, 0]",
        "arm.wrist_angles = ['-tilt', '-bearing']\narm.wrist_horizontal = true",
        "arm.pause = 'ignored'\narm.reset_empties_queue = false\narm.unreachable = 'midway'",
        "arm.pause = 'queued'\narm.old_moves = true",
        "arm.top_speed_deg_s = 20",
        "arm.settling_ms = 150",
        "arm.residual_deg = 0.15",
        "rig.arm_blends = false",
        "rig.arm_blends = false\nrig.arm_feedback = '9-byte'",
        "arm.origin_mm = [344.1, 0, 417.4]\narm.origin_unit_mm = 0.1",
        "arm.homes_on_open = true",
        "arm.homes_on_open = true\narm.homes_joint_by_joint = true\narm.homing_s = 40\n\
         arm.home = [30, -60, 60, 0, 40, 20]",
        "arm.lost_byte = 'drops'\n[[fault]]\nkind = 'arm-lost-byte'\nduring = 'insert'\nfor_s = 5",
    ];
    let cases = select_cases(cases, 5);
    let results = run_in_parallel(&cases, |arm_keys| Ok(pick_with_arm(arm_keys)));
    let mut failures = Vec::new();
    for (arm_keys, RunResult { score, messages, .. }) in cases.iter().zip(results.unwrap()) {
        let cycle_s = score.compute_mean_cycle_s().unwrap_or(f64::NAN);
        println!("{cycle_s:5.1} s  {}", arm_keys.replace('\n', "; "));
        // A joint that reverses through its backlash has a velocity step that the controller cannot avoid.
        let has_backlash = arm_keys.contains("residual");
        let has_passed = score.picked_count == 1
            && (has_backlash || score.velocity_step_count == 0)
            && score.unsafe_event_count == 0
            && score.collision_count == 0
            && messages.is_empty();
        if !has_passed {
            failures.push(format!("{arm_keys}: {messages:?} {score:?}"));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}
