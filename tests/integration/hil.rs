//! The hardware-in-the-loop commissioning checks, on simulated rigs with known properties.

use std::cell::Cell;
use std::process::Command;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use pickd::commissioning::checks::{Report, run_checks};
use pickd::commissioning::{
    CheckRecord, CheckStatus, ConfirmationKind, Device, OperatorAction, OperatorPrompt,
};
use pickd::drivers::state_store::InMemoryStore;
use pickd::sim_harness::calibration::get_calibration;
use pickd::sim_harness::simulation::Simulation;
use settings::Settings;
use sim::Scenario;

use crate::support::*;

const CHECK_COUNT: usize = 15;

/// How the operator responds to prompts and to requested actions.
#[derive(Clone, Copy, PartialEq)]
enum OperatorBehavior {
    ConfirmsAll,
    DeclinesAll,
    DeclinesFiring,
    /// Confirms every prompt, but does not press the emergency stop.
    SkipsEmergencyStop,
    /// Confirms every prompt, but puts no ball in the cup.
    SkipsTestBall,
}

struct ScriptedOperator {
    simulation: Simulation,
    behavior: OperatorBehavior,
    prompt_count: Cell<usize>,
}

impl OperatorPrompt for ScriptedOperator {
    fn is_simulated(&self, _: Device) -> bool {
        true
    }

    fn confirm(&self, _: Device, kind: ConfirmationKind, _: String) -> LocalBoxFuture<'_, bool> {
        self.prompt_count.update(|count| count + 1);
        let is_confirmed = match self.behavior {
            OperatorBehavior::DeclinesAll => false,
            OperatorBehavior::DeclinesFiring => kind != ConfirmationKind::BladeFiring,
            _ => true,
        };
        std::future::ready(is_confirmed).boxed_local()
    }

    fn perform_action(&self, action: OperatorAction) {
        let is_skipped = match self.behavior {
            OperatorBehavior::SkipsEmergencyStop => action == OperatorAction::PressStop,
            OperatorBehavior::SkipsTestBall => action == OperatorAction::InsertTestBall,
            _ => false,
        };
        if !is_skipped {
            self.simulation.perform_action(action);
        }
    }

    fn report_check(&self, _: &CheckRecord) {}
}

