//! Trains a model.
//!
//! Each step's images depend only on the seed and the step index, so a resumed run ends with the
//! same weights as an uninterrupted one. On a GPU the summation order varies, so they differ by
//! rounding.

mod anchors;
mod assign;
mod augment;
mod backbone;
mod backend;
#[cfg(test)]
mod bf16_tests;
mod comparison;
mod custom_op;
mod data_loader;
mod digest;
mod history;
mod image_cache;
mod init;
mod keypoint_loss;
mod loss;
mod network;
mod ops;
mod optimizer;
mod perceptual_hash;
mod recipe;
mod splits;
mod state;
#[cfg(test)]
pub(crate) mod test_models;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use self::augment::LabeledImage;
#[cfg(feature = "cuda")]
pub(crate) use self::backend::TrainingBackend;
pub use self::comparison::ValidationSummary;
#[cfg(feature = "cuda")]
pub(crate) use self::custom_op::with_values;
use self::data_loader::{DataLoader, Sampler};
pub use self::history::{Scores, ValidationRecord};
pub use self::init::Initialization;
pub(crate) use self::loss::Loss;
pub use self::network::run_training_and_fused;
pub(crate) use self::network::{BatchGradients, LossFn, TrainingNetwork};
pub use self::recipe::{Hyperparameters, Recipe};
use self::splits::TrainingData;
use self::state::TrainingState;
use crate::cuda;
use crate::dataset::{self, Dataset, Split};
use crate::eval::Evaluation;
use detector::error::PathContext;
use detector::safetensors_io::Tensors;
use detector::{Device, Error, Label, Model, Result, draw};

/// The maximum number of images per batch-normalisation shard on the CPU.
const MAX_SHARD_SIZE: usize = 8;
/// The CPU runs this many shards in parallel, which spreads candle's serial work over the cores. A
/// GPU runs shards sequentially, each this many times as large.
const PARALLEL_SHARDS: usize = 2;
/// The number of validations in a run, after the initial one.
const VALIDATION_COUNT: usize = 20;
const SAMPLE_SHEET_IMAGE_COUNT: usize = 16;

/// A run in progress.
pub struct Trainer {
    sampler: Arc<Sampler>,
    loader: DataLoader,
    notices: Vec<String>,
    model_file: PathBuf,
    /// The model that is fine-tuned, with the classes of this run and its own input size.
    initial_model: Option<Model>,
    network: TrainingNetwork,
    gpu: Option<(String, cuda::GpuTrainer)>,
    state: TrainingState,
}

impl Trainer {
    /// Whether `model_file` was trained with `recipe`, and has no checkpoint of a later run beside
    /// it.
    pub fn has_finished(recipe: &Recipe, model_file: &Path) -> bool {
        let digests = [recipe.compute_digest(), recipe.to_format_1().compute_digest()];
        let matches_recipe = |model: Model| digests.map(Some).contains(&model.header.recipe_digest);
        !get_checkpoint_path(model_file).exists()
            && Model::open_or_embedded(Some(model_file)).is_ok_and(matches_recipe)
    }

