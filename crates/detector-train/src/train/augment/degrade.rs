//! Image degradations: defocus, motion blur, pixelation and haze.

use image::RgbImage;
use rand::prelude::*;

use super::color::blend_pixel;
use crate::train::recipe::Hyperparameters;
use detector::image_io::RgbView;

type Degradation<R> = fn(&RgbImage, &mut R) -> RgbImage;

/// Applies at most one degradation to `image`, chosen at random.
pub fn degrade_at_random<R: Rng>(
    image: &mut RgbImage,
    hyperparameters: &Hyperparameters,
    rng: &mut R,
) {
    let degradations: [(f64, Degradation<R>); 4] = [
        (hyperparameters.defocus, apply_defocus),
        (hyperparameters.motion_blur, apply_motion_blur),
        (hyperparameters.pixelate, apply_pixelation),
        (hyperparameters.haze, add_haze),
    ];
    let mut remaining = rng.random::<f64>();
    for (probability, degrade) in degradations {
        if remaining < probability {
            *image = degrade(image, rng);
            return;
        }
        remaining -= probability;
    }
}

/// The mean of copies of `image` translated by each of `offsets`.
fn average_shifted(image: &RgbImage, offsets: impl Iterator<Item = (f32, f32)>) -> RgbImage {
    let width = image.width() as isize;
    let height = image.height() as isize;
    let row_len = 3 * width as usize;
    let mut count = 0;
    let mut sums = vec![0_u32; image.len()];
    for (across, down) in offsets {
        let across = across.round() as isize;
        let down = down.round() as isize;
        // Columns with no source pixel keep their own values.
        let shifted = 3 * (-across).max(0) as usize..row_len - 3 * across.max(0) as usize;
        for (sums, y) in sums.chunks_mut(row_len).zip(0..) {
            let row =
                &image.as_raw()[(y + down).clamp(0, height - 1) as usize * row_len..][..row_len];
            let from = shifted.start.saturating_add_signed(3 * across);
            let parts = [&row[..shifted.start], &row[from..][..shifted.len()], &row[shifted.end..]];
            sums.iter_mut().zip(parts.concat()).for_each(|(sum, level)| *sum += u32::from(level));
        }
        count += 1;
    }
    let mut mean = image.clone();
    mean.iter_mut()
        .zip(sums)
        .for_each(|(level, sum)| *level = (sum as f32 / count as f32 + 0.5) as u8);
    mean
}

/// Blurs with a disc kernel, sampled on a golden-angle spiral.
fn apply_defocus(image: &RgbImage, rng: &mut impl Rng) -> RgbImage {
    const POINTS: u8 = 21;
    const GOLDEN_ANGLE: f32 = 2.4;
    let radius = rng.random_range(1.0..4.5);
    let disc = (0..POINTS).map(f32::from).map(|point| {
        let distance = radius * (point / f32::from(POINTS)).sqrt();
        let (sin, cos) = (GOLDEN_ANGLE * point).sin_cos();
        (distance * cos, distance * sin)
    });
    average_shifted(image, disc)
}

fn apply_motion_blur(image: &RgbImage, rng: &mut impl Rng) -> RgbImage {
    let radius = rng.random_range(1..=6_i8);
    let (sin, cos) = rng.random_range(0.0..std::f32::consts::PI).sin_cos();
    average_shifted(
        image,
        (-radius..=radius).map(f32::from).map(|along| (along * cos, along * sin)),
    )
}

fn apply_pixelation(image: &RgbImage, rng: &mut impl Rng) -> RgbImage {
    let block = rng.random_range(2..=4);
    let (width, height) = image.dimensions();
    let coarse = RgbView::from(image).resized((width.div_ceil(block), height.div_ceil(block)));
    RgbImage::from_fn(width, height, |x, y| coarse[(x / block, y / block)])
}

fn add_haze(image: &RgbImage, rng: &mut impl Rng) -> RgbImage {
    let cells = rng.random_range(3..8);
    let noise = RgbImage::from_fn(cells, cells, |_, _| [rng.random(); 3].into());
    let noise = RgbView::from(&noise).resized(image.dimensions());
    let max_opacity = rng.random_range(0.3..0.7);
    let mut hazy = image.clone();
    for (pixel, density) in hazy.pixels_mut().zip(noise.pixels()) {
        blend_pixel(&mut pixel.0, [235.0; 3], max_opacity * f32::from(density[0]) / 255.0);
    }
    hazy
}
