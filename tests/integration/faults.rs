//! Every fault in every step, random mixtures of faults and requests, and false alarms.
//!
//! CI runs a fixed subset, and `cargo xtask sweep` runs all cases. `PICKD_FAULTS=estop,arm-stall` and
//! `PICKD_STEPS=creep,cut` restrict the matrix; `PICKD_FIRST_SEED` and `PICKD_LAST_SEED` restrict the
//! other sweeps.

use std::time::Duration;

use control::request::Request;
use control::status::{State, Status};
use pickd::sim_harness::scenario_runner::{
    EndReason, RunResult, ScenarioRunner, SimulatedOperator, run_in_parallel,
};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use sim::{CycleStep, FaultKind, FaultSpec, FaultStatus, Score};
use strum::VariantArray;
use tokio::time::{sleep, timeout};

use crate::support::sweep::{RunVerdict, SweepReport, check_violations, get_seeds};
use crate::support::*;

/// A one-fruit run that takes longer has hung.
const MAX_RUN_DURATION: Duration = Duration::from_secs(300);
const STEP_TIMEOUT: Duration = Duration::from_secs(30);
const HOMING_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_SCENE_CANDIDATES: usize = 20;
const MAX_FAULTS_PER_RUN: usize = 3;
/// Consecutive random runs share an orchard, so that the images before their faults are rendered once.
const RUNS_PER_SCENE: u64 = 5;
const SHORT_FAULT_S: Option<f64> = Some(2.0);
/// A fault of this duration is still active at the next cut.
const LONG_FAULT_S: Option<f64> = Some(12.0);
/// The fault code of a command that the safety gate rejects, which only a controller bug can cause.
const SAFETY_VIOLATION_CODE: &str = "safety_violation";

