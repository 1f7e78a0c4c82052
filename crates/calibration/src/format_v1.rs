//! The schema of `calibration.json`, format 1. `pickctl calibrate --json` prints the same keys.
//!
//! The keys of these structs are frozen, so a change to an in-memory type cannot change the file.

use geometry::{CameraMount, Cup, Mount};
use serde::{Deserialize, Serialize};

use crate::{Calibration, Residuals, arm, force, hand_eye, tool};

/// The value of the key `format`.
pub const VERSION: u32 = 1;

/// The top-level object. With `T` = `IgnoredAny`, only the version is parsed.
#[derive(Serialize, Deserialize)]
pub struct VersionedDocument<T> {
    pub format: u32,
    pub calibration: T,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredCalibration {
    arm: Option<StoredArm>,
    hand_eye: Option<StoredHandEye>,
    tool: Option<StoredTool>,
    force: Option<StoredForce>,
    #[serde(default)]
    simulated: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredMount {
    Wrist,
    Fixed,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredArm {
    #[serde(rename = "nominal_mm")]
    nominal_lengths_mm: [f64; 6],
    errors: StoredKinematicErrors,
    residuals: StoredResiduals,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredKinematicErrors {
    #[serde(rename = "lengths_mm")]
    length_offsets_mm: [f64; 6],
    #[serde(rename = "zeros_deg")]
    zero_offsets_deg: [f64; 6],
    backlash_deg: [f64; 6],
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredResiduals {
    #[serde(rename = "pictures")]
    image_count: usize,
    rms_px: f64,
    #[serde(rename = "worst_px")]
    max_px: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredHandEye {
    mount: StoredCameraMount,
    focal_error: f64,
    disparity_offset_px: f64,
    #[serde(rename = "disparity_spread_px")]
    disparity_sigma_px: f64,
    #[serde(rename = "disparity_px_mm")]
    focal_baseline_px_mm: f64,
    #[serde(rename = "stamp_offset_ms")]
    timestamp_offset_ms: f64,
    #[serde(rename = "stamp_spread_ms")]
    timestamp_sigma_ms: f64,
    residuals: StoredResiduals,
}

#[derive(Serialize, Deserialize)]
struct StoredCameraMount {
    #[serde(rename = "on")]
    kind: StoredMount,
    position_mm: [f64; 3],
    roll_pitch_yaw_deg: [f64; 3],
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredTool {
    cup: StoredCup,
    length_mm: f64,
    #[serde(rename = "spread_mm")]
    sigma_mm: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredCup {
    length_mm: f64,
    depth_mm: f64,
    #[serde(rename = "inside_mm")]
    inner_diameter_mm: f64,
    #[serde(rename = "outside_mm")]
    outer_diameter_mm: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredForce {
    gain: f64,
    noise_n: f64,
    zero_shift_n: f64,
}

/// Implements `From` in both directions between two structs, by converting each listed field.
macro_rules! impl_conversions {
    ($stored:ty, $runtime:ty, { $($field:ident),+ $(,)? }) => {
        impl From<$stored> for $runtime {
            fn from(stored: $stored) -> Self {
                Self { $($field: stored.$field.into()),+ }
            }
        }

        impl From<$runtime> for $stored {
            fn from(runtime: $runtime) -> Self {
                Self { $($field: runtime.$field.into()),+ }
            }
        }
    };
}

impl_conversions!(StoredArm, arm::Fit, { nominal_lengths_mm, errors, residuals });
impl_conversions!(StoredKinematicErrors, arm::KinematicErrors, {
    length_offsets_mm,
    zero_offsets_deg,
    backlash_deg,
});
impl_conversions!(StoredResiduals, Residuals, { image_count, rms_px, max_px });
impl_conversions!(StoredHandEye, hand_eye::Fit, {
    mount,
    focal_error,
    disparity_offset_px,
    disparity_sigma_px,
    focal_baseline_px_mm,
    timestamp_offset_ms,
    timestamp_sigma_ms,
    residuals,
});
impl_conversions!(StoredCameraMount, CameraMount, { kind, position_mm, roll_pitch_yaw_deg });
impl_conversions!(StoredTool, tool::Fit, { cup, length_mm, sigma_mm });
impl_conversions!(StoredCup, Cup, { length_mm, depth_mm, inner_diameter_mm, outer_diameter_mm });
impl_conversions!(StoredForce, force::Fit, { gain, noise_n, zero_shift_n });

impl From<StoredCalibration> for Calibration {
    fn from(stored: StoredCalibration) -> Self {
        Self {
            arm: stored.arm.map(Into::into),
            hand_eye: stored.hand_eye.map(Into::into),
            tool: stored.tool.map(Into::into),
            force: stored.force.map(Into::into),
            simulated: stored.simulated,
        }
    }
}

impl From<Calibration> for StoredCalibration {
    fn from(calibration: Calibration) -> Self {
        Self {
            arm: calibration.arm.map(Into::into),
            hand_eye: calibration.hand_eye.map(Into::into),
            tool: calibration.tool.map(Into::into),
            force: calibration.force.map(Into::into),
            simulated: calibration.simulated,
        }
    }
}

impl From<StoredMount> for Mount {
    fn from(mount: StoredMount) -> Self {
        match mount {
            StoredMount::Wrist => Self::Wrist,
            StoredMount::Fixed => Self::Fixed,
        }
    }
}

impl From<Mount> for StoredMount {
    fn from(mount: Mount) -> Self {
        match mount {
            Mount::Wrist => Self::Wrist,
            Mount::Fixed => Self::Fixed,
        }
    }
}
