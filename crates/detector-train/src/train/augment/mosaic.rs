//! Mosaic augmentation: composes one square training image from dataset images and cut-outs.

use image::{Rgb, RgbImage, imageops};
use rand::prelude::*;

use super::{color, copy_paste, degrade, inset, tilt};
use crate::train::image_cache::CachedImage;
use crate::train::recipe::Hyperparameters;
use crate::train::splits::{TrainingData, TrainingSource};
use detector::image_io::{self, RgbView};
use detector::{Label, Rect, Result};

/// A cropped label is dropped unless more than this fraction of its area is visible.
const MIN_VISIBLE_FRACTION: f32 = 0.25;
/// The class of pasted cut-outs, and the one that is recoloured red.
const RIPE_CLASS: usize = 0;
/// The mean colour, which is normalised to zero.
pub(super) const BACKGROUND_COLOR: Rgb<u8> = Rgb([124, 116, 104]);
/// The probabilities of pasting fruit, a fruit-shaped decoy, and other objects.
const PASTE_FRUIT_PROBABILITY: f64 = 0.3;
const PASTE_DECOY_PROBABILITY: f64 = 0.15;
const PASTE_OBJECTS_PROBABILITY: f64 = 0.3;
const RECOLOR_PROBABILITY: f64 = 0.15;
/// The size factor of the cut-outs that `small_cutouts` selects.
const SMALL_CUTOUT_FACTOR: f32 = 0.3;
/// With flips and quarter turns, this covers every direction.
const MAX_TILT_RAD: f64 = std::f64::consts::FRAC_PI_4;

/// An image with its labels.
pub struct LabeledImage {
    pub image: RgbImage,
    pub labels: Vec<Label>,
}

impl LabeledImage {
    fn blank(side: u32) -> Self {
        Self { image: RgbImage::from_pixel(side, side, BACKGROUND_COLOR), labels: Vec::new() }
    }

    /// Overlays `part` with its top left corner at (`left`, `top`), and adds its labels.
    fn overlay_tile(&mut self, part: &Self, left: i64, top: i64) {
        imageops::replace(&mut self.image, &part.image, left, top);
        let bounds = RgbView::from(&self.image).bounds();
        let moved =
            part.labels.iter().map(|label| label.map(|rect| rect.shifted(left as f32, top as f32)));
        self.labels.extend(moved.filter_map(|label| crop_label(label, bounds)));
    }

    fn transform_labels(&mut self, transform: impl Fn(Rect) -> Rect) {
        self.labels.iter_mut().for_each(|label| *label = label.map(&transform));
    }
}

pub(super) fn crop_label(label: Label, bounds: Rect) -> Option<Label> {
    let visible = Label { rect: label.rect.intersection(&bounds), ..label };
    (visible.rect.area() > MIN_VISIBLE_FRACTION * label.rect.area()).then_some(visible)
}

/// A uniform sample from `-limit..=limit`.
fn sample_symmetric(limit: f64, rng: &mut impl Rng) -> f32 {
    rng.random_range(-limit..=limit) as f32
}

/// A Bernoulli sample. With a `probability` of 0 it draws no random number, so a format 1 checkpoint
/// resumes with the images that it would have had.
fn sample_bernoulli(probability: f64, rng: &mut impl Rng) -> bool {
    probability > 0.0 && rng.random_bool(probability)
}

pub struct Mosaic<'a> {
    pub data: &'a TrainingData,
    pub hyperparameters: &'a Hyperparameters,
    /// The completed fraction of the run.
    pub progress: f64,
}

