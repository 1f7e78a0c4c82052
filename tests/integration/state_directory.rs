//! A state directory serves one daemon at a time, and one kind of rig.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use pickd::record::flight::retention::list_recordings;
use pickd::record::replay::replay_recording;

use crate::support::*;

const FIRST_RECORDING: &str = "state/recordings/pickd-000001.mcap";

/// Writes the settings of a real rig whose devices are unplugged.
fn write_real_rig_settings(directory: &SerialTestDirectory) -> PathBuf {
    directory.write_port_settings(&directory.join("arm"), &directory.join("box"))
}

/// Runs a daemon until its recording has a header.
fn populate_state_directory(directory: &SerialTestDirectory, arguments: &[Argument]) {
    let daemon = Daemon::spawn(directory, arguments);
    wait_until(|| replay_recording(&directory.join(FIRST_RECORDING), None).is_ok());
    daemon.terminate();
}

fn remove_marker(directory: &SerialTestDirectory) {
    _ = fs::remove_file(directory.join("state/rig.json"));
}

/// Asserts that `pickd` exits with `expected_substring` and creates no recording. Unlike
/// `assert_fails_with`, this does not hang on a daemon that starts.
#[track_caller]
fn assert_startup_fails(
    directory: &SerialTestDirectory,
    arguments: &[Argument],
    expected_substring: &str,
) {
    let socket = directory.join("second-socket");
    let recording_directory = directory.join("state/recordings");
    let recording_count = list_recordings(&recording_directory).len();
    let mut command = Command::new(PICKD);
    command.args(arguments).arg("--socket").arg(&socket);
    command.arg("--state-dir").arg(directory.join("state"));
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    wait_until(|| socket.exists() || child.try_wait().unwrap().is_some());
    _ = child.kill();
    let output = child.wait_with_output().unwrap();
    let stderr = decode_stderr(&output);
    assert_eq!(output.status.code(), Some(1), "{stderr}");
    assert_contains(&stderr, expected_substring);
    assert_eq!(list_recordings(&recording_directory).len(), recording_count);
}

#[test]
fn second_daemon_is_rejected_until_the_first_is_killed() {
    let directory = SerialTestDirectory::acquire();
    let first_daemon = Daemon::start(&directory, &[&"--sim"]);
    wait_until(|| directory.join(FIRST_RECORDING).exists());
    assert_startup_fails(&directory, &[&"--sim"], "is locked by another pickd");
    drop(first_daemon);
    Daemon::start(&directory, &[&"--sim"]);
}

#[test]
fn real_rig_directory_rejects_simulated_and_emulated_daemons_with_or_without_its_marker() {
    let directory = SerialTestDirectory::acquire();
    let real_settings = write_real_rig_settings(&directory);
    let emulators = Emulators::start(ONE_FRUIT, &directory.join("rig"));
    populate_state_directory(&directory, &[&"--config", &real_settings]);
    let expected = "belongs to a real rig";
    for _with_then_without_marker in 0..2 {
        assert_startup_fails(&directory, &[&"--sim"], expected);
        assert_startup_fails(&directory, &[&"--config", &emulators.settings_path()], expected);
        remove_marker(&directory);
    }
    assert_fails_with(
        PICKCTL,
        &[&"calibrate", &"arm", &"--state-dir", &directory.join("state"), &"--sim"],
        &["real rig"],
    );
    Daemon::spawn(&directory, &[&"--config", &real_settings]).terminate();
}

#[test]
fn simulated_rig_directory_rejects_a_real_daemon_with_or_without_its_marker() {
    let directory = SerialTestDirectory::acquire();
    let real_settings = write_real_rig_settings(&directory);
    populate_state_directory(&directory, &[&"--sim"]);
    for _with_then_without_marker in 0..2 {
        assert_startup_fails(
            &directory,
            &[&"--config", &real_settings],
            "belongs to a simulated rig",
        );
        remove_marker(&directory);
    }
    Daemon::start(&directory, &[&"--sim"]);
}

#[test]
fn retreat_path_of_unknown_origin_is_attributed_to_a_real_rig() {
    let directory = SerialTestDirectory::acquire();
    fs::create_dir(directory.join("state")).unwrap();
    directory.write_file("state/way-home.json", "{}");
    assert_startup_fails(&directory, &[&"--sim"], "belongs to a real rig");
}
