//! Arm kinematics, the collision model, the camera model, and the numerics that other crates share.
//!
//! Lengths are in millimetres and joint angles in degrees, as in the arm's serial protocol. A
//! [`Point`] is in the arm's base frame: x toward the plants, y left, z up. The camera measures an
//! [`OpticalPoint`], which only a [`CameraPose`] converts to a `Point`.

mod arm;
mod camera;
mod collision_model;
mod dh_table;
mod direction;
mod distance;
mod frame;
mod joints;
pub mod least_squares;
mod robot;
mod serde_array;
mod spheroid;
pub mod statistics;
mod voxel;

pub use arm::Arm;
pub use camera::{CameraMount, CameraPose, Intrinsics, Mount, OpticalPoint};
pub use collision_model::{CollisionModel, LINK_RADIUS_MM, RobotPart};
pub use dh_table::ArmSize;
pub use direction::{look_along, sample_cone_directions};
pub use distance::{compute_segment_distance, compute_signed_box_distance};
pub use frame::{DepthFrame, Frame};
pub use joints::{JOINT_COUNT, Joints};
pub use robot::{Cup, Robot};
pub use serde_array::deserialize_exact_array;
pub use spheroid::Spheroid;
pub use voxel::{compute_voxel_centre, to_voxel_index, to_voxel_key};

/// A position, in millimetres.
pub type Point = nalgebra::Point3<f64>;
/// A displacement in millimetres, or a direction.
pub type Vector = nalgebra::Vector3<f64>;
/// A rigid transform: the position and orientation of a coordinate frame.
pub type Pose = nalgebra::Isometry3<f64>;
