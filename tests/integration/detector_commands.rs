//! `render`, `detect`, `eval` and `train`, on rendered frames.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use image::codecs::png::PngEncoder;
use image::{ImageEncoder, RgbImage};
use tempfile::TempDir;

use crate::support::*;

const FIRST_IMAGE: &str = "images/train/000000.png";
/// An EXIF block with one entry: orientation 6, a rotation of 90° clockwise.
const EXIF_ROTATE_90: &[u8] = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";

fn render_dataset(image_count: usize) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    run_pickctl(&[&"render", &"--out", &directory.path(), &"--count", &image_count.to_string()]);
    directory
}

/// A `pickctl train` command. `options` is split at spaces.
fn create_train_command(dataset: &Path, options: &str, model_path: &Path) -> Command {
    let mut command = Command::new(PICKCTL);
    command.arg("train").arg(dataset).args(options.split(' ')).arg("--out").arg(model_path);
    command
}

fn count_detections(image_path: &Path) -> usize {
    run_pickctl_json(&[&"detect", &image_path])["detections"].as_array().unwrap().len()
}

#[test]
fn training_on_rendered_frames_adds_keypoints_to_eval_and_detect() {
    let dataset = tempfile::tempdir().unwrap();
    run_pickctl(&[&"render", &"--keypoints", &"--out", &dataset.path(), &"--count", &"4"]);
    let output_directory = tempfile::tempdir().unwrap();
    let model_path = output_directory.path().join("model.safetensors");
    let options = "--steps 2 --side 128 --rate 0.00001 --set patience=0";
    capture_stdout(&mut create_train_command(dataset.path(), options, &model_path));
    let scores =
        &run_pickctl_json(&[&"eval", &dataset.path(), &"--model", &model_path])["keypoints"];
    assert!(get_f64(scores, "detected_count") >= 1.0, "{scores}");
    let report =
        run_pickctl_json(&[&"detect", &dataset.path().join(FIRST_IMAGE), &"--model", &model_path]);
    for key in ["base", "tip"] {
        assert_eq!(report["detections"][0][key].as_array().map(Vec::len), Some(2), "{report}");
    }
}

#[test]
fn eval_scores_the_embedded_model_on_a_dataset() {
    let report = run_pickctl_json(&[&"eval", &render_dataset(8).path()]);
    assert_eq!(report["images"], 8);
    for key in ["map50", "map50_95", "precision", "recall"] {
        assert!((0.5..=1.0).contains(&get_f64(&report, key)), "{key}: {report}");
    }
}

#[test]
fn exif_rotated_image_gives_the_detections_of_the_original_and_is_annotated() {
    let dataset = render_dataset(1);
    let original_path = dataset.path().join(FIRST_IMAGE);
    let rotated_path = dataset.path().join("rotated.png");
    let original_image = image::open(&original_path).unwrap();
    let mut encoder = PngEncoder::new(File::create(&rotated_path).unwrap());
    encoder.set_exif_metadata(EXIF_ROTATE_90.into()).unwrap();
    original_image.rotate270().into_rgb8().write_with_encoder(encoder).unwrap();

    let output_directory = dataset.path().join("annotated");
    let expected = run_pickctl_json(&[&"detect", &original_path]);
    let actual = run_pickctl_json(&[&"detect", &rotated_path, &"--draw", &output_directory]);
    assert!(!expected["detections"].as_array().unwrap().is_empty());
    assert_eq!(actual["width"], expected["width"]);
    assert_eq!(actual["detections"], expected["detections"]);
    let annotated_image = image::open(output_directory.join("rotated.png")).unwrap();
    assert_eq!(annotated_image.width(), 640);
    assert!(annotated_image != original_image);
}

#[test]
fn killed_and_resumed_training_gives_the_same_model() {
    let dataset = render_dataset(4);
    let expected_path = dataset.path().join("uninterrupted");
    let resumed_path = dataset.path().join("resumed");
    let create_command =
        |model_path| create_train_command(dataset.path(), "--steps 20 --side 128", model_path);
    capture_stdout(&mut create_command(&expected_path));

    let mut child =
        create_command(&resumed_path).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log_lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(log_lines.any(|line| line.unwrap().starts_with("step 3/")));
    child.kill().unwrap();
    child.wait().unwrap();
    let restart = create_command(&resumed_path).output().unwrap();
    assert!(!restart.status.success(), "a run without --resume must not overwrite the checkpoint");

    let resume = create_command(&resumed_path).arg("--resume").output().unwrap();
    let log = decode_stderr(&resume);
    assert!(resume.status.success(), "{log}");
    assert_contains(&log, "training from step");
    assert!(!log.contains("training from step 0"), "{log}");
    assert!(fs::read(expected_path).unwrap() == fs::read(resumed_path).unwrap());
}