    /// Starts a run that will write `model_file`, or resumes it from its checkpoint. Calls
    /// `progress(completed, total)` as images are loaded.
    pub fn new(
        mut recipe: Recipe,
        model_file: &Path,
        resume: bool,
        progress: &mut dyn FnMut(usize, usize),
    ) -> Result<Self> {
        recipe.validate()?;
        let checkpoint = get_checkpoint_path(model_file);
        if model_file.is_dir() {
            return Err(Error::file(model_file, "this is a directory; --out needs a file name"));
        } else if checkpoint.exists() && !resume {
            let cause = "this is the checkpoint of an unfinished run; continue it with --resume, or delete this file";
            return Err(Error::file(&checkpoint, cause));
        }
        let datasets = recipe.open_datasets()?;
        let has_keypoint_labels =
            datasets.iter().any(|dataset| dataset.has_keypoints(Split::Train));
        let mut classes = Vec::new();
        datasets
            .iter()
            .flat_map(Dataset::classes)
            .for_each(|name| _ = dataset::register_class(&mut classes, name));
        if classes.is_empty() {
            return Err(Error::InvalidInput(
                "no labels were found in YOLO, Pascal VOC, COCO, CVAT, LabelMe or Supervisely format".into(),
            ));
        }
        let mut state = if checkpoint.exists() {
            TrainingState::resume(&checkpoint, &mut recipe)?
        } else {
            TrainingState::new(recipe.initialization.build_model(
                &classes,
                recipe.input_px,
                recipe.seed,
                has_keypoint_labels,
            )?)
        };
        let header = &mut state.model.header;
        let mut data = TrainingData::load(
            &recipe,
            &datasets,
            &header.classes,
            header.input_px as u32,
            model_file,
            progress,
        )?;
        if matches!(recipe.initialization, Initialization::Random(_)) && state.step == 0 {
            header.anchors = header.anchors.map(|_| anchors::fit_anchors(&data.list_label_sizes()));
        }
        let initial_model = match recipe.initialization {
            // A checkpoint can be resumed after its initial model has been deleted.
            Initialization::Model(Some(ref file)) if !file.exists() => None,
            Initialization::Model(_) => Some(recipe.initialization.build_model(
                &header.classes,
                None,
                recipe.seed,
                false,
            )?),
            _ => None,
        };
        if header.has_keypoints
            && !has_keypoint_labels
            && let Some(model) = &initial_model
        {
            data.add_predicted_keypoints(model)?;
        }
        let steps = recipe.hyperparameters.compute_step_count(data.iter_training_images().count());
        let network = TrainingNetwork::new(&state.model)?;
        // A new class can have a high average precision while all its scores are still below the
        // threshold.
        if state.step == 0 && !recipe.initialization.has_classes(&classes)? {
            state.history.first_eligible_step = steps / 2;
        }
        let notices = std::mem::take(&mut data.notices);
        let sampler = Arc::new(Sampler { recipe, data, steps });
        let loader = DataLoader::new(sampler.clone(), state.step)?;
        let trainer = Self {
            sampler,
            loader,
            notices,
            model_file: model_file.to_owned(),
            initial_model,
            network,
            gpu: None,
            state,
        };
        trainer.save_samples(&model_file.with_added_extension("samples.jpg"))?;
        Ok(trainer)
    }

    /// Selects the device of the forward and backward passes. [`Device::Auto`] selects the CPU:
    /// unlike inference, training does not verify a GPU's results, so a GPU must be requested.
    pub fn with_device(mut self, device: Device) -> Result<Self> {
        if device == Device::Cuda
            && let Some(gpu) = device.open_gpu()?
        {
            let gpu_name = gpu.name().to_owned();
            self.gpu = Some((gpu_name, cuda::GpuTrainer::new(gpu, &self.state.model)?));
        }
        Ok(self)
    }

    /// The GPU that it runs on, if any.
    pub fn gpu_name(&self) -> Option<&str> {
        self.gpu.as_ref().map(|(name, _)| name.as_str())
    }

    /// Messages about the data, to show before training starts.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// The completed and the planned number of steps.
    pub fn step_counts(&self) -> (usize, usize) {
        (self.state.step, self.sampler.steps)
    }

    /// The number of images per step.
    pub fn batch_size(&self) -> usize {
        self.sampler.recipe.hyperparameters.batch_size
    }

    /// Whether all steps are complete, or early stopping has triggered.
    pub fn is_done(&self) -> bool {
        let patience = self.sampler.recipe.hyperparameters.patience;
        self.state.step >= self.sampler.steps
            || (patience > 0 && self.state.history.count_validations_since_best() >= patience)
    }

