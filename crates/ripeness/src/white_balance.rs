//! Converts 8-bit colours to log-chroma, without the frame's veiling glare and colour cast.

use std::array::from_fn;

use crate::image::Rgb;

/// Added before the logarithm, so that noise in dark pixels does not produce saturated chroma.
const LOG_OFFSET: f32 = 6.0;
/// The black level is this quantile of each pixel's largest channel, limited and scaled as follows.
const BLACK_QUANTILE: f32 = 0.01;
const MAX_BLACK_LEVEL: usize = 50;
const BLACK_LEVEL_SCALE: f32 = 0.9;

/// Natural logarithms of channel ratios. A per-channel gain is a translation in this plane.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Chroma {
    /// ln(R / G).
    pub red: f32,
    /// ln(B / G).
    pub blue: f32,
}

/// The photometric correction of one frame.
#[derive(Clone, Copy, Debug, Default)]
pub struct WhiteBalance {
    /// The 8-bit value that glare gives to a black surface.
    pub(crate) black_level: f32,
    pub(crate) illuminant: Chroma,
}

impl WhiteBalance {
    /// The factors for red, green and blue that remove the image's colour cast.
    pub fn compute_channel_gains(&self) -> [f32; 3] {
        [(-self.illuminant.red).exp(), 1.0, (-self.illuminant.blue).exp()]
    }
}

/// A [`WhiteBalance`] as a lookup table.
#[derive(Clone)]
pub struct LogTable {
    log_values: [f32; 256],
    illuminant: Chroma,
}

impl LogTable {
    pub fn new(balance: WhiteBalance) -> Self {
        // Glare is additive in linear light, which is approximately the square of the 8-bit value.
        let log_values = from_fn(|value| {
            let linear = (value as f32).powi(2) - balance.black_level.powi(2);
            (linear.max(0.0).sqrt() + LOG_OFFSET).ln()
        });
        Self { log_values, illuminant: balance.illuminant }
    }

    #[inline]
    pub fn get_chroma(&self, rgb: Rgb) -> Chroma {
        let [red, green, blue] = rgb.map(|value| self.log_values[usize::from(value)]);
        Chroma { red: red - green - self.illuminant.red, blue: blue - green - self.illuminant.blue }
    }

    /// The logarithm of the larger of corrected red and green.
    pub fn get_log_brightness(&self, [red, green, _]: Rgb) -> f32 {
        let log_red = self.log_values[usize::from(red)] - self.illuminant.red;
        log_red.max(self.log_values[usize::from(green)])
    }
}

pub fn estimate_black_level(samples: &[Rgb]) -> f32 {
    let values = samples.iter().map(|&[red, green, blue]| red.max(green).max(blue));
    find_quantile(values, BLACK_QUANTILE).min(MAX_BLACK_LEVEL) as f32 * BLACK_LEVEL_SCALE
}

/// The `quantile` of 8-bit `values`, or 0 if there are none.
pub fn find_quantile(values: impl ExactSizeIterator<Item = u8>, quantile: f32) -> usize {
    let rank = (values.len() as f32 * quantile) as usize;
    let mut histogram = [0; 256];
    for value in values {
        histogram[usize::from(value)] += 1;
    }
    let mut cumulative_count = 0;
    let position = histogram.iter().position(|count| {
        cumulative_count += count;
        cumulative_count > rank
    });
    position.unwrap_or(0)
}
