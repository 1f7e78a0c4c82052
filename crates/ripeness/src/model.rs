//! The fitted parameters.

use std::path::Path;

use crate::illuminant::{IlluminantFilter, SCENE_GRID_SIDE};
use crate::image::Image;
use crate::network::SkinNetwork;
use crate::{Classifier, ModelFileError, WhiteBalance, model_file};

/// A colour model of ripe skin, unripe skin and orchard illumination.
#[derive(Clone, Debug, PartialEq)]
pub struct RipenessModel {
    pub(crate) illuminant_filter: IlluminantFilter,
    pub(crate) network: SkinNetwork,
    /// The ln(R/G) that separates yellow from green.
    pub(crate) min_yellow_red: f32,
}

impl RipenessModel {
    /// The default model, for red and yellow dragon fruit.
    pub fn embedded() -> Self {
        model_file::parse_model(include_bytes!("../model/default.json"), Path::new("(embedded)"))
            .expect("the embedded ripeness model is valid")
    }

    /// Reads and validates a model file.
    pub fn load(path: &Path) -> Result<Self, ModelFileError> {
        model_file::read_model(path)
    }

    /// Writes or replaces a model file atomically.
    pub fn save(&self, path: &Path) -> Result<(), ModelFileError> {
        model_file::write_model(self, path)
    }

    /// Estimates the white balance of a row-major RGB image.
    ///
    /// # Panics
    ///
    /// If the length of `rgb` is not `3 * width * height`.
    pub fn estimate_white_balance(&self, rgb: &[u8], width: usize, height: usize) -> WhiteBalance {
        let image = Image::new(rgb, width, height);
        let samples = image.sample_scene(image.bounds(), SCENE_GRID_SIDE);
        self.illuminant_filter.estimate_balance(&samples)
    }

    /// The classifier of an image whose `balance` is known. Panics as [`Self::estimate_white_balance`].
    pub fn for_balanced_image<'a>(
        &'a self,
        rgb: &'a [u8],
        width: usize,
        height: usize,
        balance: WhiteBalance,
    ) -> Classifier<'a> {
        Classifier::new(self, Image::new(rgb, width, height), balance)
    }

    /// As [`Self::for_balanced_image`], with the white balance estimated from `rgb`.
    pub fn for_image<'a>(&'a self, rgb: &'a [u8], width: usize, height: usize) -> Classifier<'a> {
        self.for_balanced_image(rgb, width, height, self.estimate_white_balance(rgb, width, height))
    }
}
