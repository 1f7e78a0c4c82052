//! Detects the arm's baud rate and feedback format passively: nothing is written to the port.

use std::time::Duration;

use firmware_protocol::arm::{FeedbackFormat, FeedbackReader};
use geometry::Joints;
use settings::Settings;
use tokio::time::{Instant, timeout_at};
use tokio_serial::StopBits;

use crate::commissioning::check::{CheckError, CheckResult};
use crate::commissioning::{ConfirmationKind, Device, OperatorPrompt};
use crate::drivers::{Port, port};

const LOW_BAUD: u32 = 9600;
const HIGH_BAUD: u32 = 115_200;
/// Covers a restart of the arm's board, followed by several of the slowest feedback cycles.
const CAPTURE_DURATION: Duration = Duration::from_secs(4);
/// A feedback format is detected once this many complete cycles have been decoded.
const MIN_CYCLE_COUNT: usize = 3;
/// A joint-space distance of at least this counts as motion.
const MOTION_THRESHOLD_DEG: f64 = 0.4;
const READ_BUFFER_BYTES: usize = 256;

const OPEN_PORT_QUESTION: &str = "An arm homes without collision checks at power-up, and possibly \
    when its port opens, which now happens up to three times. Clear its whole workspace, shade its \
    homing switches, power it up and let it finish homing. Continue?";
const STATIONARY_QUESTION: &str = "Did the arm stay still when its port opened just now?";

/// A complete feedback cycle.
struct FeedbackCycle {
    received_at: Instant,
    joints: Joints,
}

/// The cycles that were decoded under the assumption of one format.
struct DecodedFeedback {
    format: FeedbackFormat,
    cycles: Vec<FeedbackCycle>,
}

/// The input from the port during [`CAPTURE_DURATION`].
struct FeedbackCapture {
    byte_count: usize,
    by_format: [DecodedFeedback; 2],
}

/// Tries both baud rates, the configured one first, and stores the results in `settings.arm`.
pub(super) async fn detect_link_parameters(
    port: &Port,
    settings: &mut Settings,
    operator: &dyn OperatorPrompt,
) -> CheckResult {
    if !operator.confirm(Device::Arm, ConfirmationKind::Standard, OPEN_PORT_QUESTION.into()).await {
        return Err(CheckError::Declined);
    }
    let baud_rates =
        if settings.arm.baud == LOW_BAUD { [LOW_BAUD, HIGH_BAUD] } else { [HIGH_BAUD, LOW_BAUD] };
    let mut has_received_data = false;
    for baud in baud_rates {
        let capture = capture_feedback(port, baud).await?;
        has_received_data |= capture.byte_count > 0;
        let detected =
            capture.by_format.iter().find(|decoded| decoded.cycles.len() >= MIN_CYCLE_COUNT);
        if let Some(feedback) = detected {
            return Ok(store_link_parameters(settings, baud, feedback));
        }
    }
    let cause = if has_received_data {
        format!(
            "the arm uses another protocol: neither 9-byte nor 11-byte feedback arrives at \
             {LOW_BAUD} or {HIGH_BAUD} baud"
        )
    } else {
        format!(
            "no data from the arm within {CAPTURE_DURATION:?}; check its cable, its power and arm.port"
        )
    };
    Err(CheckError::Failed(cause))
}

/// Returns a description of the stored parameters. `feedback` must have at least two cycles.
fn store_link_parameters(settings: &mut Settings, baud: u32, feedback: &DecodedFeedback) -> String {
    let cycles = &feedback.cycles;
    let interval_count = cycles.len() - 1;
    let elapsed = cycles[interval_count].received_at - cycles[0].received_at;
    let period_ms = 1e3 * elapsed.as_secs_f64() / interval_count as f64;

    let arm = &mut settings.arm;
    arm.feedback_format = feedback.format;
    arm.baud = baud;
    arm.feedback_period_ms = period_ms.round() as u32;
    arm.open_at_startup = is_stationary_at(cycles, &cycles[0].joints);
    arm.segment_ms = arm.recommend_segment_ms();
    let packet_len = arm.feedback_packet_len();
    format!("{packet_len}-byte feedback at {baud} baud, with a period of {period_ms:.0} ms")
}

/// Reopens the port with the arm at `offset_joints`, away from its home pose, so that homing would
/// appear as motion. Stores the result in `settings.arm.open_at_startup`.
pub(super) async fn check_port_opening(
    port: &Port,
    settings: &mut Settings,
    offset_joints: &Joints,
    was_stationary_on_open: bool,
    operator: &dyn OperatorPrompt,
) -> CheckResult {
    let capture = capture_feedback(port, settings.arm.baud).await?;
    let cycles: Vec<_> = capture.by_format.into_iter().flat_map(|decoded| decoded.cycles).collect();
    let is_stationary = was_stationary_on_open
        && !cycles.is_empty()
        && is_stationary_at(&cycles, offset_joints)
        && operator
            .confirm(Device::Arm, ConfirmationKind::Standard, STATIONARY_QUESTION.into())
            .await;
    settings.arm.open_at_startup = is_stationary;
    let detail = if is_stationary {
        "the arm does not move"
    } else {
        "it MOVES THE ARM, so pickd will open the port only when motion is requested"
    };
    Ok(detail.into())
}

fn is_stationary_at(cycles: &[FeedbackCycle], expected_joints: &Joints) -> bool {
    cycles
        .iter()
        .all(|cycle| cycle.joints.compute_distance_deg(expected_joints) < MOTION_THRESHOLD_DEG)
}

/// Reads `port` for [`CAPTURE_DURATION`], and decodes the bytes in every feedback format.
async fn capture_feedback(port: &Port, baud: u32) -> Result<FeedbackCapture, CheckError> {
    let to_check_error = |error: std::io::Error| CheckError::Failed(error.to_string());
    let mut stream = port.open(baud, StopBits::One).await.map_err(to_check_error)?;
    let deadline = Instant::now() + CAPTURE_DURATION;
    let mut readers = FeedbackFormat::ALL.map(FeedbackReader::new);
    let mut capture = FeedbackCapture {
        byte_count: 0,
        by_format: FeedbackFormat::ALL.map(|format| DecodedFeedback { format, cycles: Vec::new() }),
    };
    let mut buffer = [0; READ_BUFFER_BYTES];
    while let Ok(result) = timeout_at(deadline, port::read(&mut stream, &mut buffer)).await {
        let bytes = result.map_err(to_check_error)?;
        capture.byte_count += bytes.len();
        for (reader, decoded) in readers.iter_mut().zip(&mut capture.by_format) {
            let updates = bytes.iter().filter_map(|byte| reader.push(*byte));
            for update in updates.filter(|update| update.cycle_complete) {
                let joints = Joints(update.feedback.joints_deg.map(f64::from));
                decoded.cycles.push(FeedbackCycle { received_at: Instant::now(), joints });
            }
        }
    }
    Ok(capture)
}
