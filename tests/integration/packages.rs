//! The packaged and installed programs, outside the checkout. `cargo xtask package --test` runs these.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::*;

/// Extracts the package for `architecture`, and returns its `usr/bin`.
fn extract_package(directory: &SerialTestDirectory, architecture: &str) -> PathBuf {
    let version = env!("CARGO_PKG_VERSION");
    let package =
        get_repository_path(&format!("target/packages/pickd_{version}_{architecture}.deb"));
    let package_root = directory.join(architecture);
    capture_stdout(Command::new("dpkg-deb").arg("--extract").arg(package).arg(&package_root));
    package_root.join("usr/bin")
}

/// Runs `pickctl --json` in `directory`, and parses each line. `launcher` is the command line up to and
/// including the path of `pickctl`.
fn run_json_lines(
    directory: &SerialTestDirectory,
    launcher: &[Argument],
    arguments: &str,
) -> Vec<Value> {
    let mut command = Command::new(launcher[0]);
    command.args(&launcher[1..]).args(arguments.split(' ')).arg("--json");
    let stdout = capture_stdout(command.current_dir(directory.path()));
    stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn write_test_inputs(directory: &SerialTestDirectory) {
    directory.write_file("scenario.toml", ONE_FRUIT);
    directory.write_file("settings.toml", SHORT_SCAN);
    run_pickctl(&[&"render", &"--count", &"6", &"--out", &directory.join("frames")]);
}

/// Asserts that the programs in `binary_directory` simulate, detect, and pick as a daemon.
fn assert_programs_work(directory: &SerialTestDirectory, binary_directory: &Path) {
    let pickctl = binary_directory.join("pickctl");
    assert_eq!(run_json_lines(directory, &[&pickctl], "sim scenario.toml")[0]["picked"], 1);
    let images = run_json_lines(directory, &[&pickctl], "detect frames");
    assert!(images.iter().any(|image| image["detections"][0]["class"] == "ripe"));

    let mut daemon_command = Command::new(binary_directory.join("pickd"));
    daemon_command.args(["--sim", "scenario.toml", "--socket", "socket"]);
    let mut daemon = daemon_command.current_dir(directory.path()).spawn().unwrap();
    wait_until(|| directory.join("socket").exists());
    let mut start_command = Command::new(pickctl);
    start_command.args(["--socket", "socket", "start", "--wait"]);
    let start_output = start_command.current_dir(directory.path()).output();
    kill_process(Pid::from_child(&daemon), Signal::TERM).unwrap();
    assert!(daemon.wait().unwrap().success());
    assert_contains(&decode_stdout(&start_output.unwrap()), "1 picked");
}

#[test]
#[ignore = "needs the packages"]
fn amd64_package_works_and_contains_the_manual_and_completions() {
    let directory = SerialTestDirectory::acquire();
    write_test_inputs(&directory);
    assert_programs_work(&directory, &extract_package(&directory, "amd64"));
    for relative_path in [
        "man/man1/pickd.1.gz",
        "man/man1/pickctl-doctor.1.gz",
        "bash-completion/completions/pickctl",
        "doc/pickd/docs/install.md",
    ] {
        assert!(directory.join("amd64/usr/share").join(relative_path).exists(), "{relative_path}");
    }
}

#[test]
#[ignore = "needs the packages, and qemu-user"]
fn arm64_package_picks_and_matches_the_amd64_detections() {
    let directory = SerialTestDirectory::acquire();
    write_test_inputs(&directory);
    let amd64_pickctl = extract_package(&directory, "amd64").join("pickctl");
    let arm64_pickctl = extract_package(&directory, "arm64").join("pickctl");
    let qemu_launcher: &[Argument] = &[
        &"qemu-aarch64",
        &"-cpu",
        &"cortex-a76",
        &"-L",
        &"/usr/aarch64-linux-gnu",
        &arm64_pickctl,
    ];
    let list_detections = |launcher: &[Argument]| -> Vec<Value> {
        let images = run_json_lines(&directory, launcher, "detect frames");
        images.iter().flat_map(|image| image["detections"].as_array().unwrap().clone()).collect()
    };
    let expected_detections = list_detections(&[&amd64_pickctl]);
    let actual_detections = list_detections(qemu_launcher);
    assert!(expected_detections.len() > 10);
    assert_eq!(actual_detections.len(), expected_detections.len());

    let mut max_edge_error_px = 0.0_f64;
    let mut max_score_error = 0.0_f64;
    for (expected, actual) in expected_detections.iter().zip(&actual_detections) {
        assert_eq!(actual["class"], expected["class"]);
        let score_error = get_f64(actual, "score") - get_f64(expected, "score");
        max_score_error = max_score_error.max(score_error.abs());
        for edge in 0..4 {
            let edge_error_px =
                actual["box"][edge].as_f64().unwrap() - expected["box"][edge].as_f64().unwrap();
            max_edge_error_px = max_edge_error_px.max(edge_error_px.abs());
        }
    }
    println!(
        "{} detections differ by at most {max_edge_error_px} px and {max_score_error} in score",
        actual_detections.len()
    );
    assert!(max_edge_error_px <= 0.1001);
    assert!(max_score_error <= 0.001);
    let sim_arguments = "sim scenario.toml --config settings.toml";
    assert_eq!(run_json_lines(&directory, qemu_launcher, sim_arguments)[0]["picked"], 1);
}

#[test]
#[ignore = "builds the last commit again"]
fn cargo_install_from_git_gives_working_programs() {
    let directory = SerialTestDirectory::acquire();
    write_test_inputs(&directory);
    let repository_url = concat!("file://", env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new(env!("CARGO"));
    command.args(["install", "--locked", "--git", repository_url, "pickd"]);
    command.arg("--target-dir").arg(get_repository_path("target"));
    command.arg("--root").arg(directory.join("installed"));
    capture_stdout(command.current_dir(directory.path()));
    assert_programs_work(&directory, &directory.join("installed/bin"));
}
