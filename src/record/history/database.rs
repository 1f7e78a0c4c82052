//! Opens the history's database, and writes its rows.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use rusqlite::{Connection, OpenFlags, OptionalExtension, named_params, params};

use super::attempt_tracker::{AttemptRecord, FixedReason, StoredOutcome};
use super::integrity::add_remedy;
use super::schema::{FORMAT_VERSION, upgrade_schema};
use super::thumbnail::Thumbnail;

const BUSY_TIMEOUT: Duration = Duration::from_secs(1);
/// Only this many of the newest attempts keep their thumbnails.
const MAX_THUMBNAIL_COUNT: i64 = 200;
/// The reason of an attempt that was still open when the daemon started.
pub(super) const DAEMON_EXITED: FixedReason =
    FixedReason { code: "daemon_exited", message: "pickd exited during the attempt" };

/// Returns the path of the history in `state_directory`.
pub fn get_database_path(state_directory: &Path) -> PathBuf {
    state_directory.join("history.sqlite")
}

/// Identifies a row across databases, in which the id alone may recur.
#[derive(Clone, Copy)]
pub(super) struct RowIdentity {
    id: i64,
    start_unix_s: f64,
}

/// A connection to the history's database.
pub struct History {
    pub(super) connection: Connection,
    pub(super) path: PathBuf,
    /// A read-only connection does not migrate the database, so this may be an old format.
    pub(super) format: u32,
}

impl History {
    /// Opens the history in `state_directory` for queries.
    pub fn open_read_only(state_directory: &Path) -> anyhow::Result<Self> {
        let path = get_database_path(state_directory);
        path.metadata().with_context(|| {
            format!("{}: start pickd once, or give its --state-dir", path.display())
        })?;
        let history = Self::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        ensure!(
            history.format > 0,
            "{} is empty; restore a backup, or start pickd to begin a new history",
            path.display()
        );
        Ok(history)
    }

    /// Opens the history in `state_directory` for writing. Creates or migrates it if necessary.
    pub fn open_or_create(state_directory: &Path) -> anyhow::Result<Self> {
        let path = get_database_path(state_directory);
        // SQLite would create the file without group write permission, which a reader needs for the
        // write-ahead log.
        _ = std::fs::File::create_new(&path);
        let history = Self::open_with_flags(&path, OpenFlags::default())?;
        history.run_with_remedy(|| {
            let connection = &history.connection;
            connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
            Ok(upgrade_schema(connection, history.format)?)
        })?;
        Ok(Self { format: FORMAT_VERSION, ..history })
    }

    fn open_with_flags(path: &Path, flags: OpenFlags) -> anyhow::Result<Self> {
        let open = || -> rusqlite::Result<Self> {
            let connection = Connection::open_with_flags(path, flags)?;
            if flags.contains(OpenFlags::SQLITE_OPEN_READ_WRITE) {
                connection.busy_timeout(BUSY_TIMEOUT)?;
            }
            let format = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
            Ok(Self { connection, path: path.to_owned(), format })
        };
        let history = open().map_err(|error| add_remedy(error.into(), path))?;
        ensure!(
            history.format <= FORMAT_VERSION,
            "{}: format {} needs a newer pickd",
            path.display(),
            history.format
        );
        Ok(history)
    }

    pub(super) fn find_newest_row(&self) -> rusqlite::Result<Option<RowIdentity>> {
        let sql = "SELECT id, began FROM attempts ORDER BY id DESC LIMIT 1";
        let decode_row =
            |row: &rusqlite::Row| Ok(RowIdentity { id: row.get(0)?, start_unix_s: row.get(1)? });
        self.connection.query_row(sql, [], decode_row).optional()
    }