#[test]
fn training_on_new_classes_gives_a_model_that_detects_them() {
    let dataset = render_dataset(4);
    fs::write(dataset.path().join("data.yaml"), "train: images/train\nnames: [DF_F, DF_S]")
        .unwrap();
    let model_path = dataset.path().join("model");
    capture_stdout(&mut create_train_command(dataset.path(), "--steps 60 --side 192", &model_path));
    let report = run_pickctl_json(&[&"eval", &dataset.path(), &"--model", &model_path]);
    assert_eq!(report["classes"][1]["class"], "DF_S");
    assert!(get_f64(&report, "map50") > 0.5, "{report}");
}

#[test]
fn eval_reports_by_group_blur_and_confidence_and_writes_plots() {
    let dataset = render_dataset(6);
    let groups_path = dataset.path().join("groups.csv");
    let plot_directory = dataset.path().join("plots");
    fs::write(&groups_path, "000000.png,noon\r\n000001.png,noon\r\n000002.png,dusk\r\n").unwrap();
    let report = run_pickctl_json(&[
        &"eval",
        &dataset.path(),
        &"--groups",
        &groups_path,
        &"--blur",
        &"151",
        &"--draw",
        &plot_directory,
    ]);
    let groups = report["groups"].as_array().unwrap();
    assert_eq!(groups.iter().find(|group| group["name"] == "noon").unwrap()["images"], 2);
    assert!(get_f64(&report["blur"][0], "map50") < get_f64(&report, "map50") - 0.2, "{report}");
    assert!(get_f64(&report["sweep"][0], "recall") > get_f64(&report["sweep"][18], "recall"));
    assert!(image::open(plot_directory.join("mistakes.jpg")).is_ok());
    assert!(plot_directory.join("curves.svg").exists());
}

#[test]
fn fruit_is_detected_in_a_panorama_of_12_tiles() {
    let dataset = render_dataset(1);
    let tile_path = dataset.path().join(FIRST_IMAGE);
    let panorama_path = dataset.path().join("panorama.png");
    let tile = image::open(&tile_path).unwrap().into_rgb8();
    let mut panorama = RgbImage::new(12 * tile.width(), tile.height());
    image::imageops::tile(&mut panorama, &tile);
    panorama.save(&panorama_path).unwrap();
    let tile_count = count_detections(&tile_path);
    let panorama_count = count_detections(&panorama_path);
    assert!(tile_count > 0);
    assert!(panorama_count >= 9 * tile_count, "{panorama_count}, and {tile_count} in one tile");
}

#[test]
fn each_paper_network_trains_reports_a_near_duplicate_and_runs_in_the_controller() {
    let dataset = render_dataset(4);
    let resolve_path = |relative_path: &str| dataset.path().join(relative_path);
    fs::create_dir(resolve_path("images/val")).unwrap();
    let original = image::open(resolve_path("images/train/000002.png")).unwrap();
    let near_duplicate = original.fliph().brighten(12).thumbnail(500, 500);
    near_duplicate.save(resolve_path("images/val/duplicate.jpg")).unwrap();
    fs::write(resolve_path("images/val/duplicate.txt"), "0 0.5 0.5 0.1 0.1").unwrap();
    let description = "train: images/train\nval: images/val\nnames: [ripe, unripe]";
    fs::write(resolve_path("data.yaml"), description).unwrap();
    let scenario_path = resolve_path("scenario.toml");
    fs::write(&scenario_path, ONE_FRUIT).unwrap();

    for network in ["improved-yolov5s", "rde-yolov7"] {
        let model_path = resolve_path(network);
        let options =
            format!("--width 0.1 --steps 2 --side 64 --input 96 --set batch=4 --network {network}");
        let output = create_train_command(dataset.path(), &options, &model_path).output().unwrap();
        let log = decode_stderr(&output);
        let (warnings, _) = log.split_once("training from step").expect(&log);
        assert_contains(warnings, "duplicate.jpg and");
        assert_contains(warnings, "000002.png");
        assert!(model_path.with_extension("samples.jpg").exists());
        assert!(model_path.with_extension("curves.svg").exists());

        let settings_path = resolve_path("settings.toml");
        fs::write(&settings_path, format!("{SHORT_SCAN}detector.model = {model_path:?}")).unwrap();
        let report = run_pickctl_json(&[&"sim", &scenario_path, &"--config", &settings_path]);
        assert_eq!(report["runs"][0]["final_state"], "idle", "{report}");
        assert!(get_f64(&report, "frames") > 0.0, "{report}");
    }
}
