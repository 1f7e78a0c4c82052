//! Colour augmentations.

use std::ops::Range;

use image::{Rgb, RgbImage, RgbaImage};
use rand::prelude::*;

use detector::Rect;

/// Hue in degrees, and saturation and value from 0 to 1.
fn to_hsv(rgb: [u8; 3]) -> [f32; 3] {
    let [r, g, b] = rgb.map(|channel| f32::from(channel) / 255.0);
    let value = r.max(g).max(b);
    let min = r.min(g).min(b);
    let span = (value - min).max(1e-6);
    let sector = match value {
        _ if value == r => (g - b) / span,
        _ if value == g => (b - r) / span + 2.0,
        _ => (r - g) / span + 4.0,
    };
    [60.0 * if sector < 0.0 { sector + 6.0 } else { sector }, span / value.max(1e-6), value]
}

/// The colour of this hue, saturation and value, from 0 to 255.
pub fn from_hsv([hue, saturation, value]: [f32; 3]) -> [f32; 3] {
    [5.0, 3.0, 1.0].map(|offset| {
        let k = offset + hue / 60.0 + 12.0;
        let k = k - 6.0 * f32::from((k / 6.0) as u8);
        255.0 * value * (1.0 - saturation.min(1.0) * k.min(4.0 - k).clamp(0.0, 1.0))
    })
}

/// Alpha-blends `color` over `pixel`.
pub fn blend_pixel(pixel: &mut [u8; 3], color: [f32; 3], alpha: f32) {
    for (channel, color) in pixel.iter_mut().zip(color) {
        *channel = (f32::from(*channel) * (1.0 - alpha) + color * alpha + 0.5) as u8;
    }
}

/// Randomises exposure, contrast, saturation and white balance. Hue is nearly unchanged, since it
/// separates ripe from unripe.
pub fn jitter_colors(pixels: &mut [u8], channels: usize, rng: &mut impl Rng) {
    let saturation = rng.random_range(0.65..1.35);
    let gain = rng.random_range(0.65..1.3);
    let gamma = rng.random_range(-0.3_f32..0.3).exp();
    let haze = if rng.random_bool(0.15) { rng.random_range(0.0..0.3) } else { 0.0 };
    let curves: [[u8; 256]; 3] = std::array::from_fn(|_| {
        let gain = gain * rng.random_range(0.97..1.03);
        std::array::from_fn(|level| {
            let exposed = (level as f32 / 255.0).powf(gamma) * gain;
            (255.0 * (exposed * (1.0 - haze) + 0.8 * haze) + 0.5) as u8
        })
    });
    for pixel in pixels.chunks_exact_mut(channels) {
        let grey =
            0.3 * f32::from(pixel[0]) + 0.59 * f32::from(pixel[1]) + 0.11 * f32::from(pixel[2]);
        for (channel, curve) in pixel.iter_mut().zip(&curves) {
            *channel =
                curve[usize::from((grey + (f32::from(*channel) - grey) * saturation + 0.5) as u8)];
        }
    }
}

/// Multiplies red and blue by independent gains, log-uniform within `1 + limit` and its reciprocal.
pub fn jitter_white_balance(image: &mut RgbImage, limit: f32, rng: &mut impl Rng) {
    let [red_curve, blue_curve]: [[u8; 256]; 2] = std::array::from_fn(|_| {
        let gain = (1.0 + limit).powf(rng.random_range(-1.0..1.0));
        std::array::from_fn(|level| (level as f32 * gain + 0.5) as u8)
    });
    for Rgb([red, _, blue]) in image.pixels_mut() {
        *red = red_curve[usize::from(*red)];
        *blue = blue_curve[usize::from(*blue)];
    }
}

