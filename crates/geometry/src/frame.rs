//! RGB-D frames, and low-resolution depth frames.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Intrinsics;

/// An RGB image with a registered depth image.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The exposure timestamp, on the controller's clock.
    pub exposed_at: Duration,
    /// The intrinsics of both images.
    pub intrinsics: Intrinsics,
    /// Interleaved red, green and blue values, in row-major order.
    pub rgb: Vec<u8>,
    /// Depths along the optical axis, in row-major order, encoded as in [`DepthFrame::depth_mm`].
    pub depth_mm: Vec<f32>,
}

impl Frame {
    /// The depth at pixel (`x`, `y`), if the pixel is inside the image and has a valid depth.
    #[inline]
    pub fn get_depth_mm(&self, x: usize, y: usize) -> Option<f32> {
        let is_inside = x < self.intrinsics.width && y < self.intrinsics.height;
        is_inside
            .then(|| self.depth_mm[y * self.intrinsics.width + x])
            .filter(|depth_mm| depth_mm.is_finite() && *depth_mm > 0.0)
    }

    /// The RGB value of pixel (`x`, `y`), which must be inside the image.
    #[inline]
    pub fn get_color(&self, x: usize, y: usize) -> [u8; 3] {
        self.rgb.as_chunks().0[y * self.intrinsics.width + x]
    }

    /// Downsamples the depth by [`DepthFrame::DOWNSAMPLE_FACTOR`], with nearest-neighbour sampling.
    pub fn to_depth_frame(&self) -> DepthFrame {
        let stride = DepthFrame::DOWNSAMPLE_FACTOR;
        let intrinsics = self.intrinsics.downsampled(stride);
        let rows = self.depth_mm.chunks(self.intrinsics.width).skip(stride / 2).step_by(stride);
        let depth_mm = rows
            .take(intrinsics.height)
            .flat_map(|row| row.iter().skip(stride / 2).step_by(stride).take(intrinsics.width))
            .copied()
            .collect();
        DepthFrame { exposed_at: self.exposed_at, intrinsics, depth_mm }
    }

    /// The depths in units of `unit_mm`. 0 is no measurement, 1 too near, and `u16::MAX` too far.
    pub fn quantize_depth(&self, unit_mm: f32) -> impl Iterator<Item = u16> {
        self.depth_mm.iter().map(move |depth_mm| {
            if depth_mm.is_nan() { 0 } else { ((depth_mm / unit_mm).round() as u16).max(1) }
        })
    }
}

/// A low-resolution frame with depth only. It is fast to capture, and suffices for occupancy mapping.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DepthFrame {
    /// The exposure timestamp, on the controller's clock.
    pub exposed_at: Duration,
    /// The intrinsics at this frame's resolution.
    pub intrinsics: Intrinsics,
    /// Depths along the optical axis, in row-major order. −∞ is too near, +∞ too far, and NaN no
    /// measurement.
    pub depth_mm: Vec<f32>,
}

impl DepthFrame {
    /// The ratio of a [`Frame`]'s width and height to those of its depth frame.
    pub const DOWNSAMPLE_FACTOR: usize = 4;
}
