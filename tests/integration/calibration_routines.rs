//! The calibration routines, on simulated rigs with known errors.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use calibration::{Calibration, CalibrationStep};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use geometry::statistics::mean;
use geometry::{Intrinsics, Joints, Mount, Point, Vector, look_along};
use pickd::commissioning::calibrate::{DEFAULT_MASS_G, run_steps};
use pickd::commissioning::{CheckRecord, ConfirmationKind, Device, OperatorAction, OperatorPrompt};
use pickd::drivers::state_store::InMemoryStore;
use pickd::sim_harness::calibration::get_calibration;
use pickd::sim_harness::simulation::{Simulation, apply_scenario_settings};
use settings::Settings;
use sim::reference::{INTRINSICS, SURVEY_JOINTS, build_nominal_robot};
use sim::{CalibrationErrors, Scenario};

use crate::support::*;

const VIEWPOINTS: [Joints; 4] = [
    SURVEY_JOINTS,
    Joints([19.0, -63.0, 47.0, 8.0, 75.0, 17.0]),
    Joints([-11.0, -63.0, 47.0, -8.0, 102.0, -17.0]),
    Joints([10.0, -35.0, 62.0, 60.0, 95.0, -30.0]),
];
/// The distances from the stalk to the fruit's centre and to the TCP, along the approach direction.
const STALK_TO_CENTER_MM: f64 = 55.0;
const STALK_TO_TCP_MM: f64 = 105.0;

/// The mean delay from a feedback packet's last byte to its delivery, at the simulated port's next 2 ms
/// tick. The timestamp offset is measured against feedback, so it includes this delay.
const FEEDBACK_DELIVERY_DELAY_MS: f64 = 1.0;
/// The default `poses.clear_radius_mm`.
const CLEAR_RADIUS_MM: f64 = 380.0;

/// A grid of stalk positions and horizontal approach directions that covers the picking workspace.
fn list_test_approaches() -> Vec<(Point, Vector)> {
    let mut approaches = Vec::new();
    for y_mm in [-250.0, -125.0, 0.0, 125.0, 250.0] {
        for z_mm in [360.0, 470.0, 580.0] {
            for yaw in [-50.0, -25.0, 0.0, 25.0, 50.0].map(f64::to_radians) {
                let direction = Vector::new(yaw.cos(), yaw.sin(), 0.0);
                approaches.push((Point::new(620.0, y_mm, z_mm), direction));
            }
        }
    }
    approaches
}

/// The error of each estimated fruit position, in the tool frame at the start of the insertion, after a
/// noise-free measurement from each viewpoint. Excludes the arm's backlash and repeatability error.
fn compute_position_errors_mm(calibration: &Calibration, mount: Mount, seed: u64) -> Vec<f64> {
    let rig_errors = CalibrationErrors::from_seed(seed);
    let nominal_robot = build_nominal_robot(Default::default(), mount);
    let true_robot = rig_errors.apply_to(nominal_robot.clone());
    let calibrated_robot = calibration.apply_to_robot(nominal_robot);
    let focal_scale = 1.0 + rig_errors.focal_length_error;
    let true_intrinsics = Intrinsics {
        focal_px: INTRINSICS.focal_px.map(|focal_px| focal_px * focal_scale),
        ..INTRINSICS
    };
    let nominal_focal_baseline = INTRINSICS.focal_px[0] * INTRINSICS.baseline_mm;
    let estimate_position = |fruit: &Point, viewpoint: &Joints| {
        let optical_point = true_robot.build_collision_model(viewpoint).camera.to_optical(fruit);
        if !true_intrinsics.is_in_frustum(optical_point) {
            return None;
        }
        let disparity_px = nominal_focal_baseline * focal_scale / optical_point.depth_mm()
            + rig_errors.disparity_offset_px;
        let mut intrinsics = INTRINSICS;
        let mut depths_mm = [(nominal_focal_baseline / disparity_px) as f32];
        calibration.correct_frame(&mut intrinsics, &mut depths_mm, &mut Duration::default());
        let pixel = true_intrinsics.project(optical_point)?;
        let measured_point = intrinsics.back_project(pixel, depths_mm[0].into());
        Some(calibrated_robot.build_collision_model(viewpoint).camera.to_base(measured_point))
    };

    let mut errors_mm = Vec::new();
    for (stalk, direction) in list_test_approaches() {
        let fruit = stalk - direction * STALK_TO_CENTER_MM;
        let tool_pose = look_along(stalk - direction * STALK_TO_TCP_MM, &direction);
        let Some(joints) = calibrated_robot.solve_inverse_kinematics(&tool_pose, &SURVEY_JOINTS)
        else {
            continue;
        };
        let expected = true_robot.compute_tool_pose(&joints).inverse_transform_point(&fruit);
        for estimate in VIEWPOINTS.iter().filter_map(|joints| estimate_position(&fruit, joints)) {
            let actual =
                calibrated_robot.compute_tool_pose(&joints).inverse_transform_point(&estimate);
            errors_mm.push((actual - expected).norm());
        }
    }
    errors_mm
}

