//! Scores predicted keypoints against their labels.

use serde::Serialize;

use super::Evaluation;

/// A fruit is scored only if its labelled axis spans this fraction of its box's longer side. A
/// shorter axis points at the camera, so its direction in the image is ill-conditioned.
const MIN_AXIS_FRACTION: f32 = 0.4;
const ANGLE_TOLERANCE_DEG: f32 = 30.0;

/// The keypoint errors on the labelled fruit that were detected, as any class.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct KeypointScores {
    /// The number of labels whose axis is long enough to score.
    pub label_count: usize,
    /// The number of those that were detected. The other fields cover these only.
    pub detected_count: usize,
    /// The median angle between the predicted and the labelled axis.
    pub median_axis_error_deg: f32,
    /// The fraction whose axis error is at most 30 degrees.
    pub within_30_deg_fraction: f32,
    /// The median distance between a keypoint and its label, as a fraction of the box's longer side.
    pub median_position_error: f32,
}

impl Evaluation {
    /// Pairs each label with the highest-scoring detection that reaches `confidence` and `min_iou`.
    /// `None` if no pair has keypoints on both sides.
    pub fn score_keypoints(&self, confidence: f32, min_iou: f32) -> Option<KeypointScores> {
        let mut label_count = 0;
        let mut axis_errors_deg = Vec::new();
        let mut position_errors = Vec::new();
        for outcome in &self.outcomes {
            for label in &outcome.ground_truth {
                let side = label.rect.width().max(label.rect.height());
                let Some(expected) = label
                    .keypoints
                    .filter(|keypoints| keypoints.axis_length() >= MIN_AXIS_FRACTION * side)
                else {
                    continue;
                };
                label_count += 1;
                let detection = outcome.detections.iter().find(|detection| {
                    detection.score >= confidence && detection.rect.iou(&label.rect) >= min_iou
                });
                let Some(actual) = detection.and_then(|detection| detection.keypoints) else {
                    continue;
                };
                axis_errors_deg.push(actual.compute_angle_deg(&expected));
                for (a, b) in [(actual.base, expected.base), (actual.tip, expected.tip)] {
                    position_errors.push((a[0] - b[0]).hypot(a[1] - b[1]) / side);
                }
            }
        }
        let detected_count = axis_errors_deg.len();
        let within_count =
            axis_errors_deg.iter().filter(|error| **error <= ANGLE_TOLERANCE_DEG).count();
        Some(KeypointScores {
            label_count,
            detected_count,
            median_axis_error_deg: compute_median(axis_errors_deg)?,
            within_30_deg_fraction: within_count as f32 / detected_count as f32,
            median_position_error: compute_median(position_errors)?,
        })
    }
}

fn compute_median(mut values: Vec<f32>) -> Option<f32> {
    values.sort_by(f32::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some((values[(values.len() - 1) / 2] + upper) / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::eval::ImageOutcome;
    use detector::{Detection, Keypoints, Label, Rect};

    /// A fruit in a 100 px box whose labelled axis points along x, and its detection.
    fn make_outcome(axis_length: f32, predicted_deg: f32, score: f32) -> ImageOutcome {
        let rect = Rect::new(0.0, 0.0, 100.0, 100.0);
        let make_keypoints = |angle_deg: f32| {
            let (sin, cos) = angle_deg.to_radians().sin_cos();
            Some(Keypoints { base: [0.0, 0.0], tip: [axis_length * cos, axis_length * sin] })
        };
        ImageOutcome {
            detections: vec![Detection {
                class: 1,
                score,
                rect,
                keypoints: make_keypoints(predicted_deg),
            }],
            ground_truth: vec![Label { class: 0, rect, keypoints: make_keypoints(0.0) }],
            brightness: 0.5,
        }
    }

    #[test]
    fn keypoint_scores_match_a_worked_example() {
        let outcomes = vec![
            make_outcome(80.0, 10.0, 0.9),
            make_outcome(80.0, -20.0, 0.9),
            make_outcome(80.0, 180.0, 0.9),
            // Below the confidence, and too short to score.
            make_outcome(80.0, 0.0, 0.1),
            make_outcome(30.0, 90.0, 0.9),
        ];
        let scores = Evaluation { outcomes, classes: 2 }.score_keypoints(0.25, 0.5).unwrap();
        assert_eq!(scores.label_count, 4);
        assert_eq!(scores.detected_count, 3);
        assert!((scores.median_axis_error_deg - 20.0).abs() < 1e-3, "{scores:?}");
        assert_eq!(scores.within_30_deg_fraction, 2.0 / 3.0);
    }
}
