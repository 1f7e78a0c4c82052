//! The real `pickd --sim`, in real time, operated with the real `pickctl`.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use control::status::{DeviceHealth, State, Step};
use rustix::process::Signal;

use crate::support::*;

#[test]
fn pause_during_insertion_then_home_then_start_picks_all_fruit() {
    let directory = SerialTestDirectory::acquire();
    let daemon = Daemon::start_simulated(&directory, TWO_FRUIT);
    assert_eq!(daemon.send_request("start")["state"], "running");
    daemon.wait_for_step(Step::Insert);
    let paused_status = daemon.send_request("pause");
    assert_eq!(paused_status["state"], "paused");
    assert_eq!(paused_status["picked"], 0);
    assert_eq!(daemon.send_request("home")["state"], "idle");
    assert!(directory.join("state/way-home.json").exists());

    let final_status = daemon.send_request("start --wait");
    assert_eq!(final_status["state"], "idle", "{}", daemon.read_log());
    assert_eq!(final_status["picked"], 2, "{}", daemon.read_log());
    assert_contains(&daemon.terminate(), "2 of 2 picked, 0 damaged, 0 wrong cuts, 0 collisions");
}

#[test]
fn stop_latches_until_reset_and_sigterm_halts_the_arm_before_exit() {
    let directory = SerialTestDirectory::acquire();
    let daemon = Daemon::start_simulated(&directory, TWO_FRUIT);
    daemon.send_request("start");
    daemon.wait_for_step(Step::Transit);
    assert_eq!(daemon.send_request("stop")["state"], "stopped");
    daemon.assert_request_fails("start", &["reset"]);
    assert_eq!(daemon.send_request("reset")["state"], "idle");

    daemon.send_request("start");
    daemon.wait_for_step(Step::Insert);
    // The logger omits a step that ends before it is scheduled.
    wait_until(|| daemon.read_log().contains("insert"));
    let log = daemon.terminate();
    let log_tail = &log[log.rfind("insert").unwrap()..];
    assert_contains(log_tail, "halt");
    assert_contains(log_tail, "arm at rest");
}

#[test]
fn start_from_a_disconnected_client_is_ignored() {
    let directory = SerialTestDirectory::acquire();
    let daemon = Daemon::start_simulated(&directory, TWO_FRUIT);
    daemon.suspend();
    UnixStream::connect(&daemon.socket).unwrap().write_all(b"{\"request\":\"start\"}\n").unwrap();
    daemon.send_signal(Signal::CONT);
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(daemon.get_status()["state"], "idle");
}

#[test]
fn socket_has_mode_660_and_a_second_daemon_is_rejected() {
    let directory = SerialTestDirectory::acquire();
    let daemon = Daemon::start_simulated(&directory, TWO_FRUIT);
    assert_eq!(daemon.socket.metadata().unwrap().permissions().mode() & 0o777, 0o660);
    assert_fails_with(PICKD, &[&"--sim", &"--socket", &daemon.socket], &["another pickd"]);
    assert_eq!(daemon.get_status()["devices"]["control_box"], "ok");
}

#[test]
fn daemon_recovers_from_a_scripted_arm_unplug_and_kill() {
    let directory = SerialTestDirectory::acquire();
    let faults = "[[fault]]\nkind = 'arm-unplug'\nduring = 'transit'\nfor_s = 1\n\
                  [[fault]]\nkind = 'daemon-kill'\nduring = 'withdraw'";
    let daemon = Daemon::start_simulated(&directory, &format!("{ONE_FRUIT}{faults}"));
    daemon.assert_request_fails("start --wait", &["faulted", "arm: "]);
    daemon.wait_for_status(|status| {
        status.state == State::Faulted && status.devices.arm == DeviceHealth::Ok
    });
    daemon.send_request("reset");
    daemon.send_request("start");
    wait_until(|| daemon.read_log().matches("listening").count() == 2);
    assert!(daemon.wait_for_status(|status| status.state == State::Idle).holding);
    assert_eq!(daemon.send_request("home")["picked"], 1);
}