/// Prints the errors that remain after `calibration`, and asserts the accuracy that picking needs.
fn assert_accurate(
    calibration: &Calibration,
    mount: Mount,
    seed: u64,
    max_timestamp_error_ms: f64,
) {
    let errors_mm = compute_position_errors_mm(calibration, mount, seed);
    let mean_error_mm = mean(&errors_mm);
    let max_error_mm = errors_mm.iter().copied().fold(0.0, f64::max);
    let uncalibrated_error_mm =
        mean(&compute_position_errors_mm(&Calibration::default(), mount, seed));
    let hand_eye = calibration.require_hand_eye().unwrap();
    let timestamp_error_ms = hand_eye.timestamp_offset_ms + FEEDBACK_DELIVERY_DELAY_MS
        - CalibrationErrors::from_seed(seed).timestamp_offset_ms;
    let force_gain = calibration.force_gain();
    println!(
        "{mount:?}, seed {seed}: {} positions, mean error {mean_error_mm:.2} mm, max \
         {max_error_mm:.2} mm, uncalibrated {uncalibrated_error_mm:.1} mm; timestamp error \
         {timestamp_error_ms:+.2} ms; force gain {force_gain:.3}; {}",
        errors_mm.len(),
        hand_eye.residuals
    );
    assert!(errors_mm.len() > 100);
    assert!(mean_error_mm < 0.4);
    assert!(max_error_mm < 0.6);
    assert!(uncalibrated_error_mm > 2.0);
    assert_near(timestamp_error_ms, 0.0, max_timestamp_error_ms);
    assert_near(force_gain, 1.0, 0.02);
}

#[test]
fn random_rig_errors_are_corrected_on_both_camera_mounts() {
    const SEEDS_PER_RIG: u64 = 10;
    let rig_count = if is_full_sweep() { 25 } else { 1 };
    for mount in [Mount::Wrist, Mount::Fixed] {
        for rig_index in 0..rig_count {
            let seed = get_first_seed() + SEEDS_PER_RIG * rig_index;
            let calibration = get_calibration(&Scenario::for_commissioning(mount), seed).unwrap();
            assert_accurate(&calibration, mount, seed, 1.0);
        }
    }
}

/// The inputs of one calibration run.
#[derive(Clone, Copy)]
struct CalibrationCase {
    scenario: &'static str,
    settings: &'static str,
    /// Unless these are all steps, the rig starts with a complete calibration.
    steps: &'static [CalibrationStep],
    /// The operator declines each prompt that contains this.
    declined_prompt: Option<&'static str>,
    /// Maps each requested action to the one that the operator performs.
    substitute_action: fn(OperatorAction) -> OperatorAction,
}

const DEFAULT_CASE: CalibrationCase = CalibrationCase {
    scenario: "",
    settings: "",
    steps: &CalibrationStep::ALL,
    declined_prompt: None,
    substitute_action: |action| action,
};

struct CalibrationRun {
    result: anyhow::Result<Calibration>,
    /// The true TCP position at each tick of the simulator.
    tcp_path: Vec<Point>,
}

/// Responds to prompts as `case` specifies.
struct ScriptedOperator {
    simulation: Simulation,
    case: CalibrationCase,
}

impl OperatorPrompt for ScriptedOperator {
    fn is_simulated(&self, _: Device) -> bool {
        true
    }

    fn confirm(&self, _: Device, _: ConfirmationKind, prompt: String) -> LocalBoxFuture<'_, bool> {
        let is_declined = self.case.declined_prompt.is_some_and(|text| prompt.contains(text));
        std::future::ready(!is_declined).boxed_local()
    }

    fn perform_action(&self, action: OperatorAction) {
        self.simulation.perform_action((self.case.substitute_action)(action));
    }

    fn report_check(&self, _: &CheckRecord) {}
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn run_calibration(case: CalibrationCase) -> CalibrationRun {
    let scenario = Scenario::parse(case.scenario).unwrap().without_plants();
    let mut settings = Settings::parse(case.settings).unwrap();
    apply_scenario_settings(&mut settings, &scenario);
    if case.steps != CalibrationStep::ALL {
        settings.calibration = get_calibration(&scenario, 1).unwrap();
    }
    let simulation = Simulation::in_memory(&scenario, 1).unwrap();
    let devices = simulation.build_devices(Arc::new(InMemoryStore::default()));
    let operator = ScriptedOperator { simulation: simulation.clone(), case };
    let mut tcp_path = Vec::new();
    let record_tcp_path = simulation.rig().wait_until(|rig| {
        tcp_path.push(rig.get_tcp_position());
        false
    });
    let result = tokio::select! {
        biased;
        result = run_steps(&settings, case.steps, DEFAULT_MASS_G, devices, &operator) => result,
        () = record_tcp_path => unreachable!(),
    };
    CalibrationRun { result, tcp_path }
}

