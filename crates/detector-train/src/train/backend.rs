//! The differentiable ops that the CPU and GPU backends implement, and the graph traversal that
//! they share.

use detector::Result;
use detector::graph::{self, Affine, Branch, Conv, Graph, Layer, Op};
use detector::kernels::Activation;
use detector::kernels::broadcast_reduce::{ReduceAxes, Reduction};
use detector::kernels::resample::MaxPool;

/// A differentiable implementation of each op. Weight tensors are passed by name.
pub trait TrainingBackend {
    type FeatureMap: Clone;

    /// A branch's filter, its normalisation or bias, and an activation.
    fn branch(
        &mut self,
        branch: Branch,
        affine: Affine,
        x: &Self::FeatureMap,
        activation: Activation,
    ) -> Result<Self::FeatureMap>;
    fn sum(
        &mut self,
        activation: Activation,
        a: &Self::FeatureMap,
        b: Option<&Self::FeatureMap>,
    ) -> Result<Self::FeatureMap>;
    fn max_pool(&mut self, x: &Self::FeatureMap, pool: MaxPool) -> Result<Self::FeatureMap>;
    fn upsample(&mut self, x: &Self::FeatureMap) -> Result<Self::FeatureMap>;
    fn concat(
        &mut self,
        parts: Vec<Self::FeatureMap>,
        fusion_weights: Option<&str>,
    ) -> Result<Self::FeatureMap>;
    fn reduce(
        &mut self,
        x: &Self::FeatureMap,
        reduction: Reduction,
        span: ReduceAxes,
    ) -> Result<Self::FeatureMap>;
    fn scale(
        &mut self,
        x: &Self::FeatureMap,
        factors: &Self::FeatureMap,
    ) -> Result<Self::FeatureMap>;
    fn apply_channel_filter(
        &mut self,
        x: &Self::FeatureMap,
        taps: &str,
    ) -> Result<Self::FeatureMap>;

    /// Runs the layers after the map `first`, whose value is `input`, and returns the graph's
    /// outputs.
    fn run(
        &mut self,
        graph: &Graph,
        first: graph::MapId,
        input: Self::FeatureMap,
    ) -> Result<Vec<Self::FeatureMap>> {
        let mut maps = vec![input];
        for layer in &graph.layers[first..] {
            let inputs = layer.inputs.iter().map(|map| maps[map - first].clone()).collect();
            maps.push(self.run_layer(layer, inputs)?);
        }
        Ok(graph.outputs.iter().map(|map| maps[map - first].clone()).collect())
    }

    fn run_layer(
        &mut self,
        layer: &Layer,
        inputs: Vec<Self::FeatureMap>,
    ) -> Result<Self::FeatureMap> {
        let x = &inputs[0];
        let second = inputs.get(1);
        match &layer.op {
            Op::Conv(conv) if second.is_some() => {
                let y = self.conv(conv, x)?;
                self.sum(Activation::Linear, &y, second)
            }
            Op::Conv(conv) => self.conv(conv, x),
            Op::MaxPool(pool) => self.max_pool(x, *pool),
            Op::Upsample => self.upsample(x),
            Op::Sum(activation) => self.sum(*activation, x, second),
            Op::Concat { fusion_weights } => self.concat(inputs, fusion_weights.as_deref()),
            Op::Reduce(reduction, span) => self.reduce(x, *reduction, *span),
            Op::Scale => self.scale(x, &inputs[1]),
            Op::ChannelFilter { taps, .. } => self.apply_channel_filter(x, taps),
        }
    }

    fn conv(&mut self, conv: &Conv, x: &Self::FeatureMap) -> Result<Self::FeatureMap> {
        let branches = conv.list_branches();
        let last = branches.len() - 1;
        let mut sum = None;
        for (index, branch) in branches.into_iter().enumerate() {
            let activation = if index == last { conv.activation } else { Activation::Linear };
            sum = Some(match sum {
                None => self.branch(branch, conv.affine, x, activation)?,
                Some(sum) => {
                    let y = self.branch(branch, conv.affine, x, Activation::Linear)?;
                    self.sum(activation, &sum, Some(&y))?
                }
            });
        }
        Ok(sum.expect("a convolution has a branch"))
    }
}
