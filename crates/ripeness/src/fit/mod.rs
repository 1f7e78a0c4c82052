//! Fits a model to labelled images, and scores a model on others. Both are deterministic.

mod accuracy;
mod augment;
mod illuminant;
mod network;
mod training_set;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

pub use self::accuracy::{Accuracy, FruitCounts};
pub use self::training_set::TrainingSet;
use crate::features::{CORE_RADIUS, list_cells, select_quantile};
use crate::model_file::MIN_YELLOW_RED_RANGE;
use crate::{FitError, RipenessModel};

/// The ripe-coloured fraction at which the fit separates ripe from unripe fruit.
pub const RIPE_THRESHOLD: f64 = 0.7;
/// The default `step_count` of [`fit_model`].
pub const DEFAULT_STEP_COUNT: usize = 2000;
/// Boxes with a shorter side are neither fitted nor scored.
pub const MIN_BOX_SIDE_PX: usize = 24;
/// The minimum number of ripe fruit, and of unripe fruit.
const MIN_FRUIT_COUNT: usize = 20;
/// The boundary between green and yellow is this quantile of ln(R/G) on unripe fruit.
const GREEN_QUANTILE: f32 = 0.75;
/// The illuminant filter takes one optimiser step for this many of the network.
const STEPS_PER_FILTER_STEP: usize = 10;

/// A fruit's box and label.
#[derive(Clone, Copy, Debug)]
pub struct LabeledFruit {
    /// Left, top, right and bottom.
    pub edges_px: [f32; 4],
    /// The label.
    pub is_ripe: bool,
}

/// A row-major RGB image and all its fruit.
#[derive(Clone, Debug)]
pub struct LabeledImage {
    /// `3 * width * height` bytes.
    pub rgb: Vec<u8>,
    /// In pixels.
    pub width: usize,
    /// In pixels.
    pub height: usize,
    /// The labels.
    pub fruit: Vec<LabeledFruit>,
}

impl LabeledImage {
    fn list_usable_fruit(&self) -> impl Iterator<Item = &LabeledFruit> {
        self.fruit.iter().filter(|fruit| {
            let [left, top, right, bottom] = fruit.edges_px;
            (right - left).min(bottom - top) >= MIN_BOX_SIDE_PX as f32
        })
    }
}

/// Fits the illuminant filter, then the skin network with `step_count` optimiser steps.
pub fn fit_model(set: &TrainingSet, step_count: usize) -> Result<RipenessModel, FitError> {
    let FruitCounts { ripe: ripe_count, unripe: unripe_count } = set.fruit_counts();
    if ripe_count.min(unripe_count) < MIN_FRUIT_COUNT {
        return Err(FitError::TooFewFruit {
            ripe_count,
            unripe_count,
            min_count: MIN_FRUIT_COUNT,
            min_side_px: MIN_BOX_SIDE_PX,
        });
    }
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    let illuminant_filter =
        illuminant::fit_filter(&set.views, step_count / STEPS_PER_FILTER_STEP, rng);
    let examples = network::Examples::new(&set.views, &illuminant_filter);
    let unripe_reds = examples.unripe.iter().flat_map(|example| {
        let planes = example.to_planes();
        list_cells(CORE_RADIUS).map(move |cell| planes.red[cell])
    });
    let min_yellow_red = select_quantile(unripe_reds.collect(), GREEN_QUANTILE)
        .clamp(*MIN_YELLOW_RED_RANGE.start(), *MIN_YELLOW_RED_RANGE.end());
    let network = network::fit_network(&examples, step_count, rng);
    Ok(RipenessModel { illuminant_filter, network, min_yellow_red })
}
