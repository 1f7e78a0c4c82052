//! Batch normalisation with a fused activation, for training. Inference folds it into the weights.

use rayon::prelude::*;

use super::{Activation, CHUNK_VALUES, add_to, sum_in_order, vectorize};

/// Added to the variance before the square root; the pretrained backbone's value.
pub const EPSILON: f32 = 1e-5;

/// Splits a feature map into blocks of `len` values: whole pixels and whole SIMD vectors, for any
/// channel count.
#[derive(Clone, Copy)]
struct BlockLayout {
    channels: usize,
    len: usize,
    chunk_len: usize,
}

impl BlockLayout {
    fn new(channels: usize) -> Self {
        let mut len = channels;
        while len < 256 || !len.is_multiple_of(64) {
            len += channels;
        }
        Self { channels, len, chunk_len: CHUNK_VALUES.next_multiple_of(len) }
    }

    /// Tiles per-channel `values` to the length of a block.
    fn repeat(&self, values: &[f32]) -> Vec<f32> {
        values.repeat(self.len / self.channels)
    }

    /// Reduces `chunks`, each holding two blocks of partial sums, to two totals per channel.
    fn sum_per_channel(&self, chunks: Vec<Vec<f32>>) -> [Vec<f32>; 2] {
        let partial_sums = sum_in_order(chunks);
        [0, self.len].map(|start| {
            let mut totals = vec![0.0; self.channels];
            partial_sums[start..][..self.len]
                .chunks(self.channels)
                .for_each(|block| add_to(&mut totals, block));
            totals
        })
    }
}

/// Each channel's mean and variance over a batch.
#[derive(Clone, Debug)]
pub struct Moments {
    pub mean: Vec<f32>,
    pub variance: Vec<f32>,
}

impl Moments {
    pub fn compute(x: &[f32], channels: usize) -> Self {
        let layout = BlockLayout::new(channels);
        // Shift the data by its first pixel, to avoid catastrophic cancellation when the mean is
        // large.
        let origin = layout.repeat(&x[..channels]);
        let chunks = x.par_chunks(layout.chunk_len).map(|x| {
            let mut partial_sums = vec![0.0; 2 * layout.len];
            let (sums, squares) = partial_sums.split_at_mut(layout.len);
            vectorize(
                #[inline(always)]
                || {
                    for block in x.chunks(layout.len) {
                        let offsets = block.iter().zip(&origin).map(|(x, origin)| x - origin);
                        for ((sum, square), offset) in
                            sums.iter_mut().zip(&mut *squares).zip(offsets)
                        {
                            *sum += offset;
                            *square += offset * offset;
                        }
                    }
                },
            );
            partial_sums
        });
        let [sums, squares] = layout.sum_per_channel(chunks.collect());
        let count = (x.len() / channels) as f32;
        let (mean, variance) = (0..channels)
            .map(|c| {
                let offset = sums[c] / count;
                (origin[c] + offset, (squares[c] / count - offset * offset).max(0.0))
            })
            .unzip();
        Self { mean, variance }
    }

    /// The factor and offset that normalise each channel, then apply `scale` and `shift`.
    pub fn compute_affine_coefficients(
        &self,
        scale: &[f32],
        shift: &[f32],
    ) -> (Vec<f32>, Vec<f32>) {
        (0..scale.len())
            .map(|c| {
                let factor = scale[c] * self.compute_inverse_deviation(c);
                (factor, shift[c] - self.mean[c] * factor)
            })
            .unzip()
    }

    fn compute_inverse_deviation(&self, channel: usize) -> f32 {
        (self.variance[channel] + EPSILON).sqrt().recip()
    }
}

/// One batch's normalisation.
pub struct BatchNorm {
    moments: Moments,
    activation: Activation,
    layout: BlockLayout,
    factor: Vec<f32>,
    offset: Vec<f32>,
}

