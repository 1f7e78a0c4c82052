//! Meshes of the manufactured objects: arm links, the cup, the calibration target and obstacles.

use geometry::{Cup, Mount, Point, Pose, Vector, look_along};

use crate::fixtures::TargetBoard;
use crate::orchard::{Capsule, Obstacle};
use crate::reference::LINK_RADIUS_MM;
use crate::render::mesh::{Color, GridTopology, Material, Mesh, ProfilePoint, Vertex};
use crate::scenario::ObstacleKind;

const LINK_MATERIAL: Material = Material { specular: 0.2, texture_contrast: 0.08 };
const LINK_COLOR: Color = [0.5, 0.51, 0.53];

const CUP_MATERIAL: Material = Material { specular: 0.25, texture_contrast: 0.08 };
const CUP_COLOR: Color = [0.1, 0.105, 0.115];
const CUP_SIDE_COUNT: usize = 64;
const CUP_WALL_SEGMENT_COUNT: i32 = 10;
/// The axial length of the rim's chamfers.
const RIM_CHAMFER_MM: f64 = 3.0;

const PAPER_MATERIAL: Material = Material { specular: 0.0, texture_contrast: 0.02 };
const PAPER_COLOR: Color = [0.8; 3];
const INK_COLOR: Color = [0.03; 3];
/// The paper is this far behind the dots: about the minimum offset that avoids z-fighting.
const PAPER_OFFSET_MM: f64 = 0.08;
const PAPER_SUBDIVISION_COUNT: usize = 12;
const DOT_SIDE_COUNT: usize = 32;

const GLOSSY_MATERIAL: Material = Material { specular: 0.4, texture_contrast: 0.05 };
const MATTE_MATERIAL: Material = Material { specular: 0.03, texture_contrast: 0.4 };

/// Builds an arm link that extends `length_mm` along +x from the origin.
pub fn build_link_mesh(length_mm: f64) -> Mesh {
    let mut mesh = Mesh::new(LINK_MATERIAL);
    let ends = [Point::origin(), Point::new(length_mm, 0.0, 0.0)];
    mesh.add_capsule(&Capsule { ends, radius_mm: LINK_RADIUS_MM }, LINK_COLOR);
    mesh
}

/// Builds the cup in the tool frame. Its rear face is included only for a fixed camera.
pub fn build_cup_mesh(cup: &Cup, mount: Mount) -> Mesh {
    let inner_radius_mm = cup.inner_diameter_mm / 2.0;
    let outer_radius_mm = cup.outer_diameter_mm / 2.0;
    let outer_wall = (1..=CUP_WALL_SEGMENT_COUNT).rev().map(|segment| ProfilePoint {
        axial_mm: -cup.length_mm * f64::from(segment) / f64::from(CUP_WALL_SEGMENT_COUNT),
        radius_mm: outer_radius_mm,
    });
    let rim_and_inner_wall = [
        ProfilePoint { axial_mm: -RIM_CHAMFER_MM, radius_mm: outer_radius_mm },
        ProfilePoint { axial_mm: 0.0, radius_mm: cup.mean_radius_mm() },
        ProfilePoint { axial_mm: -RIM_CHAMFER_MM, radius_mm: inner_radius_mm },
        ProfilePoint { axial_mm: -cup.depth_mm, radius_mm: inner_radius_mm },
    ];
    let profile: Vec<_> = outer_wall.chain(rim_and_inner_wall).collect();
    let mut mesh = Mesh::new(CUP_MATERIAL);
    mesh.add_surface_of_revolution(&Pose::identity(), &profile, CUP_SIDE_COUNT, CUP_COLOR);
    if mount == Mount::Fixed {
        let rear_face = [0.0, outer_radius_mm]
            .map(|radius_mm| ProfilePoint { axial_mm: -cup.length_mm, radius_mm });
        mesh.add_surface_of_revolution(&Pose::identity(), &rear_face, CUP_SIDE_COUNT, CUP_COLOR);
    }
    mesh
}

/// Builds a calibration target in its own frame.
pub fn build_target_mesh(board: &TargetBoard) -> Mesh {
    let mut mesh = Mesh::new(PAPER_MATERIAL);
    let [width_mm, height_mm] = board.size_mm;
    let to_centred_fraction = |index: usize| index as f64 / PAPER_SUBDIVISION_COUNT as f64 - 0.5;
    let grid_size = PAPER_SUBDIVISION_COUNT + 1;
    mesh.add_grid(grid_size, grid_size, GridTopology::Open, |row, column| {
        let x_mm = to_centred_fraction(column) * width_mm;
        let y_mm = to_centred_fraction(row) * height_mm;
        Vertex::new(Point::new(x_mm, y_mm, PAPER_OFFSET_MM), PAPER_COLOR, [x_mm, y_mm])
    });
    for (centre, radii_mm) in &board.dots {
        let annulus = radii_mm.map(|radius_mm| ProfilePoint { axial_mm: 0.0, radius_mm });
        let pose = look_along(*centre, &Vector::z());
        mesh.add_surface_of_revolution(&pose, &annulus, DOT_SIDE_COUNT, INK_COLOR);
    }
    mesh
}

pub fn build_obstacle_mesh(obstacle: &Obstacle) -> Mesh {
    let mut mesh = Mesh::new(match obstacle.kind {
        ObstacleKind::Ball | ObstacleKind::Wire => GLOSSY_MATERIAL,
        ObstacleKind::Glove | ObstacleKind::Post => MATTE_MATERIAL,
    });
    mesh.is_wire = obstacle.kind == ObstacleKind::Wire;
    for capsule in &obstacle.capsules {
        mesh.add_capsule(capsule, obstacle.color);
    }
    mesh
}
