//! This crate's kernels as candle ops with gradients. Tensors are channels last.
//!
//! candle's own convolutions are several times slower, its upsampling overwrites its input's
//! gradient, and its max-pooling scales the gradient wrongly.

use candle_core::{Result, Tensor};

use super::custom_op::{get_shape, record_op, with_values};
use detector::kernels::batch_norm::{BatchNorm, Moments};
use detector::kernels::broadcast_reduce::{BroadcastShapes, ReduceAxes, Reduction};
use detector::kernels::resample::{self, MaxPool};
use detector::kernels::{Activation, Epilogue, Filter, Shape, channels};

fn allocate_and_fill(shape: Shape, fill: impl FnOnce(&mut [f32])) -> Vec<f32> {
    let mut values = vec![0.0; shape.len()];
    fill(&mut values);
    values
}

/// A convolution for one input shape.
#[derive(Clone, Copy)]
struct Convolution {
    filter: Filter,
    input: Shape,
    /// False for the input image, which needs no gradient.
    requires_gradient: bool,
}

impl Convolution {
    fn new(filter: Filter, x: &Tensor) -> Result<Self> {
        Ok(Self { filter, input: get_shape(x)?, requires_gradient: x.track_op() })
    }

    fn output(self) -> Shape {
        self.filter.compute_output_shape(self.input)
    }

    fn forward(self, x: &[f32], w: &[f32]) -> Vec<f32> {
        allocate_and_fill(self.output(), |y| {
            self.filter.pack(w).forward(x, self.input, Epilogue::default(), y)
        })
    }

    fn compute_gradients(self, x: &[f32], w: &[f32], dy: &[f32]) -> [Vec<f32>; 2] {
        let dx =
            self.requires_gradient.then(|| self.filter.compute_input_gradient(dy, self.input, w));
        [dx.unwrap_or_default(), self.filter.compute_weight_gradient(x, self.input, dy)]
    }
}

pub fn conv(x: &Tensor, weights: &Tensor, filter: Filter) -> Result<Tensor> {
    let op = Convolution::new(filter, x)?;
    let y = with_values([x, weights], |[x, w]| op.forward(x, w))?;
    record_op([x, weights], y, op.output(), move |[x, w], _, dy| op.compute_gradients(x, w, dy))
}

/// Batch normalisation, and the activation that follows it.
pub struct BatchNormOp<'a> {
    pub scale: &'a Tensor,
    pub shift: &'a Tensor,
    pub activation: Activation,
    /// Statistics to use instead of the batch's. Gradients are invalid when this is set.
    pub running: Option<Moments>,
}

impl BatchNormOp<'_> {
    fn build_norm(&self, x: &[f32]) -> Result<(BatchNorm, Moments)> {
        let moments =
            self.running.clone().unwrap_or_else(|| Moments::compute(x, self.scale.elem_count()));
        let norm = with_values([self.scale, self.shift], |[scale, shift]| {
            BatchNorm::new(moments.clone(), scale, shift, self.activation)
        })?;
        Ok((norm, moments))
    }

    /// Also returns the statistics that it used.
    pub fn apply(&self, x: &Tensor) -> Result<(Tensor, Moments)> {
        let (norm, moments) = with_values([x], |[x]| self.build_norm(x))??;
        let y = with_values([x], |[x]| norm.forward(x))?;
        let y = record_op([x, self.scale, self.shift], y, get_shape(x)?, move |[x, ..], _, dy| {
            norm.backward(x, dy)
        })?;
        Ok((y, moments))
    }

    /// Convolves, then normalises, as a single op, so that candle accumulates no gradient for the
    /// intermediate map.
    pub fn apply_after_conv(
        &self,
        filter: Filter,
        x: &Tensor,
        weights: &Tensor,
    ) -> Result<(Tensor, Moments)> {
        let op = Convolution::new(filter, x)?;
        let filtered = with_values([x, weights], |[x, w]| op.forward(x, w))?;
        let (norm, moments) = self.build_norm(&filtered)?;
        let y = norm.forward(&filtered);
        let affine = Tensor::cat(&[self.scale, self.shift], 0)?;
        let y = record_op([x, weights, &affine], y, op.output(), move |[x, w, _], _, dy| {
            let [d_filtered, d_scale, d_shift] = norm.backward(&filtered, dy);
            let [dx, dw] = op.compute_gradients(x, w, &d_filtered);
            [dx, dw, [d_scale, d_shift].concat()]
        })?;
        Ok((y, moments))
    }
}

