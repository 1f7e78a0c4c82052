//! Deferred Gouraud shading of a visibility buffer, with per-pixel shadows and noise texture.

use std::array::from_fn;

use nalgebra::Point3;
use rayon::prelude::*;

use super::illumination::{ReflectedLight, illuminate_vertex};
use super::lighting::Lighting;
use super::mesh::{Material, Mesh, Vertex};
use super::noise_texture::{FIXED_POINT_ONE, NOISE_TEXTURE, NoiseTexture};
use super::rasterizer::{
    Framebuffer, NO_FACE, ROUNDING_BIAS, ScreenPoint, X, Y, Z, fast_max, fast_min,
};
use super::shadow_map::ShadowMap;
use super::view::{MeshInstance, Transform, View, get_mesh_index, get_triangle_index};

const CHANNEL_COUNT: usize = 3;
/// The number of rows in one parallel task.
const BAND_HEIGHT_PX: usize = 90;
/// A face covers several consecutive rows, so lit faces are kept in a direct-mapped cache whose
/// index has this many bits.
const CACHE_INDEX_BITS: u32 = 11;
/// 2³² divided by the golden ratio, for Fibonacci hashing of face IDs.
const HASH_MULTIPLIER: u32 = 0x9E37_79B9;
const MIN_TEXTURE_FACTOR: f32 = 0.1;
/// Subtracting this before rounding to nearest gives the floor.
const FLOOR_OFFSET: f32 = 0.499;

/// The attributes that are interpolated across a face, in three SIMD groups of four values.
type Varyings = [f32; 12];
/// Ambient red, green and blue, and the texture contrast.
const AMBIENT_GROUP: usize = 0;
/// Direct red, green and blue, and the reversed-Z in the shadow map.
const DIRECT_GROUP: usize = 4;
/// The shadow map coordinates x and y, and the texture coordinates u and v.
const COORDINATE_GROUP: usize = 8;
/// The index of the value that follows the colour in a group.
const EXTRA_LANE: usize = 3;

/// A triangle after projection and vertex lighting.
#[derive(Clone, Copy)]
struct LitFace {
    face_id: u32,
    screen_points: [ScreenPoint; 3],
    varyings: [Varyings; 3],
}

impl LitFace {
    const EMPTY: Self =
        Self { face_id: NO_FACE, screen_points: [[0.0; 3]; 3], varyings: [[0.0; 12]; 3] };

    /// Interpolates at a pixel's centre with perspective-correct barycentric weights.
    #[inline(always)]
    fn interpolate_varyings(&self, column: usize, row: usize) -> Varyings {
        let x = column as i32 as f32 + 0.5;
        let y = row as i32 as f32 + 0.5;
        let compute_weight = |vertex: &ScreenPoint, next: &ScreenPoint, last: &ScreenPoint| {
            let area = (next[X] - x) * (last[Y] - y) - (next[Y] - y) * (last[X] - x);
            area.abs() * vertex[Z] + f32::MIN_POSITIVE
        };
        let [a, b, c] = &self.screen_points;
        let weight_a = compute_weight(a, b, c);
        let weight_b = compute_weight(b, c, a);
        let weight_c = compute_weight(c, a, b);
        let scale = (weight_a + weight_b + weight_c).recip();
        let [a, b, c] = &self.varyings;
        from_fn(|index| {
            a[index] * (weight_a * scale)
                + b[index] * (weight_b * scale)
                + c[index] * (weight_c * scale)
        })
    }
}

#[derive(Clone, Copy)]
struct TransformedMesh<'a> {
    mesh: &'a Mesh,
    mesh_to_orchard: Transform,
    mesh_to_view: Transform,
}

pub struct Shader<'a> {
    /// Indexed by the mesh index of a face ID.
    meshes: Vec<Option<TransformedMesh<'a>>>,
    view: &'a View,
    camera_origin: Point3<f32>,
    lighting: &'a Lighting,
    /// `None` without sun.
    shadow_map: Option<ShadowMap>,
}

