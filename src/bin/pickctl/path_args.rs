//! `--config` and `--state-dir`, for the commands that read a rig's files directly.

use std::path::{Path, PathBuf};

use control::status::Status;
use pickd::service::client::RpcClient;
use pickd::service::{RpcRequest, default_state_directory, find_system_settings};
use settings::{CalibrationFile, Settings};

#[derive(clap::Args)]
pub struct RigArgs {
    /// Settings file that overrides the defaults [default: /etc/pickd/pickd.toml, if it exists]
    #[arg(long = "config", global = true, value_name = "FILE")]
    settings_file: Option<PathBuf>,
    #[command(flatten)]
    pub state: StateDirectoryArgs,
}

impl RigArgs {
    /// Loads the settings. The system's file is the default only for a rig that `has_real_devices`.
    pub fn load_settings(&self, has_real_devices: bool) -> anyhow::Result<Settings> {
        if has_real_devices {
            Settings::load(self.resolve_settings_file(None).as_deref())
        } else {
            Settings::load(self.settings_file.as_deref())
        }
    }

    /// Loads a real rig's settings and calibration, and returns the calibration's file with them.
    /// The paths of a running daemon are the defaults, unless that daemon is simulated.
    pub fn load_real_rig(&self, socket_path: &Path) -> anyhow::Result<(Settings, CalibrationFile)> {
        let daemon_status = query_real_daemon_status(socket_path);
        let settings_file = self.resolve_settings_file(daemon_status.as_ref());
        let mut settings = Settings::load(settings_file.as_deref())?;
        let state_directory = self.state.resolve_directory(daemon_status.as_ref());
        let calibration_file = CalibrationFile::from_settings(&settings, &state_directory);
        settings.calibration = calibration_file.load_for(&settings)?;
        Ok((settings, calibration_file))
    }

    /// Returns `--config`, or else the running daemon's file, or without a daemon the system's file.
    pub fn resolve_settings_file(&self, daemon_status: Option<&Status>) -> Option<PathBuf> {
        self.settings_file.clone().or_else(|| match daemon_status {
            Some(status) => status.settings_file.clone(),
            None => find_system_settings(),
        })
    }
}

#[derive(clap::Args)]
pub struct StateDirectoryArgs {
    /// State directory [default: the daemon's]
    #[arg(long = "state-dir", global = true, value_name = "DIR")]
    pub state_directory: Option<PathBuf>,
}

impl StateDirectoryArgs {
    /// Returns `--state-dir`, or else the running daemon's directory, or else the default.
    pub fn resolve_directory(&self, daemon_status: Option<&Status>) -> PathBuf {
        self.state_directory
            .clone()
            .or_else(|| daemon_status?.state_directory.clone())
            .unwrap_or_else(default_state_directory)
    }
}

/// Returns the status of the daemon at `socket_path`, or `None` if none responds.
pub fn query_daemon_status(socket_path: &Path) -> Option<Status> {
    RpcClient::connect(socket_path, RpcRequest::default()).ok()?.receive_status().ok()
}

/// Like [`query_daemon_status`], but ignores a daemon with a simulated rig.
pub fn query_real_daemon_status(socket_path: &Path) -> Option<Status> {
    query_daemon_status(socket_path).filter(|status| !status.simulated)
}
