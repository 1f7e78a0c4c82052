//! CPU kernels for training and inference, on plain slices in NHWC layout.
//!
//! Each kernel is written once; `pulp` selects AVX-512, AVX2 or NEON at run time. Reductions are
//! partitioned by shape alone, so results do not depend on the thread count.

mod activation;
pub mod aligned;
pub mod batch_norm;
pub mod bf16;
pub mod broadcast_reduce;
pub mod channels;
mod conv2d;
mod depthwise;
mod gemm;
mod lanes;
mod packing;
mod padding;
pub mod preprocess;
pub mod resample;
pub mod spin_pool;
pub mod triangle_filter;

use std::ops::Range;

use rayon::prelude::*;

pub use self::activation::Activation;
use self::packing::PackedMatrix;

/// The shape of a batch of feature maps, outermost first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub batch: usize,
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

impl Shape {
    pub fn row_len(&self) -> usize {
        self.width * self.channels
    }

    pub fn image_len(&self) -> usize {
        self.height * self.row_len()
    }

    #[expect(clippy::len_without_is_empty, reason = "a shape is not a collection")]
    pub fn len(&self) -> usize {
        self.batch * self.image_len()
    }

    pub fn pixels(&self) -> usize {
        self.batch * self.height * self.width
    }

    pub fn doubled(self) -> Self {
        Self { height: 2 * self.height, width: 2 * self.width, ..self }
    }

    pub fn dims(&self) -> (usize, usize, usize, usize) {
        (self.batch, self.height, self.width, self.channels)
    }

    /// The number of threads per image.
    fn threads_per_image(&self) -> usize {
        spin_pool::thread_count().div_ceil(self.batch)
    }

    /// The shape after subsampling rows and columns by `stride`.
    pub fn strided(self, stride: usize) -> Self {
        Self { height: self.height.div_ceil(stride), width: self.width.div_ceil(stride), ..self }
    }
}

/// The padding that a window of `size` needs before the first row and column.
pub fn border(size: usize) -> usize {
    (size - 1) / 2
}

/// A square convolution with "same" padding: only its stride reduces the output size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Filter {
    pub size: usize,
    pub stride: usize,
    pub outputs: usize,
    /// Each channel is convolved independently.
    pub depthwise: bool,
}

impl Filter {
    pub fn compute_output_shape(&self, input: Shape) -> Shape {
        Shape { channels: self.outputs, ..input.strided(self.stride) }
    }

    /// The weights' dimensions: rows, columns, input channels per output, output channels.
    pub fn get_weight_dims(&self, inputs: usize) -> [usize; 4] {
        [self.size, self.size, if self.depthwise { 1 } else { inputs }, self.outputs]
    }

    /// `weights` have the dimensions of [`Self::get_weight_dims`].
    pub fn pack(self, weights: &[f32]) -> PackedFilter {
        if self.depthwise {
            PackedFilter::Depthwise(self, weights.to_vec())
        } else {
            PackedFilter::Conv2d(self, PackedMatrix::new(weights, self.outputs))
        }
    }

    /// As [`Self::pack`], in bf16. `None` if the CPU or the filter does not support it.
    pub fn pack_bf16(self, weights: &[f32], inputs: usize) -> Option<PackedFilter> {
        let is_supported = !self.depthwise && inputs.is_multiple_of(2);
        Some(PackedFilter::Conv2d(
            self,
            is_supported.then(|| PackedMatrix::new_bf16(weights, self.outputs))??,
        ))
    }

    pub fn compute_input_gradient(&self, dy: &[f32], shape: Shape, weights: &[f32]) -> Vec<f32> {
        let kernel = if self.depthwise {
            depthwise::compute_input_gradient
        } else {
            conv2d::compute_input_gradient
        };
        kernel(*self, dy, shape, weights)
    }

    pub fn compute_weight_gradient(&self, x: &[f32], shape: Shape, dy: &[f32]) -> Vec<f32> {
        let kernel = if self.depthwise {
            depthwise::compute_weight_gradient
        } else {
            conv2d::compute_weight_gradient
        };
        kernel(*self, x, shape, dy)
    }
}

