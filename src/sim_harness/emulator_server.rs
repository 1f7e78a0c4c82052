//! Serves the simulated rig to other processes: the implementation of `pickctl emulate`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use files::WORLD_READABLE_MODE;
use firmware_protocol::control_box::BAUD;
use settings::{CalibrationFile, EMULATED_SETTINGS_FILE, Settings};
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tokio_serial::StopBits;

use super::calibration::get_calibration;
use super::operator_action_socket::OperatorActionServer;
use super::pty::get_link_path;
use super::simulation::{Scenario, Simulation, apply_scenario_settings};
use crate::drivers::{Port, remote_camera};
use crate::service::server::bind_unix_listener;

const CAMERA_SOCKET_FILE: &str = "camera";

/// One emulated serial device.
struct EmulatedPort {
    port: sim::Port,
    baud: u32,
    stop_bits: StopBits,
    /// A hardware serial port to serve it on, in place of a pseudo-terminal.
    hardware_path: Option<PathBuf>,
}

/// Runs a simulated rig in real time, and serves its devices until it is dropped.
pub struct EmulatorServer {
    /// The simulated rig.
    pub simulation: Simulation,
    /// A settings file that connects `pickd` to the emulated devices.
    pub settings_path: PathBuf,
    camera_socket_path: PathBuf,
    tasks: JoinSet<anyhow::Result<()>>,
}

impl EmulatorServer {
    /// Serves the arm, the control box and the camera in `directory`. A device whose hardware port is
    /// given is served on that serial port instead.
    pub fn new(
        scenario: &Scenario,
        directory: &Path,
        [arm_port, control_box_port]: [Option<PathBuf>; 2],
    ) -> anyhow::Result<Self> {
        let directory = std::path::absolute(directory)?;
        let mut settings = Settings::default();
        apply_scenario_settings(&mut settings, scenario);
        settings.calibration = get_calibration(scenario, scenario.seed)?;
        let ports = [
            EmulatedPort {
                port: sim::Port::Arm,
                baud: scenario.get_arm_link_parameters().baud,
                stop_bits: StopBits::One,
                hardware_path: arm_port,
            },
            EmulatedPort {
                port: sim::Port::ControlBox,
                baud: BAUD,
                stop_bits: StopBits::Two,
                hardware_path: control_box_port,
            },
        ];
        let pty_ports = ports.iter().filter(|emulated| emulated.hardware_path.is_none());
        let pty_ports: Vec<_> = pty_ports.map(|emulated| emulated.port).collect();
        let simulation = Simulation::on_ptys_in(scenario, Some(&directory), &pty_ports)?;
        simulation.set_controller_model(&settings);

        let mut tasks = JoinSet::new();
        for EmulatedPort { port, baud, stop_bits, hardware_path } in ports {
            // An emulator cannot detect when another process opens its port, so it counts as open now.
            simulation.rig().lock().open_port(port, baud);
            let Some(path) = hardware_path else { continue };
            let stream = Port::serial(path.clone()).open_blocking(baud, stop_bits)?;
            let server = simulation.rig().clone().serve_port(port, stream);
            tasks.spawn(async move { server.await.with_context(|| path.display().to_string()) });
        }
        let camera_socket_path = directory.join(CAMERA_SOCKET_FILE);
        let listener = bind_unix_listener(&camera_socket_path)
            .with_context(|| camera_socket_path.display().to_string())?;
        tasks.spawn(serve_camera(listener, simulation.clone()));
        let action_server = OperatorActionServer::bind(&directory)?;
        tasks.spawn(action_server.serve(simulation.clone(), scenario.clone()));

        let settings_path = write_settings_files(&settings, &directory)?;
        Ok(Self { simulation, settings_path, camera_socket_path, tasks })
    }

    /// Waits until a hardware port or a socket fails, and returns its error.
    pub async fn wait_for_failure(&mut self) -> anyhow::Error {
        while let Some(result) = self.tasks.join_next().await {
            if let Err(error) = result.map_err(Into::into).flatten() {
                return error;
            }
        }
        anyhow::anyhow!("all emulator tasks have exited")
    }
}

impl Drop for EmulatorServer {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.camera_socket_path);
    }
}

async fn serve_camera(listener: UnixListener, simulation: Simulation) -> anyhow::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        let camera = simulation.create_camera();
        tokio::spawn(remote_camera::serve_client(stream, camera, simulation.epoch));
    }
}

/// Writes the calibration and the settings of the emulator in `directory`. Returns the settings' path.
fn write_settings_files(settings: &Settings, directory: &Path) -> anyhow::Result<PathBuf> {
    let calibration_file = CalibrationFile::in_directory(directory);
    calibration_file.save(&settings.calibration)?;

    let to_toml_string =
        |path: &Path| toml::Value::from(path.to_string_lossy().as_ref()).to_string();
    let device_keys = [
        ("calibration_file", to_toml_string(calibration_file.path())),
        ("arm.port", to_toml_string(&get_link_path(directory, sim::Port::Arm))),
        ("control_box.port", to_toml_string(&get_link_path(directory, sim::Port::ControlBox))),
        ("camera.socket", to_toml_string(&directory.join(CAMERA_SOCKET_FILE))),
        ("camera.mount", serde_json::json!(settings.build_nominal_robot().camera.kind).to_string()),
    ];
    let text: String = device_keys
        .into_iter()
        .chain(settings.list_measured_keys())
        .chain(settings.list_required_keys())
        .map(|(key, value)| format!("{key} = {value}\n"))
        .collect();
    let settings_path = directory.join(EMULATED_SETTINGS_FILE);
    files::write_atomically(&settings_path, text.as_bytes(), WORLD_READABLE_MODE)
        .with_context(|| settings_path.display().to_string())?;
    Ok(settings_path)
}
