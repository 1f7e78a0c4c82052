//! Measures the picking results of `docs/results.md`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::process::{build_pickctl, capture_stdout, get_repository_path};

const STANDARD_ORCHARD: &str = "light = 'any'\nwind_mm = 3\norchard.skin = 'any'\n";
const WINDY_ORCHARD: &str = "light = 'any'\nwind_mm = 20\n";
const PAPER_SETTINGS: &str = include_str!("../../config/paper.toml");
const HEADLINE_RUN_COUNT: u32 = 250;
const DEFAULT_RUN_COUNT: u32 = 50;

#[derive(clap::Args)]
pub struct Args {
    /// The first seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// A model that was trained on photographs alone; without it, that row is omitted
    #[arg(long, value_name = "FILE")]
    photos_model: Option<PathBuf>,
    /// Use this program instead of building it
    #[arg(long, value_name = "FILE")]
    pickctl: Option<PathBuf>,
    /// Run only the rows with these names
    rows: Vec<String>,
}

/// One row of the results table.
struct Experiment {
    name: &'static str,
    scenario: String,
    settings: String,
    run_count: u32,
}

impl Experiment {
    /// The standard orchard with `extra_scenario_keys`.
    fn new(name: &'static str, extra_scenario_keys: &str, settings: &str) -> Self {
        Self {
            name,
            scenario: format!("{STANDARD_ORCHARD}{extra_scenario_keys}"),
            settings: settings.to_owned(),
            run_count: DEFAULT_RUN_COUNT,
        }
    }
}

fn list_experiments(photos_model: Option<&Path>) -> anyhow::Result<Vec<Experiment>> {
    let paper_at_full_speed = PAPER_SETTINGS.replace("tool_speed_mm_s", "# tool_speed_mm_s");
    let mut experiments = vec![
        Experiment { run_count: HEADLINE_RUN_COUNT, ..Experiment::new("standard", "", "") },
        Experiment { scenario: WINDY_ORCHARD.into(), ..Experiment::new("windy", "", "") },
        Experiment::new("fixed-camera", "rig.camera_mount = 'fixed'", ""),
        Experiment::new("9-byte", "rig.arm_feedback = '9-byte'", ""),
        Experiment::new("no-blending", "rig.arm_blends = false", ""),
        Experiment::new("paper", "", PAPER_SETTINGS),
        Experiment::new("paper-full-speed", "", &paper_at_full_speed),
        Experiment::new("short-stalks", "orchard.stalk_mm = [3, 3]", ""),
        Experiment::new("twice-the-noise", "rig.depth_noise_px = 0.5", ""),
    ];
    if let Some(model) = photos_model {
        let settings = format!("detector.model = {:?}", std::path::absolute(model)?);
        experiments.push(Experiment::new("photos-only", "", &settings));
    }
    Ok(experiments)
}

/// Prints a summary of each experiment, and saves its full report in `target/results`.
pub fn measure_results(args: &Args) -> anyhow::Result<()> {
    let output_directory = get_repository_path("target/results");
    fs::create_dir_all(&output_directory)?;
    let pickctl = args.pickctl.clone().map_or_else(|| build_pickctl(""), Ok)?;
    for experiment in list_experiments(args.photos_model.as_deref())? {
        let name = experiment.name;
        if !args.rows.is_empty() && !args.rows.iter().any(|row| row == name) {
            continue;
        }
        let scenario_path = output_directory.join(format!("{name}.toml"));
        let settings_path = output_directory.join(format!("{name}-settings.toml"));
        fs::write(&scenario_path, experiment.scenario)?;
        fs::write(&settings_path, experiment.settings)?;

        let mut command = Command::new(&pickctl);
        command.args(["sim", "--json"]).arg(scenario_path).arg("--config").arg(settings_path);
        command.arg("--seed").arg(args.seed.to_string());
        command.arg("--runs").arg(experiment.run_count.to_string());
        let report = capture_stdout(command.stderr(Stdio::inherit()))?;
        fs::write(output_directory.join(format!("{name}.json")), &report)?;
        print_summary(name, &serde_json::from_str(&report)?);
    }
    Ok(())
}

fn print_summary(name: &str, report: &Value) {
    println!("{name}");
    for (key, value) in report.as_object().into_iter().flatten() {
        if key != "runs" {
            println!("  {key}: {value}");
        }
    }
    let mut reason_counts = BTreeMap::<String, usize>::new();
    for run in report["runs"].as_array().into_iter().flatten() {
        for skipped in run["left"].as_array().into_iter().flatten() {
            *reason_counts.entry(skipped["reason"].to_string()).or_default() += 1;
        }
    }
    for (reason, count) in reason_counts {
        println!("  skipped, {reason}: {count}");
    }
}
