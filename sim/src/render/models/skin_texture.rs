//! The colour of a fruit's skin: green and ripe patches from a thresholded sum of plane waves.

use std::f64::consts::TAU;

use geometry::{Spheroid, Vector};
use rand::prelude::*;

use crate::orchard::Fruit;
use crate::render::mesh::{Color, mix_colors};
use crate::rng::sample_direction;

/// These wavenumbers on the unit sphere give patches about 10 mm wide.
const WAVENUMBERS: [f64; 7] = [7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0];
/// The number of surface samples from which the threshold's quantile is estimated.
const QUANTILE_SAMPLE_COUNT: usize = 500;
/// The change of the colour's mixing fraction per unit of the field, at the edge of a patch.
const EDGE_SHARPNESS: f64 = 1.2;

/// The range of a skin's albedo, in linear RGB. The chromaticities are measured on the training
/// images; `docs/ripeness.md` gives the method.
struct AlbedoRange {
    greenest: Color,
    reddest: Color,
}

const YELLOW_SKIN: AlbedoRange =
    AlbedoRange { greenest: [0.525, 0.6, 0.024], reddest: [0.66, 0.6, 0.028] };
const RED_SKIN: AlbedoRange =
    AlbedoRange { greenest: [0.72, 0.15, 0.21], reddest: [0.62, 0.028, 0.087] };
const GREEN_SKIN: AlbedoRange =
    AlbedoRange { greenest: [0.093, 0.3, 0.013], reddest: [0.24, 0.42, 0.033] };

impl AlbedoRange {
    fn sample_color(&self, rng: &mut impl Rng) -> Color {
        mix_colors(self.greenest, self.reddest, rng.random())
    }
}

struct PlaneWave {
    wave_vector: Vector,
    phase_rad: f64,
}

pub struct SkinTexture {
    pub green_color: Color,
    ripe_color: Color,
    waves: [PlaneWave; WAVENUMBERS.len()],
    /// The skin has the ripe colour where the sum of `waves` exceeds this.
    threshold: f64,
}

impl SkinTexture {
    /// Samples a texture whose ripe patches cover the fruit's `ripe_color_fraction`.
    pub fn sample(fruit: &Fruit, rng: &mut impl Rng) -> Self {
        let ripe_skin = if fruit.shape.is_yellow { YELLOW_SKIN } else { RED_SKIN };
        let ripe_color = ripe_skin.sample_color(rng);
        let waves = WAVENUMBERS.map(|wavenumber| PlaneWave {
            wave_vector: sample_direction(rng) * wavenumber,
            phase_rad: rng.random_range(0.0..TAU),
        });
        let green_color = GREEN_SKIN.sample_color(rng);

        let mut field_values: Vec<f64> = Spheroid::sample_unit_sphere(QUANTILE_SAMPLE_COUNT)
            .map(|direction| sum_waves(&waves, &direction))
            .collect();
        field_values.sort_by(f64::total_cmp);
        let green_fraction = 1.0 - fruit.shape.ripe_color_fraction;
        let quantile_index = (green_fraction * QUANTILE_SAMPLE_COUNT as f64) as usize;
        let threshold = field_values.get(quantile_index).copied().unwrap_or(f64::MAX);
        Self { green_color, ripe_color, waves, threshold }
    }

    /// Returns the colour at `direction` on the unit sphere.
    pub fn get_color(&self, direction: &Vector) -> Color {
        let excess = sum_waves(&self.waves, direction) - self.threshold;
        mix_colors(self.green_color, self.ripe_color, 0.5 + excess * EDGE_SHARPNESS)
    }
}

fn sum_waves(waves: &[PlaneWave], direction: &Vector) -> f64 {
    waves.iter().map(|wave| (wave.wave_vector.dot(direction) + wave.phase_rad).sin()).sum()
}
