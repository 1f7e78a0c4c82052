//! Shares the calibrations of simulated rigs between processes, so that a test suite computes each once.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use calibration::Calibration;
use geometry::Mount;

/// Names the cache's directory. If it is unset, nothing is read or written.
const DIRECTORY_VARIABLE: &str = "PICKD_SIM_CALIBRATION_CACHE";

/// The calibration that this build of this executable has stored for a rig, or else the result of
/// `calibrate`. An unusable cache only costs time.
pub fn get_or_calibrate(
    mount: Mount,
    rig_seed: u64,
    calibrate: impl FnOnce() -> anyhow::Result<Calibration>,
) -> anyhow::Result<Calibration> {
    let Some(path) = get_entry_path(mount, rig_seed) else { return calibrate() };
    // TOML, because its parser restores each float exactly.
    let stored = std::fs::read_to_string(&path).ok().and_then(|text| toml::from_str(&text).ok());
    if let Some(calibration) = stored {
        return Ok(calibration);
    }
    let calibration = calibrate()?;
    _ = files::write_atomically(
        &path,
        toml::to_string(&calibration)?.as_bytes(),
        files::WORLD_READABLE_MODE,
    );
    Ok(calibration)
}

fn get_entry_path(mount: Mount, rig_seed: u64) -> Option<PathBuf> {
    let directory = PathBuf::from(std::env::var_os(DIRECTORY_VARIABLE)?);
    std::fs::create_dir_all(&directory).ok()?;
    let executable = std::fs::metadata("/proc/self/exe").ok()?;
    let mut hasher = DefaultHasher::new();
    (executable.modified().ok()?, executable.len()).hash(&mut hasher);
    Some(directory.join(format!("{:016x}-{mount:?}-{rig_seed}.toml", hasher.finish())))
}