impl Mosaic<'_> {
    pub fn generate(&self, rng: &mut impl Rng) -> Result<LabeledImage> {
        let hyperparameters = self.hyperparameters;
        let mut labeled = self.compose_mosaic(rng)?;
        if rng.random_bool(hyperparameters.mixup) {
            let other = self.compose_mosaic(rng)?;
            let alpha = rng.random_range(0.4..0.6);
            for (pixel, overlay) in labeled.image.pixels_mut().zip(other.image.pixels()) {
                color::blend_pixel(&mut pixel.0, overlay.0.map(f32::from), alpha);
            }
            labeled.labels.extend(other.labels);
        }
        if hyperparameters.hue + hyperparameters.saturation + hyperparameters.value > 0.0 {
            let gains = [hyperparameters.saturation, hyperparameters.value]
                .map(|limit| 1.0 + sample_symmetric(limit, rng));
            color::shift_hsv(
                &mut labeled.image,
                3,
                360.0 * sample_symmetric(hyperparameters.hue, rng),
                gains,
            );
        }
        degrade::degrade_at_random(&mut labeled.image, hyperparameters, rng);
        self.flip_and_rotate(&mut labeled, rng);
        Ok(labeled)
    }

    fn compose_mosaic(&self, rng: &mut impl Rng) -> Result<LabeledImage> {
        let Self { data, hyperparameters, progress } = *self;
        let side = hyperparameters.side_px;
        let mut labeled = LabeledImage::blank(hyperparameters.side_px);
        let cut_axes = match rng.random_bool(0.5) {
            _ if progress > 1.0 - hyperparameters.no_mosaic_fraction => [false; 2],
            _ if rng.random_bool(hyperparameters.mosaic) => [true; 2],
            across if rng.random_bool(hyperparameters.two_tile_mosaic) => [across, !across],
            _ => [false; 2],
        };
        let [columns, rows] = cut_axes.map(|is_cut| {
            let cut = rng.random_range(side * 3 / 10..side * 7 / 10);
            if is_cut { vec![(0, cut), (cut, side - cut)] } else { vec![(0, side)] }
        });
        let [across, down] =
            [0; 2].map(|_| (side as f32 * sample_symmetric(hyperparameters.translate, rng)) as i64);
        for &(top, height) in &rows {
            for &(left, width) in &columns {
                let tile = self.sample_tile(width, height, rng)?;
                let left = left + rng.random_range(0..=width - tile.image.width());
                let top = top + rng.random_range(0..=height - tile.image.height());
                labeled.overlay_tile(&tile, i64::from(left) + across, i64::from(top) + down);
            }
        }
        if hyperparameters.insets > 0.0 {
            let count = (2.0 * hyperparameters.insets * rng.random::<f64>()).round() as usize;
            for _ in 0..count {
                inset::paste_inset(&mut labeled, &self.sample_inset(rng)?, rng);
            }
        }
        let LabeledImage { image, labels } = &mut labeled;
        if rng.random_bool(PASTE_DECOY_PROBABILITY) && !data.cutouts.is_empty() {
            let texture = data.cache.load_image(self.sample_image(rng).1)?;
            copy_paste::paste_decoy(image, labels, &data.cutouts, &texture, rng);
        }
        if rng.random_bool(PASTE_OBJECTS_PROBABILITY) {
            copy_paste::paste_objects(image, labels, &data.distractors, rng);
        }
        if rng.random_bool(PASTE_FRUIT_PROBABILITY) {
            let is_small = sample_bernoulli(hyperparameters.small_cutouts, rng);
            let size_factor = if is_small { SMALL_CUTOUT_FACTOR } else { 1.0 };
            copy_paste::paste_fruit(image, labels, &data.cutouts, RIPE_CLASS, size_factor, rng);
        }
        Ok(labeled)
    }

    fn sample_image(&self, rng: &mut impl Rng) -> (&TrainingSource, &CachedImage) {
        let source = self.data.sources.choose_weighted(rng, |source| source.sampling_weight);
        let source = source.expect("sampling weights were validated as positive");
        (source, &source.images[rng.random_range(0..source.images.len())])
    }

    /// A random crop of a random image, at most `width` by `height`.
    fn sample_tile(&self, width: u32, height: u32, rng: &mut impl Rng) -> Result<LabeledImage> {
        let hyperparameters = self.hyperparameters;
        let (source, mut cached) = self.sample_image(rng);
        let mut keypoint_focus = None;
        if sample_bernoulli(hyperparameters.keypoint_focus, rng)
            && let Some(&(image_index, rect)) = source.keypoint_labels.choose(rng)
        {
            cached = &source.images[image_index];
            keypoint_focus = Some(rect);
        }
        let zoom =
            rng.random_range(hyperparameters.zoom[0].ln()..=hyperparameters.zoom[1].ln()).exp();
        let mut scale =
            (zoom * image_io::compute_fitting_scale(cached.size, self.data.input_px)) as f32;
        let focus = cached
            .labels
            .choose(rng)
            .filter(|_| rng.random_bool(hyperparameters.crop_around_label))
            .map(|label| label.rect);
        let focus = keypoint_focus.or(focus);
        if let Some(focus) = focus {
            let fits = (width as f32 / focus.width()).min(height as f32 / focus.height());
            scale = scale.min(fits * rng.random_range(0.5..1.1));
        }
        let stretch = rng.random_range(0.9..1.1_f32);
        // Returns the tile's length along one axis, and the start and end of its crop in the image.
        let mut crop_axis = |max_pixels: u32, length: f32, scale: f32, center: Option<f32>| {
            let pixels = max_pixels.min((length * scale) as u32).max(1);
            let part = (pixels as f32 / scale).min(length);
            let start = match center {
                Some(center) => center - part * rng.random_range(0.2..0.8),
                None => (length - part) * rng.random::<f32>(),
            };
            let start = start.clamp(0.0, length - part);
            (pixels, start, start + part)
        };
        let center = focus.map(|focus| focus.centre());
        let (width, left, right) =
            crop_axis(width, cached.size.0 as f32, scale * stretch, center.map(|m| m.0));
        let (height, top, bottom) =
            crop_axis(height, cached.size.1 as f32, scale / stretch, center.map(|m| m.1));
        let part = Rect::new(left, top, right, bottom);
        let tile = self.render_crop(source, cached, part, (width, height), rng)?;
        if sample_bernoulli(hyperparameters.tilt, rng) {
            return Ok(tilt::rotate_by_angle(&tile, sample_symmetric(MAX_TILT_RAD, rng)));
        }
        Ok(tile)
    }

    /// A downscaled crop around a random fruit of a random image.
    fn sample_inset(&self, rng: &mut impl Rng) -> Result<LabeledImage> {
        let (source, cached) = self.sample_image(rng);
        let focus = cached.labels.choose(rng).map(|label| label.rect);
        let (part, size) = inset::choose_crop(cached, focus, rng);
        self.render_crop(source, cached, part, size, rng)
    }

    /// Resizes `part` of `cached` to `width` by `height`, and applies the colour augmentations.
    fn render_crop(
        &self,
        source: &TrainingSource,
        cached: &CachedImage,
        part: Rect,
        (width, height): (u32, u32),
        rng: &mut impl Rng,
    ) -> Result<LabeledImage> {
        let hyperparameters = self.hyperparameters;
        let original = self.data.cache.load_image(cached)?;
        let mut image = RgbImage::new(width, height);
        image_io::resize(original.as_ref().into(), part, &mut image);

        let in_tile = |rect: Rect| {
            rect.shifted(-part.left, -part.top)
                .scaled(width as f32 / part.width(), height as f32 / part.height())
        };
        if source.recolor_to_red && rng.random_bool(RECOLOR_PROBABILITY) {
            let ripe = cached
                .labels
                .iter()
                .filter(|label| label.class == RIPE_CLASS && label.rect.iou(&part) > 0.0);
            ripe.for_each(|label| color::shift_hue_to_red(&mut image, in_tile(label.rect), rng));
        }
        if cached.labels.is_empty() && rng.random_bool(hyperparameters.background_hue_shift) {
            color::shift_hsv(&mut image, 3, sample_symmetric(60.0, rng), [1.0; 2]);
        }
        if cached.labels.is_empty() && sample_bernoulli(hyperparameters.background_tint, rng) {
            color::tint_background(&mut image, rng);
        }
        if rng.random_bool(hyperparameters.exposure) {
            color::jitter_colors(&mut image, 3, rng);
        }
        if hyperparameters.white_balance > 0.0 {
            color::jitter_white_balance(&mut image, hyperparameters.white_balance as f32, rng);
        }
        let visible = cached.labels.iter().filter_map(|label| crop_label(*label, part));
        Ok(LabeledImage { image, labels: visible.map(|label| label.map(in_tile)).collect() })
    }

    /// Applies random flips and a 90° rotation, since fruit grows in every orientation.
    fn flip_and_rotate(&self, labeled: &mut LabeledImage, rng: &mut impl Rng) {
        let side = self.hyperparameters.side_px as f32;
        if rng.random_bool(self.hyperparameters.flip) {
            imageops::flip_horizontal_in_place(&mut labeled.image);
            labeled.transform_labels(|rect| rect.mirrored(side));
        }
        if rng.random_bool(self.hyperparameters.rotate) {
            imageops::flip_vertical_in_place(&mut labeled.image);
            labeled.transform_labels(|rect| rect.transposed().mirrored(side).transposed());
        }
        if rng.random_bool(self.hyperparameters.rotate) {
            labeled.image = imageops::rotate90(&labeled.image);
            labeled.transform_labels(|rect| rect.transposed().mirrored(side));
        }
    }
}

