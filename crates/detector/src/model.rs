//! A trained model and its file format.

use std::path::Path;

use candle_core::DType;
use serde::{Deserialize, Serialize};

use crate::architecture::{Architecture, COARSEST_STRIDE};
use crate::error::PathContext;
use crate::graph::Graph;
use crate::head::{Anchors, Head};
use crate::safetensors_io::{self, Format, Tensors};
use crate::{Error, Result};

const FORMAT: Format = Format { key: "pickd-model", version: 1 };
static EMBEDDED: &[u8] = include_bytes!("../model/default.safetensors");
/// The maximum side of a network's input.
pub const MAX_INPUT_PX: usize = 4096;
/// YOLOv5's anchors, fitted to COCO. Training replaces them with anchors fitted to its labels.
const DEFAULT_ANCHORS: Anchors = [
    [[10.0, 13.0], [16.0, 30.0], [33.0, 23.0]],
    [[30.0, 61.0], [62.0, 45.0], [59.0, 119.0]],
    [[116.0, 90.0], [156.0, 198.0], [373.0, 326.0]],
];

/// A model's metadata, stored as JSON in its file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub architecture: Architecture,
    pub classes: Vec<String>,
    /// Images are resized so that their longer side has this length.
    pub input_px: usize,
    pub confidence: f32,
    /// The IoU threshold of non-maximum suppression.
    #[serde(rename = "overlap", default = "default_nms_iou")]
    pub nms_iou: f32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub anchors: Option<Anchors>,
    /// Whether each box has the keypoints `base` and `tip`.
    #[serde(rename = "keypoints", default, skip_serializing_if = "std::ops::Not::not")]
    pub has_keypoints: bool,
    /// The digest of the recipe that trained it.
    #[serde(rename = "run", default, skip_serializing_if = "Option::is_none")]
    pub recipe_digest: Option<u32>,
}

fn default_nms_iou() -> f32 {
    0.5
}

impl Header {
    /// Creates a header with default thresholds. Validation chooses the final confidence.
    pub fn new(architecture: Architecture, classes: Vec<String>, input_px: usize) -> Self {
        let anchors = architecture.has_anchors().then_some(DEFAULT_ANCHORS);
        Self {
            architecture,
            classes,
            input_px,
            confidence: 0.25,
            nms_iou: default_nms_iou(),
            anchors,
            has_keypoints: false,
            recipe_digest: None,
        }
    }

    pub fn head(&self) -> Head {
        Head {
            classes: self.classes.len(),
            anchors: self.anchors,
            has_keypoints: self.has_keypoints,
        }
    }

    pub fn build_graph(&self) -> Graph {
        self.architecture.build_graph(self.head())
    }

    pub fn validate(&self) -> std::result::Result<(), String> {
        self.architecture.validate()?;
        let sizes = self.anchors.as_ref().map(|anchors| anchors.as_flattened().as_flattened());
        if self.classes.is_empty() {
            Err("`classes` is empty; a model needs at least one class".into())
        } else if !(0.0..=1.0).contains(&self.confidence) {
            Err(format!("`confidence` is {}, not from 0 to 1", self.confidence))
        } else if !(0.0..=1.0).contains(&self.nms_iou) {
            Err(format!("`overlap` is {}, not from 0 to 1", self.nms_iou))
        } else if !(COARSEST_STRIDE..=MAX_INPUT_PX).contains(&self.input_px) {
            Err(format!(
                "the input side is {} px, not from {COARSEST_STRIDE} to {MAX_INPUT_PX} px",
                self.input_px
            ))
        } else if sizes.is_some() != self.architecture.has_anchors()
            || sizes.into_iter().flatten().any(|size| *size <= 0.0)
        {
            Err("`anchors` must be positive for a YOLO network, and absent for any other".into())
        } else {
            Ok(())
        }
    }
}

/// A network with its weights, classes and default confidence.
#[derive(Clone, Debug)]
pub struct Model {
    pub header: Header,
    pub tensors: Tensors,
}

impl Model {
    /// The model that is built into the program.
    pub fn embedded() -> Result<Self> {
        Self::parse(EMBEDDED, Path::new("the embedded model"))
    }

    /// Opens the model in `file`, or the embedded one if `file` is `None`.
    pub fn open_or_embedded(file: Option<&Path>) -> Result<Self> {
        file.map_or_else(Self::embedded, |file| {
            if crate::detector::is_onnx_file(file) {
                return Err(Error::file(
                    file,
                    "an ONNX model can only be run; this needs a .safetensors model",
                ));
            }
            Self::parse(&std::fs::read(file).with_path(file)?, file)
        })
    }

    fn parse(bytes: &[u8], path: &Path) -> Result<Self> {
        let (header, tensors) = FORMAT.parse(bytes, path)?;
        Self::from_parts(header, tensors, path)
    }

    /// Checks that `header` is valid and that `tensors` are complete and finite. `path` names their
    /// source in errors.
    pub fn from_parts(header: Header, tensors: Tensors, path: &Path) -> Result<Self> {
        let invalid = |cause: String| Err(Error::file(path, cause));
        header.validate().map_err(|cause| Error::file(path, cause))?;
        for (name, dims) in header.build_graph().list_tensor_shapes() {
            let Some(tensor) = tensors.get(&name) else {
                return invalid(format!("tensor {name} is missing"));
            };
            if tensor.dims() != dims || dims.contains(&0) {
                return invalid(format!(
                    "tensor {name} has shape {:?}, expected {dims:?}",
                    tensor.dims()
                ));
            }
            if !safetensors_io::to_vec(tensor)?.iter().all(|value| value.is_finite()) {
                return invalid(format!("tensor {name} contains NaN or infinite values"));
            }
        }
        Ok(Self { header, tensors })
    }

    /// Writes the model atomically. Filter weights are stored in half precision.
    pub fn save(&self, file: &Path) -> Result<()> {
        let stored = self.tensors.iter().map(|(name, tensor)| {
            let dtype = if tensor.rank() == 4 { DType::F16 } else { DType::F32 };
            Ok((name.clone(), tensor.to_dtype(dtype)?))
        });
        FORMAT.write(file, &self.header, &stored.collect::<Result<_>>()?)
    }

    /// The network's architecture.
    pub fn architecture(&self) -> Architecture {
        self.header.architecture
    }

    /// The length to which an image's longer side is resized.
    pub fn input_px(&self) -> usize {
        self.header.input_px
    }

    /// The names of the classes, in the order of their indices.
    pub fn classes(&self) -> &[String] {
        &self.header.classes
    }

    /// Whether its detections have keypoints.
    pub fn has_keypoints(&self) -> bool {
        self.header.has_keypoints
    }

    /// The default minimum score to report, chosen on the validation split.
    pub fn confidence(&self) -> f32 {
        self.header.confidence
    }
}
