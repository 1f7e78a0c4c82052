//! The keep-out volumes, which no moving part of the robot may enter.

use geometry::{CollisionModel, Point, compute_signed_box_distance};
use serde::{Deserialize, Serialize};

/// An axis-aligned box in the base frame. Any two opposite corners define the same box.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct KeepOut {
    /// The name that error messages show.
    pub name: String,
    /// The corner with the lowest coordinates.
    #[serde(deserialize_with = "geometry::deserialize_exact_array")]
    pub min_corner_mm: [f64; 3],
    /// The corner opposite `min_corner_mm`.
    #[serde(deserialize_with = "geometry::deserialize_exact_array")]
    pub max_corner_mm: [f64; 3],
}

impl KeepOut {
    /// A lower bound on the distance from the box to the moving parts of `model`. Negative on overlap.
    pub fn compute_clearance_mm(&self, model: &CollisionModel) -> f64 {
        let min_corner = Point::from(self.min_corner_mm);
        let max_corner = Point::from(self.max_corner_mm);
        let box_centre = nalgebra::center(&min_corner, &max_corner);
        let half_extents = (max_corner - min_corner).abs() / 2.0;
        model
            .list_bounding_spheres()
            .map(|(centre, radius_mm)| {
                compute_signed_box_distance(&(centre - box_centre), &half_extents) - radius_mm
            })
            .fold(f64::INFINITY, f64::min)
    }
}
