//! A removed, replaced or corrupt history is reported, and no attempt is lost silently.

use std::fs;
use std::path::PathBuf;

use pickd::record::history::{History, get_database_path};

use crate::support::*;

const INSERT_ATTEMPT: &str = "INSERT INTO attempts
    (id, began, day, x_mm, y_mm, z_mm, width_mm, class, outcome, cause, seconds, steps) VALUES
    (?1, 1798761600 + ?1, '2027-01-01', 570, -40, 450, 70, 'ripe', 'picked', '', 8.0, ?2)";
const GARBAGE: &str = "this file is no SQLite database, and it is long enough to hold a header";
const PAGE_BYTES: usize = 4096;

/// Creates a history in `subdirectory` with one row for each value of the column `steps`, and returns
/// its path.
fn create_history(
    directory: &SerialTestDirectory,
    subdirectory: &str,
    steps_values: &[&str],
) -> PathBuf {
    let state_directory = directory.join(subdirectory);
    fs::create_dir_all(&state_directory).unwrap();
    fs::write(state_directory.join("rig.json"), r#"{"format":1,"kind":"simulated"}"#).unwrap();
    History::open_or_create(&state_directory).unwrap();
    let path = get_database_path(&state_directory);
    let database = rusqlite::Connection::open(&path).unwrap();
    for (id, steps) in (1..).zip(steps_values) {
        database.execute(INSERT_ATTEMPT, (id, steps)).unwrap();
    }
    path
}

#[track_caller]
fn wait_for_records_message(daemon: &Daemon, expected_substring: &str) {
    wait_until(|| daemon.query_status().records.unwrap().to_string().contains(expected_substring));
}

fn run_one_attempt(daemon: &Daemon) {
    daemon.send_request("start");
    daemon.wait_for_status(|status| status.attempt_count > 0);
    daemon.send_request("pause");
}

fn count_attempts(directory: &SerialTestDirectory) -> f64 {
    get_f64(&run_pickctl_json(&[&"history", &"--state-dir", &directory.join("state")]), "attempts")
}

/// Asserts the status of the `history` check of `pickctl doctor`, and returns its line.
#[track_caller]
fn assert_doctor_status(directory: &SerialTestDirectory, expected_status: &str) -> String {
    let state = directory.join("state");
    let socket = directory.join("socket");
    let output = run_program(PICKCTL, &[&"doctor", &"--state-dir", &state, &"--socket", &socket]);
    let report = decode_stdout(&output);
    let line = report.lines().find(|line| line.split_whitespace().nth(1) == Some("history"));
    let line = line.expect("the doctor's report has no history check");
    assert!(line.starts_with(expected_status), "{line}");
    line.to_owned()
}

#[test]
fn removed_history_is_reported_and_later_attempts_are_stored() {
    let directory = SerialTestDirectory::acquire();
    let history_path = create_history(&directory, "state", &["{}"]);
    let daemon = Daemon::start_simulated(&directory, ONE_FRUIT);
    fs::remove_file(history_path).unwrap();
    run_one_attempt(&daemon);
    wait_for_records_message(&daemon, "was removed");
    daemon.terminate();
    assert_eq!(count_attempts(&directory), 1.0);
}

#[test]
fn history_overwritten_by_a_backup_is_reported_and_then_extended() {
    let directory = SerialTestDirectory::acquire();
    let history_path = create_history(&directory, "state", &["{}", "{}", "{}"]);
    let backup_path = create_history(&directory, "backup", &["{}"]);
    let daemon = Daemon::start_simulated(&directory, ONE_FRUIT);
    fs::copy(backup_path, history_path).unwrap();
    wait_for_records_message(&daemon, "was replaced");
    run_one_attempt(&daemon);
    daemon.terminate();
    assert_eq!(count_attempts(&directory), 2.0);
    assert_doctor_status(&directory, "ok");
}

#[test]
fn corrupt_history_is_reported_with_a_remedy_and_kept_when_a_new_one_is_created() {
    let directory = SerialTestDirectory::acquire();
    fs::write(create_history(&directory, "state", &[]), GARBAGE).unwrap();
    let state = directory.join("state");
    assert_fails_with(PICKCTL, &[&"history", &"--state-dir", &state], &["is corrupt", ".recover"]);
    assert_doctor_status(&directory, "failed");

    let daemon = Daemon::start_simulated(&directory, ONE_FRUIT);
    wait_for_records_message(&daemon, "history-corrupt-1.sqlite");
    daemon.terminate();
    assert_eq!(directory.read_file("state/history-corrupt-1.sqlite"), GARBAGE);
    assert_eq!(count_attempts(&directory), 0.0);
    assert_doctor_status(&directory, "warning");
}

#[test]
fn doctor_finds_a_corrupt_page_that_the_summary_does_not_read() {
    let directory = SerialTestDirectory::acquire();
    let history_path = create_history(&directory, "state", &["{}"]);
    let mut bytes = fs::read(&history_path).unwrap();
    bytes[PAGE_BYTES..2 * PAGE_BYTES].fill(0xff);
    fs::write(&history_path, bytes).unwrap();
    assert_contains(&assert_doctor_status(&directory, "failed"), ".recover");
}

#[test]
fn corrupt_row_is_reported_with_a_remedy_and_the_other_rows_are_listed() {
    let directory = SerialTestDirectory::acquire();
    create_history(&directory, "state", &["{}", "not JSON", "{}"]);
    let state = directory.join("state");
    let output = run_program(PICKCTL, &[&"history", &"--list", &"--state-dir", &state]);
    assert_eq!(decode_stdout(&output).lines().count(), 2);
    assert_eq!(output.status.code(), Some(1));
    assert_contains(&decode_stderr(&output), "DELETE FROM attempts WHERE id = 2");
    assert_doctor_status(&directory, "failed");
    wait_for_records_message(&Daemon::start_simulated(&directory, ONE_FRUIT), "WHERE id = 2");
}
