//! Precomputed noise: a Gaussian table for the image sensor, and a value-noise surface texture.

use std::sync::LazyLock;

use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

/// Texture coordinates are fixed-point numbers with this many fractional bits.
pub const FRACTION_BITS: u32 = 16;
/// The fixed-point representation of 1.
pub const FIXED_POINT_ONE: f32 = (1 << FRACTION_BITS) as f32;

/// The period of the texture in texels, on both axes.
pub const TEXTURE_SIZE: usize = 256;
/// The texture repeats its first row and column, so that a bilinear sample needs one wrap per axis.
const ROW_STRIDE: usize = TEXTURE_SIZE + 1;
/// The lattice spacing of each octave, in texels.
const OCTAVE_CELL_SIZES: [usize; 5] = [2, 4, 8, 16, 32];
/// Multiplies the cell size into a table offset, which decorrelates the octaves.
const OCTAVE_OFFSET_FACTOR: usize = 977;
/// Divides the sum of the octaves, to give a standard deviation of about 0.5.
const OCTAVE_SUM_DIVISOR: f32 = 3.0;

/// Standard normal samples. The table is longer than any image row.
pub static GAUSSIAN_NOISE: LazyLock<Vec<f32>> = LazyLock::new(|| {
    let rng = ChaCha8Rng::seed_from_u64(0);
    rng.sample_iter(StandardNormal).take(TEXTURE_SIZE * TEXTURE_SIZE).collect()
});

pub static NOISE_TEXTURE: LazyLock<NoiseTexture> = LazyLock::new(NoiseTexture::generate);

/// Tileable multi-octave value noise.
pub struct NoiseTexture {
    texels: Box<[f32; ROW_STRIDE * ROW_STRIDE]>,
}

impl NoiseTexture {
    fn generate() -> Self {
        let compute_texel = |index: usize| {
            let octaves = OCTAVE_CELL_SIZES
                .map(|cell_size| sample_octave(index % ROW_STRIDE, index / ROW_STRIDE, cell_size));
            octaves.iter().sum::<f32>() / OCTAVE_SUM_DIVISOR
        };
        let texels: Box<[f32]> = (0..ROW_STRIDE * ROW_STRIDE).map(compute_texel).collect();
        Self { texels: texels.try_into().expect("the texel count equals the array length") }
    }

    /// Samples the texture bilinearly at the fixed-point coordinates `u` and `v`.
    #[inline(always)]
    pub fn sample(&self, u: i64, v: i64) -> f32 {
        let row = (v >> FRACTION_BITS) as usize % TEXTURE_SIZE;
        let column = (u >> FRACTION_BITS) as usize % TEXTURE_SIZE;
        let top = row * ROW_STRIDE + column;
        let bottom = top + ROW_STRIDE;
        let texels = &self.texels;
        interpolate_bilinear(
            [texels[top], texels[top + 1], texels[bottom], texels[bottom + 1]],
            u,
            v,
        )
    }
}

/// Interpolates a periodic lattice of Gaussian values, `cell_size` texels apart, at texel (`x`, `y`).
fn sample_octave(x: usize, y: usize, cell_size: usize) -> f32 {
    let cell_count = TEXTURE_SIZE / cell_size;
    let get_lattice_value = |column: usize, row: usize| {
        let index = row % cell_count * cell_count + column % cell_count;
        GAUSSIAN_NOISE[(index + OCTAVE_OFFSET_FACTOR * cell_size) % GAUSSIAN_NOISE.len()]
    };
    let column = x / cell_size;
    let row = y / cell_size;
    let x_fraction = (x % cell_size) as f32 / cell_size as f32;
    let y_fraction = (y % cell_size) as f32 / cell_size as f32;
    let interpolate_row = |row: usize| {
        get_lattice_value(column, row) * (1.0 - x_fraction)
            + get_lattice_value(column + 1, row) * x_fraction
    };
    interpolate_row(row) * (1.0 - y_fraction) + interpolate_row(row + 1) * y_fraction
}

/// Interpolates a 2×2 block of `values`, in row-major order, at the fractional parts of the
/// fixed-point coordinates `x` and `y`.
#[inline(always)]
pub fn interpolate_bilinear(values: [f32; 4], x: i64, y: i64) -> f32 {
    let [top_left, top_right, bottom_left, bottom_right] = values;
    let x_fraction = f32::from(x as u16) / FIXED_POINT_ONE;
    let y_fraction = f32::from(y as u16) / FIXED_POINT_ONE;
    let left = top_left + (bottom_left - top_left) * y_fraction;
    let right = top_right + (bottom_right - top_right) * y_fraction;
    left + (right - left) * x_fraction
}
