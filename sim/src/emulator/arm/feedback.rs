//! The arm's periodic feedback packets.

use std::time::Duration;

use firmware_protocol::arm::{Feedback, FeedbackFormat};
use rand::prelude::*;

use crate::scenario::Scenario;
use crate::scenario::arm::FeedbackMode;

const START_MARKER: u8 = 0xCE;
const END_MARKER: u8 = 0xCF;
/// The probability per byte of a deletion, and also of an insertion, during an `arm-noise` fault.
const BYTE_ERROR_PROBABILITY: f64 = 0.004;
/// A frame of another protocol that contains both markers.
const FOREIGN_FRAME: &[u8] = &[START_MARKER, 0x55, END_MARKER, 0x00, START_MARKER, 0x07, 0xAA];

pub struct FeedbackGenerator {
    mode: FeedbackMode,
    format: FeedbackFormat,
    sends_foreign_frames: bool,
    packet_period: Duration,
    packet_count: u32,
}

impl FeedbackGenerator {
    pub fn new(scenario: &Scenario) -> Self {
        let link = scenario.get_arm_link_parameters();
        Self {
            mode: scenario.rig.arm_feedback,
            format: link.feedback_format,
            sends_foreign_frames: scenario.arm.sends_foreign_frames,
            packet_period: link.feedback_period / link.feedback_format.packet_ids().len() as u32,
            packet_count: 0,
        }
    }

    pub fn uses_unsupported_protocol(&self) -> bool {
        self.mode == FeedbackMode::ThirtySixByte
    }

    /// Returns the bytes of the packet that is due at `now`, if any.
    pub fn poll_packet(
        &mut self,
        now: Duration,
        build_feedback: impl FnOnce() -> Feedback,
    ) -> Vec<u8> {
        if now < self.packet_period * self.packet_count {
            return Vec::new();
        }
        let packet_ids = self.format.packet_ids();
        let packet_id = packet_ids[self.packet_count as usize % packet_ids.len()];
        self.packet_count += 1;
        let starts_cycle = packet_id == 0;
        let packet = match self.mode {
            FeedbackMode::NineByte | FeedbackMode::ElevenByte => {
                build_feedback().encode_packet(self.format, packet_id).as_ref().to_vec()
            }
            FeedbackMode::ThirtySixByte if starts_cycle => encode_36_byte_packet(&build_feedback()),
            FeedbackMode::ThirtySixByte | FeedbackMode::Disabled => Vec::new(),
        };
        if self.sends_foreign_frames && starts_cycle {
            return [FOREIGN_FRAME, &packet].concat();
        }
        packet
    }
}

/// Encodes a 3-byte header, six little-endian joint angles, 8 bytes of padding and the end marker.
fn encode_36_byte_packet(feedback: &Feedback) -> Vec<u8> {
    let joint_bytes = feedback.joints_deg.map(f32::to_le_bytes);
    [&[START_MARKER, 0, 0], joint_bytes.as_flattened(), &[0; 8], &[END_MARKER]].concat()
}

/// Randomly inserts and deletes bytes. Two thirds of the insertions are frame markers.
pub fn add_line_noise(bytes: Vec<u8>, rng: &mut impl Rng) -> Vec<u8> {
    let mut noisy_bytes = Vec::new();
    for byte in bytes {
        if rng.random_bool(BYTE_ERROR_PROBABILITY) {
            let candidates = [START_MARKER, END_MARKER, rng.random()];
            noisy_bytes.push(candidates[rng.random_range(0..candidates.len())]);
        }
        if !rng.random_bool(BYTE_ERROR_PROBABILITY) {
            noisy_bytes.push(byte);
        }
    }
    noisy_bytes
}
