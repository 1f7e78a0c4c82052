//! Installs the baseline runtimes, and runs the benchmark in `xtask/baselines`.

use std::path::PathBuf;
use std::process::Command;

use crate::process::{build_pickctl, get_repository_path, run_command};

const OUTPUT_DIRECTORY: &str = "target/baselines";
const CPU_PACKAGES: &[&str] = &["ultralytics", "onnx", "onnxruntime", "openvino"];
const CUDA_PACKAGES: &[&str] = &["torch", "torchvision", "opencv-python-headless"];

#[derive(Clone, Copy, PartialEq)]
pub enum Device {
    Cpu,
    Cuda,
}

/// Times the embedded model and each of `models` on `device`, and prints a table.
pub fn run_benchmark(models: &[PathBuf], device: Device) -> anyhow::Result<()> {
    let (device_name, features) = match device {
        Device::Cpu => ("cpu", ""),
        Device::Cuda => ("cuda", "cuda"),
    };
    let pickctl = build_pickctl(features)?;
    let output_directory = get_repository_path(OUTPUT_DIRECTORY);

    let mut benchmark = Command::new(install_packages(device)?);
    benchmark.arg(get_repository_path("xtask/baselines/compare.py"));
    benchmark.arg(device_name).arg(pickctl).arg(output_directory);
    benchmark.arg(get_repository_path("crates/detector/model/default.safetensors"));
    run_command(benchmark.args(models))
}

/// Compares `pickctl detect` on Ultralytics' exports with Ultralytics' own predictions.
pub fn check_ultralytics_agreement() -> anyhow::Result<()> {
    let mut command = Command::new(install_packages(Device::Cpu)?);
    command.arg(get_repository_path("xtask/baselines/ultralytics_agreement.py"));
    run_command(command.arg(build_pickctl("")?).arg(get_repository_path(OUTPUT_DIRECTORY)))
}

/// Creates a virtual environment with the packages for `device`, and returns its interpreter.
fn install_packages(device: Device) -> anyhow::Result<PathBuf> {
    let output_directory = get_repository_path(OUTPUT_DIRECTORY);
    let packages = match device {
        Device::Cpu => CPU_PACKAGES,
        Device::Cuda => CUDA_PACKAGES,
    };
    let mut create_environment = Command::new("python3");
    create_environment.args(["-m", "venv"]);
    if device == Device::Cuda {
        // A Jetson needs NVIDIA's build of PyTorch, which is installed system-wide and not on PyPI.
        create_environment.arg("--system-site-packages");
    }
    run_command(create_environment.arg(output_directory.join("python")))?;
    let python = output_directory.join("python/bin/python");
    run_command(Command::new(&python).args(["-m", "pip", "install", "--quiet"]).args(packages))?;
    Ok(python)
}
