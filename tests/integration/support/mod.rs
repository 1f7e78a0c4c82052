//! Helpers that run the real programs, and the controller against the simulator.

mod daemon;
mod directory;
pub mod http;
mod program;
mod scenarios;
mod simulation;
pub mod sweep;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::Value;

pub use self::daemon::{Daemon, Emulators};
pub use self::directory::SerialTestDirectory;
pub use self::program::*;
pub use self::scenarios::*;
pub use self::simulation::*;
pub use self::sweep::{get_first_seed, is_full_sweep};

/// Relative to the repository's root, which is the working directory of the tests.
pub const EMBEDDED_MODEL_PATH: &str = "crates/detector/model/default.safetensors";

const WAIT_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_PERIOD: Duration = Duration::from_millis(10);

/// Polls `predicate` until it is true, and panics after `WAIT_TIMEOUT`.
#[track_caller]
pub fn wait_until(mut predicate: impl FnMut() -> bool) {
    let started_at = Instant::now();
    while !predicate() {
        assert!(
            started_at.elapsed() < WAIT_TIMEOUT,
            "timed out after {WAIT_TIMEOUT:?} waiting for the condition at this line"
        );
        std::thread::sleep(POLL_PERIOD);
    }
}

#[track_caller]
pub fn assert_contains(text: &str, expected_substring: &str) {
    assert!(text.contains(expected_substring), "expected {expected_substring:?} in: {text}");
}

/// Asserts that `actual` differs from `expected` by less than `tolerance`.
#[track_caller]
pub fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!((actual - expected).abs() < tolerance, "expected {expected} ± {tolerance}: {actual}");
}

#[track_caller]
pub fn get_f64(object: &Value, key: &str) -> f64 {
    object[key].as_f64().unwrap_or_else(|| panic!("expected a number at {key:?} in: {object}"))
}

/// Resolves `relative_path` against the repository's root.
pub fn get_repository_path(relative_path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative_path)
}

/// Resolves `relative_path` against `PICKD_SHARED`, the directory of reference scenarios and datasets.
pub fn get_shared_path(relative_path: &str) -> PathBuf {
    let shared_directory = std::env::var_os("PICKD_SHARED").expect("PICKD_SHARED is not set");
    PathBuf::from(shared_directory).join(relative_path)
}

/// The detector model that `PICKD_MODEL` names, to be measured in place of the embedded one.
pub fn get_model_override() -> Option<PathBuf> {
    std::env::var_os("PICKD_MODEL").map(PathBuf::from)
}
