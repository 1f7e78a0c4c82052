//! The ground: a random height field of soil with patches of weeds.

use geometry::Point;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use crate::orchard::GROUND_Z_MM;
use crate::render::mesh::{Color, GridTopology, Material, Mesh, Vertex, mix_colors};

const MATERIAL: Material = Material { specular: 0.0, texture_contrast: 0.7 };
const SOIL_COLOR: Color = [0.2, 0.14, 0.09];
const WEED_COLOR: Color = [0.12, 0.17, 0.05];
/// A uniform sample is raised to this power, which biases the colour toward soil.
const WEED_EXPONENT: i32 = 3;
const ROW_COUNT: usize = 40;
const COLUMN_COUNT: usize = 60;
const ROW_SPACING_MM: f64 = 200.0;
const COLUMN_SPACING_MM: f64 = 250.0;
const MAX_HEIGHT_DEVIATION_MM: f64 = 25.0;
const TEXEL_SIZE_MM: f64 = 5.0;

/// Builds the ground in front of the robot, which is the same for every seed.
pub fn build_ground_mesh() -> Mesh {
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    let mut mesh = Mesh::new(MATERIAL);
    mesh.add_grid(ROW_COUNT, COLUMN_COUNT, GridTopology::Open, |row, column| {
        let x_mm = ROW_SPACING_MM * row as f64;
        let y_mm = COLUMN_SPACING_MM * (column as f64 - COLUMN_COUNT as f64 / 2.0);
        let color = mix_colors(SOIL_COLOR, WEED_COLOR, rng.random::<f64>().powi(WEED_EXPONENT));
        let z_mm =
            GROUND_Z_MM + rng.random_range(-MAX_HEIGHT_DEVIATION_MM..MAX_HEIGHT_DEVIATION_MM);
        let uv = [x_mm / TEXEL_SIZE_MM, y_mm / TEXEL_SIZE_MM];
        Vertex::new(Point::new(x_mm, y_mm, z_mm), color, uv)
    });
    mesh
}
