//! Runs child processes and checks their exit status.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};

const REPOSITORY_ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Resolves `relative_path` against the repository's root.
pub fn get_repository_path(relative_path: &str) -> PathBuf {
    Path::new(REPOSITORY_ROOT).join(relative_path)
}

/// A cargo command in the repository's root. `arguments` is split at whitespace.
pub fn create_cargo_command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.args(arguments.split_whitespace()).current_dir(REPOSITORY_ROOT);
    command
}

/// Runs cargo in the repository's root. `arguments` is split at whitespace.
pub fn run_cargo(arguments: &str) -> anyhow::Result<()> {
    run_command(&mut create_cargo_command(arguments))
}

/// Builds `pickctl` in the release profile with the comma-separated `features`, and returns its path.
pub fn build_pickctl(features: &str) -> anyhow::Result<PathBuf> {
    run_cargo(&format!("build --release --bin pickctl --features={features}"))?;
    Ok(get_repository_path("target/release/pickctl"))
}

/// Runs `command` with inherited output, and fails unless its exit status is 0.
pub fn run_command(command: &mut Command) -> anyhow::Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed with {status}");
    Ok(())
}

/// Returns the standard output of `command`, and fails unless its exit status is 0.
pub fn capture_stdout(command: &mut Command) -> anyhow::Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed with {}: {stderr}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
