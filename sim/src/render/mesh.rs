//! Indexed triangle meshes, partitioned into meshlets for culling.

use std::f64::consts::{FRAC_PI_2, TAU};
use std::ops::Range;

use geometry::{Point, Pose, Vector, look_along};
use nalgebra::{Point3, Vector3};

use crate::orchard::Capsule;

/// A meshlet accepts another strip of triangles while it has fewer triangles than this, and the
/// strip starts within [`MAX_MESHLET_EXTENT_MM`] of its minimum corner.
const MAX_MESHLET_TRIANGLE_COUNT: usize = 32;
const MAX_MESHLET_EXTENT_MM: f32 = 100.0;
const MIN_NORMAL_LENGTH: f32 = 1e-9;

const HEMISPHERE_RING_COUNT: i32 = 8;
/// The rasteriser discards triangles that cross the near plane, so long cylinders are subdivided.
const MAX_CYLINDER_SEGMENT_MM: f64 = 80.0;
// A capsule has one side per millimetre of radius, within these bounds.
const MIN_CAPSULE_SIDE_COUNT: usize = 6;
const MAX_CAPSULE_SIDE_COUNT: usize = 32;

/// An albedo in linear RGB.
pub type Color = [f32; 3];

/// Interpolates linearly from `from` to `to`. `fraction` is clamped to the range from 0 to 1.
pub fn mix_colors(from: Color, to: Color, fraction: f64) -> Color {
    let fraction = fraction.clamp(0.0, 1.0) as f32;
    std::array::from_fn(|channel| from[channel] + (to[channel] - from[channel]) * fraction)
}

#[derive(Clone, Copy, Debug)]
pub struct Material {
    /// The intensity of specular reflection.
    pub specular: f32,
    /// The amplitude with which the noise texture modulates the colour.
    pub texture_contrast: f32,
}

#[derive(Clone, Copy, Debug)]
pub struct Vertex {
    pub position: Point3<f32>,
    pub normal: Vector3<f32>,
    pub color: Vector3<f32>,
    /// The coordinates in the noise texture, in texels.
    pub uv: [f32; 2],
}

impl Vertex {
    /// The normal is zero until [`Mesh::add_grid`] computes it.
    pub fn new(position: Point, color: Color, uv: [f64; 2]) -> Self {
        Self {
            position: position.cast(),
            normal: Vector3::zeros(),
            color: color.into(),
            uv: uv.map(|coordinate| coordinate as f32),
        }
    }
}

/// An axis-aligned bounding box.
#[derive(Clone, Copy)]
pub struct Aabb {
    pub min: Point3<f32>,
    pub max: Point3<f32>,
}

impl Aabb {
    fn include_point(&mut self, point: &Point3<f32>) {
        self.min = self.min.inf(point);
        self.max = self.max.sup(point);
    }
}

/// A small group of adjacent triangles that is culled as a unit.
pub struct Meshlet {
    pub vertex_range: Range<usize>,
    pub triangle_range: Range<usize>,
    pub bounds: Aabb,
    /// The triangles face out of a closed surface, so their back faces are never visible.
    pub culls_back_faces: bool,
}

/// Whether the last column of a vertex grid connects to the first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GridTopology {
    Open,
    Cylindrical,
}

/// A point of the profile of a surface of revolution.
#[derive(Clone, Copy)]
pub struct ProfilePoint {
    pub axial_mm: f64,
    pub radius_mm: f64,
}

pub struct Mesh {
    pub material: Material,
    /// Whether this is a thin untextured wire, which has no stereo depth if it is parallel to the baseline.
    pub is_wire: bool,
    pub vertices: Vec<Vertex>,
    /// A packed copy of the vertex positions, for the memory-bound rasterisation pass.
    pub positions: Vec<Point3<f32>>,
    pub triangles: Vec<[u32; 3]>,
    pub meshlets: Vec<Meshlet>,
    /// `None` if the mesh is empty.
    pub bounds: Option<Aabb>,
}

impl Mesh {
    pub fn new(material: Material) -> Self {
        Self {
            material,
            is_wire: false,
            vertices: Vec::new(),
            positions: Vec::new(),
            triangles: Vec::new(),
            meshlets: Vec::new(),
            bounds: None,
        }
    }

    /// Adds a triangulated grid with area-weighted smooth normals. `build_vertex` receives each row
    /// and column index in row-major order.
    pub fn add_grid(
        &mut self,
        row_count: usize,
        column_count: usize,
        topology: GridTopology,
        mut build_vertex: impl FnMut(usize, usize) -> Vertex,
    ) {
        let first_index = self.vertices.len();
        for row in 0..row_count {
            for column in 0..column_count {
                let vertex = build_vertex(row, column);
                self.positions.push(vertex.position);
                self.vertices.push(vertex);
            }
        }
        let get_index = |row: usize, column: usize| {
            (first_index + row * column_count + column % column_count) as u32
        };
        let column_end = column_count + usize::from(topology == GridTopology::Cylindrical);
        for row in 1..row_count {
            for column in 1..column_end {
                let top_left = get_index(row - 1, column - 1);
                let bottom_right = get_index(row, column);
                self.add_triangle([top_left, get_index(row - 1, column), bottom_right]);
                self.add_triangle([top_left, bottom_right, get_index(row, column - 1)]);
            }
            let strip_start = first_index + (row - 1) * column_count;
            self.add_strip_to_meshlet(strip_start..strip_start + 2 * column_count);
        }
        for vertex in &mut self.vertices[first_index..] {
            vertex.normal = vertex.normal.try_normalize(MIN_NORMAL_LENGTH).unwrap_or(Vector3::z());
        }
    }

