//! The static inputs to rendering for one run: meshes, lighting and the camera model.

use geometry::{CollisionModel, Mount, Pose, look_along};

use super::lighting::Lighting;
use super::mesh::Mesh;
use super::models::{
    build_branch_mesh, build_cup_mesh, build_flower_mesh, build_fruit_mesh, build_ground_mesh,
    build_link_mesh, build_obstacle_mesh,
};
use super::stereo::StereoModel;
use crate::calibration_errors::CalibrationErrors;
use crate::orchard::Orchard;
use crate::rng::RngStream;
use crate::scenario::{Light, Scenario};
use crate::world::World;

/// The object that a mesh represents. Each value is an index into the corresponding list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SceneObject {
    Fruit(usize),
    /// The flower of this fruit.
    Flower(usize),
    Cup,
    Branch(usize),
    Obstacle(usize),
    Ground,
    ArmLink(usize),
}

pub struct RenderScene {
    pub(super) lighting: Lighting,
    pub(super) stereo_model: StereoModel,
    pub(super) seed: u64,
    /// The fruit meshes come first, so that a mesh index below `fruit_count` is a fruit index.
    pub(super) meshes: Vec<(SceneObject, Mesh)>,
    pub(super) fruit_count: usize,
}

impl RenderScene {
    pub fn new(
        orchard: &Orchard,
        robot: &CollisionModel,
        scenario: &Scenario,
        calibration_errors: CalibrationErrors,
        seed: u64,
    ) -> Self {
        let mut meshes = Vec::new();
        for (index, fruit) in orchard.fruit.iter().enumerate() {
            meshes.push((SceneObject::Fruit(index), build_fruit_mesh(fruit)));
        }
        for (index, fruit) in orchard.fruit.iter().enumerate() {
            meshes.push((SceneObject::Flower(index), build_flower_mesh(fruit)));
        }
        meshes.push((SceneObject::Cup, build_cup_mesh(&robot.cup, robot.mount)));
        for (index, branch) in orchard.branches.iter().enumerate() {
            meshes.push((SceneObject::Branch(index), build_branch_mesh(branch)));
        }
        for (index, obstacle) in orchard.obstacles.iter().enumerate() {
            meshes.push((SceneObject::Obstacle(index), build_obstacle_mesh(obstacle)));
        }
        meshes.push((SceneObject::Ground, build_ground_mesh()));
        // The links are always behind a wrist camera.
        if robot.mount == Mount::Fixed {
            for (index, [start, end]) in robot.link_segments().enumerate() {
                meshes.push((SceneObject::ArmLink(index), build_link_mesh((end - start).norm())));
            }
        }
        let disparity_sigma_px = scenario.rig.depth_noise_px;
        Self {
            lighting: Lighting::sample(scenario.light, &mut RngStream::Lighting.create_rng(seed)),
            stereo_model: StereoModel { calibration_errors, disparity_sigma_px },
            seed,
            meshes,
            fruit_count: orchard.fruit.len(),
        }
    }

    pub fn calibration_errors(&self) -> CalibrationErrors {
        self.stereo_model.calibration_errors
    }

    pub fn light(&self) -> Light {
        self.lighting.condition
    }
}

impl SceneObject {
    /// Returns the pose of the object's mesh in the orchard frame, or `None` if it is not rendered.
    pub(super) fn get_pose(self, world: &World, robot: &CollisionModel) -> Option<Pose> {
        match self {
            // A detached fruit is inside the cup or has left the scene.
            Self::Fruit(index) | Self::Flower(index) => world.get_fruit_transform(index),
            Self::Cup => Some(robot.tool_pose),
            Self::Branch(index) => Some(world.get_branch_transform(index)),
            Self::Obstacle(index) => world.is_obstacle_present[index].then(Pose::identity),
            Self::Ground => Some(Pose::identity()),
            Self::ArmLink(index) => {
                let [start, end] = robot.link_segments().nth(index)?;
                Some(look_along(start, &(end - start)))
            }
        }
    }
}
