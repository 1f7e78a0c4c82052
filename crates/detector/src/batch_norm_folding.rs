//! Folds batch normalisation and parallel branches into convolution weights, for inference.

use candle_core::Tensor;

use crate::Result;
use crate::graph::{Affine, Branch, Conv, Graph, Layer, Op};
use crate::kernels::batch_norm::Moments;
use crate::safetensors_io::{self, Tensors};

/// One layer's inference weights: a convolution's filter and bias, a concatenation's fusion
/// weights, or a channel filter's taps. Empty for other layers.
#[derive(Default)]
pub struct FoldedWeights {
    pub weights: Vec<f32>,
    pub bias: Vec<f32>,
}

impl FoldedWeights {
    /// Folds every layer of `graph`, in order.
    pub fn fold_layers(graph: &Graph, tensors: &Tensors) -> Result<Vec<Self>> {
        let layer = |Layer { inputs, op }: &Layer| {
            let weights = match op {
                Op::Conv(conv) => return Self::fold_conv(conv, graph.channels(inputs[0]), tensors),
                Op::Concat { fusion_weights: Some(name) } => {
                    safetensors_io::to_vec(&normalize_fusion_weights(&tensors[name])?)?
                }
                Op::Concat { fusion_weights: None } => vec![1.0; inputs.len()],
                Op::ChannelFilter { taps, .. } => safetensors_io::to_vec(&tensors[taps])?,
                _ => Vec::new(),
            };
            Ok(Self { weights, bias: Vec::new() })
        };
        graph.layers.iter().map(layer).collect()
    }

    /// Merges a convolution's branches, each with its batch normalisation, into one filter.
    fn fold_conv(conv: &Conv, inputs: usize, tensors: &Tensors) -> Result<Self> {
        let [size, _, inputs, outputs] = conv.filter.get_weight_dims(inputs);
        let mut sum =
            Self { weights: vec![0.0; size * size * inputs * outputs], bias: vec![0.0; outputs] };
        for branch in conv.list_branches() {
            let part =
                |part: &str| safetensors_io::to_vec(&tensors[&branch.format_tensor_name(part)]);
            let (factors, bias) = match conv.affine {
                Affine::BatchNorm => read_running_moments(&branch, tensors)?
                    .compute_affine_coefficients(&part("scale")?, &part("shift")?),
                Affine::Bias => (vec![1.0; outputs], part("bias")?),
                Affine::None => (vec![1.0; outputs], vec![0.0; outputs]),
            };
            let weights = match branch.filter {
                Some(_) => part("weight")?,
                None => (0..inputs * outputs)
                    .map(|index| f32::from(inputs == 1 || index / outputs == index % outputs))
                    .collect(),
            };
            // A 1×1 filter is added at the centre tap.
            let start = (sum.weights.len() - weights.len()) / 2;
            for (sum, weights) in
                sum.weights[start..].chunks_mut(outputs).zip(weights.chunks(outputs))
            {
                sum.iter_mut()
                    .zip(weights)
                    .zip(&factors)
                    .for_each(|((sum, w), factor)| *sum += w * factor);
            }
            sum.bias.iter_mut().zip(bias).for_each(|(sum, bias)| *sum += bias);
        }
        // Flush the weights of dead channels to zero: their products would be subnormal, which is
        // slow.
        sum.weights.iter_mut().for_each(|weight| *weight *= f32::from(weight.abs() >= 1e-15));
        Ok(sum)
    }
}

/// The running mean and variance of a batch-normalised branch.
pub fn read_running_moments(branch: &Branch, tensors: &Tensors) -> Result<Moments> {
    let part = |part: &str| safetensors_io::to_vec(&tensors[&branch.format_tensor_name(part)]);
    Ok(Moments { mean: part("mean")?, variance: part("variance")? })
}

/// BiFPN's fast normalised fusion (Tan et al. 2020).
pub fn normalize_fusion_weights(weights: &Tensor) -> candle_core::Result<Tensor> {
    let positive = weights.relu()?;
    positive.broadcast_div(&(positive.sum_all()? + 1e-4)?)
}
