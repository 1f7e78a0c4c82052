//! The sensor model: the noise and range of a stereo camera's depth.

use geometry::Intrinsics;
use serde::{Deserialize, Serialize};

/// The section `[sensor]`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SensorModel {
    /// The standard deviation of the stereo disparity.
    pub disparity_sigma_px: f64,
    /// The standard deviation that the error of the camera's pose adds to each point.
    pub pose_sigma_mm: f64,
    /// The minimum depth that the camera measures.
    pub min_range_mm: f64,
}

impl SensorModel {
    /// The noise of a full-resolution frame with these `intrinsics`.
    pub fn compute_depth_noise(&self, intrinsics: &Intrinsics) -> DepthNoise {
        let focal_baseline = intrinsics.focal_px[0] * intrinsics.baseline_mm;
        DepthNoise {
            stereo_factor: self.disparity_sigma_px / focal_baseline,
            pose_sigma_mm: self.pose_sigma_mm,
        }
    }
}

/// The standard deviation of a measured point, as a function of its depth.
#[derive(Clone, Copy, Debug)]
pub struct DepthNoise {
    /// Disparity sigma over focal length times baseline, in 1/mm.
    stereo_factor: f64,
    pose_sigma_mm: f64,
}

impl DepthNoise {
    /// The stereo error alone: depth² × disparity sigma / (focal length × baseline).
    pub fn compute_stereo_sigma_mm(self, depth_mm: f64) -> f64 {
        self.stereo_factor * depth_mm * depth_mm
    }

    /// The stereo error and the error of the camera's pose, added in quadrature.
    pub fn sigma_mm(self, depth_mm: f64) -> f64 {
        (self.compute_stereo_sigma_mm(depth_mm).powi(2) + self.pose_sigma_mm.powi(2)).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_sigma_mm(focal_px: f64, baseline_mm: f64, depth_mm: f64) -> f64 {
        let sensor =
            SensorModel { disparity_sigma_px: 0.5, pose_sigma_mm: 0.0, min_range_mm: 100.0 };
        let intrinsics = Intrinsics {
            width: 1280,
            height: 720,
            focal_px: [focal_px; 2],
            centre_px: [640.0, 360.0],
            baseline_mm,
        };
        sensor.compute_depth_noise(&intrinsics).sigma_mm(depth_mm)
    }

    #[test]
    fn noise_follows_the_intrinsics_and_the_square_of_the_depth() {
        assert!((compute_sigma_mm(1000.0, 50.0, 1000.0) - 10.0).abs() < 1e-9);
        assert!((compute_sigma_mm(1000.0, 50.0, 500.0) - 2.5).abs() < 1e-9);
        assert!((compute_sigma_mm(500.0, 50.0, 500.0) - 5.0).abs() < 1e-9);
        assert!((compute_sigma_mm(1000.0, 125.0, 500.0) - 1.0).abs() < 1e-9);
    }
}
