//! Scores a model against labels, by COCO's definitions.

mod groups;
mod keypoints;
mod plots;

use std::borrow::Cow;

use image::{RgbImage, imageops};
use rayon::prelude::*;
use serde::Serialize;

pub use self::groups::Grouping;
pub use self::keypoints::KeypointScores;
use crate::dataset::Sample;
use detector::image_io::RgbView;
use detector::{Detection, Detector, Device, Label, Result};

/// Average precision ranks every box down to this score.
const MIN_SCORE: f32 = 0.001;
/// COCO's maximum number of detections per class and image.
const MAX_DETECTIONS_PER_IMAGE: usize = 100;
/// The precision that a recommended confidence should reach.
const PICKING_PRECISION: f64 = 0.9;
/// The minimum recommended confidence: a small `val` split underestimates rare false positives.
pub(crate) const MIN_RECOMMENDED_CONFIDENCE: f32 = 0.25;

/// One image's detections, sorted by descending score, and its ground truth.
#[derive(Clone, Debug)]
struct ImageOutcome {
    detections: Vec<Detection>,
    ground_truth: Vec<Label>,
    /// The mean pixel value, from 0 to 1.
    brightness: f32,
}

impl ImageOutcome {
    /// Greedily matches each detection of `class` to the unmatched label with the highest IoU of at
    /// least `min_iou`.
    fn match_detections(
        &self,
        class: usize,
        min_iou: f32,
    ) -> impl Iterator<Item = (&Detection, Option<&Label>)> {
        let mut unmatched: Vec<&Label> =
            self.ground_truth.iter().filter(|label| label.class == class).collect();
        let of_class = self.detections.iter().filter(move |detection| detection.class == class);
        of_class.take(MAX_DETECTIONS_PER_IMAGE).map(move |detection| {
            let overlaps =
                unmatched.iter().map(|label| label.rect.iou(&detection.rect)).enumerate();
            let best =
                overlaps.filter(|(_, iou)| *iou >= min_iou).max_by(|a, b| a.1.total_cmp(&b.1));
            (detection, best.map(|(index, _)| unmatched.remove(index)))
        })
    }
}

/// Detection counts at one confidence threshold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    /// The number of ground-truth boxes.
    #[serde(rename = "boxes")]
    pub label_count: usize,
    /// Detections that match a label.
    #[serde(rename = "found")]
    pub true_positives: usize,
    /// Detections that match no label.
    #[serde(rename = "false_boxes")]
    pub false_positives: usize,
}

impl Counts {
    /// True positives over detections; 0 with no detections.
    pub fn precision(&self) -> f64 {
        self.true_positives as f64 / (self.true_positives + self.false_positives).max(1) as f64
    }

    /// True positives over labels; 0 with no labels.
    pub fn recall(&self) -> f64 {
        self.true_positives as f64 / self.label_count.max(1) as f64
    }

    /// The harmonic mean of precision and recall.
    pub fn compute_f1_score(&self) -> f64 {
        2.0 * self.true_positives as f64
            / (self.label_count + self.true_positives + self.false_positives).max(1) as f64
    }

    /// The F0.5 score, which weights precision four times as much as recall.
    fn compute_f_half_score(&self) -> f64 {
        5.0 * self.true_positives as f64
            / (self.label_count + 4 * (self.true_positives + self.false_positives)).max(1) as f64
    }
}

/// A model's detections on a set of images, from which every metric is computed.
#[derive(Clone, Debug)]
pub struct Evaluation {
    outcomes: Vec<ImageOutcome>,
    classes: usize,
}

