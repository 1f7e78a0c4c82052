//! Loads a run's images, and divides them into the training and validation splits.

use std::path::Path;

use image::RgbaImage;
use rayon::prelude::*;

use super::Recipe;
use super::image_cache::{CachedImage, ImageCache};
use super::perceptual_hash::DifferenceHash;
use crate::dataset::{Dataset, Split};
use detector::image_io;
use detector::{Detector, Error, Model, Rect, Result};

const MAX_IMAGES: usize = 200_000;
/// Without a `val` split, one in this many groups of `HOLD_OUT_GROUP_LEN` consecutive images is
/// held out.
const HOLD_OUT_PERIOD: usize = 6;
const HOLD_OUT_GROUP_LEN: usize = 4;
/// The maximum number of near-duplicate pairs that a notice lists.
const MAX_LISTED_DUPLICATES: usize = 10;
/// Cut-outs are downscaled to this maximum side.
const MAX_CUTOUT_PX: u32 = 320;
/// The minimum score of a detection whose keypoints become a label's, and its minimum IoU with it.
const PSEUDO_LABEL_CONFIDENCE: f32 = 0.1;
const PSEUDO_LABEL_IOU: f32 = 0.5;

/// One dataset's training images.
pub struct TrainingSource {
    pub images: Vec<CachedImage>,
    /// The image index and the box of each label that has keypoints.
    pub keypoint_labels: Vec<(usize, Rect)>,
    pub sampling_weight: f64,
    /// Its ripe fruit is yellow, and is recoloured red at random.
    pub recolor_to_red: bool,
}

impl TrainingSource {
    fn index_keypoint_labels(&mut self) {
        let labels = self.images.iter().enumerate().flat_map(|(index, image)| {
            let labels = image.labels.iter().filter(|label| label.keypoints.is_some());
            labels.map(move |label| (index, label.rect))
        });
        self.keypoint_labels = labels.collect();
    }
}

pub struct TrainingData {
    pub cache: ImageCache,
    pub sources: Vec<TrainingSource>,
    pub validation: Vec<CachedImage>,
    pub cutouts: Vec<RgbaImage>,
    pub distractors: Vec<RgbaImage>,
    pub input_px: u32,
    /// Messages to show before training starts.
    pub notices: Vec<String>,
}

impl TrainingData {
    /// Decodes every image, and calls `progress(completed, total)`.
    pub fn load(
        recipe: &Recipe,
        datasets: &[Dataset],
        classes: &[String],
        input_px: u32,
        model_file: &Path,
        progress: &mut dyn FnMut(usize, usize),
    ) -> Result<Self> {
        let train = datasets.iter().map(|dataset| dataset.list_samples(Split::Train, classes));
        let train = train.collect::<Result<Vec<_>>>()?;
        let [val, test] = [Split::Val, Split::Test].map(|split| {
            let labeled_datasets = datasets
                .iter()
                .filter(|dataset| dataset.has(split) && !lacks_labels(dataset, split));
            labeled_datasets
                .map(|dataset| dataset.list_samples(split, classes))
                .collect::<Result<Vec<_>>>()
        });
        let val = val?.concat();
        let test = test?.concat();
        let total = train.iter().map(Vec::len).sum::<usize>() + val.len() + test.len();
        if total > MAX_IMAGES {
            return Err(Error::InvalidInput(format!(
                "the datasets have {total} images, above the limit of {MAX_IMAGES}"
            )));
        }
        let mut completed = 0;
        let progress = &mut |count: usize| {
            completed += count;
            progress(completed, total);
        };

        let mut cache =
            ImageCache::new(model_file, (recipe.hyperparameters.cache_mb as usize) << 20)?;
        let mut sources = Vec::new();
        let cached_px = (f64::from(input_px) * recipe.hyperparameters.zoom[1].max(1.0)) as u32;
        for (index, samples) in train.iter().enumerate() {
            sources.push(TrainingSource {
                images: cache.add(samples, cached_px, progress)?,
                keypoint_labels: Vec::new(),
                sampling_weight: recipe
                    .sampling_weights
                    .get(index)
                    .copied()
                    .unwrap_or(samples.len() as f64),
                recolor_to_red: recipe.recolor_to_red && index == 0,
            });
        }
        let mut data = Self {
            validation: cache.add(&val, input_px, progress)?,
            cutouts: load_cutouts(recipe.cutouts.as_deref())?,
            distractors: load_cutouts(recipe.decoys.as_deref())?,
            notices: datasets
                .iter()
                .flat_map(|dataset| dataset.describe_splits().chain(dataset.notices().to_vec()))
                .collect(),
            cache,
            sources,
            input_px,
        };
        let test = data.cache.add(&test, 64, progress)?;
        let duplicate_notices = [
            data.describe_duplicates(&data.validation, Split::Val),
            data.describe_duplicates(&test, Split::Test),
        ];
        data.notices.extend(duplicate_notices.concat());
        for (index, dataset) in datasets.iter().enumerate() {
            if lacks_labels(dataset, Split::Val) {
                let held_out = data.hold_out(index);
                let name = recipe.datasets[index].display();
                data.notices.push(format!(
                    "{name} has no labelled `val` split, so {held_out} of its images are held out"
                ));
            }
        }
        if data.validation.iter().all(|image| image.labels.is_empty()) {
            data.notices.push(
                "no validation image has a label, so the weights of the last step are kept".into(),
            );
        }
        if data.iter_training_images().all(|image| image.labels.is_empty()) {
            return Err(Error::InvalidInput("no training image has a label".into()));
        }
        data.sources.iter_mut().for_each(TrainingSource::index_keypoint_labels);
        Ok(data)
    }

