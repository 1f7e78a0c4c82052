//! The settings that perception reads.

use std::ops::Range;

use geometry::{Cup, Mount};

use settings::{Blade, CropProfile, Gaussian, PickingConfig, Settings, StalkRange};

/// With no stated stalk range, which only a dry run allows, stalks are taken to be from the shortest
/// that the blade cuts to this much longer.
const ASSUMED_STALK_SPAN_MM: f64 = 12.0;
/// The error of a branch edge's position, which adds to the spread of the stalks' lengths.
const EDGE_SIGMA_MM: f64 = 1.0;
/// A fitted stalk may lie this far below and above the stated range.
const STALK_TOLERANCE_BELOW_MM: f64 = 3.0;
const STALK_TOLERANCE_ABOVE_MM: f64 = 5.0;
/// Occlusion and bracts change a box's size by less than this factor.
const OUTLINE_TOLERANCE: f64 = 2.0;

#[derive(Clone, Debug)]
pub struct PerceptionConfig {
    pub picking: PickingConfig,
    pub crop: CropProfile,
    pub blade: Blade,
    pub stalk: StalkRange,
    pub cup: Cup,
    pub mount: Mount,
}

impl PerceptionConfig {
    pub fn new(settings: &Settings) -> Self {
        let min_stalk_mm = settings.blade.min_stalk_mm();
        let assumed = StalkRange { min: min_stalk_mm, max: min_stalk_mm + ASSUMED_STALK_SPAN_MM };
        let robot = settings.build_calibrated_robot();
        Self {
            picking: settings.picking,
            crop: settings.crop.clone(),
            blade: settings.blade,
            stalk: settings.crop.stalk_mm.unwrap_or(assumed),
            cup: robot.cup,
            mount: robot.camera.kind,
        }
    }

    /// The moments of a uniform distribution over the stalk range, widened by the edge's error.
    pub fn build_stalk_prior_mm(&self) -> Gaussian {
        let uniform_variance = (self.stalk.max - self.stalk.min).powi(2) / 12.0;
        Gaussian {
            mean: self.stalk.min.midpoint(self.stalk.max),
            sigma: (uniform_variance + EDGE_SIGMA_MM.powi(2)).sqrt(),
        }
    }

    /// The fitted stalk lengths that are consistent with the stalk range.
    pub fn compute_plausible_stalk_mm(&self) -> Range<f64> {
        self.stalk.min - STALK_TOLERANCE_BELOW_MM..self.stalk.max + STALK_TOLERANCE_ABOVE_MM
    }

    /// Tracks are gated as if they had at least this radius, since a partial box understates it.
    pub fn compute_min_track_radius_mm(&self) -> f64 {
        (self.crop.width_mm.mean - 2.0 * self.crop.width_mm.sigma).max(self.picking.min_width_mm)
            / 2.0
    }

    /// The body widths, estimated from a box alone, that a fruit of an accepted size can give.
    pub fn compute_plausible_outline_width_mm(&self) -> Range<f64> {
        self.picking.min_width_mm / OUTLINE_TOLERANCE..self.picking.max_width_mm * OUTLINE_TOLERANCE
    }
}
