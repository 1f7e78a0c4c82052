//! Updates the history from a writer thread.
//!
//! The database is opened for each update and closed again. A connection that stayed open would keep
//! writing to a file that has been removed, and would corrupt one that has been overwritten.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use serde::Serialize;
use tokio::sync::watch;

use super::attempt_tracker::{AttemptRecord, AttemptTracker, HistoryUpdate, StoredOutcome};
use super::database::RowIdentity;
use super::integrity::{InvalidRows, is_corruption, quarantine_database};
use super::thumbnail::create_thumbnail;
use super::{AttemptRow, History, Totals, get_database_path};
use crate::record::frame_cache::FrameCache;
use crate::record::{StorageHealth, get_unix_time};
use crate::runtime::{LoopIteration, LoopObserver};

/// The database is updated at least this often, to retry a failed write and to notice a new day.
const REFRESH_PERIOD: Duration = Duration::from_secs(5);
/// The file is checked this often for a modification by another program.
const POLL_PERIOD: Duration = Duration::from_secs(1);
/// While writes fail, up to this many attempts are kept in memory: several days of picking.
const MAX_PENDING_COUNT: usize = 50_000;
const RECENT_ATTEMPT_COUNT: u32 = 12;

/// The part of the history that the dashboard shows.
#[derive(Clone, Default, Serialize)]
pub struct RecentHistory {
    /// The totals of the current local day.
    pub today: Totals,
    /// The last attempts, newest first.
    pub recent: Vec<AttemptRow>,
}

/// The [`LoopObserver`] of the history.
pub struct HistoryObserver {
    tracker: AttemptTracker,
    update_sender: mpsc::Sender<HistoryUpdate>,
}

impl HistoryObserver {
    /// Starts the writer thread, which exits once the observer is dropped.
    pub fn start(
        state_directory: &Path,
        frame_cache: FrameCache,
        health: StorageHealth,
    ) -> anyhow::Result<(Self, watch::Receiver<RecentHistory>, JoinHandle<()>)> {
        let (update_sender, update_receiver) = mpsc::channel();
        let (recent_sender, recent_receiver) = watch::channel(RecentHistory::default());
        let writer = HistoryWriter {
            state_directory: state_directory.to_owned(),
            frame_cache,
            recent_sender,
            database: DatabaseState::default(),
            data_loss: None,
            pending_records: BTreeMap::new(),
            has_pending_delivery: false,
        };
        let thread = std::thread::Builder::new()
            .name("history".into())
            .spawn(move || writer.run(&update_receiver, &health))?;
        Ok((Self { tracker: AttemptTracker::default(), update_sender }, recent_receiver, thread))
    }
}

impl LoopObserver for HistoryObserver {
    fn on_iteration(&mut self, iteration: &LoopIteration) {
        let get_unix_time_s = || get_unix_time().as_secs_f64();
        if iteration.previous_status.is_some()
            && let Some(update) =
                self.tracker.process_status(iteration.timestamp, iteration.status, get_unix_time_s)
        {
            _ = self.update_sender.send(update);
        }
    }
}

#[derive(Clone, Copy)]
struct StoredAttempt {
    attempt_number: usize,
    row_id: i64,
    has_thumbnail: bool,
}

/// What the writer knows about the current database file. It is reset when the file is replaced.
#[derive(Default)]
struct DatabaseState {
    /// The file has passed its integrity check.
    is_verified: bool,
    /// The newest row after the last update.
    newest_row: Option<RowIdentity>,
    last_stored: Option<StoredAttempt>,
}

struct HistoryWriter {
    state_directory: PathBuf,
    frame_cache: FrameCache,
    recent_sender: watch::Sender<RecentHistory>,
    database: DatabaseState,
    /// Why attempts are missing from the history. It stays in the status until a restart.
    data_loss: Option<String>,
    /// The records that are not stored yet, by attempt number.
    pending_records: BTreeMap<usize, Box<AttemptRecord>>,
    has_pending_delivery: bool,
}

impl HistoryWriter {
    fn run(mut self, updates: &Receiver<HistoryUpdate>, health: &StorageHealth) {
        loop {
            health.set_problem("history", self.update_history());
            if self.wait_for_work(updates).is_err() {
                break;
            }
        }
        if !self.pending_records.is_empty() {
            self.update_history();
        }
        for record in self.pending_records.values() {
            tracing::error!(
                "history: not stored: {}, begun at Unix time {:.0}, fruit at {:?} mm",
                record.attempt,
                record.start_unix_s,
                record.attempt.position_mm
            );
        }
    }

    /// Returns on an update, on a modification of the file, or after [`REFRESH_PERIOD`]. Fails once the
    /// observer has been dropped.
    fn wait_for_work(&mut self, updates: &Receiver<HistoryUpdate>) -> Result<(), RecvTimeoutError> {
        let started_at = Instant::now();
        let modified_at = self.read_modification_time();
        while started_at.elapsed() < REFRESH_PERIOD && self.read_modification_time() == modified_at
        {
            let first_update = match updates.recv_timeout(POLL_PERIOD) {
                Err(RecvTimeoutError::Timeout) => continue,
                result => result?,
            };
            for update in std::iter::once(first_update).chain(updates.try_iter()) {
                self.enqueue_update(update);
            }
            break;
        }
        Ok(())
    }

