//! Writes a model as ONNX, for other runtimes.
//!
//! The input `images` is one image, channels first, RGB from 0 to 1. The outputs are `boxes` and
//! `scores` before suppression, and each level's raw map as `head0` to `head2`. A model with
//! keypoints has a last output `keypoints`: x and y of `base`, then of `tip`, for each box.

mod proto;
mod writer;

use std::path::Path;

use prost::Message;

use self::proto::{Attribute, Tensor, ValueInfo};
use self::writer::GraphWriter;
use detector::architecture::compute_input_shape;
use detector::batch_norm_folding::FoldedWeights;
use detector::error::PathContext;
use detector::graph::{Conv, Layer, Op};
use detector::head::{BOX_VALUES, Head, KEYPOINT_VALUES, MAX_LOG_DISTANCE, Prior};
use detector::kernels::broadcast_reduce::{ReduceAxes, Reduction};
use detector::kernels::preprocess::{DEVIATION, MEAN};
use detector::kernels::{Activation, Shape, border};
use detector::model::MAX_INPUT_PX;
use detector::{Error, Model, Result, safetensors_io};

const INPUT: &str = "images";

/// Writes `model` for images of `size`, as width and height, or for a square of its input size.
/// Returns the size, which is rounded up to a multiple of 32.
pub fn export(model: &Model, size: Option<(u32, u32)>, file: &Path) -> Result<(usize, usize)> {
    let header = &model.header;
    let side = model.header.input_px as u32;
    let (width, height) = size.unwrap_or((side, side));
    if ![width, height].iter().all(|side| (1..=MAX_INPUT_PX).contains(&(*side as usize))) {
        return Err(Error::InvalidInput(format!(
            "the size is {width}×{height}; each side must be from 1 to {MAX_INPUT_PX} px"
        )));
    }
    let graph = header.build_graph();
    let input = compute_input_shape(width, height);
    let mut writer = GraphWriter::default();
    let shapes = graph.infer_shapes(input);
    writer.0.name = header.architecture.family().to_string();
    writer.0.input.push(ValueInfo::floats(INPUT, &to_channels_first(input)));

    let per_channel = |values: [f32; 3]| Tensor::floats(&[1, 3, 1, 1], values.into());
    let centered = writer.apply_constant("Sub", INPUT, per_channel(MEAN.map(|mean| mean / 255.0)));
    let mut maps = vec![writer.apply_constant(
        "Mul",
        &centered,
        per_channel(DEVIATION.map(|deviation| 255.0 / deviation)),
    )];
    for (layer, folded) in
        graph.layers.iter().zip(FoldedWeights::fold_layers(&graph, &model.tensors)?)
    {
        maps.push(write_layer(&mut writer, layer, folded, &maps, shapes[layer.inputs[0]]));
    }

    let levels = graph.outputs.iter().enumerate();
    let mut keypoints = Vec::new();
    let decoded = levels.clone().map(|(level, &map)| {
        let cell = |cell_index| {
            header.head().iter_cell_priors(
                level,
                shapes[map],
                input.width,
                cell_index,
                cell_index * shapes[map].channels,
            )
        };
        let priors: Vec<_> = (0..shapes[map].pixels()).flat_map(cell).collect();
        let (boxes, scores) =
            write_decoding(&mut writer, header.head(), &maps[map], shapes[map], &priors);
        keypoints.extend(write_keypoints(
            &mut writer,
            header.head(),
            &maps[map],
            shapes[map],
            &priors,
            &boxes,
        ));
        (boxes, scores, priors.len())
    });
    let (boxes, scores, counts): (Vec<_>, Vec<_>, Vec<_>) = decoded.collect();
    for (name, parts, width) in
        [("boxes", boxes, BOX_VALUES), ("scores", scores, header.classes.len())]
    {
        let all = writer.concat(&parts, 1);
        writer.add_output(name, &all, &[1, counts.iter().sum(), width]);
    }
    for (level, &map) in levels {
        writer.add_output(&format!("head{level}"), &maps[map], &to_channels_first(shapes[map]));
    }
    if header.has_keypoints {
        let all = writer.concat(&keypoints, 1);
        writer.add_output("keypoints", &all, &[1, counts.iter().sum(), KEYPOINT_VALUES]);
    }

    let metadata = proto::MetadataEntry {
        key: "pickd-model".into(),
        value: serde_json::to_string(header).with_path(file)?,
    };
    let onnx_model = proto::Model {
        ir_version: 8,
        producer_name: "pickd".into(),
        graph: writer.0,
        opset_import: vec![proto::OperatorSet { version: 17 }],
        metadata_props: vec![metadata],
    };
    safetensors_io::write_atomically(file, &onnx_model.encode_to_vec())?;
    Ok((input.width, input.height))
}

