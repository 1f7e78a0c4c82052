//! Gives an unfinished MCAP file its footer, so that any reader accepts it. No byte is ever lost:
//! a file is either appended to, or kept whole under a second name.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use mcap::MAGIC;
use mcap::records::op;

const MAGIC_BYTES: u64 = MAGIC.len() as u64;
/// An opcode and a 64-bit length.
const RECORD_HEADER_BYTES: u64 = 9;
const DATA_END_BYTES: usize = 4;
const FOOTER_BYTES: usize = 20;

/// What [`recover_recording`] did.
#[derive(Debug, PartialEq, Eq)]
pub enum Recovery {
    /// The file is finished, has no whole record, or is no MCAP file.
    Unchanged,
    /// The file ended at a record boundary.
    FooterAppended,
    /// The file was replaced by a copy of its whole records. The original is at [`get_backup_path`].
    Rebuilt,
}

/// Where the original of a rebuilt recording is kept.
pub fn get_backup_path(recording: &Path) -> PathBuf {
    recording.with_added_extension("damaged")
}

/// A rebuild needs a copy, which may take up to `max_copy_bytes`.
pub fn recover_recording(path: &Path, max_copy_bytes: u64) -> io::Result<Recovery> {
    let file = File::open(path)?;
    let file_bytes = file.metadata()?.len();
    if !has_bytes_at(&file, 0, MAGIC) || is_finished(&file, file_bytes) {
        return Ok(Recovery::Unchanged);
    }
    let data_bytes = measure_whole_records(&file, file_bytes);
    if data_bytes == MAGIC_BYTES {
        return Ok(Recovery::Unchanged);
    }
    if data_bytes == file_bytes {
        File::options().append(true).open(path)?.write_all(&encode_trailer())?;
        return Ok(Recovery::FooterAppended);
    }
    if data_bytes > max_copy_bytes {
        return Err(io::ErrorKind::StorageFull.into());
    }
    let copy_path = path.with_file_name("recovery.tmp");
    let rebuilt = write_copy(&file, data_bytes, &copy_path)
        .and_then(|()| fs::hard_link(path, get_backup_path(path)))
        .and_then(|()| fs::rename(&copy_path, path));
    _ = fs::remove_file(&copy_path);
    rebuilt.map(|()| Recovery::Rebuilt)
}

fn has_bytes_at(file: &File, offset: u64, expected: &[u8]) -> bool {
    let mut actual = vec![0; expected.len()];
    file.read_exact_at(&mut actual, offset).is_ok() && actual == expected
}

/// Either the footer's header or the closing magic suffices, since one of them may be corrupt.
fn is_finished(file: &File, file_bytes: u64) -> bool {
    let footer_bytes = RECORD_HEADER_BYTES + FOOTER_BYTES as u64 + MAGIC_BYTES;
    let Some(footer_offset) = file_bytes.checked_sub(footer_bytes) else { return false };
    has_bytes_at(file, footer_offset, &encode_header(op::FOOTER, FOOTER_BYTES))
        || has_bytes_at(file, file_bytes - MAGIC_BYTES, MAGIC)
}

/// The offset after the last whole record of the data section.
fn measure_whole_records(file: &File, file_bytes: u64) -> u64 {
    let mut offset = MAGIC_BYTES;
    let mut header = [0; RECORD_HEADER_BYTES as usize];
    while file.read_exact_at(&mut header, offset).is_ok() {
        let [opcode, length @ ..] = header;
        let next_offset = (offset + RECORD_HEADER_BYTES).saturating_add(u64::from_le_bytes(length));
        // A power failure may leave zeros.
        if next_offset > file_bytes || opcode == 0 || opcode == op::DATA_END {
            break;
        }
        offset = next_offset;
    }
    offset
}

fn write_copy(original: &File, data_bytes: u64, copy_path: &Path) -> io::Result<()> {
    let mut copy = File::create(copy_path)?;
    io::copy(&mut original.take(data_bytes), &mut copy)?;
    copy.write_all(&encode_trailer())?;
    copy.sync_all()
}

fn encode_header(opcode: u8, length: usize) -> Vec<u8> {
    [&[opcode][..], &(length as u64).to_le_bytes()].concat()
}

/// Zeros in the two records mean that there is no checksum and no summary.
fn encode_trailer() -> Vec<u8> {
    let encode_zeros = |opcode, length| [encode_header(opcode, length), vec![0; length]].concat();
    let data_end = encode_zeros(op::DATA_END, DATA_END_BYTES);
    let footer = encode_zeros(op::FOOTER, FOOTER_BYTES);
    [&data_end, &footer, MAGIC].concat()
}
