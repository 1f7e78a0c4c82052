//! The cup's clearance as a 2D problem: along an insertion line, its cross-section is an annulus.

use geometry::{Cup, Point};
use nalgebra::Vector2;

/// Clearance above this does not improve a line's score.
pub(crate) const SUFFICIENT_CLEARANCE_MM: f64 = 13.0;
/// Minimum distance from the stalk to the cup's inner wall.
const STALK_CLEARANCE_MM: f64 = 16.0;
/// Minimum distance from the outer wall to an obstacle that is not a plant.
const SOLID_CLEARANCE_MM: f64 = 4.0;
/// A foreign object may continue among the fruit's bracts, where it is classified as one of them.
const FOREIGN_CLEARANCE_MM: f64 = 24.0;
/// Stereo depth misses about this much of a rib's edge.
const PLANT_CLEARANCE_MM: f64 = 2.0;
/// The wall may displace a fruit by this, well below the 15 mm that bruises it.
const MAX_FRUIT_DISPLACEMENT_MM: f64 = 4.0;
/// The points of a swaying branch cover its whole range, and it exerts no force away from its
/// equilibrium. This fraction of the sway amplitude is therefore added to the clearance from plants.
const SWAY_CLEARANCE_FRACTION: f64 = 0.7;
/// Clearance beyond a hard limit is scaled by these, so that it saturates sooner than that from fruit.
const PLANT_CLEARANCE_GAIN: f64 = 1.5;
const HARD_LIMIT_CLEARANCE_GAIN: f64 = 3.0;

/// The cup's offset from the fruit's centre is found by a coarse grid search, then a fine one.
const MAX_OFFSET_MM: f64 = 36.0;
const COARSE_STEP_MM: f64 = 6.0;
const FINE_STEP_MM: f64 = 2.0;
/// A grid point is discarded if its clearance is negative by more than this many grid steps.
const MAX_DEFICIT_STEPS: f64 = 2.0;
/// Millimetres of score that each millimetre of offset costs.
const OFFSET_PENALTY: f64 = 0.05;

const BEARING_BIN_COUNT: usize = 128;
const MAX_PROFILE_RADIUS_MM: f64 = 130.0;

/// Points projected along the x axis and reduced to one for each bearing bin.
pub(crate) struct PolarProfile(Vec<Vector2<f64>>);

impl PolarProfile {
    /// Keeps the point of each bin that is nearest to the axis.
    pub fn from_nearest_points(points: impl Iterator<Item = Point>) -> Self {
        Self::from_points(points, f64::lt)
    }

    /// Keeps the point of each bin that is furthest from the axis.
    pub fn from_furthest_points(points: impl Iterator<Item = Point>) -> Self {
        Self::from_points(points, f64::gt)
    }

    /// `is_preferred` compares the squared radius of a new point with that of its bin's point.
    fn from_points(
        points: impl Iterator<Item = Point>,
        is_preferred: impl Fn(&f64, &f64) -> bool,
    ) -> Self {
        let mut bins: [Option<Vector2<f64>>; BEARING_BIN_COUNT] = [None; _];
        let projected = points
            .map(|point| point.yz().coords)
            .filter(|point| point.norm_squared() < MAX_PROFILE_RADIUS_MM.powi(2));
        for point in projected {
            let index = (compute_pseudo_angle(point) * BEARING_BIN_COUNT as f64) as u32 as usize;
            let bin = &mut bins[index % BEARING_BIN_COUNT];
            if bin.is_none_or(|kept| is_preferred(&point.norm_squared(), &kept.norm_squared())) {
                *bin = Some(point);
            }
        }
        Self(bins.into_iter().flatten().collect())
    }

    fn iter_squared_distances(&self, origin: Vector2<f64>) -> impl Iterator<Item = f64> {
        self.0.iter().map(move |point| (point - origin).norm_squared())
    }

    fn get_min_distance_mm(&self, origin: Vector2<f64>) -> f64 {
        self.iter_squared_distances(origin).fold(f64::MAX, f64::min).sqrt()
    }

    fn get_max_distance_mm(&self, origin: Vector2<f64>) -> f64 {
        self.iter_squared_distances(origin).fold(0.0, f64::max).sqrt()
    }
}

