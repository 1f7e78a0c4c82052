//! Motion blur and sensor noise on 8-bit RGB images.

use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use super::noise_texture::GAUSSIAN_NOISE;

const CHANNEL_COUNT: usize = 3;
const MAX_TAP_COUNT: usize = 8;
/// A reciprocal with this many fractional bits divides a sum of [`MAX_TAP_COUNT`] bytes exactly.
const RECIPROCAL_BITS: u32 = 16;

/// Convolves `rgb` with a box filter along `blur_px`, the image motion in x and y during the exposure.
pub fn apply_motion_blur(rgb: Vec<u8>, width: usize, blur_px: [f32; 2]) -> Vec<u8> {
    let [blur_x_px, blur_y_px] = blur_px;
    let tap_count = (blur_x_px.hypot(blur_y_px).round() as usize).min(MAX_TAP_COUNT);
    if tap_count < 2 {
        return rgb;
    }
    let compute_byte_offset = |tap: usize| {
        let fraction = tap as f32 / (tap_count - 1) as f32 - 0.5;
        let offset_x_px = (blur_x_px * fraction).round() as isize;
        let offset_y_px = (blur_y_px * fraction).round() as isize;
        CHANNEL_COUNT as isize * (offset_y_px * width as isize + offset_x_px)
    };
    let tap_offsets: Vec<isize> = (0..tap_count).map(compute_byte_offset).collect();
    let reciprocal = (1_u32 << RECIPROCAL_BITS).div_ceil(tap_count as u32) as u16;
    let divide_sum =
        |sum: &u16| ((u32::from(*sum) * u32::from(reciprocal)) >> RECIPROCAL_BITS) as u8;

    let mut blurred = Vec::with_capacity(rgb.len());
    let mut row_sums = vec![0_u16; CHANNEL_COUNT * width];
    for row_start in (0..rgb.len()).step_by(row_sums.len()) {
        row_sums.fill(0);
        for tap_offset in &tap_offsets {
            accumulate_tap(&mut row_sums, &rgb, row_start, *tap_offset);
        }
        blurred.extend(row_sums.iter().map(divide_sum));
    }
    blurred
}

/// Adds the bytes at `tap_offset` from the row at `row_start` to `row_sums`. A byte outside the
/// image is replaced by the byte at offset zero.
fn accumulate_tap(row_sums: &mut [u16], rgb: &[u8], row_start: usize, tap_offset: isize) {
    let tap_start = row_start.wrapping_add_signed(tap_offset);
    if let Some(row) = rgb.get(tap_start..).and_then(|tail| tail.get(..row_sums.len())) {
        for (sum, value) in row_sums.iter_mut().zip(row) {
            *sum += u16::from(*value);
        }
    } else {
        for (index, sum) in row_sums.iter_mut().enumerate() {
            let value = rgb.get(tap_start.wrapping_add(index)).unwrap_or(&rgb[row_start + index]);
            *sum += u16::from(*value);
        }
    }
}

/// Adds Gaussian noise with a standard deviation of `sigma` 8-bit levels. Each row uses a random
/// window of a precomputed table.
pub fn add_sensor_noise(rgb: &mut [u8], width: usize, sigma: f32, seed: u64) {
    let table: Vec<i16> = GAUSSIAN_NOISE.iter().map(|sample| (sample * sigma) as i16).collect();
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    for row in rgb.chunks_mut(CHANNEL_COUNT * width) {
        let window = &table[rng.random_range(0..table.len() - row.len())..];
        for (value, noise) in row.iter_mut().zip(window) {
            *value = (i16::from(*value) + noise).clamp(0, 255) as u8;
        }
    }
}