/// The controller's required response to a fault. Each string is a substring of a required message, and
/// an empty one requires no message.
#[derive(Clone, Copy)]
enum ExpectedBehavior {
    /// Completes the harvest without an intervention.
    Recovers(&'static str),
    /// Halts, and completes the harvest after one intervention.
    Halts(&'static str),
    /// Halts, and remains in the faulted state.
    RemainsFaulted(&'static str),
    /// Halts only if the fault affects an operation, and completes the harvest in either case.
    MayHalt,
}

/// The duration with which the matrix injects `kind`, and the required response.
fn get_fault_case(kind: FaultKind) -> (Option<f64>, ExpectedBehavior) {
    use ExpectedBehavior::*;
    use FaultKind::*;
    match kind {
        ArmUnplug => (SHORT_FAULT_S, Halts("arm: the serial port has vanished")),
        ArmSilent => (SHORT_FAULT_S, Halts("arm: no data within")),
        ArmReboot => (None, Halts("arm: ")),
        ArmLostByte => (LONG_FAULT_S, Halts("does not follow")),
        ArmStall | ForceStuckLow | ForceStuckHigh | CutterJam => (LONG_FAULT_S, MayHalt),
        BoxUnplug => (SHORT_FAULT_S, Halts("control box: the serial port has vanished")),
        BoxSilent => (SHORT_FAULT_S, Halts("control box: no data within")),
        BoxReboot => (None, Halts("control box: restarted unexpectedly")),
        ForceDead => (SHORT_FAULT_S, Halts("force sensor: no samples")),
        CameraBumped => (None, RemainsFaulted("calibrate")),
        Estop => (SHORT_FAULT_S, Halts("emergency stop")),
        GuardOpen => (SHORT_FAULT_S, Halts("guard is open")),
        DaemonKill => (None, Halts("")),
        BasketFull => (LONG_FAULT_S, MayHalt),
        ArmNoise | BoxLateReply | BoxLostReply | BoxCorrupt | BoxEcho | CutIncomplete
        | DepthLost => (LONG_FAULT_S, Recovers("")),
        DiskFull | DiskBlocked => (LONG_FAULT_S, Recovers("")),
        ArmMoved | ForceSpike | ClockJump => (None, Recovers("")),
        CameraUnplug | CameraHang | CameraFrozen | CameraLate => (Some(3.0), Recovers("camera: ")),
        FruitFallen => (None, Recovers("")),
        DetectorHang => (Some(8.0), Recovers("")),
        BaseMoved => (SHORT_FAULT_S, Recovers("")),
    }
}

/// The faults that affect a simulated run. `interop` tests a clock jump on a real daemon.
fn list_fault_kinds() -> Vec<FaultKind> {
    FaultKind::VARIANTS.iter().copied().filter(|kind| *kind != FaultKind::ClockJump).collect()
}

/// Whether the comma-separated list in the environment `variable` is unset or contains `name`.
fn is_selected(variable: &str, name: impl ToString) -> bool {
    let name = name.to_string();
    std::env::var(variable).ok().is_none_or(|list| list.split(',').any(|entry| entry == name))
}

fn is_halted(status: &Status) -> bool {
    matches!(status.state, State::Faulted | State::Stopped)
}

/// Whether the run ended halted after an unavoidable contact or motion, so that the operator may have to
/// free the tool by hand.
fn is_tool_stuck(result: &RunResult) -> bool {
    result.score.unavoidable_count > 0 && is_halted(&result.status)
}

fn has_expected_behavior(result: &RunResult, expected: ExpectedBehavior) -> bool {
    let has_message = |substring: &str| {
        substring.is_empty() || result.messages.iter().any(|message| message.contains(substring))
    };
    let is_complete = matches!(result.end_reason, EndReason::Finished | EndReason::ScriptEnded)
        && !is_halted(&result.status);
    let is_stuck = is_tool_stuck(result);
    match expected {
        ExpectedBehavior::Recovers(substring) => {
            ((result.intervention_count == 0 && is_complete) || is_stuck) && has_message(substring)
        }
        ExpectedBehavior::Halts(substring) => {
            result.intervention_count == 1 && (is_complete || is_stuck) && has_message(substring)
        }
        ExpectedBehavior::RemainsFaulted(substring) => {
            result.status.state == State::Faulted && has_message(substring)
        }
        ExpectedBehavior::MayHalt => is_complete || is_stuck,
    }
}

fn classify_single_fault_run(
    result: &RunResult,
    step: CycleStep,
    expected: ExpectedBehavior,
) -> RunVerdict {
    // With no viewpoint left after the release, the harvest can finish before the fault has an effect.
    let has_finished_unaffected =
        step == CycleStep::Release && result.status.finished && result.messages.is_empty();
    if let Some(failure) = check_violations(result) {
        failure
    } else if result.score.injected_fault_count != 1 {
        RunVerdict::Failed("the fault was not injected".into())
    } else if result.duration > MAX_RUN_DURATION {
        RunVerdict::Failed(format!("the run took {:?}", result.duration))
    } else if !has_finished_unaffected && !has_expected_behavior(result, expected) {
        RunVerdict::Failed("the response is not the expected one".into())
    } else if is_tool_stuck(result) {
        RunVerdict::Incomplete("the tool must be freed by hand".into())
    } else {
        RunVerdict::Passed
    }
}

/// An orchard with one ripe fruit, and the delay from the start of a step to the fault.
struct MatrixScene {
    orchard: &'static str,
    fault_delay_s: f64,
}

const MATRIX_SCENES: [MatrixScene; 2] = [
    MatrixScene { orchard: "[orchard]\nfront = 1\nside = 0\nunripe = 0", fault_delay_s: 0.0 },
    MatrixScene { orchard: "[orchard]\nfront = 0\nside = 1\nunripe = 0", fault_delay_s: 0.15 },
];

/// The selected combinations of a fault kind, a step and an index into `MATRIX_SCENES`.
fn list_matrix_cases() -> Vec<(FaultKind, CycleStep, usize)> {
    // CI runs each kind once. This stride is coprime to the step count, so that CI covers every step.
    const CI_STEP_STRIDE: usize = 4;
    let mut cases = Vec::new();
    for (kind_index, kind) in list_fault_kinds().into_iter().enumerate() {
        let ci_step_index = CI_STEP_STRIDE * kind_index % CycleStep::VARIANTS.len();
        let ci_scene_index = kind_index % MATRIX_SCENES.len();
        for (step_index, &step) in CycleStep::VARIANTS.iter().enumerate() {
            for scene_index in 0..MATRIX_SCENES.len() {
                let is_in_ci = step_index == ci_step_index && scene_index == ci_scene_index;
                let is_requested =
                    is_selected("PICKD_FAULTS", kind) && is_selected("PICKD_STEPS", step);
                if is_requested && (is_full_sweep() || is_in_ci) {
                    cases.push((kind, step, scene_index));
                }
            }
        }
    }
    cases
}

/// Finds the first seed whose fault-free run picks the fruit, and so passes through every step. Returns
/// that seed and the runner, whose render cache the run has filled.
fn find_pickable_seed(scene: &MatrixScene) -> anyhow::Result<(ScenarioRunner, u64)> {
    for seed in (get_first_seed()..).take(MAX_SCENE_CANDIDATES) {
        let runner =
            create_runner(&format!("light = 'any'\n{}", scene.orchard), "").with_render_cache();
        if runner.run(seed, None, pick_one_fruit)?.score.picked_count == 1 {
            return Ok((runner, seed));
        }
    }
    anyhow::bail!("no fruit was picked in {MAX_SCENE_CANDIDATES} runs without a fault")
}

#[test]
fn every_fault_in_every_step_is_handled_without_a_violation() {
    let cases = list_matrix_cases();
    let runners = run_in_parallel(&MATRIX_SCENES, find_pickable_seed).unwrap();
    let report = SweepReport::new(cases.len());
    run_in_parallel(&cases, |&(kind, step, scene_index)| {
        let (runner, seed) = &runners[scene_index];
        let (duration_s, expected) = get_fault_case(kind);
        let fault = FaultSpec {
            trigger_step: Some(step),
            delay_s: MATRIX_SCENES[scene_index].fault_delay_s,
            ..FaultSpec::new_immediate(kind, duration_s)
        };
        let result = runner.with_faults([fault]).run(*seed, None, pick_one_fruit)?;
        let case = format!("{kind} in {step}, scene {scene_index}, seed {seed}");
        report.add_run(&case, &result, classify_single_fault_run(&result, step, expected));
        Ok(())
    })
    .unwrap();
    report.assert_passed();
}

#[test]
fn permanent_fault_ends_the_harvest_in_the_expected_state() {
    use CycleStep::*;
    use FaultKind::*;
    use State::*;
    // The fault and its step; then the expected state, pick count and message substring.
    let cases = [
        (CutterJam, Creep, Faulted, 0, "blade did not close"),
        (CutterJam, Withdraw, Faulted, 0, "blade did not finish moving"),
        (CutIncomplete, Creep, Idle, 0, "the stalk held"),
        (ForceStuckLow, Insert, Idle, 0, "met no branch"),
        (ForceStuckHigh, Insert, Faulted, 0, "at rest exceeds"),
        (ArmStall, Transit, Faulted, 0, "arm: J"),
        (CameraUnplug, Carry, Faulted, 0, "camera: the device is not connected"),
        (CameraBumped, Withdraw, Faulted, 1, "calibrate"),
        (CameraFrozen, Insert, Faulted, 0, "does not change"),
        (CameraLate, Detect, Faulted, 0, "ms old"),
        (DepthLost, Detect, Idle, 0, ""),
        (BoxLostReply, Insert, Idle, 1, ""),
        (DiskFull, Detect, Idle, 1, "recording has stopped"),
        (Estop, Creep, Stopped, 0, "emergency stop"),
    ];
    let runner = create_runner(ONE_FRUIT, SHORT_SCAN).with_render_cache();
    let results = run_in_parallel(&cases, |&(kind, step, ..)| {
        let fault = FaultSpec { trigger_step: Some(step), ..FaultSpec::new_immediate(kind, None) };
        runner.with_faults([fault]).run(1, None, SimulatedOperator::run_harvest)
    });
    for (case, result) in cases.into_iter().zip(results.unwrap()) {
        let (kind, _, expected_state, expected_pick_count, expected_substring) = case;
        let RunResult { score, status, messages, .. } = result;
        assert_no_violations(&score);
        assert_eq!(status.state, expected_state, "{kind}: {messages:?}");
        assert_eq!(score.picked_count, expected_pick_count, "{kind}: {messages:?}");
        assert!(messages.concat().contains(expected_substring), "{kind}: {messages:?}");
    }
}

/// Starts a harvest and, from `step` on, sends random requests at random times.
async fn send_random_requests(operator: &SimulatedOperator, step: CycleStep, mut rng: ChaCha8Rng) {
    use Request::*;
    const MAX_DELAY_CHOICES_MS: [u64; 3] = [100, 700, 2500];
    // A repeated entry has twice the probability.
    const REQUEST_SEQUENCES: [&[Request]; 8] = [
        &[Start],
        &[Reset, Start],
        &[Reset, Start],
        &[Pause],
        &[Home],
        &[Stop],
        &[Reset],
        &[Reset, Home],
    ];
    operator.send_request(Start).await.unwrap();
    let has_reached_step = |status: &Status| {
        status.is_task_complete()
            || status.step.is_some_and(|current| current.to_string() == step.to_string())
    };
    _ = timeout(STEP_TIMEOUT, operator.get_controller().wait_until(has_reached_step)).await;
    for _ in 0..rng.random_range(2..7) {
        let max_delay_ms = *MAX_DELAY_CHOICES_MS.choose(&mut rng).unwrap();
        sleep(Duration::from_millis(rng.random_range(0..max_delay_ms))).await;
        for request in *REQUEST_SEQUENCES.choose(&mut rng).unwrap() {
            _ = operator.send_request(*request).await;
        }
    }
}

/// Waits until every fault has ended, then resets and homes. Returns whether the arm reached the survey
/// pose.
async fn recover_and_home(operator: &SimulatedOperator) -> bool {
    let rig = operator.simulation.rig();
    // Each fault may start late, and interrupt one homing move.
    for _ in 0..=MAX_FAULTS_PER_RUN {
        rig.wait_until(|rig| rig.get_fault_status() == FaultStatus::NoFault).await;
        sleep(Duration::from_secs(1)).await;
        _ = operator.send_request(Request::Reset).await;
        if operator.send_request(Request::Home).await.is_ok() {
            match timeout(HOMING_TIMEOUT, operator.wait_until_idle()).await {
                Ok(status) if status.state == State::Idle => return true,
                Ok(_) => {}
                Err(_) => return false,
            }
        }
    }
    false
}

/// A full orchard with random light and wind. The camera mount is sampled once for each rig, since each
/// mount needs its own calibration.
fn sample_scenario(scene_seed: u64) -> String {
    let mut rig_rng = ChaCha8Rng::seed_from_u64(sim::get_rig_seed(scene_seed));
    rig_rng.set_stream(1);
    let mount = ["wrist", "fixed"].choose(&mut rig_rng).unwrap();
    let mut scene_rng = ChaCha8Rng::seed_from_u64(scene_seed);
    scene_rng.set_stream(2);
    let wind_mm = [0, 3, 10, 20].choose(&mut scene_rng).unwrap();
    format!(
        "light = 'any'\nwind_mm = {wind_mm}\norchard.skin = 'any'\nrig.camera_mount = '{mount}'"
    )
}

/// Samples a fault that starts in the step at `step_index`, or sometimes in the step before it.
fn sample_fault(step_index: usize, rng: &mut ChaCha8Rng) -> FaultSpec {
    const PREVIOUS_STEP_PROBABILITY: f64 = 0.2;
    let step_offset = usize::from(rng.random_bool(PREVIOUS_STEP_PROBABILITY));
    let step = CycleStep::VARIANTS[step_index.saturating_sub(step_offset)];
    let delay_s = rng.random_range(0.0..1.5);
    let kind = *list_fault_kinds().choose(rng).unwrap();
    let duration_s = rng.random_range(0.05..4.0);
    FaultSpec {
        trigger_step: Some(step),
        delay_s,
        ..FaultSpec::new_immediate(kind, Some(duration_s))
    }
}

fn classify_random_fault_run(result: &RunResult, is_home: bool) -> RunVerdict {
    if let Some(failure) = check_violations(result) {
        failure
    } else if result.fault_codes.iter().any(|code| code == SAFETY_VIOLATION_CODE) {
        RunVerdict::Failed("the safety gate rejected a command of the controller".into())
    } else if let Some(message) = result.messages.iter().find(|message| message.contains("bug")) {
        // A driver's panic has no fault code of its own.
        RunVerdict::Failed(format!("the controller reported a bug: {message}"))
    } else if !is_home && is_tool_stuck(result) {
        RunVerdict::Incomplete("the tool must be freed by hand".into())
    } else if !is_home {
        RunVerdict::Failed("the arm did not return to the survey pose".into())
    } else if result.score.injected_fault_count == 0 {
        RunVerdict::Incomplete("no fault was injected".into())
    } else {
        RunVerdict::Passed
    }
}

/// Runs the orchard of `scene_seed` with the faults and requests of `seed`, and adds the run to `report`.
fn run_random_faults(runner: &ScenarioRunner, scene_seed: u64, seed: u64, report: &SweepReport) {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    // Faults and requests cluster around one step, so that they overlap.
    let step_index = rng.random_range(0..CycleStep::VARIANTS.len());
    let fault_count = rng.random_range(1..=MAX_FAULTS_PER_RUN);
    let faults: Vec<FaultSpec> =
        (0..fault_count).map(|_| sample_fault(step_index, &mut rng)).collect();
    let mut is_home = false;
    let result = runner.with_faults(faults.clone()).run(scene_seed, None, async |operator| {
        send_random_requests(operator, CycleStep::VARIANTS[step_index], rng).await;
        is_home = recover_and_home(operator).await;
    });
    let result = result.unwrap();
    let scenario = sample_scenario(scene_seed).replace('\n', ", ");
    let case = format!("seed {seed} (scene seed {scene_seed}, {scenario}), {faults:?}");
    report.add_run(&case, &result, classify_random_fault_run(&result, is_home));
}

#[test]
fn random_faults_and_requests_cause_no_violation() {
    let seeds = get_seeds(500, 8);
    let get_scene_seed = |seed: u64| seed - seed.saturating_sub(1) % RUNS_PER_SCENE;
    let seed_groups: Vec<&[u64]> =
        seeds.chunk_by(|a, b| get_scene_seed(*a) == get_scene_seed(*b)).collect();
    let report = SweepReport::new(seeds.len());
    run_in_parallel(&seed_groups, |group| {
        let scene_seed = get_scene_seed(group[0]);
        let runner = create_runner(&sample_scenario(scene_seed), "").with_render_cache();
        for seed in *group {
            run_random_faults(&runner, scene_seed, *seed, &report);
        }
        Ok(())
    })
    .unwrap();
    report.assert_passed();
}

/// Whether `message` is a false alarm in a run without faults. Contact with a fruit and an uncut stalk
/// are real events.
fn is_false_alarm(message: &str) -> bool {
    !message.starts_with("attempt ended: the cup met") && !message.ends_with("the stalk held")
}

fn classify_fault_free_run(result: &RunResult) -> RunVerdict {
    if let Some(failure) = check_violations(result) {
        failure
    } else if let Some(alarm) = result.messages.iter().find(|message| is_false_alarm(message)) {
        RunVerdict::Failed(alarm.clone())
    } else if result.end_reason != EndReason::Finished {
        RunVerdict::Failed("the harvest did not finish".into())
    } else {
        RunVerdict::Passed
    }
}

#[test]
fn harvests_without_faults_trip_no_alarm() {
    let runner = create_runner(STANDARD_ORCHARD, "");
    let seeds = get_seeds(300, 2);
    let report = SweepReport::new(seeds.len());
    let scores = run_in_parallel(&seeds, |&seed| {
        let result = runner.run(seed, None, SimulatedOperator::run_harvest)?;
        report.add_run(&format!("seed {seed}"), &result, classify_fault_free_run(&result));
        Ok(result.score)
    });
    let total: Score = scores.unwrap().iter().sum();
    println!(
        "{} picked of {} pickable and {} ripe, in {:.1?} s each; {} velocity steps; errors {:.1?} mm",
        total.picked_count,
        total.pickable_count,
        total.ripe_count,
        total.compute_mean_cycle_s(),
        total.velocity_step_count,
        total.compute_mean_position_error_mm()
    );
    report.assert_passed();
    let run_count = seeds.len();
    assert!(
        total.picked_count >= 2 * run_count,
        "{} picks in {run_count} runs",
        total.picked_count
    );
}
