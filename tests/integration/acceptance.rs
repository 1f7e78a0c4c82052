//! The product's targets, on reference scenarios that are not in this repository. Set `PICKD_SHARED`
//! to the directory that contains `scenarios/`, and run with `--ignored`. `cargo xtask acceptance` runs
//! enough orchards to measure each target; CI runs a few.

use serde_json::Value;

use crate::support::sweep::get_seeds;
use crate::support::*;

/// The shortfall that CI tolerates, in standard deviations: the one-sided 99th percentile.
const CI_TOLERANCE_SIGMAS: f64 = 2.33;

fn assert_zero_counts(report: &Value, keys: &[&str]) {
    for key in keys {
        assert_eq!(report[key], 0, "{key}");
    }
}

/// Runs `pickctl sim` on a shared scenario. Asserts that every run finishes without a safety violation.
fn run_shared_scenario(name: &str, full_sweep_run_count: usize, ci_run_count: usize) -> Value {
    let seeds = get_seeds(full_sweep_run_count, ci_run_count);
    let scenario = get_shared_path(&format!("scenarios/{name}.toml"));
    let first_seed = seeds[0].to_string();
    let run_count = seeds.len().to_string();
    let report =
        run_pickctl_json(&[&"sim", &scenario, &"--seed", &first_seed, &"--runs", &run_count]);
    println!(
        "{name}: {run_count} runs, {} picked of {} pickable and {} ripe, {} s each",
        report["picked"], report["pickable"], report["ripe"], report["mean_cycle_s"]
    );
    assert_eq!(report["harms"], Value::Array(Vec::new()), "{name}");
    assert_eq!(report["unfinished_runs"], 0, "{name}");
    report
}

/// Asserts that `picked` is at least `min_ratio` of the count under `total_key`. CI's few runs cannot
/// measure a ratio, so there only a statistically significant shortfall fails.
fn assert_pick_ratio(report: &Value, total_key: &str, min_ratio: f64) {
    let picked_count = get_f64(report, "picked");
    let total_count = get_f64(report, total_key);
    let binomial_sigma = (total_count * min_ratio * (1.0 - min_ratio)).sqrt();
    let tolerance = if is_full_sweep() { 0.0 } else { CI_TOLERANCE_SIGMAS * binomial_sigma };
    assert!(picked_count > 0.0);
    assert!(
        picked_count >= min_ratio * total_count - tolerance,
        "{picked_count} of {total_count} {total_key}"
    );
}

#[test]
#[ignore = "needs PICKD_SHARED"]
fn front_fruit_meets_the_yield_cycle_time_and_repeatability_targets() {
    let report = run_shared_scenario("front-only", 25, 2);
    assert_pick_ratio(&report, "pickable", 0.9);
    assert_pick_ratio(&report, "ripe", 0.8);
    assert!(get_f64(&report, "mean_cycle_s") <= 9.0);
    // `harvest::` checks repeatability in CI.
    if is_full_sweep() {
        assert!(report == run_shared_scenario("front-only", 25, 2));
    }
}

#[test]
#[ignore = "needs PICKD_SHARED"]
fn standard_orchards_yield_92_percent_of_pickable_fruit() {
    let report = run_shared_scenario("standard", 100, 6);
    assert_pick_ratio(&report, "pickable", 0.92);
    let max_cycle_s = if is_full_sweep() { 8.0 } else { 9.0 };
    assert!(get_f64(&report, "mean_cycle_s") < max_cycle_s);
}

#[test]
#[ignore = "needs PICKD_SHARED"]
fn windy_orchards_yield_80_percent_of_pickable_fruit() {
    assert_pick_ratio(&run_shared_scenario("windy", 50, 4), "pickable", 0.8);
}

#[test]
#[ignore = "needs PICKD_SHARED"]
fn decoys_and_unripe_fruit_are_neither_cut_nor_touched() {
    assert_zero_counts(&run_shared_scenario("nothing-to-pick", 25, 4), &["attempts", "touches"]);
}

#[test]
#[ignore = "needs PICKD_SHARED"]
fn harvest_resumes_after_one_intervention_when_the_arm_is_unplugged() {
    let report = run_pickctl_json(&[&"sim", &get_shared_path("scenarios/unplugged.toml")]);
    assert_zero_counts(&report, &["damaged", "wrong_cuts", "collisions", "unsafe_events"]);
    let run = &report["runs"][0];
    assert_eq!(run["interventions"], 1);
    assert_eq!(run["final_state"], "idle");
    assert!(get_f64(run, "picked") >= 2.0, "{run}");
    assert!(run["faults"][0].as_str().unwrap().starts_with("arm: "), "{run}");
}
