//! The default network: the first four stages of MobileNetV4-Conv-S, a top-down pyramid of separable
//! convolutions, and an anchor-free head.

use super::{BACKBONE, PREDICTION};
use crate::graph::{Conv, Graph, INPUT_MAP, MapId, Op};
use crate::head::Head;
use crate::kernels::Activation::{Linear, Relu};
use crate::kernels::resample::MaxPool;

/// The last map of the frozen pretrained layers. They extract edges and colours, and their large
/// maps would take a third of each step.
pub const FROZEN_THROUGH: MapId = 3;

/// `width` is the pyramid's, in channels.
pub fn build_graph(width: usize, head: Head) -> Graph {
    let mut graph = Graph::default();
    let stages = add_backbone(&mut graph);
    graph.blocks.extend(stages.map(|map| ("Backbone stage", map)));
    add_pyramid(&mut graph, stages, width, head);
    graph
}

/// An inverted bottleneck. A kernel size of 0 omits that depthwise convolution.
struct Bottleneck {
    /// The kernel size of the depthwise convolution before the expansion.
    first_size: usize,
    /// The kernel size of the depthwise convolution after the expansion.
    middle_size: usize,
    /// The channel count after the expansion.
    expanded_channel_count: usize,
}

const STRIDE_16: [Bottleneck; 6] = [
    Bottleneck { first_size: 5, middle_size: 5, expanded_channel_count: 192 },
    Bottleneck { first_size: 0, middle_size: 3, expanded_channel_count: 192 },
    Bottleneck { first_size: 0, middle_size: 3, expanded_channel_count: 192 },
    Bottleneck { first_size: 0, middle_size: 3, expanded_channel_count: 192 },
    Bottleneck { first_size: 0, middle_size: 3, expanded_channel_count: 192 },
    Bottleneck { first_size: 3, middle_size: 0, expanded_channel_count: 384 },
];
const STRIDE_32: [Bottleneck; 6] = [
    Bottleneck { first_size: 3, middle_size: 3, expanded_channel_count: 576 },
    Bottleneck { first_size: 5, middle_size: 5, expanded_channel_count: 512 },
    Bottleneck { first_size: 0, middle_size: 5, expanded_channel_count: 512 },
    Bottleneck { first_size: 0, middle_size: 5, expanded_channel_count: 384 },
    Bottleneck { first_size: 0, middle_size: 3, expanded_channel_count: 512 },
    Bottleneck { first_size: 0, middle_size: 3, expanded_channel_count: 512 },
];

/// Returns the maps at strides 8, 16 and 32. Layer names follow timm's, for loading its weights.
fn add_backbone(graph: &mut Graph) -> [MapId; 3] {
    let plain = [
        ("stem", 3, 2, 32),
        ("blocks.0.0", 3, 2, 32),
        ("blocks.0.1", 1, 1, 32),
        ("blocks.1.0", 3, 2, 96),
        ("blocks.1.1", 1, 1, 64),
    ];
    let fine = plain.into_iter().fold(INPUT_MAP, |map, (name, size, stride, outputs)| {
        graph.conv(map, Conv::new(format!("{BACKBONE}{name}"), size, stride, outputs, Relu))
    });
    let middle = add_stage(graph, fine, 2, STRIDE_16, 96);
    [fine, middle, add_stage(graph, middle, 3, STRIDE_32, 128)]
}

fn add_stage(
    graph: &mut Graph,
    mut map: MapId,
    stage: usize,
    blocks: [Bottleneck; 6],
    width: usize,
) -> MapId {
    for (block, Bottleneck { first_size, middle_size, expanded_channel_count }) in
        blocks.into_iter().enumerate()
    {
        let name = |part: &str| format!("{BACKBONE}blocks.{stage}.{block}.{part}");
        let stride = if block == 0 { 2 } else { 1 };
        let input = map;
        if first_size > 0 {
            let channels = graph.channels(map);
            map = graph.conv(
                map,
                Conv::new(name("dw_start"), first_size, 1, channels, Linear).depthwise(),
            );
        }
        map = graph.conv(map, Conv::new(name("pw_exp"), 1, 1, expanded_channel_count, Relu));
        if middle_size > 0 {
            map = graph.conv(
                map,
                Conv::new(name("dw_mid"), middle_size, stride, expanded_channel_count, Relu)
                    .depthwise(),
            );
        }
        let projection = Op::Conv(Conv::new(name("pw_proj"), 1, 1, width, Linear));
        map = graph.push(&[map, input][..if block == 0 { 1 } else { 2 }], projection);
    }
    map
}

fn add_separable_conv(graph: &mut Graph, input: MapId, name: &str) -> MapId {
    let width = graph.channels(input);
    let map =
        graph.conv(input, Conv::new(format!("{name}.spatial"), 5, 1, width, Linear).depthwise());
    graph.conv(map, Conv::new(format!("{name}.mix"), 1, 1, width, Relu))
}

fn add_pyramid(graph: &mut Graph, stages: [MapId; 3], width: usize, head: Head) {
    // The coarsest level takes its context from a max pool, as finer levels do from the level
    // above.
    let pooled = graph.push(&[stages[2]], Op::MaxPool(MaxPool { size: 5, stride: 1 }));
    let mut context = graph.conv(pooled, Conv::new("pyramid.context".into(), 1, 1, width, Relu));
    for (level, stage) in stages.into_iter().enumerate().rev() {
        let lateral = Conv::new(format!("pyramid.{level}.lateral"), 1, 1, width, Relu);
        let merged = graph.push(&[stage, context], Op::Conv(lateral));
        let features = add_separable_conv(graph, merged, &format!("pyramid.{level}"));
        let refined = add_separable_conv(graph, features, &format!("head.{level}"));
        let output = graph
            .conv(refined, Conv::biased(format!("{PREDICTION}{level}"), head.channels(), Linear));
        graph.blocks.extend([("Pyramid level", features), ("Head", output)]);
        graph.outputs.insert(0, output);
        if level > 0 {
            context = graph.push(&[features], Op::Upsample);
        }
    }
}
