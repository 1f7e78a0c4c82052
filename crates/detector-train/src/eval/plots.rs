//! Plots an evaluation: its curves, and a contact sheet of its worst errors.

use std::path::Path;

use image::RgbImage;
use rayon::prelude::*;

use super::{Counts, Evaluation};
use crate::chart::{self, ChartPanel};
use crate::dataset::Sample;
use detector::image_io::{self, RgbView};
use detector::{Rect, Result, draw};

const MAX_ERROR_TILES: usize = 16;
const TILE_PX: u32 = 320;
/// The side of a tile's crop, as a multiple of the box's longer side.
const CROP_SCALE: f32 = 2.5;
const FALSE_POSITIVE_COLOR: [u8; 3] = [255, 130, 255];
const FALSE_NEGATIVE_COLOR: [u8; 3] = [255, 235, 0];

struct DetectionError {
    sample: usize,
    rect: Rect,
    caption: String,
    color: [u8; 3],
    /// The sort key: a false positive's score, or a false negative's area.
    severity: f32,
}

impl Evaluation {
    /// Saves precision against recall for each class, and both against confidence, as SVG.
    pub fn save_curves(&self, classes: &[String], min_iou: f32, file: &Path) -> Result<()> {
        let by_class = classes.iter().enumerate().filter_map(|(class, name)| {
            let points = (0..)
                .map(|level| f64::from(level) / 100.0)
                .zip(self.interpolate_precisions(class, min_iou)?);
            Some((name.clone(), points.collect()))
        });
        let sweep = self.sweep_confidence(min_iou);
        let line = |name: &str, metric: fn(&Counts) -> f64| {
            let reported = sweep
                .iter()
                .filter(|(_, counts)| counts.true_positives + counts.false_positives > 0);
            (
                name.into(),
                reported
                    .map(|(confidence, counts)| (f64::from(*confidence), metric(counts)))
                    .collect(),
            )
        };
        let both = vec![line("precision", Counts::precision), line("recall", Counts::recall)];
        let panels = [
            ChartPanel { x_label: "recall", y_label: "precision", lines: by_class.collect() },
            ChartPanel { x_label: "confidence", y_label: "fraction", lines: both },
        ];
        chart::save_chart(&panels, file)
    }

    /// Saves a contact sheet of the highest-scoring false positives and the largest false
    /// negatives. `samples` must be the samples that were evaluated.
    pub fn save_errors(
        &self,
        samples: &[Sample],
        classes: &[String],
        confidence: f32,
        min_iou: f32,
        file: &Path,
    ) -> Result<()> {
        let mut false_positives = Vec::new();
        let mut false_negatives = Vec::new();
        for (sample, outcome) in self.outcomes.iter().enumerate() {
            let matches = self
                .select_classes(None)
                .flat_map(|class| outcome.match_detections(class, min_iou));
            let matches: Vec<_> =
                matches.filter(|(detection, _)| detection.score >= confidence).collect();
            for (detection, _) in matches.iter().filter(|(_, label)| label.is_none()) {
                let caption = format!("false {} {:.2}", classes[detection.class], detection.score);
                false_positives.push(DetectionError {
                    sample,
                    rect: detection.rect,
                    caption,
                    color: FALSE_POSITIVE_COLOR,
                    severity: detection.score,
                });
            }
            for label in outcome
                .ground_truth
                .iter()
                .filter(|label| !matches.iter().any(|(_, matched)| *matched == Some(label)))
            {
                let caption = format!("missed {}", classes[label.class]);
                false_negatives.push(DetectionError {
                    sample,
                    rect: label.rect,
                    caption,
                    color: FALSE_NEGATIVE_COLOR,
                    severity: label.rect.area(),
                });
            }
        }
        [&mut false_positives, &mut false_negatives]
            .into_iter()
            .for_each(|list| list.sort_by(|a, b| b.severity.total_cmp(&a.severity)));
        false_positives.truncate(MAX_ERROR_TILES - false_negatives.len().min(MAX_ERROR_TILES / 2));
        let most_severe: Vec<_> =
            false_positives.into_iter().chain(false_negatives).take(MAX_ERROR_TILES).collect();
        let tiles =
            most_severe.par_iter().map(|error| error.render_tile(&samples[error.sample].image));
        draw::save_sheet(&tiles.collect::<Result<Vec<_>>>()?, TILE_PX, file)
    }
}

impl DetectionError {
    fn render_tile(&self, file: &Path) -> Result<RgbImage> {
        let original = image_io::open(file)?;
        let original = RgbView::from(&original);
        let (x, y) = self.rect.centre();
        let side = (CROP_SCALE * self.rect.width().max(self.rect.height())).max(32.0);
        let crop = Rect::new(-0.5, -0.5, 0.5, 0.5)
            .scaled(side, side)
            .shifted(x, y)
            .intersection(&original.bounds());
        let scale = TILE_PX as f32 / crop.width().max(crop.height());
        let mut tile = RgbImage::new(
            ((crop.width() * scale) as u32).max(1),
            ((crop.height() * scale) as u32).max(1),
        );
        image_io::resize(original, crop, &mut tile);
        let rect = self.rect.shifted(-crop.left, -crop.top).scaled(scale, scale);
        draw::draw_captioned_box(&mut tile, rect, &self.caption, self.color);
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let bottom = tile.height() as f32;
        draw::draw_caption(&mut tile, (0.0, bottom - 10.0), 1.0, &name, [255; 3]);
        Ok(tile)
    }
}