fn to_channels_first(shape: Shape) -> [usize; 4] {
    [shape.batch, shape.channels, shape.height, shape.width]
}

/// The attributes of a square window.
fn create_window_attributes(size: usize, stride: usize) -> Vec<Attribute> {
    let sides =
        [("kernel_shape", &[size; 2][..]), ("strides", &[stride; 2]), ("pads", &[border(size); 4])];
    sides.into_iter().map(|(name, values)| Attribute::ints(name, values)).collect()
}

/// `shape` is that of the layer's first input.
fn write_layer(
    writer: &mut GraphWriter,
    layer: &Layer,
    folded: FoldedWeights,
    maps: &[String],
    shape: Shape,
) -> String {
    let inputs: Vec<&str> = layer.inputs.iter().map(|map| maps[*map].as_str()).collect();
    let add_second_input = |writer: &mut GraphWriter, value: String| match inputs.get(1) {
        Some(second) => writer.add_node("Add", &[&value, second], &[]),
        None => value,
    };
    match &layer.op {
        Op::Conv(conv) => {
            let filtered = write_conv(writer, conv, folded, inputs[0], shape.channels);
            let activated = writer.add_activation(conv.activation, filtered);
            add_second_input(writer, activated)
        }
        Op::MaxPool(pool) => {
            writer.add_node("MaxPool", &inputs, &create_window_attributes(pool.size, pool.stride))
        }
        Op::Upsample => {
            let scales = writer.add_constant(Tensor::floats(&[4], vec![1.0, 1.0, 2.0, 2.0]));
            writer.add_node("Resize", &[inputs[0], "", &scales], &[])
        }
        Op::Sum(activation) => {
            let sum = add_second_input(writer, inputs[0].into());
            writer.add_activation(*activation, sum)
        }
        Op::Concat { fusion_weights } => {
            let parts =
                inputs.iter().zip(folded.weights).map(|(input, weight)| match fusion_weights {
                    Some(_) => writer.apply_scalar("Mul", input, weight),
                    None => input.to_string(),
                });
            let parts: Vec<_> = parts.collect();
            writer.concat(&parts, 1)
        }
        Op::Reduce(reduction, span) => {
            let axes: &[usize] = match span {
                ReduceAxes::Row => &[3],
                ReduceAxes::Column => &[2],
                ReduceAxes::Image => &[2, 3],
                ReduceAxes::Pixel => &[1],
            };
            let op = if *reduction == Reduction::Mean { "ReduceMean" } else { "ReduceMax" };
            writer.add_node(op, &inputs, &[Attribute::ints("axes", axes)])
        }
        Op::Scale => writer.add_node("Mul", &inputs, &[]),
        Op::ChannelFilter { size, .. } => {
            let line =
                writer.add_reshape(inputs[0], &[1, 1, shape.channels, shape.height * shape.width]);
            let taps = writer.add_constant(Tensor::floats(&[1, 1, *size, 1], folded.weights));
            let pads = Attribute::ints("pads", &[border(*size), 0, border(*size), 0]);
            let filtered = writer.add_node("Conv", &[&line, &taps], &[pads]);
            writer.add_reshape(&filtered, &to_channels_first(shape))
        }
    }
}

fn write_conv(
    writer: &mut GraphWriter,
    conv: &Conv,
    folded: FoldedWeights,
    input: &str,
    channels: usize,
) -> String {
    let [size, _, inputs, outputs] = conv.filter.get_weight_dims(channels);
    let pairs =
        (0..outputs).flat_map(|output| (0..inputs).map(move |input| input * outputs + output));
    let weights =
        pairs.flat_map(|pair| folded.weights[pair..].iter().step_by(inputs * outputs).copied());
    let weights =
        writer.add_constant(Tensor::floats(&[outputs, inputs, size, size], weights.collect()));
    let bias = writer.add_constant(Tensor::floats(&[outputs], folded.bias));
    let mut attributes = create_window_attributes(size, conv.filter.stride);
    attributes.push(Attribute::int("group", channels / inputs));
    writer.add_node("Conv", &[input, &weights, &bias], &attributes)
}