    /// Runs one training step, or the initial validation if that is still due. At each validation
    /// it also saves the curves and a checkpoint, and returns the record.
    pub fn advance(&mut self) -> Result<Option<ValidationRecord>> {
        if !self.state.history.validations.is_empty() {
            self.train_step()?;
        }
        let step = self.state.step;
        if !step.is_multiple_of(self.sampler.steps.div_ceil(VALIDATION_COUNT))
            && step < self.sampler.steps
        {
            return Ok(None);
        }
        let scores = self
            .validate(&self.state.build_averaged_model())?
            .and_then(|val| val.compute_average_precisions(None));
        let scores = scores.map(|(map50, map50_95)| Scores { map50, map50_95 });
        let validation = self.state.history.add_validation(step, scores);
        if self.count_validations_since_saved() == 0 {
            self.state.mark_average_as_best();
        }
        self.state.history.save_curves(&self.model_file.with_added_extension("curves.svg"))?;
        self.save_checkpoint()?;
        Ok(Some(validation))
    }

    fn count_validations_since_saved(&self) -> usize {
        if self.sampler.recipe.hyperparameters.patience == 0 {
            0
        } else {
            self.state.history.count_validations_since_best()
        }
    }

    fn save_samples(&self, file: &Path) -> Result<()> {
        let sampler = &self.sampler;
        let samples = (0..SAMPLE_SHEET_IMAGE_COUNT)
            .into_par_iter()
            .map(|index| sampler.generate_image(index));
        let annotated = samples.collect::<Result<Vec<_>>>()?.into_iter().map(
            |LabeledImage { mut image, labels }| {
                for Label { class, rect, keypoints } in labels {
                    draw::draw_captioned_box(
                        &mut image,
                        rect,
                        &self.state.model.classes()[class],
                        draw::get_class_color(class),
                    );
                    if let Some(keypoints) = keypoints {
                        draw::draw_keypoints(&mut image, keypoints, draw::get_class_color(class));
                    }
                }
                image
            },
        );
        draw::save_sheet(
            &annotated.collect::<Vec<_>>(),
            self.sampler.recipe.hyperparameters.side_px,
            file,
        )
    }

    fn train_step(&mut self) -> Result<()> {
        let step = self.state.step;
        let batch = self.batch_size();
        let samples = self.loader.next_batch()?;
        let parallel_shards = if self.gpu.is_some() { 1 } else { PARALLEL_SHARDS };
        let shard_count = batch.div_ceil(MAX_SHARD_SIZE * PARALLEL_SHARDS) * parallel_shards;
        let shards = (0..shard_count)
            .map(|index| &samples[index * batch / shard_count..(index + 1) * batch / shard_count]);
        let mut loss = 0.0;
        let mut gradients = Tensors::new();
        for shards in shards.collect::<Vec<_>>().chunks(parallel_shards) {
            for BatchGradients { loss: part, gradients: parts, moments } in
                self.compute_shard_gradients(shards, shard_count)?
            {
                loss += part;
                for (name, part) in parts {
                    let sum = gradients.get(&name).map_or(Ok(part.clone()), |sum| sum + &part)?;
                    gradients.insert(name, sum);
                }
                for (branch, batch_moments) in moments {
                    self.state.update_running_statistic(
                        branch.format_tensor_name("mean"),
                        batch_moments.mean,
                    )?;
                    self.state.update_running_statistic(
                        branch.format_tensor_name("variance"),
                        batch_moments.variance,
                    )?;
                }
            }
        }
        self.state.history.add_loss(loss);
        let Sampler { recipe: Recipe { hyperparameters, .. }, steps, .. } = &*self.sampler;
        self.state.apply_gradients(
            gradients,
            hyperparameters,
            hyperparameters.compute_learning_rate((step + 1) as f64 / *steps as f64),
        )
    }

    /// Computes the gradients of `shards` in parallel, each divided by the step's `shard_count`.
    fn compute_shard_gradients(
        &self,
        shards: &[&[LabeledImage]],
        shard_count: usize,
    ) -> Result<Vec<BatchGradients>> {
        let Self { state: TrainingState { model, .. }, network, gpu, sampler, .. } = self;
        let hyperparameters = &sampler.recipe.hyperparameters;
        let results = shards.par_iter().map(|samples| {
            let (images, labels): (Vec<_>, Vec<_>) =
                samples.iter().map(|s| (&s.image, s.labels.as_slice())).unzip();
            let loss_fn: LossFn = &|values, priors| {
                let mut loss =
                    Loss::compute(values, priors, model.classes().len(), &labels, hyperparameters);
                loss.gradients
                    .iter_mut()
                    .chain([&mut loss.value])
                    .for_each(|part| *part /= shard_count as f32);
                loss
            };
            match gpu {
                Some((_, gpu)) => gpu.compute_gradients(&model.tensors, &images, loss_fn),
                None => network.compute_gradients(&model.tensors, &images, loss_fn),
            }
        });
        results.collect()
    }

