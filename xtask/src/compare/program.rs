//! Runs the cases with one build of `pickctl`.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::Value;

use super::cases::{Case, GeneratedInput, ONE_FRUIT};
use super::difference::list_file_names;
use crate::process::capture_stdout;

/// The file in a case's directory that receives the command's standard output.
pub const STDOUT_FILE: &str = "stdout";
/// Contains the hash of the case. Written last, so that an interrupted case is run again.
const CASE_HASH_FILE: &str = "case-hash";
const EMULATOR_START_TIMEOUT: Duration = Duration::from_secs(300);
const EMULATOR_POLL_PERIOD: Duration = Duration::from_millis(100);

/// A build of `pickctl`, and the directory of its outputs.
pub struct Program {
    executable: PathBuf,
    output_directory: PathBuf,
}

impl Program {
    /// Keeps the outputs in a subdirectory of `cache_directory` that is named by the executable's hash.
    pub fn with_cached_outputs(executable: &Path, cache_directory: &Path) -> anyhow::Result<Self> {
        let bytes = fs::read(executable)
            .with_context(|| format!("cannot read {}", executable.display()))?;
        Self::new(executable, cache_directory.join(format!("old-{}", compute_hash(&bytes))))
    }

    /// Empties `cache_directory/new`, and keeps the outputs there. Its `inputs` links to that of `old`.
    pub fn with_fresh_outputs(
        executable: &Path,
        cache_directory: &Path,
        old: &Self,
    ) -> anyhow::Result<Self> {
        let output_directory = cache_directory.join("new");
        _ = fs::remove_dir_all(&output_directory);
        let program = Self::new(executable, output_directory)?;
        std::os::unix::fs::symlink(old.get_input_directory(), program.get_input_directory())?;
        Ok(program)
    }

    fn new(executable: &Path, output_directory: PathBuf) -> anyhow::Result<Self> {
        fs::create_dir_all(&output_directory)?;
        Ok(Self {
            executable: std::path::absolute(executable)?,
            output_directory: std::path::absolute(output_directory)?,
        })
    }

    fn get_input_directory(&self) -> PathBuf {
        self.output_directory.join("inputs")
    }

    fn create_command(&self, working_directory: &Path, arguments: &str) -> Command {
        let mut command = Command::new(&self.executable);
        // The socket is named so that no command queries a daemon that runs on this machine.
        command.args(["--socket", "socket"]).args(arguments.split_whitespace());
        command.current_dir(working_directory).stdin(Stdio::null());
        command.env("PICKD_SIM_CALIBRATION_CACHE", self.output_directory.join("calibrations"));
        // The cases run in parallel, one on each core.
        command.env("RAYON_NUM_THREADS", "1");
        command
    }

    /// Runs `case` unless its outputs are cached. Returns the directory of the outputs.
    pub fn run_case(&self, case: &Case) -> anyhow::Result<PathBuf> {
        let directory = self.output_directory.join(&case.name);
        let case_hash = compute_hash(case);
        let hash_path = directory.join(CASE_HASH_FILE);
        if fs::read_to_string(&hash_path).is_ok_and(|cached_hash| cached_hash == case_hash) {
            return Ok(directory);
        }
        _ = fs::remove_dir_all(&directory);
        fs::create_dir_all(&directory)?;
        fs::write(directory.join("scenario.toml"), &case.scenario)?;
        fs::write(directory.join("settings.toml"), &case.settings)?;
        let stdout = capture_stdout(&mut self.create_command(&directory, case.arguments))?;
        fs::write(directory.join(STDOUT_FILE), stdout)?;
        fs::write(hash_path, case_hash)?;
        Ok(directory)
    }

    /// Replays each recording of the simulated run in `case_directory`. Returns the first difference
    /// of each.
    pub fn replay_recordings(&self, case_directory: &Path) -> anyhow::Result<Vec<String>> {
        let recordings = list_recordings(&case_directory.join("recordings"))?;
        ensure!(!recordings.is_empty(), "{} has no recording", case_directory.display());
        let mut differences = Vec::new();
        for recording in recordings {
            let mut command = self.create_command(&self.output_directory, "replay --json");
            // A replay that differs has exit status 1, and still prints its report.
            let output = command.arg(&recording).output()?;
            let report: Value = serde_json::from_slice(&output.stdout).with_context(|| {
                format!("{command:?} failed: {}", String::from_utf8_lossy(&output.stderr))
            })?;
            if !output.status.success() || !report["difference"].is_null() {
                differences.push(format!("{}: {}", recording.display(), report["difference"]));
            }
        }
        Ok(differences)
    }

    /// Generates `input`, unless it is cached.
    pub fn generate_input(&self, input: GeneratedInput) -> anyhow::Result<()> {
        let directory = self.get_input_directory();
        let name = match input {
            GeneratedInput::Dataset => "dataset",
            GeneratedInput::RecordedCamera => "camera",
        };
        if directory.join(name).exists() {
            return Ok(());
        }
        fs::create_dir_all(&directory)?;
        _ = fs::remove_dir_all(directory.join("partial"));
        match input {
            GeneratedInput::Dataset => self.render_dataset(&directory)?,
            GeneratedInput::RecordedCamera => self.record_emulated_camera(&directory)?,
        }
        Ok(fs::rename(directory.join("partial"), directory.join(name))?)
    }

    /// Writes a dataset to `directory/partial`.
    fn render_dataset(&self, directory: &Path) -> anyhow::Result<()> {
        capture_stdout(&mut self.create_command(directory, "render --count 4 --out partial"))?;
        Ok(())
    }

    /// Writes a recorded camera to `directory/partial`, from emulators in `directory/rig`.
    fn record_emulated_camera(&self, directory: &Path) -> anyhow::Result<()> {
        _ = fs::remove_dir_all(directory.join("rig"));
        fs::write(directory.join("scenario.toml"), ONE_FRUIT)?;
        let mut emulate = self.create_command(directory, "emulate scenario.toml --dir rig");
        let mut emulators = emulate.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let arguments =
            "dry-run --config rig/emulated.toml --state-dir . --frames 4 --save partial";
        let result = wait_for_file(&directory.join("rig/emulated.toml"))
            .and_then(|()| capture_stdout(&mut self.create_command(directory, arguments)));
        emulators.kill()?;
        emulators.wait()?;
        result.map(drop)
    }
}

/// The numbered recordings in the subdirectories of `directory`, which has one for each seed.
fn list_recordings(directory: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut recordings = Vec::new();
    for seed_name in list_file_names(directory)? {
        let seed_directory = directory.join(seed_name);
        for name in list_file_names(&seed_directory)? {
            if name.to_string_lossy().starts_with("pickd-") {
                recordings.push(seed_directory.join(name));
            }
        }
    }
    Ok(recordings)
}

fn wait_for_file(path: &Path) -> anyhow::Result<()> {
    let started_at = Instant::now();
    while !path.exists() {
        ensure!(
            started_at.elapsed() < EMULATOR_START_TIMEOUT,
            "timed out after {EMULATOR_START_TIMEOUT:?} waiting for {}",
            path.display()
        );
        std::thread::sleep(EMULATOR_POLL_PERIOD);
    }
    Ok(())
}

/// A cache key. A new Rust version may change the hash function, which only invalidates the cache.
fn compute_hash(value: &impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
