//! Inference on this crate's own CPU kernels or CUDA kernels.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::architecture::compute_input_shape;
use crate::decode::{Cell, Thresholds, decode, map_to_image};
use crate::fused::FusedNetwork;
use crate::head::Head;
use crate::image_io::RgbView;
use crate::kernels::preprocess::Preprocessor;
use crate::kernels::{bf16, spin_pool};
use crate::{BackendKind, Detection, Device, Error, Model, Rect, Result, StageTimings, cuda};

const CPU_ENGINE: &str = "CPU";

/// A model prepared for inference. Clones share the weights and can run concurrently.
#[derive(Clone)]
pub struct NativeDetector {
    network: FusedNetwork,
    gpu: Option<Arc<Mutex<cuda::GpuNetwork>>>,
    pub(crate) engine: String,
    pub(crate) backend_kind: BackendKind,
    pub(crate) classes: Vec<String>,
    pub(crate) input_px: u32,
    head: Head,
    pub(crate) thresholds: Thresholds,
    preprocessor: Preprocessor,
    pub(crate) timings: StageTimings,
}

impl NativeDetector {
    /// Prepares `model` for the CPU. `confidence` defaults to the model's own.
    pub fn new(model: &Model, confidence: Option<f32>) -> Result<Self> {
        Ok(Self {
            network: FusedNetwork::new(model.header.build_graph(), &model.tensors)?,
            gpu: None,
            engine: CPU_ENGINE.into(),
            backend_kind: BackendKind::Cpu,
            classes: model.classes().to_vec(),
            input_px: model.header.input_px as u32,
            head: model.header.head(),
            thresholds: Thresholds {
                confidence: confidence.unwrap_or(model.confidence()),
                nms_iou: model.header.nms_iou,
            },
            preprocessor: Preprocessor::default(),
            timings: StageTimings::default(),
        })
    }

    /// Selects `device`. A GPU is used only if its output for a built-in frame matches the CPU's
    /// within 2 px and 0.02 in score. The detector falls back to the CPU if that check fails under
    /// [`Device::Auto`], or if the GPU fails later.
    pub fn with_device(mut self, device: Device) -> Result<Self> {
        match self.attach_gpu(device) {
            Err(error) if device == Device::Auto => self.fall_back_to_cpu(&error),
            result => result?,
        }
        if device == Device::Auto && self.backend_kind == BackendKind::Cpu && bf16::is_available() {
            self.network.use_bf16();
            self.engine += ", in bf16";
        }
        Ok(self)
    }

    fn attach_gpu(&mut self, device: Device) -> Result<()> {
        device.open_gpu()?.map_or(Ok(()), |gpu| {
            self.engine = format!("GPU: {}", gpu.name());
            self.backend_kind = BackendKind::Gpu;
            let mut network =
                cuda::GpuNetwork::new(gpu, &self.network, self.head, self.thresholds.confidence);
            cuda::verify_against_cpu(&mut network, self)
                .map(|()| self.gpu = Some(Arc::new(Mutex::new(network))))
        })
    }

    fn fall_back_to_cpu(&mut self, error: &Error) {
        self.gpu = None;
        self.backend_kind = BackendKind::CpuFallback;
        self.engine = format!("{CPU_ENGINE}, in place of the {error}");
    }

    /// Returns the detections in `image`, in its own pixel coordinates, sorted by descending score.
    pub fn detect(&mut self, image: RgbView) -> Vec<Detection> {
        let started_at = Instant::now();
        let head = self.head;
        let thresholds = self.thresholds;
        let [_, (width, height)] = self.prepare_preprocessor(image).sizes;
        self.timings = StageTimings::default();
        let gpu_detections = self.gpu.clone().and_then(|gpu| {
            let mut gpu = gpu.lock().ok()?;
            let cells = gpu.run(image.rgb(), &self.preprocessor);
            self.timings.network = started_at.elapsed();
            cells
                .map(|cells| decode(head, cells, thresholds))
                .inspect_err(|error| self.fall_back_to_cpu(error))
                .ok()
        });
        let mut detections =
            gpu_detections.unwrap_or_else(|| decode(head, self.predict_cells(image), thresholds));

        let bounds = image.bounds();
        let to_image =
            |rect: Rect| rect.scaled(bounds.right / width as f32, bounds.bottom / height as f32);
        map_to_image(&mut detections, bounds, to_image);
        self.timings.decoding =
            started_at.elapsed() - self.timings.preprocessing - self.timings.network;
        detections
    }

    pub fn prepare_preprocessor(&mut self, image: RgbView) -> &Preprocessor {
        let sizes = [image.size(), image.compute_fitted_size(self.input_px)];
        if self.preprocessor.sizes != sizes {
            self.preprocessor = Preprocessor::new(sizes);
        }
        &self.preprocessor
    }

    /// Runs the network on the CPU, and returns every cell of the prediction maps for `image`.
    pub fn predict_cells(&mut self, image: RgbView) -> impl Iterator<Item = Cell<'_>> {
        let started_at = Instant::now();
        let [_, (width, height)] = self.prepare_preprocessor(image).sizes;
        spin_pool::with_spin_pool(|| {
            self.network.set_input(image.rgb(), &self.preprocessor);
            self.timings.preprocessing = started_at.elapsed();
            self.network.run();
        });
        self.timings.network = started_at.elapsed() - self.timings.preprocessing;
        let input_width = compute_input_shape(width, height).width;
        self.network.outputs().enumerate().flat_map(move |(level, (map, values))| {
            let cells = values.chunks_exact(map.channels).enumerate();
            cells.map(move |(cell_index, values)| Cell {
                level,
                map,
                input_width,
                cell_index,
                values,
            })
        })
    }
}