    fn read_modification_time(&self) -> Option<SystemTime> {
        get_database_path(&self.state_directory).metadata().ok()?.modified().ok()
    }

    fn enqueue_update(&mut self, update: HistoryUpdate) {
        match update {
            HistoryUpdate::Attempt(record) if self.pending_records.len() < MAX_PENDING_COUNT => {
                self.pending_records.insert(record.attempt.number, record);
            }
            HistoryUpdate::Attempt(_) => self.report_data_loss(&format!(
                "more than {MAX_PENDING_COUNT} attempts waited for the disk, and the later ones were dropped"
            )),
            HistoryUpdate::LateDelivery => self.has_pending_delivery = true,
        }
    }

    /// Stores the pending updates, and returns the message for the status if there is a problem.
    fn update_history(&mut self) -> Option<String> {
        let mut result = self.open_and_store();
        if result.as_ref().is_err_and(is_corruption) {
            result = self.replace_corrupt_database().and_then(|()| self.open_and_store());
        }
        let current_problem = match result {
            Ok(invalid_rows) => invalid_rows.map(|rows| rows.to_string()),
            Err(error) => Some(format!(
                "{error:#}; picking goes on, with {} attempts waiting in memory",
                self.pending_records.len()
            )),
        };
        let problems: Vec<String> =
            current_problem.into_iter().chain(self.data_loss.clone()).collect();
        (!problems.is_empty()).then(|| problems.join("; "))
    }

    fn report_data_loss(&mut self, description: &str) {
        self.data_loss = Some(format!("{description}; restart pickd to clear this message"));
    }

    fn report_missing_rows(&mut self, cause: &str) {
        self.report_data_loss(&format!(
            "{} was {cause}; new attempts are stored, and earlier ones need a backup",
            get_database_path(&self.state_directory).display()
        ));
        self.database = DatabaseState::default();
    }

    fn replace_corrupt_database(&mut self) -> anyhow::Result<()> {
        let destination = quarantine_database(&self.state_directory)?;
        self.report_data_loss(&format!(
            "the database was corrupt, so it was moved to {} and a new one was started; salvage the \
             earlier attempts with `sqlite3 FILE .recover`, or restore a backup",
            destination.display()
        ));
        self.database = DatabaseState::default();
        Ok(())
    }

    fn open_and_store(&mut self) -> anyhow::Result<Option<InvalidRows>> {
        let path = get_database_path(&self.state_directory);
        if self.database.is_verified && !path.metadata().is_ok_and(|metadata| metadata.len() > 0) {
            self.report_missing_rows("removed or emptied, and a new one was started");
            files::create_directory(&self.state_directory)?;
        }
        let history = History::open_or_create(&self.state_directory)?;
        history.run_with_remedy(|| {
            if let Some(newest_row) = self.database.newest_row
                && !history.contains_row(newest_row)?
            {
                self.report_missing_rows("replaced, or its newest attempt was deleted");
            }
            if !self.database.is_verified {
                history.check_integrity()?;
                history.close_abandoned_attempt()?;
                self.database.is_verified = true;
            }
            self.store_pending_updates(&history)?;
            self.database.newest_row = history.find_newest_row()?;
            self.publish_recent_history(&history)
        })
    }

    fn store_pending_updates(&mut self, history: &History) -> anyhow::Result<()> {
        if self.has_pending_delivery {
            history.mark_late_delivery()?;
            self.has_pending_delivery = false;
        }
        // A record leaves the queue only after it has been stored.
        while let Some(entry) = self.pending_records.first_entry() {
            let attempt_number = *entry.key();
            let existing =
                self.database.last_stored.filter(|stored| stored.attempt_number == attempt_number);
            let row_id =
                history.upsert_attempt(existing.map(|stored| stored.row_id), entry.get())?;
            let record = entry.remove();
            let inserted = StoredAttempt { attempt_number, row_id, has_thumbnail: false };
            let stored = self.database.last_stored.insert(existing.unwrap_or(inserted));
            // The cached frames show the fruit of the current attempt only.
            let is_current =
                record.outcome == StoredOutcome::Open && self.pending_records.is_empty();
            if is_current
                && !stored.has_thumbnail
                && let Some(thumbnail) =
                    create_thumbnail(&self.frame_cache, record.attempt.position_mm)
            {
                history.store_thumbnail(row_id, &thumbnail)?;
                stored.has_thumbnail = true;
            }
        }
        Ok(())
    }

    /// Returns a description of the recent rows that cannot be decoded, if there are any.
    fn publish_recent_history(&self, history: &History) -> anyhow::Result<Option<InvalidRows>> {
        let today = history.summarize(Some(&history.get_local_date()?))?.totals;
        let (recent, invalid_rows) = history.read_recent_attempts(RECENT_ATTEMPT_COUNT)?;
        self.recent_sender.send_replace(RecentHistory { today, recent });
        Ok(invalid_rows)
    }
}
