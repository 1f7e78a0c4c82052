//! The parts that the two papers' networks are built from.

use serde::{Deserialize, Serialize};

use super::PREDICTION;
use crate::graph::{Affine, Conv, Graph, MapId, Op};
use crate::head::Head;
use crate::kernels::Activation::{self, HardSwish, Linear, Relu, Sigmoid, Silu};
use crate::kernels::broadcast_reduce::{ReduceAxes, Reduction};
use crate::kernels::resample::MaxPool;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Attention {
    None,
    /// Efficient channel attention (Wang et al. 2020).
    Eca,
    /// Coordinate attention (Hou et al. 2021).
    Ca,
    /// The convolutional block attention module (Woo et al. 2018).
    Cbam,
}

/// Builds a graph block by block. Tensors are named by their block's number, as in the papers' tables.
pub struct GraphBuilder {
    pub graph: Graph,
    width: f64,
    /// The number of layers named so far in the current block.
    layer_count: usize,
}

impl GraphBuilder {
    pub fn new(width: f64) -> Self {
        Self { graph: Graph::default(), width, layer_count: 0 }
    }

    /// `channels` times the width multiplier, rounded up to a multiple of 8.
    pub fn scale_channels(&self, channels: usize) -> usize {
        ((channels as f64 * self.width).ceil() as usize).next_multiple_of(8)
    }

    /// Records the layers that `build` adds as one block of this `kind`.
    pub fn add_block(
        &mut self,
        kind: &'static str,
        build: impl FnOnce(&mut Self) -> MapId,
    ) -> MapId {
        self.layer_count = 0;
        let output = build(self);
        self.graph.blocks.push((kind, output));
        output
    }

    pub fn allocate_name(&mut self) -> String {
        self.layer_count += 1;
        format!("{}.{}", self.graph.blocks.len(), self.layer_count - 1)
    }

    pub fn channels(&self, map: MapId) -> usize {
        self.graph.channels(map)
    }

    /// Convolution, normalisation and SiLU.
    pub fn add_cbs(&mut self, input: MapId, size: usize, stride: usize, outputs: usize) -> MapId {
        let conv = Conv::new(self.allocate_name(), size, stride, outputs, Silu);
        self.graph.conv(input, conv)
    }

    pub fn add_concat(&mut self, inputs: &[MapId]) -> MapId {
        self.graph.push(inputs, Op::Concat { fusion_weights: None })
    }

    pub fn add_upsample(&mut self, input: MapId) -> MapId {
        self.add_block("Upsample", |b| b.graph.push(&[input], Op::Upsample))
    }

    /// GhostConv: half the outputs come from a convolution, and half from a depthwise convolution
    /// of those (Han et al. 2020).
    pub fn add_ghost_conv(
        &mut self,
        input: MapId,
        size: usize,
        stride: usize,
        outputs: usize,
        activation: Activation,
    ) -> MapId {
        let first = self.allocate_name();
        let second = self.allocate_name();
        let primary =
            self.graph.conv(input, Conv::new(first, size, stride, outputs / 2, activation));
        let ghosts =
            self.graph.conv(primary, Conv::new(second, 5, 1, outputs / 2, activation).depthwise());
        self.add_concat(&[primary, ghosts])
    }

    /// A ghost convolution, or a plain one.
    pub fn conv(
        &mut self,
        ghost: bool,
        input: MapId,
        size: usize,
        stride: usize,
        outputs: usize,
    ) -> MapId {
        if ghost {
            self.add_ghost_conv(input, size, stride, outputs, Silu)
        } else {
            self.add_cbs(input, size, stride, outputs)
        }
    }

    pub fn add_ghost_bottleneck(&mut self, input: MapId, outputs: usize) -> MapId {
        let narrow = self.add_ghost_conv(input, 1, 1, outputs / 2, Silu);
        let wide = self.add_ghost_conv(narrow, 1, 1, outputs, Linear);
        if self.channels(input) == outputs {
            return self.graph.push(&[wide, input], Op::Sum(Linear));
        }
        let shortcut = Conv::new(self.allocate_name(), 1, 1, outputs, Linear);
        self.graph.push(&[input, wide], Op::Conv(shortcut))
    }

