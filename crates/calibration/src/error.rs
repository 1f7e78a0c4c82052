//! The errors of the calibration steps and of the calibration file.

use crate::{CalibrationStep, format_v1};

/// The reason why a calibration step failed. Each message gives the cause and the remedy.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message documents the variant")]
pub enum CalibrationError {
    #[error("calibration: run `pickctl calibrate {0}` first")]
    MissingPrerequisite(CalibrationStep),
    #[error(
        "camera: the target was found in {found} images, and {required} are required; check the target's position and lighting, and the camera's mount in the settings"
    )]
    TooFewDetections { found: usize, required: usize },
    #[error(
        "target: moved by {shift_px:.0} px between two images from the same pose; fasten the target and the camera, then repeat the calibration"
    )]
    TargetMoved { shift_px: f64 },
    #[error(
        "arm: the workspace is too small for {0}; check poses.clear_radius_mm, keep_out and the camera's mount in the settings"
    )]
    InsufficientWorkspace(&'static str),
    #[error(
        "poses: a rotation of {rotation_deg:.1}° between poses is too small to determine the camera's position; enlarge the workspace"
    )]
    InsufficientRotation { rotation_deg: f64 },
    #[error(
        "poses: all rotations are about one axis, so the camera's position along that axis is unobservable; enlarge the workspace"
    )]
    SingleRotationAxis,
    #[error(
        "poses: J{joint} spans only {span_deg:.0}°, which is too little to determine its zero offset; enlarge the workspace"
    )]
    InsufficientJointRange { joint: usize, span_deg: f64 },
    #[error(
        "camera: too few of the target's dots have valid depth; clean the lenses, and check that the target is matt"
    )]
    InsufficientDepth,
    #[error(
        "force sensor: the force on the cup did not rise steadily at contact; fasten the target's board"
    )]
    NoForceRamp,
    #[error("{quantity} of {value:.2} {unit} exceeds the limit of {max} {unit}; {remedy}")]
    LimitExceeded {
        quantity: &'static str,
        value: f64,
        max: f64,
        unit: &'static str,
        remedy: &'static str,
    },
}

/// The reason why the text of a calibration file was rejected.
#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    /// The text is not JSON, or does not match the schema.
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    /// The file has this format version, which this program cannot read.
    #[error("the format is {0}, and this pickd reads only format {supported}", supported = format_v1::VERSION)]
    UnsupportedFormat(u32),
    /// A stored value exceeds a limit that its calibration step enforces.
    #[error("a stored result is out of range ({0})")]
    OutOfRange(CalibrationError),
}

/// An upper bound on the magnitude of a result or a residual.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub quantity: &'static str,
    pub max: f64,
    pub unit: &'static str,
    pub remedy: &'static str,
}

impl Limit {
    /// Fails if the absolute value of `value` exceeds `max`, or if `value` is NaN.
    pub fn check(self, value: f64) -> Result<(), CalibrationError> {
        let Self { quantity, max, unit, remedy } = self;
        let value = value.abs();
        if value <= max {
            Ok(())
        } else {
            Err(CalibrationError::LimitExceeded { quantity, value, max, unit, remedy })
        }
    }
}

/// Fails if the target was `found` in fewer than `required` images.
pub(crate) fn check_detection_count(found: usize, required: usize) -> Result<(), CalibrationError> {
    if found < required {
        return Err(CalibrationError::TooFewDetections { found, required });
    }
    Ok(())
}
