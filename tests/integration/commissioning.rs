//! `pickctl doctor`, `pickctl dry-run`, and the daemon under a service manager.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use control::status::DeviceHealth;
use nix::sys::ptrace;
use nix::unistd::Pid;

use crate::support::*;

struct DoctorReport {
    has_passed: bool,
    /// One line for each check, with single spaces between the columns.
    text: String,
}

fn run_doctor(directory: &SerialTestDirectory, settings_path: &Path) -> DoctorReport {
    let mut command = Command::new(PICKCTL);
    command.arg("doctor").arg("--config").arg(settings_path);
    command.arg("--state-dir").arg(directory.join("state"));
    let output = command.arg("--socket").arg(directory.join("socket")).output().unwrap();
    let normalize_spaces = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ") + "\n";
    DoctorReport {
        has_passed: output.status.success(),
        text: decode_stdout(&output).lines().map(normalize_spaces).collect(),
    }
}

#[test]
fn doctor_passes_a_working_rig_and_reports_each_defect_with_its_remedy() {
    let directory = SerialTestDirectory::acquire();
    let emulators = Emulators::start(ONE_FRUIT, &directory.join("rig"));
    let report = run_doctor(&directory, emulators.settings_path());
    assert!(report.has_passed, "{}", report.text);
    assert_contains(&report.text, "ok arm reports joints");
    assert_contains(&report.text, "ok control box responds");
    assert_contains(&report.text, "ok camera 1280×720");
    assert_contains(&report.text, "ok calibration");

    let valid = emulators.read_settings();
    let run_with_settings =
        |settings: &str| run_doctor(&directory, &directory.write_file("changed.toml", settings));
    let report =
        run_with_settings(&valid.replace("open_at_startup = true", "open_at_startup = false"));
    assert!(report.has_passed, "{}", report.text);
    assert_contains(&report.text, "skipped arm opening its port may make it home");

    let swapped_ports = valid
        .replace("rig/arm", "rig/other")
        .replace("rig/box", "rig/arm")
        .replace("rig/other", "rig/box");
    let short_arm = "arm.size = 'short'\nposes.scan = []\npicking.require_observed_space = false";
    for (settings, expected_substring) in [
        (valid.replace("rig/box", "rig/missing"), "plug it in, or set control_box.port"),
        (valid.replace("rig/camera", "rig/missing"), "check camera.socket"),
        (valid.replace("calibration.json", "missing.json"), "pickctl calibrate"),
        (valid.replace("rig/arm", "arm").replace("rig/camera", "camera"), "in simulation"),
        (swapped_ports, "are the two ports swapped?"),
        (format!("{valid}{short_arm}"), "differs from the forward kinematics"),
        (valid.replace("crop.stalk_mm", "#"), "do not state crop.stalk_mm"),
        (valid.replace("min = 10", "min = 2"), "all fruit would be skipped"),
        (format!("{valid}arm.sise = 'short'"), "unknown field `sise`"),
    ] {
        let report = run_with_settings(&settings);
        assert_contains(&report.text, expected_substring);
        assert!(!report.has_passed, "{}", report.text);
    }
    assert_no_violations(&emulators.compute_score());
}

#[test]
fn start_is_rejected_when_the_settings_omit_the_cup_and_stalk_dimensions() {
    let directory = SerialTestDirectory::acquire();
    let emulators = Emulators::start(ONE_FRUIT, &directory.join("rig"));
    let settings = emulators
        .read_settings()
        .replace("cup.inner_diameter_mm", "#")
        .replace("crop.stalk_mm", "#");
    let settings_path = directory.write_file("incomplete.toml", &settings);
    let daemon = Daemon::start(&directory, &[&"--config", &settings_path]);
    daemon.assert_request_fails("start", &["do not state cup.inner_diameter_mm, crop.stalk_mm"]);
    assert_eq!(daemon.get_status()["state"], "idle");
}

#[test]
fn doctor_queries_the_daemon_that_owns_the_devices() {
    let directory = SerialTestDirectory::acquire();
    let emulators = Emulators::start(ONE_FRUIT, &directory.join("rig"));
    let daemon = Daemon::start_emulated(&directory, &emulators);
    daemon.wait_for_status(|status| status.devices.arm == DeviceHealth::Ok);
    let report = run_pickctl_json(&[&"doctor", &"--socket", &daemon.socket]);
    assert_eq!(report["ok"], true, "{report}");
    assert_contains(&report.to_string(), "reported by the daemon");
    assert_contains(&report.to_string(), "emulated.toml");
}

