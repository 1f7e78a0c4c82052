//! The blade does not fire at a branch whose fruit has fallen.

use pickd::sim_harness::scenario_runner::run_in_parallel;

use crate::support::*;

/// The first position is visible from the last scan pose. The cup occludes the others from there.
const STALK_POSITIONS: [&str; 3] = ["[630, 0, 520]", "[620, 80, 450]", "[620, -40, 390]"];

#[test]
fn fruit_that_falls_at_the_start_of_the_transit_is_reported_and_the_blade_does_not_fire() {
    let results = run_in_parallel(&STALK_POSITIONS, |position| {
        let fault = "[[fault]]\nkind = 'fruit-fallen'\nduring = 'transit'";
        Ok(run_harvest(&format!("{ONE_FRUIT}stalk_mm = {position}\n{fault}"), ""))
    });
    for (position, result) in STALK_POSITIONS.iter().zip(results.unwrap()) {
        assert_no_violations(&result.score);
        assert_eq!(result.intervention_count, 0, "{position}");
        assert!(result.status.finished, "{position}");
        let messages = result.messages.concat();
        assert!(messages.contains("no longer on its branch"), "{position}: {messages}");
    }
}

#[test]
fn fruit_that_falls_inside_the_cup_is_reported_and_the_blade_does_not_fire() {
    let fault = "[[fault]]\nkind = 'fruit-fallen'\nduring = 'creep'";
    let result = run_harvest(&format!("{ONE_FRUIT}{fault}"), SHORT_SCAN);
    assert_no_violations(&result.score);
    assert_eq!(result.intervention_count, 0);
    assert!(result.status.finished);
    assert_contains(&result.messages.concat(), "the grip was empty");
}

#[test]
fn fruit_that_the_cup_occludes_at_the_start_of_the_transit_is_confirmed_and_picked() {
    let occluded_positions = &STALK_POSITIONS[1..];
    let results = run_in_parallel(occluded_positions, |position| {
        Ok(run_harvest(&format!("{ONE_FRUIT}stalk_mm = {position}"), ""))
    });
    for (position, result) in occluded_positions.iter().zip(results.unwrap()) {
        assert_eq!(result.score.picked_count, 1, "{position}");
        assert_eq!(result.attempt_count, 1, "{position}");
    }
}
