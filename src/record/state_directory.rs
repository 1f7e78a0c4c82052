//! Gives a state directory to one process at a time, and permanently to one kind of rig.
//!
//! The retreat path of one rig is dangerous on another, and simulated picks would falsify a history.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use calibration::Calibration;
use files::WORLD_READABLE_MODE;
use serde::{Deserialize, Serialize};
use settings::{CalibrationFile, Settings};

use super::flight::RecordingReader;
use super::flight::retention;
use super::history::History;
use crate::drivers::retreat_path_file::RETREAT_PATH_FILE;

const MARKER_FILE: &str = "rig.json";
const MARKER_FORMAT: u32 = 1;

/// What a daemon drives, in ascending order of the value of its state.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
pub enum RigKind {
    /// `pickd --sim`.
    #[strum(to_string = "a simulated rig")]
    Simulated,
    /// The devices of `pickctl emulate`.
    #[strum(to_string = "an emulated rig")]
    Emulated,
    /// Hardware.
    #[strum(to_string = "a real rig")]
    Real,
}

impl RigKind {
    /// The kind of the devices that `settings` name.
    pub fn from_settings(settings: &Settings) -> Self {
        if settings.is_emulated() { Self::Emulated } else { Self::Real }
    }
}

#[derive(Serialize, Deserialize)]
struct RigMarker {
    format: u32,
    kind: RigKind,
}

/// An exclusive `flock` on the directory itself. The kernel releases it however the process ends.
pub struct StateDirectoryLock {
    directory: PathBuf,
    _handle: File,
}

impl StateDirectoryLock {
    /// Creates `directory` if it is missing, and locks it.
    pub fn acquire(directory: &Path) -> anyhow::Result<Self> {
        let describe = || format!("state directory {}", directory.display());
        std::fs::create_dir_all(directory).with_context(describe)?;
        let handle = File::open(directory).with_context(describe)?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { directory: directory.to_owned(), _handle: handle }),
            Err(TryLockError::WouldBlock) => bail!(
                "{} is locked by another pickd or pickctl; stop that, or give another --state-dir",
                describe()
            ),
            Err(TryLockError::Error(error)) => Err(error).with_context(describe),
        }
    }

    /// Fails if the directory belongs to another kind of rig, and otherwise marks it as `kind`'s.
    pub fn claim_for_rig(&self, kind: RigKind) -> anyhow::Result<()> {
        check_rig_kind(&self.directory, kind)?;
        let marker_path = self.directory.join(MARKER_FILE);
        if marker_path.exists() {
            return Ok(());
        }
        let bytes = serde_json::to_vec(&RigMarker { format: MARKER_FORMAT, kind })?;
        // A full disk must not keep the robot from homing. The kind is then inferred at each start.
        if let Err(error) = files::write_atomically(&marker_path, &bytes, WORLD_READABLE_MODE) {
            tracing::warn!("{} cannot be written: {error}", marker_path.display());
        }
        Ok(())
    }
}

/// Fails if `directory` holds the state of another kind of rig than `kind`.
pub fn check_rig_kind(directory: &Path, kind: RigKind) -> anyhow::Result<()> {
    match read_rig_kind(directory)? {
        Some(owner) if owner != kind => bail!(
            "state directory {} belongs to {owner}, and this is {kind}, which would overwrite its \
             retreat path and add to its history; give another --state-dir, or move that directory away",
            directory.display()
        ),
        _ => Ok(()),
    }
}

/// The kind of rig whose state `directory` holds, if it holds any.
pub fn read_rig_kind(directory: &Path) -> anyhow::Result<Option<RigKind>> {
    let path = directory.join(MARKER_FILE);
    let describe =
        || format!("{} cannot be read; delete it, and the rig's kind is inferred", path.display());
    let marker: RigMarker = match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(infer_rig_kind(directory)),
        bytes => serde_json::from_slice(&bytes.with_context(describe)?).with_context(describe)?,
    };
    ensure!(
        marker.format == MARKER_FORMAT,
        "{}: format {} needs a newer pickd",
        path.display(),
        marker.format
    );
    Ok(Some(marker.kind))
}

/// For a directory with no marker. Any trace of a real rig decides, and so does state of unknown origin.
fn infer_rig_kind(directory: &Path) -> Option<RigKind> {
    let calibration = CalibrationFile::in_directory(directory).load().unwrap_or_default();
    if !calibration.simulated && calibration != Calibration::default() {
        return Some(RigKind::Real);
    }
    let recordings = retention::list_recordings(&retention::get_recording_directory(directory));
    let recorded_kind = recordings.iter().filter_map(|(_, path)| read_recorded_kind(path)).max();
    let has_attempts = || {
        let summary =
            History::open_read_only(directory).and_then(|history| history.summarize(None));
        summary.is_ok_and(|summary| summary.totals.attempts > 0)
    };
    recorded_kind.or_else(|| {
        (directory.join(RETREAT_PATH_FILE).exists() || has_attempts()).then_some(RigKind::Real)
    })
}

/// A real rig never runs with simulated measurements, and `pickd --sim` always does.
fn read_recorded_kind(recording: &Path) -> Option<RigKind> {
    let (header, _) = RecordingReader::open(recording).ok()?;
    let calibration = Calibration::from_json(&header.calibration_json).ok()?;
    let settings = Settings::parse(&header.settings_toml).unwrap_or_default();
    let has_simulated_measurements = calibration.clone().reject_simulated() != calibration;
    Some(if !has_simulated_measurements {
        RigKind::from_settings(&settings)
    } else if settings.camera.socket.is_some() {
        RigKind::Emulated
    } else {
        RigKind::Simulated
    })
}
