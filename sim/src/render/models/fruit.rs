//! The mesh of a fruit: body, stalk and bracts. Polar angles are measured from the fruit's tip.

use std::f64::consts::{PI, TAU};
use std::ops::Range;

use geometry::{Point, Spheroid, Vector};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use super::BLACK;
use super::skin_texture::SkinTexture;
use crate::orchard::{Capsule, Fruit};
use crate::render::mesh::{Color, GridTopology, Material, Mesh, Vertex, mix_colors};

const MATERIAL: Material = Material { specular: 0.22, texture_contrast: 0.14 };

const BODY_RING_COUNT: usize = 25;
const BODY_SIDE_COUNT: usize = 36;
/// The flower leaves a dark scar at the tip, which fades over [`SCAR_RADIUS_RINGS`].
const SCAR_COLOR: Color = [0.06, 0.035, 0.015];
const SCAR_RADIUS_RINGS: f64 = 1.6;
// The texture is an oblique planar projection of the unit sphere, with these scales.
const BODY_RADIAL_TEXELS: f64 = 40.0;
const BODY_AXIAL_TEXELS: f64 = 20.0;

const STALK_RADIUS_MM: f64 = 5.5;
/// The distance from the rib's edge to the start of the stalk's axis.
const STALK_OFFSET_MM: f64 = 4.0;

const BRACT_COUNT_RANGE: Range<usize> = 24..36;
const BRACT_ROW_COUNT: usize = 7;
/// The left edge, the midrib and the right edge.
const BRACT_COLUMN_COUNT: usize = 3;
const DARK_TIP_COLOR: Color = [0.2, 0.4, 0.04];
const LIGHT_TIP_COLOR: Color = [0.45, 0.52, 0.08];
const MIN_BRACT_BASE_POLAR_RAD: f64 = 0.45;
const MIN_BRACT_TIP_POLAR_RAD: f64 = 0.2;
const BRACT_AZIMUTH_JITTER_RANGE_RAD: Range<f64> = -0.15..0.15;
const BRACT_ARC_RANGE_RAD: Range<f64> = 0.5..0.75;
/// The height of a bract's tip above the skin, as a fraction of the body's radius.
const BRACT_LIFT_RANGE: Range<f64> = 0.3..0.6;
const BRACT_LIFT_EXPONENT: f64 = 1.6;
/// Half the width of a bract's base, as an arc on the unit sphere.
const BRACT_HALF_WIDTH_RAD: f64 = 0.36;
const BRACT_TAPER_EXPONENT: f64 = 0.8;
/// Limits the azimuthal width of a bract near a pole.
const MIN_POLAR_SINE: f64 = 0.55;
/// Keeps a bract's base above the skin, which avoids z-fighting.
const BRACT_BASE_HEIGHT_MM: f64 = 0.2;
/// The height of the parabolic midrib is a quarter of this.
const MIDRIB_SCALE_MM: f64 = 6.0;
const BRACT_EDGE_DARKENING: f64 = 0.3;
// A bract's colour changes to the tip colour over an interval of its normalised length.
const GREEN_START_RANGE: Range<f64> = 0.4..0.7;
const GREEN_TRANSITION_LENGTH: f64 = 0.35;
const BRACT_LENGTH_TEXELS: f64 = 20.0;
const BRACT_HALF_WIDTH_TEXELS: f64 = 6.0;
const BRACT_TEXELS_PER_RAD: f64 = 30.0;

pub fn build_fruit_mesh(fruit: &Fruit) -> Mesh {
    let rng = &mut ChaCha8Rng::seed_from_u64(!fruit.shape.appearance_seed);
    let skin = SkinTexture::sample(fruit, rng);
    let mut mesh = Mesh::new(MATERIAL);
    add_body(&mut mesh, fruit, &skin);

    let stalk_start = fruit.stalk_root + fruit.body.axis * STALK_OFFSET_MM;
    let stalk = Capsule { ends: [stalk_start, fruit.body.base()], radius_mm: STALK_RADIUS_MM };
    mesh.add_capsule(&stalk, skin.green_color);

    let tip_color = mix_colors(DARK_TIP_COLOR, LIGHT_TIP_COLOR, rng.random());
    let bract_count = rng.random_range(BRACT_COUNT_RANGE);
    for direction in Spheroid::sample_unit_sphere(bract_count) {
        let bract = Bract::sample(&direction, fruit.body.radius_mm, tip_color, rng);
        mesh.add_grid(BRACT_ROW_COUNT, BRACT_COLUMN_COUNT, GridTopology::Open, |row, column| {
            let along = row as f64 / (BRACT_ROW_COUNT - 1) as f64;
            bract.build_vertex(fruit, &skin, along, column as f64 - 1.0)
        });
    }
    mesh
}

