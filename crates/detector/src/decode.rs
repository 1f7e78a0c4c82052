//! Decodes the network's predictions into boxes, with non-maximum suppression (NMS).

use crate::head::Head;
use crate::kernels::Shape;
use crate::{Detection, Rect};

/// Boxes of different classes with an IoU above this are treated as the same object.
const SAME_OBJECT_IOU: f32 = 0.65;
/// Score multiplier for the weaker of two such boxes. It stays ranked for average precision, but
/// falls below any usual confidence threshold.
const SECONDARY_CLASS_WEIGHT: f32 = 0.25;
const MAX_DETECTIONS: usize = 300;

#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    /// The minimum score to report.
    pub confidence: f32,
    /// NMS suppresses the weaker of two boxes of one class whose IoU exceeds this.
    pub nms_iou: f32,
}

/// One cell of a prediction map.
#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub level: usize,
    pub map: Shape,
    pub input_width: usize,
    /// Row-major index of the cell in `map`.
    pub cell_index: usize,
    pub values: &'a [f32],
}

impl Cell<'_> {
    /// Decodes the cell's boxes, in input pixels, skipping those whose objectness or class logit is
    /// below `min_logit`.
    pub fn decode_boxes(self, head: Head, min_logit: f32) -> impl Iterator<Item = Detection> {
        let Self { level, map, input_width, cell_index, values } = self;
        let priors = head.iter_cell_priors(level, map, input_width, cell_index, 0);
        priors
            .filter(move |prior| {
                prior.anchor.is_none_or(|anchor| values[anchor.objectness_offset] >= min_logit)
            })
            .flat_map(move |prior| {
                let classes = (0..head.classes)
                    .filter(move |class| values[prior.classes_offset + class] >= min_logit);
                classes.map(move |class| {
                    let rect = prior.decode_rect(values);
                    let keypoints = prior.decode_keypoints(values, rect);
                    Detection { class, score: prior.decode_score(values, class), rect, keypoints }
                })
            })
    }
}

/// The logit of `confidence`. A score is a product of sigmoids, so a box with any logit below this
/// cannot reach `confidence`.
pub fn compute_min_logit(confidence: f32) -> f32 {
    (confidence / (1.0 - confidence)).ln()
}

/// Decodes `cells` into detections in input pixels, sorted by descending score.
pub fn decode<'a>(
    head: Head,
    cells: impl Iterator<Item = Cell<'a>>,
    thresholds: Thresholds,
) -> Vec<Detection> {
    let threshold_logit = compute_min_logit(thresholds.confidence);
    let gate = head.gate_channels();
    let candidate_cells = cells
        .filter(|cell| cell.values[gate.clone()].iter().any(|value| *value >= threshold_logit));
    non_max_suppression(
        candidate_cells.flat_map(|cell| cell.decode_boxes(head, threshold_logit)).collect(),
        thresholds,
        ClassOverlap::DemoteWeaker,
    )
}

/// Converts `detections` from input pixels by `to_image`, clips them to `bounds`, and drops empty boxes.
pub(crate) fn map_to_image(
    detections: &mut Vec<Detection>,
    bounds: Rect,
    to_image: impl Fn(Rect) -> Rect,
) {
    for Detection { rect, keypoints, .. } in detections.iter_mut() {
        *rect = to_image(*rect).intersection(&bounds);
        *keypoints = keypoints.map(|keypoints| keypoints.map_as_rects(&to_image));
    }
    detections.retain(|detection| detection.rect.area() > 0.0);
}

/// What NMS does with two boxes of different classes on one object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClassOverlap {
    KeepBoth,
    /// Multiplies the lower score by `SECONDARY_CLASS_WEIGHT`.
    DemoteWeaker,
}

pub(crate) fn non_max_suppression(
    mut candidates: Vec<Detection>,
    Thresholds { confidence, nms_iou }: Thresholds,
    class_overlap: ClassOverlap,
) -> Vec<Detection> {
    let by_descending_score = |a: &Detection, b: &Detection| b.score.total_cmp(&a.score);
    candidates.sort_by(by_descending_score);
    let mut kept: Vec<Detection> = Vec::new();
    for mut candidate in candidates {
        let overlaps = |same_class: bool, iou: f32| {
            kept.iter().any(|other| {
                (other.class == candidate.class) == same_class
                    && other.rect.iou(&candidate.rect) > iou
            })
        };
        if overlaps(true, nms_iou) {
            continue;
        }
        if class_overlap == ClassOverlap::DemoteWeaker && overlaps(false, SAME_OBJECT_IOU) {
            candidate.score *= SECONDARY_CLASS_WEIGHT;
        }
        kept.push(candidate);
        if kept.len() == MAX_DETECTIONS {
            break;
        }
    }
    kept.retain(|detection| detection.score >= confidence);
    kept.sort_by(by_descending_score);
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_thresholds(confidence: f32) -> Thresholds {
        Thresholds { confidence, nms_iou: 0.5 }
    }

    fn make_detection(left: f32, class: usize, score: f32) -> Detection {
        Detection { class, score, rect: Rect::new(left, 0.0, left + 100.0, 100.0), keypoints: None }
    }

    #[test]
    fn nms_suppresses_duplicates_and_keeps_a_neighbor() {
        let detections = vec![
            make_detection(5.0, 0, 0.8),
            make_detection(0.0, 0, 0.9),
            make_detection(2.0, 1, 0.7),
            make_detection(70.0, 0, 0.6),
        ];
        assert_eq!(
            non_max_suppression(detections, create_thresholds(0.3), ClassOverlap::DemoteWeaker),
            [make_detection(0.0, 0, 0.9), make_detection(70.0, 0, 0.6)]
        );
    }

    #[test]
    fn secondary_class_is_reported_at_a_low_confidence() {
        let kept = non_max_suppression(
            vec![make_detection(0.0, 0, 0.9), make_detection(2.0, 1, 0.8)],
            create_thresholds(0.01),
            ClassOverlap::DemoteWeaker,
        );
        assert_eq!(kept, [make_detection(0.0, 0, 0.9), make_detection(2.0, 1, 0.2)]);
    }
}
