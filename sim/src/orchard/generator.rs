//! Generates an orchard from a scenario and a seed, by rejection sampling.
//!
//! A fruit's position is rejected only if it violates a constraint of the reference rig, such as an
//! overlap. It is never rejected for being difficult to pick.

use std::iter::repeat_n;
use std::ops::{Range, RangeInclusive};

use geometry::Point;
use nalgebra::Vector2;
use rand::prelude::*;

use super::branch::{direction_from_azimuth, sample_horizontal_direction};
use super::fruit::{Cultivar, FruitOrientation, FruitShape};
use super::{Branch, Fruit, Obstacle, Orchard, RIB_COUNT};
use crate::rng::RngStream;
use crate::scenario::{FruitSpec, OrchardConfig, Scenario, ScenarioError, SkinColor};

// The region that holds the stalk roots.
const STALK_X_RANGE_MM: Range<f64> = 600.0..640.0;
const STALK_Y_RANGE_MM: Range<f64> = -250.0..250.0;
const STALK_Z_RANGE_MM: Range<f64> = 360.0..580.0;

/// Front-facing fruit is uniform in a cone of this half angle about the direction to the robot.
const MAX_FRONT_ANGLE_DEG: f64 = 25.0;
const SIDE_YAW_RANGE_DEG: Range<f64> = 25.0..75.0;
const SIDE_PITCH_RANGE_DEG: Range<f64> = -20.0..0.0;
/// The azimuth of a new branch's rib relative to that of its fruit.
const RIB_AZIMUTH_OFFSET_RANGE_RAD: Range<f64> = -0.25..0.25;
/// A fruit attaches only to a rib whose azimuth is within this angle of its own.
const MAX_RIB_MISALIGNMENT_RAD: f64 = 0.3;

/// The minimum distance between the axes of two branches, at the heights that the arm reaches.
const MIN_BRANCH_SPACING_MM: f64 = 110.0;
const WORKSPACE_MIN_Z_MM: f64 = 280.0;
const WORKSPACE_MAX_Z_MM: f64 = 660.0;
const SPACING_INTERVAL_COUNT: i32 = 8;
/// No branch enters this radius about the base's vertical axis, which the stowed robot occupies.
const ROBOT_RADIUS_MM: f64 = 390.0;
const MIN_OBSTACLE_CLEARANCE_MM: f64 = 5.0;
// The samples from which the clearances of a branch and of a fruit are tested.
const BRANCH_SAMPLE_Z_RANGE_MM: RangeInclusive<f64> = 0.0..=750.0;
const BRANCH_SAMPLE_STEP_MM: f64 = 15.0;
const FRUIT_SAMPLE_COUNT: usize = 60;

/// Two fruit are neighbours if the gap between their envelopes is at most this.
const MAX_NEIGHBOR_GAP_MM: f64 = 30.0;
/// The expected fraction of fruit that has a neighbour.
const NEIGHBOR_FRACTION: f64 = 0.2;

// The limits of the three nested rejection loops, from the innermost to the outermost.
const MAX_POSITION_ATTEMPTS: usize = 400;
const MAX_LAYOUT_ATTEMPTS: usize = 60;
const MAX_PAIRING_ATTEMPTS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum FruitCategory {
    RipeFront,
    RipeSide,
    Unripe,
}

