//! `pickctl history`: prints the pick history as text, JSON or CSV.

use std::io::{BufWriter, Write};
use std::path::Path;

use control::status::Step;
use pickd::record::history::{
    AttemptRow, CauseCount, DailyTotals, History, HistorySummary, Totals,
};
use strum::VariantArray;

use crate::output;
use crate::path_args::{StateDirectoryArgs, query_daemon_status};

/// A column of seconds for each step follows these.
const ATTEMPT_COLUMNS: [&str; 10] =
    ["id", "time", "x_mm", "y_mm", "z_mm", "width_mm", "class", "outcome", "cause", "seconds"];
const DAILY_COLUMNS: [&str; 8] = [
    "day",
    "attempts",
    "picked",
    "failed",
    "interrupted",
    "working_s",
    "success_rate",
    "picked_per_hour",
];
/// A spreadsheet can evaluate a cell that starts with one of these as a formula.
const FORMULA_PREFIXES: [char; 7] = ['=', '+', '-', '@', '\t', '\r', '\n'];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    state: StateDirectoryArgs,
    /// First day to include: a date such as 2027-01-31, or `today`
    #[arg(long, value_name = "DAY")]
    since: Option<String>,
    /// List each attempt, instead of the totals
    #[arg(long)]
    list: bool,
    /// Print one JSON object; with --list, one per line
    #[arg(long)]
    json: bool,
    /// Print CSV: one row per day, or with --list per attempt
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub fn run_subcommand(socket_path: &Path, args: &Args) -> anyhow::Result<()> {
    let daemon_status = match args.state.state_directory {
        Some(_) => None,
        None => query_daemon_status(socket_path),
    };
    let history = History::open_read_only(&args.state.resolve_directory(daemon_status.as_ref()))?;
    let first_day = match args.since.as_deref() {
        Some(day) if day.eq_ignore_ascii_case("today") => Some(history.get_local_date()?),
        day => day.map(String::from),
    };
    let first_day = first_day.as_deref();
    let mut writer = BufWriter::new(std::io::stdout().lock());
    if args.list && args.csv {
        write_attempts_csv(&history, first_day, &mut writer)?;
    } else if args.list && args.json {
        history.visit_attempts(first_day, |attempt| {
            Ok(writeln!(writer, "{}", serde_json::to_string(&attempt)?)?)
        })?;
    } else if args.list {
        history.visit_attempts(first_day, |attempt| write_attempt_line(&attempt, &mut writer))?;
    } else if args.csv {
        write_daily_csv(&history.summarize(first_day)?, &mut writer)?;
    } else if args.json {
        output::print_json(&history.summarize(first_day)?)?;
    } else {
        write_summary_table(&history.summarize(first_day)?, &mut writer)?;
    }
    Ok(writer.flush()?)
}

fn write_attempt_line(attempt: &AttemptRow, writer: &mut impl Write) -> anyhow::Result<()> {
    let AttemptRow { time, position_mm, width_mm, class, outcome, cause, seconds, .. } = attempt;
    Ok(writeln!(
        writer,
        "{time} {seconds:5.1} s  {width_mm} mm {} at {position_mm:?}: {outcome} {cause}",
        class.escape_debug()
    )?)
}

/// Prevents CSV injection, by prefixing an apostrophe to text that looks like a formula.
fn escape_formula(text: String) -> String {
    if text.trim_start_matches(' ').starts_with(FORMULA_PREFIXES) {
        format!("'{text}")
    } else {
        text
    }
}

/// Unwraps an I/O error, so that [`output::report_result`] can recognise a broken pipe.
fn write_csv_row(
    writer: &mut csv::Writer<impl Write>,
    cells: impl IntoIterator<Item: AsRef<[u8]>>,
) -> anyhow::Result<()> {
    writer.write_record(cells).map_err(|error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error.into(),
        kind => anyhow::anyhow!("{kind:?}"),
    })
}

fn write_attempts_csv(
    history: &History,
    first_day: Option<&str>,
    writer: impl Write,
) -> anyhow::Result<()> {
    let mut writer = csv::Writer::from_writer(writer);
    let steps: Vec<&Step> = Step::VARIANTS.iter().filter(|step| **step != Step::Wait).collect();
    let mut header = ATTEMPT_COLUMNS.map(String::from).to_vec();
    header.extend(steps.iter().map(|step| format!("{step}_s")));
    write_csv_row(&mut writer, header)?;
    history.visit_attempts(first_day, |attempt| {
        let mut cells = vec![attempt.id.to_string(), attempt.time];
        cells.extend(attempt.position_mm.map(|coordinate_mm| coordinate_mm.to_string()));
        cells.extend([
            attempt.width_mm.to_string(),
            escape_formula(attempt.class),
            attempt.outcome,
            escape_formula(attempt.cause),
            attempt.seconds.to_string(),
        ]);
        cells
            .extend(steps.iter().map(|step| attempt.steps_s.get(step).unwrap_or(&0.0).to_string()));
        write_csv_row(&mut writer, cells)
    })?;
    Ok(writer.flush()?)
}

fn write_daily_csv(summary: &HistorySummary, writer: impl Write) -> anyhow::Result<()> {
    let mut writer = csv::Writer::from_writer(writer);
    let format_rate = |rate: Option<f64>| rate.map(|rate| rate.to_string()).unwrap_or_default();
    write_csv_row(&mut writer, DAILY_COLUMNS)?;
    for DailyTotals { day, totals } in &summary.days {
        let cells = [
            day.clone(),
            totals.attempts.to_string(),
            totals.picked.to_string(),
            totals.failed.to_string(),
            totals.interrupted.to_string(),
            totals.working_s.to_string(),
            format_rate(totals.success_rate),
            format_rate(totals.picked_per_hour),
        ];
        write_csv_row(&mut writer, cells)?;
    }
    Ok(writer.flush()?)
}

fn write_summary_table(summary: &HistorySummary, writer: &mut impl Write) -> anyhow::Result<()> {
    writeln!(writer, "day         attempts   picked  success per hour")?;
    for DailyTotals { day, totals } in &summary.days {
        write_totals_row(day, totals, writer)?;
    }
    write_totals_row("all", &summary.totals, writer)?;
    if !summary.causes.is_empty() {
        writeln!(writer, "\nunsuccessful attempts, by cause")?;
    }
    for CauseCount { cause, attempts, .. } in &summary.causes {
        writeln!(writer, "{attempts:9}  {cause}")?;
    }
    Ok(())
}

fn write_totals_row(label: &str, totals: &Totals, writer: &mut impl Write) -> std::io::Result<()> {
    writeln!(
        writer,
        "{label:10} {:9} {:8} {:7.0}% {:8.0}",
        totals.attempts,
        totals.picked,
        100.0 * totals.success_rate.unwrap_or_default(),
        totals.picked_per_hour.unwrap_or_default()
    )
}
