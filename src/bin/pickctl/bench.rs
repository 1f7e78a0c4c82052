//! `pickctl bench`: measures the latency of each perception stage, and the simulator's throughput.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::ensure;
use detector::image_io;
use geometry::Frame;
use perception::FrameProcessor;
use pickd::dry_run::DryRun;
use pickd::overlay;
use pickd::overwrite::OverwritePolicy;
use pickd::sim_harness::scenario_runner::{RunResult, ScenarioRunner};
use pickd::sim_harness::simulation::Scenario;
use pickd::sim_harness::synthetic_dataset;
use serde::Serialize;
use settings::Settings;
use strum::VariantArray;

use crate::output;

const DETECTOR_FRAME_COUNT: u32 = 10;
/// Passes over the frames, after one warm-up pass.
const DETECTOR_PASS_COUNT: usize = 10;
const TRACKING_SEQUENCE_COUNT: usize = 10;
const FRAMES_PER_SEQUENCE: usize = 20;
const FRUIT_PER_ORCHARD: usize = 4;
/// The benchmark fails once it has used this many more seeds than the requested number of picks.
const MAX_EXCESS_SEED_COUNT: u64 = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Settings file, for example to select another model
    #[arg(long = "config", value_name = "FILE")]
    settings_file: Option<PathBuf>,
    /// Also simulate harvests until this many fruit are picked
    #[arg(long = "picks", default_value_t = 0, value_name = "N")]
    pick_count: u16,
    /// Save the frames in this directory, to benchmark other programs on them
    #[arg(long = "save", value_name = "DIR")]
    frame_directory: Option<PathBuf>,
    #[command(flatten)]
    overwrite: OverwritePolicy,
    /// Benchmark only the detector
    #[arg(long = "boxes-only")]
    detector_only: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// A timed stage, in print order. The string form is its JSON key.
#[derive(Clone, Copy, strum::IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
enum Stage {
    #[strum(serialize = "preparation")]
    Preprocessing,
    Network,
    Decoding,
    /// From a frame in memory to its detections.
    ToBoxes,
    Localisation,
    Tracking,
    /// From a frame in memory to updated tracks.
    ToFruit,
    Rendering,
}

/// The durations of each stage, by its key.
#[derive(Default)]
struct StageSamples(BTreeMap<&'static str, Vec<Duration>>);

impl StageSamples {
    fn add_sample(&mut self, stage: Stage, duration: Duration) {
        self.0.entry(stage.into()).or_default().push(duration);
    }

    /// Returns each stage's median and 99th percentile, in milliseconds.
    fn compute_percentiles_ms(self) -> BTreeMap<&'static str, [f64; 2]> {
        let summarize = |mut durations: Vec<Duration>| {
            durations.sort();
            let get_percentile_ms = |percent: usize| {
                durations[(durations.len() - 1) * percent / 100].as_secs_f64() * 1e3
            };
            [get_percentile_ms(50), get_percentile_ms(99)]
        };
        self.0.into_iter().map(|(key, durations)| (key, summarize(durations))).collect()
    }
}

#[derive(Serialize)]
struct BenchmarkReport {
    #[serde(rename = "threads")]
    thread_count: usize,
    #[serde(rename = "engine")]
    backend_name: String,
    frame_to_boxes_ms: f64,
    /// The median and the 99th percentile of each stage.
    stages_ms: BTreeMap<&'static str, [f64; 2]>,
    #[serde(rename = "simulated_picks")]
    simulated_pick_count: usize,
    #[serde(rename = "simulated_picks_s")]
    simulation_time_s: f64,
}

pub fn run_subcommand(args: &Args) -> anyhow::Result<()> {
    if let Some(directory) = &args.frame_directory {
        let is_output = |name: &str| name.starts_with("frame") && name.ends_with(".png");
        args.overwrite.check_matching_files(directory, is_output)?;
    }
    let settings = Settings::load(args.settings_file.as_deref())?;
    let mut frame_processor = FrameProcessor::new(&settings)?;
    let frames: Vec<_> = (0..DETECTOR_FRAME_COUNT).map(synthetic_dataset::render_frame).collect();
    if let Some(directory) = &args.frame_directory {
        save_frames(&frames, directory)?;
    }
    let mut samples = StageSamples::default();
    time_detector(&mut frame_processor, &frames, &mut samples)?;
    if !args.detector_only {
        time_tracking(&mut frame_processor, &settings, &mut samples)?;
    }
    let stages_ms = samples.compute_percentiles_ms();
    let [frame_to_boxes_ms, _] = stages_ms[<&str>::from(Stage::ToBoxes)];

    let started_at = Instant::now();
    let simulated_pick_count = simulate_picks(settings, args.pick_count.into())?;
    let report = BenchmarkReport {
        thread_count: rayon::current_num_threads(),
        backend_name: frame_processor.backend_name().into(),
        frame_to_boxes_ms,
        stages_ms,
        simulated_pick_count,
        simulation_time_s: started_at.elapsed().as_secs_f64(),
    };
    if args.json { output::print_json(&report) } else { print_report(&report) }
}

