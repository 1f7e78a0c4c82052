//! The closed-form solution of the hand-eye problem `AX = XB`, by Park and Martin (1994).

use geometry::{Pose, Vector};
use nalgebra::{Matrix3, Rotation3, UnitQuaternion};

use crate::CalibrationError;
use crate::observation::iter_pairs;

/// The minimum RMS rotation between two poses, about each of two principal axes.
const MIN_ROTATION_DEG: f64 = 5.0;
/// Larger rotations are ignored, since near 180° noise can flip the rotation axis.
const MAX_ROTATION_DEG: f64 = 170.0;

/// The two poses of one image, relative to a reference frame in which the target is stationary.
#[derive(Clone, Copy, Debug)]
pub struct PosePair {
    /// The pose of the camera's parent frame, in the reference frame.
    pub mount_pose: Pose,
    /// The pose of the target, in the camera frame.
    pub target_pose: Pose,
}

/// The relative motion between two images.
struct RelativeMotion {
    /// `A`: the motion of the camera's parent frame.
    mount: Pose,
    /// `B`: the motion of the camera.
    camera: Pose,
}

/// The camera's pose `X` in its parent frame, for which `mount_pose * X * target_pose` is the same
/// for all `pose_pairs`.
pub fn solve_park_martin(pose_pairs: &[PosePair]) -> Result<Pose, CalibrationError> {
    let motions: Vec<RelativeMotion> = iter_pairs(pose_pairs)
        .map(|(first, second)| RelativeMotion {
            mount: second.mount_pose.inv_mul(&first.mount_pose),
            camera: second.target_pose * first.target_pose.inverse(),
        })
        .filter(|motion| motion.mount.rotation.angle() < MAX_ROTATION_DEG.to_radians())
        .collect();
    check_rotation_diversity(&motions)?;

    let outer_products = motions.iter().map(|RelativeMotion { mount, camera }| {
        mount.rotation.scaled_axis() * camera.rotation.scaled_axis().transpose()
    });
    let rotation = project_to_rotation(outer_products.sum());

    // The normal equations of (R_A − I) t_X = R_X t_B − t_A.
    let mut normal_matrix = Matrix3::zeros();
    let mut normal_vector = Vector::zeros();
    for RelativeMotion { mount, camera } in &motions {
        let coefficients = mount.rotation.to_rotation_matrix().matrix() - Matrix3::identity();
        let constants = rotation * camera.translation.vector - mount.translation.vector;
        normal_matrix += coefficients.tr_mul(&coefficients);
        normal_vector += coefficients.tr_mul(&constants);
    }
    let inverse = normal_matrix.try_inverse().ok_or(CalibrationError::SingleRotationAxis)?;
    Ok(Pose::from_parts((inverse * normal_vector).into(), rotation))
}

/// Fails unless the rotation vectors of `motions` have two principal components of at least
/// [`MIN_ROTATION_DEG`].
fn check_rotation_diversity(motions: &[RelativeMotion]) -> Result<(), CalibrationError> {
    let scatter_matrix: Matrix3<f64> = motions
        .iter()
        .map(|motion| motion.mount.rotation.scaled_axis())
        .map(|vector| vector * vector.transpose() / motions.len() as f64)
        .sum();
    let [primary_deg, secondary_deg, _] =
        scatter_matrix.singular_values().map(|variance| variance.sqrt().to_degrees()).into();
    if primary_deg < MIN_ROTATION_DEG {
        return Err(CalibrationError::InsufficientRotation { rotation_deg: primary_deg });
    }
    if secondary_deg < MIN_ROTATION_DEG {
        return Err(CalibrationError::SingleRotationAxis);
    }
    Ok(())
}

/// The rotation nearest to `matrix` in the Frobenius norm, by SVD.
pub(crate) fn project_to_rotation(matrix: Matrix3<f64>) -> UnitQuaternion<f64> {
    let svd = matrix.svd(true, true);
    let (mut u, v_transposed) = svd.u.zip(svd.v_t).expect("U and Vᵀ were requested");
    let handedness = (u * v_transposed).determinant();
    u.column_mut(2).scale_mut(handedness);
    Rotation3::from_matrix_unchecked(u * v_transposed).into()
}
