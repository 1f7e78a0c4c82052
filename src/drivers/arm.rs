//! The S6H4D's actor: encodes segments as joint moves, and decodes feedback packets to joint states.
//!
//! The controller sees only [`Segment`] and [`JointState`], never this arm's wire format.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use control::event::{ArmCommand, Event};
use firmware_protocol::arm::{
    Command as WireCommand, FeedbackFormat, FeedbackReader, FeedbackUpdate,
};
use geometry::Joints;
use safety::Segment;
use safety::robot_state::{Device, JointState};
use settings::ArmConfig;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout};
use tokio_serial::StopBits;

use super::supervisor::{Actor, Mailbox};
use super::{Port, port};

/// A port whose transmit buffer accepts no command within this time has failed.
const WRITE_TIMEOUT: Duration = Duration::from_millis(200);
/// A joint move needs a positive speed, even if its length is almost zero.
const MIN_JOINT_SPEED_DEG_S: f64 = 0.01;
/// Bytes that decode to no feedback for this time plus [`DECODE_TIMEOUT_CYCLES`] are a protocol error.
const BASE_DECODE_TIMEOUT: Duration = Duration::from_secs(1);
const DECODE_TIMEOUT_CYCLES: u32 = 3;
const READ_BUFFER_BYTES: usize = 256;

pub struct ArmActor {
    pub port: Port,
    pub config: ArmConfig,
}

impl Actor for ArmActor {
    type Command = ArmCommand;
    const DEVICE: Device = Device::Arm;

    async fn run(&mut self, mailbox: &mut Mailbox<ArmCommand>) -> String {
        // Opening the port may home the arm, so by default that waits for a request for motion.
        if !self.config.open_at_startup {
            while !matches!(mailbox.recv().await, ArmCommand::OpenPort) {}
        }
        let Err(error) = self.serve_commands(mailbox).await;
        error.to_string()
    }
}

impl ArmActor {
    async fn serve_commands(&self, mailbox: &mut Mailbox<ArmCommand>) -> io::Result<Infallible> {
        let mut stream = self.port.open(self.config.baud, StopBits::One).await?;
        let mut decoder = FeedbackDecoder::new(&self.config);
        let mut buffer = [0; READ_BUFFER_BYTES];
        loop {
            let wire_command = tokio::select! {
                biased;
                command = mailbox.recv() => match command {
                    ArmCommand::OpenPort => continue,
                    ArmCommand::Move(segment) => to_joint_move(&segment.into_inner()),
                    ArmCommand::Flush(_) => WireCommand::ResetAdapter,
                },
                bytes = port::read(&mut stream, &mut buffer) => {
                    for event in bytes?.iter().filter_map(|byte| decoder.push_byte(*byte)) {
                        mailbox.send_event(event);
                    }
                    continue;
                }
            };
            timeout(WRITE_TIMEOUT, stream.write_all(&wire_command.encode())).await??;
        }
    }
}

fn to_joint_move(Segment { start, target, duration }: &Segment) -> WireCommand {
    let speed_deg_s = start.compute_distance_deg(target) / duration.as_secs_f64();
    WireCommand::MoveJoints {
        target_deg: target.0.map(|angle_deg| angle_deg as f32),
        speed_deg_s: speed_deg_s.max(MIN_JOINT_SPEED_DEG_S) as f32,
    }
}

fn to_joint_state(update: FeedbackUpdate) -> JointState {
    let feedback = update.feedback;
    JointState {
        joints: Joints(feedback.joints_deg.map(f64::from)),
        updated_joints: update.updated_joints,
        flange_position: feedback.position_mm.map(f64::from).into(),
        origin_mm: feedback.origin_mm.map(f64::from).into(),
        wrist_angles_deg: feedback.wrist_deg.map(f64::from),
        is_cycle_complete: update.cycle_complete,
    }
}

/// Decodes the configured feedback format, and diagnoses a stream that does not match it.
struct FeedbackDecoder {
    reader: FeedbackReader,
    /// Decodes the format that is not configured, only to diagnose a wrong setting.
    other_format_reader: FeedbackReader,
    has_decoded_other_format: bool,
    decode_timeout: Duration,
    /// When the first byte after the last decoded packet arrived.
    undecoded_since: Option<Instant>,
}

impl FeedbackDecoder {
    fn new(config: &ArmConfig) -> Self {
        let format = config.feedback_format;
        let other_format = FeedbackFormat::ALL.into_iter().find(|other| *other != format);
        Self {
            reader: FeedbackReader::new(format),
            other_format_reader: FeedbackReader::new(other_format.unwrap_or(format)),
            has_decoded_other_format: false,
            decode_timeout: BASE_DECODE_TIMEOUT + DECODE_TIMEOUT_CYCLES * config.feedback_period(),
            undecoded_since: None,
        }
    }

    /// Returns feedback if `byte` completes a packet, or a protocol error once per decode timeout.
    fn push_byte(&mut self, byte: u8) -> Option<Event> {
        self.has_decoded_other_format |= self.other_format_reader.push(byte).is_some();
        if let Some(update) = self.reader.push(byte) {
            self.undecoded_since = None;
            return Some(Event::ArmFeedback(to_joint_state(update)));
        }
        if self.undecoded_since.get_or_insert_with(Instant::now).elapsed() <= self.decode_timeout {
            return None;
        }
        self.undecoded_since = None;
        let message = if std::mem::take(&mut self.has_decoded_other_format) {
            "the feedback packets are in the other format than arm.feedback_format states"
        } else {
            "no valid feedback packet; the device uses another protocol, or another rate than arm.baud"
        };
        Some(Event::ProtocolError(Device::Arm, message.into()))
    }
}
