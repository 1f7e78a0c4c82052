//! A motion ends with the client that waits for it, and a late request starts none.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use control::status::{State, Status, Step};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

/// Longer than the daemon's stall limit, and shorter than `pickctl`'s timeout.
const SUSPEND_DURATION: Duration = Duration::from_millis(1500);

/// Starts the emulators and a daemon, and waits for the first arm feedback.
fn start_emulated_rig(directory: &SerialTestDirectory) -> (Emulators, Daemon) {
    let emulators = Emulators::start(ONE_FRUIT, &directory.join("rig"));
    let daemon = Daemon::start_emulated(directory, &emulators);
    daemon.wait_for_status(|status| status.tool_position_mm.is_some());
    (emulators, daemon)
}

fn spawn_client(daemon: &Daemon, arguments: &str) -> Child {
    // A test run in the background or under `nohup` would pass on its ignored SIGINT and SIGHUP.
    let mut command = Command::new("env");
    command.args(["--default-signal", PICKCTL]);
    command.arg("--socket").arg(&daemon.socket).args(arguments.split(' '));
    command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
}

fn kill_client(mut client: Child, signal: Signal) {
    kill_process(Pid::from_child(&client), signal).unwrap();
    client.wait().unwrap();
}

#[test]
fn each_signal_to_the_client_halts_a_jog() {
    let directory = SerialTestDirectory::acquire();
    let (emulators, daemon) = start_emulated_rig(&directory);
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL] {
        let initial_height_mm = emulators.get_tcp_position().z;
        let measure_travel_mm = || initial_height_mm - emulators.get_tcp_position().z;
        let client = spawn_client(&daemon, "jog z -80");
        wait_until(|| measure_travel_mm() > 2.0);
        kill_client(client, signal);
        let status = daemon.wait_for_status(Status::is_task_complete);
        let travel_mm = measure_travel_mm();
        assert!(travel_mm < 15.0, "{signal:?}: the jog travelled {travel_mm} mm");
        assert_eq!(status.state, State::Paused, "{signal:?}");
    }
}

#[test]
fn killed_client_pauses_its_home_or_waiting_start() {
    let directory = SerialTestDirectory::acquire();
    let (_emulators, daemon) = start_emulated_rig(&directory);
    // The jog gives `home` a distance to travel.
    daemon.send_request("jog j6 30");
    for (arguments, state) in [("home", State::Homing), ("start --wait", State::Running)] {
        let client = spawn_client(&daemon, arguments);
        daemon
            .wait_for_status(|status| status.state == state && status.step != Some(Step::Connect));
        kill_client(client, Signal::KILL);
        let status = daemon.wait_for_status(Status::is_task_complete);
        assert_eq!(status.state, State::Paused, "{arguments}");
    }
}

#[test]
fn jog_of_a_half_closed_client_completes() {
    let directory = SerialTestDirectory::acquire();
    let (emulators, daemon) = start_emulated_rig(&directory);
    let initial_height_mm = emulators.get_tcp_position().z;
    let mut stream = UnixStream::connect(&daemon.socket).unwrap();
    writeln!(stream, r#"{{"request":{{"jog":{{"axis":"z","by":-10}}}},"wait":true}}"#).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    let last_response = BufReader::new(stream).lines().last().unwrap().unwrap();
    assert_contains(&last_response, r#""state":"idle""#);
    assert_near(emulators.get_tcp_position().z, initial_height_mm - 10.0, 1.0);
}

#[test]
fn jog_sent_to_a_suspended_daemon_is_rejected_and_a_later_jog_runs() {
    let directory = SerialTestDirectory::acquire();
    let (emulators, daemon) = start_emulated_rig(&directory);
    let initial_height_mm = emulators.get_tcp_position().z;
    daemon.suspend();
    let client = spawn_client(&daemon, "jog z -10");
    sleep(SUSPEND_DURATION);
    daemon.send_signal(Signal::CONT);
    assert_contains(&decode_stderr(&client.wait_with_output().unwrap()), "too late");
    sleep(Duration::from_millis(600));
    assert_near(emulators.get_tcp_position().z, initial_height_mm, 0.5);

    daemon.send_request("jog z -10");
    assert_near(emulators.get_tcp_position().z, initial_height_mm - 10.0, 1.0);
}

#[test]
fn suspended_daemon_rejects_a_late_http_start_and_executes_a_late_stop() {
    let directory = SerialTestDirectory::acquire();
    let daemon = Daemon::start(&directory, &[&"--sim"]);
    let (host, token) = daemon.get_host_and_token();
    for (request, expected_code, expected_state) in
        [("start", 409, "idle"), ("stop", 200, "stopped")]
    {
        daemon.suspend();
        let mut stream = TcpStream::connect(&host).unwrap();
        stream.write_all(http::format_call(&host, &token, request).as_bytes()).unwrap();
        sleep(SUSPEND_DURATION);
        daemon.send_signal(Signal::CONT);
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        assert!(response.starts_with(&format!("HTTP/1.1 {expected_code}")), "{response}");
        assert_eq!(daemon.get_status()["state"], expected_state);
    }
}
