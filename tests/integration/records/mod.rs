//! The flight recorder and the history.

mod durability;
mod history;
mod history_damage;
mod recovery;
mod replay;
mod retention;

use std::path::{Path, PathBuf};

use pickd::record::flight::retention::list_recordings;
use pickd::record::replay::replay_recording;
use pickd::sim_harness::scenario_runner::ScenarioRunner;

use crate::support::create_runner;

/// A runner that records each run in `output_directory/seedN`.
fn create_recording_runner(
    scenario: &str,
    settings: &str,
    output_directory: &Path,
) -> ScenarioRunner {
    create_runner(scenario, settings).with_recording_directory(Some(output_directory.into()))
}

/// The numbered recordings in `directory`, oldest first.
fn list_recording_paths(directory: &Path) -> Vec<PathBuf> {
    list_recordings(directory).into_iter().map(|(_, path)| path).collect()
}

/// Asserts that no replay diverges, and returns the total number of commands.
#[track_caller]
fn assert_identical_replays(recording_paths: &[PathBuf]) -> usize {
    let mut command_count = 0;
    for path in recording_paths {
        let replay = replay_recording(path, None).unwrap();
        assert!(replay.divergence.is_none(), "{}: {:?}", path.display(), replay.divergence);
        command_count += replay.command_count;
    }
    command_count
}
