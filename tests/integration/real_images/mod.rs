//! The detector on photographs that are not in this repository, and against third-party implementations.
//! Set `PICKD_SHARED` to the directory that contains `data/`, and run with `--ignored`.

mod pick_pipeline;
mod synthetic_depth;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use detector::{Detector, Model, Rect, image_io};
use detector_train::train::run_training_and_fused;
use image::RgbImage;
use image::imageops::{self, FilterType};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::support::*;

/// Together these networks contain every kind of block.
const NETWORK_OPTIONS: [&str; 3] = [
    "--network improved-yolov5s --width 0.25",
    "--network rde-yolov7 --width 0.1",
    "--network rde-yolov7 --width 0.1 --switch head_attention=cbam --switch stage=elan",
];
const SHORT_TRAINING_OPTIONS: &str =
    "--preset mobile-pyramid --set patience=0 --steps 60 --side 128 --input 192";
/// An input's height must be a multiple of the network's largest stride.
const MAX_STRIDE_PX: u32 = 32;

/// Runs a script of this directory, and parses the JSON that it prints.
fn run_python<Output: DeserializeOwned>(script_name: &str, arguments: &[Argument]) -> Output {
    let script = get_repository_path("tests/integration/real_images").join(script_name);
    serde_json::from_str(&capture_stdout(Command::new("python3").arg(script).args(arguments)))
        .unwrap()
}

