//! 2D convolution over all input channels, and its gradients, each as an implicit GEMM.

use std::ops::Range;

use rayon::prelude::*;

use super::gemm::{AccumulatorInit, Gemm, LoopAxis};
use super::packing::PackedMatrix;
use super::padding::PaddedMap;
use super::{
    CHUNK_VALUES, Epilogue, Filter, Shape, bf16, border, compute_chunk_len, for_each_band,
    sum_in_order,
};

/// Each partition of a weight gradient produces a full weight tensor to sum, so there are few.
const GRADIENT_PARTITIONS: usize = 2;

/// A convolution of one input shape, split into bands of output rows.
struct ConvPlan {
    filter: Filter,
    input: Shape,
    output: Shape,
    band_rows: usize,
}

impl ConvPlan {
    /// The number of bands is a multiple of `partitions`.
    fn new(filter: Filter, mut input: Shape, partitions: usize) -> Self {
        // A 1×1 filter reads no neighbours, so the batch is treated as one column of pixels.
        if filter.size == 1 && filter.stride == 1 {
            input = Shape { batch: 1, height: input.pixels(), width: 1, ..input };
        }
        let output = filter.compute_output_shape(input);
        let longest_row = output.row_len().max(input.row_len() * filter.stride / 2);
        let band_rows = compute_chunk_len(output.height, CHUNK_VALUES / longest_row, partitions);
        Self { filter, input, output, band_rows }
    }

    /// The GEMM's row axes and reduction axes for `outputs` and `taps` (each vertical, then
    /// horizontal), in an input with rows of `row_len` values.
    fn compute_axes(
        &self,
        row_len: usize,
        outputs: [usize; 2],
        taps: [usize; 2],
    ) -> [[LoopAxis; 2]; 2] {
        let Filter { size, stride, .. } = self.filter;
        let channels = self.input.channels;
        [
            [
                LoopAxis { count: outputs[0], left: stride * row_len, rows: self.output.width },
                LoopAxis { count: outputs[1], left: stride * channels, rows: 1 },
            ],
            [
                LoopAxis { count: taps[0], left: row_len, rows: size * channels },
                LoopAxis { count: taps[1] * channels, left: 1, rows: 1 },
            ],
        ]
    }

    /// Splits `outputs`, along an input axis of length `side`, into segments with the same
    /// in-bounds taps.
    fn split_segments(
        &self,
        mut outputs: Range<usize>,
        side: usize,
    ) -> impl Iterator<Item = Segment> {
        let Filter { size, stride, .. } = self.filter;
        let border = border(self.filter.size);
        std::iter::from_fn(move || {
            let first = outputs.next()?;
            let taps =
                border.saturating_sub(first * stride)..size.min(side + border - first * stride);
            if taps.len() == size {
                outputs.start = outputs.end.min((side + border - size) / stride + 1);
            }
            let input = first * stride + taps.start - border;
            Some(Segment { outputs: first..outputs.start, taps, input })
        })
    }

    /// The input rows that the output rows `band` read.
    fn find_input_rows(&self, band: &Range<usize>) -> Range<usize> {
        let Filter { size, stride, .. } = self.filter;
        let border = border(self.filter.size);
        let end = self.input.height.min((band.end - 1) * stride + size - border);
        (band.start * stride).saturating_sub(border)..end
    }

    /// Computes the output rows `band` into `y` from their input rows `x`. Each border segment is a
    /// separate GEMM with fewer taps, so no padding is needed.
    fn multiply_band(
        &self,
        x: &[f32],
        right: &PackedMatrix,
        epilogue: Epilogue,
        band: &Range<usize>,
        y: &mut [f32],
    ) {
        let Self { filter, input, output, .. } = self;
        let top = self.find_input_rows(band).start;
        let init = epilogue.bias.map_or(AccumulatorInit::Zero, AccumulatorInit::Bias);
        let apply_relu = epilogue.is_relu();
        for down in self.split_segments(band.clone(), input.height) {
            for across in self.split_segments(0..output.width, input.width) {
                let outputs = [down.outputs.len(), across.outputs.len()];
                let [rows, terms] = self.compute_axes(
                    input.row_len(),
                    outputs,
                    [down.taps.len(), across.taps.len()],
                );
                let from = (down.input - top) * input.width + across.input;
                let to = (down.outputs.start - band.start) * output.width + across.outputs.start;
                let left = &x[from * input.channels..];
                let result = &mut y[to * output.channels..];
                let first_term =
                    (down.taps.start * filter.size + across.taps.start) * input.channels;
                Gemm { left, right, first_term, result, rows, terms, init, apply_relu }.run();
            }
        }
    }
}

struct Segment {
    outputs: Range<usize>,
    taps: Range<usize>,
    /// The input index of the first output's first tap.
    input: usize,
}

pub fn forward(
    filter: Filter,
    x: &[f32],
    shape: Shape,
    right: &PackedMatrix,
    epilogue: Epilogue,
    y: &mut [f32],
) {
    let values_per_element = 1 + usize::from(right.is_bf16());
    let packed_shape = Shape { channels: shape.channels / values_per_element, ..shape };
    let plan @ ConvPlan { input, output, .. } =
        ConvPlan::new(filter, packed_shape, shape.threads_per_image());
    for_each_band(y, output, plan.band_rows, &|image, band, y| {
        let rows = plan.find_input_rows(&band);
        let row_len = values_per_element * input.row_len();
        let x = &x[(image * input.height + rows.start) * row_len..][..rows.len() * row_len];
        let mut multiply = |x: &[f32]| plan.multiply_band(x, right, epilogue, &band, y);
        if right.is_bf16() {
            bf16::with_packed_pairs(x, multiply)
        } else {
            multiply(x)
        }
        epilogue.finish(y, (image * output.height + band.start) * output.row_len());
    });
}

