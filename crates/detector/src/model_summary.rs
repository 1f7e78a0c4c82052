//! A network's blocks, parameter count and operation count.

use serde::Serialize;

use crate::architecture::compute_input_shape;
use crate::graph::{Op, is_trainable};
use crate::model::Header;
use crate::{Architecture, Model};

/// One block of a network, as its paper lists it.
#[derive(Debug, Serialize)]
pub struct Block {
    /// Its kind, such as `C3Ghost`.
    pub kind: &'static str,
    /// Its output's channels, height and width.
    pub output: [usize; 3],
}

/// A summary of a network, for a square image of its input size.
#[derive(Debug, Serialize)]
pub struct ModelSummary {
    #[serde(flatten)]
    header: Header,
    /// The number of trainable parameters, before folding.
    pub parameters: usize,
    /// Twice the multiplications of the folded convolutions, in units of 10⁹.
    pub gflops: f64,
    /// The blocks in execution order.
    pub blocks: Vec<Block>,
}

impl ModelSummary {
    /// Summarises a trained model.
    pub fn from_model(model: &Model) -> Self {
        Self::from_header(model.header.clone())
    }

    /// Summarises an untrained network.
    pub fn from_architecture(architecture: Architecture, classes: Vec<String>) -> Self {
        Self::from_header(Header::new(architecture, classes, architecture.input_px()))
    }

    /// Every layer with its input maps, as JSON, for rebuilding the network in another framework.
    /// Map 0 is the image, and map `n + 1` is the output of layer `n`.
    pub fn layers_to_json(&self) -> serde_json::Value {
        let graph = self.header.build_graph();
        serde_json::json!({
            "input_px": self.header.input_px,
            "frozen_through": self.header.architecture.frozen_through(),
            "channels": Vec::from_iter((0..=graph.layers.len()).map(|map| graph.channels(map))),
            "layers": graph.layers,
            "outputs": graph.outputs,
        })
    }

    fn from_header(header: Header) -> Self {
        let graph = header.build_graph();
        let side = header.input_px as u32;
        let shapes = graph.infer_shapes(compute_input_shape(side, side));
        let multiplications =
            graph.layers.iter().zip(&shapes[1..]).map(|(layer, output)| match &layer.op {
                Op::Conv(conv) => {
                    let weights = conv.filter.get_weight_dims(graph.channels(layer.inputs[0]));
                    weights.iter().product::<usize>() * output.height * output.width
                }
                _ => 0,
            });
        let trainable =
            graph.list_tensor_shapes().into_iter().filter(|(name, _)| is_trainable(name));
        let blocks = graph.blocks.iter().map(|&(kind, map)| Block {
            kind,
            output: [shapes[map].channels, shapes[map].height, shapes[map].width],
        });
        Self {
            header,
            parameters: trainable.map(|(_, dims)| dims.iter().product::<usize>()).sum(),
            gflops: 2e-9 * multiplications.sum::<usize>() as f64,
            blocks: blocks.collect(),
        }
    }
}
