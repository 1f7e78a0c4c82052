//! Estimates a branch's sway as one sinusoid about an equilibrium: a weighted ridge regression at each
//! frequency of a grid.

use std::collections::VecDeque;
use std::f64::consts::TAU;
use std::time::Duration;

use geometry::Vector;
use nalgebra::{Matrix3, Vector3};

const MIN_FREQUENCY_HZ: f64 = 0.35;
const FREQUENCY_STEP_HZ: f64 = 0.015;
const FREQUENCY_COUNT: u32 = 120;
/// Gusts drift in phase and amplitude, so a sample's weight is halved at this age.
const HALF_WEIGHT_AGE_S: f64 = 2.5;
const MAX_SAMPLE_COUNT: usize = 80;
/// A short arc also fits a slow, large oscillation. The ridge penalty on the sinusoid is therefore this
/// gain over the sum of the observed amplitude's square and this floor.
const AMPLITUDE_PENALTY_GAIN: f64 = 8.0;
const AMPLITUDE_VARIANCE_FLOOR_MM2: f64 = 0.1;
/// The ridge penalty on the equilibrium only keeps the normal matrix invertible.
const EQUILIBRIUM_PENALTY: f64 = 1e-9;
/// The residual is averaged over recent samples with this time constant, and shrunk toward zero by a prior
/// with this weight, in 1/mm².
const RESIDUAL_WINDOW_S: f64 = 0.15;
const RESIDUAL_PRIOR_WEIGHT: f64 = 4.0;
/// In a prediction, the residual decays with this time constant.
const RESIDUAL_DECAY_S: f64 = 0.6;
/// A longer interval between samples does not count as observed time.
const MAX_SAMPLE_INTERVAL_S: f64 = 0.45;

#[derive(Clone, Copy, Debug)]
struct OffsetSample {
    time_s: f64,
    offset: Vector,
    weight: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Sinusoid {
    /// In radians per second.
    angular_frequency: f64,
    /// The columns are the equilibrium, and the amplitudes of the cosine and of the sine.
    coefficients: Matrix3<f64>,
}

impl Sinusoid {
    fn evaluate(&self, time_s: f64) -> Vector {
        self.coefficients * evaluate_basis(self.angular_frequency, time_s)
    }
}

fn evaluate_basis(angular_frequency: f64, time_s: f64) -> Vector3<f64> {
    let (sin, cos) = (angular_frequency * time_s).sin_cos();
    Vector3::new(1.0, cos, sin)
}

#[derive(Clone, Debug, Default)]
pub struct SwayEstimator {
    /// Oldest first.
    samples: VecDeque<OffsetSample>,
    sinusoid: Sinusoid,
    /// The part of the newest samples that `sinusoid` does not explain.
    residual: Vector,
}

impl SwayEstimator {
    /// Records a measured `offset` with the inverse variance `weight`. [`Self::fit`] updates the estimate.
    pub fn add_sample(&mut self, timestamp: Duration, offset: Vector, weight: f64) {
        self.samples.push_back(OffsetSample { time_s: timestamp.as_secs_f64(), offset, weight });
        self.samples.drain(..self.samples.len().saturating_sub(MAX_SAMPLE_COUNT));
    }

    /// Selects the frequency whose sinusoid explains most of the samples' weighted variance.
    pub fn fit(&mut self) {
        let Some(latest_s) = self.samples.back().map(|sample| sample.time_s) else { return };
        let penalty = AMPLITUDE_PENALTY_GAIN
            / (self.compute_amplitude_mm().powi(2) + AMPLITUDE_VARIANCE_FLOOR_MM2);
        let best = (0..FREQUENCY_COUNT)
            .map(|index| TAU * (MIN_FREQUENCY_HZ + FREQUENCY_STEP_HZ * f64::from(index)))
            .filter_map(|angular_frequency| {
                self.fit_frequency(angular_frequency, penalty, latest_s)
            })
            .max_by(|(_, first), (_, second)| first.total_cmp(second));
        if let Some((sinusoid, _)) = best {
            self.sinusoid = sinusoid;
        }

        let mut residual_sum = Vector::zeros();
        let mut weight_sum = RESIDUAL_PRIOR_WEIGHT;
        for sample in &self.samples {
            let weight = sample.weight * ((sample.time_s - latest_s) / RESIDUAL_WINDOW_S).exp();
            residual_sum += (sample.offset - self.sinusoid.evaluate(sample.time_s)) * weight;
            weight_sum += weight;
        }
        self.residual = residual_sum / weight_sum;
    }

