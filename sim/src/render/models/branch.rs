//! The mesh of a branch: three scalloped ribs, with an areole and two spines in each notch.

use std::f64::consts::PI;
use std::ops::Range;

use geometry::Vector;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use super::BLACK;
use crate::orchard::{Branch, RIB_COUNT};
use crate::render::mesh::{Color, GridTopology, Material, Mesh, Vertex, mix_colors};
use crate::render::noise_texture::TEXTURE_SIZE;

const MATERIAL: Material = Material { specular: 0.12, texture_contrast: 0.3 };
const DARK_GREEN: Color = [0.05, 0.15, 0.035];
const LIGHT_GREEN: Color = [0.15, 0.27, 0.04];
const WAXY_GREEN: Color = [0.16, 0.27, 0.16];
const SUNBURN_COLOR: Color = [0.4, 0.4, 0.06];
const SUNBURN_FRACTION_RANGE: Range<f64> = 0.15..0.7;
const AREOLE_COLOR: Color = [0.13, 0.09, 0.04];
const SPINE_COLOR: Color = [0.2, 0.14, 0.07];
/// Approximates ambient occlusion in the groove between two ribs.
const GROOVE_DARKENING: f64 = 0.45;

const SCALLOP_PERIOD_MM: f64 = 42.0;
/// The depth of a notch, as a fraction of the rib's length.
const NOTCH_DEPTH: f64 = 0.14;
/// The mesh is open at its top, so back faces may be visible within this distance of the top.
const OPEN_END_LENGTH_MM: f64 = 100.0;

// Levels of detail: the rows per scallop, by the x coordinate of the branch's anchor.
const HIGH_DETAIL_MAX_X_MM: f64 = 800.0;
const MEDIUM_DETAIL_MAX_X_MM: f64 = 1500.0;
const HIGH_DETAIL_ROW_COUNT: usize = 6;
const MEDIUM_DETAIL_ROW_COUNT: usize = 3;
const LOW_DETAIL_ROW_COUNT: usize = 1;

// A spine's direction has a radial component of 1, and is multiplied by `SPINE_SCALE_MM`.
const SPINE_VERTICAL_SLOPES: [f64; 2] = [-0.8, 0.6];
const SPINE_LATERAL_SLOPE_RANGE: Range<f64> = -0.8..0.8;
const SPINE_SCALE_MM: f64 = 3.0;
const SPINE_BASE_WIDTH_MM: f64 = 1.4;

const TEXELS_PER_COLUMN: f64 = 14.0;
const VERTICAL_TEXELS_PER_MM: f64 = 0.25;

#[derive(Clone, Copy)]
enum RibRegion {
    Groove,
    Flank,
    Edge,
}

/// A vertex of a rib's cross-section. The coordinates are fractions of the rib's length.
struct SectionPoint {
    region: RibRegion,
    radial: f64,
    lateral: f64,
}

/// From one groove over the edge to the other groove. Adjacent ribs intersect in the grooves.
const CROSS_SECTION: [SectionPoint; 5] = [
    SectionPoint { region: RibRegion::Groove, radial: 0.14, lateral: -0.244 },
    SectionPoint { region: RibRegion::Flank, radial: 0.8, lateral: -0.09 },
    SectionPoint { region: RibRegion::Edge, radial: 1.0, lateral: 0.0 },
    SectionPoint { region: RibRegion::Flank, radial: 0.8, lateral: 0.09 },
    SectionPoint { region: RibRegion::Groove, radial: 0.14, lateral: 0.244 },
];

pub fn build_branch_mesh(branch: &Branch) -> Mesh {
    let rng = &mut ChaCha8Rng::seed_from_u64(branch.appearance_seed);
    let builder = RibBuilder::new(branch, rng);
    let mut mesh = Mesh::new(MATERIAL);
    for rib_index in 0..RIB_COUNT {
        let radial = branch.get_rib_direction(rib_index);
        let rib = Rib {
            radial,
            lateral: Vector::z().cross(&radial),
            row_phase: rng.random_range(0..builder.rows_per_scallop),
            texture_offset: rng.random_range(0.0..TEXTURE_SIZE as f64),
        };
        builder.add_surface(&mut mesh, &rib);
        if builder.rows_per_scallop == HIGH_DETAIL_ROW_COUNT {
            builder.add_spines(&mut mesh, &rib, rng);
        }
    }
    mesh
}

struct Rib {
    /// The unit vector from the branch's axis to the rib's edge.
    radial: Vector,
    lateral: Vector,
    /// Shifts the notches along the rib, in rows.
    row_phase: usize,
    texture_offset: f64,
}

/// The colours and the tessellation that the ribs of one branch share.
struct RibBuilder<'a> {
    branch: &'a Branch,
    flank_color: Color,
    edge_color: Color,
    rows_per_scallop: usize,
    row_count: usize,
}

