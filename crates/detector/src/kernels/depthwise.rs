//! Depthwise convolution, vectorised across channels.
//!
//! One SIMD vector of channels at a time is gathered into a small zero-padded plane, where its
//! pixels are contiguous and stay in the L1 cache for all taps.
#![allow(unsafe_code)]

use std::ops::Range;

use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use super::lanes::Lanes;
use super::padding::with_scratch;
use super::{
    CHUNK_VALUES, Epilogue, Filter, Shape, border, compute_chunk_len, for_each_band, sum_in_order,
};

/// The number of outputs along a row that are accumulated at once, one register each.
const TILE: usize = 7;
/// The widest SIMD vector of any supported CPU, in floats.
const MAX_LANES: usize = 16;

/// A batch of filter inputs, to be dilated with `dilation - 1` zeros between pixels.
#[derive(Clone, Copy)]
struct DilatedInput<'a> {
    values: &'a [f32],
    shape: Shape,
    dilation: usize,
}

impl DilatedInput<'_> {
    /// `rows` and `width` are the output's.
    fn run(&self, filter: Filter, image: usize, rows: Range<usize>, width: usize, job: BandJob) {
        let Filter { size, stride, outputs, .. } = filter;
        assert_eq!(self.shape.channels, outputs);
        let values = &self.values[image * self.shape.image_len()..][..self.shape.image_len()];
        let band = Band {
            source: Self { values, ..*self },
            filter,
            first_row: rows.start,
            rows: rows.len(),
            width,
            plane_width: width.next_multiple_of(TILE) * stride + size,
        };
        with_scratch(band.plane_len() * MAX_LANES, |plane| {
            Arch::new().dispatch(BandPass { band, job, plane });
        });
    }
}

/// A range of rows of one image's output.
#[derive(Clone, Copy)]
struct Band<'a> {
    source: DilatedInput<'a>,
    filter: Filter,
    first_row: usize,
    rows: usize,
    width: usize,
    /// Padded to a whole number of tiles.
    plane_width: usize,
}

enum BandJob<'a> {
    Convolve { weights: &'a [f32], epilogue: Epilogue<'a>, y: &'a mut [f32] },
    WeightGradient { dy: &'a [f32], dw: &'a mut [f32] },
}

struct BandPass<'a> {
    band: Band<'a>,
    job: BandJob<'a>,
    plane: &'a mut [f32],
}

impl WithSimd for BandPass<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { band, mut job, plane } = self;
        let plane = &mut S::as_mut_simd_f32s(plane).0[..band.plane_len()];
        plane.fill(simd.splat_f32s(0.0));
        for channel in (0..band.filter.outputs).step_by(S::F32_LANES) {
            let remaining = band.filter.outputs - channel;
            if remaining < S::F32_LANES {
                band.run(Lanes::<S, true>::new(simd, remaining), channel, plane, &mut job)
            } else {
                band.run(Lanes::<S, false>::new(simd, remaining), channel, plane, &mut job)
            }
        }
    }
}

