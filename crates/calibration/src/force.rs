//! Force sensor calibration: the gain and the noise, from a known mass on the upward-facing cup.

use std::fmt;

use geometry::statistics::{compute_standard_deviation, find_max_abs, mean};

use crate::CalibrationError;
use crate::error::Limit;

const GRAVITY_M_S2: f64 = 9.81;
const GRAMS_PER_KG: f64 = 1e3;

/// The control box applies its own force limits to uncorrected readings, so the host cannot
/// compensate for a large gain error.
const GAIN_ERROR_LIMIT: Limit = Limit {
    quantity: "force sensor: gain error",
    max: 20.0,
    unit: "%",
    remedy: "check that the mass is as stated and rests only on the cup, then check the control box's scale factor",
};
const NOISE_LIMIT: Limit = Limit {
    quantity: "force sensor: noise",
    max: 0.2,
    unit: "N",
    remedy: "let the mass settle, and check the sensor's cable and shield",
};
const ZERO_SHIFT_LIMIT: Limit = Limit {
    quantity: "force sensor: zero shift",
    max: 0.5,
    unit: "N",
    remedy: "remove the mass when prompted, and check that the cup does not bind",
};

/// The result of `pickctl calibrate force`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fit {
    /// The ratio of the measured force to the applied force.
    pub gain: f64,
    /// The standard deviation of the readings.
    pub noise_n: f64,
    /// The unloaded reading after the test, minus the unloaded reading before the test.
    pub zero_shift_n: f64,
}

impl Fit {
    pub(crate) fn check_limits(&self) -> Result<(), CalibrationError> {
        NOISE_LIMIT.check(self.noise_n)?;
        ZERO_SHIFT_LIMIT.check(self.zero_shift_n)?;
        GAIN_ERROR_LIMIT.check(100.0 * (self.gain - 1.0))
    }
}

impl fmt::Display for Fit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { gain, noise_n, zero_shift_n } = self;
        write!(formatter, "gain {gain:.3}, noise {noise_n:.2} N, zero shift {zero_shift_n:+.2} N")
    }
}

/// Estimates the gain from `readings_n` before, during and after loading with `mass_g`. Averaging
/// both unloaded readings cancels linear drift.
pub fn solve_force_gain(mass_g: f64, readings_n: [&[f64]; 3]) -> Result<Fit, CalibrationError> {
    let [before_n, loaded_n, after_n] = readings_n.map(mean);
    let weight_n = mass_g / GRAMS_PER_KG * GRAVITY_M_S2;
    let fit = Fit {
        gain: (loaded_n - before_n.midpoint(after_n)) / weight_n,
        noise_n: find_max_abs(readings_n.map(compute_standard_deviation)),
        zero_shift_n: after_n - before_n,
    };
    fit.check_limits()?;
    Ok(fit)
}
