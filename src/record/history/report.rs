//! Queries of the history. The field names of these structs are the keys of `pickctl history --json`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::ensure;
use control::status::Step;
use serde::Serialize;

use super::History;
use super::attempt_tracker::StoredOutcome;
use super::integrity::InvalidRows;
use super::schema::classify_format_1_message;

const SECONDS_PER_HOUR: f64 = 3600.0;

/// Counts and rates over a set of attempts.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Totals {
    /// The number of attempts, including an open one.
    pub attempts: u64,
    /// The number of attempts that gave a fruit.
    pub picked: u64,
    /// The number of attempts that the controller abandoned.
    pub failed: u64,
    /// The number of attempts that a request or a fault ended.
    pub interrupted: u64,
    /// The duration of the attempts, including the scans that preceded them.
    pub working_s: f64,
    /// `picked` divided by `attempts`.
    pub success_rate: Option<f64>,
    /// `picked` per hour of `working_s`.
    pub picked_per_hour: Option<f64>,
}

impl Totals {
    fn add_group(&mut self, group: &AttemptGroup) {
        match group.outcome {
            Some(StoredOutcome::Picked) => self.picked += group.attempt_count,
            Some(StoredOutcome::Failed) => self.failed += group.attempt_count,
            Some(StoredOutcome::Interrupted) => self.interrupted += group.attempt_count,
            Some(StoredOutcome::Open) | None => {}
        }
        self.attempts += group.attempt_count;
        self.working_s = round_to_thousandths(self.working_s + group.duration_s);
        let picked = self.picked as f64;
        self.success_rate = Some(round_to_thousandths(picked / self.attempts as f64));
        self.picked_per_hour = (self.working_s > 0.0)
            .then(|| round_to_thousandths(SECONDS_PER_HOUR * picked / self.working_s));
    }
}

fn round_to_thousandths(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

/// The totals of one day.
#[derive(Debug, Serialize)]
pub struct DailyTotals {
    /// The local date, such as 2027-01-31.
    pub day: String,
    /// The totals of the attempts that started on `day`.
    #[serde(flatten)]
    pub totals: Totals,
}

/// The number of attempts that gave no fruit for one reason.
#[derive(Debug, Serialize)]
pub struct CauseCount {
    /// The stable identifier of the reason. It is empty if the rows have none.
    pub reason_code: String,
    /// The most frequent message of these attempts.
    pub cause: String,
    /// The number of attempts.
    pub attempts: u64,
}

/// The totals of a range of days.
#[derive(Debug, Default, Serialize)]
pub struct HistorySummary {
    /// The totals of all `days`.
    #[serde(flatten)]
    pub totals: Totals,
    /// Most frequent first.
    pub causes: Vec<CauseCount>,
    /// Oldest first.
    pub days: Vec<DailyTotals>,
}

/// One row of the table `attempts`.
#[derive(Clone, Debug, Serialize)]
#[expect(missing_docs, reason = "attempts.sql describes the columns")]
pub struct AttemptRow {
    pub id: i64,
    /// The start in UTC, in ISO 8601 form.
    pub time: String,
    #[serde(rename = "at_mm")]
    pub position_mm: [i32; 3],
    pub width_mm: u32,
    pub class: String,
    pub outcome: String,
    pub reason_code: String,
    pub cause: String,
    pub seconds: f64,
    pub steps_s: BTreeMap<Step, f64>,
    pub has_thumbnail: bool,
}

impl AttemptRow {
    fn decode(row: &rusqlite::Row) -> anyhow::Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            time: row.get("time")?,
            position_mm: [row.get("x_mm")?, row.get("y_mm")?, row.get("z_mm")?],
            width_mm: row.get("width_mm")?,
            class: row.get("class")?,
            outcome: row.get("outcome")?,
            reason_code: decode_reason_code(row)?,
            cause: row.get("cause")?,
            seconds: round_to_thousandths(row.get("seconds")?),
            steps_s: serde_json::from_str(row.get_ref("steps")?.as_str()?)?,
            has_thumbnail: row.get("has_thumbnail")?,
        })
    }
}

/// One row of the table `totals`: the attempts of one day that have the same outcome and message.
struct AttemptGroup {
    day: String,
    outcome: Option<StoredOutcome>,
    reason_code: String,
    message: String,
    attempt_count: u64,
    duration_s: f64,
}

impl AttemptGroup {
    fn decode(row: &rusqlite::Row) -> rusqlite::Result<Self> {
        Ok(Self {
            day: row.get("day")?,
            outcome: StoredOutcome::parse(&row.get::<_, String>("outcome")?),
            reason_code: decode_reason_code(row)?,
            message: row.get("cause")?,
            attempt_count: row.get::<_, u32>("attempts")?.into(),
            duration_s: row.get("seconds")?,
        })
    }
}

/// The column is NULL in a query of format 1, and the code is then derived from the message.
fn decode_reason_code(row: &rusqlite::Row) -> rusqlite::Result<String> {
    match row.get("reason_code")? {
        Some(code) => Ok(code),
        None => Ok(classify_format_1_message(&row.get::<_, String>("cause")?).into()),
    }
}

