//! The wind's excitation of one branch: a modulated sinusoid on each horizontal axis.

use std::f64::consts::TAU;
use std::ops::Range;

use geometry::Vector;
use rand::prelude::*;

/// The angle from +x that divides the amplitude between the x and y axes.
const HEADING_RANGE_RAD: Range<f64> = 0.4..1.2;
const AMPLITUDE_MODULATION_RANGE_RAD_S: Range<f64> = 0.2..0.5;
const PHASE_MODULATION_RANGE_RAD_S: Range<f64> = 0.05..0.2;
/// The amplitude varies between 60% and 100% of its peak.
const MEAN_ENVELOPE: f64 = 0.8;
const ENVELOPE_AMPLITUDE: f64 = 0.2;

#[derive(Clone, Copy, Debug)]
struct WindComponent {
    /// The peak amplitude of the branch's response on this axis.
    amplitude_mm: f64,
    phase_rad: f64,
    amplitude_modulation_rad_s: f64,
    phase_modulation_rad_s: f64,
}

/// Drives a branch at its natural frequency.
#[derive(Clone, Debug)]
pub struct Wind {
    frequency_rad_s: f64,
    /// Along x and y.
    components: [WindComponent; 2],
}

impl Wind {
    /// Samples a wind to which the branch responds with a peak amplitude of `amplitude_mm`.
    pub fn sample(amplitude_mm: f64, frequency_rad_s: f64, rng: &mut impl Rng) -> Self {
        let heading_rad = rng.random_range(HEADING_RANGE_RAD);
        let components = [heading_rad.cos(), heading_rad.sin()].map(|fraction| WindComponent {
            amplitude_mm: amplitude_mm * fraction,
            phase_rad: rng.random_range(0.0..TAU),
            amplitude_modulation_rad_s: rng.random_range(AMPLITUDE_MODULATION_RANGE_RAD_S),
            phase_modulation_rad_s: rng.random_range(PHASE_MODULATION_RANGE_RAD_S),
        });
        Self { frequency_rad_s, components }
    }

    /// The displacement of the steady-state response at time zero.
    pub fn compute_initial_offset(&self) -> Vector {
        self.map_components(|component| component.amplitude_mm * component.phase_rad.sin())
    }

    /// The velocity of the steady-state response at time zero.
    pub fn compute_initial_velocity(&self) -> Vector {
        self.map_components(|component| {
            component.amplitude_mm * self.frequency_rad_s * component.phase_rad.cos()
        })
    }

    /// Returns the static displacement that the wind's force would cause at `time_s`. Resonance
    /// amplifies this by `1 / (2 * damping_ratio)`.
    pub fn compute_static_offset(&self, time_s: f64, damping_ratio: f64) -> Vector {
        self.map_components(|component| {
            if component.amplitude_mm == 0.0 {
                return 0.0;
            }
            let envelope = MEAN_ENVELOPE
                + ENVELOPE_AMPLITUDE * (component.amplitude_modulation_rad_s * time_s).cos();
            let angle_rad = self.frequency_rad_s * time_s
                + component.phase_rad
                + (component.phase_modulation_rad_s * time_s).sin();
            2.0 * damping_ratio * component.amplitude_mm * envelope * angle_rad.cos()
        })
    }

    fn map_components(&self, function: impl Fn(WindComponent) -> f64) -> Vector {
        let [x, y] = self.components.map(function);
        Vector::new(x, y, 0.0)
    }
}
