//! A hanging branch with three ribs.

use std::f64::consts::TAU;
use std::ops::{Range, RangeInclusive};

use geometry::{Point, Vector};
use nalgebra::Vector2;
use rand::prelude::*;

pub const RIB_COUNT: usize = 3;
/// The radius of a rib's rounded edge.
pub const RIB_EDGE_RADIUS_MM: f64 = 2.0;
const MAX_LEAN_DEG: f64 = 15.0;
const MIN_BEND_RADIUS_MM: f64 = 400.0;
/// The axis is sinusoidal in height, with a wavelength of 2π times this.
const BEND_LENGTH_SCALE_MM: f64 = 100.0;
/// The ribs taper elliptically over this length at the lower end.
const TIP_LENGTH_MM: f64 = 45.0;

/// The distance between the edges of two ribs.
const WIDTH_RANGE_MM: Range<f64> = 30.0..80.0;
const BOTTOM_Z_RANGE_MM: Range<f64> = 60.0..230.0;
const MIN_TOP_Z_MM: f64 = 950.0;
const MIN_LENGTH_BELOW_ANCHOR_MM: f64 = 130.0;
const MIN_LENGTH_ABOVE_ANCHOR_MM: f64 = 300.0;
const STIFFNESS_RANGE_N_MM: Range<f64> = 0.3..1.0;
const NATURAL_FREQUENCY_RANGE_HZ: Range<f64> = 0.4..2.0;

#[derive(Clone, Debug)]
pub struct Branch {
    /// A point on the axis.
    pub anchor: Point,
    /// The axis's horizontal displacement per unit of height, at the anchor.
    pub lean: Vector2<f64>,
    /// The amplitude of the sinusoidal variation of `lean` with height.
    pub bend: Vector2<f64>,
    /// The distance from the axis to a rib's edge.
    pub rib_length_mm: f64,
    /// The azimuth of rib 0, from +x toward +y.
    pub rib_azimuth_rad: f64,
    pub bottom_z_mm: f64,
    pub top_z_mm: f64,
    pub stiffness_n_mm: f64,
    pub natural_frequency_hz: f64,
    pub appearance_seed: u64,
}

impl Branch {
    /// Samples a branch whose axis passes through `anchor`.
    pub fn sample(anchor: Point, rng: &mut impl Rng) -> Self {
        let max_lean = MAX_LEAN_DEG.to_radians().tan();
        let lean = rng.random_range(0.0..max_lean);
        let max_bend = (max_lean - lean).min(BEND_LENGTH_SCALE_MM / MIN_BEND_RADIUS_MM);
        let bend = rng.random::<f64>() * max_bend;
        Self {
            anchor,
            lean: sample_horizontal_direction(rng) * lean,
            bend: sample_horizontal_direction(rng) * bend,
            // The edges of the ribs form an equilateral triangle.
            rib_length_mm: rng.random_range(WIDTH_RANGE_MM) / 3.0_f64.sqrt(),
            rib_azimuth_rad: rng.random_range(0.0..TAU),
            bottom_z_mm: (anchor.z - MIN_LENGTH_BELOW_ANCHOR_MM)
                .min(rng.random_range(BOTTOM_Z_RANGE_MM)),
            top_z_mm: (anchor.z + MIN_LENGTH_ABOVE_ANCHOR_MM).max(MIN_TOP_Z_MM),
            stiffness_n_mm: rng.random_range(STIFFNESS_RANGE_N_MM),
            natural_frequency_hz: rng.random_range(NATURAL_FREQUENCY_RANGE_HZ),
            appearance_seed: rng.random(),
        }
    }

    /// Moves the branch so that rib 0 has `azimuth_rad` and its edge passes through `edge_point`.
    pub fn with_rib_edge_at(self, edge_point: Point, azimuth_rad: f64) -> Self {
        let anchor = edge_point - direction_from_azimuth(azimuth_rad) * self.rib_length_mm;
        Self { anchor, rib_azimuth_rad: azimuth_rad, ..self }
    }

    pub fn get_axis_point(&self, z_mm: f64) -> Point {
        let height_mm = z_mm - self.anchor.z;
        let bend_mm = BEND_LENGTH_SCALE_MM * (1.0 - (height_mm / BEND_LENGTH_SCALE_MM).cos());
        let offset = self.lean * height_mm + self.bend * bend_mm;
        self.anchor + Vector::new(offset.x, offset.y, height_mm)
    }

    /// Returns the upward unit tangent of the axis, by central difference.
    pub fn get_tangent(&self, z_mm: f64) -> Vector {
        (self.get_axis_point(z_mm + 1.0) - self.get_axis_point(z_mm - 1.0)).normalize()
    }

    pub fn get_rib_direction(&self, rib_index: usize) -> Vector {
        direction_from_azimuth(self.rib_azimuth_rad + rib_index as f64 * TAU / RIB_COUNT as f64)
    }

    /// Returns the distance from the axis to a rib's edge at `z_mm`, including the taper of the tip.
    pub fn get_rib_length_mm(&self, z_mm: f64) -> f64 {
        let tip_fraction = (1.0 - (z_mm - self.bottom_z_mm) / TIP_LENGTH_MM).clamp(0.0, 1.0);
        self.rib_length_mm * (1.0 - tip_fraction * tip_fraction).sqrt()
    }

    pub fn get_edge_point(&self, rib_index: usize, z_mm: f64) -> Point {
        self.get_axis_point(z_mm) + self.get_rib_direction(rib_index) * self.get_rib_length_mm(z_mm)
    }

    /// Yields points on the edges of all ribs within `z_range_mm`, at height intervals of `step_mm`.
    pub fn sample_edges(
        &self,
        z_range_mm: RangeInclusive<f64>,
        step_mm: f64,
    ) -> impl Iterator<Item = Point> {
        let min_z_mm = z_range_mm.start().max(self.bottom_z_mm);
        let max_z_mm = z_range_mm.end().min(self.top_z_mm);
        (0..)
            .map(move |step| min_z_mm + f64::from(step) * step_mm)
            .take_while(move |z_mm| *z_mm <= max_z_mm)
            .flat_map(move |z_mm| (0..RIB_COUNT).map(move |index| self.get_edge_point(index, z_mm)))
    }
}

/// Returns the horizontal unit vector at `azimuth_rad` from +x toward +y.
pub fn direction_from_azimuth(azimuth_rad: f64) -> Vector {
    Vector::new(azimuth_rad.cos(), azimuth_rad.sin(), 0.0)
}

/// Samples a unit vector in the xy plane uniformly.
pub fn sample_horizontal_direction(rng: &mut impl Rng) -> Vector2<f64> {
    direction_from_azimuth(rng.random_range(0.0..TAU)).xy()
}
