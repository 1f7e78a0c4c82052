//! A training pass on the GPU, as a forward and a backward CUDA graph. The loss and the optimiser
//! run on the CPU.
//!
//! Feature maps are f32, and GEMM operands are rounded to TF32, which needs no loss scaling.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::Mutex;

use candle_core::{Device, Tensor, Var};
use image::RgbImage;

use super::tape::{Tape, TracedMap};
use crate::train::{BatchGradients, LossFn, TrainingBackend, with_values};
use detector::batch_norm_folding::{self, FoldedWeights};
use detector::cuda::driver::{Gpu, LoadedProgram};
use detector::cuda::program::{DeviceSlice, Precision, Program};
use detector::graph::{Branch, Graph, MapId, Op};
use detector::head::{Head, Prior};
use detector::kernels::batch_norm::Moments;
use detector::kernels::preprocess::Preprocessor;
use detector::safetensors_io::Tensors;
use detector::{Model, Result};

/// Tensors start at multiples of this many values, for 128-bit loads.
const ALIGNMENT: usize = 4;

pub struct GpuTrainer {
    gpu: Gpu,
    graph: Graph,
    head: Head,
    frozen_through: MapId,
    frozen: Vec<FoldedWeights>,
    spans: BTreeMap<String, Range<usize>>,
    /// Keyed by batch size. The image size is constant within a run.
    passes: Mutex<BTreeMap<usize, CompiledPass>>,
}

struct CompiledPass {
    loaded: LoadedProgram,
    rgb: DeviceSlice,
    weights: DeviceSlice,
    gradients: DeviceSlice,
    moments: DeviceSlice,
    branches: Vec<(Branch, Range<usize>)>,
    levels: Vec<TracedMap>,
    priors: Vec<Prior>,
    /// Host staging buffer for weight uploads and gradient downloads.
    values: Vec<f32>,
}

/// A weighted concatenation. The GPU receives only the `normalized` weights.
struct WeightedConcat {
    weights: Var,
    normalized: Tensor,
}

impl GpuTrainer {
    pub fn new(gpu: Gpu, model: &Model) -> Result<Self> {
        let graph = model.header.build_graph();
        let frozen_through = model.header.architecture.frozen_through();
        let mut end = 0_usize;
        let spans = graph.list_trainable_after(frozen_through).map(|name| {
            let start = end.next_multiple_of(ALIGNMENT);
            end = start + model.tensors[&name].elem_count();
            (name, start..end)
        });
        Ok(Self {
            gpu,
            head: model.header.head(),
            frozen_through,
            frozen: FoldedWeights::fold_layers(&graph.subgraph(frozen_through), &model.tensors)?,
            spans: spans.collect(),
            passes: Mutex::default(),
            graph,
        })
    }

    fn compile_pass(&self, batch: usize, size: (u32, u32)) -> Result<CompiledPass> {
        let mut program = Program::new(Precision::Single);
        let (rgb, input) = program.add_preprocessing(&Preprocessor::new([size; 2]), batch);
        let features = program.add_folded_graph(
            &self.graph.subgraph(self.frozen_through),
            &self.frozen,
            input,
        )[0];
        let norm_channel_counts = self.graph.layers.iter().map(|layer| match &layer.op {
            Op::Conv(conv) => conv.list_branches().len() * conv.filter.outputs,
            _ => 0,
        });
        let mut tape = Tape::new(program, &self.spans, norm_channel_counts.sum());
        let features = tape.trace_frozen(features);
        let levels = tape.run(&self.graph, self.frozen_through, features)?;
        tape.finish_backward();
        let priors =
            self.head.list_priors(levels.iter().map(|level| level.value.shape), input.shape.width);
        let Tape { program, weights, gradients, moments, branches, .. } = tape;
        Ok(CompiledPass {
            loaded: self.gpu.load(&program)?,
            rgb,
            weights,
            gradients,
            moments,
            branches,
            levels,
            priors,
            values: Vec::new(),
        })
    }

