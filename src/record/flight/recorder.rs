//! The control loop's side of the flight recorder: selects what to record, and queues it.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use control::event::{Command, Event};
use control::request::Request;
use control::status::{Outcome, Status};
use settings::Settings;

use super::queue::{Incident, RecorderMessage, SharedState, TimedMessage};
use super::writer_thread::RecordingWriter;
use crate::record::StorageHealth;
use crate::record::format::output::{encode_command, encode_plan_response};
use crate::record::format::{LogEntry, StoredInput};
use crate::record::frame_cache::FrameCache;
use crate::runtime::{LoopIteration, LoopObserver};

const PREVIEW_PERIOD: Duration = Duration::from_millis(500);
/// A preview is recorded this long after its exposure, when the arm's feedback has given it a pose.
const PREVIEW_DELAY: Duration = Duration::from_millis(150);
/// The sampling periods of the joint angles and the force.
const MOVING_TELEMETRY_PERIOD: Duration = Duration::from_millis(20);
const IDLE_TELEMETRY_PERIOD: Duration = Duration::from_secs(1);
const FULL_QUEUE_POLL_PERIOD: Duration = Duration::from_millis(5);

/// The [`LoopObserver`] of the flight recorder.
pub struct Recorder {
    sender: mpsc::Sender<TimedMessage>,
    shared: Arc<SharedState>,
    frame_cache: FrameCache,
    blocks_when_full: bool,
    /// The input and the outputs of the current iteration.
    input: Option<StoredInput>,
    outputs: Vec<String>,
    next_entry_index: u64,
    next_preview_at: Duration,
    last_telemetry_at: Duration,
    /// Frames that were exposed before this time belong to an earlier incident.
    incident_frames_start: Duration,
    /// Waits for an iteration in which the frame cache is not locked.
    pending_incident: Option<Incident>,
}

impl Recorder {
    /// Starts the writer thread, which finishes its file in `directory` once the recorder is dropped.
    ///
    /// With `blocks_when_full`, a full queue blocks the control loop and no message is dropped. That
    /// is only for a simulated clock, which does not advance meanwhile.
    pub fn start(
        directory: &Path,
        settings: &Settings,
        frame_cache: FrameCache,
        health: StorageHealth,
        blocks_when_full: bool,
    ) -> anyhow::Result<(Self, JoinHandle<()>)> {
        let (sender, receiver) = mpsc::channel();
        let shared =
            Arc::new(SharedState { queued_kb: 0.into(), is_snapshot_requested: true.into() });
        let writer =
            RecordingWriter::new(directory, settings, frame_cache.clone(), shared.clone(), health)?;
        let thread = std::thread::Builder::new()
            .name("recorder".into())
            .spawn(move || writer.run(&receiver))?;
        let recorder = Self {
            sender,
            shared,
            frame_cache,
            blocks_when_full,
            input: None,
            outputs: Vec::new(),
            next_entry_index: 0,
            next_preview_at: Duration::ZERO,
            last_telemetry_at: Duration::ZERO,
            incident_frames_start: Duration::ZERO,
            pending_incident: None,
        };
        Ok((recorder, thread))
    }

    fn send_message(&self, timestamp: Duration, message: RecorderMessage) {
        let limit_kb = message.get_queue_limit_kb();
        let is_full = || self.shared.queued_kb.load(Relaxed) > limit_kb;
        while self.blocks_when_full && is_full() {
            std::thread::sleep(FULL_QUEUE_POLL_PERIOD);
        }
        if !is_full() {
            self.shared.queued_kb.fetch_add(message.estimate_size_kb(), Relaxed);
            _ = self.sender.send((timestamp, message));
        }
    }

    fn record_entry(&mut self, timestamp: Duration) {
        let Some(input) = self.input.take() else { return };
        let outputs = std::mem::take(&mut self.outputs);
        let entry = LogEntry { index: self.next_entry_index, timestamp, input, outputs };
        self.next_entry_index += 1;
        self.send_message(timestamp, RecorderMessage::Entry(entry));
    }