#[cfg(test)]
mod tests {
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::train::{Initialization, Recipe};
    use detector::dataset_writer;
    use detector::{Family, Keypoints};

    /// The base lies in the image's red half, and the tip in its blue half.
    const KEYPOINTS: Keypoints = Keypoints { base: [22.0, 28.0], tip: [42.0, 36.0] };

    fn load_two_color_data(hyperparameters: &Hyperparameters) -> TrainingData {
        let directory = tempfile::tempdir().unwrap();
        let image =
            RgbImage::from_fn(64, 64, |x, _| Rgb(if x < 32 { [200, 0, 0] } else { [0, 0, 200] }));
        let label =
            Label { class: 0, rect: Rect::new(16.0, 16.0, 48.0, 48.0), keypoints: Some(KEYPOINTS) };
        dataset_writer::create_pose(directory.path(), &["ripe"]).unwrap();
        dataset_writer::add_pose(directory.path(), "fruit", &image, &[label]).unwrap();
        let recipe = Recipe {
            datasets: vec![directory.path().into()],
            sampling_weights: Vec::new(),
            keypoint_file: None,
            class_map: Vec::new(),
            cutouts: None,
            decoys: None,
            recolor_to_red: false,
            initialization: Initialization::Model(None),
            input_px: None,
            confidence: None,
            seed: 1,
            hyperparameters: hyperparameters.clone(),
        };
        let datasets = recipe.open_datasets().unwrap();
        let model_file = directory.path().join("model");
        TrainingData::load(&recipe, &datasets, &["ripe".into()], 64, &model_file, &mut |_, _| {})
            .unwrap()
    }

