//! `pickctl sim`: harvests simulated orchards on a virtual clock, and reports the scores.

mod report;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::bail;
use detector::{Detection, draw, image_io};
use geometry::Frame;
use image::{GrayImage, Luma};
use pickd::drivers::FrameCallback;
use pickd::overlay;
use pickd::overwrite::OverwritePolicy;
use pickd::sim_harness::scenario_runner::ScenarioRunner;
use pickd::sim_harness::simulation;
use settings::Settings;

use self::report::SimulationReport;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Scenario file [default: two front, two side and one unripe fruit]
    #[arg(value_name = "SCENARIO")]
    scenario_file: Option<PathBuf>,
    /// Seed of the first run [default: the scenario's]
    #[arg(long = "seed", value_name = "N")]
    first_seed: Option<u64>,
    /// Number of orchards to harvest, with consecutive seeds
    #[arg(long = "runs", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    run_count: u32,
    /// Settings file that overrides the defaults
    #[arg(long = "config", value_name = "FILE")]
    settings_file: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Save each frame in this directory, as an annotated colour image and a depth image
    #[arg(long = "pictures", value_name = "DIR")]
    image_directory: Option<PathBuf>,
    #[command(flatten)]
    overwrite: OverwritePolicy,
    /// Record each run in a subdirectory of this directory
    #[arg(long = "record", value_name = "DIR")]
    recording_directory: Option<PathBuf>,
}

pub fn run_subcommand(args: &Args) -> anyhow::Result<()> {
    let scenario = simulation::load_scenario(args.scenario_file.as_deref())?;
    let first_seed = args.first_seed.unwrap_or(scenario.seed);
    let seeds: Vec<u64> =
        (0..args.run_count).map(|run_index| first_seed.wrapping_add(run_index.into())).collect();
    let runner = ScenarioRunner::new(scenario, Settings::load(args.settings_file.as_deref())?)?
        .with_recording_directory(args.recording_directory.clone());
    if let Some(directory) = &args.image_directory {
        let is_output =
            |name: &str| seeds.iter().any(|seed| name.starts_with(&format!("seed{seed}-")));
        args.overwrite.check_matching_files(directory, is_output)?;
        files::create_directory(directory)?;
    }

    let progress_bar = output::create_progress_bar(seeds.len(), "orchards");
    progress_bar.tick();
    let first_save_error = Arc::new(OnceLock::new());
    let create_frame_callback = |seed| {
        let directory = args.image_directory.as_deref()?;
        Some(create_frame_saver(directory, seed, runner.class_names(), first_save_error.clone()))
    };
    let results = runner.run_harvests(&seeds, create_frame_callback, |_| {
        progress_bar.inc(1);
        if progress_bar.is_hidden() && seeds.len() > 1 {
            eprintln!("{} of {} orchards done", progress_bar.position(), seeds.len());
        }
    })?;
    drop(progress_bar);

    let report = SimulationReport::new(&seeds, &results);
    if args.json {
        output::print_json(&report)?;
    } else {
        report.print_text()?;
    }
    if let Some(message) = first_save_error.get() {
        bail!("{message}");
    }
    Ok(())
}

/// Returns a callback that saves each frame of the run `seed`, and sets `first_error` on failure.
fn create_frame_saver(
    directory: &Path,
    seed: u64,
    class_names: &[String],
    first_error: Arc<OnceLock<String>>,
) -> FrameCallback {
    let directory = directory.to_owned();
    let class_names = class_names.to_vec();
    Arc::new(Mutex::new(move |frame: &Arc<Frame>, detections: &[Detection]| {
        if let Err(error) = save_frame(&directory, seed, frame, detections, &class_names) {
            first_error.get_or_init(|| error.to_string());
        }
    }))
}

fn save_frame(
    directory: &Path,
    seed: u64,
    frame: &Frame,
    detections: &[Detection],
    class_names: &[String],
) -> detector::Result<()> {
    let file_stem = format!("seed{seed}-{:06}ms", frame.exposed_at.as_millis());
    let mut color_image = overlay::to_rgb_image(frame);
    draw::draw_detections(&mut color_image, detections, class_names);
    let depth_image = GrayImage::from_fn(color_image.width(), color_image.height(), |x, y| {
        Luma([overlay::convert_depth_to_gray(frame.get_depth_mm(x as usize, y as usize))])
    });
    image_io::save(&color_image.into(), &directory.join(format!("{file_stem}.jpg")))?;
    image_io::save(&depth_image.into(), &directory.join(format!("{file_stem}-depth.png")))
}
