//! The feedback packets that the arm sends continuously: `CE`, big-endian `i16` values, the packet
//! ID, `CF`.

pub(super) const START_MARKER: u8 = 0xCE;
pub(super) const END_MARKER: u8 = 0xCF;
pub(super) const MAX_PACKET_LEN: usize = 11;
pub(super) const COUNTS_PER_MM: f32 = 10.0;
pub(super) const COUNTS_PER_DEG: f32 = 100.0;

/// The meaning of one value in a packet. The index selects an element of a [`Feedback`] field.
#[derive(Clone, Copy)]
pub(super) enum Field {
    Position(usize),
    Joint(usize),
    Wrist(usize),
    Origin(usize),
    /// A value that the controller does not use.
    Unused,
}

/// The two known layouts of the feedback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeedbackFormat {
    /// Three values per packet, usually at 9600 baud.
    NineByte,
    /// Four values per packet, usually at 115200 baud.
    ElevenByte,
}

impl FeedbackFormat {
    /// All variants.
    pub const ALL: [Self; 2] = [Self::ElevenByte, Self::NineByte];

    /// The baud rate at which arms usually send this format.
    pub fn default_baud(self) -> u32 {
        match self {
            Self::NineByte => 9600,
            Self::ElevenByte => 115_200,
        }
    }

    /// The packet IDs of one feedback cycle, in the order of transmission.
    pub fn packet_ids(self) -> &'static [u8] {
        match self {
            Self::NineByte => &[0, 1, 2, 3, 4, 5, 100, 102, 103],
            Self::ElevenByte => &[0, 1, 2, 3],
        }
    }

    /// The length of a packet, in bytes.
    pub fn packet_len(self) -> usize {
        match self {
            Self::NineByte => 9,
            Self::ElevenByte => MAX_PACKET_LEN,
        }
    }

    /// The fields of the packet with `packet_id`. Empty if the controller uses none of its values.
    pub(super) fn list_packet_fields(self, packet_id: u8) -> &'static [Field] {
        use Field::{Joint, Origin, Position, Unused, Wrist};
        match (self, packet_id) {
            (Self::NineByte, 0) => &[Position(0), Position(1), Position(2)],
            (Self::NineByte, 1) => &[Joint(0), Joint(1), Joint(2)],
            (Self::NineByte, 2) => &[Wrist(0), Wrist(1), Joint(5)],
            (Self::NineByte, 3) => &[Origin(0), Origin(1), Origin(2)],
            (Self::NineByte, 5) => &[Joint(3), Joint(4)],
            (Self::ElevenByte, 0) => &[Position(0), Position(1), Position(2), Joint(0)],
            (Self::ElevenByte, 1) => &[Joint(1), Joint(2), Wrist(0), Wrist(1)],
            (Self::ElevenByte, 2) => &[Joint(5), Origin(0), Origin(1), Origin(2)],
            (Self::ElevenByte, 3) => &[Unused, Unused, Joint(3), Joint(4)],
            _ => &[],
        }
    }
}

/// The state that the arm reports. The values arrive in different packets, so their ages differ.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Feedback {
    /// The flange's position, by the firmware's own kinematic model.
    pub position_mm: [f32; 3],
    /// The angles of J1 to J6.
    pub joints_deg: [f32; 6],
    /// The undocumented angles B0 and B1.
    pub wrist_deg: [f32; 2],
    /// The origin of linear moves.
    pub origin_mm: [f32; 3],
}

impl Feedback {
    /// Encodes the packet with `packet_id`, as the arm sends it.
    pub fn encode_packet(&self, format: FeedbackFormat, packet_id: u8) -> Packet {
        let len = format.packet_len();
        let mut bytes = [0; MAX_PACKET_LEN];
        bytes[0] = START_MARKER;
        bytes[len - 2] = packet_id;
        bytes[len - 1] = END_MARKER;
        let value_slots = bytes[1..].as_chunks_mut().0;
        for (field, slot) in format.list_packet_fields(packet_id).iter().zip(value_slots) {
            let counts = match *field {
                Field::Position(axis) => self.position_mm[axis] * COUNTS_PER_MM,
                Field::Joint(joint) => self.joints_deg[joint] * COUNTS_PER_DEG,
                Field::Wrist(index) => self.wrist_deg[index] * COUNTS_PER_DEG,
                Field::Origin(axis) => self.origin_mm[axis] * COUNTS_PER_MM,
                Field::Unused => 0.0,
            };
            // Rounds half away from zero: `core` has no `f32::round`.
            *slot = ((counts + 0.5_f32.copysign(counts)) as i16).to_be_bytes();
        }
        Packet { bytes, len }
    }
}

/// An encoded feedback packet.
#[derive(Clone, Copy, Debug)]
pub struct Packet {
    bytes: [u8; MAX_PACKET_LEN],
    len: usize,
}

impl AsRef<[u8]> for Packet {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}
