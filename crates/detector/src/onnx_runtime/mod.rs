//! Runs an ONNX detection model through ONNX Runtime, which is loaded when the first such model is opened.

mod description;
mod letterbox;
mod outputs;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use ort::environment::Environment;
use ort::ep::{CUDA, ExecutionProvider};
use ort::session::Session;
use ort::value::TensorRef;

use self::description::ModelDescription;
use self::letterbox::Letterbox;
use crate::decode::Thresholds;
use crate::error::PathContext;
use crate::image_io::RgbView;
use crate::{BackendKind, Detection, Device, Error, Result, StageTimings};

const LIBRARY_VARIABLE: &str = "ORT_DYLIB_PATH";
const DEFAULT_LIBRARY: &str = "libonnxruntime.so";
const CPU_ENGINE: &str = "ONNX Runtime, CPUExecutionProvider";
const CUDA_ENGINE: &str = "ONNX Runtime, CUDAExecutionProvider";

/// ONNX Runtime allows one environment in a process.
static ENVIRONMENT: Mutex<Option<Environment>> = Mutex::new(None);

#[derive(Clone)]
pub(crate) struct OnnxDetector {
    file: PathBuf,
    /// A session runs one image at a time, on all cores.
    session: Arc<Mutex<Session>>,
    pub description: ModelDescription,
    pub thresholds: Thresholds,
    pub engine: String,
    pub backend_kind: BackendKind,
    pub timings: StageTimings,
}

impl OnnxDetector {
    /// Opens `file` on the CPU, and checks its outputs with one run.
    pub fn open(file: &Path, confidence: Option<f32>) -> Result<Self> {
        file.metadata().with_path(file)?;
        let session = create_session(file, Device::Cpu)?;
        let description = ModelDescription::read(&session).with_path(file)?;
        let defaults = description.default_thresholds;
        let mut detector = Self {
            file: file.to_owned(),
            session: Arc::new(Mutex::new(session)),
            description,
            thresholds: Thresholds {
                confidence: confidence.unwrap_or(defaults.confidence),
                ..defaults
            },
            engine: CPU_ENGINE.into(),
            backend_kind: BackendKind::Cpu,
            timings: StageTimings::default(),
        };
        detector.run_test_image()?;
        Ok(detector)
    }

    pub fn with_device(self, device: Device) -> Result<Self> {
        let has_cuda_provider = CUDA::is_available().with_path(&self.file)?;
        match device {
            Device::Cpu => Ok(self),
            Device::Auto if !has_cuda_provider => Ok(self),
            Device::Cuda if !has_cuda_provider => Err(Error::Gpu(
                "this ONNX Runtime has no CUDA provider; install onnxruntime-gpu, or select the device `cpu`"
                    .into(),
            )),
            Device::Cuda => self.open_on_gpu(),
            Device::Auto => Ok(self.open_on_gpu().unwrap_or_else(|error| Self {
                engine: format!("{CPU_ENGINE}, since the CUDA provider failed: {error}"),
                backend_kind: BackendKind::CpuFallback,
                ..self
            })),
        }
    }

    fn open_on_gpu(&self) -> Result<Self> {
        let mut detector = Self {
            session: Arc::new(Mutex::new(create_session(&self.file, Device::Cuda)?)),
            engine: CUDA_ENGINE.into(),
            backend_kind: BackendKind::Gpu,
            ..self.clone()
        };
        detector.run_test_image()?;
        Ok(detector)
    }

    fn run_test_image(&mut self) -> Result<()> {
        self.detect(RgbView::new(1, 1, &[0; 3])).map(drop)
    }

    pub fn detect(&mut self, image: RgbView) -> Result<Vec<Detection>> {
        let started_at = Instant::now();
        let letterbox = Letterbox::new(image.size(), &self.description);
        let pixels = letterbox.create_input(image);
        let input = TensorRef::from_array_view((letterbox.input_shape(), &pixels[..]))
            .with_path(&self.file)?;
        self.timings.preprocessing = started_at.elapsed();

        let mut session = self.session.lock().unwrap_or_else(PoisonError::into_inner);
        let network_started_at = Instant::now();
        let outputs = session.run(ort::inputs![input]).with_path(&self.file)?;
        self.timings.network = network_started_at.elapsed();

        let decoding_started_at = Instant::now();
        let mut detections =
            outputs::decode(&outputs, &self.description, self.thresholds).with_path(&self.file)?;
        crate::decode::map_to_image(&mut detections, image.bounds(), |rect| {
            letterbox.to_image(rect)
        });
        self.timings.decoding = decoding_started_at.elapsed();
        Ok(detections)
    }
}

fn create_session(file: &Path, device: Device) -> Result<Session> {
    let environment = load_environment().with_path(file)?;
    let mut builder = Session::builder(&environment).with_path(file)?;
    if device == Device::Cuda {
        // By default, a provider that fails to load is skipped without an error.
        let provider = CUDA::default().build().error_on_failure();
        builder = builder.with_execution_providers([provider]).with_path(file)?;
    }
    builder
        .commit_from_file(file)
        .map_err(|cause| Error::file(file, format!("not a loadable ONNX model: {cause}")))
}

fn load_environment() -> std::result::Result<Environment, String> {
    let mut cached = ENVIRONMENT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(environment) = &*cached {
        return Ok(environment.clone());
    }
    let library = std::env::var_os(LIBRARY_VARIABLE).unwrap_or_else(|| DEFAULT_LIBRARY.into());
    let builder = ort::init_from(library).map_err(|cause| {
        format!(
            "an ONNX model needs ONNX Runtime: {cause}. Run `pip install onnxruntime`, and set \
             {LIBRARY_VARIABLE} to onnxruntime/capi/{DEFAULT_LIBRARY}.VERSION in that installation"
        )
    })?;
    let environment = builder.with_telemetry(false).build().map_err(|error| error.to_string())?;
    Ok(cached.insert(environment).clone())
}