struct CommissioningRun {
    report: Report,
    simulation: Simulation,
    prompt_count: usize,
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn run_commissioning(scenario: &str, behavior: OperatorBehavior) -> CommissioningRun {
    let scenario = Scenario::parse(scenario).unwrap();
    let mut settings = Settings::default();
    settings.calibration = get_calibration(&scenario, 1).unwrap();
    let simulation = Simulation::in_memory(&scenario, 1).unwrap();
    let operator =
        ScriptedOperator { simulation: simulation.clone(), behavior, prompt_count: Cell::new(0) };
    let build_devices = || simulation.build_devices(Arc::new(InMemoryStore::default()));
    let report = run_checks(&settings, build_devices, &operator).await.unwrap();
    println!("{}", report.format_text());
    CommissioningRun { report, simulation, prompt_count: operator.prompt_count.get() }
}

/// Commissions `scenario`, and asserts that every check passes and that the proposed settings parse.
#[track_caller]
fn assert_commissioning_passes(scenario: &str) -> Report {
    let report = run_commissioning(scenario, OperatorBehavior::ConfirmsAll).report;
    assert!(report.has_passed());
    Settings::parse(&report.proposed_settings).unwrap();
    report
}

fn list_checks_with_status(report: &Report, status: CheckStatus) -> Vec<&str> {
    report.checks.iter().filter(|check| check.status == status).map(|check| check.name).collect()
}

fn get_proposed_value(report: &Report, key: &str) -> f64 {
    let parse_value = |line: &str| line.strip_prefix(key)?.strip_prefix(" = ")?.parse().ok();
    report.proposed_settings.lines().find_map(parse_value).expect(key)
}

#[test]
fn reference_rig_passes_and_the_default_settings_are_proposed() {
    let report = assert_commissioning_passes("");
    assert_eq!(report.checks.len(), CHECK_COUNT);
    assert_eq!(get_proposed_value(&report, "arm.baud"), 115_200.0);
    assert_eq!(get_proposed_value(&report, "arm.feedback_period_ms"), 40.0);
    assert_eq!(get_proposed_value(&report, "arm.dwell_ms"), 0.0);
    assert_eq!(get_proposed_value(&report, "motion.joint_speed_deg_s"), 49.5);
    assert_contains(&report.proposed_settings, "arm.open_at_startup = true");
}

#[test]
fn feedback_format_dwell_and_self_homing_of_an_arm_are_measured() {
    let report = assert_commissioning_passes(
        "rig.arm_feedback = '9-byte'\nrig.arm_blends = false\narm.homes_on_open = true",
    );
    assert_contains(&report.proposed_settings, "\"9-byte\"");
    assert_contains(&report.proposed_settings, "arm.open_at_startup = false");
    assert_eq!(get_proposed_value(&report, "arm.baud"), 9600.0);
    assert_eq!(get_proposed_value(&report, "arm.feedback_period_ms"), 270.0);
    assert!((45.0..=65.0).contains(&get_proposed_value(&report, "arm.dwell_ms")));
}

#[test]
fn speed_and_feedback_period_of_a_slow_arm_are_measured() {
    let report =
        assert_commissioning_passes("arm.top_speed_deg_s = 25\narm.feedback_round_ms = 100");
    assert_eq!(get_proposed_value(&report, "arm.feedback_period_ms"), 100.0);
    assert!((20.0..=25.0).contains(&get_proposed_value(&report, "motion.joint_speed_deg_s")));
}

#[test]
fn each_defect_fails_its_own_check() {
    for (scenario, expected_check, expected_detail) in [
        ("rig.arm_feedback = '36-byte'", "arm link, feedback form and rate", "another protocol"),
        ("rig.arm_size = 'short'", "arm geometry", "arm.size"),
        ("arm.paused = true", "move to the survey pose", "does not follow"),
        ("[[fault]]\nkind = 'box-silent'", "control box link", "no answer"),
        ("[[fault]]\nkind = 'force-stuck-high'", "force zero and noise", "zero 1"),
        ("[[fault]]\nkind = 'cutter-jam'", "cutter timing", "Jammed"),
        ("[[fault]]\nkind = 'camera-bumped'", "camera link", "calibrate"),
    ] {
        let checks = run_commissioning(scenario, OperatorBehavior::ConfirmsAll).report.checks;
        let failed_check = checks.iter().find(|check| check.status == CheckStatus::Failed).unwrap();
        assert_eq!(failed_check.name, expected_check, "{scenario}: {failed_check}");
        assert_contains(&failed_check.detail, expected_detail);
    }
}

#[test]
fn nothing_moves_or_fires_until_the_emergency_stop_is_verified() {
    let reference_run = run_commissioning("", OperatorBehavior::DeclinesAll);
    let survey_position = reference_run.simulation.rig().lock().get_tcp_position();
    for behavior in [OperatorBehavior::DeclinesAll, OperatorBehavior::SkipsEmergencyStop] {
        let run = run_commissioning("arm.homes_on_open = true", behavior);
        assert_eq!(
            list_checks_with_status(&run.report, CheckStatus::Passed),
            ["control box link", "camera link", "force zero and noise"]
        );
        let rig = run.simulation.rig().lock();
        assert_near((rig.get_tcp_position() - survey_position).norm(), 0.0, 1.0);
        assert_eq!(rig.compute_score().wrong_cut_count, 0);
        assert_eq!(run.prompt_count, 1);
    }
}

#[test]
fn cutter_check_with_an_empty_cup_fails_without_a_firing() {
    let run = run_commissioning("", OperatorBehavior::SkipsTestBall);
    assert_eq!(list_checks_with_status(&run.report, CheckStatus::Failed), ["cutter timing"]);
    assert_eq!(run.simulation.rig().lock().compute_score().wrong_cut_count, 0);
}

#[test]
fn declined_firing_skips_only_the_cutter_check() {
    let run = run_commissioning("", OperatorBehavior::DeclinesFiring);
    assert_eq!(list_checks_with_status(&run.report, CheckStatus::Skipped), ["cutter timing"]);
    assert_eq!(run.simulation.rig().lock().compute_score().wrong_cut_count, 0);
}

#[test]
fn control_box_and_camera_on_ports_are_commissioned_with_a_simulated_arm() {
    let directory = SerialTestDirectory::acquire();
    let emulators = Emulators::start(ONE_FRUIT, &directory.join("rig"));
    let run_with_stdin = |stdin: &str| {
        let mut command = Command::new(PICKCTL);
        command.args(["hil", "--box", "real", "--camera", "real"]);
        command.arg("--config").arg(emulators.settings_path());
        command.arg("--out").arg(directory.join("output"));
        decode_stdout(&command.stdin(directory.create_stdin(stdin)).output().unwrap())
    };
    assert_eq!(run_with_stdin(&"y\n".repeat(20)), "", "`yes |` must not confirm a prompt");
    let stdout = run_with_stdin("yes\n");
    assert_contains(&stdout, "ok       force zero");
    assert_contains(&stdout, "ok       camera link");
    assert_contains(
        &stdout,
        "The arm was simulated, the control box emulated and the camera emulated",
    );
    assert_contains(&stdout, "force.collision_threshold_n = 2.0");
}

#[test]
fn piped_input_cannot_confirm_a_prompt_for_real_hardware() {
    let directory = SerialTestDirectory::acquire();
    let settings = format!("control_box.port = {:?}", directory.join("box"));
    let mut command = Command::new(PICKCTL);
    command.args(["hil", "--box", "real", "--config"]);
    command.arg(directory.write_file("rig.toml", &settings));
    command.arg("--out").arg(directory.join("output"));
    command.stdin(directory.create_stdin(&"yes\n".repeat(20)));
    let stderr = decode_stderr(&command.output().unwrap());
    assert_contains(&stderr, "at a terminal");
    assert_contains(&stderr, "nothing was opened");
}

#[test]
fn empty_stdin_skips_checks_fails_and_writes_all_three_reports() {
    let directory = SerialTestDirectory::acquire();
    assert_fails_with(PICKCTL, &[&"hil", &"--out", &directory.path()], &["not every check passed"]);
    assert_contains(&directory.read_file("report.txt"), "skipped  emergency stop");
    Settings::parse(&directory.read_file("proposed.toml")).unwrap();
    let junit = directory.read_file("junit.xml");
    assert_contains(&junit, &format!(r#"tests="{CHECK_COUNT}""#));
    assert_contains(&junit, "&quot;emergency stop&quot; did not pass");
}