/// Asserts that `case` fails with `expected_substring`, and returns the TCP's path.
#[track_caller]
fn assert_calibration_fails(case: CalibrationCase, expected_substring: &str) -> Vec<Point> {
    let run = run_calibration(case);
    assert_contains(&run.result.unwrap_err().to_string(), expected_substring);
    run.tcp_path
}

#[test]
fn arm_with_9_byte_feedback_is_calibrated_in_side_light() {
    let scenario = "light = 'side'\nrig.arm_feedback = '9-byte'";
    let run = run_calibration(CalibrationCase { scenario, ..DEFAULT_CASE });
    assert_accurate(&run.result.unwrap(), Mount::Wrist, 1, 2.0);
}

#[test]
#[ignore = "another complete calibration: run by `cargo xtask sweep`"]
fn arm_without_blending_is_calibrated_at_night() {
    let scenario = "light = 'night'\nrig.arm_blends = false";
    let run = run_calibration(CalibrationCase { scenario, ..DEFAULT_CASE });
    assert_accurate(&run.result.unwrap(), Mount::Wrist, 1, 8.0);
}

#[test]
fn arm_step_respects_the_clear_radius_and_keep_out_and_invalidates_later_steps() {
    const KEEP_OUT_DISTANCE_MM: f64 = 210.0;
    const CUP_RADIUS_MM: f64 = 63.0;
    let settings = "[[keep_out]]\nname = 'mast'\n\
                    min_corner_mm = [0, -600, 0]\nmax_corner_mm = [400, -210, 900]";
    let arm_case = CalibrationCase { steps: &[CalibrationStep::Arm], ..DEFAULT_CASE };
    let restricted = run_calibration(CalibrationCase { settings, ..arm_case });
    let unrestricted = run_calibration(arm_case);

    let compute_rightward_extent_mm =
        |path: &[Point]| path.iter().map(|position| -position.y).fold(0.0, f64::max);
    let extent_mm = compute_rightward_extent_mm(&restricted.tcp_path);
    assert!(extent_mm < KEEP_OUT_DISTANCE_MM - CUP_RADIUS_MM, "{extent_mm}");
    assert!(extent_mm < compute_rightward_extent_mm(&unrestricted.tcp_path), "{extent_mm}");
    for position in restricted.tcp_path.iter().chain(&unrestricted.tcp_path) {
        assert!(position.xy().coords.norm() < CLEAR_RADIUS_MM, "{position}");
    }
    let nominal_robot = Settings::default().build_nominal_robot();
    let missing_steps = restricted.result.unwrap().describe_missing_steps(&nominal_robot).unwrap();
    assert!(
        missing_steps.ends_with("`pickctl calibrate hand-eye`, then `pickctl calibrate tool`"),
        "{missing_steps}"
    );
}

#[test]
fn declined_prompt_prevents_all_motion() {
    for (prompt, expected_error) in [
        ("ports will be opened", "nothing was opened"),
        ("will move", "the operator declined"),
        ("Fasten the target", "the operator declined"),
    ] {
        let case = CalibrationCase { declined_prompt: Some(prompt), ..DEFAULT_CASE };
        let tcp_path = assert_calibration_fails(case, expected_error);
        assert!(tcp_path.iter().all(|position| (position - tcp_path[0]).norm() < 1.0), "{prompt}");
    }
}

#[test]
fn missing_target_fails_the_calibration() {
    let substitute_action = |_| OperatorAction::PlaceTarget(None);
    let case = CalibrationCase { substitute_action, ..DEFAULT_CASE };
    assert_calibration_fails(case, "found in 0 images");
}

#[test]
fn wrong_reference_mass_fails_the_force_step() {
    let substitute_action = |action| match action {
        OperatorAction::LoadCup(mass_g) => OperatorAction::LoadCup(mass_g / 2.0),
        _ => action,
    };
    let steps = &[CalibrationStep::Force];
    assert_calibration_fails(
        CalibrationCase { steps, substitute_action, ..DEFAULT_CASE },
        "gain error",
    );
}

