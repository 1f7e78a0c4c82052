//! Adds occluders until about a third of the fruit is partly occluded from the survey pose.

use std::ops::{Range, RangeInclusive};

use geometry::{Point, Vector, compute_segment_distance, look_along};
use rand::prelude::*;

use super::{Branch, Capsule, Fruit, Orchard, RIB_COUNT};
use crate::reference::build_survey_model;
use crate::scenario::OcclusionMode;

const OCCLUSION_PROBABILITY: f64 = 1.0 / 3.0;
/// A fruit counts as occluded from this fraction of its silhouette.
const MIN_OCCLUDED_FRACTION: f64 = 0.1;
/// The fraction of a fruit's silhouette that an added occluder must cover.
const TARGET_FRACTION_RANGE: RangeInclusive<f64> = MIN_OCCLUDED_FRACTION..=0.4;

const MAX_BRANCH_ATTEMPTS: usize = 400;
// The position of an occluding branch relative to the fruit: toward the camera, and across the view.
const BRANCH_DISTANCE_RANGE_MM: Range<f64> = 40.0..200.0;
const BRANCH_LATERAL_RANGE_MM: Range<f64> = -70.0..70.0;
// With `OcclusionMode::Open`, added branches stay outside a capsule along each fruit's axis.
const CORRIDOR_RADIUS_MM: f64 = 70.0;
const CORRIDOR_LENGTH_MM: f64 = 300.0;
const CORRIDOR_Z_RANGE_MM: RangeInclusive<f64> = 200.0..=750.0;
const CORRIDOR_STEP_MM: f64 = 20.0;

const MAX_FLOWER_ATTEMPTS: usize = 40;
/// The distance from the fruit's tip to the start of the flower's axis.
const FLOWER_OFFSET_MM: f64 = 4.0;
const FLOWER_LENGTH_RANGE_MM: Range<f64> = 10.0..30.0;
const FLOWER_RADIUS_RANGE_MM: Range<f64> = 8.0..15.0;
const FLOWER_DROOP_Y_RANGE_MM: Range<f64> = -20.0..20.0;
const FLOWER_DROOP_Z_RANGE_MM: Range<f64> = -35.0..0.0;

// A silhouette is sampled on a square grid through the fruit's centre, normal to the view.
const GRID_HALF_SIZE: i32 = 9;
const GRID_SPACING_MM: f64 = 6.5;
/// A ray is divided into this many steps, and the half that is nearer to the fruit is sampled.
const RAY_STEP_COUNT: i32 = 80;

impl Orchard {
    /// Occludes fruit with indices from `first_index`. Existing occlusions count toward the target.
    pub(super) fn add_occluders(
        &mut self,
        first_index: usize,
        mode: OcclusionMode,
        rng: &mut impl Rng,
    ) {
        let mut indices: Vec<usize> = (first_index..self.fruit.len()).collect();
        let target_count =
            indices.iter().filter(|_| rng.random_bool(OCCLUSION_PROBABILITY)).count();
        indices.shuffle(rng);
        for index in indices {
            let fractions: Vec<f64> =
                (0..self.fruit.len()).map(|index| self.compute_occluded_fraction(index)).collect();
            let occluded_count = fractions[first_index..]
                .iter()
                .filter(|fraction| **fraction >= MIN_OCCLUDED_FRACTION)
                .count();
            if occluded_count >= target_count {
                return;
            }
            let is_occluded = fractions[index] >= MIN_OCCLUDED_FRACTION
                || (0..MAX_BRANCH_ATTEMPTS)
                    .any(|_| self.try_add_branch(index, &fractions, mode, rng));
            if !is_occluded && mode == OcclusionMode::Open {
                (0..MAX_FLOWER_ATTEMPTS).any(|_| self.try_add_flower(index, rng));
            }
        }
    }

    /// Samples a branch in front of fruit `target_index`. Keeps it if that fruit's occlusion is in
    /// [`TARGET_FRACTION_RANGE`], and no other fruit exceeds both its entry in `initial_fractions`
    /// and [`MIN_OCCLUDED_FRACTION`].
    fn try_add_branch(
        &mut self,
        target_index: usize,
        initial_fractions: &[f64],
        mode: OcclusionMode,
        rng: &mut impl Rng,
    ) -> bool {
        let centre = self.fruit[target_index].body.centre;
        let to_camera = (get_survey_viewpoint() - centre).normalize();
        let lateral_offset =
            to_camera.cross(&Vector::z()) * rng.random_range(BRANCH_LATERAL_RANGE_MM);
        let anchor =
            centre + to_camera * rng.random_range(BRANCH_DISTANCE_RANGE_MM) + lateral_offset;
        let branch = Branch::sample(anchor, rng);
        let is_permitted = mode == OcclusionMode::Tangled
            || self.fruit.iter().all(|fruit| is_corridor_clear(fruit, &branch));
        if !is_permitted || !self.can_add_branch(&branch) {
            return false;
        }
        self.branches.push(branch);
        let is_accepted = initial_fractions.iter().enumerate().all(|(index, initial_fraction)| {
            let fraction = self.compute_occluded_fraction(index);
            if index == target_index {
                TARGET_FRACTION_RANGE.contains(&fraction)
            } else {
                fraction <= initial_fraction.max(MIN_OCCLUDED_FRACTION)
            }
        });
        if !is_accepted {
            self.branches.pop();
        }
        is_accepted
    }

