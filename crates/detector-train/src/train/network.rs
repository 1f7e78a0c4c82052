//! A training pass on the CPU, on candle's autograd.

use candle_core::{Device, Tensor};
use image::RgbImage;
use rayon::prelude::*;

use super::backend::TrainingBackend;
use super::custom_op::get_shape;
use super::loss::Loss;
use super::ops::{self, BatchNormOp};
use detector::architecture::compute_input_shape;
use detector::fused::FusedNetwork;
use detector::graph::{Affine, Branch, Graph, INPUT_MAP, MapId};
use detector::head::{Head, Prior};
use detector::kernels::Activation;
use detector::kernels::batch_norm::Moments;
use detector::kernels::broadcast_reduce::{ReduceAxes, Reduction};
use detector::kernels::preprocess::Preprocessor;
use detector::kernels::resample::MaxPool;
use detector::model::Model;
use detector::safetensors_io::{self, Tensors};
use detector::{Result, batch_norm_folding};

/// Computes the loss of predictions, which are ordered by image, then by level.
pub type LossFn<'a> = &'a dyn Fn(&[f32], &[Prior]) -> Loss;

/// The result of a forward and a backward pass over one batch.
pub struct BatchGradients {
    pub loss: f32,
    pub gradients: Tensors,
    /// The batch statistics of each batch-normalised branch.
    pub moments: Vec<(Branch, Moments)>,
}

/// A graph split into a frozen prefix, which runs fused, and the trainable remainder.
pub struct TrainingNetwork {
    graph: Graph,
    head: Head,
    frozen: FusedNetwork,
    frozen_through: MapId,
}

impl TrainingNetwork {
    pub fn new(model: &Model) -> Result<Self> {
        Self::with_frozen_prefix(model, model.header.architecture.frozen_through())
    }

    fn with_frozen_prefix(model: &Model, frozen_through: MapId) -> Result<Self> {
        let graph = model.header.build_graph();
        let head = model.header.head();
        let frozen = FusedNetwork::new(graph.subgraph(frozen_through), &model.tensors)?;
        Ok(Self { graph, head, frozen, frozen_through })
    }

    /// `images` must share one size.
    pub fn compute_gradients(
        &self,
        tensors: &Tensors,
        images: &[&RgbImage],
        loss_fn: LossFn,
    ) -> Result<BatchGradients> {
        let tensors = &safetensors_io::with_variables(
            tensors,
            self.graph.list_trainable_after(self.frozen_through),
        )?;
        let mut backend = CpuBackend { tensors, is_training: true, moments: Vec::new() };
        let (predictions, priors) = self.predict(&mut backend, images)?;
        let Loss { value, gradients } = loss_fn(&safetensors_io::to_vec(&predictions)?, &priors);
        let gradients = Tensor::from_vec(gradients, predictions.shape(), &Device::Cpu)?;
        let all_gradients = (predictions * gradients)?.sum_all()?.backward()?;
        let gradients =
            tensors.iter().filter(|(_, tensor)| tensor.is_variable()).map(|(name, tensor)| {
                (
                    name.clone(),
                    all_gradients
                        .get(tensor)
                        .expect("every trainable tensor has a gradient")
                        .detach(),
                )
            });
        Ok(BatchGradients { loss: value, gradients: gradients.collect(), moments: backend.moments })
    }

    fn predict(
        &self,
        backend: &mut CpuBackend,
        images: &[&RgbImage],
    ) -> Result<(Tensor, Vec<Prior>)> {
        let levels =
            backend.run(&self.graph, self.frozen_through, self.compute_frozen_features(images)?)?;
        let shapes = levels.iter().map(get_shape).collect::<candle_core::Result<Vec<_>>>()?;
        let flat = levels
            .iter()
            .map(|level| level.flatten_from(1))
            .collect::<candle_core::Result<Vec<_>>>()?;
        let width = compute_input_shape(images[0].width(), 1).width;
        Ok((Tensor::cat(&flat, 1)?, self.head.list_priors(shapes.into_iter(), width)))
    }

    fn compute_frozen_features(&self, images: &[&RgbImage]) -> Result<Tensor> {
        let preprocessor = Preprocessor::new([images[0].dimensions(); 2]);
        let features = images.par_iter().map_with(self.frozen.clone(), |frozen, image| {
            frozen.set_input(image, &preprocessor);
            frozen.run();
            let (shape, values) =
                frozen.outputs().last().expect("the frozen layers have one output");
            Tensor::from_slice(values, shape.dims(), &Device::Cpu)
        });
        Ok(Tensor::cat(&features.collect::<candle_core::Result<Vec<_>>>()?, 0)?)
    }
}

