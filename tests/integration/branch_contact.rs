//! Orchards in which a stalk is uncut, the tool sags, or a branch is occluded or wrongly estimated. No
//! run may have a safety violation.

use pickd::sim_harness::scenario_runner::{RunResult, SimulatedOperator};

use crate::support::*;

fn run_harvest_with_seed(scenario: &str, seed: u64) -> RunResult {
    create_runner(scenario, "").run(seed, None, SimulatedOperator::run_harvest).unwrap()
}

/// Harvests the standard orchard with `extra_keys`, and asserts at least two picks and no violation.
#[track_caller]
fn assert_safe_standard_harvest(extra_keys: &str, seed: u64) {
    let score = run_harvest_with_seed(&format!("{STANDARD_ORCHARD}{extra_keys}"), seed).score;
    assert_no_violations(&score);
    assert!(score.picked_count >= 2, "{score:?}");
}

#[test]
fn uncut_stalk_on_a_tilted_branch_in_wind_is_released_without_a_collision() {
    let scenario = "wind_mm = 10\nlight = 'any'\n[orchard]\nfront = 1\nside = 1\nunripe = 1\n\
                    [[fault]]\nkind = 'cut-incomplete'\nduring = 'cut'\nfor_s = 1.5";
    let result = run_harvest_with_seed(scenario, 7132);
    assert_no_violations(&result.score);
    assert_contains(&result.messages.concat(), "the stalk held");
    assert_eq!(result.score.picked_count, 2);
}

#[test]
fn branch_with_a_wrong_tilt_estimate_from_a_fixed_camera_is_contacted_at_creep_speed() {
    assert_safe_standard_harvest("rig.camera_mount = 'fixed'", 8029);
}

#[test]
fn branch_observed_only_above_its_fruit_is_contacted_at_creep_speed() {
    assert_safe_standard_harvest("", 8199);
}

#[test]
fn camera_housing_clears_a_rib_that_its_own_branch_occludes() {
    assert_safe_standard_harvest("rig.depth_noise_px = 0.5", 11019);
}

#[test]
fn tool_that_sags_onto_a_neighboring_fruit_retreats_without_damaging_it() {
    let extra_keys = "rig.camera_mount = 'fixed'\n\
                      [[fault]]\nkind = 'estop'\nduring = 'cut'\nafter_s = 0.508\nfor_s = 1.116";
    assert_safe_standard_harvest(extra_keys, 81011);
}
