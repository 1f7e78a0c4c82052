//! Which fruit the controller picks or skips: side fruit, wind, other rigs, retries and the paper's
//! procedure.

use std::collections::BTreeSet;
use std::fs;

use control::status::Step;
use pickd::sim_harness::scenario_runner::{RunResult, run_in_parallel};

use crate::support::*;

const PAPER_SETTINGS: &str = include_str!("../../config/paper.toml");
/// Appended to [`ONE_FRUIT`]: one fruit that faces the robot, and one that points 55° to its left.
const FRONT_AND_SIDE: &str =
    "stalk_mm = [620, 100, 470]\n[[fruit]]\nstalk_mm = [620, -120, 470]\nyaw_deg = 55\n";

#[test]
fn front_and_side_fruit_are_picked_on_every_kind_of_rig() {
    let rigs =
        ["", "rig.camera_mount = 'fixed'", "rig.arm_feedback = '9-byte'", "rig.arm_blends = false"];
    let results = run_in_parallel(&rigs, |rig| {
        Ok(run_harvest(&format!("{rig}\n{ONE_FRUIT}{FRONT_AND_SIDE}"), ""))
    });
    for (rig, RunResult { score, attempt_count, .. }) in rigs.iter().zip(results.unwrap()) {
        assert_no_violations(&score);
        assert_eq!(score.by_posture["front"].picked_count, 1, "{rig}");
        assert_eq!(score.by_posture["side"].picked_count, 1, "{rig}");
        assert_eq!(attempt_count, 2, "{rig}");
        assert_eq!(score.velocity_step_count, 0, "{rig}");
    }
}

#[test]
fn fruit_that_sways_by_20_mm_is_tracked_and_picked() {
    let score = run_harvest(&format!("wind_mm = 20\n{TWO_FRUIT}"), "").score;
    assert_no_violations(&score);
    assert_eq!(score.picked_count, 2);
    assert!(
        score.compute_mean_position_error_mm().iter().all(|error_mm| *error_mm < 4.0),
        "{score:?}"
    );
}

#[test]
fn consecutive_picks_need_no_rescan_and_each_fruit_keeps_its_number() {
    let mut steps = Vec::new();
    let mut fruit_numbers = BTreeSet::new();
    let result = run_scenario(TWO_FRUIT, "", async |operator| {
        let controller = operator.get_controller();
        let record_statuses = controller.wait_until(|status| {
            steps.extend(status.step);
            fruit_numbers.extend(status.target);
            status.finished
        });
        tokio::join!(operator.run_harvest(), record_statuses);
    });
    steps.dedup();
    let first_transit = steps.iter().position(|step| *step == Step::Transit).unwrap();
    let last_transit = steps.iter().rposition(|step| *step == Step::Transit).unwrap();
    assert!(first_transit < last_transit, "{steps:?}");
    assert!(!steps[first_transit..last_transit].contains(&Step::Detect), "{steps:?}");
    // The first frame shows all three fruit, so a higher number would be a duplicate track.
    fruit_numbers.extend(result.status.skipped.iter().map(|fruit| fruit.id));
    assert_eq!(fruit_numbers, BTreeSet::from([1, 2, 3]));
}

/// Harvests one fruit with incomplete cuts. `duration_key` limits the fault, or is empty.
fn run_with_incomplete_cut(duration_key: &str) -> RunResult {
    let fault = format!("[[fault]]\nkind = 'cut-incomplete'\nduring = 'creep'\n{duration_key}");
    run_harvest(&format!("{ONE_FRUIT}{fault}"), "")
}

#[test]
fn one_incomplete_cut_is_retried_and_the_fruit_is_picked() {
    let result = run_with_incomplete_cut("for_s = 2");
    assert_no_violations(&result.score);
    assert_eq!(result.attempt_count, 2);
    assert_eq!(result.score.picked_count, 1);
}

