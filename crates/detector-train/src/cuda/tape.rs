//! Records a training pass: each op's forward launches, and the launches of its gradient.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::train::TrainingBackend;
use detector::Result;
use detector::cuda::forward::Epilogue;
use detector::cuda::program::{Bank, DeviceFeatureMap, DeviceSlice, Launch, Program, args};
use detector::graph::{Affine, Branch};
use detector::kernels::batch_norm::EPSILON;
use detector::kernels::broadcast_reduce::{ReduceAxes, Reduction};
use detector::kernels::resample::MaxPool;
use detector::kernels::{Activation, Filter};

/// Split-K for weight gradients: the target block count, and the minimum pixels per block.
const TARGET_BLOCK_COUNT: usize = 1024;
const MIN_PIXELS_PER_BLOCK: usize = 256;

/// A feature map and its gradient.
#[derive(Clone, Copy)]
pub struct TracedMap {
    pub value: DeviceFeatureMap,
    pub gradient: DeviceFeatureMap,
    /// False for the output of the frozen layers.
    requires_gradient: bool,
}

pub struct Tape<'a> {
    pub program: Program,
    /// In the order of the forward pass.
    backward: Vec<Vec<Launch>>,
    /// The range of each trainable tensor in `weights`, and in `gradients`.
    spans: &'a BTreeMap<String, Range<usize>>,
    pub weights: DeviceSlice,
    pub gradients: DeviceSlice,
    /// The range of each batch-normalised branch in `moments`: means, variances, then inverse
    /// standard deviations.
    pub branches: Vec<(Branch, Range<usize>)>,
    pub moments: DeviceSlice,
}

/// The thread count of a reduction over all pixels: one per channel of each row.
fn count_row_threads(map: DeviceFeatureMap) -> usize {
    map.shape.len() / map.shape.width
}

impl<'a> Tape<'a> {
    /// `norm_channel_count` is an upper bound on the number of batch-normalised channels.
    pub fn new(
        mut program: Program,
        spans: &'a BTreeMap<String, Range<usize>>,
        norm_channel_count: usize,
    ) -> Self {
        let len = spans.values().map(|span| span.end).max().unwrap_or(0);
        let weights = program.allocate_floats(Bank::Persistent, len);
        let gradients = program.allocate_floats(Bank::Zeroed, len);
        let moments = program.allocate_floats(Bank::Persistent, 3 * norm_channel_count);
        Self {
            program,
            backward: Vec::new(),
            spans,
            weights,
            gradients,
            branches: Vec::new(),
            moments,
        }
    }

    pub fn trace_frozen(&mut self, value: DeviceFeatureMap) -> TracedMap {
        TracedMap { requires_gradient: false, ..self.trace_map(value) }
    }

    /// Appends the backward launches, in reverse order, as the program's second stage.
    pub fn finish_backward(&mut self) {
        self.program.stages.push(self.backward.drain(..).rev().flatten().collect());
    }

    fn trace_map(&mut self, value: DeviceFeatureMap) -> TracedMap {
        TracedMap {
            value,
            gradient: self.program.allocate_map(Bank::Zeroed, value.shape),
            requires_gradient: true,
        }
    }

    /// `backward` receives the gradient of `value`, and returns the launches that propagate it.
    fn record_op(
        &mut self,
        value: DeviceFeatureMap,
        backward: impl FnOnce(DeviceFeatureMap) -> Vec<Launch>,
    ) -> TracedMap {
        let y = self.trace_map(value);
        self.backward.push(backward(y.gradient));
        y
    }

    /// The weights and the gradient of the tensor `name`.
    fn get_tensor_slices(&self, name: &str) -> [DeviceSlice; 2] {
        [self.weights, self.gradients].map(|all| all.floats(self.spans[name].clone()))
    }

