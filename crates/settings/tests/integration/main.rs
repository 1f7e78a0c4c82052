//! The tests of the settings crate, in one executable.

mod migration;
mod validation;

use pickd_settings::Settings;

/// Asserts that `text` is rejected, with an error that contains each of `expected_substrings`.
#[track_caller]
fn assert_rejected(text: &str, expected_substrings: &[&str]) {
    let error = Settings::parse(text).unwrap_err().to_string();
    for expected in expected_substrings {
        assert!(error.contains(expected), "{error:?} does not contain {expected:?}");
    }
}