    /// Gives each training label the keypoints that `model` predicts for it. Fine-tuning on boxes
    /// alone would otherwise change the features that the keypoints depend on, with no loss term to
    /// preserve them.
    pub fn add_predicted_keypoints(&mut self, model: &Model) -> Result<()> {
        let detector = Detector::new(model, Some(PSEUDO_LABEL_CONFIDENCE))?;
        let cache = &self.cache;
        let images = self.sources.par_iter_mut().flat_map(|source| &mut source.images);
        images.filter(|cached| !cached.labels.is_empty()).try_for_each_with(
            detector,
            |detector, cached| {
                let detections = detector.detect(cache.load_image(cached)?.as_ref().into())?;
                for label in &mut cached.labels {
                    let detection = detections
                        .iter()
                        .find(|detection| detection.rect.iou(&label.rect) >= PSEUDO_LABEL_IOU);
                    label.keypoints = detection.and_then(|detection| detection.keypoints);
                }
                Ok::<_, Error>(())
            },
        )?;
        self.notices.push(
            "no training label has keypoints, so those that the initial model predicts are used"
                .into(),
        );
        Ok(())
    }

    pub fn iter_training_images(&self) -> impl Iterator<Item = &CachedImage> {
        self.sources.iter().flat_map(|source| &source.images)
    }

    /// The width and height of each training label, in network input pixels.
    pub fn list_label_sizes(&self) -> Vec<[f32; 2]> {
        let sizes = self.iter_training_images().flat_map(|image| {
            let scale = image_io::compute_fitting_scale(image.size, self.input_px) as f32;
            image
                .labels
                .iter()
                .map(move |label| [label.rect.width() * scale, label.rect.height() * scale])
        });
        sizes.collect()
    }

    fn find_training_duplicate(&self, dhash: &DifferenceHash) -> Option<&CachedImage> {
        self.iter_training_images().find(|image| image.dhash.is_near_duplicate(dhash))
    }

    /// Notices about the `images` of `split` that are near-duplicates of training images.
    fn describe_duplicates(&self, images: &[CachedImage], split: Split) -> Vec<String> {
        let pairs = images
            .par_iter()
            .filter_map(|image| Some((image, self.find_training_duplicate(&image.dhash)?)));
        let pairs: Vec<_> = pairs.collect();
        let summary = format!(
            "{} of the {} `{split}` images are near-duplicates of training images, so its scores will be too high:",
            pairs.len(),
            images.len()
        );
        let listed = pairs.iter().take(MAX_LISTED_DUPLICATES).map(|(image, duplicate)| {
            format!("  {} and {}", image.file.display(), duplicate.file.display())
        });
        (!pairs.is_empty()).then_some(summary).into_iter().chain(listed).collect()
    }

    /// Moves some of one source's images to `val`, and returns their count. Consecutive images tend
    /// to be similar, so whole groups are moved; an image with a near-duplicate in training is
    /// moved back.
    fn hold_out(&mut self, source: usize) -> usize {
        let mut is_held_out = (0..)
            .map(|position| position / HOLD_OUT_GROUP_LEN % HOLD_OUT_PERIOD == HOLD_OUT_PERIOD - 1);
        let held_out =
            self.sources[source].images.extract_if(.., |_| is_held_out.next() == Some(true));
        let before = self.validation.len();
        for image in held_out.collect::<Vec<_>>() {
            match self.find_training_duplicate(&image.dhash) {
                Some(_) => self.sources[source].images.push(image),
                None => self.validation.push(image),
            }
        }
        self.validation.len() - before
    }
}

/// Whether `dataset` has training labels but none in `split`, which is then missing or unlabelled.
fn lacks_labels(dataset: &Dataset, split: Split) -> bool {
    dataset.has_labels(Split::Train) && !dataset.has_labels(split)
}

fn load_cutouts(directory: Option<&Path>) -> Result<Vec<RgbaImage>> {
    let files = directory.map(image_io::list).transpose()?.unwrap_or_default();
    if let Some(directory) = directory.filter(|_| files.is_empty()) {
        return Err(Error::file(directory, "the directory contains no images"));
    }
    files.par_iter().map(|file| image_io::open_cutout(file, MAX_CUTOUT_PX)).collect()
}