    fn filter(
        &mut self,
        filter: Filter,
        branch: &Branch,
        is_biased: bool,
        x: TracedMap,
    ) -> TracedMap {
        let [w, dw] = self.get_tensor_slices(&branch.format_tensor_name("weight"));
        let bias = is_biased.then(|| self.get_tensor_slices(&branch.format_tensor_name("bias")));
        let epilogue = Epilogue { bias: bias.map(|[bias, _]| bias), ..Epilogue::default() };
        let y = self.program.filter(filter, x.value, w, epilogue);
        self.record_op(y, |dy| {
            let input = x.value.shape;
            let taps = filter.size * filter.size;
            let input_gradient = args![dy, filter, w, x.gradient];
            let weight_gradient = args![x.value, filter, dy, dw];
            let (input_gradient, weight_gradient) = if filter.depthwise {
                (
                    Launch::elementwise("depthwise_input_gradient", input.len(), input_gradient),
                    Launch::elementwise(
                        "depthwise_weight_gradient",
                        taps * count_row_threads(dy),
                        weight_gradient,
                    ),
                )
            } else {
                let mut weight_gradient = Launch::tiled(
                    "conv2d_weight_gradient",
                    [taps * input.channels, filter.outputs],
                    weight_gradient,
                );
                let [rows, columns, partitions] = &mut weight_gradient.blocks;
                *partitions = TARGET_BLOCK_COUNT
                    .div_ceil(*rows * *columns)
                    .min(dy.shape.pixels().div_ceil(MIN_PIXELS_PER_BLOCK));
                (
                    Launch::tiled(
                        "conv2d_input_gradient",
                        [input.pixels(), input.channels],
                        input_gradient,
                    ),
                    weight_gradient,
                )
            };
            let bias_gradient = bias.map(|[_, d_bias]| {
                Launch::elementwise("bias_gradient", count_row_threads(dy), args![dy, d_bias])
            });
            [x.requires_gradient.then_some(input_gradient), Some(weight_gradient), bias_gradient]
                .into_iter()
                .flatten()
                .collect()
        })
    }

    fn normalize(
        &mut self,
        branch: Branch,
        activation: Activation,
        TracedMap { value: x, gradient: dx, .. }: TracedMap,
    ) -> TracedMap {
        let [[scale, d_scale], [shift, d_shift]] =
            ["scale", "shift"].map(|part| self.get_tensor_slices(&branch.format_tensor_name(part)));
        let channels = x.shape.channels;
        let start = self.branches.last().map_or(0, |(_, span)| span.end);
        let moments = self.moments.floats(start..start + 3 * channels);
        self.branches.push((branch, start..start + 3 * channels));
        let [sums, d_sums] =
            [(); 2].map(|()| self.program.allocate_floats(Bank::Zeroed, 2 * channels));
        self.program.launch(Launch::elementwise(
            "moment_sums",
            count_row_threads(x),
            args![x, sums],
        ));
        self.program.launch(Launch::elementwise(
            "moments",
            channels,
            args![x, sums, EPSILON, moments],
        ));
        let y = self.program.launch_elementwise(
            "normalize",
            args![x, moments, scale, shift, activation],
            x.shape,
        );
        self.record_op(y, |dy| {
            vec![
                Launch::elementwise(
                    "normalize_sums",
                    count_row_threads(x),
                    args![x, moments, scale, shift, activation, dy, d_sums],
                ),
                Launch::elementwise(
                    "normalize_gradient",
                    x.shape.len(),
                    args![x, moments, scale, shift, activation, dy, d_sums, dx, d_scale, d_shift],
                ),
            ]
        })
    }
}