    /// Concatenates the input with its max pools over 5, 9 and 13 pixels, as in SPPF.
    pub fn add_pooled_pyramid(&mut self, input: MapId) -> MapId {
        let mut maps = vec![input];
        for level in 0..3 {
            maps.push(self.graph.push(&[maps[level]], Op::MaxPool(MaxPool { size: 5, stride: 1 })));
        }
        self.add_concat(&maps)
    }

    /// Adds an attention block, unless `attention` is `None`.
    pub fn add_attention(&mut self, attention: Attention, input: MapId) -> MapId {
        match attention {
            Attention::None => input,
            Attention::Eca => self.add_block("ECA", |b| b.add_efficient_attention(input)),
            Attention::Ca => self.add_block("CA", |b| b.add_coordinate_attention(input)),
            Attention::Cbam => self.add_block("CBAM", |b| b.add_block_attention(input)),
        }
    }

    fn add_reduction(&mut self, input: MapId, reduction: Reduction, span: ReduceAxes) -> MapId {
        self.graph.push(&[input], Op::Reduce(reduction, span))
    }

    fn add_efficient_attention(&mut self, input: MapId) -> MapId {
        let size = (self.channels(input).ilog2() as usize).div_ceil(2) | 1;
        let filter = Op::ChannelFilter { taps: format!("{}.taps", self.allocate_name()), size };
        let means = self.add_reduction(input, Reduction::Mean, ReduceAxes::Image);
        let mixed = self.graph.push(&[means], filter);
        let gate = self.graph.push(&[mixed], Op::Sum(Sigmoid));
        self.graph.push(&[input, gate], Op::Scale)
    }

    /// Rows and columns share the first convolution. In training each is normalised by its own
    /// variance, where the original takes the mean of the two.
    fn add_coordinate_attention(&mut self, input: MapId) -> MapId {
        let channels = self.channels(input);
        let shared = Conv::new(self.allocate_name(), 1, 1, (channels / 32).max(8), HardSwish);
        [ReduceAxes::Row, ReduceAxes::Column].into_iter().fold(input, |map, span| {
            let means = self.add_reduction(input, Reduction::Mean, span);
            let squeezed = self.graph.conv(means, shared.clone());
            let widen = Conv::biased(self.allocate_name(), channels, Sigmoid);
            let gate = self.graph.conv(squeezed, widen);
            self.graph.push(&[map, gate], Op::Scale)
        })
    }

    fn add_block_attention(&mut self, input: MapId) -> MapId {
        let channels = self.channels(input);
        let mut unbiased_conv = |size, outputs, activation| Conv {
            affine: Affine::None,
            ..Conv::new(self.allocate_name(), size, 1, outputs, activation)
        };
        let squeeze = unbiased_conv(1, (channels / 16).max(2), Relu);
        let widen = unbiased_conv(1, channels, Linear);
        let spatial = unbiased_conv(7, 1, Sigmoid);
        let pooled_kinds = [Reduction::Mean, Reduction::Max];
        let branches = pooled_kinds.map(|reduction| {
            let pooled = self.add_reduction(input, reduction, ReduceAxes::Image);
            let squeezed = self.graph.conv(pooled, squeeze.clone());
            self.graph.conv(squeezed, widen.clone())
        });
        let gate = self.graph.push(&branches, Op::Sum(Sigmoid));
        let gated = self.graph.push(&[input, gate], Op::Scale);
        let pooled =
            pooled_kinds.map(|reduction| self.add_reduction(gated, reduction, ReduceAxes::Pixel));
        let pooled = self.add_concat(&pooled);
        let gate = self.graph.conv(pooled, spatial);
        self.graph.push(&[gated, gate], Op::Scale)
    }

    /// Ends the network with one convolution at each level.
    pub fn add_coupled_head(mut self, levels: [MapId; 3], head: Head) -> Graph {
        for (level, input) in levels.into_iter().enumerate() {
            let conv = Conv::biased(format!("{PREDICTION}{level}"), head.channels(), Linear);
            let output = self.add_block("Detect", |b| b.graph.conv(input, conv));
            self.graph.outputs.push(output);
        }
        self.graph
    }
}
