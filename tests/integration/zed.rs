//! The real ZED driver, on the stub of the SDK's library, with frames from the simulator.

use std::fs;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use control::status::{DeviceHealth, Step};
use serde_json::Value;

use crate::support::*;

/// Starts the emulators, and writes `zed.toml`: their settings, with the ZED in place of the camera socket.
fn start_emulators(directory: &SerialTestDirectory, scenario: &str) -> Emulators {
    let emulators = Emulators::start(scenario, &directory.join("rig"));
    let settings = emulators.read_settings().replace("camera.socket", "# camera.socket");
    directory.write_file("zed.toml", &format!("{settings}{SHORT_SCAN}detector.device = 'cpu'"));
    emulators
}

/// Gives the stub its frame source and the file that selects its fault.
fn set_stub_environment(directory: &SerialTestDirectory, command: &mut Command) {
    command.env("PICKD_ZED_SOCKET", directory.join("rig/camera"));
    command.env("PICKD_ZED_FAULT", directory.join("fault"));
}

/// Selects the stub's fault. An empty `fault` clears it.
fn set_stub_fault(directory: &SerialTestDirectory, fault: &str) {
    directory.write_file("fault", fault);
}

fn start_daemon(directory: &SerialTestDirectory) -> Daemon {
    let daemon =
        Daemon::spawn_with(directory, &[&"--config", &directory.join("zed.toml")], |command| {
            set_stub_environment(directory, command);
        });
    daemon.wait_for_status(|status| status.devices.control_box == DeviceHealth::Ok);
    daemon
}

fn run_pickctl_on_stub(directory: &SerialTestDirectory, arguments: &[&str]) -> Output {
    let mut command = Command::new(PICKCTL);
    command.args(arguments).args(["--config", "zed.toml", "--state-dir", ".", "--socket", "none"]);
    set_stub_environment(directory, &mut command);
    command.current_dir(directory.path()).output().unwrap()
}

#[track_caller]
fn wait_for_camera_message(daemon: &Daemon, expected_substring: &str) {
    daemon.wait_for_status(|status| status.devices.camera.to_string().contains(expected_substring));
}

/// The process IDs of the daemon's children, which are its capture processes.
fn list_capture_pids(daemon: &Daemon) -> Vec<String> {
    let tasks = fs::read_dir(format!("/proc/{}/task", daemon.child.id())).unwrap().flatten();
    let children: String =
        tasks.filter_map(|task| fs::read_to_string(task.path().join("children")).ok()).collect();
    children.split_whitespace().map(Into::into).collect()
}

