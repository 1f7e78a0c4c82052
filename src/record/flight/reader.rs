//! Reads a recording sequentially, so that an unfinished or truncated file can be read too.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use mcap::McapError;
use mcap::records::Record;
use mcap::sans_io::{LinearReadEvent, LinearReader, LinearReaderOptions};

use crate::record::format::{ENTRIES_TOPIC, FORMAT_VERSION, HEADER_TOPIC, HeaderV1, LogEntry};

/// Bounds the allocation for a corrupt length. The largest valid message is a 4096×4096 depth image.
const MAX_RECORD_BYTES: usize = 256 << 20;

pub struct RawMessage {
    pub topic: String,
    pub data: Vec<u8>,
}

pub struct RecordingReader {
    file: File,
    parser: LinearReader,
    topics_by_channel: HashMap<u16, String>,
}

impl RecordingReader {
    /// Opens the recording at `path`, and reads its header.
    pub(crate) fn open(path: &Path) -> anyhow::Result<(HeaderV1, Self)> {
        let options = LinearReaderOptions::default()
            .with_record_length_limit(MAX_RECORD_BYTES)
            .with_validate_chunk_crcs(true);
        let mut reader = Self {
            file: File::open(path)?,
            parser: LinearReader::new_with_options(options),
            topics_by_channel: HashMap::new(),
        };
        let first_message = reader
            .next_message()
            .context("this is no MCAP file")?
            .filter(|message| message.topic == HEADER_TOPIC)
            .with_context(|| {
                format!("the file is empty or not a pickd recording: it has no {HEADER_TOPIC}")
            })?;
        // The version is checked first, because a newer header may have other keys.
        let header: serde_json::Value = serde_json::from_slice(&first_message.data)?;
        let format = &header["format"];
        let is_supported = format.as_u64().is_some_and(|format| format <= FORMAT_VERSION.into());
        ensure!(is_supported, "format {format} needs a newer pickd");
        Ok((serde_json::from_value(header)?, reader))
    }

    /// Returns `None` at the end of the file, also if that is in the middle of a record.
    pub fn next_message(&mut self) -> anyhow::Result<Option<RawMessage>> {
        while let Some(event) = self.parser.next_event() {
            let record = match event {
                Err(McapError::UnexpectedEof) => break,
                Err(error) => return Err(error.into()),
                Ok(LinearReadEvent::ReadRequest(requested_bytes)) => {
                    let byte_count = self.file.read(self.parser.insert(requested_bytes))?;
                    self.parser.notify_read(byte_count);
                    continue;
                }
                Ok(LinearReadEvent::Record { opcode, data }) => mcap::parse_record(opcode, data)?,
            };
            match record {
                Record::Channel(channel) => {
                    self.topics_by_channel.insert(channel.id, channel.topic);
                }
                Record::Message { header, data } => {
                    let channel_id = header.channel_id;
                    let topic = self.topics_by_channel.get(&channel_id).with_context(|| {
                        format!("a message refers to the undefined channel {channel_id}")
                    })?;
                    return Ok(Some(RawMessage { topic: topic.clone(), data: data.into_owned() }));
                }
                _ => {}
            }
        }
        Ok(None)
    }
}

/// Splits the batches of [`ENTRIES_TOPIC`] into entries.
struct EntryReader {
    reader: RecordingReader,
    batch: Vec<u8>,
    /// The offset of the next entry in `batch`.
    offset: usize,
}

impl EntryReader {
    fn next_entry(&mut self) -> anyhow::Result<Option<LogEntry>> {
        while self.offset == self.batch.len() {
            let Some(message) = self.reader.next_message()? else { return Ok(None) };
            if message.topic == ENTRIES_TOPIC {
                self.batch = message.data;
                self.offset = 0;
            }
        }
        let (entry, remainder) = postcard::take_from_bytes(&self.batch[self.offset..])?;
        self.offset = self.batch.len() - remainder.len();
        Ok(Some(entry))
    }
}

/// Iterates over the entries of the recording at `path`. Stop at the first error.
pub fn read_entries(
    path: &Path,
) -> anyhow::Result<impl Iterator<Item = anyhow::Result<LogEntry>> + use<>> {
    let (_, reader) = RecordingReader::open(path)?;
    let mut entry_reader = EntryReader { reader, batch: Vec::new(), offset: 0 };
    Ok(std::iter::from_fn(move || entry_reader.next_entry().transpose()))
}
