//! The five lighting conditions, with the camera's exposure time and noise in each.

use std::ops::Range;

use nalgebra::Vector3;
use rand::prelude::*;

use crate::scenario::Light;

const CONDITIONS: [Light; 5] =
    [Light::Front, Light::Side, Light::Back, Light::Cloudy, Light::Night];
const GAIN_RANGE: Range<f32> = 0.85..1.15;
/// The relative gain of the red channel, which the blue channel loses.
const WHITE_BALANCE_ERROR_RANGE: Range<f32> = -0.06..0.06;
const SUN_AZIMUTH_JITTER_RANGE_DEG: Range<f32> = -25.0..25.0;
const SUN_ELEVATION_RANGE_DEG: Range<f32> = 25.0..55.0;

const SUN_INTENSITY: f32 = 1.15;
const SUN_TINT: Vector3<f32> = Vector3::new(1.05, 1.0, 0.88);
const CLEAR_SKY_INTENSITY: f32 = 0.45;
const CLEAR_SKY_TINT: Vector3<f32> = Vector3::new(0.92, 1.0, 1.12);
const OVERCAST_INTENSITY: f32 = 0.95;
const LAMP_INTENSITY: f32 = 0.85;
const NIGHT_SKY_INTENSITY: f32 = 0.015;

/// Colours are in linear RGB.
pub struct Lighting {
    /// Never [`Light::Any`].
    pub condition: Light,
    /// The unit vector toward the sun. With `None`, direct light comes from a lamp at the camera.
    pub sun_direction: Option<Vector3<f32>>,
    /// The irradiance from the sun, or from the lamp at its reference distance.
    pub direct_color: Vector3<f32>,
    /// The irradiance from the sky.
    pub ambient_color: Vector3<f32>,
    /// The colour of pixels that show no surface.
    pub background_color: Vector3<f32>,
    /// Veiling glare, which is added to every channel of every pixel.
    pub glare: f32,
    /// The standard deviation of the sensor noise, in 8-bit levels.
    pub noise_sigma: f32,
    pub exposure_time_s: f32,
}

impl Lighting {
    /// Samples the gain, the white balance and the sun's position for `light`.
    pub fn sample(light: Light, rng: &mut impl Rng) -> Self {
        let condition = match light {
            Light::Any => CONDITIONS[rng.random_range(0..CONDITIONS.len())],
            condition => condition,
        };
        let gain = rng.random_range(GAIN_RANGE);
        let red_gain = rng.random_range(WHITE_BALANCE_ERROR_RANGE);
        let side_sign = if rng.random() { 1.0 } else { -1.0 };
        let azimuth_jitter_deg = rng.random_range(SUN_AZIMUTH_JITTER_RANGE_DEG);
        let elevation_rad = rng.random_range(SUN_ELEVATION_RANGE_DEG).to_radians();

        let scale_white =
            |intensity: f32| Vector3::new(1.0 + red_gain, 1.0, 1.0 - red_gain) * intensity * gain;
        let build_sunlight = |azimuth_deg: f32| {
            let (sin, cos) = (azimuth_deg + azimuth_jitter_deg).to_radians().sin_cos();
            let horizontal = elevation_rad.cos();
            let direction = Vector3::new(cos * horizontal, sin * horizontal, elevation_rad.sin());
            Self {
                condition,
                sun_direction: Some(direction),
                direct_color: scale_white(SUN_INTENSITY).component_mul(&SUN_TINT),
                ambient_color: scale_white(CLEAR_SKY_INTENSITY).component_mul(&CLEAR_SKY_TINT),
                background_color: Vector3::new(0.45, 0.62, 0.9),
                glare: 0.004,
                noise_sigma: 2.0,
                exposure_time_s: 0.003,
            }
        };
        match condition {
            Light::Front | Light::Any => build_sunlight(180.0),
            Light::Side => build_sunlight(90.0 * side_sign),
            Light::Back => {
                Self { background_color: Vector3::repeat(1.0), glare: 0.035, ..build_sunlight(0.0) }
            }
            Light::Cloudy => Self {
                condition,
                sun_direction: None,
                direct_color: Vector3::zeros(),
                ambient_color: scale_white(OVERCAST_INTENSITY),
                background_color: Vector3::new(0.72, 0.75, 0.8),
                glare: 0.004,
                noise_sigma: 3.0,
                exposure_time_s: 0.008,
            },
            Light::Night => Self {
                condition,
                sun_direction: None,
                direct_color: scale_white(LAMP_INTENSITY),
                ambient_color: scale_white(NIGHT_SKY_INTENSITY),
                background_color: Vector3::zeros(),
                glare: 0.001,
                noise_sigma: 6.0,
                exposure_time_s: 0.016,
            },
        }
    }
}
