//! Writes one MCAP file.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use foxglove::Schema;
use mcap::records::MessageHeader;
use mcap::{Compression, WriteOptions, Writer};
use serde::Serialize;

use crate::record::format::{ENTRIES_TOPIC, LogEntry};

/// Most entries are smaller than an MCAP message header, so they are batched up to about this size.
const MAX_BATCH_BYTES: usize = 16 << 10;
/// MCAP's schema id for a channel that has no schema.
const NO_SCHEMA_ID: u16 = 0;
const ANY_OBJECT_JSON_SCHEMA: &[u8] = br#"{"type":"object"}"#;

/// Concatenated postcard entries that will form one MCAP message.
#[derive(Default)]
struct EntryBatch {
    first_timestamp: Duration,
    bytes: Vec<u8>,
}

pub struct McapWriter {
    writer: Writer<BufWriter<File>>,
    /// A second handle to the writer's file, for reading its size.
    file: File,
    file_name: String,
    /// The Unix time at which controller time was zero.
    unix_epoch_offset: Duration,
    channel_ids: HashMap<&'static str, u16>,
    batch: EntryBatch,
    /// The file's size at the last flush.
    flushed_bytes: u64,
    /// The uncompressed size of the messages since the last flush.
    unflushed_bytes: u64,
}

impl McapWriter {
    /// Fails if `path` exists.
    pub fn create(path: &Path, unix_epoch_offset: Duration) -> anyhow::Result<Self> {
        let file = File::create_new(path).with_context(|| path.display().to_string())?;
        // Without seeking the file is append-only, so a crash cannot corrupt an earlier chunk.
        let options = WriteOptions::new()
            .library("pickd")
            .compression(Some(Compression::Lz4))
            .disable_seeking(true);
        Ok(Self {
            file: file.try_clone()?,
            writer: options.create(BufWriter::new(file))?,
            file_name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            unix_epoch_offset,
            channel_ids: HashMap::new(),
            batch: EntryBatch::default(),
            flushed_bytes: 0,
            unflushed_bytes: 0,
        })
    }

    pub fn file_name(&self) -> &str {
        &self.file_name
    }

    /// Estimates the file's size, counting the unflushed messages as uncompressed.
    pub fn estimate_size_bytes(&self) -> u64 {
        self.flushed_bytes + self.unflushed_bytes
    }

    /// Converts the controller time `timestamp` to the time since the Unix epoch.
    pub fn to_unix_time(&self, timestamp: Duration) -> Duration {
        self.unix_epoch_offset + timestamp
    }

    pub fn write_entry(&mut self, entry: &LogEntry) -> anyhow::Result<()> {
        if self.batch.bytes.is_empty() {
            self.batch.first_timestamp = entry.timestamp;
        }
        postcard::to_io(entry, &mut self.batch.bytes)?;
        if self.batch.bytes.len() > MAX_BATCH_BYTES {
            self.write_batch()?;
        }
        Ok(())
    }

    fn write_batch(&mut self) -> anyhow::Result<()> {
        let batch = std::mem::take(&mut self.batch);
        if batch.bytes.is_empty() {
            return Ok(());
        }
        self.write_message(ENTRIES_TOPIC, "postcard", || None, batch.first_timestamp, &batch.bytes)
    }

    pub fn write_json(
        &mut self,
        topic: &'static str,
        timestamp: Duration,
        value: &impl Serialize,
    ) -> anyhow::Result<()> {
        let create_schema = || {
            let name = format!("pickd{}", topic.replace('/', "."));
            Some(Schema::new(name, "jsonschema", ANY_OBJECT_JSON_SCHEMA))
        };
        self.write_message(topic, "json", create_schema, timestamp, &serde_json::to_vec(value)?)
    }

    pub fn write_protobuf<M: foxglove::Encode + prost::Message>(
        &mut self,
        topic: &'static str,
        timestamp: Duration,
        message: &M,
    ) -> anyhow::Result<()> {
        self.write_message(topic, "protobuf", M::get_schema, timestamp, &message.encode_to_vec())
    }

    /// The first message of `topic` creates its channel, with `encoding` and `create_schema`.
    fn write_message(
        &mut self,
        topic: &'static str,
        encoding: &str,
        create_schema: impl FnOnce() -> Option<Schema>,
        timestamp: Duration,
        data: &[u8],
    ) -> anyhow::Result<()> {
        let channel_id = match self.channel_ids.get(topic) {
            Some(channel_id) => *channel_id,
            None => self.add_channel(topic, encoding, create_schema())?,
        };
        let time_ns = self.to_unix_time(timestamp).as_nanos() as u64;
        let header =
            MessageHeader { channel_id, sequence: 0, log_time: time_ns, publish_time: time_ns };
        self.unflushed_bytes += data.len() as u64;
        Ok(self.writer.write_to_known_channel(&header, data)?)
    }

    fn add_channel(
        &mut self,
        topic: &'static str,
        encoding: &str,
        schema: Option<Schema>,
    ) -> anyhow::Result<u16> {
        let schema_id = match schema {
            Some(schema) => self.writer.add_schema(&schema.name, &schema.encoding, &schema.data)?,
            None => NO_SCHEMA_ID,
        };
        let channel_id = self.writer.add_channel(schema_id, topic, encoding, &BTreeMap::new())?;
        self.channel_ids.insert(topic, channel_id);
        Ok(channel_id)
    }

    /// Ends the current chunk and passes it to the kernel.
    pub fn flush(&mut self) -> anyhow::Result<()> {
        self.write_batch()?;
        self.writer.flush()?;
        self.flushed_bytes = self.file.metadata()?.len();
        self.unflushed_bytes = 0;
        Ok(())
    }

    /// Writes the summary and the footer.
    pub fn finish(mut self) -> anyhow::Result<()> {
        self.write_batch()?;
        self.writer.finish()?;
        Ok(self.writer.into_inner().flush()?)
    }
}
