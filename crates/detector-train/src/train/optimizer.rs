//! AdamW and SGD, implemented here because candle's keep their moments private and a checkpoint
//! needs them.

use candle_core::Tensor;
use rayon::prelude::*;

use super::custom_op::{map_elementwise, with_values};
use super::recipe::{Hyperparameters, Optimizer};
use detector::architecture::BACKBONE;
use detector::safetensors_io::Tensors;
use detector::{Error, Result};

const ADAM_BETA2: f32 = 0.99;
/// Learning rate multiplier for a pretrained backbone, to limit forgetting.
const BACKBONE_RATE_FACTOR: f32 = 0.5;
const MAX_GRADIENT_NORM: f32 = 10.0;

pub fn blend_tensors(old: &Tensor, new: &Tensor, rate: f64) -> candle_core::Result<Tensor> {
    let old_weight = (1.0 - rate) as f32;
    let rate = rate as f32;
    map_elementwise([old, new], |[old, new]| old * old_weight + new * rate)
}

/// Exponential moving averages of each tensor's gradient and squared gradient.
#[derive(Default)]
pub struct OptimizerState {
    pub first_moment: Tensors,
    pub second_moment: Tensors,
}

impl OptimizerState {
    /// Applies one update to `weights`. `step` counts from 1.
    pub fn apply_gradients(
        &mut self,
        weights: &mut Tensors,
        gradients: Tensors,
        hyperparameters: &Hyperparameters,
        rate: f64,
        step: usize,
    ) -> Result<()> {
        let squares = gradients.par_iter().map(|(_, gradient)| {
            with_values([gradient], |[values]| {
                values.iter().map(|value| value * value).sum::<f32>()
            })
        });
        let norm = squares.collect::<candle_core::Result<Vec<_>>>()?.iter().sum::<f32>().sqrt();
        if !norm.is_finite() {
            return Err(Error::InvalidInput(format!(
                "training diverged at step {step}; lower --rate"
            )));
        }
        let momentum = hyperparameters.momentum as f32;
        let clip = (MAX_GRADIENT_NORM / norm).min(1.0);
        let [first_correction, second_correction] =
            [momentum, ADAM_BETA2].map(|beta| 1.0 / (1.0 - beta.powf(step as f32)));
        let updates = gradients.into_par_iter().map(|(name, gradient)| {
            let moment_or_zeros = |means: &Tensors| {
                means.get(&name).cloned().map_or_else(|| gradient.zeros_like(), Ok)
            };
            let weight = &weights[&name];
            let decay = if weight.rank() == 4 { hyperparameters.weight_decay as f32 } else { 0.0 };
            let rate =
                rate as f32 * if name.starts_with(BACKBONE) { BACKBONE_RATE_FACTOR } else { 1.0 };
            let first_moment = moment_or_zeros(&self.first_moment)?;
            Ok(match hyperparameters.optimizer {
                Optimizer::Adam => {
                    let first_moment =
                        map_elementwise([&first_moment, &gradient], |[first_moment, gradient]| {
                            first_moment * momentum + gradient * clip * (1.0 - momentum)
                        })?;
                    let second_moment = map_elementwise(
                        [&moment_or_zeros(&self.second_moment)?, &gradient],
                        |[second_moment, gradient]| {
                            second_moment * ADAM_BETA2
                                + (gradient * clip).powi(2) * (1.0 - ADAM_BETA2)
                        },
                    )?;
                    let updated = map_elementwise(
                        [weight, &first_moment, &second_moment],
                        |[weight, first_moment, second_moment]| {
                            let denominator = (second_moment * second_correction).sqrt()
                                / first_correction
                                + 1e-8;
                            weight - rate * (first_moment / denominator + weight * decay)
                        },
                    )?;
                    (updated, first_moment, Some(second_moment), name)
                }
                Optimizer::Sgd => {
                    let decayed_gradient =
                        map_elementwise([weight, &gradient], |[weight, gradient]| {
                            gradient * clip + weight * decay
                        })?;
                    let first_moment = map_elementwise(
                        [&first_moment, &decayed_gradient],
                        |[old, decayed_gradient]| old * momentum + decayed_gradient,
                    )?;
                    let updated = map_elementwise(
                        [weight, &decayed_gradient, &first_moment],
                        |[weight, decayed_gradient, first_moment]| {
                            weight - rate * (decayed_gradient + first_moment * momentum)
                        },
                    )?;
                    (updated, first_moment, None, name)
                }
            })
        });
        for (updated, first_moment, second_moment, name) in updates.collect::<Result<Vec<_>>>()? {
            self.second_moment
                .extend(second_moment.map(|second_moment| (name.clone(), second_moment)));
            self.first_moment.insert(name.clone(), first_moment);
            weights.insert(name, updated);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Var};
    use candle_nn::{AdamW, Optimizer, ParamsAdamW};

    use super::*;
    use detector::{Family, safetensors_io};

    #[test]
    fn adamw_matches_candle() {
        let hyperparameters = Hyperparameters::preset(Family::MobilePyramid, &[]).unwrap();
        let start = Tensor::new(&[[[[0.5_f32, -1.0, 2.0]]]], &Device::Cpu).unwrap();
        let expected = Var::from_tensor(&start).unwrap();
        let mut actual = Tensors::from([("w".into(), start)]);
        let beta1 = hyperparameters.momentum;
        let beta2 = 0.99;
        let weight_decay = hyperparameters.weight_decay;
        let settings = ParamsAdamW { lr: 0.1, beta1, beta2, eps: 1e-8, weight_decay };
        let mut adam = AdamW::new(vec![expected.clone()], settings).unwrap();
        let mut optimizer = OptimizerState::default();
        for step in 1..=5 {
            adam.backward_step(&expected.sqr().unwrap().sum_all().unwrap()).unwrap();
            let gradients = Tensors::from([("w".into(), (&actual["w"] * 2.0).unwrap())]);
            optimizer.apply_gradients(&mut actual, gradients, &hyperparameters, 0.1, step).unwrap();
        }
        let differences =
            safetensors_io::to_vec(&(&actual["w"] - expected.as_tensor()).unwrap()).unwrap();
        assert!(differences.iter().all(|difference| difference.abs() < 1e-5), "{differences:?}");
    }
}
