//! Projects meshes into a camera or sun view, and rasterises their meshlets from front to back with
//! frustum, occlusion and back-face culling.

use std::array::from_fn;

use geometry::{Intrinsics, Pose};
use nalgebra::{Isometry3, Matrix3, Point3, Vector3};
use rayon::prelude::*;

use super::mesh::{Aabb, Mesh, Meshlet};
use super::rasterizer::{Band, Framebuffer, ScreenPoint, X, Y, Z, fast_max, fast_min};

const NEAR_PLANE_MM: f32 = 15.0;
/// Back faces nearer than this are not culled: the camera may be inside the mesh, or the near plane
/// may have discarded the front faces.
const MIN_BACK_FACE_CULL_DEPTH_MM: f32 = 100.0;
/// Meshlets are drawn in this many batches, and the hierarchical-Z buffer is rebuilt between them.
const BATCH_COUNT: usize = 6;
const MIN_BATCH_LEN: usize = 100;
/// A face ID holds the triangle index in this many low bits, and the mesh index above them.
const TRIANGLE_INDEX_BITS: u32 = 20;

/// A mesh at a pose in the orchard frame.
#[derive(Clone, Copy)]
pub struct MeshInstance<'a> {
    /// The mesh index in the face IDs of this instance.
    pub index: usize,
    pub mesh: &'a Mesh,
    pub pose: Isometry3<f32>,
}

#[inline(always)]
fn encode_face_id(mesh_index: usize, triangle_index: usize) -> u32 {
    (mesh_index << TRIANGLE_INDEX_BITS | triangle_index) as u32
}

pub fn get_mesh_index(face_id: u32) -> usize {
    (face_id >> TRIANGLE_INDEX_BITS) as usize
}

pub fn get_triangle_index(face_id: u32) -> usize {
    (face_id % (1 << TRIANGLE_INDEX_BITS)) as usize
}

/// A rigid transform in matrix form, which is faster to apply than a quaternion.
#[derive(Clone, Copy)]
pub struct Transform {
    rotation: Matrix3<f32>,
    translation: Vector3<f32>,
}

impl Transform {
    pub fn new(isometry: &Isometry3<f32>) -> Self {
        Self {
            rotation: isometry.rotation.to_rotation_matrix().into_inner(),
            translation: isometry.translation.vector,
        }
    }

    #[inline(always)]
    pub fn rotate_vector(&self, vector: &Vector3<f32>) -> Vector3<f32> {
        let multiply_row = |row: usize| {
            self.rotation[(row, 0)] * vector.x
                + self.rotation[(row, 1)] * vector.y
                + self.rotation[(row, 2)] * vector.z
        };
        Vector3::new(multiply_row(0), multiply_row(1), multiply_row(2))
    }

    #[inline(always)]
    pub fn transform_point(&self, point: &Point3<f32>) -> [f32; 3] {
        let rotated = self.rotate_vector(&point.coords);
        from_fn(|axis| rotated[axis] + self.translation[axis])
    }

