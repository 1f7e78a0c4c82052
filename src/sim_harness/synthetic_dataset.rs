//! Writes rendered frames with their ground-truth labels as a YOLO dataset.

use std::path::Path;

use detector::{Keypoints, Label, Rect, dataset_writer};
use geometry::Frame;
use image::imageops;
pub use sim::samples::capture_five_fruit_sequence;

use crate::overlay;

/// Frames are downscaled by this factor, which still leaves them larger than the detector's input.
const DOWNSCALE_FACTOR: u32 = 2;
const CLASS_NAMES: [&str; 2] = ["ripe", "unripe"];
const RIPE_CLASS: usize = 0;
const UNRIPE_CLASS: usize = 1;

/// The YOLO format of the label files.
#[derive(Clone, Copy)]
pub enum LabelFormat {
    /// Boxes only.
    Detection,
    /// Each box is followed by the keypoints `base` and `tip`.
    Pose,
}

/// Creates an empty dataset in `directory`.
pub fn create_dataset(directory: &Path, format: LabelFormat) -> detector::Result<()> {
    match format {
        LabelFormat::Detection => dataset_writer::create(directory, &CLASS_NAMES),
        LabelFormat::Pose => dataset_writer::create_pose(directory, &CLASS_NAMES),
    }
}

/// Renders the sample `sample_index`, and adds it to the dataset in `directory`.
pub fn add_sample(
    directory: &Path,
    sample_index: u32,
    format: LabelFormat,
) -> detector::Result<()> {
    let (frame, fruit_labels) = sim::samples::render_sample(sample_index);
    let labels: Vec<Label> = fruit_labels
        .iter()
        .map(|fruit| {
            let [left, top, right, bottom] = fruit.bbox_px.map(|px| px / DOWNSCALE_FACTOR as f32);
            let class = if fruit.is_ripe { RIPE_CLASS } else { UNRIPE_CLASS };
            let keypoints = fruit.base_px.zip(fruit.tip_px).map(|(base, tip)| {
                Keypoints { base, tip }.map(|point| point.map(|px| px / DOWNSCALE_FACTOR as f32))
            });
            Label { class, rect: Rect::new(left, top, right, bottom), keypoints }
        })
        .collect();
    let image = overlay::to_rgb_image(&frame);
    let (width, height) = image.dimensions();
    let image = imageops::thumbnail(&image, width / DOWNSCALE_FACTOR, height / DOWNSCALE_FACTOR);
    let name = format!("{sample_index:06}");
    match format {
        LabelFormat::Detection => dataset_writer::add(directory, &name, &image, &labels),
        LabelFormat::Pose => dataset_writer::add_pose(directory, &name, &image, &labels),
    }
}

/// Renders the sample `sample_index` at full resolution.
pub fn render_frame(sample_index: u32) -> Frame {
    let (frame, _labels) = sim::samples::render_sample(sample_index);
    frame
}
