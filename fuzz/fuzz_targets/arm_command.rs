//! Decoding and re-encoding a valid frame reproduces every significant byte.
#![no_main]

use firmware_protocol::arm::{COMMAND_LEN, Command};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(frame) = data.first_chunk::<COMMAND_LEN>() else { return };
    let Some(command) = Command::decode(frame) else { return };
    // The significant bytes are those before `prefix_len` and those from `suffix_start` on.
    let (prefix_len, suffix_start) = match command {
        Command::MoveJoints { .. } | Command::MoveLinear { .. } => (27, 43),
        Command::SetOrigin(_) => (15, 47),
        Command::TogglePause | Command::SetWristMode { .. } => (4, 47),
        Command::Home | Command::ResetAdapter => (3, 47),
    };
    // Bytes are compared, since a value may be NaN.
    let reencoded = command.encode();
    assert_eq!(reencoded[..prefix_len], frame[..prefix_len]);
    assert_eq!(reencoded[suffix_start..], frame[suffix_start..]);
    assert_eq!(Command::decode(&reencoded).map(|command| command.encode()), Some(reencoded));
});