#[test]
fn fruit_is_skipped_after_two_incomplete_cuts() {
    let result = run_with_incomplete_cut("");
    assert_no_violations(&result.score);
    assert_eq!(result.attempt_count, 2);
    assert_eq!(list_skip_codes(&result.status), ["stalk_held"]);
}

#[test]
fn fruit_cut_during_the_abort_of_its_attempt_is_not_attempted_again() {
    // The permit is revoked 100 ms after the arm's feedback stops. With some lead times the blade fires first.
    let lead_times_s = [0.10, 0.11, 0.12];
    let creep_duration_s = run_harvest(ONE_FRUIT, SHORT_SCAN).status.step_durations_s[&Step::Creep];
    let results = run_in_parallel(&lead_times_s, |lead_time_s| {
        let delay_s = creep_duration_s - lead_time_s;
        let fault =
            format!("during = 'creep'\nkind = 'arm-silent'\nfor_s = 0.2\nafter_s = {delay_s}");
        Ok(run_harvest(&format!("{ONE_FRUIT}[[fault]]\n{fault}"), SHORT_SCAN))
    });
    let results = results.unwrap();
    for result in &results {
        assert_no_violations(&result.score);
        assert_eq!(result.score.picked_count, 1);
        assert!(result.status.skipped.is_empty(), "{:?}", result.status.skipped);
    }
    let was_cut_during_abort =
        |result: &RunResult| result.attempt_count == 1 && !result.messages.is_empty();
    assert!(results.iter().any(was_cut_during_abort));
}

#[test]
fn fruit_outside_the_colour_or_width_limits_is_skipped() {
    for (setting, expected_code) in [
        ("min_ripe_color_fraction = 1", "not_ripe"),
        ("min_width_mm = 70", "size_out_of_range"),
        ("max_width_mm = 50", "size_out_of_range"),
    ] {
        let RunResult { status, attempt_count, .. } =
            run_harvest(ONE_FRUIT, &format!("{SHORT_SCAN}picking.{setting}"));
        assert_eq!(attempt_count, 0, "{setting}");
        assert_eq!(list_skip_codes(&status), [expected_code], "{setting}");
        // The body's width is 80% of the fruit's 75 mm, which include the bracts.
        assert!((57..=63).contains(&status.skipped[0].width_mm.unwrap()), "{status:?}");
    }
}

#[test]
fn paper_settings_pick_front_fruit_slowly_and_skip_side_fruit() {
    let RunResult { score, status, .. } =
        run_harvest(&format!("{ONE_FRUIT}{FRONT_AND_SIDE}"), PAPER_SETTINGS);
    assert_no_violations(&score);
    assert_eq!(score.picked_count, 1);
    assert_eq!(list_skip_codes(&status), ["orientation_out_of_range"]);
    assert!((13.0..18.0).contains(&score.picking_duration_s), "{score:?}");
}

#[test]
fn paper_settings_pick_class_df_f_and_skip_class_df_s() {
    // The embedded model with the paper's class names, padded to the same header length.
    let embedded_classes = br#"\"ripe\",\"unripe\""#;
    let paper_classes = br#"\"DF_F\",  \"DF_S\""#;
    let mut model = fs::read(EMBEDDED_MODEL_PATH).unwrap();
    let offset =
        model.windows(embedded_classes.len()).position(|bytes| bytes == embedded_classes).unwrap();
    model[offset..][..paper_classes.len()].copy_from_slice(paper_classes);
    let directory = tempfile::tempdir().unwrap();
    let model_path = directory.path().join("paper.safetensors");
    fs::write(&model_path, model).unwrap();

    let settings =
        PAPER_SETTINGS.replace("[detector]", &format!("[detector]\nmodel = {model_path:?}"));
    let score = run_harvest(TWO_FRUIT, &settings).score;
    assert_no_violations(&score);
    assert_eq!(score.picked_count, 2);
    assert_eq!(score.contact_count, 2);
}
