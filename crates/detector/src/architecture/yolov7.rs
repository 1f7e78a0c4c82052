//! RDE-YOLOv7, as its paper's Table 3 lists it. With every switch off, it is YOLOv7.

use serde::{Deserialize, Serialize};

use super::PREDICTION;
use super::blocks::{Attention, GraphBuilder};
use crate::graph::{Conv, Graph, INPUT_MAP, MapId, Op};
use crate::head::Head;
use crate::kernels::Activation::{Linear, Relu, Silu};
use crate::kernels::resample::MaxPool;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Switches {
    /// The channel multiplier, relative to the paper.
    pub width: f64,
    stage: Stage,
    /// After each stage of the backbone, and after each ELAN-W.
    backbone_attention: Attention,
    head_attention: Attention,
    decoupled: bool,
    /// Ghost convolutions in SPPCSPC.
    ghost_spp: bool,
}

pub const PAPER: Switches = Switches {
    width: 1.0,
    stage: Stage::Repghost,
    backbone_attention: Attention::Eca,
    head_attention: Attention::Eca,
    decoupled: true,
    ghost_spp: false,
};

/// The block type of each backbone stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Stage {
    Elan,
    Ghost,
    Repghost,
}

pub fn build_graph(switches: Switches, head: Head) -> Graph {
    let mut builder = GraphBuilder::new(switches.width);
    let b = &mut builder;
    let cbs = |b: &mut GraphBuilder, input, size, stride, outputs| {
        b.add_block("CBS", |b| b.add_cbs(input, size, stride, b.scale_channels(outputs)))
    };
    let stage = |b: &mut GraphBuilder, input, hidden, outputs| {
        let hidden = b.scale_channels(hidden);
        let outputs = b.scale_channels(outputs);
        let map = match switches.stage {
            Stage::Elan => {
                b.add_block("ELAN", |b| add_elan(b, input, [hidden, hidden, outputs], 2))
            }
            Stage::Ghost => {
                b.add_block("GhostBottleneck", |b| b.add_ghost_bottleneck(input, outputs))
            }
            Stage::Repghost => b.add_block("RepGhost", |b| add_repghost(b, input, outputs)),
        };
        b.add_attention(switches.backbone_attention, map)
    };
    // Returns the ELAN-W's output before and after attention.
    let merge = |b: &mut GraphBuilder, inputs: [MapId; 2], outputs| {
        let concatenated = b.add_block("Concat", |b| b.add_concat(&inputs));
        let outputs = b.scale_channels(outputs);
        let map = b
            .add_block("ELAN-W", |b| add_elan(b, concatenated, [outputs, outputs / 2, outputs], 1));
        (map, b.add_attention(switches.head_attention, map))
    };

    let stem = [(1, 32), (2, 64), (1, 64), (2, 128)];
    let stem =
        stem.into_iter().fold(INPUT_MAP, |map, (stride, outputs)| cbs(b, map, 3, stride, outputs));
    let mut map = stage(b, stem, 64, 256);
    let [fine, middle, coarse] = [(128, 512), (256, 1024), (256, 1024)].map(|(hidden, outputs)| {
        let downsampled = b.add_block("MP1", |b| add_max_pool_block(b, map, b.channels(map) / 2));
        map = stage(b, downsampled, hidden, outputs);
        map
    });
    let pooled = b.add_block("SPPCSPC", |b| add_sppcspc(b, coarse, switches.ghost_spp));

    let top_down = |b: &mut GraphBuilder, above, lateral_input, outputs| {
        let narrow = cbs(b, above, 1, 1, outputs);
        let upsampled = b.add_upsample(narrow);
        let lateral = cbs(b, lateral_input, 1, 1, outputs);
        merge(b, [upsampled, lateral], outputs)
    };
    let (middle_lateral, attended) = top_down(b, pooled, middle, 256);
    let mut levels = [top_down(b, attended, fine, 128).1; 3];
    for (level, lateral, outputs) in [(1, middle_lateral, 256), (2, pooled, 512)] {
        let below = levels[level - 1];
        let downsampled = b.add_block("MP2", |b| add_max_pool_block(b, below, b.channels(below)));
        levels[level] = merge(b, [lateral, downsampled], outputs).1;
    }
    let levels = levels.map(|map| {
        b.add_block("REP", |b| {
            let conv = Conv::new(b.allocate_name(), 3, 1, 2 * b.channels(map), Silu);
            b.graph.conv(map, Conv { with_pointwise: true, ..conv })
        })
    });
    if switches.decoupled {
        add_decoupled_head(builder, levels, head)
    } else {
        builder.add_coupled_head(levels, head)
    }
}

