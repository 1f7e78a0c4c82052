//! The checklist of `docs/install.md`, from commissioning to a harvest, on the emulators' serial ports.

use std::process::Command;

use crate::support::*;

/// Substrings of the settings keys that the installer enters by hand.
const MANUAL_KEYS: [&str; 5] = [".port", ".socket", "cup.", "blade.", "crop."];

#[test]
#[ignore = "takes minutes of real time, on an idle machine"]
fn emulated_rig_is_commissioned_and_calibrated_and_then_picks() {
    let directory = SerialTestDirectory::acquire();
    let emulators = Emulators::start(TWO_FRUIT, &directory.join("rig"));
    let manual_settings: String = emulators
        .read_settings()
        .lines()
        .filter(|line| MANUAL_KEYS.iter().any(|key| line.contains(key)))
        .map(|line| format!("{line}\n"))
        .collect();
    let settings_path = directory.write_file("rig.toml", &manual_settings);
    let run_with_stdin = |arguments: &str, stdin: &str| {
        let mut command = Command::new(PICKCTL);
        command.args(arguments.split(' ')).args(["--config", "rig.toml", "--state-dir", "state"]);
        command.current_dir(directory.path()).stdin(directory.create_stdin(stdin));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}{}", decode_stderr(&output), decode_stdout(&output));
    };

    let confirmations = "yes\n".repeat(6) + "fire\n" + &"yes\n".repeat(20);
    run_with_stdin("hil --arm real --box real --camera real", &confirmations);
    let proposed_settings = directory.read_file("hil-1/proposed.toml");
    assert_contains(&proposed_settings, "The arm was emulated");
    directory.write_file("rig.toml", &(manual_settings + &proposed_settings));
    run_with_stdin("calibrate all", &"yes\n".repeat(40));
    run_with_stdin("doctor", "");

    let daemon = Daemon::start(&directory, &[&"--config", &settings_path]);
    daemon.send_request("start");
    let status = daemon.wait_for_status(|status| status.finished || status.fault.is_some());
    assert_eq!(status.fault, None);
    assert_eq!(status.picked_count, 2);
    assert_eq!(emulators.compute_score().picked_count, 2);
}