/// Rearranges a prediction map to one row per cell.
fn write_cell_rows(writer: &mut GraphWriter, map: &str, shape: Shape) -> String {
    let cells = writer.add_node("Transpose", &[map], &[Attribute::ints("perm", &[0, 2, 3, 1])]);
    writer.add_reshape(&cells, &[1, shape.height * shape.width, shape.channels])
}

/// [`Prior::keypoints`] for all of a level's `priors`, whose decoded boxes are `boxes`.
fn write_keypoints(
    writer: &mut GraphWriter,
    head: Head,
    map: &str,
    shape: Shape,
    priors: &[Prior],
    boxes: &str,
) -> Option<String> {
    let start = priors[0].keypoints_offset?;
    let cells = write_cell_rows(writer, map, shape);
    let values = writer.add_slice(&cells, start..start + KEYPOINT_VALUES * head.boxes_per_cell());
    let values = writer.add_reshape(&values, &[1, priors.len(), KEYPOINT_VALUES]);
    let top_left = writer.add_slice(boxes, 0..2);
    let bottom_right = writer.add_slice(boxes, 2..4);
    let sides = writer.add_node("Sub", &[&bottom_right, &top_left], &[]);
    let unit = writer.add_node("ReduceMean", &[&sides], &[Attribute::ints("axes", &[2])]);
    let corner_sum = writer.add_node("Add", &[&top_left, &bottom_right], &[]);
    let center = writer.apply_scalar("Mul", &corner_sum, 0.5);
    let centers = writer.concat(&[center.clone(), center], 2);
    let offsets = writer.add_node("Mul", &[&values, &unit], &[]);
    Some(writer.add_node("Add", &[&centers, &offsets], &[]))
}

/// [`Prior::edges`] and [`Prior::score`] for all of a level's `priors` at once.
fn write_decoding(
    writer: &mut GraphWriter,
    head: Head,
    map: &str,
    shape: Shape,
    priors: &[Prior],
) -> (String, String) {
    let cells = write_cell_rows(writer, map, shape);
    let part = |writer: &mut GraphWriter, start: usize, width: usize| {
        let part = writer.add_slice(&cells, start..start + width * head.boxes_per_cell());
        writer.add_reshape(&part, &[1, priors.len(), width])
    };
    let for_each_prior = |of: &dyn Fn(&Prior) -> [f32; 4]| {
        Tensor::floats(&[1, priors.len(), 4], priors.iter().flat_map(of).collect())
    };
    let first = priors[0];
    let values = part(writer, 0, BOX_VALUES);
    let classes = part(writer, first.classes_offset, head.classes);
    let scores = writer.add_activation(Activation::Sigmoid, classes);
    let Some(anchor) = first.anchor else {
        let clamped = writer.apply_scalar("Min", &values, MAX_LOG_DISTANCE);
        let distances = writer.add_node("Exp", &[&clamped], &[]);
        let signs = [-1.0, -1.0, 1.0, 1.0].map(|sign| sign * first.stride);
        let offsets = writer.apply_constant("Mul", &distances, Tensor::floats(&[4], signs.into()));
        return (
            writer.apply_constant("Add", &offsets, for_each_prior(&|p| [p.x, p.y, p.x, p.y])),
            scores,
        );
    };
    let fractions = writer.add_activation(Activation::Sigmoid, values);
    let [position, size] = [0..2, 2..4].map(|span| {
        let half = writer.add_slice(&fractions, span);
        writer.concat(&[half.clone(), half], 2)
    });
    let shifted = writer.apply_scalar("Mul", &position, 2.0 * first.stride);
    let centers = writer.apply_constant(
        "Add",
        &shifted,
        for_each_prior(&|p| [p.x, p.y, p.x, p.y].map(|centre| centre - p.stride)),
    );
    let squared = writer.add_node("Mul", &[&size, &size], &[]);
    let extents = for_each_prior(&|prior| {
        let [width, height] = prior.anchor.unwrap_or(anchor).size;
        [-width, -height, width, height].map(|side| 2.0 * side)
    });
    let offsets = writer.apply_constant("Mul", &squared, extents);
    let objects = part(writer, anchor.objectness_offset, 1);
    let objects = writer.add_activation(Activation::Sigmoid, objects);
    (
        writer.add_node("Add", &[&centers, &offsets], &[]),
        writer.add_node("Mul", &[&scores, &objects], &[]),
    )
}
