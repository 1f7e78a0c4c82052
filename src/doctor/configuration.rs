//! The checks of the model, the GPU, the tool and crop settings, and the calibration.

use std::path::Path;

use anyhow::Context;
use detector::BackendKind;
use perception::FrameProcessor;
use settings::{CalibrationFile, DetectorDevice, Settings};

use super::check::Diagnosis;

/// Mounts and sensors drift, so an older calibration gives a warning.
const MAX_CALIBRATION_AGE_DAYS: u64 = 90;
const SECONDS_PER_DAY: u64 = 86_400;

/// Loads the model on the CPU, so that a GPU failure does not appear as a model failure.
pub(super) fn check_model(settings: &Settings) -> anyhow::Result<Diagnosis> {
    let mut cpu_settings = settings.clone();
    cpu_settings.detector.device = DetectorDevice::Cpu;
    let frame_processor = FrameProcessor::new(&cpu_settings)
        .context("correct detector.model or detector.pick_classes")?;
    let model_name = match &settings.detector.model {
        Some(path) => path.display().to_string(),
        None => "the embedded model".to_owned(),
    };
    Ok(Diagnosis::ok(format!("{model_name}: {}", frame_processor.classes().join(", "))))
}

/// Loads the model on the configured device, which compares a GPU's output with the CPU's.
pub(super) fn check_gpu(settings: &Settings) -> Diagnosis {
    let frame_processor = match FrameProcessor::new(settings) {
        Ok(frame_processor) => frame_processor,
        Err(error) => {
            return Diagnosis::failed(format!(
                "{error:#}; fix that, or set detector.device = \"auto\""
            ));
        }
    };
    let backend_name = frame_processor.backend_name();
    match frame_processor.backend_kind() {
        BackendKind::Gpu => {
            Diagnosis::ok(format!("{backend_name}, whose output matches the CPU's"))
        }
        BackendKind::CpuFallback => Diagnosis::warning(format!(
            "{backend_name}; check the GPU's driver, and that this build supports the GPU"
        )),
        BackendKind::Cpu => {
            Diagnosis::ok(format!("none is used; the detector runs on the {backend_name}"))
        }
    }
}

pub(super) fn check_tool_and_crop(settings: &Settings) -> Diagnosis {
    if let Some(unstated_keys) = settings.describe_unstated_keys() {
        return Diagnosis::failed(unstated_keys);
    }
    let required_stalk_mm = settings.blade.min_stalk_mm();
    if let Some(stalk_mm) = settings.crop.stalk_mm
        && stalk_mm.min < required_stalk_mm
    {
        return Diagnosis::failed(format!(
            "crop.stalk_mm.min is {} mm, and this tool needs {required_stalk_mm} mm, so all fruit \
             would be skipped",
            stalk_mm.min
        ));
    }
    Diagnosis::ok("both are stated, and the blade can cut these stalks")
}

pub(super) fn check_calibration(
    settings: &Settings,
    state_directory: &Path,
) -> anyhow::Result<Diagnosis> {
    let file = CalibrationFile::from_settings(settings, state_directory);
    let path = file.path();
    let calibration = file.load_for(settings)?;
    if let Some(missing_steps) = calibration.describe_missing_steps(&settings.build_nominal_robot())
    {
        return Ok(Diagnosis::failed(format!("{}: {missing_steps}", path.display())));
    }
    let age = path.metadata()?.modified()?.elapsed().unwrap_or_default();
    let age_days = age.as_secs() / SECONDS_PER_DAY;
    let detail = format!("{} is {age_days} days old", path.display());
    if age_days > MAX_CALIBRATION_AGE_DAYS {
        return Ok(Diagnosis::warning(format!(
            "{detail} (limit {MAX_CALIBRATION_AGE_DAYS}); run `pickctl calibrate` again"
        )));
    }
    Ok(Diagnosis::ok(detail))
}
