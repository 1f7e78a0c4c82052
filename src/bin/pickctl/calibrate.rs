//! `pickctl calibrate`: runs the calibration routines, and stores or prints their results.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use calibration::{Calibration, CalibrationStep};
use pickd::backend::{self, Supervision};
use pickd::commissioning::Device;
use pickd::commissioning::calibrate::{DEFAULT_MASS_G, run_steps};
use pickd::drivers::port_identity::PortIdentifier;
use pickd::drivers::state_store::InMemoryStore;
use pickd::overwrite::OverwritePolicy;
use pickd::record::state_directory::{RigKind, StateDirectoryLock, read_rig_kind};
use pickd::sim_harness::simulation::{self, Scenario, Simulation};
use settings::{CalibrationFile, Settings};

use crate::output;
use crate::path_args::{RigArgs, query_real_daemon_status};
use crate::terminal_prompt::TerminalPrompt;

/// A smaller mass is comparable to the sensor's drift, and a larger one approaches the overload limit.
const MASS_RANGE_G: RangeInclusive<f64> = 200.0..=1200.0;
const STEP_COLUMN_WIDTH: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: CalibrateCommand,
    #[command(flatten)]
    rig: RigArgs,
    /// Calibrate a simulated rig without plants, instead of the hardware
    #[arg(long, global = true, value_name = "SCENARIO")]
    sim: Option<Option<PathBuf>>,
    /// Confirm every question about a simulated rig. A real rig still requires confirmation
    #[arg(long = "yes", global = true)]
    auto_confirm: bool,
    /// Print the complete calibration as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum CalibrateCommand {
    /// Write the calibration target, to be printed on A4 at 100% scale
    Target {
        /// Output SVG file
        #[arg(long = "out", value_name = "FILE", default_value = "target.svg")]
        output_path: PathBuf,
        #[command(flatten)]
        overwrite: OverwritePolicy,
    },
    /// Run the steps arm, hand-eye, tool and force, in that order
    All(MassArgs),
    /// Estimate the arm's link lengths, joint offsets and backlash, from images of the target
    Arm,
    /// Estimate the camera's mount, and its focal length, disparity and timestamp errors
    HandEye,
    /// Measure the distance from the flange to the cup's rim, by probing the target
    Tool,
    /// Measure the force sensor's gain and noise, with a reference mass on the upturned cup
    Force(MassArgs),
    /// Print the stored calibration, and the steps that are missing
    Show,
}

#[derive(clap::Args)]
struct MassArgs {
    /// The reference mass to be placed on the cup, in grams
    #[arg(long, default_value_t = DEFAULT_MASS_G, value_parser = parse_mass_g)]
    mass_g: f64,
}

fn parse_mass_g(text: &str) -> Result<f64, String> {
    text.parse().ok().filter(|mass_g| MASS_RANGE_G.contains(mass_g)).ok_or_else(|| {
        format!("expected a number from {} to {}", MASS_RANGE_G.start(), MASS_RANGE_G.end())
    })
}

/// The real or simulated rig that the arguments select.
struct SelectedRig {
    /// Includes the stored calibration.
    settings: Settings,
    /// `None` for a simulated rig without `--state-dir`, whose result is not saved.
    calibration_file: Option<CalibrationFile>,
    /// `None` unless the rig is simulated.
    scenario: Option<Scenario>,
}

impl SelectedRig {
    fn load(socket_path: &Path, args: &Args) -> anyhow::Result<Self> {
        let Some(scenario_file) = &args.sim else {
            let (settings, calibration_file) = args.rig.load_real_rig(socket_path)?;
            return Ok(Self { settings, calibration_file: Some(calibration_file), scenario: None });
        };
        let scenario = simulation::load_scenario(scenario_file.as_deref())?;
        let has_real_devices = false;
        let mut settings = args.rig.load_settings(has_real_devices)?;
        simulation::apply_scenario_settings(&mut settings, &scenario);
        let calibration_file =
            args.rig.state.state_directory.as_deref().map(CalibrationFile::in_directory);
        settings.calibration = load_stored_calibration(calibration_file.as_ref())?;
        Ok(Self { settings, calibration_file, scenario: Some(scenario) })
    }

    /// Fails if the result could not be saved, or if a simulated result would replace a real one.
    fn check_calibration_file(&self) -> anyhow::Result<()> {
        let Some(file) = &self.calibration_file else { return Ok(()) };
        let stored = &self.settings.calibration;
        let is_stored_real = !stored.simulated && *stored != Calibration::default();
        let is_rig_real = self.scenario.is_none() && !self.settings.is_emulated();
        ensure!(
            is_rig_real || !is_stored_real,
            "{} belongs to a real rig; give the simulated rig another --state-dir",
            file.path().display()
        );
        file.ensure_writable()?;
        Ok(())
    }

    /// Locks `directory` if the calibration is stored there, and checks its kind of rig.
    fn lock_state_directory(&self, directory: &Path) -> anyhow::Result<Option<StateDirectoryLock>> {
        let is_simulated = self.scenario.is_some();
        if !is_simulated && self.settings.calibration_file.is_some() {
            return Ok(None);
        }
        let lock = StateDirectoryLock::acquire(directory)?;
        if is_simulated {
            ensure!(
                read_rig_kind(directory)? != Some(RigKind::Real),
                "{} belongs to a real rig; give the simulated rig another --state-dir",
                directory.display()
            );
        } else {
            lock.claim_for_rig(RigKind::from_settings(&self.settings))?;
        }
        Ok(Some(lock))
    }

