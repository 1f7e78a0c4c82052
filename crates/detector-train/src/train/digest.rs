//! The recipe digest that a model file stores, by which `--resume` recognises a finished run.
//!
//! The hashed text is part of the file format. It is the `Debug` output that `Recipe` had when
//! format 1 was defined, so the names here must not follow a rename in the code.

use std::hash::{DefaultHasher, Hasher};

use super::{Hyperparameters, Initialization, Recipe};

impl Recipe {
    /// A hash of the whole recipe. Unlike the recipe, it reveals no path.
    pub(super) fn compute_digest(&self) -> u32 {
        let mut hasher = DefaultHasher::new();
        hasher.write(format_recipe(self).as_bytes());
        hasher.write(format_later_keys(self).as_bytes());
        for mapping in &self.class_map {
            hasher.write(&serde_json::to_vec(mapping).expect("a mapping is two strings"));
        }
        hasher.finish() as u32
    }
}

/// The options that format 1 lacks; empty if all have their defaults.
fn format_later_keys(recipe: &Recipe) -> String {
    let Recipe { keypoint_file, hyperparameters, .. } = recipe;
    if keypoint_file.is_none() && *hyperparameters == hyperparameters.to_format_1() {
        return String::new();
    }
    let keys = serde_json::to_string(hyperparameters).expect("hyperparameters are plain numbers");
    format!("{keypoint_file:?} {keys}")
}

fn format_recipe(recipe: &Recipe) -> String {
    let Recipe {
        datasets,
        sampling_weights,
        keypoint_file: _,
        class_map: _,
        cutouts,
        decoys,
        recolor_to_red,
        initialization,
        input_px,
        confidence,
        seed,
        hyperparameters,
    } = recipe;
    let initialization = match initialization {
        Initialization::Random(architecture) => format!("Fresh({architecture:?})"),
        Initialization::Backbone(architecture, file) => {
            format!("Backbone({architecture:?}, {file:?})")
        }
        Initialization::Model(file) => format!("Model({file:?})"),
    };
    let hyperparameters = format_hyperparameters(hyperparameters);
    format!(
        "Recipe {{ datasets: {datasets:?}, shares: {sampling_weights:?}, cutouts: {cutouts:?}, \
         decoys: {decoys:?}, redden: {recolor_to_red:?}, start: {initialization}, \
         input_px: {input_px:?}, confidence: {confidence:?}, seed: {seed:?}, \
         method: {hyperparameters} }}"
    )
}

fn format_hyperparameters(hyperparameters: &Hyperparameters) -> String {
    // No `..`, so that a new field cannot be left out of the digest by accident.
    let Hyperparameters {
        epochs,
        min_steps,
        max_steps,
        patience,
        batch_size,
        side_px,
        optimizer,
        learning_rate,
        momentum,
        weight_decay,
        box_loss,
        focal_gamma,
        zoom,
        translate,
        hue,
        saturation,
        value,
        no_mosaic_fraction,
        mosaic,
        two_tile_mosaic,
        crop_around_label,
        exposure,
        background_hue_shift,
        mixup,
        flip,
        rotate,
        defocus,
        motion_blur,
        pixelate,
        haze,
        // `format_later_keys` covers the rest.
        white_balance: _,
        tilt: _,
        insets: _,
        small_cutouts: _,
        background_tint: _,
        keypoint_focus: _,
        keypoint_weight: _,
        cache_mb: _,
    } = hyperparameters;
    format!(
        "Method {{ epochs: {epochs:?}, least_steps: {min_steps:?}, most_steps: {max_steps:?}, \
         patience: {patience:?}, batch: {batch_size:?}, side_px: {side_px:?}, \
         optimiser: {optimizer:?}, rate: {learning_rate:?}, momentum: {momentum:?}, \
         weight_decay: {weight_decay:?}, box_loss: {box_loss:?}, focal: {focal_gamma:?}, \
         zoom: {zoom:?}, translate: {translate:?}, hue: {hue:?}, saturation: {saturation:?}, \
         value: {value:?}, plain_end: {no_mosaic_fraction:?}, mosaic: {mosaic:?}, \
         halves: {two_tile_mosaic:?}, focus: {crop_around_label:?}, exposure: {exposure:?}, \
         recolour: {background_hue_shift:?}, mixup: {mixup:?}, flip: {flip:?}, turn: {rotate:?}, \
         defocus: {defocus:?}, motion_blur: {motion_blur:?}, pixelate: {pixelate:?}, \
         cloud: {haze:?} }}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use detector::{Architecture, Family};

    /// The expected digests are those of models that pickd 0.1.0 (commit 9c5a052) wrote.
    #[test]
    fn digests_equal_those_of_format_1() {
        let random = |family, width: &str| {
            Initialization::Random(Architecture::new(family, &[width.into()]).unwrap())
        };
        let overrides =
            ["least_steps=1", "most_steps=1", "side_px=64", "batch=2"].map(String::from);
        for (family, initialization, expected) in [
            (Family::RdeYolov7, random(Family::RdeYolov7, "width=0.05"), 2_160_995_457),
            (Family::MobilePyramid, random(Family::MobilePyramid, "width=8"), 2_628_160_569),
            (Family::MobilePyramid, Initialization::Model(None), 1_893_753_926),
        ] {
            let recipe = Recipe {
                datasets: vec!["tests/fixtures/frames".into()],
                sampling_weights: Vec::new(),
                keypoint_file: None,
                class_map: Vec::new(),
                cutouts: None,
                decoys: None,
                recolor_to_red: false,
                initialization,
                input_px: Some(64),
                confidence: None,
                seed: 1,
                hyperparameters: Hyperparameters::preset(family, &overrides).unwrap(),
            };
            assert_eq!(
                recipe.to_format_1().compute_digest(),
                expected,
                "{}",
                format_recipe(&recipe)
            );
        }
    }
}
