//! Output, progress indicators and exit codes that all subcommands share.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

const SPINNER_PERIOD: Duration = Duration::from_millis(200);

/// Prints `value` as one line of JSON.
pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print_line(serde_json::to_string(value)?)
}

/// Prints a line to standard output. Unlike `println!`, returns an error on a broken pipe.
pub fn print_line(text: impl std::fmt::Display) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Creates a progress bar on standard error. It is hidden unless that is a terminal.
pub fn create_progress_bar(total_count: usize, unit: &str) -> ProgressBar {
    let template = format!("{{bar:30}} {{pos}}/{{len}} {unit}, {{eta}} left  {{msg}}");
    let style = ProgressStyle::with_template(&template).expect("the template is valid");
    ProgressBar::new(total_count as u64).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Runs `task` with a spinner on standard error. The spinner is hidden unless that is a terminal.
pub fn with_spinner<T>(message: &'static str, task: impl FnOnce() -> T) -> T {
    let style = ProgressStyle::with_template("{spinner} {msg}, for {elapsed}")
        .expect("the template is valid");
    let spinner = ProgressBar::new_spinner()
        .with_style(style)
        .with_message(message)
        .with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(SPINNER_PERIOD);
    task()
}

/// Fails a command that has already printed its errors.
#[derive(Debug, thiserror::Error)]
#[error("see above")]
pub struct AlreadyReported;

/// Prints the error in `result`, if any, and returns the exit code. A broken pipe on standard output,
/// which is an I/O error without context, is not printed.
pub fn report_result(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    let io_error_kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    let is_broken_stdout =
        error.chain().count() == 1 && io_error_kind == Some(io::ErrorKind::BrokenPipe);
    if !is_broken_stdout && !error.is::<AlreadyReported>() {
        eprintln!("pickctl: {error:#}");
    }
    ExitCode::FAILURE
}

/// Parses an argument in the range 0 to 1.
pub fn parse_fraction(text: &str) -> Result<f32, &'static str> {
    text.parse()
        .ok()
        .filter(|value| (0.0..=1.0).contains(value))
        .ok_or("expected a number from 0 to 1")
}