fn add_body(mesh: &mut Mesh, fruit: &Fruit, skin: &SkinTexture) {
    mesh.add_grid(BODY_RING_COUNT, BODY_SIDE_COUNT, GridTopology::Cylindrical, |ring, side| {
        let polar_rad = PI * ring as f64 / (BODY_RING_COUNT - 1) as f64;
        let azimuth_rad = TAU * side as f64 / BODY_SIDE_COUNT as f64;
        let direction = direction_from_spherical(polar_rad, azimuth_rad);
        let color =
            mix_colors(SCAR_COLOR, skin.get_color(&direction), ring as f64 / SCAR_RADIUS_RINGS);
        let uv = [direction.y, direction.z]
            .map(|radial| BODY_RADIAL_TEXELS * radial + BODY_AXIAL_TEXELS * direction.x);
        Vertex::new(fruit.get_surface_point(&direction), color, uv)
    });
    mesh.mark_as_closed(fruit.body.centre);
}

/// A tapering strip that follows a meridian toward the fruit's tip and curves away from the skin.
struct Bract {
    base_polar_rad: f64,
    azimuth_rad: f64,
    arc_rad: f64,
    /// The normalised length at which the colour starts to change to `tip_color`.
    green_start: f64,
    lift_mm: f64,
    tip_color: Color,
}

impl Bract {
    /// Samples a bract whose base is near `direction` on the unit sphere.
    fn sample(
        direction: &Vector,
        body_radius_mm: f64,
        tip_color: Color,
        rng: &mut impl Rng,
    ) -> Self {
        let base_polar_rad = direction.x.acos().max(MIN_BRACT_BASE_POLAR_RAD);
        let max_arc_rad = base_polar_rad - MIN_BRACT_TIP_POLAR_RAD;
        Self {
            base_polar_rad,
            azimuth_rad: direction.z.atan2(direction.y)
                + rng.random_range(BRACT_AZIMUTH_JITTER_RANGE_RAD),
            arc_rad: rng.random_range(BRACT_ARC_RANGE_RAD).min(max_arc_rad),
            green_start: rng.random_range(GREEN_START_RANGE),
            lift_mm: body_radius_mm * rng.random_range(BRACT_LIFT_RANGE),
            tip_color,
        }
    }

    /// `along` runs from 0 at the base to 1 at the tip, and `across` from −1 to 1 between the edges.
    fn build_vertex(&self, fruit: &Fruit, skin: &SkinTexture, along: f64, across: f64) -> Vertex {
        let polar_rad = self.base_polar_rad - self.arc_rad * along;
        let taper = (1.0 - along).powf(BRACT_TAPER_EXPONENT);
        let azimuth_offset_rad =
            across * BRACT_HALF_WIDTH_RAD * taper / polar_rad.sin().max(MIN_POLAR_SINE);
        let direction = direction_from_spherical(polar_rad, self.azimuth_rad + azimuth_offset_rad);

        let skin_point = fruit.get_surface_point(&direction);
        let outward = (skin_point - fruit.body.centre).normalize();
        let midrib_mm = (1.0 - across.abs()) * MIDRIB_SCALE_MM * along * (1.0 - along);
        let height_mm =
            BRACT_BASE_HEIGHT_MM + midrib_mm + self.lift_mm * along.powf(BRACT_LIFT_EXPONENT);
        let position = clamp_to_fruit_size(fruit, skin_point + outward * height_mm);

        let base_color =
            mix_colors(skin.get_color(&direction), BLACK, BRACT_EDGE_DARKENING * across.abs());
        let tip_fraction = (along - self.green_start) / GREEN_TRANSITION_LENGTH;
        let uv = [
            BRACT_LENGTH_TEXELS * along,
            BRACT_TEXELS_PER_RAD * self.azimuth_rad + BRACT_HALF_WIDTH_TEXELS * across,
        ];
        Vertex::new(position, mix_colors(base_color, self.tip_color, tip_fraction), uv)
    }
}

/// Returns the unit vector at `polar_rad` from +x and `azimuth_rad` from +y toward +z.
fn direction_from_spherical(polar_rad: f64, azimuth_rad: f64) -> Vector {
    let radial = polar_rad.sin();
    Vector::new(polar_rad.cos(), radial * azimuth_rad.cos(), radial * azimuth_rad.sin())
}

/// Clamps `point` to the cylinder that has the fruit's nominal length and width.
fn clamp_to_fruit_size(fruit: &Fruit, point: Point) -> Point {
    let axis = fruit.body.axis;
    let offset = point - fruit.body.base();
    let axial_mm = offset.dot(&axis);
    let radial_offset = (offset - axis * axial_mm).cap_magnitude(fruit.shape.width_mm / 2.0);
    fruit.body.base() + axis * axial_mm.clamp(0.0, fruit.shape.length_mm) + radial_offset
}
