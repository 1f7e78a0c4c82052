//! Runs programs to completion, and checks their output.

use std::ffi::OsStr;
use std::process::{Command, Output};

use serde_json::Value;

use super::assert_contains;

pub const PICKD: &str = env!("CARGO_BIN_EXE_pickd");
pub const PICKCTL: &str = env!("CARGO_BIN_EXE_pickctl");

/// A command-line argument, so that one list can mix strings and paths.
pub type Argument<'a> = &'a dyn AsRef<OsStr>;

pub fn run_program(program: &str, arguments: &[Argument]) -> Output {
    Command::new(program).args(arguments).output().unwrap()
}

/// Asserts that `command` succeeds, and returns its standard output.
#[track_caller]
pub fn capture_stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", decode_stderr(&output));
    decode_stdout(&output)
}

/// Asserts that `pickctl` succeeds, and returns its standard output.
#[track_caller]
pub fn run_pickctl(arguments: &[Argument]) -> String {
    capture_stdout(Command::new(PICKCTL).args(arguments))
}

/// Asserts that `pickctl` succeeds with `--json` appended, and parses its standard output.
#[track_caller]
pub fn run_pickctl_json(arguments: &[Argument]) -> Value {
    serde_json::from_str(&run_pickctl(&[arguments, &[&"--json"]].concat())).unwrap()
}

/// Asserts that `program` exits with status 1 and one error message, and that its standard error
/// contains all `expected_substrings`.
#[track_caller]
pub fn assert_fails_with(program: &str, arguments: &[Argument], expected_substrings: &[&str]) {
    let output = run_program(program, arguments);
    let stderr = decode_stderr(&output);
    assert_eq!(output.status.code(), Some(1), "{stderr}");
    // An error message starts with the program's name.
    let message_count = stderr.lines().filter(|line| line.starts_with("pick")).count();
    assert_eq!(message_count, 1, "{stderr}");
    for expected_substring in expected_substrings {
        assert_contains(&stderr, expected_substring);
    }
}

pub fn decode_stdout(output: &Output) -> String {
    String::from_utf8(output.stdout.clone()).unwrap()
}

pub fn decode_stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}