impl<'a> Shader<'a> {
    /// `instances` must be in order of increasing index.
    pub fn new(instances: &[MeshInstance<'a>], view: &'a View, lighting: &'a Lighting) -> Self {
        let mut meshes = vec![None; instances.last().map_or(0, |last| last.index + 1)];
        for &MeshInstance { index, mesh, pose } in instances {
            meshes[index] = Some(TransformedMesh {
                mesh,
                mesh_to_orchard: Transform::new(&pose),
                mesh_to_view: Transform::new(&(view.orchard_to_view * pose)),
            });
        }
        Self {
            meshes,
            view,
            camera_origin: view.orchard_to_view.inverse() * Point3::origin(),
            lighting,
            shadow_map: lighting.sun_direction.map(|sun| ShadowMap::render(instances, sun)),
        }
    }

    /// Returns the 8-bit RGB image of the faces in `framebuffer`.
    pub fn shade_image(&self, framebuffer: &Framebuffer) -> Vec<u8> {
        let width = framebuffer.width;
        let mut rgb = vec![0; CHANNEL_COUNT * framebuffer.face_ids.len()];
        rgb.par_chunks_mut(CHANNEL_COUNT * width * BAND_HEIGHT_PX)
            .zip(framebuffer.face_ids.par_chunks(width * BAND_HEIGHT_PX))
            .enumerate()
            .for_each(|(band_index, (rgb, face_ids))| {
                self.shade_band(band_index * BAND_HEIGHT_PX, width, face_ids, rgb);
            });
        rgb
    }

    fn shade_band(&self, first_row: usize, width: usize, face_ids: &[u32], rgb: &mut [u8]) {
        let mut cache = vec![LitFace::EMPTY; 1 << CACHE_INDEX_BITS];
        let mut radiance = vec![0.0; CHANNEL_COUNT * width + 1];
        let rows = rgb.chunks_mut(CHANNEL_COUNT * width).zip(face_ids.chunks(width));
        for (row, (rgb, face_ids)) in (first_row..).zip(rows) {
            pulp::Arch::new().dispatch(
                #[inline(always)]
                || {
                    self.shade_row(row, face_ids, &mut cache, &mut radiance);
                    encode_gamma(&radiance, self.lighting.glare, rgb);
                },
            );
        }
    }

    /// Writes the linear RGB of `row` to `radiance`, which has one element of padding at its end.
    #[inline(always)]
    fn shade_row(&self, row: usize, face_ids: &[u32], cache: &mut [LitFace], radiance: &mut [f32]) {
        let texture = &*NOISE_TEXTURE;
        let mut column = 0;
        for span in face_ids.chunk_by(|a, b| a == b) {
            let face_id = span[0];
            let end_column = column + span.len();
            let output = &mut radiance[CHANNEL_COUNT * column..=CHANNEL_COUNT * end_column];
            if face_id == NO_FACE {
                let (pixels, _) = output.as_chunks_mut::<CHANNEL_COUNT>();
                pixels.fill(self.lighting.background_color.into());
            } else {
                let hash = face_id.wrapping_mul(HASH_MULTIPLIER) >> (u32::BITS - CACHE_INDEX_BITS);
                let face = &mut cache[hash as usize];
                if face.face_id != face_id {
                    *face = self.illuminate_face(face_id);
                }
                let first = face.interpolate_varyings(column, row);
                let last = face.interpolate_varyings(end_column - 1, row);
                self.shade_span(&first, &last, texture, output);
            }
            column = end_column;
        }
    }

    /// Shades consecutive pixels of one face, interpolating linearly from `first` to `last`. Each
    /// pixel is stored as four values, and the next pixel overwrites the fourth.
    #[inline(always)]
    fn shade_span(
        &self,
        first: &Varyings,
        last: &Varyings,
        texture: &NoiseTexture,
        output: &mut [f32],
    ) {
        let pixel_count = output.len() / CHANNEL_COUNT;
        let step_fraction = fast_max((pixel_count as i32 - 1) as f32, 1.0).recip();
        let step: Varyings = from_fn(|index| (last[index] - first[index]) * step_fraction);
        let to_fixed_point = |varyings: &Varyings| -> [i64; 4] {
            from_fn(|lane| (varyings[COORDINATE_GROUP + lane] * FIXED_POINT_ONE) as i64)
        };
        let coordinate_step = to_fixed_point(&step);
        let mut coordinates = to_fixed_point(first);
        let mut ambient: [f32; 4] = from_fn(|lane| first[AMBIENT_GROUP + lane]);
        let mut direct: [f32; 4] = from_fn(|lane| first[DIRECT_GROUP + lane]);
        for pixel in 0..pixel_count {
            let [shadow_x, shadow_y, u, v] = coordinates;
            let visibility = match &self.shadow_map {
                Some(map) => map.sample_visibility(shadow_x, shadow_y, direct[EXTRA_LANE]),
                None => 1.0,
            };
            let texture_factor =
                fast_max(1.0 + ambient[EXTRA_LANE] * texture.sample(u, v), MIN_TEXTURE_FACTOR);
            let color: [f32; 4] =
                from_fn(|lane| (ambient[lane] + direct[lane] * visibility) * texture_factor);
            let offset = CHANNEL_COUNT * pixel;
            output[offset..offset + color.len()].copy_from_slice(&color);
            ambient = from_fn(|lane| ambient[lane] + step[AMBIENT_GROUP + lane]);
            direct = from_fn(|lane| direct[lane] + step[DIRECT_GROUP + lane]);
            coordinates = from_fn(|lane| coordinates[lane].wrapping_add(coordinate_step[lane]));
        }
    }

    #[inline(never)]
    fn illuminate_face(&self, face_id: u32) -> LitFace {
        let TransformedMesh { mesh, mesh_to_orchard, mesh_to_view } = self.meshes
            [get_mesh_index(face_id)]
        .as_ref()
        .expect("every face ID in the framebuffer belongs to an instance");
        let triangle = mesh.triangles[get_triangle_index(face_id)];
        let vertices = triangle.map(|index| &mesh.vertices[index as usize]);
        let screen_points = vertices
            .map(|vertex| self.view.project_point(mesh_to_view.transform_point(&vertex.position)));
        let varyings =
            vertices.map(|vertex| self.shade_vertex(vertex, &mesh.material, mesh_to_orchard));
        LitFace { face_id, screen_points, varyings }
    }

    #[inline(always)]
    fn shade_vertex(
        &self,
        vertex: &Vertex,
        material: &Material,
        mesh_to_orchard: &Transform,
    ) -> Varyings {
        let vertex = Vertex {
            position: mesh_to_orchard.transform_point(&vertex.position).into(),
            normal: mesh_to_orchard.rotate_vector(&vertex.normal),
            ..*vertex
        };
        let ReflectedLight { ambient, direct } =
            illuminate_vertex(&vertex, material, &self.camera_origin, self.lighting);
        let [shadow_x, shadow_y, shadow_z] =
            self.shadow_map.as_ref().map_or([0.0; 3], |map| map.project_point(&vertex.position));
        let [u, v] = vertex.uv;
        let groups = [
            [ambient.x, ambient.y, ambient.z, material.texture_contrast],
            [direct.x, direct.y, direct.z, shadow_z],
            [shadow_x, shadow_y, u, v],
        ];
        from_fn(|index| groups.as_flattened()[index])
    }
}

/// Adds `glare` to linear `radiance`, and encodes the sum to 8 bits with a gamma of 2.
#[inline(always)]
fn encode_gamma(radiance: &[f32], glare: f32, rgb: &mut [u8]) {
    for (output, radiance) in rgb.iter_mut().zip(radiance) {
        let level = fast_min(255.0 * fast_max(radiance + glare, 0.0).sqrt(), 255.5);
        *output = (level - FLOOR_OFFSET + ROUNDING_BIAS).to_bits() as u8;
    }
}
