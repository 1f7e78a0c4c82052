//! `pickctl hil`: the hardware-in-the-loop commissioning checks.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use pickd::commissioning::Device;
use pickd::commissioning::checks::{self, CheckId, Report};
use pickd::drivers::port_identity::PortIdentifier;
use pickd::overwrite::OverwritePolicy;
use pickd::sim_harness::calibration::get_calibration;
use pickd::sim_harness::mixed_backend::MixedBackend;
use pickd::sim_harness::simulation::{self, Simulation};
use settings::CalibrationFile;

use crate::output;
use crate::path_args::RigArgs;
use crate::terminal_prompt::TerminalPrompt;

const REPORT_FILE: &str = "report.txt";
const JUNIT_FILE: &str = "junit.xml";
const PROPOSED_SETTINGS_FILE: &str = "proposed.toml";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum DeviceSource {
    /// The device that the settings specify
    Real,
    /// A simulated device
    Sim,
}

#[derive(clap::Args)]
pub struct Args {
    /// The arm to check
    #[arg(long, default_value = "sim")]
    arm: DeviceSource,
    /// The control box to check
    #[arg(long = "box", default_value = "sim")]
    control_box: DeviceSource,
    /// The camera to check
    #[arg(long, default_value = "sim")]
    camera: DeviceSource,
    #[command(flatten)]
    rig: RigArgs,
    /// Scenario file for the simulated devices
    #[arg(long = "scenario", value_name = "FILE")]
    scenario_file: Option<PathBuf>,
    /// Confirm every question about a simulated device. Real devices still require confirmation
    #[arg(long = "yes")]
    auto_confirm: bool,
    /// Output directory for report.txt, junit.xml and proposed.toml [default: the first unused of hil-1, hil-2, …]
    #[arg(long = "out", value_name = "DIR")]
    output_directory: Option<PathBuf>,
    #[command(flatten)]
    overwrite: OverwritePolicy,
}

impl Args {
    fn list_real_devices(&self) -> Vec<Device> {
        let is_real = |device: &Device| match device {
            Device::Arm => self.arm == DeviceSource::Real,
            Device::ControlBox => self.control_box == DeviceSource::Real,
            Device::Camera => self.camera == DeviceSource::Real,
        };
        Device::ALL.into_iter().filter(is_real).collect()
    }
}

#[tokio::main]
pub async fn run_subcommand(args: Args) -> anyhow::Result<()> {
    if let Some(directory) = &args.output_directory {
        let file_names = [REPORT_FILE, JUNIT_FILE, PROPOSED_SETTINGS_FILE];
        args.overwrite.check_files(file_names.map(|name| directory.join(name)))?;
    }
    let real_devices = args.list_real_devices();
    let mut settings = args.rig.load_settings(!real_devices.is_empty())?;
    let scenario = simulation::load_scenario(args.scenario_file.as_deref())?;
    let state_directory = args.rig.state.resolve_directory(None);
    // Only the camera's check needs a calibration.
    settings.calibration = if args.camera == DeviceSource::Real {
        CalibrationFile::from_settings(&settings, &state_directory).load_for(&settings)?
    } else {
        settings.set_mount(scenario.camera_mount());
        get_calibration(&scenario, scenario.seed)?
    };
    let simulation = Simulation::on_ptys(&scenario)?;
    let ports = PortIdentifier::new(&settings, &state_directory);
    let backend = MixedBackend::new(&settings, &ports, &real_devices, simulation.clone())?;
    let prompt = TerminalPrompt::new(&settings, real_devices, Some(simulation), args.auto_confirm);
    let output_directory = args.output_directory.unwrap_or_else(find_unused_directory);
    files::create_directory(&output_directory)?;

    let report = checks::run_checks(&settings, || backend.build_devices(), &prompt).await?;
    write_report_files(&report, &output_directory)?;
    output::print_line(format_args!(
        "\n{}\n{}\nThe report and these settings are in {}",
        report.proposed_settings,
        report.format_summary(),
        output_directory.display()
    ))?;
    if args.control_box == DeviceSource::Real && report.has_check_passed(CheckId::ControlBoxLink) {
        ports.save_control_box_adapter()?;
    }
    ensure!(report.has_passed(), "not every check passed");
    Ok(())
}

fn find_unused_directory() -> PathBuf {
    let mut candidates = (1..).map(|number| PathBuf::from(format!("hil-{number}")));
    candidates.find(|path| !path.exists()).unwrap_or_default()
}

fn write_report_files(report: &Report, directory: &Path) -> anyhow::Result<()> {
    for (file_name, contents) in [
        (REPORT_FILE, &report.format_text()),
        (JUNIT_FILE, &report.format_junit()?),
        (PROPOSED_SETTINGS_FILE, &report.proposed_settings),
    ] {
        let path = directory.join(file_name);
        std::fs::write(&path, contents).with_context(|| path.display().to_string())?;
    }
    Ok(())
}