impl TrainingBackend for Tape<'_> {
    type FeatureMap = TracedMap;

    fn branch(
        &mut self,
        branch: Branch,
        affine: Affine,
        x: &TracedMap,
        activation: Activation,
    ) -> Result<TracedMap> {
        let y = branch
            .filter
            .map_or(*x, |filter| self.filter(filter, &branch, affine == Affine::Bias, *x));
        if affine == Affine::BatchNorm {
            Ok(self.normalize(branch, activation, y))
        } else {
            self.sum(activation, &y, None)
        }
    }

    fn sum(
        &mut self,
        activation: Activation,
        a: &TracedMap,
        b: Option<&TracedMap>,
    ) -> Result<TracedMap> {
        let second = b.map(|b| b.value);
        let db = b.map(|b| b.gradient);
        let y = self.program.sum(activation, a.value, second);
        Ok(self.record_op(y, |dy| {
            vec![Launch::elementwise(
                "sum_gradient",
                y.shape.len(),
                args![a.value, second, activation, dy, a.gradient, db],
            )]
        }))
    }

    fn max_pool(&mut self, x: &TracedMap, pool: MaxPool) -> Result<TracedMap> {
        let y = self.program.max_pool(pool, x.value);
        Ok(self.record_op(y, |dy| {
            vec![Launch::elementwise(
                "max_pool_gradient",
                y.shape.len(),
                args![x.value, pool, y, dy, x.gradient],
            )]
        }))
    }

    fn upsample(&mut self, x: &TracedMap) -> Result<TracedMap> {
        let y = self.program.upsample(x.value);
        Ok(self.record_op(y, |dy| {
            vec![Launch::elementwise(
                "upsample_gradient",
                x.value.shape.len(),
                args![dy, x.gradient],
            )]
        }))
    }

    /// The tensor `fusion_weights` holds weights that are already normalised.
    fn concat(&mut self, parts: Vec<TracedMap>, fusion_weights: Option<&str>) -> Result<TracedMap> {
        let fusion_weights = fusion_weights.map(|name| self.get_tensor_slices(name));
        let values: Vec<DeviceFeatureMap> = parts.iter().map(|part| part.value).collect();
        let y =
            self.program.concat(&values, fusion_weights.map(|[fusion_weights, _]| fusion_weights));
        let mut end = 0;
        Ok(self.record_op(y, |dy| {
            let launches = parts.iter().enumerate().map(|(index, x)| {
                let [weight, d_weight] = [0, 1]
                    .map(|part| fusion_weights.map(|both| both[part].floats(index..index + 1)));
                let first = end;
                end += x.value.shape.channels;
                Launch::elementwise(
                    "concat_gradient",
                    count_row_threads(x.value),
                    args![x.value, weight, first, dy, x.gradient, d_weight],
                )
            });
            launches.collect()
        }))
    }

    fn reduce(
        &mut self,
        x: &TracedMap,
        reduction: Reduction,
        span: ReduceAxes,
    ) -> Result<TracedMap> {
        let y = self.program.reduce(reduction, span, x.value);
        let is_max = usize::from(reduction == Reduction::Max);
        Ok(self.record_op(y, |dy| {
            vec![Launch::elementwise(
                "reduce_gradient",
                x.value.shape.len(),
                args![x.value, is_max, y, dy, x.gradient],
            )]
        }))
    }

    fn scale(&mut self, x: &TracedMap, factors: &TracedMap) -> Result<TracedMap> {
        let y = self.program.scale(x.value, factors.value);
        Ok(self.record_op(y, |dy| {
            vec![Launch::elementwise(
                "scale_gradient",
                factors.value.shape.len(),
                args![x.value, factors.value, dy, x.gradient, factors.gradient],
            )]
        }))
    }

    fn apply_channel_filter(&mut self, x: &TracedMap, taps: &str) -> Result<TracedMap> {
        let size = self.spans[taps].len();
        let [taps, d_taps] = self.get_tensor_slices(taps);
        let y = self.program.apply_channel_filter(x.value, taps, size);
        Ok(self.record_op(y, |dy| {
            vec![Launch::elementwise(
                "channel_filter_gradient",
                y.shape.len(),
                args![x.value, taps, size, dy, x.gradient, d_taps],
            )]
        }))
    }
}
