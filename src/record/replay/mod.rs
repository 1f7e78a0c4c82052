//! Deterministic replay: feeds a recording's inputs to a new controller, and compares its outputs.

mod chain;
mod timeline;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use calibration::Calibration;
use control::controller::Controller;
use control::event::{Command, Event, RequestId};
use planning::task_planner::{PlanRequest, PlanResponse};
use serde::Serialize;
use settings::Settings;

pub(super) use self::chain::resolve_chain;
use self::timeline::Timeline;
use super::flight::read_entries;
use super::flight::retention::{get_recording_directory, list_recordings};
use super::format::output::{encode_command, encode_plan_response};
use super::format::{HeaderV1, LogEntry, ReplayInput};

/// The controller that wrote format 1 picked with any tool, and assumed this range of stalk lengths.
const FORMAT_1_STALK_RANGE_MM: [f64; 2] = [10.0, 16.0];

/// The first iteration whose outputs differ from the recorded ones.
#[derive(Debug, Serialize)]
pub struct Divergence {
    /// The controller time of the iteration.
    #[serde(rename = "at_s")]
    pub time_s: f64,
    /// The controller's state and step before the iteration.
    #[serde(rename = "during")]
    pub controller_state: String,
    /// The outputs in the recording.
    pub recorded: Vec<String>,
    /// The outputs of this version's controller.
    pub replayed: Vec<String>,
}

/// The result of a replay. Its JSON keys are those of `pickctl replay --json`.
#[derive(Debug, Default, Serialize)]
pub struct ReplayReport {
    /// The version of pickd that made the recording.
    pub version: String,
    /// The number of requests and events that were replayed.
    #[serde(rename = "inputs")]
    pub input_count: usize,
    /// The number of commands and planner responses that matched the recording.
    #[serde(rename = "commands")]
    pub command_count: usize,
    /// The controller time of the last replayed input.
    #[serde(rename = "until_s")]
    pub end_time_s: f64,
    /// Requests, attempts and faults, each with its controller time in seconds.
    #[serde(rename = "story")]
    pub events: Vec<(f64, String)>,
    /// `None` if every output matched.
    #[serde(rename = "difference")]
    pub divergence: Option<Divergence>,
}

/// Returns the path of the newest recording in `state_directory`.
pub fn find_newest_recording(state_directory: &Path) -> Option<PathBuf> {
    list_recordings(&get_recording_directory(state_directory)).pop().map(|(_, path)| path)
}

/// Replays the recording at `path` up to its first divergence. The keys of the settings file at
/// `overrides_path` replace the recorded ones.
pub fn replay_recording(
    path: &Path,
    overrides_path: Option<&Path>,
) -> anyhow::Result<ReplayReport> {
    let chain = resolve_chain(path)?;
    let settings = restore_settings(path, &chain.header, overrides_path)?;
    let snapshot = serde_json::from_value(chain.header.snapshot.unwrap_or_default())
        .with_context(|| path.display().to_string())?;
    let controller = Controller::from_snapshot(&settings, snapshot);
    let mut replayer = Replayer {
        timeline: Timeline::new(controller.get_status(), settings.build_calibrated_robot()),
        controller,
        plan_requests: VecDeque::new(),
        report: ReplayReport { version: chain.header.pickd_version, ..ReplayReport::default() },
    };
    for path in &chain.paths {
        replayer.replay_file(path).with_context(|| {
            format!("{}, after {:.3} s", path.display(), replayer.report.end_time_s)
        })?;
        if replayer.report.divergence.is_some() {
            break;
        }
    }
    Ok(ReplayReport { events: replayer.timeline.into_events(), ..replayer.report })
}

fn restore_settings(
    recording_path: &Path,
    header: &HeaderV1,
    overrides_path: Option<&Path>,
) -> anyhow::Result<Settings> {
    let context = || recording_path.display().to_string();
    let mut settings = Settings::parse_recorded(&header.settings_toml).with_context(context)?;
    if header.format == 1 {
        settings.declare_tool_and_stalks(FORMAT_1_STALK_RANGE_MM);
    }
    if let Some(overrides_path) = overrides_path {
        settings = settings.with_overrides(overrides_path)?;
    }
    settings.calibration =
        Calibration::from_json(&header.calibration_json).with_context(context)?;
    Ok(settings)
}

struct Replayer {
    controller: Controller,
    /// The plan requests that have no response yet, oldest first.
    plan_requests: VecDeque<(RequestId, Box<PlanRequest>)>,
    timeline: Timeline,
    report: ReplayReport,
}

impl Replayer {
    fn replay_file(&mut self, path: &Path) -> anyhow::Result<()> {
        for entry in read_entries(path)? {
            self.replay_entry(entry?)?;
            if self.report.divergence.is_some() {
                break;
            }
        }
        Ok(())
    }

    fn replay_entry(&mut self, entry: LogEntry) -> anyhow::Result<()> {
        let LogEntry { timestamp, input, outputs: recorded, .. } = entry;
        let time_s = timestamp.as_secs_f64();
        ensure!(time_s >= self.report.end_time_s, "the next timestamp, {time_s:.3} s, is earlier");
        self.report.input_count += 1;
        self.report.end_time_s = time_s;

        let mut replayed = Vec::new();
        match input.decode()? {
            ReplayInput::Request(request) => {
                let result = self.controller.handle_request(timestamp, request);
                self.timeline.add_request(timestamp, request, result);
            }
            ReplayInput::Event(event) => self.controller.handle_event(timestamp, event),
            ReplayInput::PlanReady(request_id) => {
                let event = if let Some(response) = self.run_planner(request_id) {
                    replayed.push(encode_plan_response(&response));
                    Event::PlanReady(request_id, Box::new(response))
                } else {
                    // The request predates the snapshot, so the controller ignored the response. That
                    // is always the entry's first output, and it cannot be recomputed.
                    replayed.extend(recorded.first().cloned());
                    Event::Tick
                };
                self.controller.handle_event(timestamp, event);
            }
        }
        for command in self.controller.drain_commands() {
            replayed.push(encode_command(&command));
            if let Command::Plan(request_id, request) = command {
                self.plan_requests.push_back((request_id, request));
            }
        }

        if replayed == recorded {
            self.report.command_count += replayed.len();
            self.timeline.add_status_changes(timestamp, &self.controller);
        } else {
            let controller_state = self.timeline.describe_state();
            self.report.divergence =
                Some(Divergence { time_s, controller_state, recorded, replayed });
        }
        Ok(())
    }

    /// Computes the response to `request_id`, and discards older requests as the planner actor does.
    fn run_planner(&mut self, request_id: RequestId) -> Option<PlanResponse> {
        let index = self.plan_requests.iter().position(|(id, _)| *id == request_id)?;
        let (_, request) = self.plan_requests.drain(..=index).next_back()?;
        Some(request.plan_next_action())
    }
}