    /// Returns the axis-aligned box that encloses the transformed box (Arvo's method).
    #[inline(always)]
    fn transform_aabb(&self, Aabb { min, max }: &Aabb) -> Aabb {
        let centre = Point3::from(from_fn(|axis| (min[axis] + max[axis]) / 2.0));
        let centre = self.transform_point(&centre);
        let project_edge =
            |row: usize, axis: usize| self.rotation[(row, axis)].abs() * (max[axis] - min[axis]);
        let half_extents: [f32; 3] = from_fn(|row| {
            (project_edge(row, 0) + project_edge(row, 1) + project_edge(row, 2)) / 2.0
        });
        Aabb {
            min: Point3::from(from_fn(|axis| centre[axis] - half_extents[axis])),
            max: Point3::from(from_fn(|axis| centre[axis] + half_extents[axis])),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Projection {
    /// The view direction is +z, and reversed-Z is `1 / z`.
    Perspective,
    /// The view direction is −z, and reversed-Z is `z`.
    Orthographic,
}

pub struct View {
    pub orchard_to_view: Isometry3<f32>,
    pub centre_px: [f32; 2],
    /// The focal lengths in pixels, or the pixels per millimetre of an orthographic view.
    pub scale: [f32; 2],
    pub projection: Projection,
}

/// A mesh instance that has passed frustum culling.
struct VisibleMesh<'a> {
    index: usize,
    mesh: &'a Mesh,
    mesh_to_view: Transform,
}

/// A meshlet that has passed frustum culling, with its bounding box in screen space.
struct VisibleMeshlet<'a> {
    parent: &'a VisibleMesh<'a>,
    meshlet: &'a Meshlet,
    min: ScreenPoint,
    max: ScreenPoint,
}

impl View {
    pub fn from_camera(optical_frame: &Pose, intrinsics: &Intrinsics) -> Self {
        Self {
            orchard_to_view: optical_frame.inverse().cast(),
            centre_px: intrinsics.centre_px.map(|coordinate_px| coordinate_px as f32),
            scale: intrinsics.focal_px.map(|focal_px| focal_px as f32),
            projection: Projection::Perspective,
        }
    }

    /// Projects a point in the view frame. In perspective, reversed-Z is zero behind the near plane.
    #[inline(always)]
    pub fn project_point(&self, [x, y, z]: [f32; 3]) -> ScreenPoint {
        let inverse_depth = if z > NEAR_PLANE_MM { z.recip() } else { 0.0 };
        let (perspective_factor, reversed_z) = match self.projection {
            Projection::Perspective => (inverse_depth, inverse_depth),
            Projection::Orthographic => (1.0, z),
        };
        [
            self.centre_px[X] + self.scale[X] * x * perspective_factor,
            self.centre_px[Y] + self.scale[Y] * y * perspective_factor,
            reversed_z,
        ]
    }

    /// Returns the minimum and maximum screen coordinates of `bounds`, which is in the view frame.
    /// Returns `None` if the box cannot be visible in `band`.
    #[inline(always)]
    fn project_aabb(&self, bounds: Aabb, band: &Band) -> Option<(ScreenPoint, ScreenPoint)> {
        let Aabb { min, max } = bounds;
        let min_z = fast_max(min.z, NEAR_PLANE_MM.next_up());
        let min_front = self.project_point([min.x, min.y, min_z]);
        let min_back = self.project_point([min.x, min.y, max.z]);
        let max_front = self.project_point([max.x, max.y, min_z]);
        let max_back = self.project_point([max.x, max.y, max.z]);
        let screen_min = from_fn(|axis| fast_min(min_front[axis], min_back[axis]));
        let screen_max = from_fn(|axis| fast_max(max_front[axis], max_back[axis]));
        let is_visible =
            max.z > NEAR_PLANE_MM && band.is_potentially_visible(screen_min, screen_max);
        is_visible.then_some((screen_min, screen_max))
    }

    /// Rasterises `instances` into `framebuffer`, with one thread per band.
    pub fn draw_meshes(&self, instances: &[MeshInstance], framebuffer: &mut Framebuffer) {
        framebuffer.split_into_bands().into_par_iter().for_each(|mut band| {
            pulp::Arch::new().dispatch(
                #[inline(always)]
                || self.draw_band(instances, &mut band),
            );
        });
    }

    #[inline(always)]
    fn draw_band(&self, instances: &[MeshInstance], band: &mut Band) {
        let meshes = self.cull_meshes(instances, band);
        let meshlets = self.cull_meshlets(&meshes, band);
        let batch_len = meshlets.len().div_ceil(BATCH_COUNT).max(MIN_BATCH_LEN);
        let mut screen_points = Vec::new();
        for (drawn_count, index) in sort_front_to_back(&meshlets).enumerate() {
            if drawn_count > 0 && drawn_count % batch_len == 0 {
                band.update_tile_depths();
            }
            let meshlet = &meshlets[index];
            if band.is_potentially_visible(meshlet.min, meshlet.max) {
                self.draw_meshlet(meshlet, &mut screen_points, band);
            }
        }
    }

