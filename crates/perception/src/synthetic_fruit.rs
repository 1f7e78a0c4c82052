//! A fruit estimate with ideal geometry, for the unit tests of dependent crates.

use std::sync::Arc;

use geometry::{Point, Spheroid, Vector};

use crate::branch_edge::BranchEdge;
use crate::fruit::{Fruit, PickTarget, SoftParts};
use crate::ripeness_verdict::Ripeness;

const RADIUS_MM: f64 = 36.0;
const HALF_LENGTH_MM: f64 = 46.0;
const STALK_LENGTH_MM: f64 = 14.0;
const MIN_BLADE_CLEARANCE_MM: f64 = 5.0;

impl Fruit {
    /// A pickable, well-observed fruit at `centre` that does not sway. It points along -x, toward the
    /// robot, from a vertical branch.
    pub fn synthetic(id: usize, centre: Point) -> Self {
        let edge = BranchEdge::vertical(centre + Vector::x() * (HALF_LENGTH_MM + STALK_LENGTH_MM));
        Self {
            id,
            bbox: [0.0; 4],
            body: Spheroid {
                centre,
                axis: -Vector::x(),
                radius_mm: RADIUS_MM,
                half_length_mm: HALF_LENGTH_MM,
            },
            soft_parts: SoftParts { bracts_mm: 0.0, flower_mm: 0.0 },
            coverage: 1.0,
            is_confirmed: true,
            is_fitted: true,
            ripeness: Ripeness::default(),
            edge: Some(edge),
            branch: Arc::new([]),
            sway_amplitude_mm: 0.0,
            observed_s: 0.0,
            verdict: Ok(PickTarget {
                edge,
                is_well_observed: true,
                min_blade_clearance_mm: MIN_BLADE_CLEARANCE_MM,
            }),
        }
    }
}
