//! The report of `pickctl sim`, as JSON and as text.

use std::collections::BTreeMap;

use control::status::{SkippedFruit, State, Step};
use pickd::sim_harness::scenario_runner::{EndReason, RunResult};
use pickd::sim_harness::simulation::Score;
use serde::Serialize;

use crate::output;

/// The totals and means over one or more runs.
#[derive(Serialize)]
struct Metrics {
    #[serde(flatten)]
    score: Score,
    /// Runs that ended before the harvest finished.
    #[serde(rename = "unfinished_runs")]
    unfinished_run_count: usize,
    #[serde(rename = "interventions")]
    intervention_count: usize,
    #[serde(rename = "frames")]
    frame_count: usize,
    #[serde(rename = "attempts")]
    attempt_count: usize,
    mean_cycle_s: Option<f64>,
    /// The mean error: lateral, vertical and in depth.
    position_error_mm: [f64; 3],
    simulated_s: f64,
    /// The time in each step, per picked fruit.
    #[serde(rename = "cycle_s")]
    mean_step_durations_s: BTreeMap<Step, f64>,
}

impl Metrics {
    fn from_results(results: &[RunResult]) -> Self {
        let score: Score = results.iter().map(|result| &result.score).sum();
        let cycle_count = score.picked_count.max(1) as f64;
        let mut mean_step_durations_s = BTreeMap::<Step, f64>::new();
        for (step, duration_s) in results.iter().flat_map(|result| &result.status.step_durations_s)
        {
            *mean_step_durations_s.entry(*step).or_default() += duration_s / cycle_count;
        }
        for duration_s in mean_step_durations_s.values_mut() {
            *duration_s = round_to_thousandths(*duration_s);
        }
        let is_unfinished = |result: &&RunResult| result.end_reason != EndReason::Finished;
        let simulated_s = results.iter().map(|result| result.duration.as_secs_f64()).sum();
        Self {
            unfinished_run_count: results.iter().filter(is_unfinished).count(),
            intervention_count: results.iter().map(|result| result.intervention_count).sum(),
            frame_count: results.iter().map(|result| result.frame_count).sum(),
            attempt_count: results.iter().map(|result| result.attempt_count).sum(),
            mean_cycle_s: score.compute_mean_cycle_s().map(round_to_thousandths),
            position_error_mm: score.compute_mean_position_error_mm().map(round_to_thousandths),
            simulated_s: round_to_thousandths(simulated_s),
            mean_step_durations_s,
            score,
        }
    }
}

fn round_to_thousandths(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

#[derive(Serialize)]
struct RunReport {
    seed: u64,
    #[serde(flatten)]
    metrics: Metrics,
    #[serde(rename = "ending")]
    end_reason: EndReason,
    final_state: State,
    /// The fault messages and notices that the controller published.
    faults: Vec<String>,
    #[serde(rename = "left")]
    skipped: Vec<SkippedFruit>,
}

impl RunReport {
    fn new(seed: u64, result: &RunResult) -> Self {
        Self {
            seed,
            metrics: Metrics::from_results(std::slice::from_ref(result)),
            end_reason: result.end_reason,
            final_state: result.status.state,
            faults: result.messages.clone(),
            skipped: result.status.skipped.clone(),
        }
    }

    fn print_text(&self) -> anyhow::Result<()> {
        let score = &self.metrics.score;
        output::print_line(format_args!(
            "seed {}: picked {} of {} ripe",
            self.seed, score.picked_count, score.ripe_count
        ))?;
        if self.end_reason != EndReason::Finished {
            output::print_line(format_args!("  unfinished: {}", self.end_reason))?;
        }
        for (label, count) in [
            ("damaged", score.damaged_count),
            ("wrong cuts", score.wrong_cut_count),
            ("collisions", score.collision_count),
            ("unavoidable", score.unavoidable_count),
            ("interventions", self.metrics.intervention_count),
        ] {
            if count > 0 {
                output::print_line(format_args!("  {label}: {count}"))?;
            }
        }
        for fruit in &self.skipped {
            output::print_line(format_args!("  {fruit}"))?;
        }
        for fault in &self.faults {
            output::print_line(format_args!("  {fault}"))?;
        }
        for violation in &score.violations {
            output::print_line(format_args!("  {violation}"))?;
        }
        Ok(())
    }
}

#[derive(Serialize)]
pub struct SimulationReport {
    #[serde(flatten)]
    totals: Metrics,
    runs: Vec<RunReport>,
}

impl SimulationReport {
    /// `results` has one entry for each of `seeds`, in the same order.
    pub fn new(seeds: &[u64], results: &[RunResult]) -> Self {
        let runs = seeds.iter().zip(results).map(|(seed, result)| RunReport::new(*seed, result));
        Self { totals: Metrics::from_results(results), runs: runs.collect() }
    }

    /// Prints each run, and then a table of the totals.
    pub fn print_text(&self) -> anyhow::Result<()> {
        for run in &self.runs {
            run.print_text()?;
        }
        let totals = &self.totals;
        let [lateral_mm, vertical_mm, depth_mm] = totals.position_error_mm;
        let position_error =
            format!("{lateral_mm:.1} mm sideways, {vertical_mm:.1} up, {depth_mm:.1} in depth");
        let mean_cycle =
            totals.mean_cycle_s.map_or("-".into(), |cycle_s| format!("{cycle_s:.1} s"));
        let unfinished = format!("{} of {} runs", totals.unfinished_run_count, self.runs.len());
        let simulated = format!(
            "{:.0} s, {} frames, {} attempts",
            totals.simulated_s, totals.frame_count, totals.attempt_count
        );
        output::print_line("")?;
        for (label, value) in [
            ("picked", format_yield(&totals.score)),
            ("by posture", format_yield_by_posture(&totals.score)),
            ("mean cycle", mean_cycle),
            ("position error", position_error),
            ("violations", format_violations(&totals.score)),
            ("unfinished", unfinished),
            ("simulated", simulated),
        ] {
            output::print_line(format_args!("{label:16}{value}"))?;
        }
        Ok(())
    }
}

fn format_yield(score: &Score) -> String {
    let Score { picked_count, pickable_count, ripe_count, .. } = *score;
    let format_percentage = |total_count: usize| {
        if total_count == 0 {
            return String::new();
        }
        format!(" ({:.0}%)", 100.0 * picked_count as f64 / total_count as f64)
    };
    format!(
        "{picked_count} of {pickable_count} pickable{}, of {ripe_count} ripe{}",
        format_percentage(pickable_count),
        format_percentage(ripe_count)
    )
}

fn format_yield_by_posture(score: &Score) -> String {
    let entries = score.by_posture.iter().map(|(posture, counts)| {
        format!("{} of {} {posture}", counts.picked_count, counts.ripe_count)
    });
    entries.collect::<Vec<_>>().join(", ")
}

fn format_violations(score: &Score) -> String {
    format!(
        "{} damaged, {} wrong cuts, {} collisions, {} unsafe events, {} jolts",
        score.damaged_count,
        score.wrong_cut_count,
        score.collision_count,
        score.unsafe_event_count,
        score.velocity_step_count
    )
}
