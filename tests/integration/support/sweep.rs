//! Selects the cases of a sweep, and reports each run as it ends.

use std::sync::Mutex;
use std::time::Instant;

use pickd::sim_harness::scenario_runner::RunResult;
use sim::Score;

/// Progress is printed after this many runs.
const PROGRESS_INTERVAL: usize = 10;
/// At most one run in this many may be incomplete.
const RUNS_PER_INCOMPLETE_RUN: usize = 10;

/// Whether `PICKD_FULL_SWEEP` is set, as by `cargo xtask sweep`. Otherwise each sweep runs a fixed subset.
pub fn is_full_sweep() -> bool {
    std::env::var_os("PICKD_FULL_SWEEP").is_some()
}

/// `PICKD_FIRST_SEED`, or 1.
pub fn get_first_seed() -> u64 {
    std::env::var("PICKD_FIRST_SEED").map_or(1, |seed| seed.parse().unwrap())
}

/// The seeds from `PICKD_FIRST_SEED`: up to `PICKD_LAST_SEED` if that is set, and otherwise
/// `full_sweep_count` in the full sweep and `ci_count` outside it.
pub fn get_seeds(full_sweep_count: usize, ci_count: usize) -> Vec<u64> {
    if let Ok(last_seed) = std::env::var("PICKD_LAST_SEED") {
        let seeds = get_first_seed()..=last_seed.parse().unwrap();
        assert!(!seeds.is_empty(), "PICKD_LAST_SEED is less than PICKD_FIRST_SEED");
        return seeds.collect();
    }
    let seed_count = if is_full_sweep() { full_sweep_count } else { ci_count };
    (get_first_seed()..).take(seed_count).collect()
}

/// All `cases` in the full sweep, and otherwise the first and every `stride`th after it.
pub fn select_cases<T>(cases: impl IntoIterator<Item = T>, stride: usize) -> Vec<T> {
    cases.into_iter().step_by(if is_full_sweep() { 1 } else { stride }).collect()
}

/// The classification of one run.
pub enum RunVerdict {
    Passed,
    /// The run had no avoidable safety violation, but did not exercise its whole case.
    Incomplete(String),
    Failed(String),
}

/// Returns `Failed` if the run has a safety violation that the controller could have avoided.
pub fn check_violations(result: &RunResult) -> Option<RunVerdict> {
    let violations: Vec<String> = result.score.violations.iter().map(ToString::to_string).collect();
    (!violations.is_empty()).then(|| RunVerdict::Failed(violations.join("; ")))
}

#[derive(Default)]
struct SweepResults {
    scores: Vec<Score>,
    incomplete_count: usize,
    failures: Vec<String>,
}

/// Collects the verdicts of parallel runs.
pub struct SweepReport {
    run_count: usize,
    started_at: Instant,
    results: Mutex<SweepResults>,
}

impl SweepReport {
    pub fn new(run_count: usize) -> Self {
        assert!(run_count > 0, "no case is selected");
        Self { run_count, started_at: Instant::now(), results: Mutex::default() }
    }

    /// Records a run, and prints it unless it passed. `case` must have all that is needed to reproduce it.
    pub fn add_run(&self, case: &str, result: &RunResult, verdict: RunVerdict) {
        let RunResult { end_reason, status, intervention_count, messages, .. } = result;
        let state = status.state;
        let details =
            format!("{end_reason}, {state}, {intervention_count} interventions, {messages:?}");
        let mut results = self.results.lock().unwrap();
        results.scores.push(result.score.clone());
        match verdict {
            RunVerdict::Passed => {}
            RunVerdict::Incomplete(reason) => {
                println!("incomplete: {case}: {reason}; {details}");
                results.incomplete_count += 1;
            }
            RunVerdict::Failed(reason) => {
                println!("FAILED: {case}: {reason}; {details}");
                results.failures.push(format!("{case}: {reason}"));
            }
        }
        if results.scores.len().is_multiple_of(PROGRESS_INTERVAL) {
            println!(
                "{} of {} runs after {} s, {} failed",
                results.scores.len(),
                self.run_count,
                self.started_at.elapsed().as_secs(),
                results.failures.len()
            );
        }
    }

    /// Prints the totals. Asserts that no run failed, and that at most one in ten is incomplete.
    pub fn assert_passed(self) {
        let SweepResults { scores, incomplete_count, failures } =
            self.results.into_inner().unwrap();
        let total: Score = scores.iter().sum();
        println!(
            "{} runs: {} passed, {incomplete_count} incomplete, {} failed; {} faults, {} picked",
            scores.len(),
            scores.len() - incomplete_count - failures.len(),
            failures.len(),
            total.injected_fault_count,
            total.picked_count,
        );
        for (kind, bounds) in &total.unavoidable_by_kind {
            println!("  unavoidable, {kind}: {bounds:?}");
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
        let max_incomplete_count = scores.len().div_ceil(RUNS_PER_INCOMPLETE_RUN);
        assert!(incomplete_count <= max_incomplete_count, "{incomplete_count} runs are incomplete");
    }
}
