//! The daemon's log. It goes to standard error, which systemd connects to the journal.

use std::fmt;
use std::io::IsTerminal;

use control::status::Status;
use tracing::{Event, Level, Subscriber, error, info, warn};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use super::device_health::{describe_health, repeats_fault};
use crate::runtime::ControllerHandle;

const MAX_BUFFERED_LINES: usize = 4096;

// Syslog priorities, as in sd-daemon(3).
const PRIORITY_ERROR: u8 = 3;
const PRIORITY_WARNING: u8 = 4;
const PRIORITY_INFO: u8 = 6;
const PRIORITY_DEBUG: u8 = 7;

/// Prefixes each line with its syslog priority, and omits the timestamp, which the journal adds.
struct JournalFormatter;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for JournalFormatter
{
    fn format_event(
        &self,
        context: &FmtContext<S, N>,
        mut writer: Writer,
        event: &Event,
    ) -> fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => PRIORITY_ERROR,
            Level::WARN => PRIORITY_WARNING,
            Level::INFO => PRIORITY_INFO,
            _ => PRIORITY_DEBUG,
        };
        write!(writer, "<{priority}>")?;
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}

/// Installs a non-blocking logger: when its buffer is full it drops lines, so it cannot delay a stop.
/// Dropping the returned guard flushes the buffer.
pub fn init_logging() -> WorkerGuard {
    let (writer, flush_guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_BUFFERED_LINES)
        .finish(std::io::stderr());
    let is_terminal = std::io::stderr().is_terminal();
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into()))
        .with_writer(writer)
        .with_ansi(is_terminal)
        .with_target(false);
    if !is_terminal && std::env::var_os("JOURNAL_STREAM").is_some() {
        subscriber.event_format(JournalFormatter).init();
    } else {
        subscriber.init();
    }
    flush_guard
}

/// Logs each change of the state, the step, a device's health or the notice, until the controller ends.
pub(super) async fn log_status_changes(controller: ControllerHandle) {
    let mut receiver = controller.subscribe_status();
    let mut previous = Status::default();
    while receiver.changed().await.is_ok() {
        let current = receiver.borrow().clone();
        if current.state != previous.state || current.step != previous.step {
            log_state(&current);
        }
        log_health_changes(&previous, &current);
        if current.notice != previous.notice
            && let Some(notice) = &current.notice
        {
            warn!("{notice}");
        }
        previous = current;
    }
}

fn log_state(status: &Status) {
    let state = status.state;
    match (&status.fault, status.step) {
        (Some(fault), _) => error!("{state}: {fault}"),
        (None, Some(step)) => info!("{state}: {step}"),
        (None, None) => info!("{state}, {} picked", status.picked_count),
    }
}

fn log_health_changes(previous: &Status, current: &Status) {
    let devices = current.devices.list_devices().into_iter().zip(previous.devices.list_devices());
    for ((name, health), (_, previous_health)) in devices {
        // The active fault has already been logged with the state.
        if health != previous_health && !repeats_fault(health, current) {
            info!("{name}: {}", describe_health(name, health));
        }
    }
}