#[test]
fn wrong_cup_length_fails_the_tool_step_and_the_arm_returns() {
    let settings = "cup.length_mm = 160\nposes.clear_radius_mm = 410";
    let case = CalibrationCase { steps: &[CalibrationStep::Tool], settings, ..DEFAULT_CASE };
    let tcp_path = assert_calibration_fails(case, "no contact within");
    assert_near((tcp_path.last().unwrap() - tcp_path[0]).norm(), 0.0, 1.0);
}

#[test]
fn unresponsive_force_sensor_fails_the_tool_step_before_the_approach() {
    let scenario = "[[fault]]\nkind = 'force-stuck-low'";
    let case = CalibrationCase { steps: &[CalibrationStep::Tool], scenario, ..DEFAULT_CASE };
    let tcp_path = assert_calibration_fails(case, "did not detect the stick");
    assert!(tcp_path.iter().all(|position| position.x < CLEAR_RADIUS_MM));
}

#[test]
fn each_step_is_saved_with_a_backup_and_a_corrupt_file_is_reported() {
    let directory = SerialTestDirectory::acquire();
    let state = directory.join("state");
    let run_step = |step: &str| {
        run_pickctl_json(&[&"calibrate", &step, &"--yes", &"--state-dir", &state, &"--sim"])
    };
    let assert_subcommand_fails = |subcommand: &str, expected: &[&str]| {
        let arguments: &[Argument] = &[&"calibrate", &subcommand, &"--state-dir", &state, &"--sim"];
        assert_fails_with(PICKCTL, arguments, expected);
    };
    assert_subcommand_fails("hand-eye", &["`pickctl calibrate arm` first"]);
    assert!(get_f64(&run_step("arm")["calibration"]["arm"]["residuals"], "rms_px") < 0.6);
    assert_contains(run_step("hand-eye")["lacks"].as_str().unwrap(), "calibrate tool");
    run_step("tool");
    let previous_json = directory.read_file("state/calibration.json");
    assert!(run_step("force")["lacks"].is_null());
    assert_eq!(directory.read_file("state/calibration.previous.json"), previous_json);

    // With empty standard input no prompt is confirmed, and the files are unchanged.
    let complete_json = directory.read_file("state/calibration.json");
    let unconfirmed =
        run_program(PICKCTL, &[&"calibrate", &"arm", &"--state-dir", &state, &"--sim"]);
    assert!(!unconfirmed.status.success());
    assert_eq!(directory.read_file("state/calibration.json"), complete_json);
    assert_eq!(state.read_dir().unwrap().count(), 2);

    let simulated_summary = run_pickctl(&[&"calibrate", &"show", &"--state-dir", &state, &"--sim"]);
    assert_contains(&simulated_summary, "hand-eye  position");
    assert!(simulated_summary.ends_with("is calibrated\n"), "{simulated_summary}");
    let hardware_summary = run_pickctl(&[&"calibrate", &"show", &"--state-dir", &state]);
    assert_contains(&hardware_summary, "hand-eye  position");
    assert_contains(&hardware_summary, "in simulation");

    let truncated_json = &complete_json[..200];
    let newer_json = complete_json.replace("\"format\": 1", "\"format\": 2");
    for (json, cause) in [(truncated_json, "EOF"), (&newer_json, "format is 2")] {
        directory.write_file("state/calibration.json", json);
        let expected = ["state/calibration.json", cause, "calibration.previous.json"];
        assert_subcommand_fails("show", &expected);
    }
}

#[test]
fn uncalibrated_daemon_rejects_start_with_a_remedy_and_accepts_a_jog() {
    let directory = SerialTestDirectory::acquire();
    let emulators = Emulators::start(ONE_FRUIT, &directory.join("rig"));
    fs::remove_file(directory.join("rig/calibration.json")).unwrap();
    let daemon = Daemon::start_emulated(&directory, &emulators);
    daemon.assert_request_fails("start", &["not calibrated", "`pickctl calibrate all`"]);
    let initial_height_mm = emulators.get_tcp_position().z;
    daemon.send_request("jog z -10");
    assert_near(emulators.get_tcp_position().z, initial_height_mm - 10.0, 1.0);
}

#[test]
fn target_svg_is_written_at_true_scale() {
    let directory = SerialTestDirectory::acquire();
    run_pickctl(&[&"calibrate", &"target", &"--out", &directory.join("target.svg")]);
    let svg = directory.read_file("target.svg");
    assert_contains(&svg, r#"width="297mm" height="210mm" viewBox="-148.5 -105 297 210""#);
    assert_eq!(svg.matches(r#"r="7" fill="black""#).count(), 77);
    assert_contains(&svg, r#"<circle cx="-24" cy="-24" r="3.5" fill="white"/>"#);
}