impl Evaluation {
    /// Runs `detector` on every sample, whose labels must be numbered by the model's classes. With
    /// `blur_px`, each is first blurred by a Gaussian kernel that wide, as OpenCV would.
    pub fn run(
        detector: &Detector,
        device: Device,
        samples: &[Sample],
        blur_px: Option<u32>,
        progress: impl Fn() + Sync,
    ) -> Result<Self> {
        Self::run_on_items(detector, device, samples, |sample| {
            let (image, labels) = sample.open()?;
            progress();
            let Some(blur_px) = blur_px else { return Ok((Cow::Owned(image), labels)) };
            // Blur after downscaling to the model's input size, which is equivalent and much
            // faster.
            let small = RgbView::from(&image)
                .resized(RgbView::from(&image).compute_fitted_size(detector.input_px()));
            let scale_x = small.width() as f32 / image.width() as f32;
            let scale_y = small.height() as f32 / image.height() as f32;
            let labels = labels.iter().map(|label| label.map(|rect| rect.scaled(scale_x, scale_y)));
            let deviation = (0.15 * blur_px as f32 + 0.35) * scale_x;
            Ok((Cow::Owned(imageops::blur(&small, deviation.max(0.1))), labels.collect()))
        })
    }

    /// Runs `detector` on the image that `open` gives, with its labels, for each of `items`.
    pub(crate) fn run_on_items<'a, T: Sync>(
        detector: &Detector,
        device: Device,
        items: &'a [T],
        open: impl Fn(&'a T) -> Result<(Cow<'a, RgbImage>, Vec<Label>)> + Sync,
    ) -> Result<Self> {
        let class_count = detector.classes().len();
        let detector = detector.clone().with_confidence(MIN_SCORE).with_device(device)?;
        let outcomes = items.par_iter().map_with(detector, |detector, item| {
            let (image, ground_truth) = open(item)?;
            let levels = image.iter().step_by(101).map(|level| f32::from(*level) / 255.0);
            let brightness = levels.clone().sum::<f32>() / levels.count() as f32;
            Ok(ImageOutcome {
                detections: detector.detect(image.as_ref().into())?,
                ground_truth,
                brightness,
            })
        });
        Ok(Self { outcomes: outcomes.collect::<Result<_>>()?, classes: class_count })
    }

    /// The number of images.
    pub fn image_count(&self) -> usize {
        self.outcomes.len()
    }

    fn count_labels(&self, class: usize) -> usize {
        self.outcomes
            .iter()
            .flat_map(|o| &o.ground_truth)
            .filter(|label| label.class == class)
            .count()
    }

    /// The best precision at each of 101 levels of recall; `None` for a class with no labels.
    fn interpolate_precisions(&self, class: usize, min_iou: f32) -> Option<[f64; 101]> {
        let labels = Some(self.count_labels(class)).filter(|labels| *labels > 0)?;
        let mut ranked: Vec<_> =
            self.outcomes.iter().flat_map(|o| o.match_detections(class, min_iou)).collect();
        ranked.sort_by(|a, b| b.0.score.total_cmp(&a.0.score));
        let mut best_at_recall = [0.0_f64; 101];
        let ranks =
            ranked.iter().zip(1..).filter(|((_, label), _)| label.is_some()).map(|(_, rank)| rank);
        for (rank, hit_count) in ranks.zip(1..) {
            for best in &mut best_at_recall[..=100 * hit_count / labels] {
                *best = best.max(hit_count as f64 / f64::from(rank));
            }
        }
        Some(best_at_recall)
    }

    /// Average precision at an IoU of 0.5, and over IoUs of 0.5 to 0.95: of one class, or the mean of
    /// those that have labels. `None` with no labels.
    pub fn compute_average_precisions(&self, class: Option<usize>) -> Option<(f64, f64)> {
        let average_precision = |step: u8| {
            let curves = self
                .select_classes(class)
                .filter_map(|class| self.interpolate_precisions(class, f32::from(step) / 20.0));
            let points = curves.collect::<Vec<_>>().concat();
            (!points.is_empty()).then(|| points.iter().sum::<f64>() / points.len() as f64)
        };
        let per_iou: Vec<f64> = (10..20).map(average_precision).collect::<Option<_>>()?;
        Some((per_iou[0], per_iou.iter().sum::<f64>() / 10.0))
    }

    fn select_classes(&self, class: Option<usize>) -> std::ops::Range<usize> {
        class.map_or(0..self.classes, |class| class..class + 1)
    }

    /// Counts for one class, or for all.
    pub fn count_matches(&self, class: Option<usize>, confidence: f32, min_iou: f32) -> Counts {
        let mut counts = Counts::default();
        for class in self.select_classes(class) {
            counts.label_count += self.count_labels(class);
            let matches = self.outcomes.iter().flat_map(|o| o.match_detections(class, min_iou));
            for (_, label) in matches.filter(|(detection, _)| detection.score >= confidence) {
                *(if label.is_some() {
                    &mut counts.true_positives
                } else {
                    &mut counts.false_positives
                }) += 1;
            }
        }
        counts
    }

    /// Counts for all classes at each confidence from 0.05 to 0.95.
    pub fn sweep_confidence(&self, min_iou: f32) -> Vec<(f32, Counts)> {
        let confidences = (1..20).map(|step| step as f32 / 20.0);
        confidences
            .map(|confidence| (confidence, self.count_matches(None, confidence, min_iou)))
            .collect()
    }

    /// The confidence for picking, where a false positive is worse than a missed fruit: the lowest
    /// that either reaches `PICKING_PRECISION` or maximises F0.5. `None` if there are no true
    /// positives.
    pub fn recommend_confidence(&self) -> Option<f32> {
        let mut sweep = self.sweep_confidence(0.5);
        sweep.retain(|(confidence, _)| *confidence >= MIN_RECOMMENDED_CONFIDENCE);
        let best =
            sweep.iter().map(|(_, counts)| counts.compute_f_half_score()).fold(0.0, f64::max);
        let is_acceptable = |counts: &Counts| {
            counts.precision() >= PICKING_PRECISION || counts.compute_f_half_score() == best
        };
        let recommended =
            sweep.iter().find(|(_, counts)| counts.true_positives > 0 && is_acceptable(counts));
        recommended.map(|(confidence, _)| *confidence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use detector::Rect;

    fn make_square(left: f32) -> Rect {
        Rect::new(left, 0.0, left + 10.0, 10.0)
    }

    /// Two fruit; in rank order a hit, a duplicate of it, and a hit with an IoU of 2/3.
    fn make_evaluation() -> Evaluation {
        let detections = [(0.0, 0.9), (0.5, 0.8), (52.0, 0.4)].map(|(left, score)| Detection {
            class: 0,
            score,
            rect: make_square(left),
            keypoints: None,
        });
        let ground_truth = [0.0, 50.0].map(|left| Label::new(0, make_square(left)));
        Evaluation {
            outcomes: vec![ImageOutcome {
                detections: detections.into(),
                ground_truth: ground_truth.into(),
                brightness: 0.5,
            }],
            classes: 2,
        }
    }

    #[test]
    fn average_precision_matches_a_worked_example() {
        let both = (51.0 + 50.0 * 2.0 / 3.0) / 101.0;
        let first_only = 51.0 / 101.0;
        let (map50, map50_95) = make_evaluation().compute_average_precisions(None).unwrap();
        assert!((map50 - both).abs() < 1e-9);
        assert!((map50_95 - (0.4 * both + 0.6 * first_only)).abs() < 1e-9);
        assert_eq!(make_evaluation().compute_average_precisions(Some(1)), None);
    }

    #[test]
    fn duplicate_counts_as_a_false_positive() {
        assert_eq!(
            make_evaluation().count_matches(None, 0.5, 0.5),
            Counts { label_count: 2, true_positives: 1, false_positives: 1 }
        );
    }

    #[test]
    fn recommended_confidence_puts_precision_first() {
        // From 0.85 the duplicate is gone, and so is the second fruit.
        assert_eq!(make_evaluation().recommend_confidence(), Some(0.85));
    }
}
