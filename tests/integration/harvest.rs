//! The whole controller against the simulator, on the paused clock.

use std::time::Duration;

use control::request::Request;
use control::status::{DeviceHealth, State, Step};
use pickd::sim_harness::scenario_runner::RunResult;
use tokio::time::sleep;

use crate::support::*;

/// Scenario keys for an arm that moves to its home pose when its port is opened.
const SELF_HOMING_ARM: &str = "[arm]\nhomes_on_open = true\n";

#[test]
fn ripe_fruit_is_picked_and_unripe_fruit_is_skipped_with_its_reason() {
    let RunResult { score, status, .. } = run_harvest(TWO_FRUIT, "");
    assert_no_violations(&score);
    assert_eq!(score.picked_count, 2);
    assert_eq!(score.velocity_step_count, 0);
    assert_eq!(status.picked_count, 2);
    assert_eq!(status.state, State::Idle);
    assert_eq!(list_skip_codes(&status), ["not_ripe"]);
}

#[test]
fn startup_stop_and_reset_cause_no_motion() {
    let result = run_scenario(&format!("{TWO_FRUIT}{SELF_HOMING_ARM}"), "", async |operator| {
        sleep(Duration::from_secs(2)).await;
        operator.send_request(Request::Stop).await.unwrap();
        assert!(operator.send_request(Request::Start).await.is_err());
        operator.send_request(Request::Stop).await.unwrap();
        operator.send_request(Request::Reset).await.unwrap();
        sleep(Duration::from_secs(2)).await;
    });
    assert_no_violations(&result.score);
    assert_eq!(result.frame_count, 0);
    assert_eq!(result.status.state, State::Idle);
    assert_eq!(result.status.devices.arm, DeviceHealth::Closed);
}

#[test]
fn start_with_the_guard_open_does_not_open_the_port_of_a_self_homing_arm() {
    let scenario = format!("{TWO_FRUIT}{SELF_HOMING_ARM}[[fault]]\nkind = 'guard-open'");
    let status = run_harvest(&scenario, "").status;
    assert_contains(&status.fault.unwrap(), "guard");
    assert_eq!(status.devices.arm, DeviceHealth::Closed);
}

#[test]
fn home_during_an_insertion_retreats_without_cutting() {
    let RunResult { score, status, .. } = run_scenario(TWO_FRUIT, "", async |operator| {
        run_until_step(operator, Step::Insert).await;
        operator.send_request(Request::Home).await.unwrap();
        operator.wait_until_idle().await;
    });
    assert_no_violations(&score);
    assert_eq!(status.state, State::Idle);
    assert_eq!(score.contact_count, 0);
    assert_eq!(score.velocity_step_count, 0);
}

#[test]
fn fruit_that_sways_more_than_the_limit_is_skipped() {
    let RunResult { score, status, .. } =
        run_harvest(&format!("wind_mm = 25\n{TWO_FRUIT}"), "picking.max_sway_mm = 10");
    assert_eq!(score.contact_count, 0);
    assert_eq!(status.attempt_count, 0);
    assert!(status.skipped.iter().any(|fruit| fruit.reason.contains("sway")), "{status:?}");
}

#[test]
fn sim_json_is_deterministic_sums_its_runs_and_counts_the_saved_images() {
    const COUNT_KEYS: &str = "ripe pickable picked damaged wrong_cuts collisions jolts \
                              unsafe_events unavoidable interventions frames";
    let image_directory = tempfile::tempdir().unwrap();
    let arguments: &[Argument] = &[&"sim", &"--seed", &"7", &"--runs", &"2", &"--json"];
    let stdout = run_pickctl(arguments);
    assert_eq!(
        stdout,
        run_pickctl(&[arguments, &[&"--pictures", &image_directory.path()]].concat())
    );

    let report: serde_json::Value = serde_json::from_str(&stdout).unwrap();
    let first_run = &report["runs"][0];
    let second_run = &report["runs"][1];
    for key in COUNT_KEYS.split(' ') {
        let sum = first_run[key].as_u64().unwrap() + second_run[key].as_u64().unwrap();
        assert_eq!(report[key], sum, "{key}");
    }
    assert_eq!(second_run["seed"], 8);
    assert_eq!(second_run["final_state"], "idle");
    assert!(report["picked"].as_u64().unwrap() >= 4);
    assert!(report["mean_cycle_s"].is_f64());
    // Each frame has a colour image and a depth image.
    let image_count = image_directory.path().read_dir().unwrap().count() as u64;
    assert_eq!(image_count, 2 * report["frames"].as_u64().unwrap());
}

#[test]
fn displaced_camera_faults_before_any_attempt() {
    // Each seed gives another displacement. In one, a fixed camera's translation and rotation cancel at the cup.
    let seeds = [1, 2, 3, 4, 5, 6];
    for mount in ["wrist", "fixed"] {
        let scenario =
            format!("rig.camera_mount = '{mount}'\n{ONE_FRUIT}[[fault]]\nkind = 'camera-bumped'");
        let results = create_runner(&scenario, "").run_harvests(&seeds, |_| None, |_| {}).unwrap();
        for (seed, RunResult { score, status, .. }) in seeds.into_iter().zip(results) {
            assert_no_violations(&score);
            assert_eq!(status.attempt_count, 0, "{mount}, seed {seed}");
            assert_eq!(score.contact_count, 0, "{mount}, seed {seed}");
            let fault = status.fault.unwrap_or_default();
            assert!(fault.contains("calibrate"), "{mount}, seed {seed}: {fault}");
        }
    }
}

#[test]
fn evaluator_counts_a_wrong_cut_when_the_settings_select_unripe_fruit() {
    let settings = "detector.pick_classes = ['unripe']\npicking.min_ripe_color_fraction = 0";
    let score = run_harvest(&format!("{ONE_FRUIT}ripe = false"), settings).score;
    assert_eq!(score.picked_count, 0, "{score:?}");
    assert_eq!(score.wrong_cut_count, 1, "{score:?}");
}
