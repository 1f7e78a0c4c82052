//! An implementation of the Modbus CRC that shares no code with the crate under test.

/// The reflected polynomial of CRC-16/MODBUS.
const POLYNOMIAL: u16 = 0xA001;
const INITIAL_CRC: u16 = 0xFFFF;

/// `body`, followed by its CRC.
pub fn append_crc(body: &[u8]) -> Vec<u8> {
    let mut crc = INITIAL_CRC;
    for byte in body {
        crc ^= u16::from(*byte);
        for _ in 0..8 {
            crc = (crc >> 1) ^ ((crc & 1) * POLYNOMIAL);
        }
    }
    [body, &crc.to_le_bytes()].concat()
}

/// Whether the last two bytes of `frame` are the CRC of the preceding bytes.
pub fn has_valid_crc(frame: &[u8]) -> bool {
    frame.split_last_chunk::<2>().is_some_and(|(body, _)| append_crc(body) == frame)
}
