//! Files that earlier versions wrote must open with all their contents. `tests/fixtures/README.md`
//! says how each fixture was made.

use std::path::{Path, PathBuf};

use geometry::{Intrinsics, Joints};
use pickd::drivers::recorded_camera::RecordedCamera;
use pickd::drivers::retreat_path_file::{load_retreat_path, save_retreat_path};
use pickd::drivers::state_store::DirectoryStore;
use pickd::record::flight::read_entries;
use pickd::record::history::{History, get_database_path};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

const RETREAT_PATH_FILE: &str = "way-home.json";

fn get_fixture_path(name: &str) -> PathBuf {
    get_repository_path("tests/fixtures").join(name)
}

/// Creates a state directory that contains a copy of the fixture `name` at `relative_path`.
fn install_fixture(name: &str, relative_path: &str) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let destination = directory.path().join(relative_path);
    std::fs::create_dir_all(destination.parent().unwrap()).unwrap();
    std::fs::copy(get_fixture_path(name), destination).unwrap();
    directory
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Installs the retreat path fixture, after `edit` has changed its object `way_home`.
fn install_retreat_path(edit: impl FnOnce(&mut Value)) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let mut contents = read_json(&get_fixture_path("retreat-path-format-1.json"));
    edit(&mut contents["way_home"]);
    std::fs::write(directory.path().join(RETREAT_PATH_FILE), contents.to_string()).unwrap();
    directory
}

#[tokio::test]
async fn retreat_path_of_format_1_loads_whole_and_is_saved_with_the_same_keys() {
    let directory = install_retreat_path(|stored| stored["guessed"] = true.into());
    let store = DirectoryStore::open(directory.path()).unwrap();
    let retreat_path = load_retreat_path(&store).unwrap();
    assert_eq!(retreat_path.withdrawal.as_ref().unwrap().waypoints().len(), 87);
    assert_eq!(retreat_path.return_paths.len(), 2);
    assert_eq!(retreat_path.return_paths[0].waypoints().len(), 293);
    assert!(retreat_path.is_unverified);

    let path = directory.path().join(RETREAT_PATH_FILE);
    let original = read_json(&path);
    std::fs::remove_file(&path).unwrap();
    save_retreat_path(&store, &retreat_path).await.unwrap();
    assert_json_near(&read_json(&path), &original);
}

/// The JSON parser may round the last digit of a float.
fn assert_json_near(actual: &Value, expected: &Value) {
    match (actual, expected) {
        (Value::Number(actual), Value::Number(expected)) => {
            assert_near(actual.as_f64().unwrap(), expected.as_f64().unwrap(), 1e-9);
        }
        (Value::Array(actual), Value::Array(expected)) => {
            assert_eq!(actual.len(), expected.len());
            for (actual, expected) in actual.iter().zip(expected) {
                assert_json_near(actual, expected);
            }
        }
        (Value::Object(actual), Value::Object(expected)) => {
            assert_eq!(actual.len(), expected.len());
            for (key, expected) in expected {
                assert_json_near(&actual[key], expected);
            }
        }
        _ => assert_eq!(actual, expected),
    }
}

#[test]
fn retreat_path_without_the_withdrawal_key_is_refused() {
    let directory = install_retreat_path(|stored| {
        stored.as_object_mut().unwrap().remove("withdrawal");
    });
    let error = load_retreat_path(&DirectoryStore::open(directory.path()).unwrap()).unwrap_err();
    assert_contains(&format!("{error:#}"), "missing field `withdrawal`");
}

#[test]
fn recorded_camera_of_format_1_gives_its_intrinsics_pixels_and_joints() {
    let camera = RecordedCamera::open(&get_fixture_path("recorded-camera-format-1")).unwrap();
    let frames: Vec<_> = camera.read_frames().map(Result::unwrap).collect();
    assert_eq!(frames.len(), 2);
    let (frame, joints) = &frames[1];
    let expected_intrinsics = Intrinsics {
        width: 48,
        height: 32,
        focal_px: [41.5, 42.25],
        centre_px: [23.5, 16.75],
        baseline_mm: 63.5,
    };
    assert_eq!(frame.intrinsics, expected_intrinsics);
    assert_eq!(*joints, Some(Joints([5.5, -63.0, 70.0, 9.0, 50.0, 18.0])));
    assert_eq!(frame.get_color(10, 20), [50, 140, 150]);
    assert_near(frame.get_depth_mm(10, 20).unwrap().into(), 560.0, 0.01);
    assert!(frame.depth_mm[0].is_nan());
    assert_eq!(frame.depth_mm[1..3], [f32::NEG_INFINITY, f32::INFINITY]);
}

