//! Fits the skin network by multiple-instance learning: the loss is on each box's ripe-coloured
//! fraction, and no cell has a label. The optimiser is AdamW.

use std::ops::Range;

use rand::prelude::*;

use super::RIPE_THRESHOLD;
use super::augment::{add_green_blotches, apply_dull_color};
use super::training_set::{PatchSubject, TrainingView};
use crate::features::Planes;
use crate::illuminant::IlluminantFilter;
use crate::image::Rgb;
use crate::network::{
    Activations, HIDDEN_COUNT, RIPE_ROW, ROW_COUNT, SKIN_ROW, SkinNetwork, Weights, sigmoid,
};
use crate::white_balance::{LogTable, WhiteBalance};

/// The composition of a batch.
const FRUIT_PER_LABEL: usize = 16;
const BACKGROUND_COUNT: usize = 3;
const DULL_COUNT: usize = 3;
const BLOTCHED_PER_RANGE: usize = 6;
/// The green fractions of blotched fruit: ripe, partly ripe, and any unripe (1 or more is all green).
const RIPE_GREEN_RANGE: Range<f32> = 0.0..0.25;
const PARTLY_RIPE_GREEN_RANGE: Range<f32> = 0.3..0.6;
const UNRIPE_GREEN_RANGE: Range<f32> = 0.35..1.2;
/// The logit of "ripe" per unit of fraction above the threshold.
const LOGIT_SLOPE: f32 = 12.0;
/// The loss weights of a ripe fruit and of the squared error of a known fraction. Others have 1.
const RIPE_LOSS_WEIGHT: f32 = 8.0;
const FRACTION_LOSS_WEIGHT: f32 = 12.0;
/// The factor on the loss of an underestimate, which may be due to the real fruit's own green.
const UNDERESTIMATE_WEIGHT: f32 = 0.2;
const INITIAL_WEIGHT_RANGE: Range<f32> = -0.4..0.4;
const LEARNING_RATE: f32 = 0.02;
const WEIGHT_DECAY: f32 = 0.01;
const MEAN_DECAY: f32 = 0.9;
const VARIANCE_DECAY: f32 = 0.99;
const ADAM_EPSILON: f32 = 1e-8;
const ZERO_WEIGHTS: Weights = [[0.0; HIDDEN_COUNT]; ROW_COUNT];

/// A patch with its estimated white balance, so that the network is fitted to the estimator's errors.
pub struct Example<'a> {
    patch: &'a [Rgb],
    balance: WhiteBalance,
}

impl Example<'_> {
    pub fn to_planes(&self) -> Planes {
        Planes::new(self.patch, &LogTable::new(self.balance))
    }
}

pub struct Examples<'a> {
    ripe: Vec<Example<'a>>,
    pub unripe: Vec<Example<'a>>,
    background: Vec<Example<'a>>,
}

impl<'a> Examples<'a> {
    pub fn new(views: &'a [TrainingView], filter: &IlluminantFilter) -> Self {
        let collect_examples = |subject: PatchSubject| {
            let matching = views.iter().filter(|view| view.subject == subject);
            let to_example = |view: &'a TrainingView| Example {
                patch: &view.patch,
                balance: filter.estimate_balance(&view.scene),
            };
            matching.map(to_example).collect()
        };
        Self {
            ripe: collect_examples(PatchSubject::RipeFruit),
            unripe: collect_examples(PatchSubject::UnripeFruit),
            background: collect_examples(PatchSubject::Background),
        }
    }

    fn sample_batch(&self, rng: &mut impl Rng) -> Vec<(Planes, LossTarget)> {
        let mut batch = Vec::new();
        for example in self.ripe.choose_multiple(rng, FRUIT_PER_LABEL) {
            batch.push((example.to_planes(), LossTarget::Ripe));
        }
        let unripe = self.unripe.choose_multiple(rng, FRUIT_PER_LABEL);
        for example in unripe.chain(self.background.choose_multiple(rng, BACKGROUND_COUNT)) {
            batch.push((example.to_planes(), LossTarget::NotRipe));
        }
        for example in self.ripe.choose_multiple(rng, DULL_COUNT) {
            let mut planes = example.to_planes();
            apply_dull_color(&mut planes, rng);
            batch.push((planes, LossTarget::NotRipe));
        }
        for range in [RIPE_GREEN_RANGE, PARTLY_RIPE_GREEN_RANGE, UNRIPE_GREEN_RANGE] {
            let ripe = self.ripe.choose_multiple(rng, BLOTCHED_PER_RANGE);
            for (ripe, unripe) in ripe.zip(self.unripe.choose_multiple(rng, BLOTCHED_PER_RANGE)) {
                let green_fraction = rng.random_range(range.clone()).min(1.0);
                let mut planes = ripe.to_planes();
                add_green_blotches(&mut planes, &unripe.to_planes(), green_fraction, rng);
                batch.push((planes, LossTarget::Fraction(1.0 - green_fraction)));
            }
        }
        batch
    }
}

