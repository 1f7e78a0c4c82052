//! The real `pickd` on serial ports, with the emulators in this process.

use std::io::Write;
use std::time::{Duration, Instant};

use control::request::Request;
use control::status::{DeviceHealth, State, Status, Step};
use geometry::{Point, Vector};
use pickd::service::RpcRequest;
use pickd::service::client::RpcClient;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use sim::FaultKind;

use crate::support::*;

/// Calibration cannot observe J1's zero or the base's height, which move the base frame by up to 4 mm.
const MAX_REPORTED_POSITION_ERROR_MM: f64 = 5.0;
/// The steps in which the daemon is killed, each with its approximate duration in milliseconds. The creep
/// is the most hazardous step, and so the most frequent.
const KILL_STEPS: [(Step, u64); 10] = [
    (Step::Creep, 600),
    (Step::Transit, 900),
    (Step::Withdraw, 900),
    (Step::Creep, 600),
    (Step::Insert, 800),
    (Step::Cut, 400),
    (Step::Creep, 600),
    (Step::Carry, 900),
    (Step::Detect, 1500),
    (Step::Release, 20),
];

/// Starts a daemon on the ports `arm_port` and `control_box_port` of `directory`, which need not exist.
fn spawn_daemon_on_ports(
    directory: &SerialTestDirectory,
    arm_port: &str,
    control_box_port: &str,
) -> Daemon {
    let settings_path =
        directory.write_port_settings(&directory.join(arm_port), &directory.join(control_box_port));
    Daemon::spawn(directory, &[&"--config", &settings_path])
}

#[track_caller]
fn assert_reported_position(reported_mm: [i32; 3], true_position: Point) {
    let error_mm = (Point::from(reported_mm.map(f64::from)) - true_position).norm();
    assert!(error_mm < MAX_REPORTED_POSITION_ERROR_MM, "{reported_mm:?} for {true_position}");
}

fn has_port_error(status: &Status) -> bool {
    status.devices.list_devices().iter().any(|(_, health)| {
        let message = health.to_string();
        message.contains("vanished") || message.contains("error")
    })
}

#[test]
fn late_and_reconnected_devices_are_opened_without_motion() {
    let directory = SerialTestDirectory::acquire();
    let daemon = spawn_daemon_on_ports(&directory, "arm", "box");
    daemon.wait_for_status(|status| {
        status.state == State::Starting
            && status.devices.control_box.to_string().contains("cannot open")
    });
    daemon.assert_request_fails("home", &["cannot open", "control_box.port"]);

    let emulators = Emulators::start(ONE_FRUIT, directory.path());
    let simulation = emulators.simulation();
    let is_control_box_ok = |status: &Status| status.devices.control_box == DeviceHealth::Ok;
    for kind in [FaultKind::ArmUnplug, FaultKind::BoxUnplug] {
        daemon.wait_for_status(is_control_box_ok);
        daemon.send_request("reset");
        simulation.notify_request(Request::Home);
        assert_eq!(daemon.send_request("home")["devices"]["arm"], "ok");
        simulation.notify_request(Request::Stop);
        inject_fault(simulation, kind, Some(0.5));
        daemon.wait_for_status(has_port_error);
        wait_until(|| !simulation.rig().lock().has_fault(kind) && directory.join("arm").exists());
    }
    daemon.wait_for_status(is_control_box_ok);
    assert_no_violations(&emulators.compute_score());
}

#[test]
fn second_daemon_or_hil_on_the_same_ports_is_rejected() {
    let directory = SerialTestDirectory::acquire();
    let emulators = Emulators::start(ONE_FRUIT, &directory.join("rig"));
    let daemon = Daemon::start_emulated(&directory, &emulators);
    let settings_path = emulators.settings_path();
    let socket = directory.join("second-socket");
    let state = directory.join("state");
    assert_fails_with(
        PICKD,
        &[&"--config", &settings_path, &"--socket", &socket, &"--state-dir", &state],
        &["arm.port", "another pickd"],
    );
    assert_fails_with(
        PICKCTL,
        &[&"hil", &"--box", &"real", &"--config", &settings_path],
        &["control_box.port", "another pickd"],
    );
    assert_eq!(daemon.get_status()["devices"]["control_box"], "ok");
}

