//! The crop profile: the priors on the fruit and its branch.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A normal distribution.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gaussian {
    /// The expected value.
    pub mean: f64,
    /// The standard deviation.
    pub sigma: f64,
}

impl Gaussian {
    /// The signed distance of `value` from the mean, in standard deviations.
    pub fn compute_z_score(self, value: f64) -> f64 {
        (value - self.mean) / self.sigma
    }
}

/// The range of the clear length between a fruit's body and its branch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StalkRange {
    /// The shortest stalk, in millimetres.
    pub min: f64,
    /// The longest stalk, in millimetres.
    pub max: f64,
}

/// The section `[crop]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CropProfile {
    /// The range of stalk lengths. It has no default, and a real rig does not pick without it.
    pub stalk_mm: Option<StalkRange>,
    /// The ripeness model file. Without a path, the embedded model is used.
    pub ripeness_model: Option<PathBuf>,
    /// The body's width, without bracts.
    pub width_mm: Gaussian,
    /// The body's length divided by its width.
    pub elongation: Gaussian,
    /// The size of a detection's box divided by the size of the body in the image.
    pub outline_ratio: Gaussian,
    /// The yaw of the axis from the stalk to the tip. At 0 the axis points at the robot.
    pub yaw_deg: Gaussian,
    /// The pitch of that axis. A positive pitch raises the tip.
    pub pitch_deg: Gaussian,
    /// The maximum distance of a bract from the fruit's centre, in body radii.
    pub max_bract_spread: f64,
    /// The maximum distance of the dried flower from the fruit's tip.
    pub flower_length_mm: f64,
    /// The maximum width of a branch.
    pub max_branch_width_mm: f64,
    /// The maximum angle between a branch and the vertical.
    pub max_branch_lean_deg: f64,
    /// The typical deviation of a branch from its tangent, over 100 mm.
    pub branch_bow_mm: f64,
}

/// The section `[blade]`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Blade {
    /// The blade's thickness, centred on the rim's plane.
    pub thickness_mm: f64,
}

impl Blade {
    /// Clearance between the blade and the nominal body. It covers an irregular base (2.5 mm), and a
    /// branch that bows between the two points where the rim bears on it (3.5 mm).
    const BODY_CLEARANCE_MM: f64 = 6.0;

    /// The shortest stalk that a blade in the rim's plane cuts without touching the body.
    pub fn min_stalk_mm(self) -> f64 {
        self.thickness_mm / 2.0 + Self::BODY_CLEARANCE_MM
    }
}
