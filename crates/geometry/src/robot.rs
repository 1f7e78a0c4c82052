//! The robot description: the arm, the tool and the camera's mount.

use nalgebra::{Matrix3, Rotation3};
use serde::{Deserialize, Serialize};

use crate::{Arm, CameraMount, CollisionModel, Joints, Point, Pose, Vector};

/// The dimensions of the tool: a hollow cylinder that slides over a fruit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cup {
    /// The distance from the flange to the rim.
    pub length_mm: f64,
    /// The distance from the rim to the bottom.
    pub depth_mm: f64,
    /// The inner diameter of the wall.
    pub inner_diameter_mm: f64,
    /// The outer diameter of the wall.
    pub outer_diameter_mm: f64,
}

impl Cup {
    /// The mean of the inner and outer radii.
    pub fn mean_radius_mm(&self) -> f64 {
        (self.inner_diameter_mm + self.outer_diameter_mm) / 4.0
    }

    /// Half the wall's thickness, which is also the radius of the rim's rounded edge.
    pub fn half_wall_thickness_mm(&self) -> f64 {
        (self.outer_diameter_mm - self.inner_diameter_mm) / 4.0
    }
}

/// An arm with its cup and camera.
///
/// The tool frame has its origin, the tool centre point (TCP), at the centre of the rim. Its x axis
/// points out of the cup, and its z axis toward the wrist camera.
#[derive(Clone, Debug)]
pub struct Robot {
    /// The kinematic model.
    pub arm: Arm,
    /// The tool on the flange.
    pub cup: Cup,
    /// The camera's extrinsics.
    pub camera: CameraMount,
}

impl Robot {
    /// The tool frame's pose in the flange frame.
    fn tool_in_flange(&self) -> Pose {
        let axes = Matrix3::from_columns(&[Vector::z(), -Vector::y(), Vector::x()]);
        let rotation = Rotation3::from_matrix_unchecked(axes).into();
        Pose::from_parts((Vector::z() * self.cup.length_mm).into(), rotation)
    }

    /// The tool frame's pose in the base frame, at `joints`.
    pub fn compute_tool_pose(&self, joints: &Joints) -> Pose {
        self.arm.forward_kinematics(joints) * self.tool_in_flange()
    }

    /// The TCP's position in the base frame, at `joints`.
    pub fn tcp_position(&self, joints: &Joints) -> Point {
        self.compute_tool_pose(joints) * Point::origin()
    }

    /// The joint angles nearest to `seed` at which the tool frame is at `tool_pose`.
    pub fn solve_inverse_kinematics(&self, tool_pose: &Pose, seed: &Joints) -> Option<Joints> {
        let flange_pose = tool_pose * self.tool_in_flange().inverse();
        self.arm.solve_inverse_kinematics(&flange_pose, seed)
    }

    /// The collision geometry at `joints`.
    pub fn build_collision_model(&self, joints: &Joints) -> CollisionModel {
        let (flange_pose, skeleton) = self.arm.compute_skeleton(joints);
        CollisionModel::new(self, flange_pose * self.tool_in_flange(), skeleton)
    }
}
