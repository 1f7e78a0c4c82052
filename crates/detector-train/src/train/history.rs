//! A run's losses and validation scores.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::chart::{self, ChartPanel};
use detector::Result;

/// Mean average precision on `val`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Scores {
    /// At an IoU of 0.5.
    pub map50: f64,
    /// Over IoUs of 0.5 to 0.95.
    pub map50_95: f64,
}

/// The result of one validation.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ValidationRecord {
    /// The number of completed steps.
    pub step: usize,
    /// The mean training loss since the previous validation; `None` before the first step.
    pub loss: Option<f64>,
    /// `None` if `val` has no labels.
    pub scores: Option<Scores>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    #[serde(rename = "checks")]
    pub validations: Vec<ValidationRecord>,
    /// Validations before this step are not candidates for the best weights, and do not trigger
    /// early stopping.
    #[serde(rename = "keep_from", default)]
    pub first_eligible_step: usize,
    /// The losses of the steps since the last validation.
    losses: Vec<f32>,
}

impl History {
    pub fn add_loss(&mut self, loss: f32) {
        self.losses.push(loss);
    }

    pub fn add_validation(&mut self, step: usize, scores: Option<Scores>) -> ValidationRecord {
        let count = self.losses.len() as f64;
        let loss = self
            .losses
            .drain(..)
            .map(f64::from)
            .reduce(|sum, loss| sum + loss)
            .map(|sum| sum / count);
        self.validations.push(ValidationRecord { step, loss, scores });
        ValidationRecord { step, loss, scores }
    }

    /// The number of validations since the best one from `first_eligible_step` on. Ties go to the
    /// latest.
    pub fn count_validations_since_best(&self) -> usize {
        let fitness = |validation: &ValidationRecord| {
            validation.scores.map_or(0.0, |scores| scores.map50 + scores.map50_95)
        };
        let eligible = self
            .validations
            .iter()
            .enumerate()
            .filter(|(_, validation)| validation.step >= self.first_eligible_step);
        let best = eligible.max_by(|a, b| fitness(a.1).total_cmp(&fitness(b.1)));
        best.map_or(0, |(index, _)| self.validations.len() - 1 - index)
    }

    pub fn save_curves(&self, file: &Path) -> Result<()> {
        let line = |name: &str, metric: fn(&ValidationRecord) -> Option<f64>| {
            (
                name.into(),
                self.validations
                    .iter()
                    .filter_map(|validation| Some((validation.step as f64, metric(validation)?)))
                    .collect(),
            )
        };
        let scores = vec![
            line("mAP50", |validation| Some(validation.scores?.map50)),
            line("mAP50-95", |validation| Some(validation.scores?.map50_95)),
        ];
        let panels = [
            ("loss", vec![line("training", |validation| validation.loss)]),
            ("score on val", scores),
        ];
        chart::save_chart(
            &panels.map(|(y_label, lines)| ChartPanel { x_label: "step", y_label, lines }),
            file,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn initial_validation_is_best_only_if_eligible() {
        let mut history = History::default();
        for (step, map50) in [0.99, 0.5, 0.8, 0.7].into_iter().enumerate() {
            history.add_validation(step, Some(Scores { map50, map50_95: 0.0 }));
        }
        assert_eq!(
            [0, 2, 9].map(|first_eligible_step| History { first_eligible_step, ..history.clone() }
                .count_validations_since_best()),
            [3, 1, 0]
        );
    }
}
