//! Runs a graph with normalisation folded into the weights, and with bias, activation and residual
//! fused into each convolution.

use std::sync::Arc;

use crate::Result;
use crate::architecture::compute_input_shape;
use crate::batch_norm_folding::FoldedWeights;
use crate::graph::{Graph, INPUT_MAP, Layer, MapId, Op};
use crate::kernels::aligned::AlignedBuffer;
use crate::kernels::broadcast_reduce::BroadcastShapes;
use crate::kernels::preprocess::Preprocessor;
use crate::kernels::{Epilogue, PackedFilter, Shape, channels, resample};
use crate::safetensors_io::Tensors;

/// The immutable part of a network, shared by its clones.
pub struct ExecutionPlan {
    pub graph: Graph,
    pub folded: Vec<FoldedWeights>,
    /// The buffer index of each feature map. Maps whose lifetimes do not overlap share a buffer.
    buffer_of: Vec<usize>,
}

impl ExecutionPlan {
    fn pack_filters(&self, in_bf16: bool) -> Arc<[Option<PackedFilter>]> {
        let layers = self.graph.layers.iter().zip(&self.folded).zip(1..);
        let packed = layers.map(|((Layer { op, inputs }, FoldedWeights { weights, .. }), map)| {
            let Op::Conv(conv) = op else { return None };
            // Prediction layers stay in f32: they are cheap, and their rounding error would go
            // directly into the boxes.
            let use_bf16 = in_bf16 && !self.graph.outputs.contains(&map);
            let channels = self.graph.channels(inputs[0]);
            let paired = use_bf16.then(|| conv.filter.pack_bf16(weights, channels)).flatten();
            Some(paired.unwrap_or_else(|| conv.filter.pack(weights)))
        });
        packed.collect()
    }
}

/// A network prepared for inference. Clones share the weights and own their buffers.
#[derive(Clone)]
pub struct FusedNetwork {
    pub plan: Arc<ExecutionPlan>,
    /// The packed filter of each layer; `None` unless it is a convolution.
    filters: Arc<[Option<PackedFilter>]>,
    buffers: Vec<AlignedBuffer>,
    shapes: Vec<Shape>,
}

impl FusedNetwork {
    pub fn new(graph: Graph, tensors: &Tensors) -> Result<Self> {
        let folded = FoldedWeights::fold_layers(&graph, tensors)?;
        let buffer_of = assign_buffers(&graph);
        let buffers =
            vec![AlignedBuffer::default(); buffer_of.iter().max().map_or(0, |last| last + 1)];
        let plan = Arc::new(ExecutionPlan { graph, folded, buffer_of });
        Ok(Self { filters: plan.pack_filters(false), plan, buffers, shapes: Vec::new() })
    }

    /// Switches to bf16 multiplication for every filter that supports it on this CPU.
    pub fn use_bf16(&mut self) {
        self.filters = self.plan.pack_filters(true);
    }

    /// Resizes and normalises `rgb` into the input buffer.
    pub fn set_input(&mut self, rgb: &[u8], preprocessor: &Preprocessor) {
        let [_, (width, height)] = preprocessor.sizes;
        let shape = compute_input_shape(width, height);
        self.shapes.clear();
        self.shapes.push(shape);
        preprocessor.apply(
            rgb,
            shape,
            self.buffers[self.plan.buffer_of[INPUT_MAP]].centered_mut(shape.len()),
        );
    }

    /// Runs the forward pass on the image last given to [`Self::set_input`].
    pub fn run(&mut self) {
        (0..self.plan.graph.layers.len()).for_each(|layer| self.run_layer(layer));
    }

    /// The output feature maps of the last forward pass.
    pub fn outputs(&self) -> impl Iterator<Item = (Shape, &[f32])> {
        self.plan.graph.outputs.iter().map(|&map| (self.shapes[map], self.map_values(map)))
    }

    fn map_values(&self, map: MapId) -> &[f32] {
        self.buffers[self.plan.buffer_of[map]].centered(self.shapes[map].len())
    }

    fn run_layer(&mut self, index: usize) {
        let layer = &self.plan.graph.layers[index];
        let target = self.plan.buffer_of[index + 1];
        let shape = self.shapes[layer.inputs[0]];
        let output = layer.compute_output_shape(&self.shapes);
        let mut buffer = std::mem::take(&mut self.buffers[target]);
        let x = self.map_values(layer.inputs[0]);
        let y = buffer.centered_mut(output.len());
        let second = layer.inputs.get(1).map(|map| self.map_values(*map));
        let FoldedWeights { weights, bias } = &self.plan.folded[index];
        match &layer.op {
            Op::Conv(conv) => {
                let epilogue =
                    Epilogue { bias: Some(bias), activation: conv.activation, residual: second };
                self.filters[index]
                    .as_ref()
                    .expect("every convolution has a packed filter")
                    .forward(x, shape, epilogue, y);
            }
            Op::MaxPool(pool) => pool.forward(x, shape, y),
            Op::Upsample => resample::upsample(x, shape, y),
            Op::Sum(activation) => activation.apply_to_sum(x, second, y),
            Op::Concat { .. } => {
                let mut end = 0;
                for (&map, &weight) in layer.inputs.iter().zip(weights.iter()) {
                    let span = end..end + self.shapes[map].channels;
                    end = span.end;
                    channels::write_range(self.map_values(map), weight, span, output.channels, y);
                }
            }
            Op::Reduce(reduction, _) => {
                BroadcastShapes { large: shape, small: output }.reduce(*reduction, x, y)
            }
            Op::Scale => {
                let factors = layer.inputs[1];
                BroadcastShapes { large: shape, small: self.shapes[factors] }.scale(
                    x,
                    self.map_values(factors),
                    y,
                );
            }
            Op::ChannelFilter { .. } => channels::conv1d(x, shape.channels, weights, y),
        }
        self.buffers[target] = buffer;
        self.shapes.push(output);
    }
}

fn assign_buffers(graph: &Graph) -> Vec<usize> {
    let mut map_of_buffer = vec![INPUT_MAP];
    let mut buffer_of = vec![0];
    for index in 0..graph.layers.len() {
        let is_live = |map: &MapId| {
            graph.outputs.contains(map)
                || graph.layers[index..].iter().any(|l| l.inputs.contains(map))
        };
        let buffer =
            map_of_buffer.iter().position(|map| !is_live(map)).unwrap_or(map_of_buffer.len());
        map_of_buffer.resize(map_of_buffer.len().max(buffer + 1), INPUT_MAP);
        map_of_buffer[buffer] = index + 1;
        buffer_of.push(buffer);
    }
    buffer_of
}
