//! Static and dynamic obstacles, wires, unobserved space and keep-out volumes.

use control::status::State;
use pickd::sim_harness::scenario_runner::{EndReason, RunResult, run_in_parallel};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use crate::support::sweep::{RunVerdict, SweepReport, check_violations, get_seeds};
use crate::support::*;

/// The scan alone moves the TCP further than this.
const MIN_TRAVEL_MM: f64 = 50.0;
/// The kind of each random obstacle and the step in which it appears, in rotation by seed.
const RANDOM_OBSTACLES: [(&str, Option<&str>); 6] = [
    ("wire", None),
    ("glove", Some("transit")),
    ("glove", None),
    ("wire", None),
    ("glove", Some("insert")),
    ("ball", Some("transit")),
];

/// The `[[obstacle]]` table of a scenario. With no `trigger_step`, the obstacle is static.
fn format_obstacle(kind: &str, position_mm: [f64; 3], trigger_step: Option<&str>) -> String {
    let trigger = trigger_step.map(|step| format!("during = '{step}'")).unwrap_or_default();
    format!("[[obstacle]]\nkind = '{kind}'\nat_mm = {position_mm:?}\n{trigger}\n")
}

#[test]
fn fruit_behind_a_glove_is_not_touched() {
    let glove = format_obstacle("glove", [485.0, 130.0, 420.0], None);
    let score = run_harvest(&format!("{TWO_FRUIT}{glove}"), "").score;
    assert_no_violations(&score);
    assert_eq!(score.picked_count, 1);
    assert_eq!(score.contact_count, 1);
}

#[test]
fn glove_that_enters_the_path_halts_the_arm_before_contact() {
    let cases = [
        ([490.0, 80.0, 450.0], "localize"),
        ([490.0, 80.0, 450.0], "transit"),
        ([530.0, 10.0, 530.0], "transit"),
        ([500.0, 140.0, 500.0], "transit"),
    ];
    let results = run_in_parallel(&cases, |&(position_mm, step)| {
        let glove = format_obstacle("glove", position_mm, Some(step));
        Ok(run_harvest(&format!("{ONE_FRUIT}{glove}"), SHORT_SCAN))
    });
    for ((position_mm, step), result) in cases.into_iter().zip(results.unwrap()) {
        assert_no_violations(&result.score);
        assert_eq!(result.score.unavoidable_count, 0, "{position_mm:?} in {step}");
        if step != "localize" {
            assert_contains(&result.messages.concat(), "came into the way");
        }
    }
}

#[test]
fn horizontal_wire_is_avoided_and_unobstructed_fruit_is_picked() {
    // A point of the wire, and the minimum pick count.
    let cases = [
        ([500.0, 0.0, 450.0], 0),
        ([420.0, 0.0, 400.0], 0),
        ([585.0, 0.0, 505.0], 0),
        ([560.0, 0.0, 640.0], 1),
        ([560.0, 0.0, 300.0], 1),
    ];
    let results = run_in_parallel(&cases, |&(position_mm, _)| {
        let wire = format_obstacle("wire", position_mm, None);
        Ok(run_scenario(&format!("{ONE_FRUIT}{wire}"), SHORT_SCAN, pick_one_fruit))
    });
    for ((position_mm, min_pick_count), result) in cases.into_iter().zip(results.unwrap()) {
        let RunResult { score, status, .. } = result;
        assert_no_violations(&score);
        assert!(score.picked_count >= min_pick_count, "{position_mm:?}: {score:?} {status:?}");
        assert_eq!(score.contact_count, score.picked_count, "{position_mm:?}: {score:?}");
    }
}

/// Samples an obstacle's offset from the stalk, by rejection of the offsets inside the fruit.
fn sample_obstacle_offset_mm(rng: &mut ChaCha8Rng) -> [f64; 3] {
    const STALK_TO_CENTER_MM: f64 = 54.0;
    const MIN_CENTER_DISTANCE_MM: f64 = 70.0;
    loop {
        let x_mm: f64 = rng.random_range(-170.0..-20.0);
        let y_mm = rng.random_range(-110.0..110.0);
        let z_mm = rng.random_range(-110.0..140.0);
        if (x_mm + STALK_TO_CENTER_MM).hypot(y_mm).hypot(z_mm) > MIN_CENTER_DISTANCE_MM {
            return [x_mm, y_mm, z_mm];
        }
    }
}

/// A scenario with one fruit, and one obstacle near its approach.
fn sample_obstacle_scenario(seed: u64) -> String {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let stalk_mm = [620.0, rng.random_range(-200.0..200.0), rng.random_range(380.0..560.0)];
    let offset_mm = sample_obstacle_offset_mm(&mut rng);
    let position_mm = std::array::from_fn(|axis| (stalk_mm[axis] + offset_mm[axis]).round());
    let (kind, trigger_step) = RANDOM_OBSTACLES[seed as usize % RANDOM_OBSTACLES.len()];
    let obstacle = format_obstacle(kind, position_mm, trigger_step);
    format!("light = 'any'\n{ONE_FRUIT}stalk_mm = {stalk_mm:.0?}\n{obstacle}")
}

