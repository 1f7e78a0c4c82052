//! Detects a damaged history, names the remedy, and quarantines a corrupt database.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use rusqlite::{ErrorCode, ffi};

use super::History;

const QUARANTINE_PREFIX: &str = "history-corrupt-";
const QUARANTINE_SUFFIX: &str = ".sqlite";

/// Rows of `attempts` that cannot be decoded. The other rows are unaffected.
#[derive(Debug, thiserror::Error)]
#[error(
    "{path}: {count} row(s) of the table attempts cannot be read, the first with id {first_id} \
     ({first_cause}); correct or delete each, as in \
     `sqlite3 {path} 'DELETE FROM attempts WHERE id = {first_id}'`"
)]
pub struct InvalidRows {
    pub(super) path: PathBuf,
    pub(super) count: usize,
    pub(super) first_id: i64,
    pub(super) first_cause: String,
}

/// Whether SQLite reports that the file is malformed, or is no database.
pub(super) fn is_corruption(error: &anyhow::Error) -> bool {
    matches!(
        error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
    )
}

/// Adds the file's path and a remedy to an error of SQLite's. Other errors pass unchanged.
pub(super) fn add_remedy(error: anyhow::Error, path: &Path) -> anyhow::Error {
    let outermost = error.chain().next().and_then(|cause| cause.downcast_ref::<rusqlite::Error>());
    let Some(sqlite_error) = outermost else { return error };
    let path = path.display();
    let message = match sqlite_error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            format!("{path} is locked; close the program that has it open")
        }
        Some(
            ErrorCode::DiskFull
            | ErrorCode::SystemIoFailure
            | ErrorCode::CannotOpen
            | ErrorCode::ReadOnly
            | ErrorCode::PermissionDenied,
        ) => format!(
            "{path} cannot be accessed; check the free space, and the permissions of the file and its directory"
        ),
        _ => format!(
            "{path} is corrupt; restore a backup, or move it away and salvage its rows with \
             `sqlite3 FILE .recover`, and pickd starts a new one"
        ),
    };
    error.context(message)
}

/// Renames the database and its side files, and returns the database's new path.
pub(super) fn quarantine_database(state_directory: &Path) -> anyhow::Result<PathBuf> {
    let path = super::get_database_path(state_directory);
    ensure!(path.is_file(), "{} is not a regular file; remove it", path.display());
    let destination = (1..)
        .map(|index| state_directory.join(format!("{QUARANTINE_PREFIX}{index}{QUARANTINE_SUFFIX}")))
        .find(|candidate| !candidate.exists())
        .expect("the range is unbounded");
    for extension in ["sqlite-wal", "sqlite-shm", "sqlite"] {
        match std::fs::rename(path.with_extension(extension), destination.with_extension(extension))
        {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            renamed => renamed.with_context(|| {
                format!("{} is corrupt and cannot be renamed; move it away", path.display())
            })?,
        }
    }
    Ok(destination)
}

/// The corrupt databases that the daemon has quarantined in `state_directory`.
pub fn list_quarantined_databases(state_directory: &Path) -> Vec<PathBuf> {
    let entries = state_directory.read_dir().into_iter().flatten().flatten();
    let quarantined = entries.filter(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        name.starts_with(QUARANTINE_PREFIX) && name.ends_with(QUARANTINE_SUFFIX)
    });
    quarantined.map(|entry| entry.path()).collect()
}

impl History {
    /// Checks the structure of every page.
    pub fn check_integrity(&self) -> anyhow::Result<()> {
        self.run_with_remedy(|| {
            let check_result: String =
                self.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
            if check_result == "ok" {
                return Ok(());
            }
            let code = ffi::Error::new(ffi::SQLITE_CORRUPT);
            Err(rusqlite::Error::SqliteFailure(code, Some(check_result.replace('\n', " "))).into())
        })
    }

    pub(super) fn run_with_remedy<T>(
        &self,
        operation: impl FnOnce() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        operation().map_err(|error| add_remedy(error, &self.path))
    }
}
