//! The geometry and the ripeness of a fruit.

use std::ops::Range;

use geometry::{Point, Spheroid, Vector};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use super::{Branch, Capsule};
use crate::rng::sample_direction;

// The body's dimensions as fractions of the dimensions including the bracts.
const BODY_LENGTH_FRACTION: f64 = 0.88;
const BODY_WIDTH_FRACTION: f64 = 0.8;
/// The maximum relative deviation of the body's surface from a spheroid.
const MAX_SURFACE_DEVIATION: f64 = 0.05;
/// The wavenumbers, on the unit sphere, of the plane waves that perturb the surface.
const SURFACE_WAVENUMBERS: [f64; 2] = [3.0, 4.5];
const SURFACE_POINT_COUNT: usize = 400;

const LENGTH_RANGE_MM: Range<f64> = 70.0..120.0;
const WIDTH_TO_LENGTH_RANGE: Range<f64> = 0.68..0.92;
const MIN_WIDTH_MM: f64 = 50.0;
const MAX_WIDTH_MM: f64 = 100.0;
const MIN_RIPE_COLOR_FRACTION: f64 = 0.8;
const MAX_UNRIPE_COLOR_FRACTION: f64 = 0.6;

/// The number of surface points from which the gap between two fruit is estimated.
const GAP_SAMPLE_COUNT: usize = 150;
const MIN_BRANCH_CLEARANCE_MM: f64 = 2.0;
/// Clearance from a branch is tested at this interval of height, above and below the fruit's centre.
const CLEARANCE_STEP_MM: f64 = 10.0;
const CLEARANCE_STEP_COUNT: i32 = 8;

/// The direction from a fruit's stalk to its tip. Zero yaw and pitch point along −x, at the robot.
#[derive(Clone, Copy, Debug)]
pub struct FruitOrientation {
    /// Positive toward +y.
    pub yaw_deg: f64,
    /// Positive upward.
    pub pitch_deg: f64,
}

impl FruitOrientation {
    fn to_axis(self) -> Vector {
        let yaw = self.yaw_deg.to_radians();
        let pitch = self.pitch_deg.to_radians();
        Vector::new(-yaw.cos() * pitch.cos(), yaw.sin() * pitch.cos(), pitch.sin())
    }
}

/// The parameters that all fruit of an orchard share.
#[derive(Clone, Copy, Debug)]
pub struct Cultivar {
    /// Whether ripe skin is yellow instead of red.
    pub is_yellow: bool,
    /// The minimum and maximum stalk length.
    pub stalk_range_mm: [f64; 2],
}

/// The properties of a fruit that do not depend on its position.
#[derive(Clone, Copy, Debug)]
pub struct FruitShape {
    /// The unit vector from the stalk to the tip.
    pub axis: Vector,
    /// The length including the bracts.
    pub length_mm: f64,
    /// The width including the bracts.
    pub width_mm: f64,
    /// The gap between the body and the rib.
    pub stalk_length_mm: f64,
    /// The fraction of the skin's area that has the ripe colour.
    pub ripe_color_fraction: f64,
    pub is_yellow: bool,
    pub appearance_seed: u64,
}

impl FruitShape {
    /// Samples the size and the colour of a fruit. Half of the unripe fruit is entirely green.
    pub fn sample(
        orientation: FruitOrientation,
        is_ripe: bool,
        cultivar: Cultivar,
        rng: &mut impl Rng,
    ) -> Self {
        let length_mm = rng.random_range(LENGTH_RANGE_MM);
        let ripe_color_fraction = if is_ripe {
            rng.random_range(MIN_RIPE_COLOR_FRACTION..1.0)
        } else if rng.random() {
            rng.random_range(0.0..MAX_UNRIPE_COLOR_FRACTION)
        } else {
            0.0
        };
        let width_mm = length_mm * rng.random_range(WIDTH_TO_LENGTH_RANGE);
        let [min_stalk_mm, max_stalk_mm] = cultivar.stalk_range_mm;
        Self {
            axis: orientation.to_axis(),
            length_mm,
            width_mm: width_mm.clamp(MIN_WIDTH_MM, MAX_WIDTH_MM),
            stalk_length_mm: min_stalk_mm
                + (max_stalk_mm - min_stalk_mm) * rng.random_range(0.0..1.0),
            ripe_color_fraction,
            is_yellow: cultivar.is_yellow,
            appearance_seed: rng.random(),
        }
    }

    /// The azimuth of the axis, from +x toward +y.
    pub fn azimuth_rad(&self) -> f64 {
        self.axis.y.atan2(self.axis.x)
    }
}

