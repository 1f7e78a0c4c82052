//! A model and a checkpoint written by pickd 0.1.0 (commit 9c5a052) must stay readable.
//!
//! Both come from the 40-step run of `create_fixture_recipe`; the checkpoint is that of step 30. Never
//! regenerate them. The paths are relative to the crate, since the checkpoint stores them.

use std::path::Path;

use detector::image_io;
use detector::{Architecture, Detector, Family, Model, Rect};
use pickd_detector_train::train::{Hyperparameters, Initialization, Recipe, Trainer};

const MODEL_FILE: &str = "tests/fixtures/model-format-1.safetensors";
const CHECKPOINT_FILE: &str = "tests/fixtures/checkpoint-format-1.safetensors";

fn split_overrides(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

fn create_fixture_recipe() -> Recipe {
    let switches = split_overrides("width=0.05 attention=eca bifpn=false");
    let overrides = split_overrides(
        "epochs=3 least_steps=40 most_steps=41 patience=30 batch=2 side_px=64 rate=0.003 \
         momentum=0.85 weight_decay=0.01 focal=1.5 zoom=[0.6,1.2] translate=0.11 hue=0.02 \
         saturation=0.3 value=0.31 plain_end=0.12 mosaic=0.45 halves=0.55 focus=0.65 exposure=0.7 \
         recolour=0.25 mixup=0.13 flip=0.4 turn=0.21 defocus=0.05 motion_blur=0.06 pixelate=0.07 \
         cloud=0.08",
    );
    Recipe {
        datasets: vec!["tests/fixtures/frames".into()],
        sampling_weights: vec![2.0],
        keypoint_file: None,
        class_map: Vec::new(),
        cutouts: Some("tests/fixtures/frames/images".into()),
        decoys: Some("tests/fixtures/frames/images".into()),
        recolor_to_red: true,
        initialization: Initialization::Random(
            Architecture::new(Family::ImprovedYolov5s, &switches).unwrap(),
        ),
        input_px: Some(96),
        confidence: Some(0.35),
        seed: 7,
        hyperparameters: Hyperparameters::preset(Family::ImprovedYolov5s, &overrides).unwrap(),
    }
}

fn open_fixture_model() -> Model {
    Model::open_or_embedded(Some(MODEL_FILE.as_ref())).unwrap()
}

/// Compares with `assert!`, since `assert_eq!` would print both files.
fn assert_same_bytes(actual_file: &Path, expected_file: &str) {
    let actual = std::fs::read(actual_file).unwrap();
    let expected = std::fs::read(expected_file).unwrap();
    assert!(actual == expected, "the rewritten file differs from {expected_file}");
}

#[test]
fn format_1_model_round_trips_byte_for_byte() {
    let directory = tempfile::tempdir().unwrap();
    let model_file = directory.path().join("model");
    open_fixture_model().save(&model_file).unwrap();
    assert_same_bytes(&model_file, MODEL_FILE);
}

#[test]
fn format_1_model_gives_its_original_detection() {
    let frame = image_io::open("tests/fixtures/frames/images/0.jpg".as_ref()).unwrap();
    let mut detector = Detector::new(&open_fixture_model(), Some(0.001)).unwrap();
    let expected = Rect::new(65.4, 37.7, 81.2, 55.0);
    let detections = detector.detect((&frame).into()).unwrap();
    let detection = detections.iter().find(|detection| detection.rect.iou(&expected) > 0.98);
    let score = detection.expect("the expected box is missing").score;
    assert!((score - 0.0058).abs() < 1e-4, "{score}");
}

#[test]
fn format_1_model_matches_only_the_digest_of_its_own_recipe() {
    assert!(Trainer::has_finished(&create_fixture_recipe(), MODEL_FILE.as_ref()));
    let other_recipe = Recipe { seed: 8, ..create_fixture_recipe() };
    assert!(!Trainer::has_finished(&other_recipe, MODEL_FILE.as_ref()));
}

#[test]
fn format_1_checkpoint_round_trips_byte_for_byte_and_resumes() {
    let directory = tempfile::tempdir().unwrap();
    let model_file = directory.path().join("model");
    let checkpoint_file = directory.path().join("model.checkpoint");
    std::fs::copy(CHECKPOINT_FILE, &checkpoint_file).unwrap();
    let mut trainer =
        Trainer::new(create_fixture_recipe(), &model_file, true, &mut |_, _| {}).unwrap();
    assert_eq!(trainer.step_counts(), (30, 40));

    std::fs::remove_file(&checkpoint_file).unwrap();
    trainer.save_checkpoint().unwrap();
    assert_same_bytes(&checkpoint_file, CHECKPOINT_FILE);

    let mut last_loss = None;
    while !trainer.is_done() {
        last_loss = trainer.advance().unwrap().and_then(|record| record.loss);
    }
    // The loss of the uninterrupted run. The tolerance allows for another CPU's rounding.
    let last_loss = last_loss.unwrap();
    assert!((last_loss - 3.046).abs() < 0.1, "{last_loss}");
    trainer.finish().unwrap();
    assert!(Trainer::has_finished(&create_fixture_recipe(), &model_file));
}
