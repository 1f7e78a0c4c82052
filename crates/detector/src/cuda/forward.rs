//! Builds the forward launches of each layer type, and of a whole folded graph.

use super::program::{Arg, Bank, DeviceFeatureMap, DeviceSlice, Launch, Program, args};
use crate::architecture::compute_input_shape;
use crate::batch_norm_folding::FoldedWeights;
use crate::graph::{Graph, Op};
use crate::kernels::broadcast_reduce::{ReduceAxes, Reduction};
use crate::kernels::preprocess::{DEVIATION, MEAN, Preprocessor};
use crate::kernels::resample::MaxPool;
use crate::kernels::triangle_filter::ResampleFilter;
use crate::kernels::{Activation, Filter, Shape};

/// The operations fused into a convolution, in order of application.
#[derive(Clone, Copy, Default)]
pub struct Epilogue {
    pub bias: Option<DeviceSlice>,
    pub activation: Activation,
    pub residual: Option<DeviceFeatureMap>,
}

impl Program {
    /// Adds the preprocessing kernel. Returns the buffer for the batch's RGB bytes, and the
    /// network's input.
    pub fn add_preprocessing(
        &mut self,
        preprocessor: &Preprocessor,
        batch: usize,
    ) -> (DeviceSlice, DeviceFeatureMap) {
        let [(width, height), scaled] = preprocessor.sizes;
        let shape = Shape { batch, height: height as usize, width: width as usize, channels: 3 };
        let rgb =
            DeviceFeatureMap { slice: self.allocate_bytes(Bank::Persistent, shape.len()), shape };
        let [(first_columns, horizontal), (first_rows, vertical)] =
            [&preprocessor.horizontal, &preprocessor.vertical].map(
                |ResampleFilter { first_inputs, weights, len }| {
                    let shape =
                        Shape { batch: 1, height: 1, width: first_inputs.len(), channels: *len };
                    (
                        self.add_constant(first_inputs),
                        DeviceFeatureMap { slice: self.add_constant(weights), shape },
                    )
                },
            );
        let colors = self.add_constant(&[MEAN, DEVIATION]);
        let y = self.allocate_map(
            Bank::Persistent,
            Shape { batch, ..compute_input_shape(scaled.0, scaled.1) },
        );
        self.launch(Launch::elementwise(
            "preprocess",
            y.shape.len(),
            args![rgb, first_columns, horizontal, first_rows, vertical, colors, y],
        ));
        (rgb.slice, y)
    }

    /// Adds every layer of a folded graph. Returns the graph's outputs.
    pub fn add_folded_graph(
        &mut self,
        graph: &Graph,
        folded: &[FoldedWeights],
        input: DeviceFeatureMap,
    ) -> Vec<DeviceFeatureMap> {
        let mut maps = vec![input];
        for (layer, FoldedWeights { weights, bias }) in graph.layers.iter().zip(folded) {
            let inputs: Vec<DeviceFeatureMap> = layer.inputs.iter().map(|map| maps[*map]).collect();
            let x = inputs[0];
            let second = inputs.get(1).copied();
            maps.push(match &layer.op {
                Op::Conv(conv) => {
                    let weights = self.add_weights(weights);
                    let bias = Some(self.add_constant(bias));
                    let epilogue = Epilogue { bias, activation: conv.activation, residual: second };
                    self.filter(conv.filter, x, weights, epilogue)
                }
                Op::MaxPool(pool) => self.max_pool(*pool, x),
                Op::Upsample => self.upsample(x),
                Op::Sum(activation) => self.sum(*activation, x, second),
                Op::Concat { fusion_weights } => {
                    let fusion_weights =
                        fusion_weights.as_ref().map(|_| self.add_constant(weights));
                    self.concat(&inputs, fusion_weights)
                }
                Op::Reduce(reduction, span) => self.reduce(*reduction, *span, x),
                Op::Scale => self.scale(x, inputs[1]),
                Op::ChannelFilter { size, .. } => {
                    let taps = self.add_constant(weights);
                    self.apply_channel_filter(x, taps, *size)
                }
            });
        }
        graph.outputs.iter().map(|map| maps[*map]).collect()
    }

    pub fn filter(
        &mut self,
        filter: Filter,
        x: DeviceFeatureMap,
        weights: DeviceSlice,
        epilogue: Epilogue,
    ) -> DeviceFeatureMap {
        let y = self.allocate_map(Bank::Persistent, filter.compute_output_shape(x.shape));
        let args =
            args![x, filter, weights, epilogue.bias, epilogue.activation, epilogue.residual, y];
        self.launch(if filter.depthwise {
            Launch::elementwise("depthwise", y.shape.len(), args)
        } else {
            Launch::tiled("conv2d", [y.shape.pixels(), filter.outputs], args)
        });
        y
    }

    pub fn max_pool(&mut self, pool: MaxPool, x: DeviceFeatureMap) -> DeviceFeatureMap {
        self.launch_elementwise("max_pool", args![x, pool], x.shape.strided(pool.stride))
    }

    pub fn upsample(&mut self, x: DeviceFeatureMap) -> DeviceFeatureMap {
        self.launch_elementwise("upsample", args![x], x.shape.doubled())
    }

    pub fn sum(
        &mut self,
        activation: Activation,
        a: DeviceFeatureMap,
        b: Option<DeviceFeatureMap>,
    ) -> DeviceFeatureMap {
        self.launch_elementwise("sum", args![a, b, activation], a.shape)
    }

    pub fn concat(
        &mut self,
        parts: &[DeviceFeatureMap],
        fusion_weights: Option<DeviceSlice>,
    ) -> DeviceFeatureMap {
        let channels = parts.iter().map(|part| part.shape.channels).sum();
        let y = self.allocate_map(Bank::Persistent, Shape { channels, ..parts[0].shape });
        let mut first = 0;
        for (index, &x) in parts.iter().enumerate() {
            let weight =
                fusion_weights.map(|fusion_weights| fusion_weights.floats(index..index + 1));
            self.launch(Launch::elementwise("concat", x.shape.len(), args![x, weight, first, y]));
            first += x.shape.channels;
        }
        y
    }

    pub fn reduce(
        &mut self,
        reduction: Reduction,
        span: ReduceAxes,
        x: DeviceFeatureMap,
    ) -> DeviceFeatureMap {
        let is_max = usize::from(reduction == Reduction::Max);
        self.launch_elementwise("reduce", args![x, is_max], span.compute_output_shape(x.shape))
    }

    pub fn scale(&mut self, x: DeviceFeatureMap, factors: DeviceFeatureMap) -> DeviceFeatureMap {
        self.launch_elementwise("scale", args![x, factors], x.shape)
    }

    pub fn apply_channel_filter(
        &mut self,
        x: DeviceFeatureMap,
        taps: DeviceSlice,
        size: usize,
    ) -> DeviceFeatureMap {
        self.launch_elementwise("channel_filter", args![x, taps, size], x.shape)
    }

    /// Allocates an output map of `shape`, appends it to `args`, and launches one thread per value.
    pub fn launch_elementwise(
        &mut self,
        kernel: &'static str,
        mut args: Vec<Arg>,
        shape: Shape,
    ) -> DeviceFeatureMap {
        let y = self.allocate_map(Bank::Persistent, shape);
        args.push(y.into());
        self.launch(Launch::elementwise(kernel, shape.len(), args));
        y
    }
}
