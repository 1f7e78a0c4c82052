//! The result of a commissioning check.

use std::fmt;
use std::time::Duration;

use calibration::CalibrationError;
use safety::fault::Fault;

/// Why a check or a calibration step did not succeed.
#[derive(Debug, thiserror::Error)]
pub(super) enum CheckError {
    #[error("{0}")]
    Failed(String),
    #[error("the operator declined")]
    Declined,
}

impl From<Fault> for CheckError {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault.to_string())
    }
}

impl From<CalibrationError> for CheckError {
    fn from(error: CalibrationError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// `Ok` describes the measurements of a check that passed.
pub(super) type CheckResult = Result<String, CheckError>;

/// Returns `detail` as a pass if `has_passed`, and otherwise as a failure.
pub(super) fn to_check_result(has_passed: bool, detail: String) -> CheckResult {
    if has_passed { Ok(detail) } else { Err(CheckError::Failed(detail)) }
}

/// The outcome of a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum CheckStatus {
    /// The measurements are within their limits.
    #[strum(to_string = "ok")]
    Passed,
    /// A measurement is out of its limits, or a fault occurred.
    #[strum(to_string = "FAILED")]
    Failed,
    /// The operator declined, or a prerequisite check did not pass.
    #[strum(to_string = "skipped")]
    Skipped,
}

/// A completed check.
#[derive(Clone, Debug)]
pub struct CheckRecord {
    /// The name in reports.
    pub name: &'static str,
    /// The outcome.
    pub status: CheckStatus,
    /// The measurements, or the reason that the check did not pass.
    pub detail: String,
    pub(super) duration: Duration,
}

impl fmt::Display for CheckRecord {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:<8} {}: {}", self.status, self.name, self.detail)
    }
}