impl BatchNorm {
    pub fn new(moments: Moments, scale: &[f32], shift: &[f32], activation: Activation) -> Self {
        let layout = BlockLayout::new(scale.len());
        let (factor, offset) = moments.compute_affine_coefficients(scale, shift);
        Self {
            moments,
            activation,
            layout,
            factor: layout.repeat(&factor),
            offset: layout.repeat(&offset),
        }
    }

    #[inline(always)]
    fn normalize(&self, x: &[f32], y: &mut [f32]) {
        for ((y, x), (factor, offset)) in
            y.iter_mut().zip(x).zip(self.factor.iter().zip(&self.offset))
        {
            *y = x * factor + offset;
        }
    }

    pub fn forward(&self, x: &[f32]) -> Vec<f32> {
        let BlockLayout { len, chunk_len, .. } = self.layout;
        let mut y = vec![0.0; x.len()];
        y.par_chunks_mut(chunk_len).zip(x.par_chunks(chunk_len)).for_each(|(y, x)| {
            vectorize(
                #[inline(always)]
                || {
                    for (y, x) in y.chunks_mut(len).zip(x.chunks(len)) {
                        self.normalize(x, y);
                        self.activation.apply(y);
                    }
                },
            );
        });
        y
    }

    /// The gradients of the input, the scale and the shift, if the moments were those of `x`.
    pub fn backward(&self, x: &[f32], dy: &[f32]) -> [Vec<f32>; 3] {
        let layout @ BlockLayout { channels, len, chunk_len } = self.layout;
        let mean = layout.repeat(&self.moments.mean);

        // First pass: `dx` holds the gradient before the activation, and its per-channel sums are
        // accumulated.
        let mut dx = vec![0.0; x.len()];
        let inputs = x.par_chunks(chunk_len).zip(dy.par_chunks(chunk_len));
        let chunks = dx.par_chunks_mut(chunk_len).zip(inputs).map(|(dx, (x, dy))| {
            let mut partial_sums = vec![0.0; 2 * len];
            let (sums, products) = partial_sums.split_at_mut(len);
            vectorize(
                #[inline(always)]
                || {
                    for (dx, (x, dy)) in dx.chunks_mut(len).zip(x.chunks(len).zip(dy.chunks(len))) {
                        self.normalize(x, dx);
                        self.activation.backward(dx, dy);
                        add_to(sums, dx);
                        for ((product, dx), (x, mean)) in
                            products.iter_mut().zip(&*dx).zip(x.iter().zip(&mean))
                        {
                            *product += dx * (x - mean);
                        }
                    }
                },
            );
            partial_sums
        });
        let [d_shift, mut d_scale] = layout.sum_per_channel(chunks.collect());

        // Second pass: subtract `slope * x + intercept`, the gradient through the batch's mean and
        // variance.
        let count = (x.len() / channels) as f32;
        let (slope, intercept): (Vec<f32>, Vec<f32>) = (0..channels)
            .map(|c| {
                let inverse = self.moments.compute_inverse_deviation(c);
                d_scale[c] *= inverse;
                let slope = d_scale[c] * inverse / count;
                (slope, d_shift[c] / count - slope * mean[c])
            })
            .unzip();
        let slope = layout.repeat(&slope);
        let intercept = layout.repeat(&intercept);
        dx.par_chunks_mut(chunk_len).zip(x.par_chunks(chunk_len)).for_each(|(dx, x)| {
            vectorize(
                #[inline(always)]
                || {
                    for (dx, x) in dx.chunks_mut(len).zip(x.chunks(len)) {
                        let terms = self.factor.iter().zip(slope.iter().zip(&intercept));
                        for ((dx, x), (factor, (slope, intercept))) in
                            dx.iter_mut().zip(x).zip(terms)
                        {
                            *dx = factor * (*dx - slope * x - intercept);
                        }
                    }
                },
            );
        });
        [dx, d_scale, d_shift]
    }
}