/// Sums the attempts by reason code. A message that has no code is a reason of its own.
fn count_causes(groups: &[AttemptGroup]) -> Vec<CauseCount> {
    let mut message_counts = BTreeMap::<(&str, &str), u64>::new();
    for group in groups.iter().filter(|group| !group.message.is_empty()) {
        *message_counts.entry((&group.message, &group.reason_code)).or_default() +=
            group.attempt_count;
    }
    let mut message_counts = Vec::from_iter(message_counts);
    message_counts.sort_by_key(|(_, count)| Reverse(*count));

    let mut causes: Vec<CauseCount> = Vec::new();
    for ((message, code), attempts) in message_counts {
        match causes.iter_mut().find(|cause| !code.is_empty() && cause.reason_code == code) {
            Some(cause) => cause.attempts += attempts,
            None => {
                causes.push(CauseCount {
                    reason_code: code.into(),
                    cause: message.into(),
                    attempts,
                });
            }
        }
    }
    causes.sort_by_key(|cause| Reverse(cause.attempts));
    causes
}

impl History {
    /// Returns the current local date, such as 2027-01-31.
    pub fn get_local_date(&self) -> anyhow::Result<String> {
        self.run_with_remedy(|| {
            Ok(self
                .connection
                .query_row("SELECT date('now', 'localtime')", [], |row| row.get(0))?)
        })
    }

    /// Returns the totals from `first_day` on, or of all days if that is `None`.
    pub fn summarize(&self, first_day: Option<&str>) -> anyhow::Result<HistorySummary> {
        let groups = self.run_with_remedy(|| self.read_attempt_groups(first_day))?;
        let mut summary = HistorySummary { causes: count_causes(&groups), ..Default::default() };
        for day_groups in groups.chunk_by(|first, second| first.day == second.day) {
            let mut totals = Totals::default();
            for group in day_groups {
                totals.add_group(group);
                summary.totals.add_group(group);
            }
            summary.days.push(DailyTotals { day: day_groups[0].day.clone(), totals });
        }
        Ok(summary)
    }

    /// Calls `visit` for each attempt from `first_day` on, or for all if that is `None`, oldest first.
    /// Rows that cannot be decoded are skipped, and reported in an error at the end.
    pub fn visit_attempts(
        &self,
        first_day: Option<&str>,
        visit: impl FnMut(AttemptRow) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let invalid_rows = self.run_with_remedy(|| {
            let lower_bound = self.validate_first_day(first_day)?;
            self.visit_rows("WHERE day >= ?1 ORDER BY day, id", lower_bound, visit)
        })?;
        invalid_rows.map_or(Ok(()), |invalid_rows| Err(invalid_rows.into()))
    }

    /// Returns those of the newest `row_count` rows that can be decoded, and a description of the others.
    pub(super) fn read_recent_attempts(
        &self,
        row_count: u32,
    ) -> anyhow::Result<(Vec<AttemptRow>, Option<InvalidRows>)> {
        let mut rows = Vec::new();
        let invalid_rows = self.visit_rows("ORDER BY id DESC LIMIT ?1", row_count, |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok((rows, invalid_rows))
    }

    /// Returns the lower bound for the column `day`. The empty string precedes every date.
    fn validate_first_day<'a>(&self, first_day: Option<&'a str>) -> anyhow::Result<&'a str> {
        let Some(day) = first_day else { return Ok("") };
        let is_date: bool =
            self.connection
                .query_row("SELECT date(?1, '+0 days') IS ?1", [day], |row| row.get(0))?;
        ensure!(is_date, "`{day}` is not a date such as 2027-01-31");
        Ok(day)
    }

    /// Returns the SQL that selects the reason code. Format 1 has no such column.
    fn format_reason_code_sql(&self) -> &'static str {
        if self.format == 1 { "NULL AS reason_code" } else { "reason_code" }
    }

    fn read_attempt_groups(&self, first_day: Option<&str>) -> anyhow::Result<Vec<AttemptGroup>> {
        let mut statement = self.connection.prepare(&format!(
            "SELECT day, outcome, {}, cause, attempts, seconds FROM totals WHERE day >= ?1 ORDER BY day",
            self.format_reason_code_sql()
        ))?;
        let groups =
            statement.query_map([self.validate_first_day(first_day)?], AttemptGroup::decode)?;
        Ok(groups.collect::<Result<_, _>>()?)
    }

    /// Calls `visit` for each decodable row that `clause` selects. `parameter` is its `?1`.
    fn visit_rows(
        &self,
        clause: &str,
        parameter: impl rusqlite::ToSql,
        mut visit: impl FnMut(AttemptRow) -> anyhow::Result<()>,
    ) -> anyhow::Result<Option<InvalidRows>> {
        let mut statement = self.connection.prepare(&format!(
            "SELECT id, strftime('%Y-%m-%dT%H:%M:%SZ', began, 'unixepoch') AS time, x_mm, y_mm, z_mm,
                 width_mm, class, outcome, {}, cause, seconds, steps,
                 id IN (SELECT attempt FROM thumbnails) AS has_thumbnail
             FROM attempts {clause}",
            self.format_reason_code_sql()
        ))?;
        let mut rows = statement.query([parameter])?;
        let mut invalid_rows: Option<InvalidRows> = None;
        while let Some(row) = rows.next()? {
            match (AttemptRow::decode(row), &mut invalid_rows) {
                (Ok(attempt), _) => visit(attempt)?,
                (Err(_), Some(invalid_rows)) => invalid_rows.count += 1,
                (Err(error), None) => {
                    invalid_rows = Some(InvalidRows {
                        path: self.path.clone(),
                        count: 1,
                        first_id: row.get("id")?,
                        first_cause: error.to_string(),
                    });
                }
            }
        }
        Ok(invalid_rows)
    }
}