/// Checks every value that `pickctl history` of the released version printed for the fixture.
fn assert_history_matches_fixture(state_directory: &Path) {
    let list = run_pickctl(&[&"history", &"--state-dir", &state_directory, &"--list", &"--json"]);
    let mut rows: Vec<Value> = list.lines().map(|line| line.parse().unwrap()).collect();
    let reason_codes: Vec<Value> = rows
        .iter_mut()
        .map(|row| row.as_object_mut().unwrap().remove("reason_code").unwrap())
        .collect();
    assert_eq!(reason_codes, ["stalk_held", "", "operator_stop"]);
    let expected_list =
        std::fs::read_to_string(get_fixture_path("history-format-1.jsonl")).unwrap();
    let expected_rows: Vec<Value> =
        expected_list.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(rows, expected_rows);

    let summary = run_pickctl_json(&[&"history", &"--state-dir", &state_directory]);
    assert_eq!(summary["attempts"], 3);
    assert_eq!(summary["picked"], 1);
    assert_eq!(summary["working_s"], 125.985);
    let expected_causes = json!([
        { "reason_code": "operator_stop", "cause": "stopped by the operator", "attempts": 1 },
        { "reason_code": "stalk_held", "cause": "the stalk held", "attempts": 1 },
    ]);
    assert_eq!(summary["causes"], expected_causes);

    let history = History::open_read_only(state_directory).unwrap();
    let jpeg = history.read_thumbnail(1).unwrap().unwrap();
    assert_eq!(image::load_from_memory(&jpeg).unwrap().width(), 128);
}

fn open_database(state_directory: &Path) -> rusqlite::Connection {
    rusqlite::Connection::open(get_database_path(state_directory)).unwrap()
}

fn read_history_format(state_directory: &Path) -> u32 {
    open_database(state_directory)
        .pragma_query_value(None, "user_version", |row| row.get(0))
        .unwrap()
}

#[test]
fn history_of_format_1_is_read_whole_before_and_after_its_migration() {
    let directory = install_fixture("history-format-1.sqlite", "history.sqlite");
    assert_history_matches_fixture(directory.path());
    assert_eq!(read_history_format(directory.path()), 1);

    History::open_or_create(directory.path()).unwrap();
    assert_eq!(read_history_format(directory.path()), 2);
    assert_history_matches_fixture(directory.path());
}

#[test]
fn migrated_history_counts_a_reworded_message_under_the_same_reason() {
    let directory = install_fixture("history-format-1.sqlite", "history.sqlite");
    let history = History::open_or_create(directory.path()).unwrap();
    let sql =
        "UPDATE attempts SET outcome = 'failed', reason_code = 'stalk_held', cause = 'uncut stalk'
               WHERE id = 2";
    open_database(directory.path()).execute(sql, []).unwrap();
    let causes = history.summarize(None).unwrap().causes;
    assert_eq!(causes.len(), 2);
    assert_eq!(causes[0].reason_code, "stalk_held");
    assert_eq!(causes[0].attempts, 2);
}

#[test]
fn recordings_of_both_formats_give_every_entry_and_replay_identically() {
    for name in ["recording-format-1.mcap", "recording-format-2.mcap"] {
        let path = get_fixture_path(name);
        let indices = read_entries(&path).unwrap().map(|entry| entry.unwrap().index);
        assert_eq!(Vec::from_iter(indices), Vec::from_iter(0..99), "{name}");

        let report = run_pickctl_json(&[&"replay", &path]);
        assert_eq!(report["inputs"], 99, "{name}");
        assert_eq!(report["commands"], 4, "{name}");
        assert_eq!(report["story"], json!([[0.027, "asked to start"]]), "{name}");
        assert_eq!(report["difference"], Value::Null, "{name}");
    }
}

#[test]
fn recording_of_format_2_exports_its_incident_frame_and_is_bundled() {
    let directory = install_fixture("recording-format-2.mcap", "recordings/pickd-000001.mcap");
    let recording = directory.path().join("recordings/pickd-000001.mcap");
    let dataset = directory.path().join("dataset");
    run_pickctl(&[&"failures", &recording, &"--out", &dataset]);
    let image = image::open(dataset.join("images/train/pickd-000001-0000.png")).unwrap();
    assert_eq!(image.width(), 1280);
    let labels =
        std::fs::read_to_string(dataset.join("labels/train/pickd-000001-0000.txt")).unwrap();
    assert_eq!(labels.lines().count(), 1);

    let bundle = directory.path().join("bundle.tar.gz");
    let names = pickd::record::bundle::write_bundle(&bundle, None, directory.path(), None).unwrap();
    assert!(names.contains(&"pickd-000001.mcap".to_owned()), "{names:?}");
}
