//! No command opens the arm's port by mistake, or moves a real arm without a real control box.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::fs::inotify;
use tokio_serial::{SerialPort, SerialStream};

use crate::support::*;

/// A character device that is not a pseudo-terminal, so that the programs treat it as real hardware.
const HARDWARE_PORT: &str = "/dev/null";

/// Detects with inotify whether any process opens a port.
struct OpenWatcher(OwnedFd);

impl OpenWatcher {
    fn new(port: &Path) -> Self {
        let events = inotify::init(inotify::CreateFlags::NONBLOCK).unwrap();
        inotify::add_watch(&events, port, inotify::WatchFlags::OPEN).unwrap();
        Self(events)
    }

    /// Whether the port was opened since the previous call.
    fn was_opened(&self) -> bool {
        rustix::io::read(&self.0, &mut [0; 4096]).is_ok()
    }
}

/// A `pickctl` command in `directory`, with the settings of `write_port_settings`.
fn create_command(directory: &SerialTestDirectory, arguments: &str) -> Command {
    let mut command = Command::new(PICKCTL);
    command.current_dir(directory.path()).args(arguments.split(' '));
    command.args(["--config", "ports.toml", "--state-dir", "state", "--socket", "socket"]);
    command
}

/// Runs `pickctl` with one `yes` on standard input. Asserts exit status 1, and `expected_substring` in
/// its output.
#[track_caller]
fn assert_command_fails(
    directory: &SerialTestDirectory,
    arguments: &str,
    expected_substring: &str,
) {
    let mut command = create_command(directory, arguments);
    let output = command.stdin(directory.create_stdin("yes\n")).output().unwrap();
    let text = decode_stdout(&output) + &decode_stderr(&output);
    assert_eq!(output.status.code(), Some(1), "{arguments}: {text}");
    assert!(text.contains(expected_substring), "{arguments}: {text}");
}

#[test]
fn real_arm_with_a_simulated_control_box_is_rejected() {
    let directory = SerialTestDirectory::acquire();
    let _emulators = Emulators::start(ONE_FRUIT, &directory.join("rig"));
    directory.write_port_settings(&directory.join("rig/arm"), &directory.join("rig/box"));
    assert_command_fails(&directory, "hil --arm real", "--arm real needs --box real");
}

#[test]
fn real_arm_with_an_emulated_control_box_is_rejected_by_every_command_that_moves() {
    let directory = SerialTestDirectory::acquire();
    let _emulators = Emulators::start(ONE_FRUIT, &directory.join("rig"));
    let state = directory.join("state");
    let socket = directory.join("socket");
    let pseudo_terminal = directory.join("rig/box").canonicalize().unwrap();
    let expected = "no force or guard input";
    for control_box_port in [directory.join("rig/box"), pseudo_terminal] {
        let settings_path =
            directory.write_port_settings(HARDWARE_PORT.as_ref(), &control_box_port);
        assert_command_fails(&directory, "hil --arm real --box real", expected);
        assert_command_fails(&directory, "calibrate all", expected);
        assert_fails_with(
            PICKD,
            &[&"--config", &settings_path, &"--state-dir", &state, &"--socket", &socket],
            &[expected],
        );
    }
}

#[test]
fn swapped_ports_are_rejected_without_opening_the_arm_port() {
    let directory = SerialTestDirectory::acquire();
    let _emulators = Emulators::start(ONE_FRUIT, &directory.join("rig"));
    let arm_watcher = OpenWatcher::new(&directory.join("rig/arm"));
    let settings_path =
        directory.write_port_settings(&directory.join("rig/box"), &directory.join("rig/arm"));
    for arguments in ["doctor", "hil --arm real --box real", "hil --box real", "calibrate all"] {
        assert_command_fails(&directory, arguments, "swapped");
        assert!(!arm_watcher.was_opened(), "{arguments}");
    }
    let daemon = Daemon::spawn(&directory, &[&"--config", &settings_path]);
    daemon.assert_request_fails("home", &["swapped"]);
    assert!(!arm_watcher.was_opened());
}

#[test]
fn unidentified_hardware_port_is_not_opened_unattended() {
    let directory = SerialTestDirectory::acquire();
    let settings_path =
        directory.write_port_settings(&directory.join("arm"), HARDWARE_PORT.as_ref());
    assert_command_fails(&directory, "doctor", "not known to be the control box");
    let daemon = Daemon::spawn(&directory, &[&"--config", &settings_path]);
    let expected = ["not known to be the control box", "pickctl hil --box real"];
    daemon.assert_request_fails("home", &expected);
}

/// Runs `hil --box real` on a pseudo-terminal, and confirms only the first prompt, which opens the port.
fn commission_control_box_link(directory: &SerialTestDirectory) {
    const PROMPT_SUFFIX: &[u8] = b"if so: ";
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _runtime_context = runtime.enter();
    let (mut master, slave) = SerialStream::pair().unwrap();
    let mut command = create_command(directory, "hil --box real");
    command.stdin(File::open(slave.name().unwrap()).unwrap());
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut response = "yes\n";
    let mut stderr = Vec::new();
    for byte in BufReader::new(child.stderr.take().unwrap()).bytes() {
        stderr.push(byte.unwrap());
        if stderr.ends_with(PROMPT_SUFFIX) {
            master.write_all(response.as_bytes()).unwrap();
            response = "no\n";
        }
    }
    child.wait().unwrap();
}

#[test]
fn doctor_opens_an_unidentified_port_only_after_hil_has_found_the_control_box_on_it() {
    let directory = SerialTestDirectory::acquire();
    let _emulators = Emulators::start(ONE_FRUIT, &directory.join("rig"));
    let arm_port = directory.join("rig/arm").canonicalize().unwrap();
    let control_box_port = directory.join("rig/box").canonicalize().unwrap();
    let arm_watcher = OpenWatcher::new(&arm_port);
    let control_box_watcher = OpenWatcher::new(&control_box_port);
    let write_swapped_settings = || directory.write_port_settings(&control_box_port, &arm_port);

    write_swapped_settings();
    assert_command_fails(&directory, "doctor", "not known to be the control box");
    assert!(!arm_watcher.was_opened());

    directory.write_port_settings(&arm_port, &control_box_port);
    commission_control_box_link(&directory);
    assert!(control_box_watcher.was_opened());
    assert_command_fails(&directory, "doctor", "responds, force");

    write_swapped_settings();
    assert_command_fails(&directory, "doctor", "swapped");
    assert!(!arm_watcher.was_opened());
}
