//! `pickctl history`, on generated databases.

use std::time::Instant;

use pickd::record::history::{History, get_database_path};
use rusqlite::Connection;

use crate::support::*;

/// `?1` attempts of class `?2` and 8 s each, 2,000 a day from 2027-01-01. Every tenth fails, with one of
/// seven causes.
const INSERT_ATTEMPTS: &str = "
    WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers LIMIT ?1)
    INSERT INTO attempts (id, began, day, x_mm, y_mm, z_mm, width_mm, class, outcome, cause, seconds, steps)
    SELECT NULL, 1798761600 + n * 43.2, date('2027-01-01', (n / 2000) || ' days'), 570, -40, 450, 70, ?2,
        iif(n % 10, 'picked', 'failed'), iif(n % 10, '', 'cause ' || (n % 70)), 8.0, '{\"transit\":8.0}'
    FROM numbers";

fn create_history(directory: &SerialTestDirectory, attempt_count: u32, class: &str) -> Connection {
    History::open_or_create(directory.path()).unwrap();
    let database = Connection::open(get_database_path(directory.path())).unwrap();
    database.execute(INSERT_ATTEMPTS, (attempt_count, class)).unwrap();
    database
}

#[test]
fn totals_follow_the_attempts_before_and_after_manual_edits() {
    let directory = SerialTestDirectory::acquire();
    let state = directory.path();
    let attempt_count = if is_full_sweep() { 1_000_000 } else { 5000 };
    let database = create_history(&directory, attempt_count, "ripe");
    let started_at = Instant::now();
    let summary = run_pickctl_json(&[&"history", &"--state-dir", &state]);
    println!("a summary of {attempt_count} attempts took {:?}", started_at.elapsed());
    assert_eq!(get_f64(&summary, "attempts"), f64::from(attempt_count));
    assert_eq!(get_f64(&summary, "success_rate"), 0.9);
    assert_eq!(get_f64(&summary, "picked_per_hour"), 405.0);
    assert_eq!(summary["causes"].as_array().unwrap().len(), 7);

    let edits = "DELETE FROM attempts WHERE day > '2027-01-02';
                 UPDATE attempts SET outcome = 'picked', cause = '' WHERE day = '2027-01-02'";
    database.execute_batch(edits).unwrap();
    let summary =
        run_pickctl_json(&[&"history", &"--state-dir", &state, &"--since", &"2027-01-02"]);
    assert_eq!(get_f64(&summary, "attempts"), 2000.0);
    assert_eq!(get_f64(&summary, "picked"), 2000.0);
    assert_eq!(summary["causes"], serde_json::json!([]));
    let csv = run_pickctl(&[&"history", &"--state-dir", &state, &"--csv"]);
    assert_eq!(csv.lines().nth(1), Some("2027-01-01,2000,1800,200,0,16000,0.9,405"));
    assert_fails_with(
        PICKCTL,
        &[&"history", &"--state-dir", &state, &"--since", &"2027-02-30"],
        &["2027-02-30", "not a date"],
    );
}

#[test]
fn class_name_that_is_a_spreadsheet_formula_is_escaped_only_in_csv() {
    let directory = SerialTestDirectory::acquire();
    create_history(&directory, 1, "=1+1");
    let csv = run_pickctl(&[&"history", &"--state-dir", &directory.path(), &"--list", &"--csv"]);
    let expected_prefix = "1,2027-01-01T00:00:00Z,570,-40,450,70,'=1+1,failed,cause 0,8,";
    assert!(csv.lines().nth(1).unwrap().starts_with(expected_prefix), "{csv}");
    let attempt = run_pickctl_json(&[&"history", &"--state-dir", &directory.path(), &"--list"]);
    assert_eq!(attempt["class"], "=1+1");
}

#[test]
fn missing_history_is_reported_with_a_remedy() {
    let directory = SerialTestDirectory::acquire();
    let expected = ["history.sqlite", "start pickd once"];
    assert_fails_with(PICKCTL, &[&"history", &"--state-dir", &directory.path()], &expected);
}

#[test]
fn history_of_a_newer_format_is_rejected_for_reading_and_writing() {
    let directory = SerialTestDirectory::acquire();
    create_history(&directory, 1, "ripe").execute_batch("PRAGMA user_version = 3").unwrap();
    let expected = ["format 3 needs a newer pickd"];
    assert_fails_with(PICKCTL, &[&"history", &"--state-dir", &directory.path()], &expected);
    assert!(History::open_or_create(directory.path()).is_err());
}
