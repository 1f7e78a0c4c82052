//! Scores a model on labelled images.

use serde::Serialize;

use super::{LabeledImage, RIPE_THRESHOLD};
use crate::{Bracts, RipenessModel};

/// Numbers of fruit, by label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct FruitCounts {
    /// Labelled ripe.
    pub ripe: usize,
    /// Labelled unripe.
    pub unripe: usize,
}

impl FruitCounts {
    pub(super) fn add_fruit(&mut self, is_ripe: bool) {
        self.ripe += usize::from(is_ripe);
        self.unripe += usize::from(!is_ripe);
    }
}

/// How many fruit of each label a model calls ripe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Accuracy {
    /// All scored fruit.
    pub total: FruitCounts,
    /// Those whose ripe-coloured fraction is at least [`RIPE_THRESHOLD`].
    pub called_ripe: FruitCounts,
}

impl Accuracy {
    /// Measures the fruit of `image` in their labelled boxes.
    pub fn add_image(&mut self, model: &RipenessModel, image: &LabeledImage) {
        let classifier = model.for_image(&image.rgb, image.width, image.height);
        for fruit in image.list_usable_fruit() {
            self.total.add_fruit(fruit.is_ripe);
            let skin = classifier.measure_box(fruit.edges_px).sum_area();
            if skin.compute_ripe_fraction(Bracts::Included) >= Some(RIPE_THRESHOLD) {
                self.called_ripe.add_fruit(fruit.is_ripe);
            }
        }
    }
}