    #[test]
    fn keypoints_follow_their_pixels_through_mosaic_insets_flips_and_rotations() {
        let overrides = "side_px=160 turn=0.5 tilt=0.5 insets=2 keypoint_focus=0.5 defocus=0 motion_blur=0 pixelate=0 cloud=0";
        let overrides: Vec<String> = overrides.split(' ').map(String::from).collect();
        let hyperparameters = &Hyperparameters::preset(Family::MobilePyramid, &overrides).unwrap();
        let mosaic =
            Mosaic { data: &load_two_color_data(hyperparameters), hyperparameters, progress: 0.0 };
        let mut checked_count = 0;
        for seed in 0..30 {
            let LabeledImage { image, labels } =
                mosaic.generate(&mut ChaCha8Rng::seed_from_u64(seed)).unwrap();
            for Label { rect, keypoints, .. } in labels {
                let Keypoints { base, tip } = keypoints.unwrap();
                if !(rect.contains(base[0], base[1]) && rect.contains(tip[0], tip[1])) {
                    continue;
                }
                let [base_color, tip_color] = [base, tip].map(|[x, y]| image[(x as u32, y as u32)]);
                assert!(base_color[0] > base_color[2], "seed {seed}: base is {base_color:?}");
                assert!(tip_color[2] > tip_color[0], "seed {seed}: tip is {tip_color:?}");
                checked_count += 1;
            }
        }
        assert!(checked_count > 60, "{checked_count}");
    }
}
