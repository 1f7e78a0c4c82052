//! The default paths of the control socket, the state directory and the settings.

use std::env;
use std::path::{Path, PathBuf};

const SOCKET_FILE_NAME: &str = "pickd.sock";
const SYSTEM_RUNTIME_DIRECTORY: &str = "/run/pickd";
const SYSTEM_STATE_DIRECTORY: &str = "/var/lib/pickd";
const SYSTEM_SETTINGS_FILE: &str = "/etc/pickd/pickd.toml";

/// Returns the socket path that `pickd` and `pickctl` both use without `--socket`.
pub fn default_socket_path() -> PathBuf {
    find_directory(SYSTEM_RUNTIME_DIRECTORY)
        .or_else(|| read_path_variable("XDG_RUNTIME_DIR"))
        .unwrap_or_else(get_user_state_directory)
        .join(SOCKET_FILE_NAME)
}

/// Returns a real rig's state directory without `--state-dir`: the system service's, or the user's.
pub fn default_state_directory() -> PathBuf {
    read_path_variable("STATE_DIRECTORY")
        .or_else(|| find_directory(SYSTEM_STATE_DIRECTORY))
        .unwrap_or_else(get_user_state_directory)
}

/// Returns the system service's settings file, if it exists.
pub fn find_system_settings() -> Option<PathBuf> {
    Some(PathBuf::from(SYSTEM_SETTINGS_FILE)).filter(|path| path.exists())
}

fn find_directory(path: &str) -> Option<PathBuf> {
    Path::new(path).is_dir().then(|| path.into())
}

fn read_path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from)
}

fn get_user_state_directory() -> PathBuf {
    read_path_variable("XDG_STATE_HOME")
        .unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".local/state"))
        .join("pickd")
}
