//! The picking daemon.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;
use pickd::backend;
use pickd::backend::Supervision;
use pickd::drivers::port_identity::PortIdentifier;
use pickd::drivers::state_store::DirectoryStore;
use pickd::record::state_directory::{RigKind, StateDirectoryLock};
use pickd::service::args::Args;
use pickd::service::daemon::Daemon;
use pickd::service::{default_socket_path, default_state_directory, log, register_shutdown_signal};
use pickd::sim_harness::calibration::get_calibration;
use pickd::sim_harness::simulation::{self, Simulation};
use settings::{CalibrationFile, Settings};
use tracing::{error, info, warn};

/// The control loop runs on the main thread. More workers would only add wake-ups at each tick.
const WORKER_THREAD_COUNT: usize = 1;
/// The longest wait at exit for a thread that is blocked in the detector or on the disk.
const RUNTIME_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

fn main() -> ExitCode {
    let args = Args::parse();
    let log_guard = log::init_logging();
    let result = run_in_runtime(args);
    // Flushes the log, so that an error is the last line.
    drop(log_guard);
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("pickd: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run_in_runtime(args: Args) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(WORKER_THREAD_COUNT)
        .enable_all()
        .build()?;
    let result = runtime.block_on(run_daemon(args));
    runtime.shutdown_timeout(RUNTIME_SHUTDOWN_TIMEOUT);
    result
}

async fn run_daemon(args: Args) -> anyhow::Result<()> {
    let settings = Settings::load(args.settings_file.as_deref())?;
    let socket_path = args.socket_path.unwrap_or_else(default_socket_path);
    if let Some(scenario_file) = args.sim {
        let scenario_file = scenario_file.as_deref();
        return serve_simulated_rig(settings, scenario_file, &socket_path, args.state_directory)
            .await;
    }
    // With --config, the drivers wait for missing devices. Without, --sim was probably forgotten.
    if args.settings_file.is_none() {
        backend::check_ports_exist(&settings)
            .context("plug the rig in, name its ports with --config, or use --sim")?;
    }
    let state_directory = args.state_directory.unwrap_or_else(default_state_directory);
    serve_hardware(settings, &socket_path, &state_directory).await
}

async fn serve_hardware(
    mut settings: Settings,
    socket_path: &Path,
    state_directory: &Path,
) -> anyhow::Result<()> {
    let ports = PortIdentifier::new(&settings, state_directory);
    let state_store = Arc::new(DirectoryStore::open(state_directory)?);
    let devices = backend::build_devices(&settings, &ports, Supervision::Unattended, state_store)?;
    let state_lock = StateDirectoryLock::acquire(state_directory)?;
    state_lock.claim_for_rig(RigKind::from_settings(&settings))?;
    settings.calibration =
        CalibrationFile::from_settings(&settings, state_directory).load_for(&settings)?;
    if let Some(blockers) = settings.describe_picking_blockers() {
        warn!("the robot can home and jog, but cannot pick: {blockers}");
    }
    let daemon =
        Daemon { settings: &settings, socket_path, state_directory, request_callback: None };
    daemon.serve(devices, drop).await
}

async fn serve_simulated_rig(
    mut settings: Settings,
    scenario_file: Option<&Path>,
    socket_path: &Path,
    state_directory: Option<PathBuf>,
) -> anyhow::Result<()> {
    let scenario = simulation::load_scenario(scenario_file)?;
    let temporary_directory;
    let state_directory = match &state_directory {
        Some(directory) => directory.as_path(),
        None => {
            temporary_directory = tempfile::tempdir()?;
            temporary_directory.path()
        }
    };
    let state_store = Arc::new(DirectoryStore::open(state_directory)?);
    let state_lock = StateDirectoryLock::acquire(state_directory)?;
    state_lock.claim_for_rig(RigKind::Simulated)?;
    simulation::apply_scenario_settings(&mut settings, &scenario);
    settings.calibration = get_calibration(&scenario, scenario.seed)?;
    let simulation = Simulation::on_ptys(&scenario)?;
    simulation.set_controller_model(&settings);
    let callback_simulation = simulation.clone();
    let daemon = Daemon {
        settings: &settings,
        socket_path,
        state_directory,
        request_callback: Some(Arc::new(move |request| {
            callback_simulation.notify_request(request);
        })),
    };
    // An injected `daemon-kill` fault drops the controller, which restarts when the fault clears.
    loop {
        let devices = simulation.build_devices(state_store.clone());
        let forward_status = |controller| {
            tokio::spawn(simulation.clone().forward_status(controller));
        };
        tokio::select! {
            result = daemon.serve(devices, forward_status) => break result?,
            () = simulation.wait_for_kill_state(true) => error!("the scenario kills the controller"),
        }
        tokio::select! {
            () = simulation.wait_for_kill_state(false) => {}
            () = register_shutdown_signal()? => break,
        }
    }
    let arm_state = if simulation.rig().lock().is_arm_moving() { "moving" } else { "at rest" };
    info!("simulated rig: arm {arm_state}; {}", simulation.format_score());
    Ok(())
}
