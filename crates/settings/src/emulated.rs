//! Detects which of the configured devices belong to `pickctl emulate`.

use std::path::{Path, PathBuf};

use crate::Settings;

/// The name of the settings file that `pickctl emulate` writes beside its ports.
pub const EMULATED_SETTINGS_FILE: &str = "emulated.toml";

impl Settings {
    /// The emulator's directory for the arm, the control box and the camera. `None` for a real device.
    pub fn find_emulator_directories(&self) -> [Option<PathBuf>; 3] {
        [
            find_emulator_directory(&self.arm.port),
            find_emulator_directory(&self.control_box.port),
            self.camera.socket.as_deref().and_then(find_emulator_directory),
        ]
    }

    /// Whether the arm or the camera is emulated, so that a calibration does not describe a real rig.
    pub fn is_emulated(&self) -> bool {
        let [arm_directory, _, camera_directory] = self.find_emulator_directories();
        arm_directory.is_some() || camera_directory.is_some()
    }
}

/// The directory of `device_path`, if that directory contains [`EMULATED_SETTINGS_FILE`].
fn find_emulator_directory(device_path: &Path) -> Option<PathBuf> {
    let is_emulated = device_path.with_file_name(EMULATED_SETTINGS_FILE).is_file();
    is_emulated.then(|| device_path.with_file_name(""))
}