#[test]
fn swapped_ports_are_reported_and_cause_no_motion() {
    let directory = SerialTestDirectory::acquire();
    let emulators = Emulators::start(ONE_FRUIT, directory.path());
    let initial_position = emulators.get_tcp_position();
    let daemon = spawn_daemon_on_ports(&directory, "box", "arm");
    daemon.assert_request_fails("home", &["swapped"]);
    let rig = emulators.simulation().rig().lock();
    assert_near((rig.get_tcp_position() - initial_position).norm(), 0.0, 0.5);
    assert!(!rig.is_arm_moving());
    assert!(!rig.has_permit());
}

#[test]
fn jog_moves_by_its_distance_and_reports_the_tool_position() {
    let directory = SerialTestDirectory::acquire();
    let emulators = Emulators::start(ONE_FRUIT, &directory.join("rig"));
    let daemon = Daemon::start_emulated(&directory, &emulators);
    let expected_position = emulators.get_tcp_position() - Vector::z() * 10.0;
    let status = daemon.send_request("jog Z -10");
    let true_position = emulators.get_tcp_position();
    assert_near((true_position - expected_position).norm(), 0.0, 1.0);
    let reported_mm = serde_json::from_value(status["tool_mm"].clone()).unwrap();
    assert_reported_position(reported_mm, true_position);
    daemon.assert_request_fails("jog j2 -25", &["J2 would pass its limit"]);
    daemon.assert_request_fails("jog", &["needs a terminal"]);
}

/// What the rig did in the second after the daemon was killed.
struct KillResult {
    was_creeping: bool,
    /// The TCP's maximum distance from its position at the kill.
    overtravel_mm: f64,
    /// The time from the kill to the start of a blade stroke, if one started.
    firing_delay: Option<Duration>,
}

/// Sends SIGKILL and observes the rig for 1 s. Asserts that the cutter is then disarmed.
fn kill_and_observe(mut daemon: Daemon, emulators: &Emulators) -> KillResult {
    let was_creeping = daemon.query_status().step == Some(Step::Creep);
    let shared_rig = emulators.simulation().rig();
    // The lock pauses the rig, so that no travel occurs between the signal and the measurement.
    let rig = shared_rig.lock();
    daemon.child.kill().unwrap();
    let position_at_kill = rig.get_tcp_position();
    let mut was_blade_driven = rig.is_blade_driven();
    let killed_at = Instant::now();
    drop(rig);
    emulators.simulation().notify_request(Request::Stop);

    let mut result = KillResult { was_creeping, overtravel_mm: 0.0, firing_delay: None };
    while killed_at.elapsed() < Duration::from_secs(1) {
        std::thread::sleep(Duration::from_millis(1));
        let rig = shared_rig.lock();
        let distance_mm = (rig.get_tcp_position() - position_at_kill).norm();
        result.overtravel_mm = result.overtravel_mm.max(distance_mm);
        if rig.is_blade_driven() && !was_blade_driven {
            result.firing_delay = Some(killed_at.elapsed());
        }
        was_blade_driven = rig.is_blade_driven();
    }
    assert!(!was_blade_driven);
    assert!(!shared_rig.lock().has_permit());
    result
}

/// Starts a new daemon, and asserts that `home` returns the TCP to `survey_position` without a violation.
fn assert_restart_and_home(
    directory: &SerialTestDirectory,
    emulators: &Emulators,
    survey_position: Point,
) {
    let daemon = Daemon::start_emulated(directory, emulators);
    let status = daemon.wait_for_status(|status| status.tool_position_mm.is_some());
    assert_reported_position(status.tool_position_mm.unwrap(), emulators.get_tcp_position());
    let max_pick_count = emulators.compute_score().picked_count + usize::from(status.holding);
    emulators.simulation().notify_request(Request::Home);
    daemon.send_request("home");
    daemon.wait_for_status(|status| status.tool_position_mm.is_some());
    assert_near((emulators.get_tcp_position() - survey_position).norm(), 0.0, 2.0);
    let score = emulators.compute_score();
    assert_no_violations(&score);
    assert!(score.picked_count <= max_pick_count, "{score:?} {status:?}");
}

