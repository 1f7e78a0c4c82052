//! The harvest history: one row in SQLite for each pick attempt.

mod attempt_tracker;
mod database;
mod integrity;
mod report;
mod schema;
mod thumbnail;
mod writer;

pub use self::database::{History, get_database_path};
pub use self::integrity::list_quarantined_databases;
pub use self::report::{AttemptRow, CauseCount, DailyTotals, HistorySummary, Totals};
pub use self::writer::{HistoryObserver, RecentHistory};
