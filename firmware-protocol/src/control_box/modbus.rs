//! The client and the server of the Modbus RTU link.
//!
//! The host writes a command and reads the status in one transaction (function 23), so each reply
//! contains the sequence number of its request. USB adapters do not preserve the silent interval
//! between frames, so both ends delimit frames by length and CRC.

use core::array;
use core::ops::Range;

use crc::{CRC_16_MODBUS, Crc};

use super::{HostCommand, Interlock, Status};
use crate::sliding_window::SlidingWindow;

/// The control box's address on the bus.
pub const UNIT_ID: u8 = 1;

const READ_REGISTERS: u8 = 3;
const WRITE_COILS: u8 = 15;
const WRITE_REGISTERS: u8 = 16;
const READ_WRITE_REGISTERS: u8 = 23;
/// Set in the function code of an exception response.
const EXCEPTION_FLAG: u8 = 0x80;

const CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_MODBUS);
/// The length of a register range in a request: a start address and a register count.
const RANGE_LEN: usize = 4;
/// The unit ID, the function code, the byte count, the registers and the CRC.
const REPLY_LEN: usize = 3 + 2 * Status::LEN + 2;
/// An upper bound on the length of the frames that the control box accepts or sends.
const MAX_FRAME_LEN: usize = 40;

/// The Modbus exception codes that the server sends.
#[derive(Clone, Copy)]
enum Exception {
    UnsupportedFunction = 1,
    IllegalAddress = 2,
    IllegalValue = 3,
}

/// An encoded frame.
#[derive(Clone, Debug)]
pub struct Frame(SlidingWindow<MAX_FRAME_LEN>);

impl Frame {
    fn new(function_code: u8) -> Self {
        Self(SlidingWindow::default()).with_bytes(&[UNIT_ID, function_code])
    }

    fn with_bytes(mut self, bytes: &[u8]) -> Self {
        for byte in bytes {
            self.0.push(*byte);
        }
        self
    }

    fn with_words(self, words: &[u16]) -> Self {
        words.iter().fold(self, |frame, word| frame.with_bytes(&word.to_be_bytes()))
    }

    /// Appends the byte count of `registers`, then their values.
    fn with_registers(self, registers: &[u16]) -> Self {
        self.with_bytes(&[2 * registers.len() as u8]).with_words(registers)
    }

    fn with_crc(self) -> Self {
        let crc = CRC.checksum(self.0.as_slice());
        self.with_bytes(&crc.to_le_bytes())
    }
}

impl AsRef<[u8]> for Frame {
    fn as_ref(&self) -> &[u8] {
        self.0.as_slice()
    }
}

/// The function code and the data of `frame`, if its unit ID is [`UNIT_ID`] and its CRC is valid.
fn parse_frame(frame: &[u8]) -> Option<(u8, &[u8])> {
    let [UNIT_ID, function_code, data @ .., _, _] = frame else { return None };
    // The CRC of a frame that includes its own CRC is zero.
    (CRC.checksum(frame) == 0).then_some((*function_code, data))
}

/// Reads `N` big-endian words from the start of `bytes`.
fn read_words<const N: usize>(bytes: &[u8]) -> [u16; N] {
    array::from_fn(|index| u16::from_be_bytes([bytes[2 * index], bytes[2 * index + 1]]))
}

/// Encodes the host's request that writes `command` and reads the status.
pub fn encode_exchange_request(command: &HostCommand) -> Frame {
    Frame::new(READ_WRITE_REGISTERS)
        .with_words(&[Status::ADDRESS, Status::LEN as u16])
        .with_words(&[HostCommand::ADDRESS, HostCommand::LEN as u16])
        .with_registers(&command.encode())
        .with_crc()
}

/// The host's streaming decoder, which skips noise and echoed requests.
#[derive(Clone, Debug, Default)]
pub struct ReplyReader(SlidingWindow<REPLY_LEN>);