    /// Returns the best sinusoid of this frequency, and the sum of squares that it explains.
    fn fit_frequency(
        &self,
        angular_frequency: f64,
        penalty: f64,
        latest_s: f64,
    ) -> Option<(Sinusoid, f64)> {
        let mut normal_matrix =
            Matrix3::from_diagonal(&Vector3::new(EQUILIBRIUM_PENALTY, penalty, penalty));
        let mut moments = Matrix3::zeros();
        for sample in &self.samples {
            let weight =
                sample.weight / (1.0 + ((latest_s - sample.time_s) / HALF_WEIGHT_AGE_S).powi(2));
            let basis = evaluate_basis(angular_frequency, sample.time_s);
            normal_matrix += basis * basis.transpose() * weight;
            moments += sample.offset * basis.transpose() * weight;
        }
        let coefficients = moments * normal_matrix.try_inverse()?;
        Some((Sinusoid { angular_frequency, coefficients }, coefficients.dot(&moments)))
    }

    pub fn equilibrium(&self) -> Vector {
        self.sinusoid.coefficients.column(0).into()
    }

    /// The predicted offset at `timestamp`.
    pub fn predict_at(&self, timestamp: Duration) -> Vector {
        let time_s = timestamp.as_secs_f64();
        let elapsed_s = self.samples.back().map_or(0.0, |latest| (time_s - latest.time_s).abs());
        self.sinusoid.evaluate(time_s) + self.residual * (-elapsed_s / RESIDUAL_DECAY_S).exp()
    }

    /// The amplitude of a sinusoid that has the samples' weighted variance.
    pub fn compute_amplitude_mm(&self) -> f64 {
        let mean = self.compute_weighted_mean(|offset| *offset);
        let variance =
            self.compute_weighted_mean(|offset| (offset - mean).map(|error| error * error));
        (2.0 * variance.sum()).sqrt()
    }

    fn compute_weighted_mean(&self, transform: impl Fn(&Vector) -> Vector) -> Vector {
        let weight_sum: f64 = self.samples.iter().map(|sample| sample.weight).sum();
        self.samples
            .iter()
            .map(|sample| transform(&sample.offset) * sample.weight / weight_sum)
            .sum()
    }

    /// The sum of the intervals between samples that are shorter than `MAX_SAMPLE_INTERVAL_S`.
    pub fn compute_observed_s(&self) -> f64 {
        let pairs = self.samples.iter().zip(self.samples.iter().skip(1));
        pairs
            .map(|(earlier, later)| later.time_s - earlier.time_s)
            .filter(|interval_s| *interval_s < MAX_SAMPLE_INTERVAL_S)
            .sum()
    }

    pub fn last_observed_at(&self) -> Option<Duration> {
        self.samples.back().map(|latest| Duration::from_secs_f64(latest.time_s))
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn three_seconds_of_noisy_samples_predict_the_next_half_second() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        for _ in 0..50 {
            let angular_frequency = TAU * rng.random_range(0.4..2.0);
            let phase = rng.random_range(0.0..TAU);
            let equilibrium = Vector::new(5.0, -9.0, 0.0);
            let compute_offset = |time_s: f64| {
                let angle = angular_frequency * time_s;
                equilibrium + Vector::new(14.0 * angle.sin(), 9.0 * (angle + phase).sin(), 0.0)
            };
            let mut sway = SwayEstimator::default();
            for time_s in (0..23).map(|index| 100.0 + f64::from(index) * 0.133) {
                let noise =
                    Vector::new(rng.random_range(-0.5..0.5), rng.random_range(-0.5..0.5), 0.0);
                sway.add_sample(
                    Duration::from_secs_f64(time_s),
                    compute_offset(time_s) + noise,
                    10.0,
                );
            }
            sway.fit();
            let prediction = sway.predict_at(Duration::from_secs_f64(103.4));
            assert!((sway.equilibrium() - equilibrium).norm() < 0.7, "{sway:?}");
            assert!((prediction - compute_offset(103.4)).norm() < 2.0, "{sway:?}");
            assert!((sway.compute_amplitude_mm() - 16.6).abs() < 2.5, "{sway:?}");
            assert!((sway.compute_observed_s() - 2.926).abs() < 0.01, "{sway:?}");
        }
    }
}
