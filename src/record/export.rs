//! Exports the frames before each failed pick as a YOLO dataset, labelled with the model's detections.

use std::collections::{HashSet, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use detector::{Label, Rect, dataset_writer, image_io};
use foxglove::messages::CompressedImage;
use prost::Message;

use super::flight::RecordingReader;
use super::format::{INCIDENT_IMAGE_TOPIC, INCIDENT_TOPIC, IncidentDetectionV1, IncidentV1};
use crate::overwrite::OverwritePolicy;

/// Writes a dataset from `recordings` to `output_directory`, and returns its image count.
pub fn export_failed_picks(
    recordings: &[PathBuf],
    output_directory: &Path,
    overwrite: OverwritePolicy,
) -> anyhow::Result<usize> {
    overwrite.check_empty_directory(output_directory)?;
    let mut exporter = DatasetExporter { output_directory, class_names: None, image_count: 0 };
    let mut visited_inodes = HashSet::new();
    for path in recordings {
        // `last-fault.mcap` is a hard link to another recording.
        if let Ok(metadata) = path.metadata()
            && !visited_inodes.insert((metadata.dev(), metadata.ino()))
        {
            continue;
        }
        exporter.add_recording(path).with_context(|| path.display().to_string())?;
    }
    Ok(exporter.image_count)
}

struct DatasetExporter<'a> {
    output_directory: &'a Path,
    /// The class names of the first recording. `None` until the dataset has been created.
    class_names: Option<Vec<String>>,
    image_count: usize,
}

impl DatasetExporter<'_> {
    fn add_recording(&mut self, path: &Path) -> anyhow::Result<()> {
        let (header, mut reader) = RecordingReader::open(path)?;
        self.create_or_check_dataset(&header.class_names)?;
        let file_stem = path.file_stem().unwrap_or_default().display();
        // An incident message lists the detections of each image message that follows it.
        let mut pending_detections = VecDeque::new();
        while let Some(message) = reader.next_message()? {
            if message.topic == INCIDENT_TOPIC {
                let incident: IncidentV1 = serde_json::from_slice(&message.data)?;
                pending_detections.clear();
                if !incident.is_fault {
                    pending_detections.extend(incident.detections);
                }
            } else if message.topic == INCIDENT_IMAGE_TOPIC
                && let Some(detections) = pending_detections.pop_front()
            {
                let jpeg = CompressedImage::decode(message.data.as_slice())?.data;
                let image = image_io::decode_bytes(&jpeg, path)?.0.into_rgb8();
                let labels = to_labels(&detections, &header.class_names);
                let name = format!("{file_stem}-{:04}", self.image_count);
                dataset_writer::add(self.output_directory, &name, &image, &labels)?;
                self.image_count += 1;
            }
        }
        Ok(())
    }

    fn create_or_check_dataset(&mut self, class_names: &[String]) -> anyhow::Result<()> {
        if let Some(expected) = &self.class_names {
            ensure!(
                expected == class_names,
                "its model has the classes [{}], but that of the first file has [{}]; export them separately",
                class_names.join(", "),
                expected.join(", ")
            );
            return Ok(());
        }
        let names: Vec<&str> = class_names.iter().map(String::as_str).collect();
        dataset_writer::create(self.output_directory, &names)?;
        self.class_names = Some(class_names.to_vec());
        Ok(())
    }
}

/// Drops any detection whose class is not in `class_names`.
fn to_labels(detections: &[IncidentDetectionV1], class_names: &[String]) -> Vec<Label> {
    let to_label = |detection: &IncidentDetectionV1| {
        let class = class_names.iter().position(|name| *name == detection.class_name)?;
        let [left, top, right, bottom] = detection.bbox;
        Some(Label::new(class, Rect::new(left, top, right, bottom)))
    };
    detections.iter().filter_map(to_label).collect()
}
