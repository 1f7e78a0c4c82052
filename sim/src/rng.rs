//! Seeded random number streams.

use geometry::Vector;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use rand_distr::UnitSphere;

/// An independent ChaCha stream per subsystem, so that a new draw in one subsystem does not affect
/// the others. The discriminant is the stream number: reordering the variants changes every run.
#[derive(Clone, Copy)]
pub enum RngStream {
    Orchard,
    Lighting,
    Wind,
    Arm,
    ControlBox,
    CameraNoise,
    Samples,
    CameraFaults,
    CalibrationErrors,
}

impl RngStream {
    pub fn create_rng(self, seed: u64) -> ChaCha8Rng {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        rng.set_stream(self as u64);
        rng
    }
}

/// Samples a unit vector uniformly.
pub fn sample_direction(rng: &mut impl Rng) -> Vector {
    Vector::from(rng.sample::<[f64; 3], _>(UnitSphere))
}
