//! The boxes of a recorded camera: `labels/STEM.txt`, with one YOLO row for each fruit.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use detector::Rect;
use geometry::Intrinsics;

/// A box may extend this fraction of the image beyond its border, from rounding.
const BORDER_TOLERANCE: f32 = 0.01;
const MAX_BOX_COUNT: usize = 1000;

/// The `.txt` files in `directory`, except hidden ones and LabelImg's `classes.txt`.
pub fn list_label_files(directory: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(directory).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let label_entries =
        entries.with_context(|| directory.display().to_string())?.into_iter().filter(|entry| {
            let name = entry.file_name().to_string_lossy().to_lowercase();
            name.ends_with(".txt") && !name.starts_with('.') && name != "classes.txt"
        });
    Ok(label_entries.map(|entry| entry.path()).collect())
}

/// Reads the boxes of `file` in pixels. The class column is checked and not used.
pub fn read_boxes(file: &Path, intrinsics: &Intrinsics) -> anyhow::Result<Vec<Rect>> {
    let text = files::read_text(file)?;
    let rows = text.lines().zip(1..).filter(|(row, _)| !row.trim().is_empty());
    let boxes = rows
        .map(|(row, line_number)| {
            let fractions = parse_row(row)
                .with_context(|| format!("{}, line {line_number}", file.display()))?;
            Ok(fractions.scaled(intrinsics.width as f32, intrinsics.height as f32))
        })
        .collect::<anyhow::Result<Vec<Rect>>>()?;
    ensure!(
        boxes.len() <= MAX_BOX_COUNT,
        "{}: {} boxes exceed the limit of {MAX_BOX_COUNT}",
        file.display(),
        boxes.len()
    );
    Ok(boxes)
}

/// The box in fractions of the image, clipped to it.
fn parse_row(row: &str) -> anyhow::Result<Rect> {
    let parse = |field: &str| {
        field
            .parse::<f32>()
            .ok()
            .filter(|value| value.is_finite())
            .with_context(|| format!("`{field}` is not a number"))
    };
    let values = row.split_whitespace().map(parse).collect::<anyhow::Result<Vec<f32>>>()?;
    let [_class, x, y, width, height] = values[..] else {
        bail!(
            "expected 5 numbers (class, centre x, centre y, width, height), found {}",
            values.len()
        );
    };
    let fraction = 0.0..=1.0 + BORDER_TOLERANCE;
    ensure!(
        [x, y, width, height].iter().all(|value| fraction.contains(value)),
        "centre ({x}, {y}) and size {width} × {height} must be fractions of the image, from 0 to 1"
    );
    let rect = Rect::new(x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0)
        .intersection(&Rect::new(0.0, 0.0, 1.0, 1.0));
    ensure!(rect.area() > 0.0, "the box of size {width} × {height} is empty");
    Ok(rect)
}