#[test]
fn dry_run_plans_the_ripe_fruit_from_a_live_camera_and_from_its_recording() {
    let directory = SerialTestDirectory::acquire();
    let emulators = Emulators::start(TWO_FRUIT, &directory.join("rig"));
    let recording = directory.join("recording");
    let common_arguments: &[Argument] = &[&"dry-run", &"--config", &emulators.settings_path()];
    let run_dry_run =
        |arguments: &[Argument]| run_pickctl_json(&[common_arguments, arguments].concat());
    let live_plan = run_dry_run(&[&"--frames", &"4", &"--save", &recording]);
    assert!(!emulators.is_arm_moving());
    fs::rename(recording.join("colour"), recording.join("Color")).unwrap();
    let recorded_plan = run_dry_run(&[&recording, &"--draw", &directory.join("plan.png")]);
    for plan in [live_plan, recorded_plan] {
        let picks = plan["picks"].as_array().unwrap();
        let mut y_positions_mm: Vec<f64> =
            picks.iter().map(|pick| pick["at_mm"][1].as_f64().unwrap()).collect();
        y_positions_mm.sort_by(f64::total_cmp);
        assert_eq!(y_positions_mm.len(), 2, "{plan}");
        assert_near(y_positions_mm[0], -30.0, 6.0);
        assert_near(y_positions_mm[1], 110.0, 6.0);
        assert_eq!(plan["left"][0]["reason_code"], "not_ripe");
    }
    assert!(directory.join("plan.png").exists());

    let assert_recording_is_rejected =
        |expected: &[&str]| assert_fails_with(PICKCTL, &[&"dry-run", &recording], expected);
    let camera_json = directory.read_file("recording/camera.json");
    directory.write_file("recording/camera.json", &camera_json.replace("000002", "2"));
    assert_recording_is_rejected(&["joints has `2`", "lacks `000002`"]);
    directory.write_file("recording/camera.json", &camera_json);
    fs::copy(recording.join("Color/000001.png"), recording.join("depth/000001.png")).unwrap();
    assert_recording_is_rejected(&["depth/000001.png", "16-bit"]);
    fs::remove_file(recording.join("depth/000001.png")).unwrap();
    assert_recording_is_rejected(&["4 colour images and 3 depth images"]);
}

#[test]
fn watchdog_is_notified_only_while_the_control_loop_runs() {
    let directory = SerialTestDirectory::acquire();
    let notify_socket = UnixDatagram::bind(directory.join("notify")).unwrap();
    let daemon = Daemon::spawn_with(&directory, &[&"--sim"], |command| {
        command.env("NOTIFY_SOCKET", directory.join("notify"));
        command.env("WATCHDOG_USEC", "200000");
        command.env("JOURNAL_STREAM", "0:0");
    });
    notify_socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    let receive_notification = || {
        let mut buffer = [0; 64];
        let length = notify_socket.recv(&mut buffer).ok()?;
        Some(String::from_utf8_lossy(&buffer[..length]).trim().to_owned())
    };
    assert_eq!(receive_notification().unwrap(), "READY=1");
    for _ in 0..10 {
        assert_eq!(receive_notification().unwrap(), "WATCHDOG=1");
    }
    let (host, token) = daemon.get_host_and_token();

    // The control loop is the main thread. ptrace stops that thread alone.
    let control_thread = Pid::from_raw(daemon.child.id() as i32);
    ptrace::seize(control_thread, ptrace::Options::empty()).unwrap();
    ptrace::interrupt(control_thread).unwrap();
    let notification_count = std::iter::from_fn(receive_notification).take(8).count();
    assert!(notification_count < 8, "the watchdog is notified while the control loop is stopped");
    let authorization = http::format_authorization(&token);
    let start = Some(r#"{"request":"start"}"#);
    let response = http::send_request(&host, "/api/call", &[&authorization], start);
    assert_eq!(response.parse_json()["refused"], "the control loop does not answer");

    ptrace::detach(control_thread, None).unwrap();
    assert_eq!(receive_notification().unwrap(), "WATCHDOG=1");
    assert_eq!(daemon.get_status()["state"], "idle");
    // In the journal, each line starts with its syslog priority, such as `<6>`.
    assert!(daemon.terminate().lines().all(|line| line.starts_with('<')));
}
