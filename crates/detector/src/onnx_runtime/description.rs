//! Reads the classes, the input size and the output layout from an ONNX model's metadata.

use std::collections::BTreeMap;

use ort::session::Session;
use ort::value::TensorElementType;
use serde::de::DeserializeOwned;

use crate::decode::Thresholds;
use crate::model::{Header, MAX_INPUT_PX};

/// The defaults of Ultralytics' own `predict`, in version 8.4.279.
const ULTRALYTICS_THRESHOLDS: Thresholds = Thresholds { confidence: 0.25, nms_iou: 0.5 };
/// The input size of an export with dynamic axes and no `imgsz` in its metadata.
const DEFAULT_INPUT_PX: u32 = 640;

/// The program that exported a model, which determines its preprocessing and its outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exporter {
    Pickd,
    /// `has_selection` means that the graph includes the selection of the best boxes.
    Ultralytics {
        has_selection: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct InputSize {
    pub width_px: u32,
    pub height_px: u32,
    /// The graph also accepts smaller inputs.
    pub is_dynamic: bool,
}

impl InputSize {
    pub fn longer_side_px(self) -> u32 {
        self.width_px.max(self.height_px)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ModelDescription {
    pub exporter: Exporter,
    pub classes: Vec<String>,
    pub input: InputSize,
    pub default_thresholds: Thresholds,
}

impl ModelDescription {
    pub fn read(session: &Session) -> Result<Self, String> {
        let metadata = session.metadata().map_err(|error| error.to_string())?;
        if let Some(json) = metadata.custom("pickd-model") {
            let header: Header = serde_json::from_str(&json)
                .map_err(|error| format!("the metadata `pickd-model` is invalid: {error}"))?;
            header.validate()?;
            return Ok(Self {
                exporter: Exporter::Pickd,
                input: read_input_size(session, None)?,
                default_thresholds: Thresholds {
                    confidence: header.confidence,
                    nms_iou: header.nms_iou,
                },
                classes: header.classes,
            });
        }
        if let Some(task) = metadata.custom("task").filter(|task| task != "detect") {
            return Err(format!(
                "the model's task is `{task}`; export a model of the task `detect`"
            ));
        }
        let names = metadata.custom("names").ok_or(
            "the metadata has no class `names`; export the model with Ultralytics or `pickctl export`",
        )?;
        let arguments = metadata.custom("args").unwrap_or_default();
        let has_selection = metadata.custom("end2end").as_deref() == Some("True")
            || arguments.contains("'nms': True");
        let image_size =
            metadata.custom("imgsz").map(|text| parse_literal("imgsz", &text)).transpose()?;
        Ok(Self {
            exporter: Exporter::Ultralytics { has_selection },
            classes: parse_class_names(&names)?,
            input: read_input_size(session, image_size)?,
            default_thresholds: ULTRALYTICS_THRESHOLDS,
        })
    }
}

/// Parses a Python list or dictionary of numbers and strings, which is also YAML.
fn parse_literal<T: DeserializeOwned>(key: &str, text: &str) -> Result<T, String> {
    serde_norway::from_str(text)
        .map_err(|error| format!("the metadata `{key}` is invalid: {error}"))
}

fn parse_class_names(text: &str) -> Result<Vec<String>, String> {
    let names: BTreeMap<usize, String> = parse_literal("names", text)?;
    if names.is_empty() || !names.keys().copied().eq(0..names.len()) {
        return Err(format!("the metadata `names` must number the classes from 0, but is {text}"));
    }
    Ok(names.into_values().collect())
}

/// `nominal_size` is the height and the width to use for dynamic axes.
fn read_input_size(session: &Session, nominal_size: Option<[u32; 2]>) -> Result<InputSize, String> {
    let [input] = session.inputs() else {
        return Err(format!("the model has {} inputs, expected one image", session.inputs().len()));
    };
    if input.dtype().tensor_type() != Some(TensorElementType::Float32) {
        return Err(format!(
            "the input is {}, expected float32; export with half=False",
            input.dtype()
        ));
    }
    let shape = input.dtype().tensor_shape().map_or(&[][..], |shape| &shape[..]);
    // A dynamic axis has the size -1.
    let &[-1 | 1, 3, height, width] = shape else {
        return Err(format!("the input has the shape {shape:?}, expected [1, 3, height, width]"));
    };
    let [nominal_height, nominal_width] = nominal_size.unwrap_or([DEFAULT_INPUT_PX; 2]);
    let size = InputSize {
        width_px: u32::try_from(width).unwrap_or(nominal_width),
        height_px: u32::try_from(height).unwrap_or(nominal_height),
        is_dynamic: width < 0 && height < 0,
    };
    if ![size.width_px, size.height_px]
        .iter()
        .all(|side| (1..=MAX_INPUT_PX).contains(&(*side as usize)))
    {
        return Err(format!(
            "the input is {}×{}; each side must be from 1 to {MAX_INPUT_PX} px",
            size.width_px, size.height_px
        ));
    }
    Ok(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn class_names_are_read_from_a_python_dictionary() {
        let names = parse_class_names(r#"{0: 'chín, đỏ', 1: "farmer's", 2: '7'}"#).unwrap();
        assert_eq!(names, ["chín, đỏ", "farmer's", "7"]);
    }

    #[test]
    fn gap_in_the_class_numbers_is_refused() {
        assert!(parse_class_names("{0: 'ripe', 2: 'unripe'}").is_err());
    }
}
