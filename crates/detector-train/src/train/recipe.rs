//! The recipe: every option that determines a run's result.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Initialization;
use crate::dataset::{ClassMapping, Dataset, apply_class_map};
use detector::architecture::COARSEST_STRIDE;
use detector::{Error, Family, Result, overrides};

/// The fraction of a run over which the learning rate rises from zero.
const WARM_UP_FRACTION: f64 = 0.04;
/// The final learning rate, as a fraction of the peak.
const FINAL_RATE_FRACTION: f64 = 0.02;

/// The datasets, initial weights and hyperparameters of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// The datasets. Classes are matched by name, in the order in which they first appear.
    pub datasets: Vec<PathBuf>,
    /// The relative sampling frequency of each dataset; if empty, proportional to its size.
    #[serde(rename = "shares")]
    pub sampling_weights: Vec<f64>,
    /// A JSON Lines file that adds keypoints to the datasets' boxes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keypoint_file: Option<PathBuf>,
    /// Renames, merges or drops classes of the datasets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub class_map: Vec<ClassMapping>,
    /// A directory of images with alpha, to paste in as the first class.
    pub cutouts: Option<PathBuf>,
    /// A directory of images with alpha, to paste in without a label.
    pub decoys: Option<PathBuf>,
    /// Recolour some of the first dataset's first class from yellow to red.
    #[serde(rename = "redden")]
    pub recolor_to_red: bool,
    /// The initial weights.
    #[serde(rename = "start")]
    pub initialization: Initialization,
    /// Overrides the longer side of the model's input.
    pub input_px: Option<usize>,
    /// Overrides the confidence that is chosen on `val`.
    pub confidence: Option<f32>,
    /// The seed of weight initialisation and image sampling.
    pub seed: u64,
    /// The optimiser, loss and augmentation settings.
    #[serde(rename = "method")]
    pub hyperparameters: Hyperparameters,
}

impl Recipe {
    /// The recipe that the same options gave before the presets had the keys that format 1 lacks.
    pub(super) fn to_format_1(&self) -> Self {
        Self { hyperparameters: self.hyperparameters.to_format_1(), ..self.clone() }
    }

    /// Opens the datasets, with the keypoints of `keypoint_file`.
    pub(super) fn open_datasets(&self) -> Result<Vec<Dataset>> {
        let open = |path: &PathBuf| {
            let mut dataset = Dataset::open(path)?;
            if let Some(file) = &self.keypoint_file {
                dataset.add_keypoints(file)?;
            }
            Ok(dataset)
        };
        let mut datasets = self.datasets.iter().map(open).collect::<Result<Vec<_>>>()?;
        apply_class_map(&mut datasets, &self.class_map)?;
        Ok(datasets)
    }

    pub(super) fn validate(&self) -> Result<()> {
        if ![0, self.datasets.len()].contains(&self.sampling_weights.len())
            || !self.sampling_weights.iter().all(|weight| (1e-9..1e9).contains(weight))
        {
            return Err(Error::InvalidInput(format!(
                "--shares is {:?}; give one weight above 0 for each of the {} datasets",
                self.sampling_weights,
                self.datasets.len()
            )));
        }
        self.hyperparameters.validate()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Optimizer {
    Adam,
    Sgd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum BoxLoss {
    Ciou,
    Siou,
}

/// Training hyperparameters. `presets/mobile-pyramid.toml` documents each under its serialised
/// name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hyperparameters {
    pub(super) epochs: u32,
    #[serde(rename = "least_steps")]
    pub(super) min_steps: usize,
    #[serde(rename = "most_steps")]
    pub(super) max_steps: usize,
    pub(super) patience: usize,
    #[serde(rename = "batch")]
    pub(super) batch_size: usize,
    pub(super) side_px: u32,
    #[serde(rename = "optimiser")]
    pub(super) optimizer: Optimizer,
    #[serde(rename = "rate")]
    pub(super) learning_rate: f64,
    pub(super) momentum: f64,
    pub(super) weight_decay: f64,
    pub(super) box_loss: BoxLoss,
    #[serde(rename = "focal")]
    pub(super) focal_gamma: f64,
    pub(super) zoom: [f64; 2],
    pub(super) translate: f64,
    pub(super) hue: f64,
    pub(super) saturation: f64,
    pub(super) value: f64,
    #[serde(rename = "plain_end")]
    pub(super) no_mosaic_fraction: f64,
    pub(super) mosaic: f64,
    #[serde(rename = "halves")]
    pub(super) two_tile_mosaic: f64,
    #[serde(rename = "focus")]
    pub(super) crop_around_label: f64,
    pub(super) exposure: f64,
    #[serde(rename = "recolour")]
    pub(super) background_hue_shift: f64,
    pub(super) mixup: f64,
    pub(super) flip: f64,
    #[serde(rename = "turn")]
    pub(super) rotate: f64,
    pub(super) defocus: f64,
    pub(super) motion_blur: f64,
    pub(super) pixelate: f64,
    #[serde(rename = "cloud")]
    pub(super) haze: f64,
    // The remaining keys are absent from format 1 checkpoints, and are not stored at their defaults.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) white_balance: f64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) tilt: f64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) insets: f64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) small_cutouts: f64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) background_tint: f64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) keypoint_focus: f64,
    #[serde(
        default = "default_keypoint_weight",
        skip_serializing_if = "is_default_keypoint_weight"
    )]
    pub(super) keypoint_weight: f64,
    #[serde(default = "default_cache_mb", skip_serializing_if = "is_default_cache_mb")]
    pub(super) cache_mb: u32,
}

