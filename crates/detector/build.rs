//! With the `cuda` feature, compiles the kernels. Only the driver is needed to run them.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CUDA").is_none() {
        return;
    }
    println!("cargo::rerun-if-changed=cuda");
    println!("cargo::rerun-if-env-changed=CUDA_COMPUTE_CAP");
    println!("cargo::rerun-if-env-changed=NVCC");
    // The Orin is sm_87. A newer GPU JIT-compiles the embedded PTX on first use.
    let is_jetson = env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "aarch64");
    let gpu = env::var("CUDA_COMPUTE_CAP").unwrap_or(if is_jetson { "87" } else { "80" }.into());
    let nvcc = env::var("NVCC").unwrap_or("nvcc".into());
    let status = Command::new(&nvcc)
        .args(["-fatbin", "-std=c++17", "-Werror=all-warnings", &format!("-arch=sm_{gpu}")])
        .args(["cuda/kernels.cu", "-o"])
        .arg(Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("kernels.fatbin"))
        .status()
        .unwrap_or_else(|error| panic!("cannot run {nvcc}: {error}; put it on PATH, or set NVCC"));
    assert!(status.success(), "{nvcc} could not compile the kernels");
}
