//! The rest geometry of the plants and obstacles, and its random generation.

mod background;
mod branch;
mod fruit;
mod generator;
mod obstacle;
mod occlusion;

pub use branch::{Branch, RIB_COUNT, RIB_EDGE_RADIUS_MM};
pub use fruit::Fruit;
pub use obstacle::{Capsule, Obstacle};

/// The height of the ground in the arm's base frame.
pub const GROUND_Z_MM: f64 = -350.0;

/// All objects of a scene except the robot and the ground.
#[derive(Clone, Debug, Default)]
pub struct Orchard {
    pub branches: Vec<Branch>,
    pub fruit: Vec<Fruit>,
    pub obstacles: Vec<Obstacle>,
}

impl Orchard {
    /// Removes the branches whose anchor has a lateral offset greater than `max_y_mm`. Branches up
    /// to the last one with fruit are kept, so that each fruit's branch index stays valid.
    pub fn remove_branches_beyond(&mut self, max_y_mm: f64) {
        let kept_count = self.fruit.iter().map(|fruit| fruit.branch_index + 1).max().unwrap_or(0);
        self.branches
            .extract_if(kept_count.., |branch| branch.anchor.y.abs() > max_y_mm)
            .for_each(drop);
    }
}
