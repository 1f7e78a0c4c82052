//! Writes a dataset in YOLO layout.

use std::path::Path;

use image::RgbImage;

use crate::error::PathContext;
use crate::image_io::encode_png;
use crate::{Keypoints, Label, Result};

/// Starts a dataset in `directory` that has one split, `train`.
pub fn create(directory: &Path, classes: &[&str]) -> Result<()> {
    write_description(directory, classes, "")
}

/// As [`create`], for labels with keypoints.
pub fn create_pose(directory: &Path, classes: &[&str]) -> Result<()> {
    write_description(directory, classes, "kpt_shape: [2, 3]\nflip_idx: [0, 1]\n")
}

/// Adds an image, with boxes in its pixels, to a dataset made by [`create`].
pub fn add(directory: &Path, name: &str, image: &RgbImage, labels: &[Label]) -> Result<()> {
    write_sample(directory, name, image, labels, format_box)
}

/// As [`add`], to a dataset made by [`create_pose`]. Keypoints are written as unlabelled if either
/// lies outside the image, which the format cannot express.
pub fn add_pose(directory: &Path, name: &str, image: &RgbImage, labels: &[Label]) -> Result<()> {
    write_sample(directory, name, image, labels, format_pose)
}

fn write_description(directory: &Path, classes: &[&str], extra_keys: &str) -> Result<()> {
    for part in ["images/train", "labels/train"] {
        std::fs::create_dir_all(directory.join(part)).with_path(directory)?;
    }
    let description = format!("train: images/train\nnames: {classes:?}\n{extra_keys}");
    std::fs::write(directory.join("data.yaml"), description).with_path(directory)
}

/// `format_row` receives each label in fractions of the image size.
fn write_sample(
    directory: &Path,
    name: &str,
    image: &RgbImage,
    labels: &[Label],
    format_row: fn(Label) -> String,
) -> Result<()> {
    let file = directory.join(format!("images/train/{name}.png"));
    let png = encode_png(image).with_path(&file)?;
    std::fs::write(&file, png).with_path(&file)?;
    let rows = labels.iter().map(|label| {
        let normalized =
            label.map(|rect| rect.scaled(1.0 / image.width() as f32, 1.0 / image.height() as f32));
        format_row(normalized) + "\n"
    });
    let file = directory.join(format!("labels/train/{name}.txt"));
    std::fs::write(&file, rows.collect::<String>()).with_path(&file)
}

fn format_box(Label { class, rect, .. }: Label) -> String {
    let (x, y) = rect.centre();
    format!("{class} {x:.5} {y:.5} {:.5} {:.5}", rect.width(), rect.height())
}

fn format_pose(label: Label) -> String {
    let is_inside = |Keypoints { base, tip }: &Keypoints| {
        base.iter().chain(tip).all(|value| (0.0..=1.0).contains(value))
    };
    let columns = match label.keypoints.filter(is_inside) {
        Some(Keypoints { base: [base_x, base_y], tip: [tip_x, tip_y] }) => {
            format!("{base_x:.5} {base_y:.5} 2 {tip_x:.5} {tip_y:.5} 2")
        }
        None => "0 0 0 0 0 0".into(),
    };
    format!("{} {columns}", format_box(label))
}
