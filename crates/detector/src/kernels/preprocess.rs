//! Resizes and normalises an image in one pass, from RGB bytes to a network's input.

use std::array::from_fn;

use super::padding::with_scratch;
use super::triangle_filter::{ResampleFilter, filter_columns};
use super::{Shape, for_each_aligned_chunk, vectorize};

/// The per-channel mean and standard deviation with which the backbone was pretrained.
pub const MEAN: [f32; 3] = [123.675, 116.28, 103.53];
pub const DEVIATION: [f32; 3] = [58.395, 57.12, 57.375];

/// Resizes images of one size into the top left of a network input, and pads with the mean colour.
#[derive(Clone, Debug, Default)]
pub struct Preprocessor {
    /// The width and height of the image, then of its resized copy.
    pub sizes: [(u32, u32); 2],
    pub horizontal: ResampleFilter,
    pub vertical: ResampleFilter,
}

impl Preprocessor {
    pub fn new(sizes @ [from, to]: [(u32, u32); 2]) -> Self {
        let taps =
            |from: u32, to: u32| ResampleFilter::new(from as usize, 0.0..from.into(), to as usize);
        Self { sizes, horizontal: taps(from.0, to.0), vertical: taps(from.1, to.1) }
    }

    pub fn apply(&self, rgb: &[u8], shape: Shape, input: &mut [f32]) {
        let row_len = 3 * self.sizes[0].0 as usize;
        let scaled_len = 3 * self.horizontal.first_inputs.len();
        for_each_aligned_chunk(input, shape.row_len(), |offset, rows| {
            let mut vertical = self.vertical.iter_outputs().skip(offset / shape.row_len());
            // Each pixel is loaded and stored as a 4-lane vector, so both rows need one extra
            // value.
            with_scratch(row_len + scaled_len + 2, |scratch| {
                let (row_buffer, scaled) = scratch.split_at_mut(row_len + 1);
                for to in rows.chunks_exact_mut(shape.row_len()) {
                    let Some((first, weights)) = vertical.next() else {
                        to.fill(0.0);
                        continue;
                    };
                    vectorize(
                        #[inline(always)]
                        || {
                            let source = &rgb[first * row_len..];
                            filter_columns(source, row_len, weights, &mut row_buffer[..row_len]);
                            self.horizontal.filter_row(row_buffer, scaled, normalize_pixel);
                        },
                    );
                    to[..scaled_len].copy_from_slice(&scaled[..scaled_len]);
                    to[scaled_len..].fill(0.0);
                }
            });
        });
    }
}

/// The fourth lane is padding.
#[inline(always)]
fn normalize_pixel(pixel: [f32; 4]) -> [f32; 4] {
    let [mean, factor] = [MEAN, DEVIATION.map(f32::recip)].map(|[r, g, b]| [r, g, b, 1.0]);
    from_fn(|index| (pixel[index] - mean[index]) * factor[index])
}

#[cfg(test)]
mod tests {
    use image::RgbImage;

    use super::*;
    use crate::architecture::compute_input_shape;
    use crate::image_io::RgbView;

    #[test]
    fn input_matches_the_training_resizer_and_is_padded_with_the_mean() {
        for sizes @ [from, to] in [
            [(1280, 720), (448, 252)],
            [(50, 31), (96, 60)],
            [(40, 40), (40, 40)],
            [(1, 3), (9, 2)],
        ] {
            let image =
                RgbImage::from_fn(from.0, from.1, |x, y| [x, x * y, 7 * y].map(|v| v as u8).into());
            let shape = compute_input_shape(to.0, to.1);
            let expected = RgbView::from(&image).resized(to);
            let mut input = vec![f32::NAN; shape.len()];
            Preprocessor::new(sizes).apply(&image, shape, &mut input);
            for (index, value) in input.into_iter().enumerate() {
                let x = index / 3 % shape.width;
                let y = index / shape.row_len();
                let channel = index % 3;
                let pixel = expected.get_pixel_checked(x as u32, y as u32);
                let expected = pixel.map_or(MEAN[channel], |pixel| pixel[channel].into());
                let intensity = value * DEVIATION[channel] + MEAN[channel];
                assert!(
                    (intensity - expected).abs() <= 1.01,
                    "{sizes:?} at {x}, {y}: {intensity}, not {expected}"
                );
            }
        }
    }
}
