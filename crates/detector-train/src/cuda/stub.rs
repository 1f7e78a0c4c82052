//! Replaces the `cuda` module in a build without that feature. Its type is uninhabited.

use detector::cuda::Gpu;
use detector::safetensors_io::Tensors;
use detector::{Model, Result};
use image::RgbImage;

use crate::train::{BatchGradients, LossFn};

pub enum GpuTrainer {}

impl GpuTrainer {
    pub fn new(gpu: Gpu, _: &Model) -> Result<Self> {
        match gpu {}
    }

    pub fn compute_gradients(
        &self,
        _: &Tensors,
        _: &[&RgbImage],
        _: LossFn,
    ) -> Result<BatchGradients> {
        match *self {}
    }
}
