//! One fruit's keypoints, saved in each supported format.

use std::fs;

use detector::{Keypoints, Result};
use image::RgbImage;
use pickd_detector_train::dataset::{Dataset, Split};

const EXPECTED: Keypoints = Keypoints { base: [60.0, 5.0], tip: [50.0, 15.0] };
const BOX_ROW: &str = "0 0.75 0.25 0.5 0.5";
const KEYPOINT_FILE: &str = "keypoints.jsonl";

/// Reads the keypoints of the only label of a dataset that has `files` and the 80×40 image `a.png`.
fn read_keypoints(files: &[(&str, &str)]) -> Result<Option<Keypoints>> {
    let directory = tempfile::tempdir().unwrap();
    RgbImage::new(80, 40).save(directory.path().join("a.png")).unwrap();
    for (name, text) in files {
        fs::write(directory.path().join(name), text).unwrap();
    }
    let mut dataset = Dataset::open(directory.path())?;
    let keypoint_file = directory.path().join(KEYPOINT_FILE);
    if keypoint_file.exists() {
        dataset.add_keypoints(&keypoint_file)?;
    }
    let (_, labels) = dataset.list_samples(Split::Train, &["ripe".into()])?[0].open()?;
    Ok(labels[0].keypoints.map(|keypoints| keypoints.map(|point| point.map(f32::round))))
}

fn read_yolo_keypoints(shape: &str, columns: &str) -> Result<Option<Keypoints>> {
    let description = format!("train: .\nnames: [ripe]\nkpt_shape: {shape}");
    read_keypoints(&[("data.yaml", &description), ("a.txt", &format!("{BOX_ROW} {columns}"))])
}

fn read_coco_keypoints(values: &str) -> Result<Option<Keypoints>> {
    let json = format!(
        r#"{{"categories": [{{"id": 1, "name": "ripe", "keypoints": ["Tip", "centre", "base"]}}],
        "images": [{{"id": 1, "file_name": "a.png", "width": 160, "height": 80}}],
        "annotations": [{{"image_id": 1, "category_id": 1, "bbox": [80, 0, 80, 40], "keypoints": [{values}]}}]}}"#
    );
    read_keypoints(&[("labels.json", &json)])
}

fn read_json_lines_keypoints(bbox: &str) -> Result<Option<Keypoints>> {
    let line = format!(
        r#"{{"image": "a.png", "box": [{bbox}], "base": [0.75, 0.125], "tip": [0.625, 0.375]}}"#
    );
    read_keypoints(&[("classes.txt", "ripe"), ("a.txt", BOX_ROW), (KEYPOINT_FILE, &line)])
}

#[test]
fn yolo_pose_rows_are_read_with_and_without_visibility() {
    assert_eq!(read_yolo_keypoints("[2, 2]", "0.75 0.125 0.625 0.375").unwrap(), Some(EXPECTED));
    assert_eq!(
        read_yolo_keypoints("[2, 3]", "0.75 0.125 1 0.625 0.375 2").unwrap(),
        Some(EXPECTED)
    );
}

#[test]
fn coco_keypoints_are_selected_by_name_and_scaled_to_the_image() {
    assert_eq!(read_coco_keypoints("100, 30, 2, 0, 0, 0, 120, 10, 1").unwrap(), Some(EXPECTED));
}

#[test]
fn json_lines_keypoints_are_attached_to_the_overlapping_box() {
    assert_eq!(read_json_lines_keypoints("0.74, 0.25, 0.5, 0.5").unwrap(), Some(EXPECTED));
}

#[test]
fn fruit_with_an_unlabelled_keypoint_has_none() {
    assert_eq!(read_yolo_keypoints("[2, 3]", "0 0 0 0.625 0.375 2").unwrap(), None);
    assert_eq!(read_yolo_keypoints("[2, 2]", "0 0 0.625 0.375").unwrap(), None);
    assert_eq!(read_yolo_keypoints("[2, 3]", "").unwrap(), None);
    assert_eq!(read_coco_keypoints("100, 30, 2, 0, 0, 0, 0, 0, 0").unwrap(), None);
}

#[test]
fn invalid_keypoints_are_rejected_with_their_cause() {
    for (result, cause) in [
        (
            read_yolo_keypoints("[2, 3]", "0.75 0.125 0.625 0.375"),
            "line 1: 4 values follow the box",
        ),
        (read_yolo_keypoints("[2, 2]", "60 5 50 15"), "must be fractions"),
        (read_yolo_keypoints("[17, 3]", ""), "`kpt_shape` is [17, 3]"),
        (read_coco_keypoints("100, 30, 2"), "has 3 values, expected 9"),
        (read_json_lines_keypoints("0.2, 0.7, 0.3, 0.3"), "line 1: `box` overlaps no label"),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
