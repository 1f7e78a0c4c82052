//! Runs bindgen over the SDK's headers, for `layout.rs` to check against. Without an installed SDK
//! it also builds the stub library, against which the driver is then linked and tested.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The directories in which `zed-sdk-sys` searches for the SDK.
const SDK_DIRECTORIES: [&str; 2] = ["/usr/local/zed", "/opt/zed-sdk"];

fn read_env_var(name: &str) -> String {
    env::var(name).expect("cargo sets the variable")
}

/// Finds the headers that `zed-sdk-sys` vendors, through `cargo metadata`, since it exports no path.
fn find_include_directory() -> PathBuf {
    let mut cargo = Command::new(read_env_var("CARGO"));
    cargo.args(["metadata", "--format-version=1", "--filter-platform", &read_env_var("TARGET")]);
    let output = cargo.output().expect("cargo runs");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: serde_json::Value =
        serde_json::from_slice(&output.stdout).expect("the metadata is JSON");
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let manifest = packages
        .find(|package| package["name"] == "zed-sdk-sys")
        .and_then(|package| package["manifest_path"].as_str());
    Path::new(manifest.expect("zed-sdk-sys is a dependency"))
        .with_file_name("vendor/zed-c-api/include")
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=stub");
    let output_directory = PathBuf::from(read_env_var("OUT_DIR"));
    // No declaration that this crate uses needs a CUDA type, so the stub's CUDA headers suffice.
    let includes = [format!("-I{}", find_include_directory().display()), "-Istub".into()];
    bindgen::builder()
        .header_contents("zed.h", "#include <sl/c_api/zed_interface.h>")
        .clang_args(&includes)
        .allowlist_type("SL_(InitParameters|RuntimeParameters|CalibrationParameters|ERROR_CODE|MEASURE|VIEW|MEM)")
        .generate_comments(false)
        .layout_tests(false)
        .prepend_enum_name(false)
        .generate()
        .expect("the SDK's headers can be read")
        .write_to_file(output_directory.join("headers.rs"))
        .expect("OUT_DIR can be written");
    if SDK_DIRECTORIES.iter().any(|directory| Path::new(directory).join("lib").exists()) {
        return;
    }
    let mut compiler = cc::Build::new().get_compiler().to_command();
    compiler.args(includes).args(["-shared", "-Werror", "stub/sl_zed_c.c", "-o"]);
    let status = compiler
        .arg(output_directory.join("libsl_zed_c.so"))
        .status()
        .expect("the C compiler runs");
    assert!(status.success(), "the stub does not compile");
    println!("cargo::rustc-env=PICKD_ZED_STUB=1");
    println!("cargo::rustc-link-search=native={}", output_directory.display());
    println!("cargo::rustc-link-lib=dylib=sl_zed_c");
}
