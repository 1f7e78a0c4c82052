//! Replaces the `cuda` module in a build without that feature. Its types are uninhabited.

use crate::decode::Cell;
use crate::fused::FusedNetwork;
use crate::head::Head;
use crate::kernels::preprocess::Preprocessor;
use crate::{Result, native::NativeDetector};

pub enum Gpu {}
pub struct GpuNetwork(Gpu);

impl Gpu {
    pub fn open() -> Result<Option<Self>> {
        Ok(None)
    }

    pub fn name(&self) -> &str {
        match *self {}
    }
}

impl GpuNetwork {
    pub fn new(gpu: Gpu, _: &FusedNetwork, _: Head, _: f32) -> Self {
        Self(gpu)
    }

    pub fn run(&mut self, _: &[u8], _: &Preprocessor) -> Result<std::iter::Empty<Cell<'_>>> {
        match self.0 {}
    }
}

pub fn verify_against_cpu(network: &mut GpuNetwork, _: &mut NativeDetector) -> Result<()> {
    match network.0 {}
}
