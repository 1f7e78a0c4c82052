//! Reductions and broadcast multiplication, from which the attention blocks are built.

use rayon::prelude::*;

use super::{Shape, for_each_aligned_chunk, vectorize};

/// The axes that a reduction collapses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum ReduceAxes {
    /// Leaves one pixel for each row.
    Row,
    /// Leaves one pixel for each column.
    Column,
    /// Leaves one pixel.
    #[serde(rename = "Picture")]
    Image,
    /// Leaves one channel.
    Pixel,
}

impl ReduceAxes {
    pub fn compute_output_shape(self, input: Shape) -> Shape {
        match self {
            Self::Row => Shape { width: 1, ..input },
            Self::Column => Shape { height: 1, ..input },
            Self::Image => Shape { height: 1, width: 1, ..input },
            Self::Pixel => Shape { channels: 1, ..input },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Reduction {
    Mean,
    #[serde(rename = "Largest")]
    Max,
}

/// A shape, and one that broadcasts to it: each dimension of `small` equals that of `large`, or is
/// 1.
#[derive(Clone, Copy)]
pub struct BroadcastShapes {
    pub large: Shape,
    pub small: Shape,
}

impl BroadcastShapes {
    /// The offset, within a `small` image, of the pixel that broadcasts to (`y`, `x`).
    #[inline(always)]
    fn get_small_offset(self, y: usize, x: usize) -> usize {
        let Shape { height, width, channels, .. } = self.small;
        (y.min(height - 1) * width + x.min(width - 1)) * channels
    }

    /// Calls `visit` with the offset of each pixel in a `large` image, and of its pixel in the
    /// `small` one.
    #[inline(always)]
    fn for_each_pixel(self, mut visit: impl FnMut(usize, usize)) {
        for y in 0..self.large.height {
            for x in 0..self.large.width {
                visit(
                    (y * self.large.width + x) * self.large.channels,
                    self.get_small_offset(y, x),
                );
            }
        }
    }

    /// Writes `operation(large value, broadcast small value)` to `y`.
    fn broadcast_map(
        self,
        large: &[f32],
        small: &[f32],
        y: &mut [f32],
        operation: impl Fn(f32, f32) -> f32 + Sync,
    ) {
        let Shape { height, width, channels, .. } = self.large;
        for_each_aligned_chunk(y, self.large.row_len(), |offset, y| {
            vectorize(
                #[inline(always)]
                || {
                    let rows = y
                        .chunks_exact_mut(width * channels)
                        .zip(large[offset..].chunks(width * channels));
                    for (row, (y, large)) in (offset / (width * channels)..).zip(rows) {
                        let small = &small[row / height * self.small.image_len()..];
                        for (x, (y, large)) in
                            y.chunks_exact_mut(channels).zip(large.chunks(channels)).enumerate()
                        {
                            let pixel = y.iter_mut().zip(large);
                            let small = &small[self.get_small_offset(row % height, x)..];
                            if self.small.channels == 1 {
                                pixel.for_each(|(y, x)| *y = operation(*x, small[0]));
                            } else {
                                pixel.zip(small).for_each(|((y, x), s)| *y = operation(*x, *s));
                            }
                        }
                    }
                },
            );
        });
    }

    /// Folds each pair of values of `a` and `b` into the element of `small` that broadcasts to it.
    fn fold_into(
        self,
        [a, b]: [&[f32]; 2],
        small: &mut [f32],
        fold: impl Fn(f32, f32, f32) -> f32 + Sync,
    ) {
        let len = self.large.image_len();
        let channels = self.large.channels;
        let inputs = a.par_chunks(len).zip(b.par_chunks(len));
        small.par_chunks_mut(self.small.image_len()).zip(inputs).for_each(|(small, (a, b))| {
            vectorize(
                #[inline(always)]
                || {
                    self.for_each_pixel(
                        #[inline(always)]
                        |large_offset, small_index| {
                            let pixel =
                                a[large_offset..][..channels].iter().zip(&b[large_offset..]);
                            if self.small.channels == 1 {
                                small[small_index] =
                                    pixel.fold(small[small_index], |s, (a, b)| fold(s, *a, *b));
                            } else {
                                pixel
                                    .zip(&mut small[small_index..])
                                    .for_each(|((a, b), s)| *s = fold(*s, *a, *b));
                            }
                        },
                    );
                },
            );
        });
    }

    fn size_ratio(self) -> f32 {
        self.small.len() as f32 / self.large.len() as f32
    }

    pub fn reduce(self, reduction: Reduction, x: &[f32], y: &mut [f32]) {
        match reduction {
            Reduction::Mean => {
                y.fill(0.0);
                self.fold_into([x, x], y, |sum, x, _| sum + x);
                y.iter_mut().for_each(|sum| *sum *= self.size_ratio());
            }
            Reduction::Max => {
                y.fill(f32::NEG_INFINITY);
                self.fold_into([x, x], y, |max, x, _| max.max(x));
            }
        }
    }

    pub fn compute_reduction_gradient(
        self,
        reduction: Reduction,
        x: &[f32],
        y: &[f32],
        dy: &[f32],
    ) -> Vec<f32> {
        let mut dx = vec![0.0; x.len()];
        let size_ratio = self.size_ratio();
        match reduction {
            Reduction::Mean => self.broadcast_map(x, dy, &mut dx, |_, dy| dy * size_ratio),
            Reduction::Max => {
                let mut is_max = vec![0.0; x.len()];
                self.broadcast_map(x, y, &mut is_max, |x, y| f32::from(x == y));
                self.scale(&is_max, dy, &mut dx);
            }
        }
        dx
    }

    /// Multiplies `x` by the broadcast `factors`.
    pub fn scale(self, x: &[f32], factors: &[f32], y: &mut [f32]) {
        self.broadcast_map(x, factors, y, |x, factor| x * factor);
    }

    /// The gradients of the input and of the factors.
    pub fn compute_scale_gradients(self, x: &[f32], factors: &[f32], dy: &[f32]) -> [Vec<f32>; 2] {
        let mut dx = vec![0.0; x.len()];
        let mut d_factors = vec![0.0; factors.len()];
        self.scale(dy, factors, &mut dx);
        self.fold_into([x, dy], &mut d_factors, |sum, x, dy| sum + x * dy);
        [dx, d_factors]
    }
}
