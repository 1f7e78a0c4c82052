//! The section `[arm]`: the arm's geometry, and the timing of its serial link.

use std::path::PathBuf;
use std::time::Duration;

use firmware_protocol::arm::{COMMAND_LEN, FeedbackFormat};
use geometry::ArmSize;
use serde::{Deserialize, Serialize};

/// One start bit, eight data bits and one stop bit.
const BITS_PER_BYTE: u64 = 10;
/// A segment lasts at least 1.2 times the transmission time of its command.
const SEGMENT_MS_PER_TRANSMIT_S: f64 = 1.2e3;
/// The minimum duration of a segment at any baud rate.
const MIN_SEGMENT_MS: u32 = 10;
const MIN_RECOMMENDED_SEGMENT_MS: u32 = 20;
/// On an arm that dwells after each segment, the recommended segment is this multiple of the dwell
/// time, up to [`MAX_DWELL_SEGMENT_MS`].
const SEGMENT_TO_DWELL_RATIO: u32 = 2;
const MAX_DWELL_SEGMENT_MS: u32 = 100;

/// The names of [`FeedbackFormat`] in the settings file.
#[derive(Serialize, Deserialize)]
#[serde(remote = "FeedbackFormat")]
enum FeedbackFormatName {
    #[serde(rename = "9-byte")]
    NineByte,
    #[serde(rename = "11-byte")]
    ElevenByte,
}

/// The section `[arm]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ArmConfig {
    /// The serial device.
    pub port: PathBuf,
    /// Selects the nominal DH table.
    pub size: ArmSize,
    /// Added to the nominal link lengths, in the order of [`geometry::Arm::link_lengths_mm`].
    #[serde(deserialize_with = "geometry::deserialize_exact_array")]
    pub link_length_offsets_mm: [f64; 6],
    /// The layout of the feedback packets.
    #[serde(with = "FeedbackFormatName")]
    pub feedback_format: FeedbackFormat,
    /// The baud rate: 9600 or 115200.
    pub baud: u32,
    /// The period of the feedback cycle, in which each packet is sent once.
    pub feedback_period_ms: u32,
    /// The duration of each streamed trajectory segment.
    pub segment_ms: u32,
    /// The time for which the arm stands still after each segment.
    pub dwell_ms: u32,
    /// Whether opening the port is known to cause no motion, so that the daemon may open it at startup.
    pub open_at_startup: bool,
}

impl ArmConfig {
    /// The length of a feedback packet, in bytes.
    pub fn feedback_packet_len(&self) -> usize {
        self.feedback_format.packet_len()
    }

    /// `feedback_period_ms` as a duration.
    pub fn feedback_period(&self) -> Duration {
        Duration::from_millis(self.feedback_period_ms.into())
    }

    /// `segment_ms` as a duration.
    pub fn segment_duration(&self) -> Duration {
        Duration::from_millis(self.segment_ms.into())
    }

    /// The time from the start of one segment to the start of the next: `segment_ms + dwell_ms`.
    pub fn segment_period(&self) -> Duration {
        Duration::from_millis((self.segment_ms + self.dwell_ms).into())
    }

    /// The shortest segment that the link sustains and that is not dominated by `dwell_ms`.
    pub fn recommend_segment_ms(&self) -> u32 {
        let dwell_segment_ms = (SEGMENT_TO_DWELL_RATIO * self.dwell_ms).min(MAX_DWELL_SEGMENT_MS);
        self.compute_min_segment_ms().max(MIN_RECOMMENDED_SEGMENT_MS).max(dwell_segment_ms)
    }

    /// The shortest segment that the link sustains at `baud`.
    pub(crate) fn compute_min_segment_ms(&self) -> u32 {
        let transmit_s = self.compute_command_transmit_time().as_secs_f64();
        ((SEGMENT_MS_PER_TRANSMIT_S * transmit_s).ceil() as u32).max(MIN_SEGMENT_MS)
    }

    /// The transmission time of one command.
    pub fn compute_command_transmit_time(&self) -> Duration {
        self.compute_transmit_time(COMMAND_LEN)
    }

    /// The transmission time of `byte_count` bytes.
    pub fn compute_transmit_time(&self, byte_count: usize) -> Duration {
        Duration::from_secs(BITS_PER_BYTE * byte_count as u64) / self.baud
    }
}