impl<'a> RibBuilder<'a> {
    fn new(branch: &'a Branch, rng: &mut impl Rng) -> Self {
        let base_color = mix_colors(DARK_GREEN, LIGHT_GREEN, rng.random());
        let flank_color = mix_colors(base_color, WAXY_GREEN, rng.random::<f64>().powi(2));
        let edge_color =
            mix_colors(flank_color, SUNBURN_COLOR, rng.random_range(SUNBURN_FRACTION_RANGE));
        let rows_per_scallop = match branch.anchor.x {
            ..HIGH_DETAIL_MAX_X_MM => HIGH_DETAIL_ROW_COUNT,
            ..MEDIUM_DETAIL_MAX_X_MM => MEDIUM_DETAIL_ROW_COUNT,
            _ => LOW_DETAIL_ROW_COUNT,
        };
        let scallop_count = ((branch.top_z_mm - branch.bottom_z_mm) / SCALLOP_PERIOD_MM) as usize;
        let row_count = scallop_count * rows_per_scallop + 1;
        Self { branch, flank_color, edge_color, rows_per_scallop, row_count }
    }

    fn get_row_z_mm(&self, row: usize) -> f64 {
        self.branch.bottom_z_mm + row as f64 * SCALLOP_PERIOD_MM / self.rows_per_scallop as f64
    }

    /// Returns the index of `row` within its scallop. A notch has index 0.
    fn get_scallop_row(&self, rib: &Rib, row: usize) -> usize {
        (row + rib.row_phase) % self.rows_per_scallop
    }

    fn add_surface(&self, mesh: &mut Mesh, rib: &Rib) {
        let first_meshlet_index = mesh.meshlets.len();
        mesh.add_grid(self.row_count, CROSS_SECTION.len(), GridTopology::Open, |row, column| {
            self.build_vertex(rib, row, column)
        });
        let max_closed_z_mm = self.get_row_z_mm(self.row_count - 1) - OPEN_END_LENGTH_MM;
        for meshlet in &mut mesh.meshlets[first_meshlet_index..] {
            meshlet.culls_back_faces = f64::from(meshlet.bounds.max.z) < max_closed_z_mm;
        }
    }

    fn build_vertex(&self, rib: &Rib, row: usize, column: usize) -> Vertex {
        let SectionPoint { region, radial, lateral } = CROSS_SECTION[column];
        let z_mm = self.get_row_z_mm(row);
        let scallop_row = self.get_scallop_row(rib, row);
        let notch_fraction = 1.0 - (PI * scallop_row as f64 / self.rows_per_scallop as f64).sin();
        let offset = rib.radial * radial * (1.0 - NOTCH_DEPTH * notch_fraction * radial)
            + rib.lateral * lateral;
        let position =
            self.branch.get_axis_point(z_mm) + offset * self.branch.get_rib_length_mm(z_mm);
        let has_areole = scallop_row == 0 && self.rows_per_scallop > LOW_DETAIL_ROW_COUNT;
        let color = match region {
            RibRegion::Edge if has_areole => AREOLE_COLOR,
            RibRegion::Edge => self.edge_color,
            RibRegion::Flank => self.flank_color,
            RibRegion::Groove => mix_colors(self.flank_color, BLACK, GROOVE_DARKENING),
        };
        let uv =
            [rib.texture_offset + TEXELS_PER_COLUMN * column as f64, VERTICAL_TEXELS_PER_MM * z_mm];
        Vertex::new(position, color, uv)
    }

    fn add_spines(&self, mesh: &mut Mesh, rib: &Rib, rng: &mut impl Rng) {
        for row in (0..self.row_count).filter(|row| self.get_scallop_row(rib, *row) == 0) {
            let z_mm = self.get_row_z_mm(row);
            let base = self.branch.get_axis_point(z_mm)
                + rib.radial * self.branch.get_rib_length_mm(z_mm) * (1.0 - NOTCH_DEPTH);
            for vertical_slope in SPINE_VERTICAL_SLOPES {
                let direction = rib.radial
                    + Vector::z() * vertical_slope
                    + rib.lateral * rng.random_range(SPINE_LATERAL_SLOPE_RANGE);
                let tip = base + direction * SPINE_SCALE_MM;
                // A 2×2 grid whose second row collapses to the tip.
                mesh.add_grid(2, 2, GridTopology::Open, |row, column| {
                    let base_offset = Vector::z() * (column as f64 - 0.5) * SPINE_BASE_WIDTH_MM;
                    let position = if row == 0 { base + base_offset } else { tip };
                    Vertex::new(position, SPINE_COLOR, [0.0; 2])
                });
            }
        }
    }
}
