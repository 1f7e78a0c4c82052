//! A perceptron with one hidden layer, which labels one cell of a patch.

use crate::features::{FEATURE_COUNT, Features};

pub const HIDDEN_COUNT: usize = 16;
/// The rows of the weight matrix: one for each feature, then one for each output.
pub const SKIN_ROW: usize = FEATURE_COUNT;
pub const RIPE_ROW: usize = FEATURE_COUNT + 1;
pub const ROW_COUNT: usize = FEATURE_COUNT + 2;
/// Every cell counts as at least this much unripe skin, so that a box without skin scores 0.
const MIN_SKIN_WEIGHT: f32 = 0.02;

pub type Weights = [[f32; HIDDEN_COUNT]; ROW_COUNT];

#[derive(Clone, Debug, PartialEq)]
pub struct SkinNetwork {
    pub weights: Weights,
}

/// The result of the forward pass on one cell.
pub struct Activations {
    pub hidden: [f32; HIDDEN_COUNT],
    /// The cell's weight as skin, as opposed to bract or background.
    pub skin: f32,
    /// The probability that it is ripe-coloured, if it is skin.
    pub ripe: f32,
}

impl Activations {
    pub fn skin_weight(&self) -> f32 {
        self.skin + MIN_SKIN_WEIGHT
    }

    pub fn ripe_weight(&self) -> f32 {
        self.skin * self.ripe
    }
}

impl SkinNetwork {
    pub fn evaluate_cell(&self, features: &Features) -> Activations {
        let mut sums = [0.0_f32; HIDDEN_COUNT];
        for (feature, row) in features.iter().zip(&self.weights) {
            for (sum, weight) in sums.iter_mut().zip(row) {
                *sum += feature * weight;
            }
        }
        let hidden = sums.map(|sum| sum.max(0.0));
        let compute_output = |row: usize| {
            sigmoid(hidden.iter().zip(&self.weights[row]).map(|(unit, weight)| unit * weight).sum())
        };
        Activations { hidden, skin: compute_output(SKIN_ROW), ripe: compute_output(RIPE_ROW) }
    }
}

pub fn sigmoid(logit: f32) -> f32 {
    // The limit keeps the result, and products of it, away from slow subnormal numbers.
    const MAX_LOGIT: f32 = 15.0;
    1.0 / (1.0 + (-logit.clamp(-MAX_LOGIT, MAX_LOGIT)).exp())
}
