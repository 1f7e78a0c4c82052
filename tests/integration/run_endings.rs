//! How a simulated run ends, and how `pickctl sim` reports that.

use pickd::sim_harness::scenario_runner::{EndReason, ScenarioRunner};
use sim::{CycleStep, FaultKind, FaultSpec};

use crate::support::*;

#[test]
fn rejected_start_is_reported_with_its_reason() {
    let directory = SerialTestDirectory::acquire();
    let settings_path = directory.write_file("settings.toml", "cup.length_mm = 145");
    let stdout = run_pickctl(&[&"sim", &"--config", &settings_path]);
    assert_contains(&stdout, "start refused: the cup is not what the rig was calibrated");
    assert_contains(&stdout, "unfinished      1 of 1 runs");
    let report = run_pickctl_json(&[&"sim", &"--config", &settings_path]);
    assert_eq!(report["unfinished_runs"], 1);
    assert_eq!(report["runs"][0]["ending"], "start_refused");
}

#[test]
fn harvest_continues_after_a_daemon_kill_during_a_permanent_fault() {
    let faults =
        "[[fault]]\nkind = 'box-echo'\n[[fault]]\nkind = 'daemon-kill'\nduring = 'transit'";
    let result = run_harvest(&format!("{ONE_FRUIT}{faults}"), SHORT_SCAN);
    assert_no_violations(&result.score);
    assert_eq!(result.intervention_count, 1);
    assert_eq!(result.score.picked_count, 1);
    assert_eq!(result.end_reason, EndReason::Finished);
}

#[test]
fn render_cache_changes_no_result() {
    let uncached_runner = create_runner(&format!("wind_mm = 3\n{ONE_FRUIT}"), SHORT_SCAN);
    let cached_runner = uncached_runner.with_render_cache();
    cached_runner.run(1, None, pick_one_fruit).unwrap();
    let fault = FaultSpec {
        trigger_step: Some(CycleStep::Transit),
        ..FaultSpec::new_immediate(FaultKind::DepthLost, Some(1.0))
    };
    let describe_run = |runner: &ScenarioRunner| {
        format!("{:?}", runner.with_faults([fault]).run(1, None, pick_one_fruit).unwrap())
    };
    assert_eq!(describe_run(&cached_runner), describe_run(&uncached_runner));
}
