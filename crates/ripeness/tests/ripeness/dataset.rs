//! Reads the YOLO datasets under `$PICKD_SHARED/data`, whose class 0 is `ripe`.

use std::path::{Path, PathBuf};

use pickd_ripeness::fit::{LabeledFruit, LabeledImage};

pub fn load_split(dataset: &str, split: &str) -> Vec<LabeledImage> {
    let shared = std::env::var_os("PICKD_SHARED").expect("PICKD_SHARED is set");
    let root = Path::new(&shared).join("data").join(dataset);
    let entries = root.join("images").join(split).read_dir().unwrap();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let load_image = |path: &PathBuf| {
        let image = image::open(path).unwrap().into_rgb8();
        let label_path = root.join("labels").join(split).join(path.file_name().unwrap());
        let labels = std::fs::read_to_string(label_path.with_extension("txt")).unwrap_or_default();
        let fruit = labels.lines().map(|row| parse_label(row, image.width(), image.height()));
        LabeledImage {
            fruit: fruit.collect(),
            width: image.width() as usize,
            height: image.height() as usize,
            rgb: image.into_raw(),
        }
    };
    paths.iter().map(load_image).collect()
}

fn parse_label(row: &str, width_px: u32, height_px: u32) -> LabeledFruit {
    let values: Vec<f32> = row.split_whitespace().map(|value| value.parse().unwrap()).collect();
    let [class, x, y, width, height] = values.try_into().unwrap();
    let to_pixels = |fraction: f32, side_px: u32| fraction.clamp(0.0, 1.0) * side_px as f32;
    let edges_px = [
        to_pixels(x - width / 2.0, width_px),
        to_pixels(y - height / 2.0, height_px),
        to_pixels(x + width / 2.0, width_px),
        to_pixels(y + height / 2.0, height_px),
    ];
    LabeledFruit { edges_px, is_ripe: class == 0.0 }
}