impl ReplyReader {
    /// Consumes `byte`, and returns the status if `byte` completes a valid reply.
    pub fn push(&mut self, byte: u8) -> Option<Status> {
        self.0.push(byte);
        match parse_frame(self.0.get_last_bytes(REPLY_LEN)?)? {
            (READ_WRITE_REGISTERS, [byte_count, registers @ ..])
                if usize::from(*byte_count) == registers.len() =>
            {
                Status::decode(read_words(registers))
            }
            _ => None,
        }
    }
}

/// The control box's Modbus server. It also serves functions 3 and 16, for generic Modbus tools.
#[derive(Clone, Debug, Default)]
pub struct Server(SlidingWindow<MAX_FRAME_LEN>);

impl Server {
    /// Consumes `byte`. If `byte` completes a request, executes the request on `interlock` and
    /// returns the reply.
    pub fn push(&mut self, byte: u8, interlock: &mut Interlock) -> Option<Frame> {
        self.0.push(byte);
        let bytes = self.0.as_slice();
        let (function_code, data) = (0..bytes.len())
            .filter_map(|start| parse_frame(&bytes[start..]))
            .find(|(function_code, data)| has_valid_length(*function_code, data))?;
        let reply = handle_request(function_code, data, interlock).unwrap_or_else(|exception| {
            Frame::new(function_code | EXCEPTION_FLAG).with_bytes(&[exception as u8])
        });
        self.0.clear();
        Some(reply.with_crc())
    }
}

/// Whether `data` has the length that Modbus specifies for a request with `function_code`.
fn has_valid_length(function_code: u8, data: &[u8]) -> bool {
    let matches_byte_count_at = |offset: usize| {
        data.get(offset).is_some_and(|count| data.len() == offset + 1 + usize::from(*count))
    };
    match function_code {
        1..=6 => data.len() == RANGE_LEN,
        WRITE_COILS | WRITE_REGISTERS => matches_byte_count_at(RANGE_LEN),
        READ_WRITE_REGISTERS => matches_byte_count_at(2 * RANGE_LEN),
        _ => false,
    }
}

/// Executes a request, and returns the reply without its CRC. An exception leaves `interlock` unchanged.
fn handle_request(
    function_code: u8,
    data: &[u8],
    interlock: &mut Interlock,
) -> Result<Frame, Exception> {
    let reply = Frame::new(function_code);
    match function_code {
        READ_REGISTERS => {
            let read_range = parse_read_range(data)?;
            Ok(reply.with_registers(&interlock.get_status().encode()[read_range]))
        }
        WRITE_REGISTERS => {
            interlock.handle_command(parse_command(data)?);
            Ok(reply.with_bytes(&data[..RANGE_LEN]))
        }
        READ_WRITE_REGISTERS => {
            let read_range = parse_read_range(data)?;
            interlock.handle_command(parse_command(&data[RANGE_LEN..])?);
            Ok(reply.with_registers(&interlock.get_status().encode()[read_range]))
        }
        _ => Err(Exception::UnsupportedFunction),
    }
}

/// Parses the register range at the start of `data`, as indices into the status registers.
fn parse_read_range(data: &[u8]) -> Result<Range<usize>, Exception> {
    let [address, count] = read_words(data).map(usize::from);
    let start = address.checked_sub(Status::ADDRESS.into()).ok_or(Exception::IllegalAddress)?;
    if count == 0 {
        return Err(Exception::IllegalValue);
    }
    if start + count > Status::LEN {
        return Err(Exception::IllegalAddress);
    }
    Ok(start..start + count)
}

/// Parses the write part of a request: a register range, a byte count and the register values.
fn parse_command(data: &[u8]) -> Result<HostCommand, Exception> {
    if read_words(data) != [HostCommand::ADDRESS, HostCommand::LEN as u16] {
        return Err(Exception::IllegalAddress);
    }
    let register_bytes = &data[RANGE_LEN + 1..];
    if register_bytes.len() != 2 * HostCommand::LEN {
        return Err(Exception::IllegalValue);
    }
    HostCommand::decode(read_words(register_bytes)).ok_or(Exception::IllegalValue)
}
