//! Measures the error of the controller's estimate of each target's centre.

use geometry::{Point, Robot};

use super::SimulationState;

/// The error is measured when the fruit's surface first comes this close to the cup's opening.
const ARRIVAL_DISTANCE_MM: f64 = 10.0;
/// A fruit whose centre is further from the tool centre point needs no test of its surface points.
const BROAD_PHASE_DISTANCE_MM: f64 = 200.0;

#[derive(Default)]
pub struct PositionErrorMonitor {
    /// The controller's estimate, in the base frame.
    reported_centre: Option<Point>,
    /// Whether the error of the current attempt has been recorded.
    is_measured: bool,
    /// The absolute error of each attempt in the tool frame: lateral, vertical and axial.
    pub errors_mm: Vec<[f64; 3]>,
}

impl PositionErrorMonitor {
    /// An attempt ends when the controller reports no `centre`.
    pub fn set_reported_target(&mut self, centre: Option<Point>) {
        self.reported_centre = centre;
        self.is_measured &= centre.is_some();
    }

    /// `controller_model` is the robot in whose coordinates the controller reports its target.
    pub fn observe_step(&mut self, state: &SimulationState, controller_model: &Robot) {
        let Some(reported_centre) = self.reported_centre.filter(|_| !self.is_measured) else {
            return;
        };
        let Some((fruit_index, true_centre)) = find_nearest_fruit(state, &reported_centre) else {
            return;
        };
        if !has_arrived(state, fruit_index, &true_centre) {
            return;
        }
        let assumed_tool_pose =
            controller_model.compute_tool_pose(&state.arm.mechanics.motor_angles);
        let reported_in_tool = assumed_tool_pose.inverse_transform_point(&reported_centre);
        let true_in_tool = state.collision_model.tool_pose.inverse_transform_point(&true_centre);
        let error_mm = (reported_in_tool - true_in_tool).abs();
        self.errors_mm.push([error_mm.y, error_mm.z, error_mm.x]);
        self.is_measured = true;
    }
}

/// Returns the index and the centre, in the orchard frame, of the attached fruit that is nearest to
/// `position`, which is in the base frame.
fn find_nearest_fruit(state: &SimulationState, position: &Point) -> Option<(usize, Point)> {
    let distance_mm = |centre: &Point| (centre - state.base_offset - position).norm();
    let centres = state.world.iter_fruit_centres();
    centres.min_by(|(_, a), (_, b)| distance_mm(a).total_cmp(&distance_mm(b)))
}

/// The distance is measured to the disc that the rim bounds, since a small fruit enters the cup
/// without approaching the rim itself.
fn has_arrived(state: &SimulationState, fruit_index: usize, centre: &Point) -> bool {
    let robot = state.collision_model;
    let is_near_opening = |point: Point| {
        let radial_gap_mm = (point.yz().coords.norm() - robot.cup.mean_radius_mm()).max(0.0);
        point.x.hypot(radial_gap_mm) < ARRIVAL_DISTANCE_MM
    };
    (centre - robot.tcp_position()).norm() < BROAD_PHASE_DISTANCE_MM
        && state.world.iter_surface_points(fruit_index, &robot.tool_pose).any(is_near_opening)
}
