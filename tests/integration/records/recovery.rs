//! Start-up recovery of the newest recording never destroys data.

use std::fs;
use std::path::Path;

use mcap::records::op;

use crate::support::*;

const RECORDING: &str = "state/recordings/pickd-000001.mcap";
const BACKUP: &str = "state/recordings/pickd-000001.mcap.damaged";
/// An opcode and a 64-bit length.
const RECORD_HEADER_BYTES: usize = 9;

fn run_daemon_until_file_exists(directory: &SerialTestDirectory, relative_path: &str) {
    let daemon = Daemon::start(directory, &[&"--sim"]);
    wait_until(|| directory.join(relative_path).exists());
    daemon.terminate();
}

/// Records a finished file, applies `damage`, and restarts the daemon. Returns the damaged bytes.
fn damage_and_recover(
    directory: &SerialTestDirectory,
    damage: impl FnOnce(&mut Vec<u8>),
) -> Vec<u8> {
    run_daemon_until_file_exists(directory, RECORDING);
    let mut bytes = fs::read(directory.join(RECORDING)).unwrap();
    damage(&mut bytes);
    fs::write(directory.join(RECORDING), &bytes).unwrap();
    run_daemon_until_file_exists(directory, "state/recordings/pickd-000002.mcap");
    bytes
}

/// The offset of the last top-level record with `opcode`.
fn find_last_record(bytes: &[u8], opcode: u8) -> usize {
    let get_next_offset = |offset: &usize| {
        let length = bytes.get(offset + 1..offset + RECORD_HEADER_BYTES)?;
        let length = u64::from_le_bytes(length.try_into().unwrap()) as usize;
        Some(offset + RECORD_HEADER_BYTES + length)
    };
    let offsets = std::iter::successors(Some(mcap::MAGIC.len()), get_next_offset);
    offsets.filter(|offset| bytes[*offset] == opcode).last().unwrap()
}

#[track_caller]
fn assert_readable(path: &Path) {
    let bytes = fs::read(path).unwrap();
    let messages: Result<Vec<_>, _> = mcap::MessageStream::new(&bytes).unwrap().collect();
    assert!(!messages.unwrap().is_empty());
}

#[test]
fn finished_recording_with_one_corrupt_byte_is_unchanged() {
    let directory = SerialTestDirectory::acquire();
    let damaged_bytes = damage_and_recover(&directory, |bytes| {
        let chunk_offset = find_last_record(bytes, op::CHUNK);
        bytes[chunk_offset + RECORD_HEADER_BYTES - 1] = 0xff;
    });
    assert!(fs::read(directory.join(RECORDING)).unwrap() == damaged_bytes);
}

#[test]
fn recording_truncated_inside_a_record_is_rebuilt_and_backed_up() {
    let directory = SerialTestDirectory::acquire();
    let damaged_bytes = damage_and_recover(&directory, |bytes| {
        bytes.truncate(find_last_record(bytes, op::CHUNK) + 100);
    });
    assert_readable(&directory.join(RECORDING));
    assert!(fs::read(directory.join(BACKUP)).unwrap() == damaged_bytes);
}

#[test]
fn recording_truncated_between_records_is_only_appended_to() {
    let directory = SerialTestDirectory::acquire();
    let damaged_bytes = damage_and_recover(&directory, |bytes| {
        bytes.truncate(find_last_record(bytes, op::DATA_END));
    });
    assert_readable(&directory.join(RECORDING));
    assert!(fs::read(directory.join(RECORDING)).unwrap().starts_with(&damaged_bytes));
    assert!(!directory.join(BACKUP).exists());
}
