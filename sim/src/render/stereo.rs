//! The stereo camera's depth error model: edge blur, correlated disparity noise, dropout and
//! half-occlusion.

use std::array;
use std::f32::consts::FRAC_PI_2;

use geometry::Intrinsics;
use rand::prelude::*;
use rand_distr::StandardNormal;
use rayon::prelude::*;

use super::rasterizer::{fast_max, fast_min};
use crate::calibration_errors::CalibrationErrors;
use crate::reference::INTRINSICS;

const BASELINE_MM: f32 = INTRINSICS.baseline_mm as f32;
const MIN_DEPTH_MM: f32 = 100.0;
const MAX_DEPTH_MM: f32 = 15_000.0;
/// The spacing of the lattice from which the disparity noise is interpolated.
const NOISE_CELL_PX: usize = 8;
const NOISE_LATTICE_WIDTH: usize = INTRINSICS.width / NOISE_CELL_PX + 1;
/// The probability that a square patch of [`DROPOUT_PATCH_PX`] has no stereo match.
const DROPOUT_PROBABILITY: f64 = 0.03;
const DROPOUT_PATCH_PX: usize = 16;
/// Block matching averages disparities over a square window of this size, which blurs edges.
const MATCHING_WINDOW_PX: usize = 5;
const OCCLUSION_TOLERANCE_PX: f32 = 0.5;

/// The systematic and random errors of the stereo camera.
#[derive(Clone, Copy)]
pub struct StereoModel {
    pub calibration_errors: CalibrationErrors,
    pub disparity_sigma_px: f64,
}

impl StereoModel {
    /// Returns the true intrinsics of a camera that reports `reported`.
    pub fn get_true_intrinsics(&self, reported: Intrinsics) -> Intrinsics {
        let scale = 1.0 + self.calibration_errors.focal_length_error;
        Intrinsics { focal_px: reported.focal_px.map(|focal_px| focal_px * scale), ..reported }
    }

    /// Converts the true `inverse_depths` of an image that is downsampled by `FACTOR` to measured
    /// depths in millimetres. As in the ZED SDK, an invalid pixel is NaN, a depth below the range is
    /// −∞, and a depth beyond the range is +∞.
    pub fn measure_depths<const FACTOR: usize>(
        &self,
        inverse_depths: &[f32],
        rng: &mut impl Rng,
    ) -> Vec<f32> {
        let sampler = DepthSampler::<FACTOR>::new(self, inverse_depths, rng);
        let mut depths_mm = vec![0.0; inverse_depths.len()];
        depths_mm
            .par_chunks_mut(DepthSampler::<FACTOR>::WIDTH)
            // A downsampled image has too little work per row to split finely.
            .with_min_len(FACTOR.pow(4))
            .enumerate()
            .for_each(|(y, row)| sampler.measure_row(y, row));
        depths_mm
    }
}

/// The inputs and random samples for one depth image. `FACTOR` is a const parameter, so that the
/// divisors in the inner loops are compile-time constants.
struct DepthSampler<'a, const FACTOR: usize> {
    inverse_depths: &'a [f32],
    /// The products of the baseline and the reported or true focal length, at full resolution.
    reported_focal_baseline: f32,
    true_focal_baseline: f32,
    disparity_sigma_px: f32,
    disparity_offset_px: f32,
    /// Standard normal samples, in row-major order.
    noise_lattice: Vec<f32>,
    /// The sine and cosine weights of the next and the previous lattice point, for each offset in a
    /// cell. Their squares sum to 1, so that interpolation preserves the variance.
    noise_weights: [(f32, f32); NOISE_CELL_PX],
    is_patch_dropped: Vec<bool>,
}

impl<'a, const FACTOR: usize> DepthSampler<'a, FACTOR> {
    // Sizes in the pixels of the downsampled image.
    const WIDTH: usize = INTRINSICS.width / FACTOR;
    const HEIGHT: usize = INTRINSICS.height / FACTOR;
    const CELL_SIZE: usize = NOISE_CELL_PX / FACTOR;
    const PATCH_SIZE: usize = DROPOUT_PATCH_PX / FACTOR;
    const WINDOW_SIZE: usize = MATCHING_WINDOW_PX.div_ceil(FACTOR);