    /// Runs a forward and a backward pass. `images` must have the same size in every call.
    pub fn compute_gradients(
        &self,
        tensors: &Tensors,
        images: &[&RgbImage],
        loss_fn: LossFn,
    ) -> Result<BatchGradients> {
        let mut passes = self.passes.lock().expect("a panic ends the training");
        let pass = match passes.entry(images.len()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(new) => {
                new.insert(self.compile_pass(images.len(), images[0].dimensions())?)
            }
        };
        let concats = self.normalize_concat_weights(tensors)?;
        let values = &mut pass.values;
        values.resize(pass.weights.len / 4, 0.0);
        for (name, span) in &self.spans {
            let tensor = concats.get(name).map_or(&tensors[name], |concat| &concat.normalized);
            with_values([tensor], |[tensor_values]| {
                values[span.clone()].copy_from_slice(tensor_values)
            })?;
        }
        pass.loaded.write(pass.weights, values)?;
        for (index, image) in images.iter().enumerate() {
            pass.loaded.write(pass.rgb.skip_bytes(index * image.len()), image.as_raw())?;
        }
        let loss = pass.run_forward_backward(images.len(), loss_fn)?;

        pass.loaded.read(pass.gradients, &mut pass.values)?;
        let gradients = self.spans.iter().map(|(name, span)| {
            let values = &pass.values[span.clone()];
            let shape = tensors[name].shape();
            let gradient = Tensor::from_slice(values, shape, &Device::Cpu)?;
            let Some(WeightedConcat { weights, normalized }) = concats.get(name) else {
                return Ok((name.clone(), gradient));
            };
            let weight_gradients = (normalized * gradient)?.sum_all()?.backward()?;
            Ok((
                name.clone(),
                weight_gradients.get(weights).expect("`weights` is an autograd variable").detach(),
            ))
        });
        let gradients = gradients.collect::<Result<_>>()?;
        let mut values = Vec::new();
        pass.loaded.read(pass.moments, &mut values)?;
        let moments = pass.branches.iter().map(|(branch, span)| {
            let [mean, variance] = [0, 1].map(|part| {
                values[span.start + part * span.len() / 3..][..span.len() / 3].to_vec()
            });
            (branch.clone(), Moments { mean, variance })
        });
        Ok(BatchGradients { loss, gradients, moments: moments.collect() })
    }

    /// The weighted concatenations, keyed by the name of their weight tensor.
    fn normalize_concat_weights(
        &self,
        tensors: &Tensors,
    ) -> Result<BTreeMap<String, WeightedConcat>> {
        let names = self.graph.layers.iter().filter_map(|layer| match &layer.op {
            Op::Concat { fusion_weights: name } => name.as_ref(),
            _ => None,
        });
        let concat = |name: &String| {
            let weights = Var::from_tensor(&tensors[name])?;
            Ok((
                name.clone(),
                WeightedConcat {
                    normalized: batch_norm_folding::normalize_fusion_weights(&weights)?,
                    weights,
                },
            ))
        };
        names.map(concat).collect()
    }
}

impl CompiledPass {
    /// Runs the forward graph, evaluates `loss_fn` on the CPU, and runs the backward graph. Returns
    /// the loss.
    fn run_forward_backward(&mut self, batch: usize, loss_fn: LossFn) -> Result<f32> {
        self.loaded.run(0)?;
        let mut maps = vec![Vec::new(); self.levels.len()];
        for (level, map) in self.levels.iter().zip(&mut maps) {
            self.loaded.read(level.value.slice, map)?;
        }
        // Reorder from level-major to the image-major layout that the loss expects.
        let lens: Vec<usize> = maps.iter().map(|map| map.len() / batch).collect();
        let parts = || {
            (0..batch).flat_map(|image| {
                lens.iter().map(move |len| image * len..(image + 1) * len).enumerate()
            })
        };
        let predictions: Vec<f32> =
            parts().flat_map(|(level, span)| &maps[level][span]).copied().collect();
        let loss = loss_fn(&predictions, &self.priors);
        let mut gradients = loss.gradients.as_slice();
        for (level, span) in parts() {
            maps[level][span.clone()].copy_from_slice(
                gradients
                    .split_off(..span.len())
                    .expect("the loss has one gradient per prediction"),
            );
        }
        for (level, map) in self.levels.iter().zip(&maps) {
            self.loaded.write(level.gradient.slice, map)?;
        }
        self.loaded.run(1).map(|()| loss.value)
    }
}