fn save_frames(frames: &[Frame], directory: &Path) -> anyhow::Result<()> {
    files::create_directory(directory)?;
    for (index, frame) in frames.iter().enumerate() {
        let path = directory.join(format!("frame{index}.png"));
        image_io::save(&overlay::to_rgb_image(frame).into(), &path)?;
    }
    Ok(())
}

fn time_detector(
    frame_processor: &mut FrameProcessor,
    frames: &[Frame],
    samples: &mut StageSamples,
) -> anyhow::Result<()> {
    // The warm-up pass allocates the buffers.
    for frame in frames {
        std::hint::black_box(frame_processor.detect(frame_processor.balance_frame(frame))?);
    }
    for frame in (0..DETECTOR_PASS_COUNT).flat_map(|_| frames) {
        let started_at = Instant::now();
        std::hint::black_box(frame_processor.detect(frame_processor.balance_frame(frame))?);
        samples.add_sample(Stage::ToBoxes, started_at.elapsed());
        let timings = frame_processor.stage_timings();
        samples.add_sample(Stage::Preprocessing, timings.preprocessing);
        samples.add_sample(Stage::Network, timings.network);
        samples.add_sample(Stage::Decoding, timings.decoding);
    }
    Ok(())
}

/// Renders each frame immediately before processing it, so that the CPU caches are in the state
/// that a camera driver would leave.
fn time_tracking(
    frame_processor: &mut FrameProcessor,
    settings: &Settings,
    samples: &mut StageSamples,
) -> anyhow::Result<()> {
    let sequences = (0..).filter_map(synthetic_dataset::capture_five_fruit_sequence);
    for sequence in sequences.take(TRACKING_SEQUENCE_COUNT) {
        let mut dry_run = DryRun::new(settings);
        for scene in sequence.take(FRAMES_PER_SEQUENCE) {
            let started_at = Instant::now();
            let frame = scene.render_frame();
            let rendered_at = Instant::now();
            let balanced_frame = frame_processor.balance_frame(&frame);
            let detections = frame_processor.detect(balanced_frame)?;
            let detected_at = Instant::now();
            let observation = frame_processor.process_frame(balanced_frame, &detections);
            let localized_at = Instant::now();
            dry_run.add_frame(observation, settings.survey_pose());
            let tracked_at = Instant::now();
            samples.add_sample(Stage::Rendering, rendered_at - started_at);
            samples.add_sample(Stage::Localisation, localized_at - detected_at);
            samples.add_sample(Stage::Tracking, tracked_at - localized_at);
            samples.add_sample(Stage::ToFruit, tracked_at - rendered_at);
        }
    }
    Ok(())
}

/// Harvests orchards in parallel batches until `min_pick_count` is reached. Returns the actual count.
fn simulate_picks(settings: Settings, min_pick_count: usize) -> anyhow::Result<usize> {
    let scenario = format!("[orchard]\nfront = {FRUIT_PER_ORCHARD}\nside = 0\nunripe = 0");
    let runner = ScenarioRunner::new(Scenario::parse(&scenario)?, settings)?;
    let progress_bar = output::create_progress_bar(min_pick_count, "picks");
    let on_result = |result: &RunResult| progress_bar.inc(result.score.picked_count as u64);
    let mut picked_count = 0;
    let mut unused_seeds = 1..;
    while picked_count < min_pick_count {
        let orchard_count = (min_pick_count - picked_count).div_ceil(FRUIT_PER_ORCHARD);
        let seeds: Vec<u64> = unused_seeds.by_ref().take(orchard_count).collect();
        let results = runner.run_harvests(&seeds, |_| None, on_result)?;
        picked_count += results.iter().map(|result| result.score.picked_count).sum::<usize>();
        ensure!(
            unused_seeds.start < min_pick_count as u64 + MAX_EXCESS_SEED_COUNT,
            "the simulated rig picked only {picked_count} fruit in {} orchards; check the settings",
            unused_seeds.start - 1
        );
    }
    Ok(picked_count)
}

fn print_report(report: &BenchmarkReport) -> anyhow::Result<()> {
    output::print_line(format_args!(
        "A 1280×720 frame, in ms ({}; {} threads)\n{:14}median    99%",
        report.backend_name, report.thread_count, ""
    ))?;
    for key in Stage::VARIANTS.iter().map(<&str>::from) {
        if let Some([median_ms, p99_ms]) = report.stages_ms.get(key) {
            let label = key.replace('_', " ");
            output::print_line(format_args!("{label:14}{median_ms:6.1} {p99_ms:6.1}"))?;
        }
    }
    if report.simulated_pick_count > 0 {
        output::print_line(format_args!(
            "{} simulated picks took {:.1} s",
            report.simulated_pick_count, report.simulation_time_s
        ))?;
    }
    Ok(())
}