impl Band<'_> {
    fn plane_len(&self) -> usize {
        ((self.rows - 1) * self.filter.stride + self.filter.size) * self.plane_width
    }

    /// Runs `job` for the channels that `lanes` cover from `channel`, all of which must exist.
    #[inline(always)]
    fn run<S: Simd, const PARTIAL: bool>(
        self,
        lanes: Lanes<S, PARTIAL>,
        channel: usize,
        plane: &mut [S::f32s],
        job: &mut BandJob,
    ) {
        self.gather_plane(lanes, channel, plane);
        let block = ChannelBlock { band: self, lanes, channel, plane };
        match (job, self.filter.size, self.filter.stride) {
            (BandJob::Convolve { weights, epilogue, y }, 3, 1) => {
                block.convolve::<3, 1>(weights, epilogue, y)
            }
            (BandJob::Convolve { weights, epilogue, y }, 3, 2) => {
                block.convolve::<3, 2>(weights, epilogue, y)
            }
            (BandJob::Convolve { weights, epilogue, y }, 5, 1) => {
                block.convolve::<5, 1>(weights, epilogue, y)
            }
            (BandJob::Convolve { weights, epilogue, y }, 5, 2) => {
                block.convolve::<5, 2>(weights, epilogue, y)
            }
            (BandJob::WeightGradient { dy, dw }, 3, _) => {
                block.accumulate_weight_gradient::<3, 3>(dy, dw)
            }
            (BandJob::WeightGradient { dy, dw }, 5, _) => {
                block.accumulate_weight_gradient::<5, 2>(dy, dw)
            }
            _ => unreachable!("no depthwise kernel for {:?}", self.filter),
        }
    }

    /// Copies the input pixels into `plane`. The zero padding is not written, so it stays valid for
    /// the next channels.
    #[inline(always)]
    fn gather_plane<S: Simd, const PARTIAL: bool>(
        self,
        lanes: Lanes<S, PARTIAL>,
        channel: usize,
        plane: &mut [S::f32s],
    ) {
        let DilatedInput { values, shape, dilation } = self.source;
        let border = border(self.filter.size);
        let rows = plane.chunks_exact_mut(self.plane_width);
        for (row, to) in (self.first_row * self.filter.stride..).zip(rows) {
            let y = row.checked_sub(border).filter(|y| y % dilation == 0).map(|y| y / dilation);
            let Some(y) = y.filter(|y| *y < shape.height) else { continue };
            let from = &values[y * shape.row_len()..][..shape.row_len()];
            let to = &mut to[border..=border + (shape.width - 1) * dilation];
            for x in 0..shape.width {
                // SAFETY: the lanes lie within the pixel's channels, and both rows hold that pixel.
                unsafe {
                    *to.get_unchecked_mut(x * dilation) =
                        lanes.load(from, x * shape.channels + channel);
                }
            }
        }
    }
}

/// One vector of a band's channels, with its input gathered.
struct ChannelBlock<'a, S: Simd, const PARTIAL: bool> {
    band: Band<'a>,
    lanes: Lanes<S, PARTIAL>,
    channel: usize,
    plane: &'a [S::f32s],
}

impl<S: Simd, const PARTIAL: bool> ChannelBlock<'_, S, PARTIAL> {
    #[inline(always)]
    fn convolve<const SIZE: usize, const STRIDE: usize>(
        &self,
        weights: &[f32],
        epilogue: &Epilogue,
        out: &mut [f32],
    ) {
        let Self { band: Band { filter, rows, width, plane_width, .. }, lanes, channel, plane } =
            *self;
        let simd = lanes.simd;
        let channels = filter.outputs;
        assert_eq!((weights.len(), out.len()), (SIZE * SIZE * channels, rows * width * channels));
        assert!(epilogue.bias.is_none_or(|bias| bias.len() == channels));
        let zero = simd.splat_f32s(0.0);
        let apply_relu = epilogue.is_relu();
        let mut taps = [[zero; SIZE]; SIZE];
        // SAFETY: the lengths are asserted, the lanes lie within the channels, and the plane is padded
        // for whole tiles and a whole filter.
        unsafe {
            for (index, tap) in taps.as_flattened_mut().iter_mut().enumerate() {
                *tap = lanes.load(weights, index * channels + channel);
            }
            let start =
                if let Some(bias) = epilogue.bias { lanes.load(bias, channel) } else { zero };
            for y in 0..rows {
                for x in (0..width).step_by(TILE) {
                    let mut sums = [start; TILE];
                    for (row, taps) in taps.iter().enumerate() {
                        let from =
                            plane.as_ptr().add((y * STRIDE + row) * plane_width + x * STRIDE);
                        for (step, sum) in sums.iter_mut().enumerate() {
                            for (column, tap) in taps.iter().enumerate() {
                                *sum = simd.mul_add_e_f32s(
                                    *from.add(step * STRIDE + column),
                                    *tap,
                                    *sum,
                                );
                            }
                        }
                    }
                    for (step, sum) in sums.into_iter().enumerate() {
                        if x + step < width {
                            let sum = if apply_relu { simd.max_f32s(sum, zero) } else { sum };
                            lanes.store(out, (y * width + x + step) * channels + channel, sum);
                        }
                    }
                }
            }
        }
    }

    /// Computes the weight gradient, `ROWS_PER_PASS` rows of taps at a time to fit the registers.
    #[inline(always)]
    fn accumulate_weight_gradient<const SIZE: usize, const ROWS_PER_PASS: usize>(
        &self,
        dy: &[f32],
        dw: &mut [f32],
    ) {
        let Self { band: Band { filter, rows, width, plane_width, .. }, lanes, channel, plane } =
            *self;
        let simd = lanes.simd;
        let Filter { stride, outputs: channels, .. } = filter;
        assert_eq!((dw.len(), dy.len()), (SIZE * SIZE * channels, rows * width * channels));
        for first in (0..SIZE).step_by(ROWS_PER_PASS).map(|first| first.min(SIZE - ROWS_PER_PASS)) {
            let mut sums = [[simd.splat_f32s(0.0); SIZE]; ROWS_PER_PASS];
            // SAFETY: the lengths are asserted, the lanes lie within the channels, and the plane is
            // padded for a whole filter at every output.
            unsafe {
                for y in 0..rows {
                    for x in 0..width {
                        let dy = lanes.load(dy, (y * width + x) * channels + channel);
                        for (row, sums) in sums.iter_mut().enumerate() {
                            let from = plane
                                .as_ptr()
                                .add((y * stride + first + row) * plane_width + x * stride);
                            for (column, sum) in sums.iter_mut().enumerate() {
                                *sum = simd.mul_add_e_f32s(*from.add(column), dy, *sum);
                            }
                        }
                    }
                }
                for (tap, sum) in sums.as_flattened().iter().enumerate() {
                    lanes.store(dw, (first * SIZE + tap) * channels + channel, *sum);
                }
            }
        }
    }
}