    /// Runs `steps`. A simulated rig runs on a virtual clock.
    fn measure_calibration(
        &self,
        ports: &PortIdentifier,
        steps: &[CalibrationStep],
        mass_g: f64,
        auto_confirm: bool,
    ) -> anyhow::Result<Calibration> {
        let settings = &self.settings;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .start_paused(self.scenario.is_some())
            .build()?;
        runtime.block_on(async {
            let state_store = Arc::new(InMemoryStore::default());
            let devices;
            let prompt;
            if let Some(scenario) = self.scenario.clone().map(Scenario::without_plants) {
                let simulation = Simulation::in_memory(&scenario, scenario.seed)?;
                devices = simulation.build_devices(state_store);
                prompt = TerminalPrompt::new(settings, Vec::new(), Some(simulation), auto_confirm);
            } else {
                devices =
                    backend::build_devices(settings, ports, Supervision::Attended, state_store)?;
                prompt = TerminalPrompt::new(settings, Device::ALL.into(), None, auto_confirm);
            }
            run_steps(settings, steps, mass_g, devices, &prompt).await
        })
    }
}

fn load_stored_calibration(file: Option<&CalibrationFile>) -> anyhow::Result<Calibration> {
    Ok(file.map(CalibrationFile::load).transpose()?.unwrap_or_default())
}

pub fn run_subcommand(socket_path: &Path, args: &Args) -> anyhow::Result<()> {
    let calibrate = |steps, mass_g| calibrate_rig(socket_path, args, steps, mass_g);
    match &args.command {
        CalibrateCommand::Target { output_path, overwrite } => {
            write_target(output_path, *overwrite)
        }
        CalibrateCommand::All(mass) => calibrate(&CalibrationStep::ALL, mass.mass_g),
        CalibrateCommand::Arm => calibrate(&[CalibrationStep::Arm], DEFAULT_MASS_G),
        CalibrateCommand::HandEye => calibrate(&[CalibrationStep::HandEye], DEFAULT_MASS_G),
        CalibrateCommand::Tool => calibrate(&[CalibrationStep::Tool], DEFAULT_MASS_G),
        CalibrateCommand::Force(mass) => calibrate(&[CalibrationStep::Force], mass.mass_g),
        CalibrateCommand::Show => show_calibration(socket_path, args),
    }
}

fn write_target(path: &Path, overwrite: OverwritePolicy) -> anyhow::Result<()> {
    overwrite.check_file(path)?;
    std::fs::write(path, calibration::target::render_svg())
        .with_context(|| path.display().to_string())?;
    output::print_line(format_args!(
        "wrote {}; print it on A4 at 100%, and check its two scale lines with a ruler",
        path.display()
    ))
}

fn show_calibration(socket_path: &Path, args: &Args) -> anyhow::Result<()> {
    let rig = SelectedRig::load(socket_path, args)?;
    // The file is read again because a real rig's settings exclude a simulated calibration.
    let stored = load_stored_calibration(rig.calibration_file.as_ref())?;
    print_calibration(&stored, &rig.settings, &CalibrationStep::ALL, args)
}

fn calibrate_rig(
    socket_path: &Path,
    args: &Args,
    steps: &[CalibrationStep],
    mass_g: f64,
) -> anyhow::Result<()> {
    let mut rig = SelectedRig::load(socket_path, args)?;
    rig.check_calibration_file()?;
    let state_directory = if rig.scenario.is_some() {
        args.rig.state.state_directory.clone()
    } else {
        Some(args.rig.state.resolve_directory(query_real_daemon_status(socket_path).as_ref()))
    };
    let _state_lock = match &state_directory {
        Some(directory) => rig.lock_state_directory(directory)?,
        None => None,
    };
    let ports = PortIdentifier::new(&rig.settings, &state_directory.unwrap_or_default());
    rig.settings.calibration = rig
        .measure_calibration(&ports, steps, mass_g, args.auto_confirm)
        .context("the stored calibration is unchanged")?;
    if let Some(file) = &rig.calibration_file {
        file.save(&rig.settings.calibration)?;
        eprintln!("saved in {}", file.path().display());
    }
    print_calibration(&rig.settings.calibration, &rig.settings, steps, args)
}

/// Prints the results of `steps` in `calibration`, and the steps that `settings` still lack.
fn print_calibration(
    calibration: &Calibration,
    settings: &Settings,
    steps: &[CalibrationStep],
    args: &Args,
) -> anyhow::Result<()> {
    let missing_steps =
        settings.calibration.describe_missing_steps(&settings.build_nominal_robot());
    if args.json {
        let report = serde_json::json!({ "calibration": calibration, "lacks": missing_steps });
        return output::print_json(&report);
    }
    let indented_line_break = format!("\n{:STEP_COLUMN_WIDTH$}", "");
    for step in steps {
        let result = calibration.describe_result(*step).unwrap_or("not calibrated".into());
        let result = result.replace('\n', &indented_line_break);
        output::print_line(format_args!("{step:<STEP_COLUMN_WIDTH$}{result}"))?;
    }
    output::print_line(missing_steps.unwrap_or("the rig is calibrated".into()))
}
