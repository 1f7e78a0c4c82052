//! The streaming decoder of the arm's feedback.

use super::feedback::{
    COUNTS_PER_DEG, COUNTS_PER_MM, END_MARKER, Feedback, FeedbackFormat, Field, MAX_PACKET_LEN,
    START_MARKER,
};
use crate::sliding_window::SlidingWindow;

const MAX_FIELD_COUNT: usize = 4;
/// In a mask of received values, bits 0 to 2 are the position and the next six bits the joints.
const FIRST_JOINT_BIT: usize = 3;
const COMPLETE_CYCLE_MASK: u16 = 0x1FF;

/// The decoder's output after a packet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FeedbackUpdate {
    /// The latest value of each field.
    pub feedback: Feedback,
    /// Whether every position and joint has been received since the previous complete cycle.
    pub cycle_complete: bool,
    /// The joints that were received since the previous update. A value may be one packet old.
    pub updated_joints: [bool; 6],
}

/// A correctly delimited packet, with its values in counts.
struct DecodedPacket {
    id: u8,
    values: [(Field, f32); MAX_FIELD_COUNT],
}

/// Finds packets in the arm's byte stream.
///
/// The markers `CE` and `CF` also occur in values, and there is no checksum. A packet is therefore
/// accepted only if it is adjacent to its predecessor or successor in the feedback cycle.
#[derive(Clone, Debug)]
pub struct FeedbackReader {
    format: FeedbackFormat,
    /// Two packets, and the byte before them.
    window: SlidingWindow<{ 2 * MAX_PACKET_LEN + 1 }>,
    feedback: Feedback,
    /// The positions and joints that were received in the current cycle.
    received_mask: u16,
    has_completed_cycle: bool,
    bytes_since_accepted_packet: usize,
}

impl FeedbackReader {
    /// A decoder for `format`, with no received data.
    pub fn new(format: FeedbackFormat) -> Self {
        Self {
            format,
            window: SlidingWindow::default(),
            feedback: Feedback::default(),
            received_mask: 0,
            has_completed_cycle: false,
            bytes_since_accepted_packet: 0,
        }
    }

    /// Consumes `byte`. From the first complete cycle on, returns an update at the end of each
    /// accepted packet that contains values.
    pub fn push(&mut self, byte: u8) -> Option<FeedbackUpdate> {
        self.window.push(byte);
        self.bytes_since_accepted_packet = self.bytes_since_accepted_packet.saturating_add(1);
        let packet_len = self.format.packet_len();
        let (previous_bytes, current_bytes) =
            self.window.get_last_bytes(2 * packet_len)?.split_at(packet_len);
        let previous = self.decode_packet(previous_bytes)?;
        let current = self.decode_packet(current_bytes)?;
        if !are_consecutive(previous.id, current.id) {
            return None;
        }
        // If a start marker precedes `previous`, then `previous` may be the tail of a packet with an
        // inserted byte.
        let is_previous_pending = self.bytes_since_accepted_packet > packet_len
            && self
                .window
                .get_last_bytes(2 * packet_len + 1)
                .is_some_and(|bytes| bytes[0] != START_MARKER);
        self.bytes_since_accepted_packet = 0;

        let mut updated_joints = [false; 6];
        let mut has_values = false;
        for packet in is_previous_pending.then_some(previous).into_iter().chain([current]) {
            self.store_values(&packet, &mut updated_joints);
            has_values |= !self.format.list_packet_fields(packet.id).is_empty();
        }
        let cycle_complete = self.received_mask == COMPLETE_CYCLE_MASK;
        if cycle_complete {
            self.received_mask = 0;
            self.has_completed_cycle = true;
        }
        let update = FeedbackUpdate { feedback: self.feedback, cycle_complete, updated_joints };
        (self.has_completed_cycle && has_values).then_some(update)
    }

    /// Decodes `bytes`, if they have both markers and a known packet ID.
    fn decode_packet(&self, bytes: &[u8]) -> Option<DecodedPacket> {
        let [START_MARKER, payload @ .., id, END_MARKER] = bytes else { return None };
        if !self.format.packet_ids().contains(id) {
            return None;
        }
        let mut values = [(Field::Unused, 0.0); MAX_FIELD_COUNT];
        let fields = self.format.list_packet_fields(*id).iter().zip(payload.as_chunks().0);
        for (value, (field, chunk)) in values.iter_mut().zip(fields) {
            *value = (*field, i16::from_be_bytes(*chunk).into());
        }
        Some(DecodedPacket { id: *id, values })
    }

    /// Stores the values of `packet`, and marks its joints in `updated_joints`.
    fn store_values(&mut self, packet: &DecodedPacket, updated_joints: &mut [bool; 6]) {
        for (field, counts) in packet.values {
            match field {
                Field::Position(axis) => {
                    self.feedback.position_mm[axis] = counts / COUNTS_PER_MM;
                    self.received_mask |= 1 << axis;
                }
                Field::Joint(joint) => {
                    self.feedback.joints_deg[joint] = counts / COUNTS_PER_DEG;
                    self.received_mask |= 1 << (FIRST_JOINT_BIT + joint);
                    updated_joints[joint] = true;
                }
                Field::Wrist(index) => self.feedback.wrist_deg[index] = counts / COUNTS_PER_DEG,
                Field::Origin(axis) => self.feedback.origin_mm[axis] = counts / COUNTS_PER_MM,
                Field::Unused => {}
            }
        }
    }
}

/// Whether `packet_id` can directly follow `previous_id`. Only one source lists the IDs above 5, so
/// any order of those is accepted.
fn are_consecutive(previous_id: u8, packet_id: u8) -> bool {
    match packet_id {
        0 => previous_id >= 3,
        1..=5 => packet_id == previous_id + 1,
        _ => previous_id >= 5 && previous_id != packet_id,
    }
}
