//! Small models that cover every layer type, for tests.

use candle_core::{Device, Tensor};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use super::Initialization;
use detector::{Architecture, Family, Model};

pub fn build_test_models() -> [Model; 6] {
    [
        (Family::MobilePyramid, "width=24"),
        (Family::ImprovedYolov5s, "width=0.25"),
        (Family::ImprovedYolov5s, "width=0.25 ghost=false attention=none bifpn=false"),
        (Family::RdeYolov7, "width=0.1"),
        (Family::RdeYolov7, "width=0.1 stage=elan decoupled=false head-attention=cbam"),
        (Family::RdeYolov7, "width=0.1 stage=ghost ghost-spp=true backbone-attention=ca"),
    ]
    .map(|(family, switches)| {
        let switches: Vec<String> = switches.split(' ').map(Into::into).collect();
        let start = Initialization::Random(Architecture::new(family, &switches).unwrap());
        let mut model = start.build_model(&["a".into(), "b".into()], None, 1, true).unwrap();
        // Scales and shifts are initialised to 1 and 0, which would hide a folding error.
        let mut rng = ChaCha8Rng::seed_from_u64(2);
        for tensor in model.tensors.values_mut().filter(|tensor| tensor.rank() == 1) {
            let perturbations = (0..tensor.elem_count()).map(|_| rng.random_range(-0.3..0.5_f32));
            *tensor = (&*tensor + Tensor::from_iter(perturbations, &Device::Cpu).unwrap()).unwrap();
        }
        model
    })
}
