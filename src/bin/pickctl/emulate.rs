//! `pickctl emulate`: serves the simulated devices to other processes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use pickd::overwrite::OverwritePolicy;
use pickd::service::client::RpcClient;
use pickd::service::{RpcRequest, register_shutdown_signal};
use pickd::sim_harness::emulator_server::EmulatorServer;
use pickd::sim_harness::operator_action_socket;
use pickd::sim_harness::simulation::{self, Simulation};
use settings::{CalibrationFile, EMULATED_SETTINGS_FILE};

use crate::output;

const RECONNECT_DELAY: Duration = Duration::from_millis(200);
/// An unmodified copy of the generated settings, with which the next run detects a user's edits.
const GENERATED_SETTINGS_COPY: &str = ".emulated.toml.generated";

#[derive(clap::Args)]
pub struct Args {
    /// Scenario file [default: two front, two side and one unripe fruit]
    #[arg(value_name = "SCENARIO")]
    scenario_file: Option<PathBuf>,
    /// Output directory for the pseudo-terminals `arm` and `box`, the socket `camera`, the calibration and `emulated.toml`
    #[arg(long = "dir", value_name = "DIR", default_value = "emulated")]
    output_directory: PathBuf,
    /// Serve the arm on this serial port, instead of a pseudo-terminal
    #[arg(long, value_name = "PATH")]
    arm_port: Option<PathBuf>,
    /// Serve the control box on this serial port, instead of a pseudo-terminal
    #[arg(long = "box-port", value_name = "PATH")]
    control_box_port: Option<PathBuf>,
    #[command(flatten)]
    overwrite: OverwritePolicy,
}

#[tokio::main]
pub async fn run_subcommand(socket_path: &Path, args: Args) -> anyhow::Result<()> {
    let scenario = simulation::load_scenario(args.scenario_file.as_deref())?;
    let directory = &args.output_directory;
    check_outputs(directory, args.overwrite)?;
    let serial_ports = [args.arm_port, args.control_box_port];
    let mut server = EmulatorServer::new(&scenario, directory, serial_ports)?;
    std::fs::copy(&server.settings_path, directory.join(GENERATED_SETTINGS_COPY))?;
    let socket_path = socket_path.to_owned();
    let simulation = server.simulation.clone();
    std::thread::spawn(move || forward_daemon_status(&socket_path, &simulation));
    let shutdown_signal = register_shutdown_signal()?;
    output::print_line(format_args!(
        "serving until Ctrl-C; use it with: pickd --config {}",
        server.settings_path.display()
    ))?;
    tokio::select! {
        error = server.wait_for_failure() => return Err(error),
        () = shutdown_signal => {}
    }
    output::print_line(server.simulation.format_score())
}

/// The unedited output of an earlier run is regenerated. Any other file needs `--overwrite`.
fn check_outputs(directory: &Path, overwrite: OverwritePolicy) -> anyhow::Result<()> {
    let calibration_file = CalibrationFile::in_directory(directory);
    let is_earlier_run = calibration_file.load().is_ok_and(|calibration| calibration.simulated);
    if !is_earlier_run {
        overwrite.check_files([calibration_file.path(), &calibration_file.backup_path()])?;
    }
    let settings_path = directory.join(EMULATED_SETTINGS_FILE);
    let is_unedited = match std::fs::read(directory.join(GENERATED_SETTINGS_COPY)) {
        Ok(generated) => std::fs::read(&settings_path).is_ok_and(|current| current == generated),
        Err(_) => is_earlier_run,
    };
    if !is_unedited {
        overwrite.check_file(&settings_path)?;
    }
    overwrite.check_file(directory.join(operator_action_socket::SOCKET_FILE))
}

/// Forwards each status of any daemon at `socket_path` to `simulation`, whose faults and obstacles
/// are triggered by the controller's step. Reconnects indefinitely.
fn forward_daemon_status(socket_path: &Path, simulation: &Simulation) {
    let watch_request = RpcRequest { watch: true, ..RpcRequest::default() };
    loop {
        if let Ok(mut client) = RpcClient::connect(socket_path, watch_request) {
            while let Ok(status) = client.receive_status() {
                simulation.notify_status(&status);
            }
        }
        std::thread::sleep(RECONNECT_DELAY);
    }
}
