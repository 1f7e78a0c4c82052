//! The per-vertex reflection model: Blinn-Phong direct light, and hemispherical ambient light.

use nalgebra::{Point3, Vector3};

use super::lighting::Lighting;
use super::mesh::{Material, Vertex};

/// The lamp has its nominal irradiance at this distance, and falls off with the inverse square.
const LAMP_REFERENCE_DISTANCE_MM: f32 = 300.0;
const MAX_LAMP_GAIN: f32 = 2.0;
const SPECULAR_EXPONENT: i32 = 32;
/// The fraction of direct light that passes through a rib or a bract that is lit from behind.
const TRANSLUCENCY: f32 = 0.15;

// Ambient light is a linear function of the normal: strongest from above and from the aisle.
const AMBIENT_BASE: f32 = 0.72;
const AMBIENT_GRADIENT: Vector3<f32> = Vector3::new(-0.12, 0.1, 0.3);
// Ambient occlusion inside the canopy is a parabola in x.
const CANOPY_CENTRE_X_MM: f32 = 1050.0;
const CANOPY_HALF_DEPTH_MM: f32 = 400.0;
const MAX_CANOPY_OCCLUSION: f32 = 0.55;
// A Fresnel term approximates the sky's reflection at grazing angles.
const FRESNEL_GAIN: f32 = 0.25;
const FRESNEL_EXPONENT: i32 = 3;

/// The light that a vertex reflects toward the camera, in linear RGB.
pub struct ReflectedLight {
    pub ambient: Vector3<f32>,
    /// From the sun or the lamp, before shadowing.
    pub direct: Vector3<f32>,
}

/// Lights `vertex`, which is in the orchard frame. Surfaces are two-sided.
#[inline(always)]
pub fn illuminate_vertex(
    vertex: &Vertex,
    material: &Material,
    camera_origin: &Point3<f32>,
    lighting: &Lighting,
) -> ReflectedLight {
    let distance_mm = (camera_origin - vertex.position).norm();
    let to_camera = (camera_origin - vertex.position) / distance_mm;
    let normal = vertex.normal * vertex.normal.dot(&to_camera).signum();

    let (to_light, gain) = match lighting.sun_direction {
        Some(sun_direction) => (sun_direction, 1.0),
        None => (to_camera, (LAMP_REFERENCE_DISTANCE_MM / distance_mm).powi(2).min(MAX_LAMP_GAIN)),
    };
    let incidence_cosine = normal.dot(&to_light);
    let diffuse = incidence_cosine.max(-TRANSLUCENCY * incidence_cosine);
    let half_vector = (to_light + to_camera).normalize();
    let specular = material.specular * normal.dot(&half_vector).max(0.0).powi(SPECULAR_EXPONENT);
    let direct = (vertex.color * diffuse).add_scalar(specular) * gain;

    let canopy_offset = (vertex.position.x - CANOPY_CENTRE_X_MM) / CANOPY_HALF_DEPTH_MM;
    let occlusion = MAX_CANOPY_OCCLUSION * (1.0 - canopy_offset.powi(2)).max(0.0);
    let sky_exposure = AMBIENT_BASE
        + AMBIENT_GRADIENT.z * normal.z
        + AMBIENT_GRADIENT.x * normal.x
        + AMBIENT_GRADIENT.y * normal.y;
    let fresnel =
        FRESNEL_GAIN * material.specular * (1.0 - normal.dot(&to_camera)).powi(FRESNEL_EXPONENT);
    let ambient = (vertex.color * (sky_exposure * (1.0 - occlusion))).add_scalar(fresnel);

    ReflectedLight {
        ambient: ambient.component_mul(&lighting.ambient_color),
        direct: direct.component_mul(&lighting.direct_color),
    }
}