/// A filter with its weights packed for its kernel.
pub enum PackedFilter {
    Conv2d(Filter, PackedMatrix),
    Depthwise(Filter, Vec<f32>),
}

impl PackedFilter {
    pub fn forward(&self, x: &[f32], shape: Shape, epilogue: Epilogue, y: &mut [f32]) {
        match self {
            Self::Conv2d(filter, weights) => {
                conv2d::forward(*filter, x, shape, weights, epilogue, y)
            }
            Self::Depthwise(filter, weights) => {
                depthwise::forward(*filter, x, shape, weights, epilogue, y)
            }
        }
    }
}

/// The operations fused into a convolution, in order of application.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    pub bias: Option<&'a [f32]>,
    pub activation: Activation,
    pub residual: Option<&'a [f32]>,
}

impl Epilogue<'_> {
    /// Whether the activation is ReLU, which the kernel applies as it stores each accumulator.
    fn is_relu(&self) -> bool {
        self.activation == Activation::Relu
    }

    /// Applies any other activation, and the residual, to `part`, which starts at `offset` in the
    /// output.
    fn finish(&self, part: &mut [f32], offset: usize) {
        vectorize(
            #[inline(always)]
            || {
                if !self.is_relu() {
                    self.activation.apply(part);
                }
                if let Some(residual) = self.residual {
                    add_to(part, &residual[offset..]);
                }
            },
        );
    }
}

/// Runs `loops`, which must be inlined, compiled for this CPU's widest SIMD instruction set.
#[inline(always)]
fn vectorize<R>(loops: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(loops)
}

#[inline(always)]
fn add_to(sum: &mut [f32], part: &[f32]) {
    sum.iter_mut().zip(part).for_each(|(sum, part)| *sum += part);
}

/// Sums the threads' partial results in a fixed order, so that rounding is deterministic.
fn sum_in_order(parts: Vec<Vec<f32>>) -> Vec<f32> {
    let sum = parts.into_iter().reduce(|mut sum, part| {
        add_to(&mut sum, &part);
        sum
    });
    sum.unwrap_or_default()
}

/// The number of values in one chunk of work. With its input and weights, it fits a core's L2
/// cache.
const CHUNK_VALUES: usize = 32 * 1024;

/// The chunk length closest to `ideal` that splits `total` into a multiple of `partitions` chunks.
fn compute_chunk_len(total: usize, ideal: usize, partitions: usize) -> usize {
    total.div_ceil(total.div_ceil(ideal.max(1)).next_multiple_of(partitions)).max(1)
}

/// A trait object, so that rayon's machinery is compiled once and not once per kernel.
type BandCallback<'a> = &'a (dyn Fn(usize, Range<usize>, &mut [f32]) + Sync);

/// Calls `callback(image index, row range, values)` in parallel for each band of `rows` rows of
/// `map`.
fn for_each_band(map: &mut [f32], shape: Shape, rows: usize, callback: BandCallback) {
    let bands = |(image, map): (usize, &mut [f32])| {
        spin_pool::for_each_chunk(map, rows * shape.row_len(), |index, band| {
            callback(image, index * rows..index * rows + band.len() / shape.row_len(), band);
        });
    };
    match shape.batch {
        1 => bands((0, map)),
        _ => map.par_chunks_mut(shape.image_len()).enumerate().for_each(bands),
    }
}

/// Calls `callback(offset, values)` in parallel for chunks of `map` whose lengths are multiples of
/// `unit`.
fn for_each_aligned_chunk(
    map: &mut [f32],
    unit: usize,
    callback: impl Fn(usize, &mut [f32]) + Sync,
) {
    let len =
        unit * compute_chunk_len(map.len() / unit, CHUNK_VALUES / unit, spin_pool::thread_count());
    spin_pool::for_each_chunk(map, len, |index, chunk| callback(index * len, chunk));
}
