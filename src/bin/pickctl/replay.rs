//! `pickctl replay`: runs a recording's inputs through the controller, and compares the outputs.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use pickd::record::replay::{self, Divergence, ReplayReport};

use crate::output;
use crate::path_args::{StateDirectoryArgs, query_daemon_status};

#[derive(clap::Args)]
pub struct Args {
    /// Recording [default: the newest in the state directory]
    #[arg(value_name = "FILE")]
    recording: Option<PathBuf>,
    #[command(flatten)]
    state: StateDirectoryArgs,
    /// Settings file to use instead of the recorded settings
    #[arg(long = "config", value_name = "FILE")]
    settings_file: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run_subcommand(socket_path: &Path, args: &Args) -> anyhow::Result<()> {
    let recording = match &args.recording {
        Some(path) => path.clone(),
        None => select_newest_recording(socket_path, &args.state)?,
    };
    let report = output::with_spinner("replaying", || {
        replay::replay_recording(&recording, args.settings_file.as_deref())
    })?;
    if args.json {
        output::print_json(&report)?;
    } else {
        print_report(&report)?;
    }
    ensure!(report.divergence.is_none(), output::AlreadyReported);
    Ok(())
}

/// Returns the newest recording in the state directory, and prints its path to standard error.
fn select_newest_recording(
    socket_path: &Path,
    state: &StateDirectoryArgs,
) -> anyhow::Result<PathBuf> {
    let state_directory = state.resolve_directory(query_daemon_status(socket_path).as_ref());
    let recording = replay::find_newest_recording(&state_directory).with_context(|| {
        format!("{} contains no recording; give the path of one", state_directory.display())
    })?;
    eprintln!("{}", recording.display());
    Ok(recording)
}

fn print_report(report: &ReplayReport) -> anyhow::Result<()> {
    let ReplayReport { version, input_count, command_count, end_time_s, events, divergence } =
        report;
    for (time_s, description) in events {
        output::print_line(format_args!("{time_s:10.3} s  {description}"))?;
    }
    let Some(Divergence { time_s, controller_state, recorded, replayed }) = divergence else {
        return output::print_line(format_args!(
            "identical: {command_count} commands and decisions from {input_count} inputs, up to \
             {end_time_s:.3} s"
        ));
    };
    output::print_line(format_args!(
        "the replay differs at {time_s:.3} s ({controller_state}), after {command_count} identical \
         commands"
    ))?;
    output::print_line(format_args!("  pickd {version} did: {}", format_outputs(recorded)))?;
    output::print_line(format_args!("  this version does: {}", format_outputs(replayed)))
}

fn format_outputs(outputs: &[String]) -> String {
    if outputs.is_empty() { "nothing".into() } else { outputs.join("; ") }
}