/// Whether the process `pid` no longer exists or is a zombie.
fn has_exited(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

#[test]
fn fruit_is_picked_despite_an_sdk_warning_that_is_logged_once() {
    let directory = SerialTestDirectory::acquire();
    let emulators = start_emulators(&directory, TWO_FRUIT);
    set_stub_fault(&directory, "grab -5");
    let daemon = start_daemon(&directory);
    daemon.send_request("start");
    assert_eq!(daemon.wait_for_first_pick().picked_count, 1, "{}", daemon.read_log());
    wait_until(|| emulators.compute_score().picked_count == 1);
    let score = emulators.simulation().format_score();
    assert!(score.starts_with("1 of 2 picked, 0 damaged, 0 wrong cuts, 0 collisions"), "{score}");
    let log = daemon.read_log();
    assert_eq!(log.matches("potential calibration issue").count(), 1, "{log}");
}

#[test]
fn hung_grab_halts_the_arm_and_picking_resumes_within_5_s() {
    let directory = SerialTestDirectory::acquire();
    let emulators = start_emulators(&directory, TWO_FRUIT);
    let daemon = start_daemon(&directory);
    daemon.send_request("start");
    daemon.wait_for_step(Step::Transit);
    let hung_pids = list_capture_pids(&daemon);
    let hung_at = Instant::now();
    set_stub_fault(&directory, "hang");
    daemon.wait_for_step(Step::Halt);
    set_stub_fault(&directory, "");
    wait_until(|| !emulators.is_arm_moving());
    let halt_duration = hung_at.elapsed();
    daemon.wait_for_status(|status| status.step != Some(Step::Halt));
    let recovery_duration = hung_at.elapsed();
    println!("the arm halted after {halt_duration:?}, and resumed after {recovery_duration:?}");
    assert!(recovery_duration < Duration::from_secs(5), "{}", daemon.read_log());
    assert_eq!(hung_pids.len(), 1);
    assert!(!list_capture_pids(&daemon).contains(&hung_pids[0]));
    assert_eq!(daemon.wait_for_first_pick().picked_count, 1, "{}", daemon.read_log());
}

#[test]
fn hung_capture_process_exits_when_the_daemon_is_killed() {
    let directory = SerialTestDirectory::acquire();
    let _emulators = start_emulators(&directory, ONE_FRUIT);
    set_stub_fault(&directory, "slow");
    let daemon = start_daemon(&directory);
    let capture_pids = list_capture_pids(&daemon);
    wait_for_camera_message(&daemon, "first start");
    assert_eq!(list_capture_pids(&daemon), capture_pids, "a slow first start was interrupted");
    drop(daemon);
    wait_until(|| has_exited(&capture_pids[0]));
}

#[test]
fn each_sdk_error_is_reported_with_its_remedy() {
    let directory = SerialTestDirectory::acquire();
    let _emulators = start_emulators(&directory, ONE_FRUIT);
    for (fault, expected_substring) in [
        ("old", "the ZED SDK is version 5.1.2, and this pickd needs 5.2"),
        ("open 4", "check its cable"),
        ("open 8", "USB 3"),
        ("open -5", "potential calibration issue"),
        ("grab -2", "corrupt"),
        ("grab -1", "restarting"),
        ("crash", "has crashed"),
    ] {
        set_stub_fault(&directory, fault);
        let output = run_pickctl_on_stub(&directory, &["dry-run"]);
        let stderr = decode_stderr(&output);
        assert_eq!(output.status.code(), Some(1), "{fault}: {stderr}");
        assert_contains(&stderr, expected_substring);
    }
    set_stub_fault(&directory, "old");
    let daemon = start_daemon(&directory);
    wait_for_camera_message(&daemon, "version 5.1.2");
    daemon.assert_request_fails("start --wait", &["version 5.1.2"]);
}

#[test]
fn live_camera_and_svo_file_give_the_fruit_position_of_the_camera_socket() {
    let directory = SerialTestDirectory::acquire();
    let emulators = start_emulators(&directory, ONE_FRUIT);
    directory.write_file("pass.SVO2", "");
    let socket_settings = emulators.read_settings() + "detector.device = 'cpu'";
    let socket_settings_path = directory.write_file("socket.toml", &socket_settings);
    let expected_plan = run_pickctl_json(&[&"dry-run", &"--config", &socket_settings_path]);
    let get_coordinate_mm =
        |plan: &Value, axis: usize| plan["picks"][0]["at_mm"][axis].as_f64().unwrap();
    for arguments in [&["dry-run", "--json"][..], &["dry-run", "--json", "pass.SVO2"]] {
        let output = run_pickctl_on_stub(&directory, arguments);
        let plan: Value = serde_json::from_slice(&output.stdout).unwrap();
        for axis in 0..3 {
            let error_mm = get_coordinate_mm(&plan, axis) - get_coordinate_mm(&expected_plan, axis);
            assert!(error_mm.abs() <= 2.0, "{plan} {expected_plan}");
        }
    }
}

#[test]
fn daemon_without_the_sdk_runs_and_reports_the_missing_library() {
    let directory = SerialTestDirectory::acquire();
    let _emulators = start_emulators(&directory, ONE_FRUIT);
    let daemon =
        Daemon::spawn_with(&directory, &[&"--config", &directory.join("zed.toml")], |command| {
            command.env_remove("LD_LIBRARY_PATH");
        });
    wait_for_camera_message(&daemon, "install SDK 5.2");
}
