//! The recorder's writer thread: appends each message to the current file, and rotates files.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use control::status::Status;
use settings::Settings;

use super::foxglove_topics;
use super::mcap_writer::McapWriter;
use super::queue::{Incident, RecorderMessage, SharedState, TimedMessage};
use super::retention::RecordingDirectory;
use crate::record::format::{
    FORMAT_VERSION, HEADER_TOPIC, HeaderV1, INCIDENT_TOPIC, IncidentDetectionV1, IncidentV1,
    STATUS_TOPIC, TELEMETRY_TOPIC, TelemetryV1,
};
use crate::record::frame_cache::{CachedFrame, FrameCache};
use crate::record::{StorageHealth, get_unix_time, lower_thread_priority};

/// The queue is polled, so that sending a message never costs the control loop a system call.
const POLL_PERIOD: Duration = Duration::from_millis(50);
/// Data that is older than this has been passed to the kernel.
const FLUSH_PERIOD: Duration = Duration::from_millis(400);
/// A gap stays in the status for this long, so that a metrics scraper sees it.
const GAP_REPORT_DURATION: Duration = Duration::from_secs(60);
/// After a write error, messages are discarded for this long.
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// How a new file relates to the previous one.
enum FileStart {
    /// It can be replayed on its own, from this serialised controller snapshot.
    Snapshot(serde_json::Value),
    /// It continues the previous file, if there is one.
    Continuation,
    /// Entries are missing before it, so it cannot be replayed.
    AfterGap,
}

pub struct RecordingWriter {
    directory: RecordingDirectory,
    header_template: HeaderV1,
    frame_cache: FrameCache,
    shared: Arc<SharedState>,
    health: StorageHealth,
    /// The Unix time at which controller time was zero. The first message sets it.
    unix_epoch_offset: Option<Duration>,
    file: Option<McapWriter>,
    failed_at: Option<Instant>,
    gap_detected_at: Option<Instant>,
    expected_entry_index: u64,
    /// The last recorded status, which annotates the previews.
    status: Status,
}

impl RecordingWriter {
    pub fn new(
        directory: &Path,
        settings: &Settings,
        frame_cache: FrameCache,
        shared: Arc<SharedState>,
        health: StorageHealth,
    ) -> anyhow::Result<Self> {
        let header_template = HeaderV1 {
            format: FORMAT_VERSION,
            pickd_version: env!("CARGO_PKG_VERSION").into(),
            settings_toml: settings.to_toml()?,
            calibration_json: settings.calibration.to_json(),
            class_names: frame_cache.class_names.to_vec(),
            previous_file: None,
            snapshot: None,
        };
        Ok(Self {
            directory: RecordingDirectory::new(directory, settings.recorder.quota_bytes()),
            header_template,
            frame_cache,
            shared,
            health,
            unix_epoch_offset: None,
            file: None,
            failed_at: None,
            gap_detected_at: None,
            expected_entry_index: 0,
            status: Status::default(),
        })
    }

    /// Writes messages until the sender of `receiver` is dropped, and then finishes the file.
    pub fn run(mut self, receiver: &Receiver<TimedMessage>) {
        lower_thread_priority();
        self.directory.recover_newest();
        let mut flushed_at = Instant::now();
        loop {
            match receiver.try_recv() {
                Ok((timestamp, message)) => {
                    let size_kb = message.estimate_size_kb();
                    self.run_with_recovery(|writer| writer.write_message(timestamp, message));
                    self.shared.queued_kb.fetch_sub(size_kb, Relaxed);
                }
                Err(TryRecvError::Empty) => std::thread::sleep(POLL_PERIOD),
                Err(TryRecvError::Disconnected) => break,
            }
            if flushed_at.elapsed() > FLUSH_PERIOD {
                flushed_at = Instant::now();
                self.run_with_recovery(Self::flush_file);
            }
        }
        self.run_with_recovery(Self::finish_file);
    }

    /// Runs `operation` and updates the health. An error closes the file, and suspends all operations
    /// for [`RETRY_DELAY`].
    fn run_with_recovery(&mut self, operation: impl FnOnce(&mut Self) -> anyhow::Result<()>) {
        if self.failed_at.is_some_and(|failed_at| failed_at.elapsed() < RETRY_DELAY) {
            return;
        }
        let result = operation(self);
        let expired_gap =
            self.gap_detected_at.take_if(|detected_at| detected_at.elapsed() > GAP_REPORT_DURATION);
        if let Err(error) = result {
            self.failed_at = Some(Instant::now());
            self.report_problem(&format!("{error:#}"));
            self.file = None;
            self.directory.recover_newest();
        } else if self.file.is_some() && (expired_gap.is_some() || self.failed_at.is_some()) {
            self.failed_at = None;
            self.health.set_problem("recorder", None);
        }
    }

    fn report_problem(&self, cause: &str) {
        self.health.set_problem("recorder", Some(format!("{cause}; picking goes on without it")));
    }