/// The activation of `a`, or of its sum with `b`.
pub fn sum(activation: Activation, a: &Tensor, b: Option<&Tensor>) -> Result<Tensor> {
    let shape = get_shape(a)?;
    let Some(b) = b else {
        let y = with_values([a], |[a]| {
            allocate_and_fill(shape, |y| activation.apply_to_sum(a, None, y))
        })?;
        return record_op([a], y, shape, move |[a], _, dy| {
            [activation.compute_sum_gradient(a, None, dy)]
        });
    };
    let y = with_values([a, b], |[a, b]| {
        allocate_and_fill(shape, |y| activation.apply_to_sum(a, Some(b), y))
    })?;
    record_op([a, b], y, shape, move |[a, b], _, dy| {
        let gradient = activation.compute_sum_gradient(a, Some(b), dy);
        [gradient.clone(), gradient]
    })
}

pub fn max_pool(x: &Tensor, pool: MaxPool) -> Result<Tensor> {
    let shape = get_shape(x)?;
    let output = shape.strided(pool.stride);
    let y = with_values([x], |[x]| allocate_and_fill(output, |y| pool.forward(x, shape, y)))?;
    record_op([x], y, output, move |[x], y, dy| [pool.compute_gradient(x, shape, y, dy)])
}

pub fn upsample(x: &Tensor) -> Result<Tensor> {
    let shape = get_shape(x)?;
    let output = shape.doubled();
    let y = with_values([x], |[x]| allocate_and_fill(output, |y| resample::upsample(x, shape, y)))?;
    record_op([x], y, output, move |_, _, dy| [resample::compute_upsample_gradient(dy, shape)])
}

/// Concatenates the channels of `parts` recursively in halves, since a custom op takes at most
/// three inputs.
pub fn concat(parts: &[Tensor]) -> Result<Tensor> {
    if let [only] = parts {
        return Ok(only.clone());
    }
    let (first, second) = parts.split_at(parts.len() / 2);
    let first = concat(first)?;
    let second = concat(second)?;
    let shape = get_shape(&second)?;
    let first_channels = get_shape(&first)?.channels;
    let total_channels = first_channels + shape.channels;
    let output = Shape { channels: total_channels, ..shape };
    let y = with_values([&first, &second], |[first, second]| {
        allocate_and_fill(output, |y| {
            channels::write_range(first, 1.0, 0..first_channels, total_channels, y);
            channels::write_range(second, 1.0, first_channels..total_channels, total_channels, y);
        })
    })?;
    record_op([&first, &second], y, output, move |_, _, dy| {
        [0..first_channels, first_channels..total_channels]
            .map(|span| channels::copy_range(dy, total_channels, span))
    })
}

pub fn reduce(x: &Tensor, reduction: Reduction, span: ReduceAxes) -> Result<Tensor> {
    let large = get_shape(x)?;
    let pair = BroadcastShapes { large, small: span.compute_output_shape(large) };
    let y =
        with_values([x], |[x]| allocate_and_fill(pair.small, |y| pair.reduce(reduction, x, y)))?;
    record_op([x], y, pair.small, move |[x], y, dy| {
        [pair.compute_reduction_gradient(reduction, x, y, dy)]
    })
}

pub fn scale(x: &Tensor, factors: &Tensor) -> Result<Tensor> {
    let pair = BroadcastShapes { large: get_shape(x)?, small: get_shape(factors)? };
    let y = with_values([x, factors], |[x, factors]| {
        allocate_and_fill(pair.large, |y| pair.scale(x, factors, y))
    })?;
    record_op([x, factors], y, pair.large, move |[x, factors], _, dy| {
        pair.compute_scale_gradients(x, factors, dy)
    })
}

pub fn apply_channel_filter(x: &Tensor, taps: &Tensor) -> Result<Tensor> {
    let shape = get_shape(x)?;
    let y = with_values([x, taps], |[x, taps]| {
        allocate_and_fill(shape, |y| channels::conv1d(x, shape.channels, taps, y))
    })?;
    record_op([x, taps], y, shape, move |[x, taps], _, dy| {
        channels::compute_conv1d_gradients(x, shape.channels, taps, dy)
    })
}

#[cfg(test)]
mod tests;