impl Orchard {
    pub fn generate(scenario: &Scenario, seed: u64) -> Result<Self, ScenarioError> {
        let rng = &mut RngStream::Orchard.create_rng(seed);
        let config = &scenario.orchard;
        let is_yellow = match config.skin_color {
            SkinColor::Red => false,
            SkinColor::Yellow => true,
            SkinColor::Any => rng.random(),
        };
        let cultivar = Cultivar { is_yellow, stalk_range_mm: config.stalk_range_mm };
        let specified = Self::from_specs(scenario, cultivar, rng);
        if scenario.omits_plants {
            return Ok(specified);
        }

        let mut shapes = sample_fruit_shapes(config, cultivar, rng);
        let layout = (0..MAX_PAIRING_ATTEMPTS).find_map(|attempt_index| {
            // Fruit with diverging axes can rarely be neighbours, so a retry reorders the same fruit.
            if attempt_index > 0 {
                shapes.shuffle(rng);
            }
            specified.sample_layout(&shapes, rng)
        });
        let mut orchard = layout.ok_or_else(|| {
            ScenarioError::InvalidValue(format!(
                "seed {seed}: the fruit does not fit within reach ({} to generate); reduce \
                 orchard.front, orchard.side or orchard.unripe",
                shapes.len()
            ))
        })?;
        orchard.add_occluders(specified.fruit.len(), config.occlusion, rng);
        orchard.add_background(rng);
        Ok(orchard)
    }

    /// Builds the orchard of the scenario's `[[fruit]]` and `[[obstacle]]` tables.
    fn from_specs(scenario: &Scenario, cultivar: Cultivar, rng: &mut impl Rng) -> Self {
        let mut orchard = Self::default();
        for spec in &scenario.fruit {
            orchard.add_specified_fruit(spec, cultivar, rng);
        }
        for spec in &scenario.obstacles {
            let obstacle = Obstacle::new(spec.kind, spec.position_mm.into());
            orchard.obstacles.push(Obstacle { trigger_step: spec.trigger_step, ..obstacle });
        }
        orchard
    }

    /// Adds the fruit of `spec` on a new vertical branch.
    fn add_specified_fruit(&mut self, spec: &FruitSpec, cultivar: Cultivar, rng: &mut impl Rng) {
        let orientation = FruitOrientation { yaw_deg: spec.yaw_deg, pitch_deg: spec.pitch_deg };
        let shape = FruitShape {
            length_mm: spec.length_mm,
            width_mm: spec.width_mm,
            ..FruitShape::sample(orientation, spec.is_ripe, cultivar, rng)
        };
        let stalk_root = Point::from(spec.stalk_position_mm);
        let branch = Branch {
            lean: Vector2::zeros(),
            bend: Vector2::zeros(),
            ..Branch::sample(stalk_root, rng)
        }
        .with_rib_edge_at(stalk_root, shape.azimuth_rad());
        self.fruit.push(Fruit::new(shape, self.branches.len(), &branch, stalk_root));
        self.branches.push(branch);
    }

    /// Samples which of `shapes` must be the neighbour of an earlier fruit, and then a position for
    /// each. Returns a copy of this orchard with all of them added.
    fn sample_layout(&self, shapes: &[FruitShape], rng: &mut impl Rng) -> Option<Self> {
        // Each pairing gives two fruit a neighbour, and the first fruit cannot be paired.
        let fruit_count = shapes.len() as f64;
        let pairing_probability =
            NEIGHBOR_FRACTION / 2.0 * fruit_count / (fruit_count - 1.0).max(1.0);
        let needs_neighbor: Vec<bool> = (0..shapes.len())
            .map(|index| index > 0 && rng.random_bool(pairing_probability))
            .collect();
        (0..MAX_LAYOUT_ATTEMPTS).find_map(|_| {
            let mut orchard = self.clone();
            let is_complete = shapes.iter().zip(&needs_neighbor).all(|(shape, needs_neighbor)| {
                (0..MAX_POSITION_ATTEMPTS)
                    .any(|_| orchard.try_add_fruit(*shape, *needs_neighbor, rng))
            });
            is_complete.then_some(orchard)
        })
    }

