//! The command line of `pickd`. It is in the library so that `pickctl manual` can document it.

use std::path::PathBuf;

/// Controls a dragon-fruit picking robot. Nothing moves before `pickctl start`, `home` or `jog`
#[derive(clap::Parser)]
#[command(name = "pickd", version)]
pub struct Args {
    /// Settings file that overrides the defaults
    #[arg(long = "config", value_name = "FILE")]
    pub settings_file: Option<PathBuf>,
    /// Control a simulated rig in real time, instead of the hardware
    #[arg(long, value_name = "SCENARIO")]
    pub sim: Option<Option<PathBuf>>,
    /// Path of the control socket [default: pickd.sock in /run/pickd, $XDG_RUNTIME_DIR or ~/.local/state/pickd]
    #[arg(long = "socket", value_name = "PATH", env = "PICKD_SOCKET")]
    pub socket_path: Option<PathBuf>,
    /// Directory for the calibration, history and recordings [default: /var/lib/pickd if it exists, or
    /// ~/.local/state/pickd; with --sim, a temporary directory]
    #[arg(long = "state-dir", value_name = "DIR", env = "STATE_DIRECTORY")]
    pub state_directory: Option<PathBuf>,
}
