//! Resizes RGB images with a separable triangle filter, for inference and for training.

use std::array::from_fn;
use std::ops::Range;

use super::padding::with_scratch;
use super::vectorize;

/// A 1D triangle filter whose support is two pixels of the lower-resolution image.
#[derive(Clone, Debug, Default)]
pub struct ResampleFilter {
    /// The first input index of each output.
    pub first_inputs: Vec<u32>,
    /// `len` weights per output.
    pub weights: Vec<f32>,
    pub len: usize,
}

impl ResampleFilter {
    /// Resamples the `interval` of an axis with `inputs` pixels to `outputs` pixels.
    pub fn new(inputs: usize, interval: Range<f64>, outputs: usize) -> Self {
        let scale = (interval.end - interval.start) / outputs as f64;
        let support = scale.max(1.0);
        let len = ((2.0 * support).ceil() as usize).min(inputs);
        let mut taps = Self { len, ..Self::default() };
        for output in 0..outputs {
            let centre = interval.start + (output as f64 + 0.5) * scale - 0.5;
            let first = (((centre - support).floor() + 1.0) as usize).min(inputs - len);
            let weights = (first..first + len)
                .map(|index| (support - (index as f64 - centre).abs()).max(0.0));
            let total: f64 = weights.clone().sum();
            taps.first_inputs.push(first as u32);
            taps.weights.extend(weights.map(|weight| (weight / total) as f32));
        }
        taps
    }

    /// The first input index and the weights of each output.
    #[inline(always)]
    pub(super) fn iter_outputs(&self) -> impl Iterator<Item = (usize, &[f32])> {
        self.first_inputs
            .iter()
            .map(|first| *first as usize)
            .zip(self.weights.chunks_exact(self.len))
    }

    /// Filters the RGB pixels of `row` into `output`, and applies `convert` to each result. Pixels are
    /// loaded and stored as 4-lane vectors, so both slices need one extra value.
    #[inline(always)]
    pub(super) fn filter_row(
        &self,
        row: &[f32],
        output: &mut [f32],
        convert: impl Fn([f32; 4]) -> [f32; 4],
    ) {
        // Constant tap counts for the common cases: camera frames, and training images.
        match self.len {
            6 => self.filter_row_with_len(6, row, output, convert),
            2 => self.filter_row_with_len(2, row, output, convert),
            len => self.filter_row_with_len(len, row, output, convert),
        }
    }

    #[inline(always)]
    fn filter_row_with_len(
        &self,
        len: usize,
        row: &[f32],
        output: &mut [f32],
        convert: impl Fn([f32; 4]) -> [f32; 4],
    ) {
        let taps = self.first_inputs.iter().zip(self.weights.chunks_exact(len));
        for (x, (first, weights)) in taps.enumerate() {
            let pixels = &row[3 * *first as usize..][..3 * len + 1];
            let mut sum = [0.0; 4];
            for tap in 0..len {
                sum = from_fn(|index| sum[index] + pixels[3 * tap + index] * weights[tap]);
            }
            output[3 * x..3 * x + 4].copy_from_slice(&convert(sum));
        }
    }
}

/// Writes to `sums` the weighted sum of the first rows of `rgb`, which start `row_len` values apart.
/// Three rows are accumulated at a time.
#[inline(always)]
pub(super) fn filter_columns(rgb: &[u8], row_len: usize, weights: &[f32], sums: &mut [f32]) {
    let len = sums.len();
    sums.fill(0.0);
    for (rows, weights) in rgb.chunks(3 * row_len).zip(weights.chunks(3)) {
        let [a, b, c] = from_fn(|row| &rows[row.min(weights.len() - 1) * row_len..][..len]);
        let [weight_a, weight_b, weight_c] =
            from_fn(|row| weights.get(row).copied().unwrap_or(0.0));
        for index in 0..len {
            sums[index] += f32::from(a[index]) * weight_a
                + f32::from(b[index]) * weight_b
                + f32::from(c[index]) * weight_c;
        }
    }
}

/// Resamples `rgb`, whose rows have `row_len` values, into `output`. Neither filter may be empty.
pub fn resize_rgb(
    rgb: &[u8],
    row_len: usize,
    horizontal: &ResampleFilter,
    vertical: &ResampleFilter,
    output: &mut [u8],
) {
    /// Adding 2²³ leaves the rounded value in the low mantissa bits. Unlike a cast, this vectorises.
    const ROUNDING_BIAS: f32 = (1 << 23) as f32;
    let first_inputs = &horizontal.first_inputs;
    let columns = 3 * first_inputs[0] as usize
        ..3 * (first_inputs[first_inputs.len() - 1] as usize + horizontal.len);
    let output_len = 3 * first_inputs.len();
    with_scratch(row_len + output_len + 2, |scratch| {
        let (sums, scaled) = scratch.split_at_mut(row_len + 1);
        for (row, (first, weights)) in
            output.chunks_exact_mut(output_len).zip(vertical.iter_outputs())
        {
            vectorize(
                #[inline(always)]
                || {
                    let source = &rgb[first * row_len + columns.start..];
                    filter_columns(source, row_len, weights, &mut sums[columns.clone()]);
                    horizontal.filter_row(sums, scaled, |pixel| pixel);
                    for (level, value) in row.iter_mut().zip(&*scaled) {
                        *level = (value + ROUNDING_BIAS).to_bits() as u8;
                    }
                },
            );
        }
    });
}

#[cfg(test)]
mod tests {
    use image::RgbImage;
    use image::imageops::{self, FilterType};

    use crate::Rect;
    use crate::image_io::{RgbView, resize};

    fn draw_pattern(width: u32, height: u32) -> RgbImage {
        RgbImage::from_fn(width, height, |x, y| [x, x * y, 7 * y].map(|value| value as u8).into())
    }

    #[test]
    fn whole_image_matches_the_triangle_filter_of_the_image_crate() {
        for [from, to] in [[(640, 360), (224, 126)], [(50, 31), (96, 60)], [(1, 3), (9, 2)]] {
            let image = draw_pattern(from.0, from.1);
            let expected = imageops::resize(&image, to.0, to.1, FilterType::Triangle);
            let actual = RgbView::from(&image).resized(to);
            let differences = actual.iter().zip(expected.iter()).map(|(a, b)| a.abs_diff(*b));
            assert!(differences.max() <= Some(1), "{from:?} to {to:?}");
        }
    }

    #[test]
    fn region_at_its_own_size_is_a_crop() {
        let image = draw_pattern(64, 48);
        let mut actual = RgbImage::new(24, 8);
        resize((&image).into(), Rect::new(40.0, 40.0, 64.0, 48.0), &mut actual);
        assert_eq!(actual, imageops::crop_imm(&image, 40, 40, 24, 8).to_image());
    }
}
