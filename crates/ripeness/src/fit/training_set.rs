//! Reduces labelled images to randomly cropped and colour-cast views.

use std::ops::Range;

use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use super::{FruitCounts, LabeledImage};
use crate::illuminant::SCENE_GRID_SIDE;
use crate::image::{BoxEdges, Image, Rgb};
use crate::white_balance::{Chroma, find_quantile};

const VIEWS_PER_FRUIT: usize = 6;
/// The logarithm of the random gain on red, and of that on blue.
const LOG_GAIN_RANGE: Range<f32> = -0.2..0.2;
const EXPOSURE_RANGE: Range<f32> = 0.7..1.1;
/// Each edge of a box moves by this fraction of its side, as a detector's would.
const BOX_JITTER_RANGE: Range<f32> = -0.08..0.08;
/// A view is cropped with this probability, with a margin of this many box sides.
const CROP_PROBABILITY: f64 = 0.4;
const CROP_MARGIN_RANGE: Range<f32> = 0.0..1.2;
const MIN_GRID_SIDE: usize = 24;
/// The reference illuminant is the white patch: this quantile of each channel of the whole image.
const WHITE_QUANTILE: f32 = 0.99;
/// The number of random boxes tried in each image for background, and their side in image sides.
const BACKGROUND_ATTEMPTS: usize = 4;
const BACKGROUND_SIDE_RANGE: Range<f32> = 0.1..0.3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PatchSubject {
    RipeFruit,
    UnripeFruit,
    Background,
}

/// One box and its surroundings, under random channel gains.
pub struct TrainingView {
    pub subject: PatchSubject,
    pub patch: Vec<Rgb>,
    pub scene: Vec<Rgb>,
    /// The reference illuminant, including the gains.
    pub illuminant: Chroma,
}

/// The input of [`super::fit_model`]. It holds about 70 kB for each fruit, and no whole image.
#[derive(Default)]
pub struct TrainingSet {
    pub(super) views: Vec<TrainingView>,
    fruit_counts: FruitCounts,
}

impl TrainingSet {
    /// The numbers of usable fruit added so far.
    pub fn fruit_counts(&self) -> FruitCounts {
        self.fruit_counts
    }

    /// Adds the fruit and some background of one image.
    pub fn add_image(&mut self, labeled: &LabeledImage) {
        let rng = &mut ChaCha8Rng::seed_from_u64(self.views.len() as u64);
        let image = Image::new(&labeled.rgb, labeled.width, labeled.height);
        let white = estimate_white_patch(&image);
        for fruit in labeled.list_usable_fruit() {
            self.fruit_counts.add_fruit(fruit.is_ripe);
            let subject =
                if fruit.is_ripe { PatchSubject::RipeFruit } else { PatchSubject::UnripeFruit };
            for _ in 0..VIEWS_PER_FRUIT {
                self.views.push(sample_view(&image, white, subject, fruit.edges_px, rng));
            }
        }
        for _ in 0..BACKGROUND_ATTEMPTS {
            let region = sample_region(&image, rng);
            if !labeled.fruit.iter().any(|fruit| is_overlapping(fruit.edges_px, region)) {
                self.views.push(sample_view(&image, white, PatchSubject::Background, region, rng));
            }
        }
    }
}

fn estimate_white_patch(image: &Image) -> Chroma {
    let samples = image.sample_scene(image.bounds(), SCENE_GRID_SIDE);
    let [red, green, blue] = std::array::from_fn(|channel| {
        (find_quantile(samples.iter().map(|rgb| rgb[channel]), WHITE_QUANTILE) as f32).ln_1p()
    });
    Chroma { red: red - green, blue: blue - green }
}

fn sample_region(image: &Image, rng: &mut impl Rng) -> BoxEdges {
    let side = image.width.min(image.height) as f32 * rng.random_range(BACKGROUND_SIDE_RANGE);
    let left = (image.width as f32 - side) * rng.random::<f32>();
    let top = (image.height as f32 - side) * rng.random::<f32>();
    [left, top, left + side, top + side]
}

fn is_overlapping([left, top, right, bottom]: BoxEdges, other: BoxEdges) -> bool {
    let [other_left, other_top, other_right, other_bottom] = other;
    left < other_right && other_left < right && top < other_bottom && other_top < bottom
}

/// Moves each edge outward by the next value of `margin`, in box sides, within the image.
fn expand_box(image: &Image, edges: BoxEdges, mut margin: impl FnMut() -> f32) -> BoxEdges {
    let [left, top, right, bottom] = edges;
    let width = right - left;
    let height = bottom - top;
    [
        (left - width * margin()).max(0.0),
        (top - height * margin()).max(0.0),
        (right + width * margin()).min(image.width as f32),
        (bottom + height * margin()).min(image.height as f32),
    ]
}

fn sample_view(
    image: &Image,
    white: Chroma,
    subject: PatchSubject,
    edges: BoxEdges,
    rng: &mut impl Rng,
) -> TrainingView {
    let patch = image.sample_patch(expand_box(image, edges, || rng.random_range(BOX_JITTER_RANGE)));
    let scene = if rng.random_bool(CROP_PROBABILITY) {
        let margin = rng.random_range(CROP_MARGIN_RANGE);
        let grid_side = rng.random_range(MIN_GRID_SIDE..SCENE_GRID_SIDE);
        image.sample_scene(expand_box(image, edges, || margin), grid_side)
    } else {
        image.sample_scene(image.bounds(), SCENE_GRID_SIDE)
    };
    let cast =
        Chroma { red: rng.random_range(LOG_GAIN_RANGE), blue: rng.random_range(LOG_GAIN_RANGE) };
    let exposure = if rng.random() { 1.0 } else { rng.random_range(EXPOSURE_RANGE) };
    let gains = [cast.red.exp(), 1.0, cast.blue.exp()].map(|gain| gain * exposure);
    let apply_gains = |pixels: Vec<Rgb>| -> Vec<Rgb> {
        let scale_pixel = |rgb: Rgb| {
            std::array::from_fn(|channel| (f32::from(rgb[channel]) * gains[channel] + 0.5) as u8)
        };
        pixels.into_iter().map(scale_pixel).collect()
    };
    TrainingView {
        subject,
        patch: apply_gains(patch),
        scene: apply_gains(scene),
        illuminant: Chroma { red: white.red + cast.red, blue: white.blue + cast.blue },
    }
}
