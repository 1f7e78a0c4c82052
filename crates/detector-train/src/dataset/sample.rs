//! One image and its labels, which are checked against it when it is opened.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use image::RgbImage;
use image::metadata::Orientation::{self, *};

use super::keypoint_file::KeypointRecord;
use detector::{Error, Label, Rect, Result, image_io};

/// A box may exceed the image by this fraction of its side, to allow for rounding by labelling
/// tools.
pub(super) const EDGE_TOLERANCE: f32 = 0.01;
/// Two sizes whose aspect ratios differ by less than this fraction are treated as the same image,
/// resized.
const ASPECT_RATIO_TOLERANCE: f32 = 0.03;

/// The units of a label file's coordinates.
#[derive(Clone, Copy, Debug)]
pub(super) enum Units {
    /// Fractions of the image's width and height.
    Normalized,
    /// Pixels of an image of this width and height, or of the actual image if either is 0.
    Pixels([f32; 2]),
}

/// A label in its file's units, with its line number.
#[derive(Clone, Copy, Debug)]
pub(super) struct RawLabel {
    pub label: Label,
    pub line: usize,
}

/// One image and its labels.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The image's file.
    pub image: PathBuf,
    pub(super) label_file: Arc<Path>,
    pub(super) units: Units,
    pub(super) raw_labels: Vec<RawLabel>,
    /// Keypoints from a separate file, which are matched to the labels when the image is opened.
    pub(super) keypoint_records: Vec<KeypointRecord>,
}

impl Sample {
    pub(crate) fn empty(image: &Path) -> Self {
        Self {
            image: image.to_owned(),
            label_file: image.into(),
            units: Units::Normalized,
            raw_labels: Vec::new(),
            keypoint_records: Vec::new(),
        }
    }

    /// Whether the image has any label.
    pub fn has_labels(&self) -> bool {
        !self.raw_labels.is_empty()
    }

    /// The number of labels that have keypoints.
    pub fn count_keypoint_labels(&self) -> usize {
        let labels = self.raw_labels.iter().filter(|raw| raw.label.keypoints.is_some());
        labels.count() + self.keypoint_records.len()
    }

    pub(super) fn remap_classes(
        &self,
        remap: impl Fn(usize) -> std::result::Result<usize, String>,
    ) -> Result<Self> {
        let mut copy = self.clone();
        for RawLabel { label, line } in &mut copy.raw_labels {
            label.class = remap(label.class)
                .map_err(|cause| Error::at_line(&self.label_file, *line, cause))?;
        }
        Ok(copy)
    }

    /// Decodes the image with its EXIF orientation applied, and converts its labels to those
    /// pixels.
    pub fn open(&self) -> Result<(RgbImage, Vec<Label>)> {
        let (image, orientation) = image_io::open_with_orientation(&self.image)?;
        let displayed @ [width, height] = [image.width() as f32, image.height() as f32];
        let normalize = |&RawLabel { label, line }: &RawLabel| {
            let label_error = |cause: String| Error::at_line(&self.label_file, line, cause);
            let normalized =
                self.units.normalize_label(label, displayed, orientation).map_err(label_error)?;
            let rect = normalized.rect.intersection(&Rect::new(0.0, 0.0, 1.0, 1.0));
            if rect.area() <= normalized.rect.area() / 4.0 {
                return Err(label_error(format!(
                    "the box is empty, or lies outside its {width}×{height} image"
                )));
            }
            Ok(Label { rect, ..normalized })
        };
        let mut labels = self.raw_labels.iter().map(normalize).collect::<Result<Vec<_>>>()?;
        for record in &self.keypoint_records {
            record.attach_to_label(&mut labels)?;
        }
        let labels = labels.iter().map(|label| label.map(|rect| rect.scaled(width, height)));
        Ok((image, labels.collect()))
    }
}

impl Units {
    /// Converts `label` to fractions of the `displayed` image size.
    fn normalize_label(
        self,
        label: Label,
        displayed: [f32; 2],
        orientation: Orientation,
    ) -> std::result::Result<Label, String> {
        let Self::Pixels(stated) = self else { return Ok(label) };
        if label.rect.edges().iter().all(|edge| *edge <= 1.0 + EDGE_TOLERANCE) {
            return Err(
                "the box is under a pixel across; this format needs pixel coordinates, not normalised ones".into()
            );
        }
        let [width, height] = if stated.contains(&0.0) { displayed } else { stated };
        let label = label.map(|rect| rect.scaled(width.recip(), height.recip()));
        let matches_aspect_ratio = |aspect_ratio: f32| {
            (aspect_ratio * displayed[1] / displayed[0] - 1.0).abs() < ASPECT_RATIO_TOLERANCE
        };
        if matches_aspect_ratio(width / height) {
            return Ok(label);
        }
        // A tool that ignores EXIF gives the size and the boxes in the stored orientation.
        match orientation {
            Rotate90 if matches_aspect_ratio(height / width) => {
                Ok(label.map(|rect| rect.transposed().mirrored(1.0)))
            }
            Rotate270 if matches_aspect_ratio(height / width) => {
                Ok(label.map(|rect| rect.mirrored(1.0).transposed()))
            }
            _ => Err(format!(
                "the box was drawn on a {width}×{height} image, and this one is {}×{}; label it again",
                displayed[0], displayed[1]
            )),
        }
    }
}
