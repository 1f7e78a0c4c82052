//! Adds the branches without fruit, the trellis post and the trellis wire to an orchard.

use std::ops::Range;

use geometry::Point;
use rand::prelude::*;

use super::branch::sample_horizontal_direction;
use super::{Branch, Obstacle, Orchard};
use crate::scenario::ObstacleKind;

const ANCHOR_Z_MM: f64 = 470.0;

// Candidates for the front row, which holds the fruit. Those that do not fit are discarded.
const FRONT_CANDIDATE_COUNT: usize = 40;
const FRONT_X_RANGE_MM: Range<f64> = 630.0..690.0;
const FRONT_Y_RANGE_MM: Range<f64> = -750.0..750.0;

/// The background starts this far behind the rearmost stalk, and not before [`MIN_BACKGROUND_X_MM`].
const BACKGROUND_OFFSET_MM: f64 = 170.0;
const MIN_BACKGROUND_X_MM: f64 = 810.0;
/// The maximum additional length of a background branch at its lower end.
const MAX_EXTENSION_MM: f64 = 300.0;

// The x offsets are relative to the start of the background.
const POST_X_OFFSET_MM: f64 = 180.0;
const POST_Y_RANGE_MM: Range<f64> = -400.0..400.0;
const WIRE_X_OFFSET_MM: f64 = -20.0;
const WIRE_Z_RANGE_MM: Range<f64> = 400.0..700.0;

/// A slab of background branches, which may intersect each other.
struct BackgroundLayer {
    branch_count: usize,
    /// Relative to the start of the background.
    x_offset_range_mm: Range<f64>,
    half_width_mm: f64,
    /// A lean in a random direction, which is added to each branch's own.
    extra_lean_mm_per_m: f64,
}

const LAYERS: [BackgroundLayer; 3] = [
    BackgroundLayer {
        branch_count: 22,
        x_offset_range_mm: 0.0..150.0,
        half_width_mm: 900.0,
        extra_lean_mm_per_m: 0.0,
    },
    BackgroundLayer {
        branch_count: 30,
        x_offset_range_mm: 150.0..600.0,
        half_width_mm: 1500.0,
        extra_lean_mm_per_m: 150.0,
    },
    BackgroundLayer {
        branch_count: 50,
        x_offset_range_mm: 1400.0..2000.0,
        half_width_mm: 3200.0,
        extra_lean_mm_per_m: 300.0,
    },
];

impl BackgroundLayer {
    fn sample_branch(&self, background_x_mm: f64, rng: &mut impl Rng) -> Branch {
        let x_mm = background_x_mm + rng.random_range(self.x_offset_range_mm.clone());
        let y_mm = rng.random_range(-self.half_width_mm..self.half_width_mm);
        let mut branch = Branch::sample(Point::new(x_mm, y_mm, ANCHOR_Z_MM), rng);
        branch.lean += sample_horizontal_direction(rng) * self.extra_lean_mm_per_m / 1000.0;
        branch.bottom_z_mm -= rng.random_range(0.0..MAX_EXTENSION_MM);
        branch
    }
}

impl Orchard {
    pub(super) fn add_background(&mut self, rng: &mut impl Rng) {
        for _ in 0..FRONT_CANDIDATE_COUNT {
            let x_mm = rng.random_range(FRONT_X_RANGE_MM);
            let y_mm = rng.random_range(FRONT_Y_RANGE_MM);
            let branch = Branch::sample(Point::new(x_mm, y_mm, ANCHOR_Z_MM), rng);
            if self.can_add_branch(&branch) {
                self.branches.push(branch);
            }
        }

        let background_x_mm = self
            .fruit
            .iter()
            .map(|fruit| fruit.stalk_root.x + BACKGROUND_OFFSET_MM)
            .fold(MIN_BACKGROUND_X_MM, f64::max);
        for layer in &LAYERS {
            for _ in 0..layer.branch_count {
                self.branches.push(layer.sample_branch(background_x_mm, rng));
            }
        }

        let post_y_mm = rng.random_range(POST_Y_RANGE_MM);
        let post_position = Point::new(background_x_mm + POST_X_OFFSET_MM, post_y_mm, 0.0);
        self.obstacles.push(Obstacle::new(ObstacleKind::Post, post_position));
        let wire_z_mm = rng.random_range(WIRE_Z_RANGE_MM);
        let wire_position = Point::new(background_x_mm + WIRE_X_OFFSET_MM, 0.0, wire_z_mm);
        self.obstacles.push(Obstacle::new(ObstacleKind::Wire, wire_position));
    }
}