    fn new(model: &StereoModel, inverse_depths: &'a [f32], rng: &mut impl Rng) -> Self {
        let true_intrinsics = model.get_true_intrinsics(INTRINSICS);
        let lattice_len = NOISE_LATTICE_WIDTH * (Self::HEIGHT / Self::CELL_SIZE + 1);
        let patch_count = Self::WIDTH * Self::HEIGHT / Self::PATCH_SIZE.pow(2);
        Self {
            inverse_depths,
            reported_focal_baseline: INTRINSICS.focal_px[0] as f32 * BASELINE_MM,
            true_focal_baseline: true_intrinsics.focal_px[0] as f32 * BASELINE_MM,
            disparity_sigma_px: model.disparity_sigma_px as f32,
            disparity_offset_px: model.calibration_errors.disparity_offset_px as f32,
            noise_lattice: (0..lattice_len).map(|_| rng.sample(StandardNormal)).collect(),
            noise_weights: array::from_fn(|offset| {
                (FRAC_PI_2 * offset as f32 / NOISE_CELL_PX as f32).sin_cos()
            }),
            is_patch_dropped: (0..patch_count)
                .map(|_| rng.random_bool(DROPOUT_PROBABILITY))
                .collect(),
        }
    }

    /// Each effect is a separate pass over `row`, so that all passes but the last are vectorised.
    fn measure_row(&self, y: usize, row: &mut [f32]) {
        self.write_noise(y, row);
        self.convert_noise_to_depth(y, row);
        self.apply_dropout(y, row);
        self.apply_half_occlusion(y, row);
    }

    fn get_inverse_depth_row(&self, y: usize) -> &[f32] {
        &self.inverse_depths[y * Self::WIDTH..][..Self::WIDTH]
    }

    fn get_noise_weights(&self, coordinate: usize) -> (f32, f32) {
        self.noise_weights[coordinate * FACTOR % NOISE_CELL_PX]
    }

    /// Fills `row` with noise of unit variance, interpolated from the lattice.
    fn write_noise(&self, y: usize, row: &mut [f32]) {
        let (lower_weight, upper_weight) = self.get_noise_weights(y);
        let lattice = &self.noise_lattice[y / Self::CELL_SIZE * NOISE_LATTICE_WIDTH..];
        let lattice_row: [f32; NOISE_LATTICE_WIDTH] = array::from_fn(|column| {
            lattice[column] * upper_weight + lattice[NOISE_LATTICE_WIDTH + column] * lower_weight
        });
        for (cell, ends) in row.chunks_exact_mut(Self::CELL_SIZE).zip(lattice_row.windows(2)) {
            for (x, value) in cell.iter_mut().enumerate() {
                let (right_weight, left_weight) = self.get_noise_weights(x);
                *value = ends[0] * left_weight + ends[1] * right_weight;
            }
        }
    }

    /// Replaces the noise in `row` with the depth of the box-filtered disparity plus its errors.
    fn convert_noise_to_depth(&self, y: usize, row: &mut [f32]) {
        // The vertical sums of the box filter, with replicated borders.
        let padding = Self::WINDOW_SIZE / 2;
        let mut column_sums = [0.0; INTRINSICS.width + MATCHING_WINDOW_PX];
        for window_y in y..y + Self::WINDOW_SIZE {
            let source_y = window_y.saturating_sub(padding).min(Self::HEIGHT - 1);
            let source_row = self.get_inverse_depth_row(source_y);
            for (sum, inverse_depth) in column_sums[padding..].iter_mut().zip(source_row) {
                *sum += inverse_depth;
            }
        }
        let first_sum = column_sums[padding];
        let last_sum = column_sums[padding + Self::WIDTH - 1];
        column_sums[..padding].fill(first_sum);
        column_sums[padding + Self::WIDTH..].fill(last_sum);

        for (x, value) in row[..Self::WIDTH].iter_mut().enumerate() {
            let window_sum: f32 = column_sums[x..x + Self::WINDOW_SIZE].iter().sum();
            let inverse_depth = window_sum / Self::WINDOW_SIZE.pow(2) as f32;
            let disparity_px = self.true_focal_baseline * inverse_depth
                + self.disparity_sigma_px * *value
                + self.disparity_offset_px;
            let depth_mm = self.reported_focal_baseline / fast_max(disparity_px, 0.0);
            let depth_mm = if depth_mm < MAX_DEPTH_MM { depth_mm } else { f32::INFINITY };
            *value = if depth_mm < MIN_DEPTH_MM { f32::NEG_INFINITY } else { depth_mm };
        }
    }

