//! The computation graph from which training, fused inference and export are all derived.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::kernels::broadcast_reduce::{ReduceAxes, Reduction};
use crate::kernels::resample::MaxPool;
use crate::kernels::{Activation, Filter, Shape};

/// The index of a feature map: 0 is the input image, and `n + 1` is the output of layer `n`.
pub type MapId = usize;

/// The feature map that holds the input image.
pub const INPUT_MAP: MapId = 0;

/// A convolution, then batch normalisation or a bias, then an activation. Layers with the same
/// `name` share their weights.
#[derive(Clone, Debug, Serialize)]
pub struct Conv {
    pub name: String,
    pub filter: Filter,
    #[serde(rename = "offset")]
    pub affine: Affine,
    pub activation: Activation,
    /// Adds a parallel 1×1 branch in training, which is folded into the filter for inference.
    #[serde(rename = "with_point")]
    pub with_pointwise: bool,
    /// Adds a parallel batch-normalised identity branch, folded likewise.
    pub with_identity: bool,
}

/// The per-channel affine transform that follows a filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Affine {
    #[serde(rename = "Norm")]
    BatchNorm,
    Bias,
    None,
}

/// One of the parallel branches that are summed to give a convolution's output in training.
#[derive(Clone)]
pub struct Branch {
    pub name: String,
    /// `None` is the identity.
    pub filter: Option<Filter>,
}

impl Branch {
    /// The name of this branch's tensor `part` in a model file.
    pub fn format_tensor_name(&self, part: &str) -> String {
        format!("{}.{part}", self.name)
    }
}

impl Conv {
    /// A batch-normalised convolution over all input channels.
    pub fn new(
        name: String,
        size: usize,
        stride: usize,
        outputs: usize,
        activation: Activation,
    ) -> Self {
        let filter = Filter { size, stride, outputs, depthwise: false };
        let affine = Affine::BatchNorm;
        Self { name, filter, affine, activation, with_pointwise: false, with_identity: false }
    }

    /// A 1×1 convolution with a bias.
    pub fn biased(name: String, outputs: usize, activation: Activation) -> Self {
        Self { affine: Affine::Bias, ..Self::new(name, 1, 1, outputs, activation) }
    }

    pub fn depthwise(self) -> Self {
        Self { filter: Filter { depthwise: true, ..self.filter }, ..self }
    }