    /// Appends `triangle`, and adds its area-weighted normal to each of its vertices.
    fn add_triangle(&mut self, triangle: [u32; 3]) {
        let [a, b, c] = triangle.map(|index| self.positions[index as usize]);
        let normal = (b - a).cross(&(c - a));
        for index in triangle {
            self.vertices[index as usize].normal += normal;
        }
        self.triangles.push(triangle);
    }

    /// Assigns the triangles that are in no meshlet yet, whose vertices are in `vertex_range`, to
    /// the last meshlet or to a new one.
    fn add_strip_to_meshlet(&mut self, vertex_range: Range<usize>) {
        let start = self.positions[vertex_range.start];
        let initial_bounds = Aabb { min: start, max: start };
        let can_extend_last = self.meshlets.last().is_some_and(|meshlet| {
            !meshlet.culls_back_faces
                && meshlet.triangle_range.len() < MAX_MESHLET_TRIANGLE_COUNT
                && (start - meshlet.bounds.min).norm() < MAX_MESHLET_EXTENT_MM
        });
        if !can_extend_last {
            let first_triangle = self.meshlets.last().map_or(0, |last| last.triangle_range.end);
            self.meshlets.push(Meshlet {
                vertex_range: vertex_range.clone(),
                triangle_range: first_triangle..first_triangle,
                bounds: initial_bounds,
                culls_back_faces: false,
            });
        }
        let meshlet = self.meshlets.last_mut().expect("a meshlet was extended or added above");
        meshlet.vertex_range.end = vertex_range.end;
        meshlet.triangle_range.end = self.triangles.len();
        for position in &self.positions[vertex_range] {
            meshlet.bounds.include_point(position);
            self.bounds.get_or_insert(initial_bounds).include_point(position);
        }
    }

    /// Enables back-face culling for the existing triangles, which must form a closed surface about
    /// `centre`. Reverses their winding if the surface's signed volume is negative.
    pub fn mark_as_closed(&mut self, centre: Point) {
        let compute_signed_volume = |triangle: &[u32; 3]| {
            let [a, b, c] = triangle.map(|index| self.positions[index as usize] - centre.cast());
            a.cross(&b).dot(&c)
        };
        if self.triangles.iter().map(compute_signed_volume).sum::<f32>() < 0.0 {
            for triangle in &mut self.triangles {
                triangle.swap(1, 2);
            }
        }
        for meshlet in &mut self.meshlets {
            meshlet.culls_back_faces = true;
        }
    }

    /// Adds the surface that `profile` sweeps about the x axis of `pose`.
    pub fn add_surface_of_revolution(
        &mut self,
        pose: &Pose,
        profile: &[ProfilePoint],
        side_count: usize,
        color: Color,
    ) {
        self.add_grid(profile.len(), side_count, GridTopology::Cylindrical, |row, column| {
            let ProfilePoint { axial_mm, radius_mm } = profile[row];
            let (sin, cos) = (TAU * column as f64 / side_count as f64).sin_cos();
            let point = Point::new(axial_mm, radius_mm * cos, radius_mm * sin);
            // An oblique planar projection, which has no seam.
            let uv = [point.x + point.y / 2.0, point.z + point.y];
            Vertex::new(pose * point, color, uv)
        });
    }

    pub fn add_capsule(&mut self, capsule: &Capsule, color: Color) {
        let Capsule { ends: [start, end], radius_mm } = *capsule;
        let length_mm = (end - start).norm();
        let segment_count = (length_mm / MAX_CYLINDER_SEGMENT_MM).ceil() as i32;
        let get_hemisphere_point = |ring: i32| {
            let latitude_rad = FRAC_PI_2 * f64::from(ring) / f64::from(HEMISPHERE_RING_COUNT);
            let (sin, cos) = latitude_rad.sin_cos();
            ProfilePoint { axial_mm: sin * radius_mm, radius_mm: cos * radius_mm }
        };
        let start_cap = (-HEMISPHERE_RING_COUNT..=0).map(get_hemisphere_point);
        let cylinder = (1..=segment_count).map(|segment| ProfilePoint {
            axial_mm: length_mm * f64::from(segment) / f64::from(segment_count),
            radius_mm,
        });
        let end_cap = (1..=HEMISPHERE_RING_COUNT)
            .map(get_hemisphere_point)
            .map(|point| ProfilePoint { axial_mm: length_mm + point.axial_mm, ..point });
        let profile: Vec<_> = start_cap.chain(cylinder).chain(end_cap).collect();

        let direction = (end - start).try_normalize(0.0).unwrap_or(Vector::z());
        let side_count = (radius_mm as usize).clamp(MIN_CAPSULE_SIDE_COUNT, MAX_CAPSULE_SIDE_COUNT);
        self.add_surface_of_revolution(&look_along(start, &direction), &profile, side_count, color);
    }
}
