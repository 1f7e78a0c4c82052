//! Fits the illuminant filter: softmax regression by stochastic gradient descent with momentum.

use rand::prelude::*;

use super::training_set::TrainingView;
use crate::illuminant::{
    BIN_WIDTH, CandidateValues, FILTER_LENGTH, FILTER_SIDE, Histogram, IlluminantFilter,
    MAX_SHIFT_BINS, get_candidate,
};
use crate::white_balance::{Chroma, estimate_black_level};

const BATCH_SIZE: usize = 64;
const LEARNING_RATE: f32 = 1000.0;
const MOMENTUM: f32 = 0.8;
/// Passes of a 3-tap binomial filter over the gradient, which keep the fitted filter smooth.
const SMOOTHING_PASSES: usize = 2;
/// Taps are rounded to the reciprocal of this, which shortens the model file.
const TAP_RESOLUTION: f32 = 10.0;

pub fn fit_filter(
    views: &[TrainingView],
    step_count: usize,
    rng: &mut impl Rng,
) -> IlluminantFilter {
    let mut filter = IlluminantFilter { taps: vec![0.0; FILTER_LENGTH] };
    let mut velocity = vec![0.0; FILTER_LENGTH];
    for step in 0..step_count {
        let mut gradient = vec![0.0; FILTER_LENGTH];
        for view in views.choose_multiple(rng, BATCH_SIZE) {
            let histogram = Histogram::new(&view.scene, estimate_black_level(&view.scene));
            let posterior = filter.compute_posterior(&histogram);
            let target = compute_target(view.illuminant);
            let residuals = std::array::from_fn(|index| posterior[index] - target[index]);
            histogram.backpropagate(&residuals, &mut gradient);
        }
        for _ in 0..SMOOTHING_PASSES {
            gradient = smooth_axis(&smooth_axis(&gradient, 1), FILTER_SIDE);
        }
        let rate = LEARNING_RATE * (1.0 - step as f32 / step_count as f32) / BATCH_SIZE as f32;
        for index in 0..FILTER_LENGTH {
            velocity[index] = MOMENTUM * velocity[index] + gradient[index];
            filter.taps[index] -= rate * velocity[index];
        }
    }
    for tap in &mut filter.taps {
        *tap = (*tap * TAP_RESOLUTION).round() / TAP_RESOLUTION;
    }
    filter
}

/// A Gaussian with a standard deviation of one bin, around `illuminant`.
fn compute_target(illuminant: Chroma) -> CandidateValues {
    let limit = MAX_SHIFT_BINS as f32 * BIN_WIDTH;
    let red = illuminant.red.clamp(-limit, limit);
    let blue = illuminant.blue.clamp(-limit, limit);
    let densities: CandidateValues = std::array::from_fn(|index| {
        let candidate = get_candidate(index);
        let squared_distance = (candidate.red - red).powi(2) + (candidate.blue - blue).powi(2);
        (-squared_distance / (2.0 * BIN_WIDTH * BIN_WIDTH)).exp()
    });
    let total: f32 = densities.iter().sum();
    densities.map(|density| density / total)
}

/// A circular binomial filter along the axis whose elements are `stride` apart.
fn smooth_axis(values: &[f32], stride: usize) -> Vec<f32> {
    let length = values.len();
    let smooth_value = |index: usize| {
        let neighbors =
            values[(index + stride) % length] + values[(index + length - stride) % length];
        0.5 * values[index] + 0.25 * neighbors
    };
    (0..length).map(smooth_value).collect()
}
