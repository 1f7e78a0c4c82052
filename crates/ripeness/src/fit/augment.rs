//! Synthesises, from ripe fruit, the cases that two-class labels do not cover.

use std::ops::Range;

use rand::prelude::*;

use crate::features::{
    MAX_RADIUS, Plane, Planes, RIPEST_QUANTILE, blur_plane, find_core_quantile, list_cells,
    select_quantile,
};
use crate::image::PATCH_CELLS;

/// The quantile of ln(R/G) that represents an unripe fruit's skin.
const UNRIPE_SKIN_QUANTILE: f32 = 0.25;
/// With this probability, bracts first take the skin's hue by a weight in this range.
const RECOLOR_PROBABILITY: f64 = 0.8;
const RECOLOR_WEIGHT_RANGE: Range<f32> = 0.6..1.0;
/// The radii of the two box filters that turn white noise into blotches, in cells.
const BLOTCH_RADIUS_RANGE: Range<usize> = 1..3;
/// The slope of a blotch's edge, per standard deviation of the noise.
const EDGE_SLOPE_RANGE: Range<f32> = 1.5..5.0;
/// Blotches keep this fraction of the unripe fruit's hue variation, up to the limit, and the patch
/// gets uniform noise of this amplitude. Otherwise the network detects blotches by their flatness.
const TEXTURE_WEIGHT_RANGE: Range<f32> = 0.1..0.8;
const MAX_TEXTURE: f32 = 0.2;
const NOISE_AMPLITUDE_RANGE: Range<f32> = 0.0..0.03;
/// Green skin has an ln(R/G) at least this far below the ripe skin's, and is darker by this logarithm.
const HUE_CONTRAST_RANGE: Range<f32> = 0.15..0.3;
const DARKENING_RANGE: Range<f32> = 0.0..0.35;
/// Dull brownish pink: ln(R/G), ln(B/G), and the 8-bit value of red.
const DULL_RED_RANGE: Range<f32> = 0.1..0.42;
const DULL_BLUE_RANGE: Range<f32> = -0.35..0.0;
const DULL_BRIGHTNESS_RANGE: Range<f32> = 90.0..185.0;
/// The factor on a dull fruit's variation of chroma.
const DULL_CONTRAST_RANGE: Range<f32> = 0.0..0.3;

/// Covers `green_fraction` of the ripe fruit in `planes` with blotches of the skin colour of `unripe`.
pub fn add_green_blotches(
    planes: &mut Planes,
    unripe: &Planes,
    green_fraction: f32,
    rng: &mut impl Rng,
) {
    let skin_red = find_core_quantile(&planes.red, RIPEST_QUANTILE);
    if rng.random_bool(RECOLOR_PROBABILITY) {
        let weight = rng.random_range(RECOLOR_WEIGHT_RANGE);
        for cell in list_cells(1.0) {
            planes.red[cell] += weight * (skin_red - planes.red[cell]).max(0.0);
        }
    }
    let green_red = find_core_quantile(&unripe.red, UNRIPE_SKIN_QUANTILE)
        .min(skin_red - rng.random_range(HUE_CONTRAST_RANGE));
    let median_red = find_core_quantile(&unripe.red, 0.5);
    let texture_weight = rng.random_range(TEXTURE_WEIGHT_RANGE);
    let noise_amplitude = rng.random_range(NOISE_AMPLITUDE_RANGE);
    let darkening = rng.random_range(DARKENING_RANGE);
    for (cell, weight) in sample_blotches(green_fraction, rng).into_iter().enumerate() {
        let texture = (unripe.red[cell] - median_red).clamp(-MAX_TEXTURE, MAX_TEXTURE);
        planes.red[cell] += weight * (green_red + texture_weight * texture - planes.red[cell]);
        planes.red[cell] += noise_amplitude * rng.random_range(-1.0..1.0);
        planes.blue[cell] += weight * (unripe.blue[cell] - planes.blue[cell]);
        planes.log_brightness[cell] -= weight * darkening;
    }
}

/// Thresholded low-pass noise that covers `fraction` of the measured cells.
fn sample_blotches(fraction: f32, rng: &mut impl Rng) -> Plane {
    let white_noise = std::array::from_fn(|_| rng.random::<f32>() - 0.5);
    let coarse_noise = blur_plane(&white_noise, rng.random_range(BLOTCH_RADIUS_RANGE));
    let noise = blur_plane(&coarse_noise, rng.random_range(BLOTCH_RADIUS_RANGE));
    let sigma = (noise.iter().map(|value| value * value).sum::<f32>() / PATCH_CELLS as f32).sqrt();
    let level = select_quantile(list_cells(MAX_RADIUS).map(|cell| noise[cell]).collect(), fraction);
    let slope = rng.random_range(EDGE_SLOPE_RANGE) / sigma;
    noise.map(|value| (0.5 + (level - value) * slope).clamp(0.0, 1.0))
}

/// Recolours the fruit in `planes` to a dull brownish pink, and keeps its texture.
pub fn apply_dull_color(planes: &mut Planes, rng: &mut impl Rng) {
    let recenter_plane = |plane: &mut Plane, median: f32, contrast: f32| {
        let old_median = find_core_quantile(plane, 0.5);
        *plane = plane.map(|value| median + contrast * (value - old_median));
    };
    let contrast = rng.random_range(DULL_CONTRAST_RANGE);
    recenter_plane(&mut planes.red, rng.random_range(DULL_RED_RANGE), contrast);
    recenter_plane(&mut planes.blue, rng.random_range(DULL_BLUE_RANGE), contrast);
    recenter_plane(&mut planes.log_brightness, rng.random_range(DULL_BRIGHTNESS_RANGE).ln(), 1.0);
}
