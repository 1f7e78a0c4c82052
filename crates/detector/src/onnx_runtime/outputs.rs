//! Decodes an ONNX model's output tensors into detections, in input pixels.

use ort::session::SessionOutputs;

use super::description::{Exporter, ModelDescription};
use crate::decode::{ClassOverlap, Thresholds, non_max_suppression};
use crate::{Detection, Keypoints, Rect};

const BOX_VALUE_COUNT: usize = 4;
/// A selected box has four edges, a score and a class.
const SELECTED_VALUE_COUNT: usize = 6;

pub(super) fn decode(
    outputs: &SessionOutputs,
    description: &ModelDescription,
    thresholds: Thresholds,
) -> Result<Vec<Detection>, String> {
    let class_count = description.classes.len();
    match description.exporter {
        Exporter::Pickd => decode_pickd(outputs, class_count, thresholds),
        Exporter::Ultralytics { has_selection } => {
            let (shape, values) =
                outputs[0].try_extract_tensor().map_err(|error| error.to_string())?;
            let shape: Vec<usize> = shape.iter().map(|size| *size as usize).collect();
            decode_ultralytics(&shape, values, has_selection, class_count, thresholds)
        }
    }
}

fn decode_pickd(
    outputs: &SessionOutputs,
    class_count: usize,
    thresholds: Thresholds,
) -> Result<Vec<Detection>, String> {
    let extract = |name: &str| {
        let tensor = outputs.get(name).and_then(|value| value.try_extract_tensor::<f32>().ok());
        tensor
            .map(|(_, values)| values)
            .ok_or_else(|| format!("the float32 output `{name}` is missing"))
    };
    let boxes = extract("boxes")?.as_chunks().0;
    let keypoints = extract("keypoints").unwrap_or_default().as_chunks().0;
    let mut candidates = Vec::new();
    for (index, (&[left, top, right, bottom], scores)) in
        boxes.iter().zip(extract("scores")?.chunks_exact(class_count)).enumerate()
    {
        let keypoints = keypoints.get(index).map(|&[base_x, base_y, tip_x, tip_y]| Keypoints {
            base: [base_x, base_y],
            tip: [tip_x, tip_y],
        });
        let rect = Rect::new(left, top, right, bottom);
        let confident =
            scores.iter().enumerate().filter(|(_, score)| **score >= thresholds.confidence);
        candidates.extend(confident.map(|(class, &score)| Detection {
            class,
            score,
            rect,
            keypoints,
        }));
    }
    Ok(non_max_suppression(candidates, thresholds, ClassOverlap::DemoteWeaker))
}

/// Decodes one of three layouts: selected boxes, `[1, N, 6]`; the anchor-free head of YOLOv5u, v8, 11 and
/// 26, `[1, 4 + classes, N]`; or the original YOLOv5's, with objectness, `[1, N, 5 + classes]`.
fn decode_ultralytics(
    shape: &[usize],
    values: &[f32],
    has_selection: bool,
    class_count: usize,
    thresholds: Thresholds,
) -> Result<Vec<Detection>, String> {
    let is_confident = |detection: &Detection| detection.score >= thresholds.confidence;
    let candidates: Vec<Detection> = match *shape {
        [1, _, SELECTED_VALUE_COUNT] if has_selection => {
            return decode_selected(values, class_count, thresholds.confidence);
        }
        [1, row_count, box_count] if row_count == BOX_VALUE_COUNT + class_count => (0..box_count)
            .map(|index| {
                let get_value = |row: usize| values[row * box_count + index];
                let scores = (BOX_VALUE_COUNT..row_count).map(get_value);
                select_best_class(std::array::from_fn(get_value), scores)
            })
            .filter(is_confident)
            .collect(),
        [1, _, row_len] if row_len == BOX_VALUE_COUNT + 1 + class_count => values
            .chunks_exact(row_len)
            .map(|row| {
                let objectness = row[BOX_VALUE_COUNT];
                let scores = row[BOX_VALUE_COUNT + 1..].iter().map(|score| score * objectness);
                select_best_class(std::array::from_fn(|index| row[index]), scores)
            })
            .filter(is_confident)
            .collect(),
        _ => {
            return Err(format!(
                "the output has the shape {shape:?}; a detection model with {class_count} classes has [1, {}, N]",
                BOX_VALUE_COUNT + class_count
            ));
        }
    };
    Ok(non_max_suppression(candidates, thresholds, ClassOverlap::KeepBoth))
}

fn select_best_class(
    [centre_x, centre_y, width, height]: [f32; BOX_VALUE_COUNT],
    scores: impl Iterator<Item = f32>,
) -> Detection {
    let best = scores.enumerate().max_by(|(_, first), (_, second)| first.total_cmp(second));
    let (class, score) = best.unwrap_or_default();
    let rect = Rect::from_centre(centre_x, centre_y, width, height);
    Detection { class, score, rect, keypoints: None }
}

fn decode_selected(
    values: &[f32],
    class_count: usize,
    confidence: f32,
) -> Result<Vec<Detection>, String> {
    let mut detections = Vec::new();
    for &[left, top, right, bottom, score, class] in values.as_chunks().0 {
        if !(0.0..class_count as f32).contains(&class) {
            return Err(format!(
                "the output has the class {class}, but `names` has {class_count} classes"
            ));
        }
        if score >= confidence {
            let rect = Rect::new(left, top, right, bottom);
            detections.push(Detection { class: class as usize, score, rect, keypoints: None });
        }
    }
    detections.sort_by(|first, second| second.score.total_cmp(&first.score));
    Ok(detections)
}

#[cfg(test)]
mod tests {
    use super::*;

    const THRESHOLDS: Thresholds = Thresholds { confidence: 0.25, nms_iou: 0.7 };

    fn create_expected() -> Vec<Detection> {
        vec![Detection {
            class: 1,
            score: 0.75,
            rect: Rect::new(40.0, 45.0, 60.0, 75.0),
            keypoints: None,
        }]
    }

    #[test]
    fn anchor_free_output_is_decoded_by_column_and_suppressed() {
        let rows = [
            [50.0, 51.0, 9.0],
            [60.0, 60.0, 9.0],
            [20.0; 3],
            [30.0; 3],
            [0.3, 0.1, 0.2],
            [0.75, 0.5, 0.1],
        ];
        let detections = decode_ultralytics(&[1, 6, 3], rows.as_flattened(), false, 2, THRESHOLDS);
        assert_eq!(detections, Ok(create_expected()));
    }

    #[test]
    fn objectness_multiplies_the_class_scores() {
        let rows = [[50.0, 60.0, 20.0, 30.0, 0.75, 0.5, 1.0], [9.0, 9.0, 5.0, 5.0, 0.2, 1.0, 0.0]];
        let detections = decode_ultralytics(&[1, 2, 7], rows.as_flattened(), false, 2, THRESHOLDS);
        assert_eq!(detections, Ok(create_expected()));
    }

    #[test]
    fn selected_boxes_are_read_as_edges() {
        let rows = [[40.0, 45.0, 60.0, 75.0, 0.75, 1.0], [0.0; 6]];
        let detections = decode_ultralytics(&[1, 2, 6], rows.as_flattened(), true, 2, THRESHOLDS);
        assert_eq!(detections, Ok(create_expected()));
    }

    #[test]
    fn output_for_another_class_count_is_refused() {
        let error = decode_ultralytics(&[1, 84, 2], &[0.0; 168], false, 2, THRESHOLDS).unwrap_err();
        assert!(error.contains("[1, 84, 2]"), "{error}");
    }
}
