//! Marginalises the joint repeatability errors of one observation.
//!
//! The arm's repeatability is coarser than the camera's resolution, and a joint error moves all dots
//! of an image together. Each observation therefore has six nuisance parameters with Gaussian
//! priors. Their effect is linearised, so they are eliminated in closed form.

use std::array;

use geometry::least_squares::compute_numeric_jacobian;
use geometry::{JOINT_COUNT, Joints};
use nalgebra::{DMatrix, DVector};

use crate::bundle_adjustment::RigModel;
use crate::solver::FINITE_DIFFERENCE_STEP;
use crate::{JointStateWithBacklash, TargetObservation};

/// The standard deviation of a detected dot's pixel coordinates.
const DOT_SIGMA_PX: f64 = 0.1;
/// The standard deviation of a joint's repeatability.
const JOINT_SIGMA_DEG: f64 = 0.015;

/// The linearised effect of joint errors on the reprojection errors of one observation.
pub struct JointNoiseModel {
    /// J: the derivatives of the reprojection errors by the joint angles, both in standard deviations.
    jacobian: DMatrix<f64>,
    /// (JᵀJ + I)⁻¹ Jᵀ: maps reprojection errors to the most probable joint errors.
    gain: DMatrix<f64>,
}

impl JointNoiseModel {
    /// Linearises `model` at the joint angles of `observation`.
    pub fn new(model: &RigModel, observation: &TargetObservation) -> Self {
        let TargetObservation { joint_state, detection } = observation;
        let compute_errors_px = |angles_deg: &DVector<f64>| {
            let joints = Joints(array::from_fn(|joint| angles_deg[joint]));
            let perturbed = JointStateWithBacklash { joints, ..*joint_state };
            model.compute_reprojection_errors_px(&perturbed, detection).into()
        };
        let angles_deg = DVector::from_column_slice(&joint_state.joints.0);
        let jacobian =
            compute_numeric_jacobian(&angles_deg, FINITE_DIFFERENCE_STEP, compute_errors_px)
                * (JOINT_SIGMA_DEG / DOT_SIGMA_PX);
        let normal_matrix =
            jacobian.tr_mul(&jacobian) + DMatrix::identity(JOINT_COUNT, JOINT_COUNT);
        let gain = match normal_matrix.cholesky() {
            Some(cholesky) => cholesky.solve(&jacobian.transpose()),
            None => jacobian.transpose() * 0.0,
        };
        Self { jacobian, gain }
    }

    /// The residuals for `errors_px`, in standard deviations: the reprojection errors that the joint
    /// errors do not explain, followed by the joint errors.
    pub fn whiten_errors(&self, errors_px: Vec<f64>) -> Vec<f64> {
        let pixel_errors = DVector::from(errors_px) / DOT_SIGMA_PX;
        let joint_errors = &self.gain * &pixel_errors;
        let unexplained_errors = pixel_errors - &self.jacobian * &joint_errors;
        unexplained_errors.iter().chain(&joint_errors).copied().collect()
    }
}