    /// Samples a withered flower on the tip of fruit `index`. Keeps it if the fruit's occlusion is
    /// in [`TARGET_FRACTION_RANGE`].
    fn try_add_flower(&mut self, index: usize, rng: &mut impl Rng) -> bool {
        let body = self.fruit[index].body;
        let start = body.centre + body.axis * (body.half_length_mm + FLOWER_OFFSET_MM);
        let droop = Vector::new(
            0.0,
            rng.random_range(FLOWER_DROOP_Y_RANGE_MM),
            rng.random_range(FLOWER_DROOP_Z_RANGE_MM),
        );
        let end = start + body.axis * rng.random_range(FLOWER_LENGTH_RANGE_MM) + droop;
        let radius_mm = rng.random_range(FLOWER_RADIUS_RANGE_MM);
        self.fruit[index].flower = Some(Capsule { ends: [start, end], radius_mm });
        let is_accepted = TARGET_FRACTION_RANGE.contains(&self.compute_occluded_fraction(index));
        if !is_accepted {
            self.fruit[index].flower = None;
        }
        is_accepted
    }

    /// Estimates, by ray casting, the fraction of a fruit's silhouette that is behind a branch, a
    /// flower or another fruit.
    pub(super) fn compute_occluded_fraction(&self, fruit_index: usize) -> f64 {
        let viewpoint = get_survey_viewpoint();
        let other_envelopes: Vec<_> = (0..self.fruit.len())
            .filter(|index| *index != fruit_index)
            .map(|index| self.fruit[index].get_envelope())
            .collect();
        let is_inside_occluder = |point: Point| {
            let mut flowers = self.fruit.iter().filter_map(|fruit| fruit.flower);
            flowers.any(|flower| flower.signed_distance(&point) < 0.0)
                || other_envelopes.iter().any(|envelope| envelope.signed_distance(&point) < 0.0)
        };
        let is_occluded = |target: &Point| {
            let mut ray_points = (1..RAY_STEP_COUNT / 2)
                .map(|step| target.lerp(&viewpoint, f64::from(step) / f64::from(RAY_STEP_COUNT)));
            self.branches.iter().any(|branch| intersects_ribs(branch, &viewpoint, target))
                || ray_points.any(is_inside_occluder)
        };
        let targets = sample_silhouette(&self.fruit[fruit_index], &viewpoint);
        let occluded_count = targets.iter().filter(|target| is_occluded(target)).count();
        occluded_count as f64 / targets.len() as f64
    }
}

fn get_survey_viewpoint() -> Point {
    build_survey_model().camera.origin()
}

/// Returns the grid points inside the envelope of `fruit`, on the plane that faces `viewpoint`.
fn sample_silhouette(fruit: &Fruit, viewpoint: &Point) -> Vec<Point> {
    let envelope = fruit.get_envelope();
    let grid_pose = look_along(envelope.centre, &(envelope.centre - viewpoint));
    let grid_range = -GRID_HALF_SIZE..=GRID_HALF_SIZE;
    grid_range
        .clone()
        .flat_map(|y| grid_range.clone().map(move |z| Point::new(0.0, y.into(), z.into())))
        .map(|grid_point| grid_pose * (grid_point * GRID_SPACING_MM))
        .filter(|point| envelope.signed_distance(point) < 0.0)
        .collect()
}

fn is_corridor_clear(fruit: &Fruit, branch: &Branch) -> bool {
    let start = fruit.body.centre;
    let end = start + fruit.body.axis * CORRIDOR_LENGTH_MM;
    branch
        .sample_edges(CORRIDOR_Z_RANGE_MM, CORRIDOR_STEP_MM)
        .all(|point| compute_segment_distance(&point, &start, &end) > CORRIDOR_RADIUS_MM)
}

/// Whether the segment from `origin` to `target` crosses a rib of `branch`. This is a 2D segment
/// intersection test in the horizontal plane at the height at which the ray passes the axis.
fn intersects_ribs(branch: &Branch, origin: &Point, target: &Point) -> bool {
    let ray = target - origin;
    let ray_height_near = |point: Point| {
        origin.z + ray.z * (point - origin).xy().dot(&ray.xy()) / ray.xy().norm_squared()
    };
    let z_mm = ray_height_near(branch.get_axis_point(ray_height_near(branch.anchor)));
    let to_axis = (branch.get_axis_point(z_mm) - origin).xy();
    z_mm > branch.bottom_z_mm
        && (0..RIB_COUNT).any(|rib_index| {
            let rib = branch.get_rib_direction(rib_index).xy() * branch.get_rib_length_mm(z_mm);
            let determinant = ray.xy().perp(&rib);
            let ray_parameter = to_axis.perp(&rib) / determinant;
            let rib_parameter = to_axis.perp(&ray.xy()) / determinant;
            (0.0..1.0).contains(&ray_parameter) && (0.0..1.0).contains(&rib_parameter)
        })
}