/// The diamond angle of `point`, from 0 to 1. It is monotonic in the true angle, and needs no `atan2`.
fn compute_pseudo_angle(point: Vector2<f64>) -> f64 {
    let ratio = point.x / point.abs().sum();
    let quadrants = if point.y < 0.0 { 3.0 + ratio } else { 1.0 - ratio };
    quadrants / 4.0
}

/// An offset of the cup's axis from the fruit's centre, with its clearance.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CupPlacement {
    pub offset: Vector2<f64>,
    pub clearance_mm: f64,
}

impl CupPlacement {
    fn score(&self) -> f64 {
        self.clearance_mm - OFFSET_PENALTY * self.offset.norm()
    }
}

/// What the annulus must enclose (`skin`, `stalk`), and what it must avoid.
pub(crate) struct CupCrossSection {
    pub cup: Cup,
    pub ambient_sway_mm: f64,
    pub skin: PolarProfile,
    pub stalk: Vector2<f64>,
    pub neighbours: PolarProfile,
    pub plants: PolarProfile,
    pub solids: PolarProfile,
    pub foreign_objects: PolarProfile,
}

impl CupCrossSection {
    /// The distance between the fruit and the inner wall.
    pub fn compute_radial_clearance_mm(&self, offset: Vector2<f64>) -> f64 {
        self.cup.inner_diameter_mm / 2.0 - self.skin.get_max_distance_mm(offset)
    }

    /// The smallest clearance in excess of each constraint's minimum. Negative if one is violated.
    fn compute_excess_clearance_mm(&self, offset: Vector2<f64>) -> f64 {
        let fruit_mm = self.compute_radial_clearance_mm(offset) + MAX_FRUIT_DISPLACEMENT_MM;
        if fruit_mm < -COARSE_STEP_MM {
            return fruit_mm;
        }
        let outer_clearance_mm = |profile: &PolarProfile| {
            profile.get_min_distance_mm(offset) - self.cup.outer_diameter_mm / 2.0
        };
        let stalk_mm =
            self.cup.inner_diameter_mm / 2.0 - (self.stalk - offset).norm() - STALK_CLEARANCE_MM;
        let hard_limit_mm = (outer_clearance_mm(&self.solids) - SOLID_CLEARANCE_MM)
            .min(outer_clearance_mm(&self.foreign_objects) - FOREIGN_CLEARANCE_MM)
            .min(stalk_mm);
        let plant_mm = outer_clearance_mm(&self.plants) - PLANT_CLEARANCE_MM
            + SWAY_CLEARANCE_FRACTION * self.ambient_sway_mm;
        fruit_mm
            .min(outer_clearance_mm(&self.neighbours) + MAX_FRUIT_DISPLACEMENT_MM)
            .min(PLANT_CLEARANCE_GAIN * plant_mm)
            .min(HARD_LIMIT_CLEARANCE_GAIN * hard_limit_mm)
            .min(SUFFICIENT_CLEARANCE_MM)
    }

    /// The best-scoring placement that `is_allowed` and violates no constraint.
    pub fn find_best_offset(
        &self,
        is_vertical_only: bool,
        is_allowed: impl Fn(Vector2<f64>) -> bool,
    ) -> Option<CupPlacement> {
        let search_grid = |centre: Vector2<f64>, step_mm: f64, half_width_mm: f64| {
            let z_steps = (half_width_mm / step_mm) as i32;
            let y_steps = if is_vertical_only { 0 } else { z_steps };
            let mut placements: Vec<CupPlacement> = (-y_steps..=y_steps)
                .flat_map(|y| (-z_steps..=z_steps).map(move |z| Vector2::new(y, z)))
                .map(|cell| centre + cell.cast() * step_mm)
                .filter(|offset| offset.norm() <= MAX_OFFSET_MM)
                .map(|offset| CupPlacement {
                    offset,
                    clearance_mm: self.compute_excess_clearance_mm(offset),
                })
                .collect();
            placements.sort_by(|first, second| second.score().total_cmp(&first.score()));
            placements
                .into_iter()
                .take_while(|placement| placement.clearance_mm > -MAX_DEFICIT_STEPS * step_mm)
                .find(|placement| is_allowed(placement.offset))
        };
        let coarse = search_grid(Vector2::zeros(), COARSE_STEP_MM, MAX_OFFSET_MM)?;
        search_grid(coarse.offset, FINE_STEP_MM, COARSE_STEP_MM)
            .filter(|placement| placement.clearance_mm >= 0.0)
    }
}
