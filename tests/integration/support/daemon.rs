//! A real `pickd` process, and an emulated rig for it in this process.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use control::status::{State, Status, Step};
use geometry::Point;
use pickd::service::RpcRequest;
use pickd::service::client::RpcClient;
use pickd::sim_harness::emulator_server::EmulatorServer;
use pickd::sim_harness::simulation::Simulation;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use sim::{Scenario, Score};
use tokio::runtime::Runtime;

use super::{
    Argument, PICKCTL, PICKD, SerialTestDirectory, WAIT_TIMEOUT, assert_fails_with, capture_stdout,
    run_pickctl_json, wait_until,
};

/// The emulated arm, control box and camera, on pseudo-terminals and a socket.
pub struct Emulators {
    server: EmulatorServer,
    _runtime: Runtime,
}

impl Emulators {
    /// Creates the device links and `emulated.toml` in `device_directory`.
    pub fn start(scenario: &str, device_directory: &Path) -> Self {
        let runtime = Runtime::new().unwrap();
        let _runtime_context = runtime.enter();
        let scenario = Scenario::parse(scenario).unwrap();
        let server = EmulatorServer::new(&scenario, device_directory, [None, None]).unwrap();
        Self { server, _runtime: runtime }
    }

    pub fn settings_path(&self) -> &Path {
        &self.server.settings_path
    }

    pub fn simulation(&self) -> &Simulation {
        &self.server.simulation
    }

    pub fn read_settings(&self) -> String {
        fs::read_to_string(self.settings_path()).unwrap()
    }

    /// The true position of the tool centre point.
    pub fn get_tcp_position(&self) -> Point {
        self.simulation().rig().lock().get_tcp_position()
    }

    pub fn is_arm_moving(&self) -> bool {
        self.simulation().rig().lock().is_arm_moving()
    }

    pub fn compute_score(&self) -> Score {
        self.simulation().rig().lock().compute_score()
    }
}

/// A `pickd` process, which is killed when this is dropped.
pub struct Daemon {
    pub child: Child,
    pub socket: PathBuf,
    log_path: PathBuf,
}

impl Daemon {
    /// Starts `pickd` with `socket`, `state` and `log` in `directory`, and waits until it responds.
    pub fn spawn_with(
        directory: &SerialTestDirectory,
        arguments: &[Argument],
        configure_command: impl FnOnce(&mut Command),
    ) -> Self {
        let socket = directory.join("socket");
        let log_path = directory.join("log");
        let mut command = Command::new(PICKD);
        command.args(arguments).arg("--socket").arg(&socket);
        command.arg("--state-dir").arg(directory.join("state"));
        configure_command(command.stderr(File::create(&log_path).unwrap()));
        let daemon = Self { child: command.spawn().unwrap(), socket, log_path };
        wait_until(|| {
            let client = RpcClient::connect(&daemon.socket, RpcRequest::default());
            client.and_then(|mut client| client.receive_status()).is_ok()
        });
        daemon
    }

    /// Starts `pickd`, and waits until it responds, in any state.
    pub fn spawn(directory: &SerialTestDirectory, arguments: &[Argument]) -> Self {
        Self::spawn_with(directory, arguments, |_| {})
    }

    /// Starts `pickd`, and waits until it is idle.
    pub fn start(directory: &SerialTestDirectory, arguments: &[Argument]) -> Self {
        let daemon = Self::spawn(directory, arguments);
        daemon.wait_for_status(|status| status.state == State::Idle);
        daemon
    }

    /// Starts `pickd --sim` on the TOML of `scenario`, and waits until it is idle.
    pub fn start_simulated(directory: &SerialTestDirectory, scenario: &str) -> Self {
        Self::start(directory, &[&"--sim", &directory.write_file("scenario.toml", scenario)])
    }

    /// Starts `pickd` on the ports of `emulators`, and waits until it is idle.
    pub fn start_emulated(directory: &SerialTestDirectory, emulators: &Emulators) -> Self {
        Self::start(directory, &[&"--config", &emulators.settings_path()])
    }

