//! Procedural meshes of the objects in a scene.

mod branch;
mod equipment;
mod flower;
mod fruit;
mod ground;
mod skin_texture;

pub use branch::build_branch_mesh;
pub use equipment::{build_cup_mesh, build_link_mesh, build_obstacle_mesh, build_target_mesh};
pub use flower::build_flower_mesh;
pub use fruit::build_fruit_mesh;
pub use ground::build_ground_mesh;

use super::mesh::Color;

const BLACK: Color = [0.0; 3];