    fn record_requested_snapshot(&self, iteration: &LoopIteration) {
        if self.shared.is_snapshot_requested.load(Relaxed)
            && let Some(snapshot) = iteration.take_snapshot()
        {
            self.shared.is_snapshot_requested.store(false, Relaxed);
            self.send_message(iteration.timestamp, RecorderMessage::Snapshot(Box::new(snapshot)));
        }
    }

    fn record_status_change(&mut self, iteration: &LoopIteration) {
        let Some(previous_status) = iteration.previous_status else { return };
        let status = Box::new(iteration.status.clone());
        self.send_message(iteration.timestamp, RecorderMessage::Status(status));
        if let Some(incident) = detect_incident(previous_status, iteration.status) {
            self.pending_incident = Some(incident);
        }
    }

    fn record_pending_incident(&mut self, now: Duration) {
        if self.pending_incident.is_some()
            && let Some(frames) = self.frame_cache.try_get_frames_since(self.incident_frames_start)
            && let Some(incident) = self.pending_incident.take()
        {
            if let Some(newest) = frames.last() {
                self.incident_frames_start = newest.frame.exposed_at + Duration::from_nanos(1);
            }
            self.send_message(now, RecorderMessage::Incident(incident, frames));
        }
    }

    fn record_telemetry(&mut self, iteration: &LoopIteration) {
        let period = if iteration.status.is_motion_expected() {
            MOVING_TELEMETRY_PERIOD
        } else {
            IDLE_TELEMETRY_PERIOD
        };
        if iteration.timestamp - self.last_telemetry_at >= period {
            self.last_telemetry_at = iteration.timestamp;
            let joints = iteration.get_joints();
            let force_n = iteration.robot_state().force_n();
            self.send_message(iteration.timestamp, RecorderMessage::Telemetry { joints, force_n });
        }
    }

    fn record_preview(&mut self, now: Duration) {
        let frames = self.frame_cache.try_get_frames_since(self.next_preview_at);
        let Some(oldest) = frames.into_iter().flatten().next() else { return };
        let exposed_at = oldest.frame.exposed_at;
        if exposed_at + PREVIEW_DELAY <= now {
            // A frame that is up to half a period late does not delay the next, which keeps the rate.
            let period_start = exposed_at.saturating_sub(PREVIEW_PERIOD / 2);
            self.next_preview_at = self.next_preview_at.max(period_start) + PREVIEW_PERIOD;
            self.send_message(exposed_at, RecorderMessage::Preview(oldest));
        }
    }
}

/// Detects a fault or a stop that ended a motion, or an attempt that has just failed.
fn detect_incident(previous: &Status, current: &Status) -> Option<Incident> {
    if let Some(fault) = &current.fault
        && previous.state.is_active()
    {
        return Some(Incident { cause: fault.clone(), is_fault: true });
    }
    match &current.attempt.as_ref()?.outcome {
        Some(Outcome::Failed(cause)) if current.attempt != previous.attempt => {
            Some(Incident { cause: cause.clone(), is_fault: false })
        }
        _ => None,
    }
}

impl LoopObserver for Recorder {
    fn on_request(&mut self, request: Request) {
        self.input = Some(StoredInput::Request(request));
    }

    fn on_event(&mut self, event: &Event) {
        self.input = Some(StoredInput::from_event(event));
        if let Event::PlanReady(_, response) = event {
            self.outputs.push(encode_plan_response(response));
        }
    }

    fn on_command(&mut self, command: &Command) {
        self.outputs.push(encode_command(command));
    }

    fn on_iteration(&mut self, iteration: &LoopIteration) {
        let now = iteration.timestamp;
        self.record_entry(now);
        self.record_requested_snapshot(iteration);
        self.record_status_change(iteration);
        self.record_pending_incident(now);
        self.record_telemetry(iteration);
        if iteration.status.is_motion_expected() {
            self.record_preview(now);
        } else {
            // Frames that are captured only for the dashboard would use up the quota.
            self.next_preview_at = now;
        }
    }
}
