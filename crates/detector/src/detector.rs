//! The detector's public interface, over this crate's own runtime or ONNX Runtime.

use std::path::Path;
use std::time::Duration;

use crate::image_io::RgbView;
use crate::native::NativeDetector;
use crate::onnx_runtime::OnnxDetector;
use crate::{BackendKind, Detection, Device, Model, Result};

/// The duration of each stage of a detection.
#[derive(Clone, Copy, Debug, Default)]
pub struct StageTimings {
    /// Resizing and colour normalisation. On a GPU this is included in `network`.
    pub preprocessing: Duration,
    /// The forward pass.
    pub network: Duration,
    /// Box decoding and non-maximum suppression.
    pub decoding: Duration,
}

#[derive(Clone)]
enum Runtime {
    Native(Box<NativeDetector>),
    Onnx(Box<OnnxDetector>),
}

/// A model prepared for inference. Clones share the weights and can run concurrently.
#[derive(Clone)]
pub struct Detector(Runtime);

impl Detector {
    /// Prepares `model` for the CPU. `confidence` defaults to the model's own.
    pub fn new(model: &Model, confidence: Option<f32>) -> Result<Self> {
        Ok(Self(Runtime::Native(Box::new(NativeDetector::new(model, confidence)?))))
    }

    /// As [`Self::new`], for a model file, an `.onnx` file, or the embedded model if `file` is `None`.
    pub fn open(file: Option<&Path>, confidence: Option<f32>) -> Result<Self> {
        match file.filter(|file| is_onnx_file(file)) {
            Some(file) => Ok(Self(Runtime::Onnx(Box::new(OnnxDetector::open(file, confidence)?)))),
            None => Self::new(&Model::open_or_embedded(file)?, confidence),
        }
    }

    /// Replaces the minimum score to report. Call it before [`Self::with_device`].
    pub fn with_confidence(mut self, confidence: f32) -> Self {
        match &mut self.0 {
            Runtime::Native(detector) => detector.thresholds.confidence = confidence,
            Runtime::Onnx(detector) => detector.thresholds.confidence = confidence,
        }
        self
    }

    /// Selects `device`. Under [`Device::Auto`], a GPU that cannot be used leaves the detector on the CPU,
    /// and [`Self::engine`] gives the cause.
    pub fn with_device(self, device: Device) -> Result<Self> {
        Ok(Self(match self.0 {
            Runtime::Native(detector) => Runtime::Native(Box::new(detector.with_device(device)?)),
            Runtime::Onnx(detector) => Runtime::Onnx(Box::new(detector.with_device(device)?)),
        }))
    }

    /// Describes the runtime and the device in use, with the cause if it has fallen back from a GPU.
    pub fn engine(&self) -> &str {
        match &self.0 {
            Runtime::Native(detector) => &detector.engine,
            Runtime::Onnx(detector) => &detector.engine,
        }
    }

    /// The kind of device in use.
    pub fn backend_kind(&self) -> BackendKind {
        match &self.0 {
            Runtime::Native(detector) => detector.backend_kind,
            Runtime::Onnx(detector) => detector.backend_kind,
        }
    }

    /// The names that [`Detection::class`] indexes.
    pub fn classes(&self) -> &[String] {
        match &self.0 {
            Runtime::Native(detector) => &detector.classes,
            Runtime::Onnx(detector) => &detector.description.classes,
        }
    }

    /// The minimum score to report.
    pub fn confidence(&self) -> f32 {
        match &self.0 {
            Runtime::Native(detector) => detector.thresholds.confidence,
            Runtime::Onnx(detector) => detector.thresholds.confidence,
        }
    }

    /// The longer side of the network's input.
    pub fn input_px(&self) -> u32 {
        match &self.0 {
            Runtime::Native(detector) => detector.input_px,
            Runtime::Onnx(detector) => detector.description.input.longer_side_px(),
        }
    }

    /// The stage timings of the last detection.
    pub fn timings(&self) -> StageTimings {
        match &self.0 {
            Runtime::Native(detector) => detector.timings,
            Runtime::Onnx(detector) => detector.timings,
        }
    }

    /// Returns the detections in `image`, in its own pixel coordinates, sorted by descending score. Only
    /// an ONNX model can fail.
    pub fn detect(&mut self, image: RgbView) -> Result<Vec<Detection>> {
        match &mut self.0 {
            Runtime::Native(detector) => Ok(detector.detect(image)),
            Runtime::Onnx(detector) => detector.detect(image),
        }
    }
}

pub(crate) fn is_onnx_file(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}
