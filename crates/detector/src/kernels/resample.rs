//! Max-pooling and upsampling.

use rayon::prelude::*;

use super::{Shape, add_to, border, for_each_aligned_chunk, vectorize};

/// Max pooling over a square window, with the same padding as a [`Filter`](super::Filter).
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct MaxPool {
    pub size: usize,
    pub stride: usize,
}

impl MaxPool {
    /// The offsets, within one input image, of the pixels in the window of output `pixel`.
    fn iter_window(self, shape: Shape, pixel: usize) -> impl Iterator<Item = usize> {
        let Self { size, stride } = self;
        let width = shape.strided(self.stride).width;
        let window_range = move |index: usize, end: usize| {
            (index * stride).saturating_sub(border(size))
                ..end.min(index * stride + size - border(size))
        };
        let columns = window_range(pixel % width, shape.width);
        window_range(pixel / width, shape.height)
            .flat_map(move |y| columns.clone().map(move |x| (y * shape.width + x) * shape.channels))
    }

    pub fn forward(self, x: &[f32], shape: Shape, y: &mut [f32]) {
        let output = shape.strided(self.stride);
        for_each_aligned_chunk(y, output.row_len(), |offset, y| {
            let pixels = output.height * output.width;
            vectorize(
                #[inline(always)]
                || {
                    y.fill(f32::NEG_INFINITY);
                    for (index, y) in
                        (offset / shape.channels..).zip(y.chunks_exact_mut(shape.channels))
                    {
                        let x = &x[index / pixels * shape.image_len()..];
                        for start in self.iter_window(shape, index % pixels) {
                            y.iter_mut()
                                .zip(&x[start..])
                                .for_each(|(y, x)| *y = if *x > *y { *x } else { *y });
                        }
                    }
                },
            );
        });
    }

    /// Routes each output's gradient to the first maximal input of its window.
    pub fn compute_gradient(self, x: &[f32], shape: Shape, y: &[f32], dy: &[f32]) -> Vec<f32> {
        let len = shape.image_len();
        let channels = shape.channels;
        let output_len = shape.strided(self.stride).image_len();
        let outputs = y.par_chunks(output_len).zip(dy.par_chunks(output_len));
        let mut dx = vec![0.0; x.len()];
        dx.par_chunks_mut(len).zip(x.par_chunks(len)).zip(outputs).for_each(
            |((dx, x), (y, dy))| {
                let mut unclaimed = dy.to_vec();
                vectorize(
                    #[inline(always)]
                    || {
                        let outputs =
                            unclaimed.chunks_exact_mut(channels).zip(y.chunks_exact(channels));
                        for (pixel, (unclaimed, y)) in outputs.enumerate() {
                            for start in self.iter_window(shape, pixel) {
                                let inputs = dx[start..].iter_mut().zip(&x[start..]);
                                for ((dx, x), (unclaimed, y)) in
                                    inputs.zip(unclaimed.iter_mut().zip(y))
                                {
                                    let claimed = *unclaimed * f32::from(x == y);
                                    *dx += claimed;
                                    *unclaimed -= claimed;
                                }
                            }
                        }
                    },
                );
            },
        );
        dx
    }
}

/// Nearest-neighbour upsampling of `x` by 2.
pub fn upsample(x: &[f32], shape: Shape, y: &mut [f32]) {
    let row_len = shape.row_len();
    let channels = shape.channels;
    for_each_aligned_chunk(y, 4 * row_len, |offset, y| {
        for (y, x) in y.chunks_exact_mut(4 * row_len).zip(x[offset / 4..].chunks(row_len)) {
            let (upper, lower) = y.split_at_mut(2 * row_len);
            for (index, y) in upper.chunks_exact_mut(channels).enumerate() {
                y.copy_from_slice(&x[index / 2 * channels..][..channels]);
            }
            lower.copy_from_slice(upper);
        }
    });
}

/// `shape` is the input's.
pub fn compute_upsample_gradient(dy: &[f32], shape: Shape) -> Vec<f32> {
    let row_len = shape.row_len();
    let channels = shape.channels;
    let mut dx = vec![0.0; shape.len()];
    dx.par_chunks_mut(row_len).zip(dy.par_chunks(4 * row_len)).for_each(|(dx, dy)| {
        vectorize(
            #[inline(always)]
            || {
                for row in dy.chunks_exact(2 * row_len) {
                    for (index, dy) in row.chunks_exact(channels).enumerate() {
                        add_to(&mut dx[index / 2 * channels..], dy);
                    }
                }
            },
        );
    });
    dx
}
