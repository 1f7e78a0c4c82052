//! Runs checks in sequence, and skips those whose prerequisites did not pass.

use settings::Settings;
use tokio::time::Instant;

use super::report::DeviceBackends;
use super::{CheckId, Report};
use crate::commissioning::check::{CheckError, CheckResult};
use crate::commissioning::{CheckRecord, CheckStatus, OperatorPrompt};

pub(super) struct CheckRunner<'a> {
    operator: &'a dyn OperatorPrompt,
    backends: DeviceBackends,
    records: Vec<CheckRecord>,
    passed_checks: Vec<CheckId>,
    /// For each check that was skipped for a prerequisite, the check that caused the first skip.
    root_causes: Vec<(CheckId, CheckId)>,
}

impl<'a> CheckRunner<'a> {
    pub fn new(operator: &'a dyn OperatorPrompt, settings: &Settings) -> Self {
        Self {
            operator,
            backends: DeviceBackends::new(operator, settings),
            records: Vec::new(),
            passed_checks: Vec::new(),
            root_causes: Vec::new(),
        }
    }

    /// Awaits `check` only if all `prerequisites` have passed, then records and reports the outcome.
    pub async fn run_check(
        &mut self,
        id: CheckId,
        prerequisites: &[CheckId],
        check: impl Future<Output = CheckResult>,
    ) {
        let started_at = Instant::now();
        let (status, detail) = if let Some(root_cause) = self.find_root_cause(prerequisites) {
            self.root_causes.push((id, root_cause));
            (CheckStatus::Skipped, format!("\"{}\" did not pass", root_cause.name()))
        } else {
            match check.await {
                Ok(detail) => (CheckStatus::Passed, detail),
                Err(CheckError::Failed(cause)) => (CheckStatus::Failed, cause),
                Err(error @ CheckError::Declined) => (CheckStatus::Skipped, error.to_string()),
            }
        };
        if status == CheckStatus::Passed {
            self.passed_checks.push(id);
        }
        let duration = started_at.elapsed();
        let record = CheckRecord { name: id.name(), status, detail, duration };
        self.operator.report_check(&record);
        self.records.push(record);
    }

    /// Traces the first unmet prerequisite back to the check that failed or was declined.
    fn find_root_cause(&self, prerequisites: &[CheckId]) -> Option<CheckId> {
        let unmet = *prerequisites.iter().find(|id| !self.passed_checks.contains(id))?;
        let inherited = self.root_causes.iter().find(|(skipped, _)| *skipped == unmet);
        Some(inherited.map_or(unmet, |(_, root_cause)| *root_cause))
    }

    pub fn into_report(self, measured_settings: &Settings) -> Report {
        Report::new(self.records, self.passed_checks, self.backends, measured_settings)
    }
}
