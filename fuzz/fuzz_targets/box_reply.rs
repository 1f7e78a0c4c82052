//! The host decodes a status if and only if the stream ends with a valid reply, after any prefix.
#![no_main]

use firmware_protocol::control_box::modbus::ReplyReader;
use pickd_fuzz::{append_crc, has_valid_crc};

/// The unit ID, the function code, the byte count and the device ID.
const REPLY_PREFIX: [u8; 5] = [0x01, 0x17, 20, 0xDF, 0x01];
const REPLY_LEN: usize = 25;
const REGISTERS_OFFSET: usize = 3;
const DEFINED_FLAGS_MASK: u16 = 0x1FF;
const MAX_STATE_CODE: u16 = 3;
const MAX_CANCEL_REASON: u16 = 13;

/// The reference decoder: the registers of the reply at the end of `received`, without undefined flags.
fn decode_expected_registers(received: &[u8]) -> Option<[u16; 10]> {
    let frame = received.last_chunk::<REPLY_LEN>()?;
    if !frame.starts_with(&REPLY_PREFIX) || !has_valid_crc(frame) {
        return None;
    }
    let words = frame[REGISTERS_OFFSET..].as_chunks().0;
    let mut registers: [u16; 10] = std::array::from_fn(|index| u16::from_be_bytes(words[index]));
    let [_, _, flags, cutter, grip, .., cancel_reason, _] = &mut registers;
    *flags &= DEFINED_FLAGS_MASK;
    let are_codes_known =
        *cutter <= MAX_STATE_CODE && *grip <= MAX_STATE_CODE && *cancel_reason <= MAX_CANCEL_REASON;
    are_codes_known.then_some(registers)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // The fuzzer rarely finds a valid CRC, so the start of `data` is repeated with its CRC.
    let stream = [data, &append_crc(&data[..data.len().min(REPLY_LEN - 2)])].concat();
    let mut reader = ReplyReader::default();
    for (index, byte) in stream.iter().enumerate() {
        let registers = reader.push(*byte).map(|status| status.encode());
        assert_eq!(registers, decode_expected_registers(&stream[..=index]));
    }
});