/// Bands overlap by the filter's padding, so they are twice the size of other kernels' chunks.
fn compute_band_rows(output: Shape, partitions: usize) -> usize {
    compute_chunk_len(output.height, 2 * CHUNK_VALUES / output.row_len(), partitions)
}

fn convolve(
    filter: Filter,
    source: DilatedInput,
    weights: &[f32],
    epilogue: Epilogue,
    y: &mut [f32],
    output: Shape,
) {
    for_each_band(
        y,
        output,
        compute_band_rows(output, output.threads_per_image()),
        &|image, rows, y| {
            let offset = (image * output.height + rows.start) * output.row_len();
            source.run(
                filter,
                image,
                rows,
                output.width,
                BandJob::Convolve { weights, epilogue, y },
            );
            epilogue.finish(y, offset);
        },
    );
}

pub fn forward(
    filter: Filter,
    x: &[f32],
    shape: Shape,
    w: &[f32],
    epilogue: Epilogue,
    y: &mut [f32],
) {
    convolve(
        filter,
        DilatedInput { values: x, shape, dilation: 1 },
        w,
        epilogue,
        y,
        filter.compute_output_shape(shape),
    );
}

/// Convolves `dy`, dilated by the stride, with the flipped weights.
pub fn compute_input_gradient(filter: Filter, dy: &[f32], shape: Shape, w: &[f32]) -> Vec<f32> {
    let flipped: Vec<f32> = w.rchunks(filter.outputs).flatten().copied().collect();
    let source = DilatedInput {
        values: dy,
        shape: filter.compute_output_shape(shape),
        dilation: filter.stride,
    };
    let mut dx = vec![0.0; shape.len()];
    convolve(Filter { stride: 1, ..filter }, source, &flipped, Epilogue::default(), &mut dx, shape);
    dx
}

pub fn compute_weight_gradient(filter: Filter, x: &[f32], shape: Shape, dy: &[f32]) -> Vec<f32> {
    let output = filter.compute_output_shape(shape);
    let source = DilatedInput { values: x, shape, dilation: 1 };
    let rows = compute_band_rows(output, 1);
    let parts = dy.par_chunks(output.image_len()).enumerate().flat_map_iter(|(image, dy)| {
        dy.chunks(rows * output.row_len()).enumerate().map(move |(index, dy)| {
            let rows = index * rows..index * rows + dy.len() / output.row_len();
            let mut dw = vec![0.0; filter.size * filter.size * filter.outputs];
            source.run(
                filter,
                image,
                rows,
                output.width,
                BandJob::WeightGradient { dy, dw: &mut dw },
            );
            dw
        })
    });
    sum_in_order(parts.collect())
}