/// A chain of four 3×3 convolutions, of which every `tap`-th output is kept.
fn add_elan(
    b: &mut GraphBuilder,
    input: MapId,
    [first, chained, outputs]: [usize; 3],
    tap: usize,
) -> MapId {
    let mut kept = vec![b.add_cbs(input, 1, 1, first), b.add_cbs(input, 1, 1, first)];
    let mut map = kept[1];
    for link in 1..=4 {
        map = b.add_cbs(map, 3, 1, chained);
        kept.extend((link % tap == 0).then_some(map));
    }
    let concatenated = b.add_concat(&kept);
    b.add_cbs(concatenated, 1, 1, outputs)
}

/// RepGhost: the ghost features are added to their source instead of concatenated, so the sum folds
/// into one filter (Chen et al. 2022).
fn add_repghost(b: &mut GraphBuilder, input: MapId, outputs: usize) -> MapId {
    let primary = Conv::new(b.allocate_name(), 1, 1, outputs, Relu);
    let ghosts = Conv {
        with_identity: true,
        ..Conv::new(b.allocate_name(), 3, 1, outputs, Relu).depthwise()
    };
    let primary = b.graph.conv(input, primary);
    b.graph.conv(primary, ghosts)
}

/// Downsamples by 2 with a max pool and with a strided convolution, each giving `branch_channels`
/// channels.
fn add_max_pool_block(b: &mut GraphBuilder, input: MapId, branch_channels: usize) -> MapId {
    let pooled = b.graph.push(&[input], Op::MaxPool(MaxPool { size: 2, stride: 2 }));
    let pooled = b.add_cbs(pooled, 1, 1, branch_channels);
    let narrow = b.add_cbs(input, 1, 1, branch_channels);
    let strided = b.add_cbs(narrow, 3, 2, branch_channels);
    b.add_concat(&[strided, pooled])
}

fn add_sppcspc(b: &mut GraphBuilder, input: MapId, ghost: bool) -> MapId {
    let outputs = b.scale_channels(512);
    let chain = |b: &mut GraphBuilder, input, sizes: &[usize]| {
        sizes.iter().fold(input, |map, size| b.conv(ghost, map, *size, 1, outputs))
    };
    let deep = chain(b, input, &[1, 3, 1]);
    let deep = b.add_pooled_pyramid(deep);
    let paths = [chain(b, deep, &[1, 3]), chain(b, input, &[1])];
    let concatenated = b.add_concat(&paths);
    chain(b, concatenated, &[1])
}

/// Separate convolution towers for classes, and for boxes with objectness (Ge et al. 2021).
fn add_decoupled_head(mut builder: GraphBuilder, levels: [MapId; 3], head: Head) -> Graph {
    for (level, input) in levels.into_iter().enumerate() {
        let output = builder.add_block("Decoupled head", |b| {
            let width = b.scale_channels(256);
            let stem = b.add_cbs(input, 1, 1, width);
            let parts = [
                ("boxes", head.channels() - head.class_channels()),
                ("classes", head.class_channels()),
            ];
            let parts = parts.map(|(part, outputs)| {
                let tower = (0..2).fold(stem, |map, _| b.add_cbs(map, 3, 1, width));
                b.graph.conv(
                    tower,
                    Conv::biased(format!("{PREDICTION}{level}.{part}"), outputs, Linear),
                )
            });
            b.add_concat(&parts)
        });
        builder.graph.outputs.push(output);
    }
    builder.graph
}
