//! No command replaces an existing file without `--overwrite`.

use std::fs;
use std::process::{Command, Output, Stdio};

use crate::support::*;

const USER_DATA: &str = "data that exists nowhere else";

fn run_in_directory(directory: &SerialTestDirectory, arguments: &str) -> Output {
    // Without the timeout, an `emulate` that wrongly starts would never exit.
    let mut command = Command::new("timeout");
    command.args(["20", PICKCTL, "--socket", "socket"]).args(arguments.split(' '));
    command.current_dir(directory.path()).stdin(Stdio::null()).output().unwrap()
}

fn create_user_file(directory: &SerialTestDirectory, relative_path: &str) {
    fs::create_dir_all(directory.join(relative_path).parent().unwrap()).unwrap();
    directory.write_file(relative_path, USER_DATA);
}

fn is_user_file_intact(directory: &SerialTestDirectory, relative_path: &str) -> bool {
    fs::read(directory.join(relative_path)).is_ok_and(|bytes| bytes == USER_DATA.as_bytes())
}

fn render_dataset(directory: &SerialTestDirectory) {
    assert!(run_in_directory(directory, "render --count 2 --out frames").status.success());
}

#[test]
fn every_command_rejects_an_existing_output_and_names_the_flag() {
    let directory = SerialTestDirectory::acquire();
    render_dataset(&directory);
    let mut failures = Vec::new();
    for (arguments, output_file) in [
        ("train frames --steps 1 --side 64 --out model", "model"),
        ("train frames --steps 1 --side 64 --out other", "other.curves.svg"),
        ("train frames --steps 1 --side 64 --resume --out resumed", "resumed"),
        ("export --out model.onnx", "model.onnx"),
        ("calibrate target", "target.svg"),
        ("detect frames/images/train --draw drawn", "drawn/000001.png"),
        ("dry-run frames --draw plan.png", "plan.png"),
        ("dry-run frames --save saved", "saved/camera.json"),
        ("eval frames --draw plots", "plots/mistakes.jpg"),
        ("count frames/images/train --video counted.mp4", "counted.mp4"),
        ("render --count 1 --out rendered", "rendered/data.yaml"),
        ("failures any.mcap --out failed", "failed/data.yaml"),
        ("sim --seed 3 --pictures images", "images/seed3-000100ms.jpg"),
        ("bench --boxes-only --save timed", "timed/frame0.png"),
        ("bundle --state-dir state --out bundle.tar.gz", "bundle.tar.gz"),
        ("fit-ripeness frames --out ripeness.json", "ripeness.json"),
        ("hil --out report", "report/proposed.toml"),
        ("manual docs", "docs/man/pickctl.1"),
        ("manual shell", "shell/completions/_pickd"),
        ("emulate --dir calibrated", "calibrated/calibration.json"),
        ("emulate --dir edited", "edited/emulated.toml"),
    ] {
        create_user_file(&directory, output_file);
        let output = run_in_directory(&directory, arguments);
        let stderr = decode_stderr(&output);
        if !is_user_file_intact(&directory, output_file) {
            failures.push(format!("{arguments}: replaced {output_file}"));
        } else if output.status.code() != Some(1) || !stderr.contains("--overwrite") {
            failures.push(format!("{arguments}: {}: {stderr}", output.status));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn overwrite_flag_replaces_the_output() {
    let directory = SerialTestDirectory::acquire();
    render_dataset(&directory);
    for (arguments, output_file) in [
        ("train frames --steps 1 --side 64 --out model", "model"),
        ("export --out model.onnx", "model.onnx"),
        ("calibrate target", "target.svg"),
        ("detect frames/images/train --draw drawn", "drawn/000001.png"),
        ("eval frames --draw plots", "plots/curves.svg"),
        ("render --count 1 --out rendered", "rendered/data.yaml"),
        ("bundle --state-dir state --out bundle.tar.gz", "bundle.tar.gz"),
        ("manual docs", "docs/man/pickctl.1"),
    ] {
        create_user_file(&directory, output_file);
        let output = run_in_directory(&directory, &format!("{arguments} --overwrite"));
        assert!(output.status.success(), "{arguments}: {}", decode_stderr(&output));
        assert!(!is_user_file_intact(&directory, output_file), "{arguments}");
    }
}