    #[inline(always)]
    fn cull_meshes<'a>(&self, instances: &[MeshInstance<'a>], band: &Band) -> Vec<VisibleMesh<'a>> {
        let mut visible_meshes = Vec::new();
        for &MeshInstance { index, mesh, pose } in instances {
            let mesh_to_view = Transform::new(&(self.orchard_to_view * pose));
            if let Some(bounds) = &mesh.bounds
                && self.project_aabb(mesh_to_view.transform_aabb(bounds), band).is_some()
            {
                visible_meshes.push(VisibleMesh { index, mesh, mesh_to_view });
            }
        }
        visible_meshes
    }

    #[inline(always)]
    fn cull_meshlets<'a>(&self, meshes: &'a [VisibleMesh], band: &Band) -> Vec<VisibleMeshlet<'a>> {
        let mut visible_meshlets = Vec::new();
        for parent in meshes {
            for meshlet in &parent.mesh.meshlets {
                let bounds = parent.mesh_to_view.transform_aabb(&meshlet.bounds);
                if let Some((min, max)) = self.project_aabb(bounds, band) {
                    visible_meshlets.push(VisibleMeshlet { parent, meshlet, min, max });
                }
            }
        }
        visible_meshlets
    }

    /// `screen_points` is a scratch buffer that is reused between calls.
    #[inline(always)]
    fn draw_meshlet(
        &self,
        visible: &VisibleMeshlet,
        screen_points: &mut Vec<ScreenPoint>,
        band: &mut Band,
    ) {
        let VisibleMesh { index: mesh_index, mesh, mesh_to_view } = visible.parent;
        let Meshlet { vertex_range, triangle_range, .. } = visible.meshlet;
        let positions = mesh.positions[vertex_range.clone()].iter();
        screen_points.clear();
        screen_points
            .extend(positions.map(|point| self.project_point(mesh_to_view.transform_point(point))));
        let back_face_sign = self.get_back_face_sign(visible);
        for triangle_index in triangle_range.clone() {
            let triangle = &mesh.triangles[triangle_index];
            let get_point =
                |corner: usize| &screen_points[triangle[corner] as usize - vertex_range.start];
            let a = get_point(0);
            let b = get_point(1);
            let c = get_point(2);
            let signed_area = (b[X] - a[X]) * (c[Y] - a[Y]) - (b[Y] - a[Y]) * (c[X] - a[X]);
            if signed_area * back_face_sign <= 0.0 {
                band.draw_triangle(encode_face_id(*mesh_index, triangle_index), [a, b, c]);
            }
        }
    }

    /// Returns the sign of a back face's area in screen space, or zero if no face may be culled.
    #[inline(always)]
    fn get_back_face_sign(&self, visible: &VisibleMeshlet) -> f32 {
        if !visible.meshlet.culls_back_faces {
            return 0.0;
        }
        match self.projection {
            Projection::Orthographic => -1.0,
            Projection::Perspective if visible.max[Z] < MIN_BACK_FACE_CULL_DEPTH_MM.recip() => 1.0,
            Projection::Perspective => 0.0,
        }
    }
}

/// Yields the indices of `meshlets` by decreasing maximum reversed-Z, and by index for equal values.
#[inline(always)]
fn sort_front_to_back(meshlets: &[VisibleMeshlet]) -> impl Iterator<Item = usize> {
    // Positive floats order like their bits, so each key packs the inverted bits above the index.
    let mut keys: Vec<u64> = meshlets
        .iter()
        .zip(0..)
        .map(|(meshlet, index)| u64::from(!meshlet.max[Z].to_bits()) << u32::BITS | index)
        .collect();
    keys.sort_unstable();
    keys.into_iter().map(|key| key as u32 as usize)
}