    pub(super) fn contains_row(&self, identity: RowIdentity) -> rusqlite::Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM attempts WHERE id = ?1 AND began = ?2)";
        self.connection
            .query_row(sql, params![identity.id, identity.start_unix_s], |row| row.get(0))
    }

    /// Marks the newest attempt as interrupted, if an earlier daemon left it open.
    pub(super) fn close_abandoned_attempt(&self) -> rusqlite::Result<()> {
        self.replace_newest_outcome(StoredOutcome::Open, StoredOutcome::Interrupted, DAEMON_EXITED)
    }

    /// Marks the newest attempt as picked, if it was interrupted.
    pub(super) fn mark_late_delivery(&self) -> rusqlite::Result<()> {
        let no_reason = FixedReason { code: "", message: "" };
        self.replace_newest_outcome(StoredOutcome::Interrupted, StoredOutcome::Picked, no_reason)
    }

    fn replace_newest_outcome(
        &self,
        old_outcome: StoredOutcome,
        new_outcome: StoredOutcome,
        reason: FixedReason,
    ) -> rusqlite::Result<()> {
        self.connection.execute(
            "UPDATE attempts SET outcome = ?2, reason_code = ?3, cause = ?4
             WHERE id = (SELECT max(id) FROM attempts) AND outcome = ?1",
            [old_outcome.as_str(), new_outcome.as_str(), reason.code, reason.message],
        )?;
        Ok(())
    }

    /// Updates the row `row_id`, or inserts a row if that is `None`. Returns the row's id.
    pub(super) fn upsert_attempt(
        &self,
        row_id: Option<i64>,
        record: &AttemptRecord,
    ) -> anyhow::Result<i64> {
        let [x_mm, y_mm, z_mm] = record.attempt.position_mm;
        self.connection.execute(
            "INSERT INTO attempts
                 (id, began, day, x_mm, y_mm, z_mm, width_mm, outcome, reason_code, cause, seconds, steps)
             VALUES (:id, :began, date(:began, 'unixepoch', 'localtime'), :x_mm, :y_mm, :z_mm, :width_mm,
                 :outcome, :reason_code, :cause, :seconds, :steps)
             ON CONFLICT DO UPDATE SET
                 outcome = :outcome, reason_code = :reason_code, cause = :cause, seconds = :seconds,
                 steps = :steps",
            named_params! {
                ":id": row_id,
                ":began": record.start_unix_s,
                ":x_mm": x_mm,
                ":y_mm": y_mm,
                ":z_mm": z_mm,
                ":width_mm": record.attempt.width_mm,
                ":outcome": record.outcome.as_str(),
                ":reason_code": record.reason.code,
                ":cause": record.reason.message,
                ":seconds": record.step_durations_s.values().sum::<f64>(),
                ":steps": serde_json::to_string(&record.step_durations_s)?,
            },
        )?;
        Ok(row_id.unwrap_or(self.connection.last_insert_rowid()))
    }

    /// Stores the image and the class of the attempt `row_id`, and deletes the oldest thumbnails.
    pub(super) fn store_thumbnail(
        &self,
        row_id: i64,
        thumbnail: &Thumbnail,
    ) -> rusqlite::Result<()> {
        let transaction = self.connection.unchecked_transaction()?;
        transaction.execute(
            "UPDATE attempts SET class = ?2 WHERE id = ?1",
            params![row_id, thumbnail.class_name],
        )?;
        transaction.execute(
            "INSERT OR REPLACE INTO thumbnails VALUES (?1, ?2)",
            params![row_id, thumbnail.jpeg],
        )?;
        transaction.execute(
            "DELETE FROM thumbnails WHERE attempt <= ?1",
            [row_id - MAX_THUMBNAIL_COUNT],
        )?;
        transaction.commit()
    }

    /// Returns the JPEG of the fruit of the attempt `row_id`, if that attempt has one.
    pub fn read_thumbnail(&self, row_id: i64) -> rusqlite::Result<Option<Vec<u8>>> {
        let sql = "SELECT jpeg FROM thumbnails WHERE attempt = ?1";
        self.connection.query_row(sql, [row_id], |row| row.get(0)).optional()
    }
}