/// Gives ripe colours to an image without fruit, so that colour alone does not predict a label.
/// Either rotates all hues by any angle, which makes a blue glove red, or tints the bright, pale
/// pixels, which makes a white bloom pink or yellow.
pub fn tint_background(image: &mut RgbImage, rng: &mut impl Rng) {
    const RED_HUES_DEG: Range<f32> = 310.0..370.0;
    const YELLOW_HUES_DEG: Range<f32> = 45.0..70.0;
    const RED_PROBABILITY: f64 = 0.8;
    const SATURATIONS: Range<f32> = 0.35..0.9;
    /// The tint fades in as a pixel's lowest channel rises from the first level by the second.
    const FADE_START_LEVEL: f32 = 70.0;
    const FADE_LEVELS: f32 = 70.0;
    if rng.random() {
        return shift_hsv(image, 3, rng.random_range(-180.0..180.0), [1.2, 1.0]);
    }
    let hues = if rng.random_bool(RED_PROBABILITY) { RED_HUES_DEG } else { YELLOW_HUES_DEG };
    let tint = from_hsv([rng.random_range(hues), rng.random_range(SATURATIONS), 1.0]);
    for Rgb(pixel) in image.pixels_mut() {
        let lowest = f32::from(pixel[0].min(pixel[1]).min(pixel[2]));
        let tinted =
            std::array::from_fn(|channel| f32::from(pixel[channel]) * tint[channel] / 255.0);
        blend_pixel(pixel, tinted, ((lowest - FADE_START_LEVEL) / FADE_LEVELS).clamp(0.0, 1.0));
    }
}

/// Rotates the hue by `hue_shift_deg`, and multiplies saturation and value by `gains`.
pub fn shift_hsv(pixels: &mut [u8], channels: usize, hue_shift_deg: f32, gains: [f32; 2]) {
    for pixel in pixels.chunks_exact_mut(channels) {
        let [hue, saturation, value] = to_hsv([pixel[0], pixel[1], pixel[2]]);
        let shifted =
            from_hsv([hue + hue_shift_deg, saturation * gains[0], (value * gains[1]).min(1.0)]);
        pixel[..3].copy_from_slice(&shifted.map(|level| (level + 0.5) as u8));
    }
}

/// The circular mean of a cut-out's hue, weighted by alpha, saturation and value.
pub fn compute_mean_hue(cutout: &RgbaImage) -> f32 {
    let (sin, cos) = cutout.pixels().step_by(17).fold((0.0_f32, 0.0), |(sin, cos), pixel| {
        let [hue, saturation, value] = to_hsv([pixel[0], pixel[1], pixel[2]]);
        let weight = f32::from(pixel[3]) * saturation * value;
        let hue = hue.to_radians();
        (sin + weight * hue.sin(), cos + weight * hue.cos())
    });
    sin.atan2(cos).to_degrees()
}

/// Recolours the yellow skin of the fruit in `rect` to red. The greenest pixels, its bracts, are
/// unchanged.
pub fn shift_hue_to_red(image: &mut RgbImage, rect: Rect, rng: &mut impl Rng) {
    let [left, top, right, bottom] = rect.edges().map(|edge| edge as u32);
    let (center_x, center_y) = rect.centre();
    let radius = |x: u32, y: u32| {
        2.0 * ((x as f32 - center_x) / rect.width()).hypot((y as f32 - center_y) / rect.height())
    };
    let pixels = (top..bottom.min(image.height()))
        .flat_map(|y| (left..right).map(move |x| (x, y)))
        .filter(|&(x, _)| x < image.width());
    let pixels: Vec<_> = pixels.collect();
    let core = pixels.iter().filter(|&&(x, y)| radius(x, y) < 0.6);
    let mut hues: Vec<f32> = core.map(|&(x, y)| to_hsv(image[(x, y)].0)[0]).collect();
    hues.sort_by(f32::total_cmp);
    let Some(&greenest_skin) = hues.get(hues.len() * rng.random_range(70..95) / 100) else {
        return;
    };
    let red = rng.random_range(332.0..362.0);
    let saturation_gain = rng.random_range(0.75..1.05);
    for (x, y) in pixels {
        let [hue, saturation, value] = to_hsv(image[(x, y)].0);
        let skin = ((greenest_skin + 4.0 - hue) / 6.0).clamp(0.0, 1.0);
        let inside = ((0.95 - radius(x, y)) / 0.2).clamp(0.0, 1.0);
        let color = from_hsv([
            red,
            (saturation * saturation_gain).clamp(0.35, 0.9),
            (value * 1.15).min(1.0),
        ]);
        blend_pixel(&mut image[(x, y)].0, color, skin * inside);
    }
}
