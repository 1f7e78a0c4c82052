//! The withered flower on a fruit's tip: a capsule whose surface is a twisted bundle of strands.

use std::array;
use std::f64::consts::TAU;

use geometry::{Point, look_along};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use crate::orchard::{Capsule, Fruit};
use crate::render::mesh::{Color, GridTopology, Material, Mesh, Vertex, mix_colors};

const MATERIAL: Material = Material { specular: 0.02, texture_contrast: 0.5 };
const DARK_STRAW_COLOR: Color = [0.2, 0.12, 0.05];
const LIGHT_STRAW_COLOR: Color = [0.42, 0.33, 0.18];
const CREVICE_COLOR: Color = [0.04, 0.025, 0.01];
const STRAND_COUNT: usize = 22;
const RING_COUNT: usize = 12;
const TWIST_PER_RING_RAD: f64 = 0.12;

// Each strand has a prominence from 0 to 1, on which its radius, length and brightness depend linearly.
const MIN_STRAND_SCALE: f64 = 0.8;
const RADIUS_SCALE_SPAN: f64 = 0.35;
const LENGTH_SCALE_SPAN: f64 = 0.3;
const MIN_STRAW_FRACTION: f64 = 0.3;

const AXIAL_TEXEL_SIZE_MM: f64 = 3.0;
const TEXELS_PER_STRAND: f64 = 9.0;

/// Builds the flower of `fruit`. The mesh is empty if the fruit has no flower.
pub fn build_flower_mesh(fruit: &Fruit) -> Mesh {
    let mut mesh = Mesh::new(MATERIAL);
    let Some(Capsule { ends: [start, end], radius_mm }) = fruit.flower else { return mesh };
    let rng = &mut ChaCha8Rng::seed_from_u64(fruit.shape.appearance_seed.rotate_left(1));
    let straw_color = mix_colors(DARK_STRAW_COLOR, LIGHT_STRAW_COLOR, rng.random());
    let prominences: [f64; STRAND_COUNT] = array::from_fn(|_| rng.random());
    let pose = look_along(start, &(end - start));
    let length_mm = (end - start).norm();
    mesh.add_grid(RING_COUNT, STRAND_COUNT, GridTopology::Cylindrical, |ring, strand| {
        let prominence = prominences[strand];
        let axial_mm =
            (length_mm + 2.0 * radius_mm) * ring as f64 / (RING_COUNT - 1) as f64 - radius_mm;
        let cap_offset_mm = axial_mm - axial_mm.clamp(0.0, length_mm);
        let ring_radius_mm = (radius_mm.powi(2) - cap_offset_mm.powi(2)).max(0.0).sqrt();
        let strand_radius_mm = ring_radius_mm * (MIN_STRAND_SCALE + RADIUS_SCALE_SPAN * prominence);
        let angle_rad =
            TAU * strand as f64 / STRAND_COUNT as f64 + TWIST_PER_RING_RAD * ring as f64;
        let (sin, cos) = angle_rad.sin_cos();
        let point = Point::new(
            axial_mm * (MIN_STRAND_SCALE + LENGTH_SCALE_SPAN * prominence),
            strand_radius_mm * cos,
            strand_radius_mm * sin,
        );
        let color = mix_colors(CREVICE_COLOR, straw_color, MIN_STRAW_FRACTION + prominence);
        let uv = [axial_mm / AXIAL_TEXEL_SIZE_MM, TEXELS_PER_STRAND * strand as f64];
        Vertex::new(pose * point, color, uv)
    });
    mesh
}