    fn apply_dropout(&self, y: usize, row: &mut [f32]) {
        let patches_per_row = Self::WIDTH / Self::PATCH_SIZE;
        let drop_flags = &self.is_patch_dropped[y / Self::PATCH_SIZE * patches_per_row..];
        for (patch, is_dropped) in row.chunks_exact_mut(Self::PATCH_SIZE).zip(drop_flags) {
            if *is_dropped {
                patch.fill(f32::NAN);
            }
        }
    }

    /// Invalidates the pixels that the right camera cannot see. In a scan from right to left, a
    /// pixel is occluded if it maps to the right of an earlier pixel in the right image.
    fn apply_half_occlusion(&self, y: usize, row: &mut [f32]) {
        let mut left_x_px = (Self::WIDTH * FACTOR) as f32;
        let mut min_right_x_px = f32::MAX;
        for (value, inverse_depth) in row.iter_mut().zip(self.get_inverse_depth_row(y)).rev() {
            left_x_px -= FACTOR as f32;
            let right_x_px = left_x_px - self.true_focal_baseline * inverse_depth;
            if right_x_px < 0.0 || right_x_px > min_right_x_px + OCCLUSION_TOLERANCE_PX {
                *value = f32::NAN;
            }
            min_right_x_px = fast_min(min_right_x_px, right_x_px);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;
    use crate::rng::RngStream;

    const WIDTH: usize = INTRINSICS.width;
    const FOCAL_BASELINE: f32 = 44_100.0;
    const WALL_DEPTH_MM: f32 = 500.0;
    const BOARD_DEPTH_MM: f32 = 300.0;
    const BOARD_COLUMNS: Range<usize> = 600..700;
    const UNOCCLUDED_WALL_COLUMNS: Range<usize> = 710..WIDTH;
    const SIGMA_PX: f32 = 0.25;

    /// Measures a vertical board in front of a wall. Returns the depths of `columns`.
    fn measure_columns(columns: Range<usize>) -> Vec<f32> {
        let inverse_depths: Vec<f32> = (0..WIDTH * INTRINSICS.height)
            .map(|index| BOARD_COLUMNS.contains(&(index % WIDTH)))
            .map(|is_board| if is_board { BOARD_DEPTH_MM } else { WALL_DEPTH_MM }.recip())
            .collect();
        let model = StereoModel {
            calibration_errors: CalibrationErrors::default(),
            disparity_sigma_px: SIGMA_PX.into(),
        };
        let rng = &mut RngStream::CameraNoise.create_rng(1);
        let depths_mm = model.measure_depths::<1>(&inverse_depths, rng);
        depths_mm.chunks(WIDTH).flat_map(|row| row[columns.clone()].to_vec()).collect()
    }

    #[test]
    fn half_occluded_pixels_are_invalid() {
        // The disparities of the board and the wall are 147 px and 88 px, which differ by 59 px.
        assert!(measure_columns(543..599).into_iter().all(f32::is_nan));
    }

    #[test]
    fn pixels_outside_right_image_are_invalid() {
        assert!(measure_columns(0..88).into_iter().all(f32::is_nan));
    }

    #[test]
    fn noise_and_dropout_match_parameters() {
        let depths_mm = measure_columns(UNOCCLUDED_WALL_COLUMNS);
        let errors_px: Vec<f32> = depths_mm
            .iter()
            .filter(|depth_mm| depth_mm.is_finite())
            .map(|depth_mm| FOCAL_BASELINE / depth_mm - FOCAL_BASELINE / WALL_DEPTH_MM)
            .collect();
        let squared_sum: f32 = errors_px.iter().map(|error_px| error_px.powi(2)).sum();
        let rms_error_px = (squared_sum / errors_px.len() as f32).sqrt();
        let valid_fraction = errors_px.len() as f32 / depths_mm.len() as f32;
        assert!((rms_error_px - SIGMA_PX).abs() < 0.015, "RMS error is {rms_error_px} px");
        assert!((0.96..0.98).contains(&valid_fraction), "valid fraction is {valid_fraction}");
    }
}