fn is_zero(value: &f64) -> bool {
    *value == 0.0
}

fn default_keypoint_weight() -> f64 {
    2.0
}

fn is_default_keypoint_weight(weight: &f64) -> bool {
    *weight == default_keypoint_weight()
}

fn default_cache_mb() -> u32 {
    400
}

fn is_default_cache_mb(size_mb: &u32) -> bool {
    *size_mb == default_cache_mb()
}

impl Hyperparameters {
    /// The preset of `family` with `overrides` applied, each of the form `key=value`.
    pub fn preset(family: Family, overrides: &[String]) -> Result<Self> {
        let text = match family {
            Family::MobilePyramid => include_str!("../../presets/mobile-pyramid.toml"),
            Family::ImprovedYolov5s => include_str!("../../presets/improved-yolov5s.toml"),
            Family::RdeYolov7 => include_str!("../../presets/rde-yolov7.toml"),
        };
        overrides::apply_overrides(
            &toml::from_str(text).expect("the presets are tested"),
            overrides,
        )
    }

    fn validate(&self) -> Result<()> {
        let fractions = [
            ("rate", self.learning_rate),
            ("momentum", self.momentum),
            ("weight_decay", self.weight_decay),
            ("translate", self.translate),
            ("hue", self.hue),
            ("saturation", self.saturation),
            ("value", self.value),
            ("plain_end", self.no_mosaic_fraction),
            ("mosaic", self.mosaic),
            ("halves", self.two_tile_mosaic),
            ("focus", self.crop_around_label),
            ("exposure", self.exposure),
            ("recolour", self.background_hue_shift),
            ("mixup", self.mixup),
            ("flip", self.flip),
            ("turn", self.rotate),
            ("defocus", self.defocus),
            ("motion_blur", self.motion_blur),
            ("pixelate", self.pixelate),
            ("cloud", self.haze),
            ("white_balance", self.white_balance),
            ("tilt", self.tilt),
            ("small_cutouts", self.small_cutouts),
            ("background_tint", self.background_tint),
            ("keypoint_focus", self.keypoint_focus),
        ];
        let others = [
            ("the number of steps", self.max_steps as f64, 1.0..=1e7),
            ("batch", self.batch_size as f64, 2.0..=1024.0),
            ("side_px", self.side_px.into(), 64.0..=1280.0),
            ("focal", self.focal_gamma, 0.0..=5.0),
            ("insets", self.insets, 0.0..=20.0),
            ("keypoint_weight", self.keypoint_weight, 0.0..=100.0),
            ("the minimum zoom", self.zoom[0], 0.1..=4.0),
            ("the maximum zoom", self.zoom[1], self.zoom[0]..=4.0),
        ];
        let mut all =
            fractions.into_iter().map(|(name, value)| (name, value, 0.0..=1.0)).chain(others);
        if let Some((name, value, range)) = all.find(|(_, value, range)| !range.contains(value)) {
            return Err(Error::InvalidInput(format!(
                "{name} is {value}, not from {} to {}",
                range.start(),
                range.end()
            )));
        }
        if !(self.side_px as usize).is_multiple_of(COARSEST_STRIDE) {
            return Err(Error::InvalidInput(format!(
                "side_px is {}, not a multiple of {COARSEST_STRIDE}",
                self.side_px
            )));
        }
        Ok(())
    }

    /// These hyperparameters without the keys that format 1 lacks.
    pub(super) fn to_format_1(&self) -> Self {
        Self {
            white_balance: 0.0,
            tilt: 0.0,
            insets: 0.0,
            small_cutouts: 0.0,
            background_tint: 0.0,
            keypoint_focus: 0.0,
            keypoint_weight: default_keypoint_weight(),
            cache_mb: default_cache_mb(),
            ..self.clone()
        }
    }

    pub(super) fn compute_step_count(&self, image_count: usize) -> usize {
        (self.epochs as usize * image_count / self.batch_size)
            .max(self.min_steps)
            .min(self.max_steps)
    }

    /// The learning rate at `progress` (0 to 1): a linear warm-up, times a cosine decay.
    pub(super) fn compute_learning_rate(&self, progress: f64) -> f64 {
        let warm_up = (progress / WARM_UP_FRACTION).min(1.0);
        let cosine = 0.5 + 0.5 * (std::f64::consts::PI * progress).cos();
        self.learning_rate * warm_up * (FINAL_RATE_FRACTION + (1.0 - FINAL_RATE_FRACTION) * cosine)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn presets_are_complete_and_an_invalid_override_is_named() {
        for family in [Family::MobilePyramid, Family::ImprovedYolov5s, Family::RdeYolov7] {
            let changed = |assignment: &str| {
                Hyperparameters::preset(family, &[assignment.into()])
                    .and_then(|m| m.validate().map(|()| m))
            };
            assert_eq!(changed("box-loss=siou").unwrap().box_loss, BoxLoss::Siou);
            assert!(
                changed("mosiac=1").unwrap_err().to_string().contains("`mosiac=1`: unknown field")
            );
            assert!(
                changed("mosaic=2")
                    .unwrap_err()
                    .to_string()
                    .contains("mosaic is 2, not from 0 to 1")
            );
        }
    }
}