    /// Samples one position for `shape`, and adds the fruit if it meets all constraints. The fruit
    /// attaches to an existing branch if a new branch would be too close to that one.
    fn try_add_fruit(
        &mut self,
        shape: FruitShape,
        needs_neighbor: bool,
        rng: &mut impl Rng,
    ) -> bool {
        let position = Point::new(
            rng.random_range(STALK_X_RANGE_MM),
            rng.random_range(STALK_Y_RANGE_MM),
            rng.random_range(STALK_Z_RANGE_MM),
        );
        let azimuth_rad = shape.azimuth_rad() + rng.random_range(RIB_AZIMUTH_OFFSET_RANGE_RAD);
        let new_branch = Branch::sample(position, rng).with_rib_edge_at(position, azimuth_rad);
        let existing_index = self
            .branches
            .iter()
            .position(|branch| compute_spacing_mm(branch, &new_branch) < MIN_BRANCH_SPACING_MM);
        let branch = existing_index.map_or(&new_branch, |index| &self.branches[index]);

        let fruit_direction = direction_from_azimuth(shape.azimuth_rad());
        let aligned_rib_index = (0..RIB_COUNT).find(|rib_index| {
            branch.get_rib_direction(*rib_index).angle(&fruit_direction) < MAX_RIB_MISALIGNMENT_RAD
        });
        let Some(rib_index) = aligned_rib_index else { return false };
        let stalk_root = branch.get_edge_point(rib_index, position.z);
        let branch_index = existing_index.unwrap_or(self.branches.len());
        let fruit = Fruit::new(shape, branch_index, branch, stalk_root);

        let is_valid = is_in_stalk_region(&stalk_root)
            && (existing_index.is_some() || self.can_add_branch(&new_branch))
            && self.can_add_fruit(&fruit, needs_neighbor);
        if is_valid {
            self.fruit.push(fruit);
            if existing_index.is_none() {
                self.branches.push(new_branch);
            }
        }
        is_valid
    }

    /// Whether `fruit` intersects nothing, and has a neighbour if and only if `needs_neighbor`.
    fn can_add_fruit(&self, fruit: &Fruit, needs_neighbor: bool) -> bool {
        let gaps_mm = self.fruit.iter().map(|other| fruit.estimate_gap_mm(other));
        let min_gap_mm = gaps_mm.fold(f64::INFINITY, f64::min);
        let has_neighbor = min_gap_mm <= MAX_NEIGHBOR_GAP_MM;
        let mut branches = self.branches.iter().enumerate();
        let surface_points = fruit.get_envelope().sample_surface(FRUIT_SAMPLE_COUNT);
        min_gap_mm > 0.0
            && has_neighbor == needs_neighbor
            && branches
                .all(|(index, branch)| index == fruit.branch_index || fruit.is_clear_of(branch))
            && surface_points.iter().all(|point| self.is_clear_of_obstacles(point))
    }

    /// Whether `branch` clears the other branches, the fruit, the obstacles and the stowed robot.
    pub(super) fn can_add_branch(&self, branch: &Branch) -> bool {
        let is_point_free = |point: Point| {
            point.xy().coords.norm() > ROBOT_RADIUS_MM && self.is_clear_of_obstacles(&point)
        };
        self.branches.iter().all(|other| compute_spacing_mm(other, branch) >= MIN_BRANCH_SPACING_MM)
            && self.fruit.iter().all(|fruit| fruit.is_clear_of(branch))
            && branch
                .sample_edges(BRANCH_SAMPLE_Z_RANGE_MM, BRANCH_SAMPLE_STEP_MM)
                .all(is_point_free)
    }

    fn is_clear_of_obstacles(&self, point: &Point) -> bool {
        self.obstacles
            .iter()
            .filter(|obstacle| obstacle.is_present_at_start())
            .all(|obstacle| obstacle.signed_distance(point) > MIN_OBSTACLE_CLEARANCE_MM)
    }
}

fn is_in_stalk_region(point: &Point) -> bool {
    STALK_X_RANGE_MM.contains(&point.x)
        && STALK_Y_RANGE_MM.contains(&point.y)
        && STALK_Z_RANGE_MM.contains(&point.z)
}

