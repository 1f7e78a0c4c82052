//! Orientations and direction samples that are derived from one direction vector.

use nalgebra::{Rotation3, UnitQuaternion};

use crate::{Point, Pose, Vector};

/// The pose at `origin` with its x axis along `forward`, and zero roll.
pub fn look_along(origin: Point, forward: &Vector) -> Pose {
    let pitch = (-forward.z).atan2(forward.xy().norm());
    let yaw = forward.y.atan2(forward.x);
    Pose::from_parts(origin.into(), UnitQuaternion::from_euler_angles(0.0, pitch, yaw))
}

/// Unit vectors within `half_angle_deg` of `axis`, on a pitch and yaw grid of `step_deg`, sorted by
/// their angle from `axis`.
pub fn sample_cone_directions(axis: &Vector, half_angle_deg: f64, step_deg: f64) -> Vec<Vector> {
    let max_step = (half_angle_deg / step_deg) as i32;
    let mut rotations_deg = Vec::new();
    for yaw_step in -max_step..=max_step {
        for pitch_step in -max_step..=max_step {
            let rotation_deg = Vector::new(0.0, pitch_step.into(), yaw_step.into()) * step_deg;
            if rotation_deg.norm() <= half_angle_deg {
                rotations_deg.push(rotation_deg);
            }
        }
    }
    rotations_deg.sort_by(|a, b| a.norm().total_cmp(&b.norm()));

    let cone_pose = look_along(Point::origin(), axis);
    rotations_deg
        .iter()
        .map(|rotation_deg| Rotation3::new(rotation_deg.map(f64::to_radians)))
        .map(|rotation| cone_pose * (rotation * Vector::x()))
        .collect()
}
