//! Contact generation between the robot's signed distance field and a sphere swept along a curve.

use geometry::{CollisionModel, Point, RobotPart, Vector};

use crate::robot_surface::{compute_signed_distance, compute_surface_normal};

/// The minimum step along a curve. The cup's wall is thicker, so no minimum of distance is missed.
const MIN_STEP_MM: f64 = 3.0;
/// The upper bound of a curve's arc length per unit of its parameter.
const LIPSCHITZ_CONSTANT: f64 = 1.1;
/// The distance bound advances by this fraction of the current distance, and by at least the minimum.
const BOUND_STEP_FRACTION: f64 = 0.25;
const MIN_BOUND_STEP_MM: f64 = 10.0;
const BISECTION_ITERATION_COUNT: usize = 7;
const FINITE_DIFFERENCE_STEP_MM: f64 = 0.005;
/// A wall contact is on the rim if its normal is within 60° of the cup's axis.
const MIN_RIM_NORMAL_COSINE: f64 = 0.5;

#[derive(Clone, Copy, Debug)]
pub enum ContactKind {
    /// The front of the rim against a branch or an obstacle.
    Rim,
    /// Any other surface of the robot against a branch or an obstacle.
    Lateral,
    /// The robot against a fruit's body. The stalk bends, but is rigid along `axis`.
    Fruit { fruit_index: usize, axis: Vector },
    /// The closed grip on an attached fruit.
    Grasp,
}

#[derive(Clone, Copy, Debug)]
pub struct Contact {
    pub part: RobotPart,
    pub kind: ContactKind,
    pub position: Point,
    /// The direction of the force that the robot applies.
    pub normal: Vector,
    /// The signed distance, which is negative for a penetration.
    pub gap_mm: f64,
}

impl Contact {
    pub fn new(robot: &CollisionModel, part: RobotPart, position: Point, gap_mm: f64) -> Self {
        let normal = compute_surface_normal(robot, part, &position);
        let is_on_rim =
            part == RobotPart::CupWall && normal.dot(&robot.tool_axis()) > MIN_RIM_NORMAL_COSINE;
        let kind = if is_on_rim { ContactKind::Rim } else { ContactKind::Lateral };
        Self { part, kind, position, normal, gap_mm }
    }

    pub fn is_on_cup(&self) -> bool {
        matches!(self.part, RobotPart::CupWall | RobotPart::CupBottom)
    }

    /// Returns the signed fraction of this contact's force that the cup's axial sensor measures.
    pub fn compute_axial_fraction(&self, robot: &CollisionModel) -> f64 {
        if self.is_on_cup() { self.normal.dot(&robot.tool_axis()) } else { 0.0 }
    }
}

/// The points within `radius_mm` of `curve`, whose parameter runs from `start_mm` to `end_mm`.
pub struct SweptSphere<F> {
    pub curve: F,
    pub start_mm: f64,
    pub end_mm: f64,
    pub radius_mm: f64,
}

impl<F: Fn(f64) -> Point> SweptSphere<F> {
    fn evaluate_curve(&self, parameter_mm: f64) -> Point {
        (self.curve)(parameter_mm.min(self.end_mm))
    }

    /// Returns a lower bound of the distance to `parts`, from coarse samples and the Lipschitz constant.
    pub fn compute_distance_bound(&self, robot: &CollisionModel, parts: &[RobotPart]) -> f64 {
        let mut parameter_mm = self.start_mm;
        let mut bound_mm = f64::INFINITY;
        loop {
            let point = self.evaluate_curve(parameter_mm);
            let distances_mm =
                parts.iter().map(|part| compute_signed_distance(robot, *part, &point));
            let distance_mm = distances_mm.fold(f64::INFINITY, f64::min);
            let step_mm = (BOUND_STEP_FRACTION * distance_mm).max(MIN_BOUND_STEP_MM);
            bound_mm = bound_mm.min(distance_mm - LIPSCHITZ_CONSTANT * step_mm - self.radius_mm);
            if parameter_mm >= self.end_mm {
                return bound_mm;
            }
            parameter_mm += step_mm;
        }
    }

    /// Calls `on_contact` at each local minimum of the distance to `parts` that is below `margin_mm`.
    /// Sphere tracing along the curve brackets each minimum, and bisection refines it.
    pub fn find_contacts(
        &self,
        robot: &CollisionModel,
        parts: &[RobotPart],
        margin_mm: f64,
        on_contact: &mut impl FnMut(Contact),
    ) {
        for &part in parts {
            let compute_gap_mm = |parameter_mm: f64| {
                compute_signed_distance(robot, part, &self.evaluate_curve(parameter_mm))
                    - self.radius_mm
            };
            let mut parameter_mm = self.start_mm;
            let mut previous_gap_mm = f64::INFINITY;
            let mut gap_mm = compute_gap_mm(parameter_mm);
            while parameter_mm <= self.end_mm {
                let step_mm = ((gap_mm - margin_mm) / LIPSCHITZ_CONSTANT).max(MIN_STEP_MM);
                let next_gap_mm = compute_gap_mm(parameter_mm + step_mm);
                let is_local_minimum = gap_mm < previous_gap_mm && gap_mm <= next_gap_mm;
                if is_local_minimum && gap_mm < margin_mm + MIN_STEP_MM {
                    let low_mm = (parameter_mm - MIN_STEP_MM).max(self.start_mm);
                    let argmin_mm =
                        find_minimum(compute_gap_mm, low_mm, parameter_mm + MIN_STEP_MM);
                    let min_gap_mm = compute_gap_mm(argmin_mm);
                    if min_gap_mm < margin_mm {
                        let position = self.evaluate_curve(argmin_mm);
                        on_contact(Contact::new(robot, part, position, min_gap_mm));
                    }
                }
                parameter_mm += step_mm;
                previous_gap_mm = gap_mm;
                gap_mm = next_gap_mm;
            }
        }
    }
}

/// Returns the argument between `low` and `high` that minimises `function`, by bisection on the sign
/// of its central difference.
fn find_minimum(function: impl Fn(f64) -> f64, mut low: f64, mut high: f64) -> f64 {
    for _ in 0..BISECTION_ITERATION_COUNT {
        let midpoint = (low + high) / 2.0;
        let is_decreasing = function(midpoint + FINITE_DIFFERENCE_STEP_MM)
            < function(midpoint - FINITE_DIFFERENCE_STEP_MM);
        if is_decreasing {
            low = midpoint;
        } else {
            high = midpoint;
        }
    }
    (low + high) / 2.0
}