    fn flush_file(&mut self) -> anyhow::Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        self.directory.check_free_space()?;
        file.flush()
    }

    fn finish_file(&mut self) -> anyhow::Result<()> {
        self.file.take().map_or(Ok(()), McapWriter::finish)
    }

    fn write_message(
        &mut self,
        timestamp: Duration,
        message: RecorderMessage,
    ) -> anyhow::Result<()> {
        if let Some(start) = self.check_rotation(&message)? {
            self.start_file(timestamp, start)?;
        }
        let file = self.file.as_mut().expect("`check_rotation` starts a file if none is open");
        match message {
            RecorderMessage::Entry(entry) => file.write_entry(&entry),
            // `start_file` has written it to the header.
            RecorderMessage::Snapshot(_) => Ok(()),
            RecorderMessage::Status(status) => {
                self.status = *status;
                file.write_json(STATUS_TOPIC, timestamp, &self.status)
            }
            RecorderMessage::Telemetry { joints, force_n } => {
                let telemetry = TelemetryV1 { force_n, joints_deg: joints.map(|joints| joints.0) };
                file.write_json(TELEMETRY_TOPIC, timestamp, &telemetry)?;
                let Some(joints) = joints else { return Ok(()) };
                foxglove_topics::write_transforms(file, timestamp, &self.frame_cache.robot, &joints)
            }
            RecorderMessage::Preview(frame) => {
                let overlay = self.frame_cache.build_overlay(&frame, &self.status);
                foxglove_topics::write_preview(file, &frame, &overlay)
            }
            RecorderMessage::Incident(incident, frames) => {
                if incident.is_fault {
                    self.directory.link_last_fault(file.file_name());
                }
                let stored = encode_incident(incident, &frames, &self.frame_cache.class_names);
                file.write_json(INCIDENT_TOPIC, timestamp, &stored)?;
                // The preceding entries reach the disk before the slow JPEG encoding starts.
                file.flush()?;
                frames.iter().try_for_each(|cached| {
                    foxglove_topics::write_incident_frame(file, &cached.frame)
                })
            }
        }
    }

    /// Returns how a new file starts, if `message` needs one. Also requests a snapshot once the current
    /// file has reached its target size.
    fn check_rotation(&mut self, message: &RecorderMessage) -> anyhow::Result<Option<FileStart>> {
        match message {
            RecorderMessage::Snapshot(snapshot) => {
                return Ok(Some(FileStart::Snapshot(serde_json::to_value(snapshot)?)));
            }
            RecorderMessage::Entry(entry) if self.detect_gap(entry.index) => {
                return Ok(Some(FileStart::AfterGap));
            }
            _ => {}
        }
        let Some(size_bytes) = self.file.as_ref().map(McapWriter::estimate_size_bytes) else {
            return Ok(Some(FileStart::Continuation));
        };
        if size_bytes > self.directory.max_file_bytes() {
            return Ok(Some(FileStart::Continuation));
        }
        if size_bytes > self.directory.target_file_bytes() {
            self.shared.is_snapshot_requested.store(true, Relaxed);
        }
        Ok(None)
    }

    /// Returns whether entries before `entry_index` were dropped, and reports a gap in an open file.
    fn detect_gap(&mut self, entry_index: u64) -> bool {
        let has_gap = entry_index != self.expected_entry_index;
        self.expected_entry_index = entry_index + 1;
        if has_gap && self.file.is_some() {
            self.report_problem("the disk was too slow, so the recording has a gap");
            self.gap_detected_at = Some(Instant::now());
        }
        has_gap
    }

    fn start_file(&mut self, timestamp: Duration, start: FileStart) -> anyhow::Result<()> {
        let unix_epoch_offset = *self
            .unix_epoch_offset
            .get_or_insert_with(|| get_unix_time().saturating_sub(timestamp));
        let mut header = self.header_template.clone();
        match start {
            FileStart::Snapshot(snapshot) => header.snapshot = Some(snapshot),
            FileStart::Continuation => {
                header.previous_file = self.file.as_ref().map(|file| file.file_name().to_owned());
            }
            FileStart::AfterGap => {}
        }
        self.shared.is_snapshot_requested.store(header.snapshot.is_none(), Relaxed);
        self.finish_file()?;
        let path = self.directory.allocate_next_path()?;
        let file = self.file.insert(McapWriter::create(&path, unix_epoch_offset)?);
        file.write_json(HEADER_TOPIC, timestamp, &header)?;
        file.flush()
    }
}

fn encode_incident(
    Incident { cause, is_fault }: Incident,
    frames: &[Arc<CachedFrame>],
    class_names: &[String],
) -> IncidentV1 {
    let encode_detection = |detection: &detector::Detection| IncidentDetectionV1 {
        class_name: class_names[detection.class].clone(),
        score: detection.score,
        bbox: detection.rect.edges(),
    };
    let detections =
        frames.iter().map(|frame| frame.detections.iter().map(encode_detection).collect());
    IncidentV1 { cause, is_fault, detections: detections.collect() }
}
