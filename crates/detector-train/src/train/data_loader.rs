//! Generates training images ahead of their steps, so that a GPU does not wait for them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::augment::{LabeledImage, Mosaic};
use super::recipe::Recipe;
use super::splits::TrainingData;
use detector::{Error, Result};

/// A blurred image takes several times as long to generate; a queue of this length absorbs that.
const PREFETCH_IMAGE_COUNT: usize = 48;

/// The deterministic sequence of a run's training images.
pub struct Sampler {
    pub recipe: Recipe,
    pub data: TrainingData,
    pub steps: usize,
}

impl Sampler {
    /// Generates the image at `index` in the sequence.
    pub fn generate_image(&self, index: usize) -> Result<LabeledImage> {
        let Recipe { hyperparameters, seed, .. } = &self.recipe;
        let progress = (index / hyperparameters.batch_size) as f64 / self.steps as f64;
        let mut rng = ChaCha8Rng::seed_from_u64(*seed);
        rng.set_stream(1 + index as u64);
        Mosaic { data: &self.data, hyperparameters, progress }.generate(&mut rng)
    }
}

pub struct DataLoader {
    sampler: Arc<Sampler>,
    /// A separate pool, so that a step's short jobs do not queue behind image generation.
    pool: ThreadPool,
    /// The index of the first image that is not yet requested.
    next_index: usize,
    pending: VecDeque<Receiver<Result<LabeledImage>>>,
}

impl DataLoader {
    pub fn new(sampler: Arc<Sampler>, first_step: usize) -> Result<Self> {
        let pool = ThreadPoolBuilder::new().build();
        let pool =
            pool.map_err(|error| Error::InvalidInput(format!("cannot start threads: {error}")))?;
        let next_index = first_step * sampler.recipe.hyperparameters.batch_size;
        Ok(Self { sampler, pool, next_index, pending: VecDeque::new() })
    }

    /// The images of the next step.
    pub fn next_batch(&mut self) -> Result<Vec<LabeledImage>> {
        let batch = self.sampler.recipe.hyperparameters.batch_size;
        let end = self.sampler.steps * batch;
        while self.pending.len() < batch + PREFETCH_IMAGE_COUNT && self.next_index < end {
            let sampler = self.sampler.clone();
            let index = self.next_index;
            let (sender, receiver) = channel();
            self.pool.spawn_fifo(move || _ = sender.send(sampler.generate_image(index)));
            self.pending.push_back(receiver);
            self.next_index += 1;
        }
        self.pending
            .drain(..batch)
            .map(|receiver| receiver.recv().expect("each job sends its image"))
            .collect()
    }
}