    /// Writes the checkpoint beside the model file.
    pub fn save_checkpoint(&self) -> Result<()> {
        self.state.save(&get_checkpoint_path(&self.model_file), &self.sampler.recipe)
    }

    fn validate(&self, model: &Model) -> Result<Option<Evaluation>> {
        let TrainingData { cache, validation, .. } = &self.sampler.data;
        let has_labels = validation.iter().any(|cached| !cached.labels.is_empty());
        has_labels
            .then(|| {
                Evaluation::run_on_items(
                    &detector::Detector::new(model, None)?,
                    Device::Cpu,
                    validation,
                    |cached| Ok((cache.load_image(cached)?, cached.labels.clone())),
                )
            })
            .transpose()
    }

    /// Chooses the model's confidence on `val`, writes the model and removes the checkpoint. If
    /// fine-tuning did not improve on the initial model, writes that one with its own confidence,
    /// unless the run adds a class or keypoints, or has a `patience` of 0.
    pub fn finish(self) -> Result<TrainingResult> {
        let recipe = &self.sampler.recipe;
        let history = &self.state.history;
        let mut validation =
            history.validations.iter().rev().nth(self.count_validations_since_saved()).copied();
        let mut model = self.state.build_best_model();
        let evaluation = self.validate(&model)?;
        let initial = self.summarize_initial_model()?;
        let confidence = match evaluation.as_ref().zip(initial.as_ref()) {
            Some(_) if validation.is_some_and(|record| record.step == 0) => None,
            Some((evaluation, initial)) => comparison::select_confidence(evaluation, initial),
            None => None,
        };
        let is_replaceable = |initial_model: &&Model| {
            recipe.hyperparameters.patience > 0
                && history.first_eligible_step == 0
                && initial_model.has_keypoints() == model.has_keypoints()
        };
        let fallback = self
            .initial_model
            .as_ref()
            .filter(is_replaceable)
            .filter(|_| initial.is_some() && confidence.is_none());
        let recommended = evaluation.as_ref().and_then(Evaluation::recommend_confidence);
        let confidence =
            recipe.confidence.or(confidence).or(recommended).unwrap_or(model.confidence());
        model.header.confidence = confidence;
        if let Some(initial_model) = fallback {
            model = initial_model.clone();
            model.header.confidence = recipe.confidence.unwrap_or(model.confidence());
            validation = history.validations.first().copied();
        }
        model.header.recipe_digest = Some(recipe.compute_digest());
        model.save(&self.model_file)?;
        let checkpoint = get_checkpoint_path(&self.model_file);
        std::fs::remove_file(&checkpoint).with_path(&checkpoint)?;
        let trained = evaluation.map(|evaluation| ValidationSummary::new(&evaluation, confidence));
        Ok(TrainingResult { model, validation, initial, trained })
    }

    fn summarize_initial_model(&self) -> Result<Option<ValidationSummary>> {
        let Some(model) = &self.initial_model else { return Ok(None) };
        Ok(self
            .validate(model)?
            .map(|evaluation| ValidationSummary::new(&evaluation, model.confidence())))
    }
}

/// The result of a training run.
pub struct TrainingResult {
    /// The model that was saved.
    pub model: Model,
    /// The validation of the weights that were saved. Its step is 0 if they are the initial ones.
    pub validation: Option<ValidationRecord>,
    /// The results of the model that was fine-tuned, at its own confidence.
    pub initial: Option<ValidationSummary>,
    /// The results of the best trained weights, whether or not they were saved.
    pub trained: Option<ValidationSummary>,
}

fn get_checkpoint_path(model: &Path) -> PathBuf {
    model.with_added_extension("checkpoint")
}