/// Kills a harvesting daemon `delay` into `step`, and then homes with a new one.
fn run_kill_case(seed: u64, step: Step, delay: Duration) -> KillResult {
    let directory = SerialTestDirectory::acquire();
    let stalk_y_mm = seed % 7 * 30;
    let scenario = format!("seed = {seed}\n{ONE_FRUIT}stalk_mm = [620, {stalk_y_mm}, 460]");
    let emulators = Emulators::start(&scenario, &directory.join("rig"));
    let daemon = Daemon::start_emulated(&directory, &emulators);
    let survey_position = emulators.get_tcp_position();
    emulators.simulation().notify_request(Request::Start);
    daemon.send_request("start");
    daemon.wait_for_step(step);
    std::thread::sleep(delay);
    let result = kill_and_observe(daemon, &emulators);
    assert_restart_and_home(&directory, &emulators, survey_position);
    result
}

#[test]
fn killed_daemon_has_bounded_overtravel_disarms_the_blade_and_homes_after_a_restart() {
    let kill_count = if is_full_sweep() { 50 } else { 1 };
    let mut rng = ChaCha8Rng::seed_from_u64(get_first_seed());
    let cases = KILL_STEPS.into_iter().cycle().zip(get_first_seed()..).take(kill_count);
    let mut results = Vec::new();
    for ((step, step_duration_ms), seed) in cases {
        let delay = Duration::from_millis(rng.random_range(0..step_duration_ms));
        results.push(run_kill_case(seed, step, delay));
    }

    let compute_max_overtravel_mm = |was_creeping: bool| {
        let selected = results.iter().filter(|result| result.was_creeping == was_creeping);
        selected.map(|result| result.overtravel_mm).fold(0.0, f64::max)
    };
    let overtravel_mm = compute_max_overtravel_mm(false);
    let creep_overtravel_mm = compute_max_overtravel_mm(true);
    let creep_count = results.iter().filter(|result| result.was_creeping).count();
    let firing_delays: Vec<Duration> =
        results.iter().filter_map(|result| result.firing_delay).collect();
    println!(
        "{kill_count} kills: overtravel {overtravel_mm:.1} mm, and {creep_overtravel_mm:.1} mm in \
         the {creep_count} during a creep; firings after the kill: {firing_delays:?}"
    );
    assert!(overtravel_mm <= 60.0);
    assert!(creep_overtravel_mm <= 5.0);
    assert!(firing_delays.iter().all(|delay| *delay <= Duration::from_millis(100)));
}

#[test]
#[ignore = "times a real process, so it needs an idle machine: run by `cargo xtask sweep`"]
fn stop_through_the_socket_meets_its_latency_limits_with_the_log_blocked() {
    const PIPE_CAPACITY_BYTES: usize = 1 << 16;
    let directory = SerialTestDirectory::acquire();
    let scenario = format!("arm.reset_empties_queue = false\n{ONE_FRUIT}");
    let emulators = Emulators::start(&scenario, &directory.join("rig"));
    let (_log_reader, mut log_writer) = std::io::pipe().unwrap();
    log_writer.write_all(&[0; PIPE_CAPACITY_BYTES]).unwrap();
    let daemon =
        Daemon::spawn_with(&directory, &[&"--config", &emulators.settings_path()], |command| {
            command.stderr(log_writer);
        });
    daemon.send_request("start");
    daemon.wait_for_step(Step::Creep);
    let simulation = emulators.simulation();
    wait_until(|| simulation.rig().lock().has_permit());

    let request = RpcRequest { request: Some(Request::Stop), ..RpcRequest::default() };
    let send_stop = async { RpcClient::connect(&daemon.socket, request) };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let latency = runtime.block_on(measure_halt_latency(simulation, Request::Stop, send_stop));
    println!("stop through the socket: {latency:?}");
    assert!((1..=50).contains(&latency.disarm_ms));
    assert!(latency.standstill_ms <= 400);
}