#[derive(Clone, Copy)]
enum LossTarget {
    Ripe,
    NotRipe,
    Fraction(f32),
}

impl LossTarget {
    /// The loss's derivative by `fraction`: cross-entropy for a label, squared error for a fraction.
    fn differentiate_loss(self, fraction: f32) -> f32 {
        let probability = sigmoid(LOGIT_SLOPE * (fraction - RIPE_THRESHOLD as f32));
        match self {
            Self::Ripe => RIPE_LOSS_WEIGHT * (probability - 1.0),
            Self::NotRipe => probability,
            Self::Fraction(expected) => {
                let error = fraction - expected;
                FRACTION_LOSS_WEIGHT * error.max(UNDERESTIMATE_WEIGHT * error)
            }
        }
    }
}

pub fn fit_network(examples: &Examples, step_count: usize, rng: &mut impl Rng) -> SkinNetwork {
    let weights = ZERO_WEIGHTS.map(|row| row.map(|_| rng.random_range(INITIAL_WEIGHT_RANGE)));
    let mut network = SkinNetwork { weights };
    let mut means = [0.0; ROW_COUNT * HIDDEN_COUNT];
    let mut variances = [0.0; ROW_COUNT * HIDDEN_COUNT];
    for step in 0..step_count {
        let mut gradient = ZERO_WEIGHTS;
        for (planes, target) in examples.sample_batch(rng) {
            accumulate_gradient(&network, &planes, target, &mut gradient);
        }
        let rate = LEARNING_RATE * (1.0 - step as f32 / step_count as f32);
        let bias_correction = 1.0 - VARIANCE_DECAY.powi(step as i32 + 1);
        for (index, weight) in network.weights.as_flattened_mut().iter_mut().enumerate() {
            let derivative = gradient.as_flattened()[index];
            means[index] += (1.0 - MEAN_DECAY) * (derivative - means[index]);
            variances[index] += (1.0 - VARIANCE_DECAY) * (derivative.powi(2) - variances[index]);
            let scale = (variances[index] / bias_correction).sqrt() + ADAM_EPSILON;
            *weight -= rate * (means[index] / scale + WEIGHT_DECAY * *weight);
        }
    }
    network
}

/// Backpropagates the loss of one patch into `gradient`.
fn accumulate_gradient(
    network: &SkinNetwork,
    planes: &Planes,
    target: LossTarget,
    gradient: &mut Weights,
) {
    let features = planes.compute_features();
    let cells: Vec<_> = features.iter().map(|cell| network.evaluate_cell(cell)).collect();
    let total_skin: f32 = cells.iter().map(Activations::skin_weight).sum();
    let fraction = cells.iter().map(Activations::ripe_weight).sum::<f32>() / total_skin;
    let scale = target.differentiate_loss(fraction) / total_skin;
    for (cell, features) in cells.iter().zip(&features) {
        let skin_delta = scale * (cell.ripe - fraction) * cell.skin * (1.0 - cell.skin);
        let ripe_delta = scale * cell.skin * cell.ripe * (1.0 - cell.ripe);
        let hidden_deltas = std::array::from_fn(|unit| {
            let delta = skin_delta * network.weights[SKIN_ROW][unit]
                + ripe_delta * network.weights[RIPE_ROW][unit];
            if cell.hidden[unit] > 0.0 { delta } else { 0.0 }
        });
        add_scaled(&mut gradient[SKIN_ROW], &cell.hidden, skin_delta);
        add_scaled(&mut gradient[RIPE_ROW], &cell.hidden, ripe_delta);
        for (row, feature) in gradient.iter_mut().zip(features) {
            add_scaled(row, &hidden_deltas, *feature);
        }
    }
}

fn add_scaled(sums: &mut [f32; HIDDEN_COUNT], values: &[f32; HIDDEN_COUNT], factor: f32) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += factor * value;
    }
}
