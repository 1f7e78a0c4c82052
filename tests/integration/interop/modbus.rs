//! Both ends of the control box's protocol, each against a third-party Modbus implementation.
//! The register numbers are those of `docs/control-box.md`.

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::support::*;

const COMMAND_ADDRESS: u16 = 0;
const STATUS_ADDRESS: u16 = 100;
const PROTOCOL_IDENTIFIER: u16 = 0xDF01;

/// Offsets from `STATUS_ADDRESS`.
mod status_offset {
    pub const IDENTIFIER: usize = 0;
    pub const SEQUENCE: usize = 1;
    pub const FLAGS: usize = 2;
    pub const CUTTER: usize = 3;
    pub const GRIP: usize = 4;
    pub const FORCE: usize = 5;
    pub const PERMIT_COUNT: usize = 6;
    pub const FIRING_COUNT: usize = 7;
    pub const CANCEL_REASON: usize = 8;
    pub const TARE: usize = 9;
}

const RESTARTED_FLAG: u16 = 1 << 5;
const PARKED_FLAG: u16 = 1 << 6;
const TARE_ACTION: u16 = 1;
const PERMIT_ACTION: u16 = 2;
const ABORT_ACTION: u16 = 4;
const ACKNOWLEDGE_RESTART_ACTION: u16 = 6;
const INVALID_ACTION: u16 = 99;
const HOST_LOST_REASON: u16 = 3;

/// Kills the child process on drop, so that a failed test leaves none running.
struct ChildGuard(Child);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Writes `values` at `address` with `mbpoll`, or reads ten registers if `values` is empty. Returns the
/// registers that it read, or its standard error.
fn run_mbpoll(port: &Path, address: u16, values: &[u16]) -> Result<Vec<u16>, String> {
    let mut command = Command::new("mbpoll");
    command.args("-m rtu -a 1 -b 115200 -P none -s 2 -0 -1 -t 4:hex".split(' '));
    command.arg("-r").arg(address.to_string());
    if values.is_empty() {
        command.arg("-c10");
    }
    command.arg(port).args(values.iter().map(u16::to_string));
    let output = command.output().expect("cannot run mbpoll");
    if !output.status.success() {
        return Err(decode_stderr(&output));
    }
    let parse_register = |line: &str| {
        let (_, hex_digits) = line.split_once("0x").unwrap();
        u16::from_str_radix(hex_digits.trim(), 16).unwrap()
    };
    let stdout = decode_stdout(&output);
    Ok(stdout.lines().filter(|line| line.starts_with('[')).map(parse_register).collect())
}

#[test]
#[ignore = "needs mbpoll"]
fn mbpoll_reads_and_commands_the_emulated_control_box() {
    use status_offset::*;
    let directory = SerialTestDirectory::acquire();
    let mut command = Command::new(PICKCTL);
    command.arg("--socket").arg(directory.join("socket"));
    command.args(["emulate", "--dir"]).arg(directory.join("rig"));
    let _emulators = ChildGuard(command.stdout(Stdio::null()).spawn().unwrap());
    wait_until(|| directory.join("rig/emulated.toml").exists());
    let port = directory.join("rig/box");
    let read_status = || run_mbpoll(&port, STATUS_ADDRESS, &[]).unwrap();
    let send_command = |sequence: u16, action: u16, [lifetime_ms, trigger_cn]: [u16; 2]| {
        run_mbpoll(&port, COMMAND_ADDRESS, &[sequence, action, lifetime_ms, trigger_cn, 0])
    };

    let status = read_status();
    assert_eq!(status[IDENTIFIER], PROTOCOL_IDENTIFIER);
    assert_eq!(status[SEQUENCE], 0);
    assert_eq!(status[FLAGS], RESTARTED_FLAG | PARKED_FLAG);
    assert_eq!(status[CUTTER], 0);
    assert_eq!(status[GRIP], 0);

    send_command(1, ACKNOWLEDGE_RESTART_ACTION, [0, 0]).unwrap();
    let status = read_status();
    assert_eq!(status[SEQUENCE], 1);
    assert_eq!(status[FLAGS], PARKED_FLAG);

    send_command(2, TARE_ACTION, [0, 0]).unwrap();
    let status = read_status();
    assert!(status[FORCE].cast_signed().abs() < 50, "{status:?}");
    assert_ne!(status[TARE], 0);

    // The permit is granted, and then cancelled because mbpoll sends no heartbeat.
    send_command(3, PERMIT_ACTION, [5000, 350]).unwrap();
    wait_until(|| {
        let status = read_status();
        status[PERMIT_COUNT] == 1
            && status[FIRING_COUNT] == 0
            && status[CANCEL_REASON] == HOST_LOST_REASON
    });

    assert_contains(&send_command(4, INVALID_ACTION, [0, 0]).unwrap_err(), "Illegal data value");
    let out_of_range_read = run_mbpoll(&port, STATUS_ADDRESS + 5, &[]);
    assert_contains(&out_of_range_read.unwrap_err(), "Illegal data address");
}

#[test]
#[ignore = "needs pymodbus"]
fn driver_commands_a_pymodbus_server() {
    let directory = SerialTestDirectory::acquire();
    let emulators = Emulators::start(ONE_FRUIT, &directory.join("rig"));
    let arm_port = directory.join("rig/arm");
    let control_box_port = directory.join("pymodbus");
    let mut command = Command::new("python3");
    command.arg(get_repository_path("tests/integration/interop/control_box_server.py"));
    let mut server =
        ChildGuard(command.arg(&control_box_port).stdout(Stdio::piped()).spawn().unwrap());
    let settings = format!(
        "arm.port = {arm_port:?}\narm.open_at_startup = true\ncontrol_box.port = {control_box_port:?}"
    );
    let settings_path = directory.write_file("settings.toml", &settings);
    let daemon = Daemon::start(&directory, &[&"--config", &settings_path]);

    daemon.wait_for_status(|status| status.clear_to_move);
    let initial_height_mm = emulators.get_tcp_position().z;
    assert_eq!(daemon.send_request("jog z -10")["clear_to_move"], false);
    assert_near(emulators.get_tcp_position().z, initial_height_mm - 10.0, 1.0);
    daemon.terminate();

    let mut server_stdout = server.0.stdout.take().unwrap();
    drop(server);
    let mut action_log = String::new();
    server_stdout.read_to_string(&mut action_log).unwrap();
    let mut actions: Vec<u16> = action_log.lines().map(|line| line.parse().unwrap()).collect();
    actions.dedup();
    assert_eq!(actions, [ACKNOWLEDGE_RESTART_ACTION, ABORT_ACTION]);
}
