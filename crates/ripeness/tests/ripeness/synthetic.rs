//! Synthetic images: a disc in front of stems, soil and sky.

use pickd_ripeness::fit::{LabeledFruit, LabeledImage};
use pickd_ripeness::{Bracts, RipenessModel};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

pub const SIDE_PX: usize = 192;
pub const FRUIT_BOX: [f32; 4] = [64.0, 64.0, 128.0, 128.0];
const FRUIT_RADIUS_PX: f32 = 32.0;
const STRIPE_WIDTH_PX: usize = 12;

pub const RED_SKIN: [u8; 3] = [205, 55, 85];
pub const LEMON_SKIN: [u8; 3] = [182, 188, 40];
pub const GREEN_SKIN: [u8; 3] = [90, 140, 35];
pub const STEM: [u8; 3] = [85, 115, 70];
pub const CONCRETE: [u8; 3] = [150, 150, 148];
const SOIL: [u8; 3] = [140, 125, 110];
const SHADOW: [u8; 3] = [14, 18, 12];
const SKY: [u8; 3] = [225, 225, 228];

/// `get_skin` gives the fruit's colour at a pixel.
pub fn draw_scene(seed: u64, get_skin: impl Fn(usize, usize) -> [u8; 3]) -> Vec<u8> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let stripes = [STEM, SOIL, STEM, SHADOW, SKY, STEM, CONCRETE];
    let center = SIDE_PX as f32 / 2.0;
    let mut rgb = Vec::new();
    for y in 0..SIDE_PX {
        for x in 0..SIDE_PX {
            let is_fruit = (x as f32 - center).hypot(y as f32 - center) < FRUIT_RADIUS_PX;
            let color = if is_fruit {
                get_skin(x, y)
            } else {
                stripes[x / STRIPE_WIDTH_PX % stripes.len()]
            };
            rgb.extend(color.map(|value| value.saturating_add_signed(rng.random_range(-4..=4))));
        }
    }
    rgb
}

pub fn draw_labeled_image(seed: u64, skin: [u8; 3], is_ripe: bool) -> LabeledImage {
    LabeledImage {
        rgb: draw_scene(seed, |_, _| skin),
        width: SIDE_PX,
        height: SIDE_PX,
        fruit: vec![LabeledFruit { edges_px: FRUIT_BOX, is_ripe }],
    }
}

pub fn measure_fraction(model: &RipenessModel, rgb: &[u8], bracts: Bracts) -> f64 {
    let skin = model.for_image(rgb, SIDE_PX, SIDE_PX).measure_box(FRUIT_BOX).sum_area();
    skin.compute_ripe_fraction(bracts).unwrap()
}

/// Every combination of 0.85, 1 and 1.15 on red and on blue.
pub fn list_gains() -> impl Iterator<Item = [f32; 3]> {
    const GAINS: [f32; 3] = [1.0, 0.85, 1.15];
    GAINS.into_iter().flat_map(|red| GAINS.map(|blue| [red, 1.0, blue]))
}

pub fn apply_gains(rgb: &[u8], gains: [f32; 3]) -> Vec<u8> {
    let scale_pixel = |pixel: &[u8; 3]| -> [u8; 3] {
        std::array::from_fn(|channel| (f32::from(pixel[channel]) * gains[channel]) as u8)
    };
    rgb.as_chunks().0.iter().map(scale_pixel).collect::<Vec<_>>().into_flattened()
}
