//! ONNX models through ONNX Runtime, whose library comes from Python's `onnxruntime` package.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::*;

const CHECK_FRAME: &str = "crates/detector/model/check-frame.jpg";
const FIND_LIBRARY: &str = "import importlib.util, pathlib
package = pathlib.Path(importlib.util.find_spec('onnxruntime').origin).parent
print(next(package.glob('capi/libonnxruntime.so*')))";

fn export_embedded_model(directory: &Path) -> PathBuf {
    let path = directory.join("model.onnx");
    run_pickctl(&[&"export", &"--out", &path, &"--size", &"448x256"]);
    path
}

fn create_pickctl_with_runtime() -> Command {
    let library = capture_stdout(Command::new("python3").args(["-c", FIND_LIBRARY]));
    let mut command = Command::new(PICKCTL);
    command.env("ORT_DYLIB_PATH", library.trim());
    command
}

#[test]
#[ignore = "needs onnxruntime"]
fn exported_model_gives_the_detections_of_the_embedded_model() {
    let directory = tempfile::tempdir().unwrap();
    let image = get_repository_path(CHECK_FRAME);
    let mut command = create_pickctl_with_runtime();
    command
        .args(["detect", "--json", "--model"])
        .arg(export_embedded_model(directory.path()))
        .arg(&image);
    let actual: Value = serde_json::from_str(&capture_stdout(&mut command)).unwrap();
    let expected = run_pickctl_json(&[&"detect", &image]);
    let [actual, expected] =
        [&actual, &expected].map(|report| report["detections"].as_array().unwrap());
    assert!(!expected.is_empty());
    assert_eq!(actual.len(), expected.len());
    for expected in expected {
        let is_same_box = |actual: &&Value| {
            let get_edge =
                |detection: &Value, index: usize| detection["box"][index].as_f64().unwrap();
            (0..4).all(|index| (get_edge(actual, index) - get_edge(expected, index)).abs() <= 1.0)
        };
        let actual =
            actual.iter().find(is_same_box).unwrap_or_else(|| panic!("no box like {expected}"));
        assert_eq!(actual["class"], expected["class"]);
        assert_near(get_f64(actual, "score"), get_f64(expected, "score"), 0.01);
    }
}

#[test]
#[ignore = "needs onnxruntime"]
fn doctor_names_the_execution_provider() {
    let directory = SerialTestDirectory::acquire();
    let model = export_embedded_model(directory.path());
    let settings = directory.write_file("settings.toml", &format!("detector.model = {model:?}"));
    let mut command = create_pickctl_with_runtime();
    command
        .arg("--socket")
        .arg(directory.join("socket"))
        .args(["doctor", "--config"])
        .arg(settings);
    assert_contains(&decode_stdout(&command.output().unwrap()), "CPUExecutionProvider");
}

#[test]
fn missing_runtime_is_reported_with_how_to_install_it() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new(PICKCTL);
    command.env("ORT_DYLIB_PATH", directory.path().join("absent.so"));
    command.args(["detect", "--model"]).arg(export_embedded_model(directory.path()));
    let output = command.arg(get_repository_path(CHECK_FRAME)).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_contains(&decode_stderr(&output), "pip install onnxruntime");
}
