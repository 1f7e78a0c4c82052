//! Tests the code that needs a GPU or a camera: on a GPU, or on stubs of the vendors' libraries.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;

use crate::baselines::{self, Device};
use crate::process::{create_cargo_command, get_repository_path, run_cargo, run_command};

const TEST_ARGUMENTS: &str = "test --locked --release --lib --test integration";
const CUDA_13_PACKAGES: [&str; 4] =
    ["cuda-version=13.0", "cuda-nvcc-tools", "cuda-nvcc-impl", "cuda-cudart-dev"];

/// Runs the CUDA tests on a GPU, and then the benchmark against PyTorch.
pub fn test_on_gpu() -> anyhow::Result<()> {
    run_cargo(&format!(
        "{TEST_ARGUMENTS} --features cuda -- --ignored cuda:: --skip stub --test-threads 1"
    ))?;
    baselines::run_benchmark(&[], Device::Cuda)
}

/// Builds the CUDA driver stub and tests on it. The `zed` crate builds its own stub.
pub fn test_on_stubs(cuda_headers: &Path) -> anyhow::Result<()> {
    let output_directory = get_repository_path("target/cuda-stub");
    std::fs::create_dir_all(&output_directory)?;
    compile_kernels_for_sm_90(&output_directory)?;
    compile_driver_stub(cuda_headers, &output_directory)?;
    let mut tests = create_cargo_command(&format!(
        "{TEST_ARGUMENTS} --features cuda,zed -- --include-ignored cuda:: zed::"
    ));
    run_command(tests.env("LD_LIBRARY_PATH", output_directory).env("PICKD_CUDA_STUB", "exact"))
}

fn compile_driver_stub(cuda_headers: &Path, output_directory: &Path) -> anyhow::Result<()> {
    let source_directory = get_repository_path("crates/detector/cuda/stub");
    let mut compiler = Command::new("c++");
    compiler.args(
        "-std=c++20 -O2 -march=native -shared -fPIC -Wall -Werror -Wno-unknown-pragmas".split(' '),
    );
    compiler.arg("-I").arg(&source_directory).arg("-I").arg(cuda_headers);
    compiler.arg(source_directory.join("libcuda.cpp"));
    run_command(compiler.arg("-o").arg(output_directory.join("libcuda.so")))
}

/// Checks that the kernels compile without warnings for the H100 with CUDA 13.0. CI compiles them
/// only for the Orin, with CUDA 12.6.
fn compile_kernels_for_sm_90(output_directory: &Path) -> anyhow::Result<()> {
    let mut nvcc = Command::new(find_or_install_nvcc_13()?);
    nvcc.args(["-fatbin", "-std=c++17", "-Werror=all-warnings", "-arch=sm_90"]);
    nvcc.arg(get_repository_path("crates/detector/cuda/kernels.cu"));
    run_command(nvcc.arg("-o").arg(output_directory.join("kernels-sm_90.fatbin")))
}

/// Returns `$NVCC_13`, or else the nvcc in `target/cuda-13.0`, installed from conda-forge if absent.
fn find_or_install_nvcc_13() -> anyhow::Result<PathBuf> {
    if let Some(nvcc) = std::env::var_os("NVCC_13") {
        return Ok(nvcc.into());
    }
    let prefix = get_repository_path("target/cuda-13.0");
    let nvcc = prefix.join("bin/nvcc");
    if !nvcc.exists() {
        let mut installer = Command::new("micromamba");
        installer.args(["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"]);
        run_command(installer.arg(&prefix).args(CUDA_13_PACKAGES))
            .context("cannot install CUDA 13.0; install micromamba, or set NVCC_13 to its nvcc")?;
    }
    Ok(nvcc)
}
