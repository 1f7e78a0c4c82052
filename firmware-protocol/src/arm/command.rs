//! The arm's command frames. A frame has no checksum, and the arm sends no acknowledgement.

use core::array;

/// The length of every command frame, in bytes.
pub const COMMAND_LEN: usize = 48;
/// The capacity of the arm's move queue. The arm discards moves that exceed it.
pub const QUEUE_CAPACITY: usize = 200;

/// The first and the last byte of a frame.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Delimiters {
    start: u8,
    end: u8,
}

const MOTION_FRAME: Delimiters = Delimiters { start: 0xEE, end: 0xEF };
const CONTROL_FRAME: Delimiters = Delimiters { start: 0xFC, end: 0xFD };
/// The byte offsets of the fields. Values are little-endian `f32`.
const OPCODE_OFFSET: usize = 1;
const VALUES_OFFSET: usize = 3;
const PWM_OFFSET: usize = 27;
const SPEED_OFFSET: usize = 43;
/// The neutral pulse width of the servo output, which is not connected.
const NEUTRAL_PWM_US: f32 = 1500.0;

/// A command to the arm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    /// A linear move in joint space, with no acceleration ramp.
    MoveJoints {
        /// The angles of J1 to J6.
        target_deg: [f32; 6],
        /// The speed of the joint with the largest displacement.
        speed_deg_s: f32,
    },
    /// A linear move of the flange in Cartesian space.
    MoveLinear {
        /// X, Y and Z in millimetres, then B0, B1 and W in degrees. B0 and B1 are undocumented.
        target: [f32; 6],
        /// The flange's speed.
        speed_mm_min: f32,
    },
    /// Homes the arm on its infrared switches, along a path that the host cannot check.
    Home,
    /// Resets the adapter board that holds the move queue.
    ResetAdapter,
    /// Pauses the motion, or resumes a paused motion.
    TogglePause,
    /// Sets the origin of subsequent linear moves. The unit is undocumented.
    SetOrigin([f32; 3]),
    /// Sets the wrist's orientation mode for linear moves.
    SetWristMode {
        /// Selects the horizontal mode if true, and the vertical mode if false.
        horizontal: bool,
    },
}

impl Command {
    /// Encodes the command as a frame.
    pub fn encode(&self) -> [u8; COMMAND_LEN] {
        let (delimiters, opcode): (_, &[u8]) = match self {
            Self::MoveJoints { .. } => (MOTION_FRAME, b"3\x00"),
            Self::MoveLinear { .. } => (MOTION_FRAME, b"1\x01"),
            Self::Home => (CONTROL_FRAME, &[0x0C, 0x03]),
            Self::ResetAdapter => (CONTROL_FRAME, &[0x0C, 0x06]),
            Self::TogglePause => (CONTROL_FRAME, &[0x1E, 0x03, 0x02]),
            Self::SetOrigin(_) => (CONTROL_FRAME, &[0x14, 0x01]),
            Self::SetWristMode { horizontal: false } => (CONTROL_FRAME, &[0x1E, 0x09, 0x00]),
            Self::SetWristMode { horizontal: true } => (CONTROL_FRAME, &[0x1E, 0x09, 0x09]),
        };
        let mut frame = [0; COMMAND_LEN];
        frame[0] = delimiters.start;
        frame[COMMAND_LEN - 1] = delimiters.end;
        frame[OPCODE_OFFSET..][..opcode.len()].copy_from_slice(opcode);
        match *self {
            Self::MoveJoints { target_deg: target, speed_deg_s: speed }
            | Self::MoveLinear { target, speed_mm_min: speed } => {
                write_floats(&mut frame[VALUES_OFFSET..], &target);
                write_floats(&mut frame[PWM_OFFSET..], &[NEUTRAL_PWM_US]);
                write_floats(&mut frame[SPEED_OFFSET..], &[speed]);
            }
            Self::SetOrigin(origin) => write_floats(&mut frame[VALUES_OFFSET..], &origin),
            _ => {}
        }
        frame
    }

    /// Decodes `frame`. `None` if its delimiters or its opcode are unknown.
    pub fn decode(frame: &[u8; COMMAND_LEN]) -> Option<Self> {
        let delimiters = Delimiters { start: frame[0], end: frame[COMMAND_LEN - 1] };
        let values = &frame[VALUES_OFFSET..];
        let [speed] = read_floats(&frame[SPEED_OFFSET..]);
        match (delimiters, &frame[OPCODE_OFFSET..]) {
            (MOTION_FRAME, [b'3', 0x00, ..]) => {
                Some(Self::MoveJoints { target_deg: read_floats(values), speed_deg_s: speed })
            }
            (MOTION_FRAME, [b'1', 0x01, ..]) => {
                Some(Self::MoveLinear { target: read_floats(values), speed_mm_min: speed })
            }
            (CONTROL_FRAME, [0x0C, 0x03, ..]) => Some(Self::Home),
            (CONTROL_FRAME, [0x0C, 0x06, ..]) => Some(Self::ResetAdapter),
            (CONTROL_FRAME, [0x1E, 0x03, 0x02, ..]) => Some(Self::TogglePause),
            (CONTROL_FRAME, [0x14, 0x01, ..]) => Some(Self::SetOrigin(read_floats(values))),
            (CONTROL_FRAME, [0x1E, 0x09, mode @ (0x00 | 0x09), ..]) => {
                Some(Self::SetWristMode { horizontal: *mode != 0 })
            }
            _ => None,
        }
    }
}

/// Writes `values` to the start of `bytes`, in little-endian order.
fn write_floats(bytes: &mut [u8], values: &[f32]) {
    for (chunk, value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
        *chunk = value.to_le_bytes();
    }
}

/// Reads `N` little-endian values from the start of `bytes`.
fn read_floats<const N: usize>(bytes: &[u8]) -> [f32; N] {
    array::from_fn(|index| f32::from_le_bytes(bytes.as_chunks().0[index]))
}
