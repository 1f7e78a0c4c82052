//! The mutable state of a run, and its checkpoint format.

use std::collections::BTreeMap;
use std::path::Path;

use candle_core::{Device, Tensor};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Recipe;
use super::history::History;
use super::optimizer::{OptimizerState, blend_tensors};
use super::recipe::Hyperparameters;
use detector::error::PathContext;
use detector::model::{Header, Model};
use detector::safetensors_io::{Format, Tensors};
use detector::{Error, Result};

const FORMAT: Format = Format { key: "pickd-checkpoint", version: 1 };

/// The weight of a batch's statistics in the running statistics.
const BATCH_NORM_MOMENTUM: f64 = 0.05;
/// The update rate of the weights' exponential moving average (EMA), which spans about 500 steps.
const EMA_RATE: f64 = 0.002;

#[derive(Serialize, Deserialize)]
struct CheckpointHeader {
    recipe: Recipe,
    model: Header,
    step: usize,
    history: History,
}

pub struct TrainingState {
    /// The number of completed steps.
    pub step: usize,
    pub model: Model,
    pub history: History,
    average: Tensors,
    /// The EMA at the best validation.
    best: Tensors,
    optimizer: OptimizerState,
}

impl TrainingState {
    pub fn new(model: Model) -> Self {
        let average = model.tensors.clone();
        let best = model.tensors.clone();
        Self {
            step: 0,
            model,
            history: History::default(),
            average,
            best,
            optimizer: OptimizerState::default(),
        }
    }

    /// Blends `batch_values` into the running mean or variance tensor `name`.
    pub fn update_running_statistic(&mut self, name: String, batch_values: Vec<f32>) -> Result<()> {
        let updated = blend_tensors(
            &self.model.tensors[&name],
            &Tensor::new(batch_values, &Device::Cpu)?,
            BATCH_NORM_MOMENTUM,
        )?;
        self.model.tensors.insert(name, updated);
        Ok(())
    }

    pub fn apply_gradients(
        &mut self,
        gradients: Tensors,
        hyperparameters: &Hyperparameters,
        rate: f64,
    ) -> Result<()> {
        self.step += 1;
        self.optimizer.apply_gradients(
            &mut self.model.tensors,
            gradients,
            hyperparameters,
            rate,
            self.step,
        )?;
        let rate = EMA_RATE.max(9.0 / (self.step as f64 + 9.0));
        self.average.par_iter_mut().try_for_each(|(name, average)| {
            *average = blend_tensors(average, &self.model.tensors[name], rate)?;
            Ok(())
        })
    }

    pub fn build_averaged_model(&self) -> Model {
        Model { header: self.model.header.clone(), tensors: self.average.clone() }
    }

    pub fn mark_average_as_best(&mut self) {
        self.best = self.average.clone();
    }

    pub fn build_best_model(&self) -> Model {
        Model { header: self.model.header.clone(), tensors: self.best.clone() }
    }

    pub fn save(&self, file: &Path, recipe: &Recipe) -> Result<()> {
        let groups = [
            ("live", &self.model.tensors),
            ("average", &self.average),
            ("kept", &self.best),
            ("velocity", &self.optimizer.first_moment),
            ("energy", &self.optimizer.second_moment),
        ];
        let tensors = groups.into_iter().flat_map(|(group, tensors)| {
            tensors.iter().map(move |(name, tensor)| (format!("{group}/{name}"), tensor.clone()))
        });
        let recipe = recipe.clone();
        let model = self.model.header.clone();
        let header =
            CheckpointHeader { recipe, model, step: self.step, history: self.history.clone() };
        FORMAT.write(file, &header, &tensors.collect())
    }

    /// Reads a checkpoint. If it predates some keys of `recipe`, resets those, so that the run
    /// continues as it began.
    pub fn resume(file: &Path, recipe: &mut Recipe) -> Result<Self> {
        let (header, tensors): (CheckpointHeader, _) =
            FORMAT.parse(&std::fs::read(file).with_path(file)?, file)?;
        if header.recipe == recipe.to_format_1() {
            *recipe = header.recipe;
        } else if header.recipe != *recipe {
            let stored_recipe = serde_json::to_string(&header.recipe).with_path(file)?;
            return Err(Error::file(
                file,
                format!("the options differ from the checkpoint's; resume with: {stored_recipe}"),
            ));
        }
        let mut groups = BTreeMap::<String, Tensors>::new();
        for (name, tensor) in tensors {
            let (group, name) = name.split_once('/').unwrap_or_default();
            groups.entry(group.to_owned()).or_default().insert(name.to_owned(), tensor);
        }
        let mut take = |group: &str| groups.remove(group).unwrap_or_default();
        let optimizer =
            OptimizerState { first_moment: take("velocity"), second_moment: take("energy") };
        let mut model = |group: &str| Model::from_parts(header.model.clone(), take(group), file);
        Ok(Self {
            step: header.step,
            model: model("live")?,
            average: model("average")?.tensors,
            best: model("kept")?.tensors,
            history: header.history,
            optimizer,
        })
    }
}
