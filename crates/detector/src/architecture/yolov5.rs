//! Improved YOLOv5s (Zhang et al. 2022). With every switch off, it is YOLOv5s.

use serde::{Deserialize, Serialize};

use super::blocks::{Attention, GraphBuilder};
use crate::graph::{Conv, Graph, INPUT_MAP, MapId, Op};
use crate::head::Head;
use crate::kernels::Activation::Silu;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Switches {
    /// The channel multiplier, relative to the paper.
    pub width: f64,
    /// GhostConv for the convolutions between blocks, and C3Ghost in the backbone.
    ghost: bool,
    attention: Attention,
    /// Weighted concatenations, and two more paths from the backbone.
    bifpn: bool,
}

pub const PAPER: Switches =
    Switches { width: 1.0, ghost: true, attention: Attention::Ca, bifpn: true };

/// What a C3 block repeats.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Bottleneck {
    Ghost,
    Residual,
    Plain,
}

pub fn build_graph(Switches { width, ghost, attention, bifpn }: Switches, head: Head) -> Graph {
    let mut builder = GraphBuilder::new(width);
    let b = &mut builder;
    let conv = |b: &mut GraphBuilder, input, size, stride, outputs| {
        b.add_block(if ghost { "GhostConv" } else { "Conv" }, |b| {
            b.conv(ghost, input, size, stride, b.scale_channels(outputs))
        })
    };
    let stage = |b: &mut GraphBuilder, input, outputs, repeats| {
        let downsampled = conv(b, input, 3, 2, outputs);
        add_c3(
            b,
            downsampled,
            outputs,
            repeats,
            if ghost { Bottleneck::Ghost } else { Bottleneck::Residual },
        )
    };
    let attended_stage = |b: &mut GraphBuilder, input, outputs, repeats| {
        let map = stage(b, input, outputs, repeats);
        b.add_attention(attention, map)
    };
    // A third input is BiFPN's own path.
    let merge = |b: &mut GraphBuilder, inputs: &[MapId], outputs| {
        let concatenated = if bifpn {
            b.add_block("BiFPN_Concat", |b| {
                let fusion_weights = Some(format!("{}.shares", b.allocate_name()));
                b.graph.push(inputs, Op::Concat { fusion_weights })
            })
        } else {
            b.add_block("Concat", |b| b.add_concat(&inputs[..2]))
        };
        add_c3(b, concatenated, outputs, 1, Bottleneck::Plain)
    };

    let stem = b.add_block("Conv", |b| b.add_cbs(INPUT_MAP, 6, 2, b.scale_channels(32)));
    let quarter = stage(b, stem, 64, 1);
    let fine = attended_stage(b, quarter, 128, 2);
    let middle = attended_stage(b, fine, 256, 3);
    let coarse = attended_stage(b, middle, 512, 1);
    let pooled = b.add_block("SPPF", |b| {
        let narrow = b.add_cbs(coarse, 1, 1, b.channels(coarse) / 2);
        let pyramid = b.add_pooled_pyramid(narrow);
        b.add_cbs(pyramid, 1, 1, b.scale_channels(512))
    });
    let pooled = b.add_attention(attention, pooled);

    let coarse_lateral = conv(b, pooled, 1, 1, 256);
    let upsampled = b.add_upsample(coarse_lateral);
    let merged = merge(b, &[upsampled, middle], 256);
    let middle_lateral = conv(b, merged, 1, 1, 128);
    let upsampled = b.add_upsample(middle_lateral);
    let merged = merge(b, &[upsampled, fine], 128);

    let mut levels = [b.add_attention(attention, merged); 3];
    for (level, lateral, backbone, outputs) in
        [(1, middle_lateral, middle, 256), (2, coarse_lateral, coarse, 512)]
    {
        let downsampled = conv(b, levels[level - 1], 3, 2, outputs / 2);
        let merged = merge(b, &[downsampled, lateral, backbone], outputs);
        levels[level] = b.add_attention(attention, merged);
    }
    builder.add_coupled_head(levels, head)
}

fn add_c3(
    b: &mut GraphBuilder,
    input: MapId,
    outputs: usize,
    repeats: usize,
    kind: Bottleneck,
) -> MapId {
    b.add_block(if kind == Bottleneck::Ghost { "C3Ghost" } else { "C3" }, |b| {
        let half = b.scale_channels(outputs) / 2;
        let mut deep = b.add_cbs(input, 1, 1, half);
        for _ in 0..repeats {
            deep = match kind {
                Bottleneck::Ghost => b.add_ghost_bottleneck(deep, half),
                Bottleneck::Residual | Bottleneck::Plain => {
                    let mixed = b.add_cbs(deep, 1, 1, half);
                    let spatial = Op::Conv(Conv::new(b.allocate_name(), 3, 1, half, Silu));
                    b.graph.push(
                        &[mixed, deep][..if kind == Bottleneck::Plain { 1 } else { 2 }],
                        spatial,
                    )
                }
            };
        }
        let shallow = b.add_cbs(input, 1, 1, half);
        let both = b.add_concat(&[deep, shallow]);
        b.add_cbs(both, 1, 1, 2 * half)
    })
}