struct CpuBackend<'a> {
    tensors: &'a Tensors,
    /// Normalise with each batch's statistics instead of the running ones.
    is_training: bool,
    moments: Vec<(Branch, Moments)>,
}

impl TrainingBackend for CpuBackend<'_> {
    type FeatureMap = Tensor;

    fn branch(
        &mut self,
        branch: Branch,
        affine: Affine,
        x: &Tensor,
        activation: Activation,
    ) -> Result<Tensor> {
        let part = |part: &str| &self.tensors[&branch.format_tensor_name(part)];
        if let Some(filter) = branch.filter.filter(|_| affine != Affine::BatchNorm) {
            let y = ops::conv(x, part("weight"), filter)?;
            let y = if affine == Affine::Bias { y.broadcast_add(part("bias"))? } else { y };
            return Ok(ops::sum(activation, &y, None)?);
        }
        let running = (!self.is_training)
            .then(|| batch_norm_folding::read_running_moments(&branch, self.tensors))
            .transpose()?;
        let norm = BatchNormOp { scale: part("scale"), shift: part("shift"), activation, running };
        let (y, batch_moments) = match branch.filter {
            Some(filter) => norm.apply_after_conv(filter, x, part("weight"))?,
            None => norm.apply(x)?,
        };
        self.moments.push((branch, batch_moments));
        Ok(y)
    }

    fn sum(&mut self, activation: Activation, a: &Tensor, b: Option<&Tensor>) -> Result<Tensor> {
        Ok(ops::sum(activation, a, b)?)
    }

    fn max_pool(&mut self, x: &Tensor, pool: MaxPool) -> Result<Tensor> {
        Ok(ops::max_pool(x, pool)?)
    }

    fn upsample(&mut self, x: &Tensor) -> Result<Tensor> {
        Ok(ops::upsample(x)?)
    }

    fn concat(&mut self, mut parts: Vec<Tensor>, fusion_weights: Option<&str>) -> Result<Tensor> {
        if let Some(name) = fusion_weights {
            let fusion_weights = batch_norm_folding::normalize_fusion_weights(&self.tensors[name])?;
            for (index, part) in parts.iter_mut().enumerate() {
                let weight = fusion_weights.narrow(0, index, 1)?.broadcast_as((
                    part.dim(0)?,
                    1,
                    1,
                    part.dim(3)?,
                ))?;
                *part = ops::scale(part, &weight)?;
            }
        }
        Ok(ops::concat(&parts)?)
    }

    fn reduce(&mut self, x: &Tensor, reduction: Reduction, span: ReduceAxes) -> Result<Tensor> {
        Ok(ops::reduce(x, reduction, span)?)
    }

    fn scale(&mut self, x: &Tensor, factors: &Tensor) -> Result<Tensor> {
        Ok(ops::scale(x, factors)?)
    }

    fn apply_channel_filter(&mut self, x: &Tensor, taps: &str) -> Result<Tensor> {
        Ok(ops::apply_channel_filter(x, &self.tensors[taps])?)
    }
}

/// A model's raw predictions for `image`, without resizing: from the training form, then from the
/// fused form. Each holds the levels' maps consecutively, in NHWC layout.
pub fn run_training_and_fused(model: &Model, image: &RgbImage) -> Result<[Vec<f32>; 2]> {
    let network = TrainingNetwork::with_frozen_prefix(model, INPUT_MAP)?;
    let mut backend =
        CpuBackend { tensors: &model.tensors, is_training: false, moments: Vec::new() };
    let unfolded = safetensors_io::to_vec(&network.predict(&mut backend, &[image])?.0)?;
    let mut fused = FusedNetwork::new(network.graph, &model.tensors)?;
    fused.set_input(image, &Preprocessor::new([image.dimensions(); 2]));
    fused.run();
    Ok([unfolded, fused.outputs().flat_map(|(_, map)| map).copied().collect()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fused_predictions_match_the_training_form_for_every_network() {
        let image =
            RgbImage::from_fn(96, 64, |x, y| [x as u8, (x * y) as u8, (3 * y) as u8].into());
        for model in crate::train::test_models::build_test_models() {
            let [unfolded, fused] = run_training_and_fused(&model, &image).unwrap();
            assert_eq!(unfolded.len(), fused.len());
            let max_error =
                unfolded.iter().zip(fused).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
            assert!(max_error < 2e-5, "{:?}: they differ by {max_error}", model.architecture());
        }
    }
}