pub fn compute_weight_gradient(filter: Filter, x: &[f32], shape: Shape, dy: &[f32]) -> Vec<f32> {
    let plan @ ConvPlan { input, output, band_rows, .. } = ConvPlan::new(filter, shape, 1);
    let Filter { size, stride, .. } = filter;
    let width = ((output.width - 1) * stride + size).max(input.width + border(size));
    let band_starts = (0..output.height).step_by(band_rows);
    let bands: Vec<_> =
        (0..output.batch).flat_map(|image| band_starts.clone().map(move |y| (image, y))).collect();
    let partitions = bands.par_chunks(bands.len().div_ceil(GRADIENT_PARTITIONS)).map(|bands| {
        let mut dw = vec![0.0; filter.get_weight_dims(shape.channels).iter().product()];
        let mut right = PackedMatrix::default();
        for &(image, first) in bands {
            let count = band_rows.min(output.height - first);
            let dy = &dy[(image * output.height + first) * output.row_len()..];
            right.repack(&dy[..count * output.row_len()], filter.outputs);
            let values = &x[image * input.image_len()..][..input.image_len()];
            let padded = PaddedMap { values, shape: input, border: border(size), width };
            let [mut terms, rows] =
                plan.compute_axes(padded.row_len(), [count, output.width], [size; 2]);
            if output.width == 1 {
                terms.reverse();
            }
            padded.with_rows(first * stride..(first + count - 1) * stride + size, |left| {
                let right = &right;
                let result = &mut dw;
                let init = AccumulatorInit::Result;
                Gemm { left, right, first_term: 0, result, rows, terms, init, apply_relu: false }
                    .run();
            });
        }
        dw
    });
    sum_in_order(partitions.collect())
}

/// A polyphase component: along one axis, the inputs whose index modulo the stride is `offset`.
struct Phase {
    offset: usize,
    /// The taps that read those inputs, ordered by output index.
    taps: Vec<usize>,
    /// The first output index for the first such input, counted with a padding of half the filter.
    first: usize,
}

fn split_phases(Filter { size, stride, .. }: Filter) -> Vec<Phase> {
    let phase = |offset: usize| {
        let centre = offset + border(size);
        let taps: Vec<_> = (centre % stride..size).step_by(stride).rev().collect();
        Some(Phase { offset, first: (size / 2 * stride + centre - taps.first()?) / stride, taps })
    };
    (0..stride).filter_map(phase).collect()
}

/// Packs the weights of the taps of two phases, with input and output channels transposed.
fn pack_transposed_weights(
    filter: Filter,
    inputs: usize,
    w: &[f32],
    down: &Phase,
    across: &Phase,
) -> PackedMatrix {
    let tap_len = inputs * filter.outputs;
    let mut transposed = Vec::with_capacity(down.taps.len() * across.taps.len() * tap_len);
    for row in &down.taps {
        for column in &across.taps {
            let tap = &w[(row * filter.size + column) * tap_len..][..tap_len];
            for output in 0..filter.outputs {
                transposed.extend(tap[output..].iter().step_by(filter.outputs));
            }
        }
    }
    PackedMatrix::new(&transposed, inputs)
}

/// Transposed convolution: for each pair of phases, convolves `dy` with the taps of those phases.
pub fn compute_input_gradient(filter: Filter, dy: &[f32], shape: Shape, w: &[f32]) -> Vec<f32> {
    let ConvPlan { input, output, band_rows, .. } =
        ConvPlan::new(filter, shape, shape.threads_per_image());
    let Filter { size, stride, outputs, .. } = filter;
    let phases = split_phases(filter);
    let columns = input.channels;
    let border = size / 2;
    let pairs = phases.iter().flat_map(|down| phases.iter().map(move |across| (down, across)));
    let pairs: Vec<_> =
        pairs.map(|(y, x)| (y, x, pack_transposed_weights(filter, columns, w, y, x))).collect();
    let mut dx = vec![0.0; input.len()];
    for_each_band(&mut dx, input, band_rows * stride, &|image, band, dx| {
        let values = &dy[image * output.image_len()..][..output.image_len()];
        let padded = PaddedMap { values, shape: output, border, width: output.width + 2 * border };
        let row_len = padded.row_len();
        padded.with_rows(band.start / stride..band.end.div_ceil(stride) + 2 * border, |dy| {
            for (down, across, right) in &pairs {
                let count =
                    |all: usize, phase: &Phase| all.saturating_sub(phase.offset).div_ceil(stride);
                let rows = [
                    LoopAxis {
                        count: count(band.len(), down),
                        left: row_len,
                        rows: stride * input.width,
                    },
                    LoopAxis { count: count(input.width, across), left: outputs, rows: stride },
                ];
                if rows.iter().any(|axis| axis.count == 0) {
                    continue;
                }
                let run = across.taps.len() * outputs;
                let terms = [
                    LoopAxis { count: down.taps.len(), left: row_len, rows: run },
                    LoopAxis { count: run, left: 1, rows: 1 },
                ];
                let left = &dy[down.first * row_len + across.first * outputs..];
                let result = &mut dx[down.offset * input.row_len() + across.offset * columns..];
                Gemm {
                    left,
                    right,
                    first_term: 0,
                    result,
                    rows,
                    terms,
                    init: AccumulatorInit::Zero,
                    apply_relu: false,
                }
                .run();
            }
        });
    });
    dx
}
