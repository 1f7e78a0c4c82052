//! Compares bf16 inference with single precision, on the trainer's test models.

use image::RgbImage;

use detector::fused::FusedNetwork;
use detector::kernels::preprocess::Preprocessor;

#[test]
#[ignore = "needs a CPU with bf16"]
fn bf16_predictions_are_close_to_f32_for_every_network() {
    let image = RgbImage::from_fn(160, 96, |x, y| [x as u8, (x * y) as u8, (2 * y) as u8].into());
    let predict = |fused: &mut FusedNetwork| -> Vec<f32> {
        fused.set_input(&image, &Preprocessor::new([image.dimensions(); 2]));
        fused.run();
        fused.outputs().flat_map(|(_, map)| map).copied().collect()
    };
    let embedded = detector::Model::embedded().unwrap();
    for model in crate::train::test_models::build_test_models().into_iter().chain([embedded]) {
        let mut fused = FusedNetwork::new(model.header.build_graph(), &model.tensors).unwrap();
        let single = predict(&mut fused);
        fused.use_bf16();
        let differences = predict(&mut fused).into_iter().zip(single).map(|(a, b)| (a - b).abs());
        let max_error = differences.fold(0.0, f32::max);
        assert!(max_error > 0.0, "{:?}: {max_error}", model.architecture());
        assert!(max_error < 0.3, "{:?}: {max_error}", model.architecture());
    }
}