#[test]
#[ignore = "needs PICKD_SHARED"]
fn embedded_model_detects_yellow_and_red_fruit_with_few_false_positives() {
    let orchard_dataset = get_shared_path("data/orchard");
    let orchard_report = run_pickctl_json(&[&"eval", &orchard_dataset, &"--split", &"test"]);
    let map50 = get_f64(&orchard_report, "map50");
    assert!(map50 >= 0.85, "{orchard_report}");
    assert!(get_f64(&orchard_report, "map50_95") >= 0.52, "{orchard_report}");
    let auto_device_report = run_pickctl_json(&[&"eval", &orchard_dataset, &"--device", &"auto"]);
    assert!(get_f64(&auto_device_report, "map50") >= map50 - 0.005, "{auto_device_report}");

    // The boxes of these labels are accurate to only 10–20%, hence the low IoU threshold.
    let red_report =
        run_pickctl_json(&[&"eval", &get_shared_path("data/red-check"), &"--iou", &"0.4"]);
    assert!(get_f64(&red_report["classes"][0], "found") >= 28.0, "{red_report}");
    assert!(get_f64(&red_report, "false_boxes") <= 2.0, "{red_report}");

    let negatives = get_shared_path("data/no-fruit/images/test");
    let stdout = run_pickctl(&[&"detect", &negatives, &"--json"]);
    assert!(stdout.lines().filter(|line| line.contains(r#""ripe""#)).count() <= 2, "{stdout}");
}

#[test]
#[ignore = "needs PICKD_SHARED and pycocotools"]
fn average_precision_matches_pycocotools() {
    let dataset = get_shared_path("data/orchard");
    let detections_file = tempfile::NamedTempFile::new().unwrap();
    for split in ["val", "test"] {
        let image_directory = dataset.join("images").join(split);
        let detections =
            run_pickctl(&[&"detect", &image_directory, &"--conf", &"0.001", &"--json"]);
        fs::write(&detections_file, detections).unwrap();
        let expected: Value = run_python("coco_map.py", &[&detections_file.path()]);
        let actual = run_pickctl_json(&[&"eval", &dataset, &"--split", &split]);
        for key in ["map50", "map50_95"] {
            let error = (get_f64(&actual, key) - get_f64(&expected, key)).abs();
            println!("{split} {key}: {error:.5} from pycocotools");
            assert!(error <= 0.002, "{} against {expected}", actual[key]);
        }
    }
}

/// Returns the models in `PICKD_MODELS`, or else trains each of `NETWORK_OPTIONS` briefly.
fn list_or_train_models(output_directory: &Path) -> Vec<PathBuf> {
    if let Some(paths) = std::env::var_os("PICKD_MODELS") {
        return std::env::split_paths(&paths).collect();
    }
    let mut model_paths = Vec::new();
    for (index, network_options) in NETWORK_OPTIONS.iter().enumerate() {
        let model_path = output_directory.join(format!("{index}.safetensors"));
        let mut command = Command::new(PICKCTL);
        command.arg("train").arg(get_shared_path("data/orchard")).arg("--out").arg(&model_path);
        command.args(network_options.split(' ')).args(SHORT_TRAINING_OPTIONS.split(' '));
        capture_stdout(&mut command);
        model_paths.push(model_path);
    }
    model_paths
}

/// The output of `onnx_runtime.py`.
#[derive(Deserialize)]
struct OnnxOutputs {
    heads: Vec<f32>,
    /// Left, top, right and bottom of each box.
    boxes: Vec<f32>,
    /// The highest class score of each box.
    scores: Vec<f32>,
    /// x and y of `base`, then of `tip`, for each box. Empty for a model without keypoints.
    #[serde(default)]
    keypoints: Vec<f32>,
}

fn compute_max_difference(first: &[f32], second: &[f32]) -> f32 {
    assert_eq!(first.len(), second.len());
    first.iter().zip(second).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}

/// Asserts that the heads of the training graph, the fused graph and ONNX Runtime are pairwise equal.
fn assert_heads_match(model: &Model, image: &RgbImage, onnx_heads: &[f32]) {
    let [training_heads, fused_heads] = run_training_and_fused(model, image).unwrap();
    for (name, difference) in [
        ("training and fused", compute_max_difference(&training_heads, &fused_heads)),
        ("training and ONNX", compute_max_difference(&training_heads, onnx_heads)),
        ("fused and ONNX", compute_max_difference(&fused_heads, onnx_heads)),
    ] {
        println!("{}, {name}: {difference}", model.architecture().family());
        assert!(difference <= 1e-3, "{name}");
    }
}

/// Asserts that the detector's highest-scoring detection is among the boxes that ONNX Runtime decoded.
fn assert_top_detection_matches(model: &Model, image: &RgbImage, onnx_outputs: &OnnxOutputs) {
    let detection = Detector::new(model, Some(0.001)).unwrap().detect(image.into()).unwrap()[0];
    let bounds = Rect::new(0.0, 0.0, image.width() as f32, image.height() as f32);
    let (boxes, _) = onnx_outputs.boxes.as_chunks();
    let is_match = |(&[left, top, right, bottom], score): (&[f32; 4], &f32)| {
        let rect = Rect::new(left, top, right, bottom).intersection(&bounds);
        detection.rect.iou(&rect) > 0.999 && (detection.score - score).abs() < 1e-4
    };
    let index = boxes.iter().zip(&onnx_outputs.scores).position(is_match);
    let index = index.unwrap_or_else(|| panic!("no exported box matches {detection:?}"));
    if let Some(keypoints) = detection.keypoints {
        let expected = [keypoints.base, keypoints.tip].concat();
        let actual = &onnx_outputs.keypoints[index * expected.len()..][..expected.len()];
        let error_px = compute_max_difference(actual, &expected);
        assert!(error_px < 0.1, "keypoints {actual:?}, expected {expected:?}");
    }
}

#[test]
#[ignore = "needs PICKD_SHARED and onnxruntime"]
fn training_graph_fused_graph_and_onnx_runtime_give_equal_outputs() {
    const IMAGE_STRIDE: usize = 13;
    let directory = tempfile::tempdir().unwrap();
    let onnx_path = directory.path().join("model.onnx");
    let input_path = directory.path().join("input.png");
    let image_paths = image_io::list(&get_shared_path("data/orchard/images/val")).unwrap();
    let mut model_paths = vec![get_repository_path(EMBEDDED_MODEL_PATH)];
    model_paths.extend(list_or_train_models(directory.path()));
    for model_path in model_paths {
        let model = Model::open_or_embedded(Some(&model_path)).unwrap();
        let width = model.input_px() as u32;
        let height = (width * 2 / 3).next_multiple_of(MAX_STRIDE_PX);
        let mut export = Command::new(PICKCTL);
        export.args(["export", "--overwrite", "--size", &format!("{width}x{height}")]);
        capture_stdout(export.arg("--model").arg(&model_path).arg("--out").arg(&onnx_path));
        for image_path in image_paths.iter().step_by(IMAGE_STRIDE) {
            let original = image_io::open(image_path).unwrap();
            let image = imageops::resize(&original, width, height, FilterType::Triangle);
            image.save(&input_path).unwrap();
            let onnx_outputs: OnnxOutputs =
                run_python("onnx_runtime.py", &[&onnx_path, &input_path]);
            assert_heads_match(&model, &image, &onnx_outputs.heads);
            assert_top_detection_matches(&model, &image, &onnx_outputs);
        }
    }
}
