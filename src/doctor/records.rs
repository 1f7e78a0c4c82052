//! The checks of the state directory's contents.

use std::path::Path;

use control::status::{DeviceHealth, Status};
use settings::Settings;

use super::check::Diagnosis;
use crate::record::flight::retention::{get_recording_directory, list_recordings};
use crate::record::history::{self, History};
use crate::record::state_directory::{RigKind, check_rig_kind};

/// Reads every page and every row of the history database.
pub(super) fn check_history(state_directory: &Path) -> anyhow::Result<Diagnosis> {
    let path = history::get_database_path(state_directory);
    if !path.exists() {
        if list_recordings(&get_recording_directory(state_directory)).is_empty() {
            return Ok(Diagnosis::ok("not created yet"));
        }
        return Ok(Diagnosis::warning(format!(
            "{} is missing although there are recordings; restore a backup, or pickd starts a new one",
            path.display()
        )));
    }
    let database = History::open_read_only(state_directory)?;
    database.check_integrity()?;
    database.visit_attempts(None, |_| Ok(()))?;
    let attempt_count = database.summarize(None)?.totals.attempts;
    if let Some(corrupt_path) = history::list_quarantined_databases(state_directory).first() {
        return Ok(Diagnosis::warning(format!(
            "{} is an earlier, corrupt history; recover its rows with `sqlite3 FILE .recover`, then \
             move it away",
            corrupt_path.display()
        )));
    }
    Ok(Diagnosis::ok(format!("{} is intact, with {attempt_count} attempts", path.display())))
}

/// Converts the health that a running daemon reports for its recorder and history.
pub(super) fn check_daemon_records(status: &Status) -> Diagnosis {
    let health = status.records.as_ref().unwrap_or(&DeviceHealth::Ok);
    let detail = format!("{health} (reported by the daemon)");
    match health {
        DeviceHealth::Ok => Diagnosis::ok(detail),
        _ => Diagnosis::warning(detail),
    }
}

/// Checks that a daemon with `settings` would accept `state_directory`.
pub(super) fn check_state_directory(state_directory: &Path, settings: &Settings) -> Diagnosis {
    let kind = RigKind::from_settings(settings);
    match check_rig_kind(state_directory, kind) {
        Ok(()) => Diagnosis::ok(format!("{kind} may use {}", state_directory.display())),
        Err(error) => Diagnosis::from_error(error),
    }
}