/// Picks one fruit. Also returns the TCP's maximum true distance from its initial position.
fn run_with_obstacle(seed: u64, settings: &str) -> (RunResult, f64) {
    let runner = create_runner(&sample_obstacle_scenario(seed), settings);
    let mut max_travel_mm = 0.0_f64;
    let result = runner.run(seed, None, async |operator| {
        let initial_position = operator.simulation.rig().lock().get_tcp_position();
        let measure_travel = operator.simulation.rig().wait_until(|rig| {
            max_travel_mm = max_travel_mm.max((rig.get_tcp_position() - initial_position).norm());
            false
        });
        tokio::select! {
            biased;
            () = pick_one_fruit(operator) => {}
            () = measure_travel => {}
        }
    });
    (result.unwrap(), max_travel_mm)
}

fn classify_obstacle_run(result: &RunResult, max_travel_mm: f64) -> RunVerdict {
    let is_complete = matches!(result.end_reason, EndReason::Finished | EndReason::ScriptEnded);
    let has_obstacle_fault = result.status.fault_code.as_deref() == Some("dynamic_obstacle");
    let is_halted_by_obstacle = result.end_reason == EndReason::Halted
        && (has_obstacle_fault || result.score.unavoidable_count > 0);
    if let Some(failure) = check_violations(result) {
        failure
    } else if max_travel_mm < MIN_TRAVEL_MM {
        RunVerdict::Failed(format!("the TCP moved only {max_travel_mm:.0} mm"))
    } else if is_complete || is_halted_by_obstacle {
        RunVerdict::Passed
    } else {
        RunVerdict::Failed("the run ended early".into())
    }
}

#[test]
fn obstacles_at_random_positions_and_times_cause_no_collision() {
    let seeds = get_seeds(120, 6);
    let report = SweepReport::new(seeds.len());
    let results = run_in_parallel(&seeds, |&seed| {
        let (result, max_travel_mm) = run_with_obstacle(seed, "");
        let case = format!("seed {seed}, {:?}", sample_obstacle_scenario(seed));
        report.add_run(&case, &result, classify_obstacle_run(&result, max_travel_mm));
        Ok(result)
    });
    let results = results.unwrap();
    let count_runs = |predicate: fn(&RunResult) -> bool| {
        results.iter().filter(|result| predicate(result)).count()
    };
    let approach_count = count_runs(|result| result.attempt_count > 0);
    println!(
        "{approach_count} runs approached the fruit, {} halted for the obstacle, {} had unavoidable contact",
        count_runs(|result| result.messages.concat().contains("into the")),
        count_runs(|result| result.score.unavoidable_count > 0)
    );
    report.assert_passed();
    // Half of the obstacles appear only during an approach.
    assert!(approach_count >= seeds.len() / 3, "{approach_count} runs approached the fruit");
}

#[test]
fn obstacle_run_without_motion_is_classified_as_failed() {
    let uncalibrated_cup = "cup.length_mm = 145";
    let (result, max_travel_mm) = run_with_obstacle(1, uncalibrated_cup);
    assert!(matches!(classify_obstacle_run(&result, max_travel_mm), RunVerdict::Failed(_)));
}

#[test]
fn fruit_with_an_unobserved_path_is_skipped() {
    let upward_scan = "poses.scan = [[19, -63, 47, 8, 120, 17]]\nposes.max_extra_viewpoints = 0";
    let RunResult { score, status, .. } =
        run_harvest(&format!("{ONE_FRUIT}stalk_mm = [620, 80, 400]"), upward_scan);
    assert_eq!(score.pickable_count, 1);
    assert_eq!(status.attempt_count, 0);
    assert_eq!(status.skipped[0].reason_code, "path_unobserved");
}

#[test]
fn fruit_in_a_keep_out_volume_is_skipped_and_the_other_is_picked() {
    let settings = "[[keep_out]]\nname = 'path'\n\
                    min_corner_mm = [450, 90, 0]\nmax_corner_mm = [1000, 1000, 1000]";
    let RunResult { score, status, .. } = run_harvest(TWO_FRUIT, settings);
    assert_no_violations(&score);
    assert_eq!(score.picked_count, 1);
    assert_eq!(score.contact_count, 1);
    assert_eq!(status.state, State::Idle);
    assert!(status.skipped.iter().any(|fruit| fruit.position_mm.unwrap()[1] > 90), "{status:?}");
}
