//! The sun's orthographic shadow map, sampled with 2×2 percentage-closer filtering.

use nalgebra::{Isometry3, Point3, Translation3, Vector3};

use super::noise_texture::{FRACTION_BITS, interpolate_bilinear};
use super::rasterizer::{Framebuffer, ScreenPoint, to_bit_mask};
use super::view::{MeshInstance, Projection, Transform, View};

/// The width and the height in texels.
const MAP_SIZE: usize = 640;
const TEXEL_SIZE_MM: f32 = 2.2;
/// The map is centred on the fruit. Points outside the map are not shadowed.
const MAP_CENTRE: Point3<f32> = Point3::new(650.0, 0.0, 450.0);
/// The depth bias, which prevents self-shadowing.
const DEPTH_BIAS_MM: f32 = 4.0;
/// Keeps every reversed-Z value positive.
const DEPTH_OFFSET_MM: f32 = 10_000.0;
/// The exclusive upper bound of a fixed-point sample coordinate: 1.5 texels inside the map's edge.
const COORDINATE_LIMIT: u64 = (2 * MAP_SIZE as u64 - 3) << (FRACTION_BITS - 1);

pub struct ShadowMap {
    view: View,
    orchard_to_sun: Transform,
    framebuffer: Framebuffer,
}

impl ShadowMap {
    pub fn render(instances: &[MeshInstance], sun_direction: Vector3<f32>) -> Self {
        let sun_pose =
            Isometry3::face_towards(&MAP_CENTRE, &(MAP_CENTRE + sun_direction), &Vector3::z());
        let view = View {
            orchard_to_view: Translation3::new(0.0, 0.0, DEPTH_OFFSET_MM) * sun_pose.inverse(),
            centre_px: [MAP_SIZE as f32 / 2.0; 2],
            scale: [TEXEL_SIZE_MM.recip(); 2],
            projection: Projection::Orthographic,
        };
        let mut framebuffer = Framebuffer::depth_only(MAP_SIZE, MAP_SIZE);
        view.draw_meshes(instances, &mut framebuffer);
        Self { orchard_to_sun: Transform::new(&view.orchard_to_view), view, framebuffer }
    }

    /// Returns the coordinates of `point` relative to the texel centres, and its biased reversed-Z.
    pub fn project_point(&self, point: &Point3<f32>) -> ScreenPoint {
        let [x, y, z] = self.view.project_point(self.orchard_to_sun.transform_point(point));
        [x - 0.5, y - 0.5, z + DEPTH_BIAS_MM]
    }

    /// Returns the unshadowed fraction of sunlight at the fixed-point coordinates `x` and `y`.
    #[inline(always)]
    pub fn sample_visibility(&self, x: i64, y: i64, reversed_z: f32) -> f32 {
        // The casts map negative coordinates above the limit.
        if (x as u64 >= COORDINATE_LIMIT) | (y as u64 >= COORDINATE_LIMIT) {
            return 1.0;
        }
        let index = (y >> FRACTION_BITS) as usize * MAP_SIZE + (x >> FRACTION_BITS) as usize;
        let texels = &self.framebuffer.reversed_z[index..][..MAP_SIZE + 2];
        let test_texel = |offset: usize| {
            f32::from_bits(to_bit_mask(texels[offset] < reversed_z) & 1.0_f32.to_bits())
        };
        let visibilities =
            [test_texel(0), test_texel(1), test_texel(MAP_SIZE), test_texel(MAP_SIZE + 1)];
        interpolate_bilinear(visibilities, x, y)
    }
}
