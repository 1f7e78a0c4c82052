//! Nonlinear least squares: Levenberg-Marquardt with a forward-difference Jacobian.

use levenberg_marquardt::LeastSquaresProblem;
pub use levenberg_marquardt::LevenbergMarquardt;
use nalgebra::allocator::{Allocator, Reallocator};
use nalgebra::{DVector, DefaultAllocator, Dim, DimMax, DimMin, Dyn, OMatrix, OVector, Owned, U1};

/// The result of [`minimize`]. `N` is the number of parameters.
pub struct Solution<N: Dim>
where
    DefaultAllocator: Allocator<N>,
{
    /// The parameters after the last accepted step.
    pub parameters: OVector<f64, N>,
    /// Half the sum of the squared residuals at `parameters`.
    pub cost: f64,
}

/// Minimises the sum of the squares of `compute_residuals`, starting from `initial`.
///
/// `solver` holds the termination criteria. A run that does not converge is not an error: the
/// caller checks the cost or the residuals.
pub fn minimize<N: Dim>(
    solver: LevenbergMarquardt<f64>,
    finite_difference_step: f64,
    initial: OVector<f64, N>,
    compute_residuals: impl Fn(&OVector<f64, N>) -> DVector<f64>,
) -> Solution<N>
where
    Dyn: DimMin<N> + DimMax<N, Output = Dyn>,
    DefaultAllocator: Allocator<N> + Reallocator<f64, Dyn, N, Dyn, N>,
{
    let problem =
        ResidualProblem { compute_residuals, finite_difference_step, parameters: initial };
    let (problem, report) = solver.minimize(problem);
    Solution { parameters: problem.parameters, cost: report.objective_function }
}

/// The Jacobian of `function` at `parameters`, by forward differences of size `step`.
pub fn compute_numeric_jacobian<N: Dim>(
    parameters: &OVector<f64, N>,
    step: f64,
    function: impl Fn(&OVector<f64, N>) -> DVector<f64>,
) -> OMatrix<f64, Dyn, N>
where
    DefaultAllocator: Allocator<N> + Allocator<Dyn, N>,
{
    let (parameter_count, _) = parameters.shape_generic();
    let values = function(parameters);
    let mut jacobian = OMatrix::zeros_generic(Dyn(values.len()), parameter_count);
    for index in 0..parameters.len() {
        let mut perturbation = OVector::zeros_generic(parameter_count, U1);
        perturbation[index] = step;
        let derivatives = (function(&(parameters + perturbation)) - &values) / step;
        jacobian.set_column(index, &derivatives);
    }
    jacobian
}

/// Adapts a residual function to the solver's trait.
struct ResidualProblem<N: Dim, F>
where
    DefaultAllocator: Allocator<N>,
{
    compute_residuals: F,
    finite_difference_step: f64,
    parameters: OVector<f64, N>,
}

impl<N: Dim, F> LeastSquaresProblem<f64, Dyn, N> for ResidualProblem<N, F>
where
    F: Fn(&OVector<f64, N>) -> DVector<f64>,
    DefaultAllocator: Allocator<N> + Allocator<Dyn, N>,
{
    type ResidualStorage = nalgebra::VecStorage<f64, Dyn, U1>;
    type JacobianStorage = Owned<f64, Dyn, N>;
    type ParameterStorage = Owned<f64, N>;

    fn set_params(&mut self, parameters: &OVector<f64, N>) {
        self.parameters.copy_from(parameters);
    }

    fn params(&self) -> OVector<f64, N> {
        self.parameters.clone()
    }

    fn residuals(&self) -> Option<DVector<f64>> {
        Some((self.compute_residuals)(&self.parameters))
    }

    fn jacobian(&self) -> Option<OMatrix<f64, Dyn, N>> {
        Some(compute_numeric_jacobian(
            &self.parameters,
            self.finite_difference_step,
            &self.compute_residuals,
        ))
    }
}

#[cfg(test)]
mod tests {
    use nalgebra::Vector2;

    use super::*;

    fn compute_rosenbrock_residuals(point: &Vector2<f64>) -> DVector<f64> {
        DVector::from(vec![10.0 * (point.y - point.x * point.x), 1.0 - point.x, 3.0])
    }

    #[test]
    fn minimize_finds_the_minimum_of_the_rosenbrock_function() {
        let initial = Vector2::new(-1.2, 1.0);
        let solution =
            minimize(LevenbergMarquardt::new(), 1e-7, initial, compute_rosenbrock_residuals);
        assert!((solution.parameters - Vector2::new(1.0, 1.0)).norm() < 1e-4);
        assert!((solution.cost - 4.5).abs() < 1e-6);
    }

    #[test]
    fn numeric_jacobian_matches_the_analytic_derivatives() {
        let point = Vector2::new(2.0, 1.0);
        let jacobian = compute_numeric_jacobian(&point, 1e-7, compute_rosenbrock_residuals);
        let expected = nalgebra::Matrix3x2::new(-40.0, 10.0, -1.0, 0.0, 0.0, 0.0);
        assert!((jacobian - expected).norm() < 1e-4);
    }
}