    pub fn list_branches(&self) -> Vec<Branch> {
        let branch =
            |suffix: &str, filter| Branch { name: format!("{}{suffix}", self.name), filter };
        let point =
            self.with_pointwise.then(|| branch(".point", Some(Filter { size: 1, ..self.filter })));
        let identity = self.with_identity.then(|| branch(".identity", None));
        [branch("", Some(self.filter))].into_iter().chain(point).chain(identity).collect()
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", content = "with")]
pub enum Op {
    /// A second input is a residual, added after the activation.
    Conv(Conv),
    MaxPool(MaxPool),
    Upsample,
    /// The activation of one input, or of the sum of two.
    Sum(Activation),
    /// Concatenates the inputs' channels. If `fusion_weights` names a tensor, each input is scaled
    /// by its normalised weight.
    Concat {
        #[serde(rename = "shares")]
        fusion_weights: Option<String>,
    },
    #[serde(rename = "Summarise")]
    Reduce(Reduction, ReduceAxes),
    /// Broadcast multiplication: each dimension of the second input equals the first's, or is 1.
    Scale,
    /// A 1D convolution along the channels of each pixel, with the weights in the tensor `taps`.
    ChannelFilter {
        taps: String,
        size: usize,
    },
}

#[derive(Clone, Debug, Serialize)]
pub struct Layer {
    pub inputs: Vec<MapId>,
    pub op: Op,
}

impl Layer {
    /// The layer's output shape, given the `shapes` of all earlier feature maps.
    pub fn compute_output_shape(&self, shapes: &[Shape]) -> Shape {
        let input = shapes[self.inputs[0]];
        match &self.op {
            Op::Conv(conv) => conv.filter.compute_output_shape(input),
            Op::MaxPool(pool) => input.strided(pool.stride),
            Op::Upsample => input.doubled(),
            Op::Concat { .. } => Shape {
                channels: self.inputs.iter().map(|map| shapes[*map].channels).sum(),
                ..input
            },
            Op::Reduce(_, span) => span.compute_output_shape(input),
            Op::Sum(_) | Op::Scale | Op::ChannelFilter { .. } => input,
        }
    }
}

/// Layers in execution order.
#[derive(Clone, Debug)]
pub struct Graph {
    pub layers: Vec<Layer>,
    /// The prediction maps, finest first.
    pub outputs: Vec<MapId>,
    /// Each block's kind and output map, as the network's paper lists them.
    pub blocks: Vec<(&'static str, MapId)>,
    /// The shape of each feature map for a 0×0 image, which gives its channel count.
    shapes: Vec<Shape>,
}

impl Default for Graph {
    fn default() -> Self {
        let shapes = vec![Shape { channels: 3, ..Shape::default() }];
        Self { layers: Vec::new(), outputs: Vec::new(), blocks: Vec::new(), shapes }
    }
}

impl Graph {
    pub fn push(&mut self, inputs: &[MapId], op: Op) -> MapId {
        let layer = Layer { inputs: inputs.to_vec(), op };
        self.shapes.push(layer.compute_output_shape(&self.shapes));
        self.layers.push(layer);
        self.layers.len()
    }

    pub fn conv(&mut self, input: MapId, conv: Conv) -> MapId {
        self.push(&[input], Op::Conv(conv))
    }

    pub fn channels(&self, map: MapId) -> usize {
        self.shapes[map].channels
    }

    /// The shape of every feature map for an input of shape `image`.
    pub fn infer_shapes(&self, image: Shape) -> Vec<Shape> {
        self.layers.iter().fold(vec![image], |mut shapes, layer| {
            shapes.push(layer.compute_output_shape(&shapes));
            shapes
        })
    }

    /// The subgraph of the layers up to the map `last`, which is its only output.
    pub fn subgraph(&self, last: MapId) -> Self {
        Self {
            layers: self.layers[..last].to_vec(),
            outputs: vec![last],
            blocks: Vec::new(),
            shapes: self.shapes[..=last].to_vec(),
        }
    }

    /// The names of the trainable tensors when the layers up to the map `frozen` are frozen.
    pub fn list_trainable_after(&self, frozen: MapId) -> impl Iterator<Item = String> + use<> {
        let frozen = self.subgraph(frozen).list_tensor_shapes();
        self.list_tensor_shapes()
            .into_keys()
            .filter(move |name| is_trainable(name) && !frozen.contains_key(name))
    }

    /// The name and dimensions of every tensor that a model of this graph holds.
    pub fn list_tensor_shapes(&self) -> BTreeMap<String, Vec<usize>> {
        let mut tensors = BTreeMap::new();
        for Layer { inputs, op } in &self.layers {
            match op {
                Op::Conv(conv) => {
                    let vectors: &[&str] = match conv.affine {
                        Affine::BatchNorm => &["scale", "shift", "mean", "variance"],
                        Affine::Bias => &["bias"],
                        Affine::None => &[],
                    };
                    for branch in conv.list_branches() {
                        let dims =
                            branch.filter.map(|f| f.get_weight_dims(self.channels(inputs[0])));
                        tensors.extend(
                            dims.map(|dims| (branch.format_tensor_name("weight"), dims.to_vec())),
                        );
                        let vector = |part: &&str| {
                            (branch.format_tensor_name(part), vec![conv.filter.outputs])
                        };
                        tensors.extend(vectors.iter().map(vector));
                    }
                }
                Op::Concat { fusion_weights: Some(name) } => {
                    tensors.extend([(name.clone(), vec![inputs.len()])])
                }
                Op::ChannelFilter { taps, size } => tensors.extend([(taps.clone(), vec![*size])]),
                _ => {}
            }
        }
        tensors
    }
}

/// Whether the tensor of this name is trainable, as opposed to a running statistic.
pub fn is_trainable(tensor: &str) -> bool {
    !tensor.ends_with(".mean") && !tensor.ends_with(".variance")
}
