//! Inset augmentation: pastes a downscaled crop of one image into another. It supplies distant
//! fruit, and separates each dataset's fruit from that dataset's backgrounds.

use std::ops::Range;

use rand::prelude::*;

use super::LabeledImage;
use super::color::blend_pixel;
use super::copy_paste::find_free_position;
use super::mosaic::crop_label;
use crate::train::image_cache::CachedImage;
use detector::image_io::RgbView;
use detector::{Label, Rect};

/// The longer side of an inset's fruit, sampled log-uniformly.
const FRUIT_SIDE_PX: Range<f32> = 8.0..80.0;
/// The side of the crop, as a multiple of the fruit's.
const CONTEXT_FACTOR: Range<f32> = 1.4..3.0;
/// In an image without fruit, a square of this fraction of the shorter side stands for the fruit.
const BACKGROUND_SIDE_FRACTION: Range<f32> = 0.3..0.8;
/// The maximum width of the blended border, as a fraction of the inset's shorter side.
const MAX_FEATHER_FRACTION: f32 = 0.2;

/// Chooses a crop of `cached` around `focus`, and the size to which it is scaled.
pub fn choose_crop(
    cached: &CachedImage,
    focus: Option<Rect>,
    rng: &mut impl Rng,
) -> (Rect, (u32, u32)) {
    let bounds = Rect::new(0.0, 0.0, cached.size.0 as f32, cached.size.1 as f32);
    let (x, y) = focus.unwrap_or(bounds).centre();
    let fruit_side = match focus {
        Some(focus) => focus.width().max(focus.height()),
        None => bounds.right.min(bounds.bottom) * rng.random_range(BACKGROUND_SIDE_FRACTION),
    };
    let crop_side = fruit_side * rng.random_range(CONTEXT_FACTOR);
    let max_shift = (crop_side - fruit_side) / 4.0;
    let [x, y] = [x, y].map(|center| center + max_shift * rng.random_range(-1.0..1.0));
    let crop = Rect::new(-0.5, -0.5, 0.5, 0.5)
        .scaled(crop_side, crop_side)
        .shifted(x, y)
        .intersection(&bounds);
    let scale =
        rng.random_range(FRUIT_SIDE_PX.start.ln()..FRUIT_SIDE_PX.end.ln()).exp() / fruit_side;
    let [width, height] = [crop.width(), crop.height()].map(|side| ((side * scale) as u32).max(2));
    (crop, (width, height))
}

/// Blends `inset` into `canvas` where it covers no label, and adds its labels. Does nothing if no
/// such position is found.
pub fn paste_inset(canvas: &mut LabeledImage, inset: &LabeledImage, rng: &mut impl Rng) {
    let width = inset.image.width() as f32;
    let height = inset.image.height() as f32;
    let Some((x, y)) = find_free_position(&canvas.image, &canvas.labels, width.max(height), rng)
    else {
        return;
    };
    let left = (x - width / 2.0).round();
    let top = (y - height / 2.0).round();
    let feather_px = 0.5 + width.min(height) * rng.random_range(0.0..MAX_FEATHER_FRACTION);
    for (column, row, color) in inset.image.enumerate_pixels() {
        let x = column as f32 + 0.5;
        let y = row as f32 + 0.5;
        if left + x < 0.0 || top + y < 0.0 {
            continue;
        }
        let Some(pixel) = canvas.image.get_pixel_mut_checked((left + x) as u32, (top + y) as u32)
        else {
            continue;
        };
        let is_fruit = inset.labels.iter().any(|label| label.rect.contains(x, y));
        let edge_distance = x.min(width - x).min(y).min(height - y);
        let alpha = if is_fruit { 1.0 } else { (edge_distance / feather_px).min(1.0) };
        blend_pixel(&mut pixel.0, color.0.map(f32::from), alpha);
    }
    let bounds = RgbView::from(&canvas.image).bounds();
    let to_canvas = |label: &Label| crop_label(label.map(|rect| rect.shifted(left, top)), bounds);
    canvas.labels.extend(inset.labels.iter().filter_map(to_canvas));
}