/// Samples the fruit that `config` requests, in random order.
fn sample_fruit_shapes(
    config: &OrchardConfig,
    cultivar: Cultivar,
    rng: &mut impl Rng,
) -> Vec<FruitShape> {
    let categories = repeat_n(FruitCategory::RipeFront, config.front_count)
        .chain(repeat_n(FruitCategory::RipeSide, config.side_count))
        .chain(repeat_n(FruitCategory::Unripe, config.unripe_count));
    let mut shapes = Vec::new();
    for category in categories {
        let is_side_facing = match category {
            FruitCategory::RipeFront => false,
            FruitCategory::RipeSide => true,
            FruitCategory::Unripe => rng.random(),
        };
        let orientation = if is_side_facing {
            sample_side_orientation(rng)
        } else {
            sample_front_orientation(rng)
        };
        let is_ripe = category != FruitCategory::Unripe;
        shapes.push(FruitShape::sample(orientation, is_ripe, cultivar, rng));
    }
    shapes.shuffle(rng);
    shapes
}

fn sample_side_orientation(rng: &mut impl Rng) -> FruitOrientation {
    let yaw_sign = if rng.random() { 1.0 } else { -1.0 };
    FruitOrientation {
        yaw_deg: yaw_sign * rng.random_range(SIDE_YAW_RANGE_DEG),
        pitch_deg: rng.random_range(SIDE_PITCH_RANGE_DEG),
    }
}

/// Samples yaw and pitch uniformly in a disc of radius [`MAX_FRONT_ANGLE_DEG`].
fn sample_front_orientation(rng: &mut impl Rng) -> FruitOrientation {
    let angles_deg =
        sample_horizontal_direction(rng) * MAX_FRONT_ANGLE_DEG * rng.random::<f64>().sqrt();
    FruitOrientation { yaw_deg: angles_deg.x, pitch_deg: angles_deg.y }
}

/// Returns the minimum distance between two branches' axes at equal heights in the workspace.
fn compute_spacing_mm(a: &Branch, b: &Branch) -> f64 {
    let height_range_mm = WORKSPACE_MAX_Z_MM - WORKSPACE_MIN_Z_MM;
    (0..=SPACING_INTERVAL_COUNT)
        .map(|step| {
            WORKSPACE_MIN_Z_MM
                + height_range_mm * f64::from(step) / f64::from(SPACING_INTERVAL_COUNT)
        })
        .map(|z_mm| (a.get_axis_point(z_mm) - b.get_axis_point(z_mm)).norm())
        .fold(f64::INFINITY, f64::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generation_succeeds_when_first_pairing_has_no_layout() {
        let scenario = Scenario::parse("orchard.skin = 'any'").unwrap();
        for seed in [4076, 4968, 6866, 9328, 10036, 10685, 11206, 12359] {
            assert_eq!(Orchard::generate(&scenario, seed).unwrap().fruit.len(), 5, "seed {seed}");
        }
    }

    #[test]
    fn occlusion_and_neighbor_rates_match_reference_rig() {
        const TOLERANCE: f64 = 0.04;
        let mut fruit_count = 0;
        let mut occluded_count = 0;
        let mut with_neighbor_count = 0;
        for seed in 0..150 {
            let orchard = Orchard::generate(&Scenario::default(), seed).unwrap();
            for (index, fruit) in orchard.fruit.iter().enumerate() {
                assert!(is_in_stalk_region(&fruit.stalk_root), "seed {seed}, fruit {index}");
                let has_neighbor = orchard.fruit.iter().enumerate().any(|(other_index, other)| {
                    other_index != index && fruit.estimate_gap_mm(other) <= MAX_NEIGHBOR_GAP_MM
                });
                fruit_count += 1;
                occluded_count += u32::from(orchard.compute_occluded_fraction(index) >= 0.1);
                with_neighbor_count += u32::from(has_neighbor);
            }
        }
        let occlusion_rate = f64::from(occluded_count) / f64::from(fruit_count);
        let neighbor_rate = f64::from(with_neighbor_count) / f64::from(fruit_count);
        assert!((occlusion_rate - 1.0 / 3.0).abs() < TOLERANCE, "occlusion rate {occlusion_rate}");
        assert!(
            (neighbor_rate - NEIGHBOR_FRACTION).abs() < TOLERANCE,
            "neighbour rate {neighbor_rate}"
        );
    }
}
