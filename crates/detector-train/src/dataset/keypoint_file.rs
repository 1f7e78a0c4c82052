//! A JSON Lines file that adds keypoints to the boxes of datasets in any format.
//!
//! Each line has `image`, a path relative to the file; `box`, as centre x, centre y, width and
//! height; and `base` and `tip`. All coordinates are fractions of the image size.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use super::Dataset;
use super::files::{iter_non_blank_lines, read_text};
use detector::error::PathContext;
use detector::{Error, Keypoints, Label, Rect, Result};

/// The minimum IoU between a record's box and the label that receives its keypoints.
const MIN_MATCH_IOU: f32 = 0.5;
/// A keypoint may lie outside the image by this fraction of its side.
const MAX_OVERHANG: f32 = 0.5;

#[derive(Deserialize)]
struct KeypointRow {
    image: PathBuf,
    #[serde(rename = "box")]
    bbox: [f32; 4],
    base: [f32; 2],
    tip: [f32; 2],
}

/// One fruit's box and keypoints, in fractions of the image size.
#[derive(Clone, Debug)]
pub(super) struct KeypointRecord {
    rect: Rect,
    keypoints: Keypoints,
    file: Arc<Path>,
    line: usize,
}

impl KeypointRecord {
    /// Sets the keypoints of the label with the highest IoU. `labels` must be normalised.
    pub fn attach_to_label(&self, labels: &mut [Label]) -> Result<()> {
        let iou = |label: &Label| label.rect.iou(&self.rect);
        let best = labels.iter_mut().max_by(|a, b| iou(a).total_cmp(&iou(b)));
        let label = best.filter(|label| iou(label) >= MIN_MATCH_IOU).ok_or_else(|| {
            let cause = format!(
                "`box` overlaps no label of its image with an IoU of {MIN_MATCH_IOU}; correct or remove the line"
            );
            Error::at_line(&self.file, self.line, cause)
        })?;
        label.keypoints = Some(self.keypoints);
        Ok(())
    }
}

impl Dataset {
    /// Adds the keypoints in the JSON Lines `file` to this dataset's labels. Lines for the images
    /// of other datasets are skipped; a notice counts those whose image does not exist.
    pub fn add_keypoints(&mut self, file: &Path) -> Result<()> {
        let shared_path: Arc<Path> = file.into();
        let mut records: HashMap<PathBuf, Vec<KeypointRecord>> = HashMap::new();
        let mut orphans = Vec::new();
        for (text, line) in iter_non_blank_lines(&read_text(file)?) {
            let KeypointRow { image, bbox: [x, y, width, height], base, tip } =
                parse_row(text).map_err(|cause| Error::at_line(file, line, cause))?;
            let image = file.with_file_name(image);
            let Ok(image) = image.canonicalize() else {
                orphans.push(image);
                continue;
            };
            records.entry(image).or_default().push(KeypointRecord {
                rect: Rect::from_centre(x, y, width, height),
                keypoints: Keypoints { base, tip },
                file: shared_path.clone(),
                line,
            });
        }
        self.report_orphans(&orphans);
        for sample in self.splits.values_mut().flatten() {
            let image = sample.image.canonicalize().with_path(&sample.image)?;
            sample.keypoint_records.extend(records.remove(&image).unwrap_or_default());
        }
        Ok(())
    }
}

fn parse_row(text: &str) -> std::result::Result<KeypointRow, String> {
    let row: KeypointRow = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let range = -MAX_OVERHANG..=1.0 + MAX_OVERHANG;
    match row.base.iter().chain(&row.tip).find(|value| !range.contains(*value)) {
        Some(value) => {
            Err(format!("a keypoint has the coordinate {value}; use fractions of the image size"))
        }
        None => Ok(row),
    }
}
