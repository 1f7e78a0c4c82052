//! The result of a diagnostic check.

use serde::Serialize;

/// The outcome of a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CheckStatus {
    /// No problem was found.
    Ok,
    /// The robot can pick, but the problem should be fixed.
    Warning,
    /// The check would be unsafe, or depends on a check that failed.
    Skipped,
    /// The robot cannot pick.
    Failed,
}

/// A completed check.
#[derive(Debug, Serialize)]
pub struct CheckRecord {
    /// The subject of the check.
    #[serde(rename = "check")]
    pub name: &'static str,
    /// The outcome.
    #[serde(rename = "verdict")]
    pub status: CheckStatus,
    /// The observed values and, for a problem, the remedy.
    pub detail: String,
}

/// A [`CheckRecord`] without the name.
#[derive(Clone)]
pub(super) struct Diagnosis {
    pub status: CheckStatus,
    pub detail: String,
}

impl Diagnosis {
    pub fn ok(detail: impl Into<String>) -> Self {
        Self { status: CheckStatus::Ok, detail: detail.into() }
    }

    pub fn warning(detail: impl Into<String>) -> Self {
        Self { status: CheckStatus::Warning, detail: detail.into() }
    }

    pub fn skipped(detail: impl Into<String>) -> Self {
        Self { status: CheckStatus::Skipped, detail: detail.into() }
    }

    pub fn failed(detail: impl Into<String>) -> Self {
        Self { status: CheckStatus::Failed, detail: detail.into() }
    }

    /// A failure whose detail is the chain of causes of `error`.
    pub fn from_error(error: impl Into<anyhow::Error>) -> Self {
        Self::failed(format!("{:#}", error.into()))
    }
}

impl From<anyhow::Result<Self>> for Diagnosis {
    fn from(result: anyhow::Result<Self>) -> Self {
        result.unwrap_or_else(Self::from_error)
    }
}
