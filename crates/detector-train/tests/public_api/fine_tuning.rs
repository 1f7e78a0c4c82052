//! Fine-tuning the embedded model on two rendered frames that have boxes alone.

use std::path::Path;

use detector::{Detection, Detector, Family, Model, image_io};
use pickd_detector_train::train::{
    Hyperparameters, Initialization, Recipe, Trainer, TrainingResult,
};

const FRAMES_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/frames");

/// Runs three steps at a learning rate that destroys the weights, and validates on the training
/// images.
fn run_destructive_training(patience: usize) -> TrainingResult {
    let directory = tempfile::tempdir().unwrap();
    let overrides =
        format!("least_steps=3 most_steps=3 side_px=64 batch=2 rate=0.05 patience={patience}");
    let overrides: Vec<String> = overrides.split(' ').map(String::from).collect();
    let recipe = Recipe {
        datasets: vec![FRAMES_DIRECTORY.into()],
        sampling_weights: Vec::new(),
        keypoint_file: None,
        class_map: Vec::new(),
        cutouts: None,
        decoys: None,
        recolor_to_red: false,
        initialization: Initialization::Model(None),
        input_px: None,
        confidence: None,
        seed: 1,
        hyperparameters: Hyperparameters::preset(Family::MobilePyramid, &overrides).unwrap(),
    };
    let model_file = directory.path().join("model");
    let mut trainer = Trainer::new(recipe, &model_file, false, &mut |_, _| {}).unwrap();
    while !trainer.is_done() {
        trainer.advance().unwrap();
    }
    trainer.finish().unwrap()
}

fn detect_in_frame(model: &Model) -> Vec<Detection> {
    let frame = image_io::open(&Path::new(FRAMES_DIRECTORY).join("images/1.jpg")).unwrap();
    Detector::new(model, None).unwrap().detect((&frame).into()).unwrap()
}

#[test]
fn run_that_does_not_improve_keeps_the_initial_weights_and_confidence() {
    let result = run_destructive_training(8);
    let embedded = Model::embedded().unwrap();
    assert_eq!(result.validation.unwrap().step, 0);
    assert_eq!(result.model.confidence(), embedded.confidence());
    assert_eq!(detect_in_frame(&result.model), detect_in_frame(&embedded));
}

#[test]
fn run_without_early_stopping_keeps_the_last_weights_and_reports_both_models() {
    let result = run_destructive_training(0);
    assert_eq!(result.validation.unwrap().step, 3);
    assert!(
        result.trained.unwrap().counts.compute_f1_score()
            < result.initial.unwrap().counts.compute_f1_score()
    );
}
