//! The settings of the least-squares solver, which all calibration steps share.

use geometry::least_squares::{LevenbergMarquardt, minimize};
use nalgebra::DVector;

/// The forward-difference step. Parameters are scaled to the order of one.
pub const FINITE_DIFFERENCE_STEP: f64 = 1e-7;
/// The solver stops when the relative change of the cost or of the parameters is below this value.
const TOLERANCE: f64 = 1e-7;

/// The `parameter_count` parameters that minimise the squared residuals, starting from zero.
///
/// The caller detects a failure to converge by the size of the final residuals.
pub fn minimize_from_zero(
    parameter_count: usize,
    compute_residuals: &dyn Fn(&DVector<f64>) -> DVector<f64>,
) -> DVector<f64> {
    let solver = LevenbergMarquardt::new().with_ftol(TOLERANCE).with_xtol(TOLERANCE);
    let initial = DVector::zeros(parameter_count);
    minimize(solver, FINITE_DIFFERENCE_STEP, initial, compute_residuals).parameters
}