#[derive(Clone, Debug)]
pub struct Fruit {
    pub shape: FruitShape,
    pub branch_index: usize,
    /// The point at which the stalk joins the rib.
    pub stalk_root: Point,
    pub body: Spheroid,
    /// The withered flower. Like the bracts, it is rendered but has no contacts.
    pub flower: Option<Capsule>,
    /// The wave vectors of the surface perturbation.
    wave_vectors: [Vector; 2],
}

impl Fruit {
    /// Attaches a fruit of `shape` at `stalk_root`, which is on a rib's edge of `branch`.
    pub fn new(shape: FruitShape, branch_index: usize, branch: &Branch, stalk_root: Point) -> Self {
        let axis = shape.axis;
        let mut body = Spheroid {
            centre: stalk_root,
            axis,
            half_length_mm: shape.length_mm * BODY_LENGTH_FRACTION / 2.0,
            radius_mm: shape.width_mm * BODY_WIDTH_FRACTION / 2.0,
        };
        // Translates the body along its axis until its gap from the rib's edge is the stalk length.
        let tangent = branch.get_tangent(stalk_root.z);
        let normal = (axis - tangent * axis.dot(&tangent)).normalize();
        body.centre +=
            axis * (shape.stalk_length_mm + body.compute_extent_along(&normal)) / axis.dot(&normal);

        let rng = &mut ChaCha8Rng::seed_from_u64(shape.appearance_seed);
        let wave_vectors = SURFACE_WAVENUMBERS.map(|wavenumber| sample_direction(rng) * wavenumber);
        Self { shape, branch_index, stalk_root, body, flower: None, wave_vectors }
    }

    pub fn is_ripe(&self) -> bool {
        self.shape.ripe_color_fraction >= MIN_RIPE_COLOR_FRACTION
    }

    /// Maps `direction` on the unit sphere to the body's surface. +x maps to the tip.
    pub fn get_surface_point(&self, direction: &Vector) -> Point {
        // Cosines are even functions, so the perturbation preserves the spheroid's centroid.
        let perturbation: f64 = self
            .wave_vectors
            .iter()
            .map(|wave_vector| wave_vector.dot(direction).cos() / 2.0)
            .sum();
        self.body.compute_surface_point(&(direction * (1.0 + MAX_SURFACE_DEVIATION * perturbation)))
    }

    /// Returns evenly distributed points on the body's surface.
    pub fn sample_surface(&self) -> Vec<Point> {
        Spheroid::sample_unit_sphere(SURFACE_POINT_COUNT)
            .map(|direction| self.get_surface_point(&direction))
            .collect()
    }

    /// The radius of the body's bounding sphere.
    pub fn compute_bounding_radius_mm(&self) -> f64 {
        self.body.half_length_mm.max(self.body.radius_mm) * (1.0 + MAX_SURFACE_DEVIATION)
    }

    /// Returns the spheroid that encloses the body and the bracts.
    pub fn get_envelope(&self) -> Spheroid {
        let half_length_mm = self.shape.length_mm / 2.0;
        let centre = self.body.base() + self.body.axis * half_length_mm;
        Spheroid { centre, half_length_mm, radius_mm: self.shape.width_mm / 2.0, ..self.body }
    }

    /// Estimates the distance between the envelopes of two fruit; negative if they overlap.
    pub fn estimate_gap_mm(&self, other: &Self) -> f64 {
        let other_envelope = other.get_envelope();
        self.get_envelope()
            .sample_surface(GAP_SAMPLE_COUNT)
            .iter()
            .map(|point| other_envelope.signed_distance(point))
            .fold(f64::INFINITY, f64::min)
    }

    /// Whether the envelope clears the axis and the rib edges of `branch`.
    pub fn is_clear_of(&self, branch: &Branch) -> bool {
        let envelope = self.get_envelope();
        let z_mm = self.body.centre.z;
        let half_range_mm = CLEARANCE_STEP_MM * f64::from(CLEARANCE_STEP_COUNT);
        let axis_points = (-CLEARANCE_STEP_COUNT..=CLEARANCE_STEP_COUNT)
            .map(|step| branch.get_axis_point(z_mm + CLEARANCE_STEP_MM * f64::from(step)));
        branch
            .sample_edges(z_mm - half_range_mm..=z_mm + half_range_mm, CLEARANCE_STEP_MM)
            .chain(axis_points)
            .all(|point| envelope.signed_distance(&point) > MIN_BRANCH_CLEARANCE_MM)
    }
}
