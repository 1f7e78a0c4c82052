//! Loads and saves a rig's calibration file.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::Context;
use calibration::Calibration;
use files::{WORLD_READABLE_MODE, read_text, write_atomically};

use crate::Settings;

const DEFAULT_FILE_NAME: &str = "calibration.json";

/// The location of a rig's calibration, and of the backup of the previous calibration.
#[derive(Clone, Debug)]
pub struct CalibrationFile {
    path: PathBuf,
}

impl CalibrationFile {
    /// The file that `settings.calibration_file` names, or else the default file in `state_directory`.
    pub fn from_settings(settings: &Settings, state_directory: &Path) -> Self {
        match &settings.calibration_file {
            Some(path) => Self { path: path.clone() },
            None => Self::in_directory(state_directory),
        }
    }

    /// The file with the default name in `directory`.
    pub fn in_directory(directory: &Path) -> Self {
        Self { path: directory.join(DEFAULT_FILE_NAME) }
    }

    /// The path of the calibration.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The path to which [`Self::save`] copies the previous calibration.
    pub fn backup_path(&self) -> PathBuf {
        self.path.with_extension("previous.json")
    }

    /// Loads the calibration. A missing file gives a calibration with no results.
    pub fn load(&self) -> anyhow::Result<Calibration> {
        if matches!(self.path.try_exists(), Ok(false)) {
            return Ok(Calibration::default());
        }
        Calibration::from_json(&read_text(&self.path)?).with_context(|| {
            format!(
                "{} cannot be used; replace it with {}, or delete it and calibrate again",
                self.path.display(),
                self.backup_path().display()
            )
        })
    }

    /// Loads the calibration, and discards simulated results unless `settings` name emulated devices.
    pub fn load_for(&self, settings: &Settings) -> anyhow::Result<Calibration> {
        let calibration = self.load()?;
        Ok(if settings.is_emulated() { calibration } else { calibration.reject_simulated() })
    }

    /// Creates the file's directory, and fails if that directory is not writable.
    pub fn ensure_writable(&self) -> anyhow::Result<()> {
        let directory = std::path::absolute(&self.path)?.with_file_name("");
        std::fs::create_dir_all(&directory)
            .and_then(|()| tempfile::tempfile_in(&directory).map(drop))
            .with_context(|| format!("{} cannot be written", self.path.display()))
    }

    /// Backs up the existing file, then replaces the file atomically with `calibration`.
    pub fn save(&self, calibration: &Calibration) -> anyhow::Result<()> {
        let json = calibration.to_json();
        self.write_backup()
            .and_then(|()| write_atomically(&self.path, json.as_bytes(), WORLD_READABLE_MODE))
            .with_context(|| format!("{} cannot be written", self.path.display()))
    }

    fn write_backup(&self) -> io::Result<()> {
        match std::fs::read(&self.path) {
            Ok(bytes) => write_atomically(&self.backup_path(), &bytes, WORLD_READABLE_MODE),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error),
        }
    }
}