    /// Runs `pickctl` with `arguments`, such as `jog z -10`. Asserts success, and returns the new status.
    #[track_caller]
    pub fn send_request(&self, arguments: &str) -> Value {
        let mut command = Command::new(PICKCTL);
        capture_stdout(command.arg("--socket").arg(&self.socket).args(arguments.split(' ')));
        self.get_status()
    }

    /// Runs `pickctl` with `arguments`, and asserts that it fails with all `expected_substrings`.
    #[track_caller]
    pub fn assert_request_fails(&self, arguments: &str, expected_substrings: &[&str]) {
        let request_arguments: Vec<&str> = arguments.split(' ').collect();
        let mut arguments: Vec<Argument> = vec![&"--socket", &self.socket];
        arguments.extend(request_arguments.iter().map(|argument| argument as Argument));
        assert_fails_with(PICKCTL, &arguments, expected_substrings);
    }

    /// The output of `pickctl status --json`.
    pub fn get_status(&self) -> Value {
        run_pickctl_json(&[&"--socket", &self.socket, &"status"])
    }

    /// The output of `pickctl history --json`.
    pub fn get_history(&self) -> Value {
        run_pickctl_json(&[&"--socket", &self.socket, &"history"])
    }

    /// The current status, through the socket, without the delay of starting `pickctl`.
    pub fn query_status(&self) -> Status {
        self.wait_for_status(|_| true)
    }

    /// Returns the first status that satisfies `predicate`. Panics if none arrives for `WAIT_TIMEOUT`.
    #[track_caller]
    pub fn wait_for_status(&self, predicate: impl Fn(&Status) -> bool) -> Status {
        let request = RpcRequest { watch: true, ..RpcRequest::default() };
        let mut client = RpcClient::connect(&self.socket, request).unwrap();
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            while client.receive_status().is_ok_and(|status| sender.send(status).is_ok()) {}
        });
        while let Ok(status) = receiver.recv_timeout(WAIT_TIMEOUT) {
            if predicate(&status) {
                return status;
            }
        }
        panic!("timed out after {WAIT_TIMEOUT:?} waiting for a status; log: {}", self.read_log())
    }

    #[track_caller]
    pub fn wait_for_step(&self, step: Step) {
        let status =
            self.wait_for_status(|status| status.step == Some(step) || status.is_task_complete());
        assert_eq!(status.step, Some(step), "{}", self.read_log());
    }

    /// Returns the first status in which a fruit is picked or the harvest has ended.
    #[track_caller]
    pub fn wait_for_first_pick(&self) -> Status {
        self.wait_for_status(|status| status.picked_count > 0 || status.is_task_complete())
    }

    /// The dashboard's `host:port` and its access token.
    pub fn get_host_and_token(&self) -> (String, String) {
        let status = self.get_status();
        let url = status["dashboard"].as_str().unwrap();
        let (host, token) = url.trim_start_matches("http://").split_once("/#").unwrap();
        (host.into(), token.into())
    }

    pub fn read_log(&self) -> String {
        fs::read_to_string(&self.log_path).unwrap()
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends SIGSTOP, and waits until every thread has stopped.
    pub fn suspend(&self) {
        self.send_signal(Signal::STOP);
        let is_stopped = |task: fs::DirEntry| {
            let stat = fs::read_to_string(task.path().join("stat"));
            stat.ok().is_none_or(|stat| stat.contains(") T "))
        };
        let task_directory = format!("/proc/{}/task", self.child.id());
        wait_until(|| fs::read_dir(&task_directory).unwrap().flatten().all(is_stopped));
    }

    /// Sends SIGTERM, asserts a clean exit, and returns the log.
    pub fn terminate(mut self) -> String {
        self.send_signal(Signal::TERM);
        assert!(self.child.wait().unwrap().success(), "{}", self.read_log());
        assert!(!self.socket.exists());
        self.read_log()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
