//! Compares the GPU with the CPU. `cargo xtask gpu` and `cargo xtask stand-ins` run these tests.

use image::RgbImage;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::train::{BatchGradients, Loss, test_models};
use detector::cuda::{Gpu, GpuNetwork};
use detector::head::Prior;
use detector::native::NativeDetector;
use detector::safetensors_io::{self, Tensors};
use detector::{Detector, Device, Model};

fn open_gpu() -> Gpu {
    Gpu::open().unwrap().expect("no GPU or driver stub was found")
}

fn make_noise_image(seed: u64, width: u32, height: u32) -> RgbImage {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    RgbImage::from_fn(width, height, |x, y| [(2 * x) as u8, (3 * y) as u8, rng.random()].into())
}

/// The L2 norm of the difference, relative to that of `expected`.
fn compute_relative_error(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len());
    let squared_error: f32 = actual.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    (squared_error / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

#[test]
#[ignore = "needs a GPU or the driver stub"]
fn embedded_model_passes_verification_and_matches_cpu_detections() {
    let frame = image::load_from_memory(include_bytes!("../../../detector/model/check-frame.jpg"))
        .unwrap()
        .into_rgb8();
    let mut cpu = Detector::new(&Model::embedded().unwrap(), None).unwrap();
    let mut on_gpu = cpu.clone().with_device(Device::Cuda).unwrap();
    let [expected, actual] =
        [&mut cpu, &mut on_gpu].map(|detector| detector.detect((&frame).into()).unwrap());
    assert!(on_gpu.engine().starts_with("GPU"), "{}", on_gpu.engine());
    assert!(expected.len() >= 3);
    assert!(actual.len() == expected.len());
    for (expected, actual) in expected.iter().zip(actual) {
        assert!(
            expected.rect.iou(&actual.rect) > 0.97 && (expected.score - actual.score).abs() < 0.02
        );
    }
}

#[test]
#[ignore = "needs a GPU or the driver stub"]
fn predictions_match_the_cpu_for_every_network() {
    let image = make_noise_image(1, 150, 90);
    for mut model in test_models::build_test_models() {
        model.header.input_px = 96;
        let mut cpu = NativeDetector::new(&model, None).unwrap();
        let preprocessor = cpu.prepare_preprocessor((&image).into()).clone();
        let fused =
            detector::fused::FusedNetwork::new(model.header.build_graph(), &model.tensors).unwrap();
        let mut network = GpuNetwork::new(open_gpu(), &fused, model.header.head(), 0.0);
        let actual: Vec<f32> = network
            .run(&image, &preprocessor)
            .unwrap()
            .flat_map(|cell| cell.values)
            .copied()
            .collect();
        let expected: Vec<f32> =
            cpu.predict_cells((&image).into()).flat_map(|cell| cell.values).copied().collect();
        let error = compute_relative_error(&actual, &expected);
        assert!(error < 2e-3, "{:?}: {error}", model.architecture());
    }
}

#[test]
#[ignore = "needs a GPU or the driver stub"]
fn gradients_and_moments_match_the_cpu_for_every_network() {
    let images = [1, 2, 3].map(|seed| make_noise_image(seed, 96, 96));
    let loss_fn = |values: &[f32], _: &[Prior]| {
        let gradients: Vec<f32> =
            (0..values.len()).map(|index| (index as f32 / 50.0).sin()).collect();
        Loss { value: values.iter().map(|value| value.abs()).sum(), gradients }
    };
    // An untrained ReLU network amplifies TF32's rounding a thousandfold, so the trained model
    // replaces the first test model.
    let is_exact = std::env::var("PICKD_CUDA_STUB").is_ok_and(|mode| mode == "exact");
    let max_error = if is_exact { 2e-3 } else { 0.25 };
    for model in
        test_models::build_test_models().into_iter().skip(1).chain([Model::embedded().unwrap()])
    {
        let network = crate::train::TrainingNetwork::new(&model).unwrap();
        let tensors = model.tensors.clone();
        let images = images.each_ref();
        let expected = network.compute_gradients(&tensors, &images, &loss_fn).unwrap();
        let gpu_trainer = GpuTrainer::new(open_gpu(), &model).unwrap();
        // The second pass checks that no state carries over from the first.
        let [_, actual] =
            [(); 2].map(|()| gpu_trainer.compute_gradients(&tensors, &images, &loss_fn).unwrap());
        let moments = |result: &BatchGradients| -> Vec<f32> {
            result
                .moments
                .iter()
                .flat_map(|(_, batch_moments)| {
                    batch_moments.mean.iter().chain(&batch_moments.variance)
                })
                .copied()
                .collect()
        };
        let architecture = model.architecture();
        assert!(
            compute_relative_error(&[actual.loss], &[expected.loss]) < 1e-3,
            "{architecture:?}"
        );
        assert!(
            compute_relative_error(&moments(&actual), &moments(&expected)) < 1e-2,
            "{architecture:?}"
        );
        for kind in [".weight", ".scale", ".shift", ".bias", ".shares", ".taps"] {
            let of_kind = |gradients: &Tensors| -> Vec<f32> {
                gradients
                    .iter()
                    .filter(|(name, _)| name.ends_with(kind))
                    .flat_map(|(_, tensor)| safetensors_io::to_vec(tensor).unwrap())
                    .collect()
            };
            let actual = of_kind(&actual.gradients);
            let expected = of_kind(&expected.gradients);
            let error = compute_relative_error(&actual, &expected);
            println!("{kind} {error}");
            assert!(expected.is_empty() || error < max_error, "{architecture:?} {kind}: {error}");
        }
    }
}
