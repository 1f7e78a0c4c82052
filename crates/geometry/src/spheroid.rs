//! The spheroid that models a fruit's body.

use std::f64::consts::PI;

use crate::{Point, Vector, look_along};

/// An ellipsoid of revolution.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spheroid {
    /// The centre, in the base frame.
    pub centre: Point,
    /// The axis of revolution: a unit vector from the stalk to the tip.
    pub axis: Vector,
    /// The semi-axis along `axis`.
    pub half_length_mm: f64,
    /// The equatorial radius.
    pub radius_mm: f64,
}

impl Spheroid {
    /// The support function: the maximum extent from the centre along the unit vector `direction`.
    pub fn compute_extent_along(&self, direction: &Vector) -> f64 {
        let cos_squared = self.axis.dot(direction).powi(2);
        (self.half_length_mm.powi(2) * cos_squared + self.radius_mm.powi(2) * (1.0 - cos_squared))
            .sqrt()
    }

    /// The first-order distance from the surface to `point`, negative inside. Exact on the principal
    /// axes, and accurate near the surface.
    pub fn signed_distance(&self, point: &Point) -> f64 {
        let offset = point - self.centre;
        let axial_term = offset.dot(&self.axis).powi(2) / self.half_length_mm.powi(2);
        let radial_term = offset.cross(&self.axis).norm_squared() / self.radius_mm.powi(2);
        let normalized_radius = (axial_term + radial_term).sqrt();
        let gradient_norm = (axial_term / self.half_length_mm.powi(2)
            + radial_term / self.radius_mm.powi(2))
        .sqrt();
        if gradient_norm > 0.0 {
            normalized_radius * (normalized_radius - 1.0) / gradient_norm
        } else {
            -self.radius_mm
        }
    }

    /// The pole at which the stalk is attached.
    pub fn base(&self) -> Point {
        self.centre - self.axis * self.half_length_mm
    }

    /// Maps `unit_vector` from the unit sphere onto the surface. The sphere's x axis maps to `axis`.
    pub fn compute_surface_point(&self, unit_vector: &Vector) -> Point {
        look_along(self.centre, &self.axis) * self.scale_to_semi_axes(unit_vector)
    }

    fn scale_to_semi_axes(&self, unit_vector: &Vector) -> Point {
        let semi_axes = Vector::new(self.half_length_mm, self.radius_mm, self.radius_mm);
        unit_vector.component_mul(&semi_axes).into()
    }

    /// A Fibonacci lattice of `count` points on the unit sphere, ordered from +x to −x.
    pub fn sample_unit_sphere(count: usize) -> impl Iterator<Item = Vector> {
        (0..count).map(move |index| {
            let x = 1.0 - (2 * index + 1) as f64 / count as f64;
            // The golden angle is π (3 − √5).
            let (sin, cos) = (index as f64 * PI * (3.0 - 5.0_f64.sqrt())).sin_cos();
            let radius = (1.0 - x * x).sqrt();
            Vector::new(x, radius * cos, radius * sin)
        })
    }

    /// The `count` points of [`Self::sample_unit_sphere`], mapped onto the surface.
    pub fn sample_surface(&self, count: usize) -> Vec<Point> {
        let pose = look_along(self.centre, &self.axis);
        Self::sample_unit_sphere(count)
            .map(|vector| pose * self.scale_to_semi_axes(&vector))
            .collect()
    }
}
