//! The diagnostics of `pickctl doctor`. They query the devices, and never command them.

mod check;
mod configuration;
mod devices;
mod host;
mod records;

use std::path::Path;

use control::status::Status;
use settings::Settings;

use self::check::Diagnosis;
pub use self::check::{CheckRecord, CheckStatus};
use crate::drivers::port_identity::PortIdentifier;

/// Runs every check, and passes each result to `on_record` as soon as it is available.
///
/// A running daemon owns the devices, so their health is then taken from `daemon_status`.
pub async fn run_checks(
    settings_file: Option<&Path>,
    state_directory: &Path,
    daemon_status: Option<&Status>,
    mut on_record: impl FnMut(CheckRecord),
) {
    let mut report = |name, Diagnosis { status, detail }| {
        on_record(CheckRecord { name, status, detail });
    };
    report("clock", host::check_clock(state_directory));
    let settings = match Settings::load(settings_file) {
        Ok(settings) => settings,
        Err(error) => {
            let error = error.context("the remaining checks need valid settings");
            return report("settings", Diagnosis::from_error(error));
        }
    };
    let source = settings_file.map_or("the defaults".into(), |path| path.display().to_string());
    report("settings", Diagnosis::ok(source));

    let is_simulated = daemon_status.is_some_and(|status| status.simulated);
    if !is_simulated {
        report("tool and crop", configuration::check_tool_and_crop(&settings));
    }
    report("disk", host::check_disk(state_directory, &settings));
    report("history", records::check_history(state_directory).into());
    match daemon_status {
        Some(status) => report("records", records::check_daemon_records(status)),
        None => report("state", records::check_state_directory(state_directory, &settings)),
    }
    match configuration::check_model(&settings) {
        Ok(model) => {
            report("model", model);
            report("gpu", configuration::check_gpu(&settings));
        }
        Err(error) => {
            report("model", Diagnosis::from_error(error));
            report("gpu", Diagnosis::skipped("this check needs a usable model"));
        }
    }
    if is_simulated {
        let detail = "the daemon simulates the rig; stop it to check the real rig";
        report("rig", Diagnosis::warning(detail));
    } else {
        report("calibration", configuration::check_calibration(&settings, state_directory).into());
        report("arm port", host::check_serial_port("arm.port", &settings.arm.port));
        report("box port", host::check_serial_port("control_box.port", &settings.control_box.port));
    }

    if let Some(status) = daemon_status {
        let health = &status.devices;
        for (name, health) in
            [("arm", &health.arm), ("control box", &health.control_box), ("camera", &health.camera)]
        {
            report(name, devices::check_reported_health(name, health));
        }
    } else {
        let ports = PortIdentifier::new(&settings, state_directory);
        let serial_devices = devices::check_serial_devices(&settings, &ports).await;
        report("arm", serial_devices.arm);
        report("control box", serial_devices.control_box);
        report("camera", devices::check_camera(&settings).await.into());
    }
}
