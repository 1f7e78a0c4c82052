//! Time-optimal path parameterisation (TOPP), from rest to rest.
//!
//! The path parameter is the waypoint index. A forward and a backward pass bound its squared rate at each
//! waypoint by the limits on joint speed, tool speed and joint acceleration.

use geometry::{Joints, Point, Robot};
use settings::MotionLimits;

use crate::Path;

/// The path's curvature may use this fraction of a joint's acceleration. The rest changes the speed.
const CURVATURE_ACCELERATION_FRACTION: f64 = 0.9;
/// Floor on a derivative's magnitude, which keeps the limits finite where no joint moves.
const MIN_DERIVATIVE: f64 = 1e-9;
/// Cap on the path acceleration, in waypoints per second squared, for the same purpose.
const MAX_PATH_ACCELERATION: f64 = 1e12;

/// The timing of one waypoint.
#[derive(Clone, Copy, Debug)]
struct Knot {
    time_s: f64,
    /// In waypoints per second.
    rate: f64,
}

/// A path with a time and a speed at each waypoint.
#[derive(Clone, Debug)]
pub struct Trajectory {
    path: Path,
    knots: Vec<Knot>,
}

/// Finite-difference derivatives of the joint angles with respect to the waypoint index.
struct PathDerivatives {
    /// The magnitude of each first derivative.
    first: [f64; 6],
    /// Each second derivative, positive where the first derivative's magnitude increases.
    second: [f64; 6],
}

#[derive(Clone, Copy)]
enum Pass {
    Forward,
    Backward,
}

impl PathDerivatives {
    fn new(waypoints: &[Joints], index: usize) -> Self {
        let index = index.clamp(1, waypoints.len() - 2);
        let before = waypoints[index - 1].compute_delta_to(&waypoints[index]);
        let after = waypoints[index].compute_delta_to(&waypoints[index + 1]);
        Self {
            first: std::array::from_fn(|joint| before[joint].abs().max(after[joint].abs())),
            second: std::array::from_fn(|joint| {
                (after[joint] - before[joint]) * (after[joint] + before[joint]).signum()
            }),
        }
    }

    /// The largest squared rate that is reachable from `squared_rate` in one step of `pass`.
    fn propagate_squared_rate(
        &self,
        squared_rate: f64,
        acceleration_deg_s2: f64,
        pass: Pass,
    ) -> f64 {
        let sign = match pass {
            Pass::Forward => 1.0,
            Pass::Backward => -1.0,
        };
        let joint_bounds =
            self.first.iter().zip(self.second).map(|(first, second)| {
                (acceleration_deg_s2 - sign * second * squared_rate) / first
            });
        let path_acceleration =
            joint_bounds.fold(f64::MAX, f64::min).clamp(0.0, MAX_PATH_ACCELERATION);
        squared_rate + 2.0 * path_acceleration
    }
}

fn find_max_magnitude(derivatives: &[f64; 6]) -> f64 {
    derivatives.iter().map(|derivative| derivative.abs()).fold(MIN_DERIVATIVE, f64::max)
}

impl Trajectory {
    /// Times `path` within `limits`. `max_tool_speed_mm_s` gives the tool's limit at each position.
    pub fn new(
        path: Path,
        robot: &Robot,
        limits: &MotionLimits,
        max_tool_speed_mm_s: impl Fn(&Point) -> f64,
    ) -> Self {
        let waypoints = path.waypoints();
        let acceleration_deg_s2 = limits.joint_acceleration_deg_s2;
        let positions: Vec<Point> =
            waypoints.iter().map(|joints| robot.tcp_position(joints)).collect();
        let derivatives: Vec<PathDerivatives> =
            (0..waypoints.len()).map(|index| PathDerivatives::new(waypoints, index)).collect();

        let interior = 1..waypoints.len() - 1;
        let mut squared_rates = vec![0.0; waypoints.len()];
        for index in interior.clone() {
            let local = &derivatives[index];
            let step_before_mm = (positions[index - 1] - positions[index]).norm();
            let step_after_mm = (positions[index + 1] - positions[index]).norm();
            let max_rate = (limits.joint_speed_deg_s / find_max_magnitude(&local.first))
                .min(max_tool_speed_mm_s(&positions[index]) / step_before_mm.max(step_after_mm));
            let curvature_bound = CURVATURE_ACCELERATION_FRACTION * acceleration_deg_s2
                / find_max_magnitude(&local.second);
            let reachable = local.propagate_squared_rate(
                squared_rates[index - 1],
                acceleration_deg_s2,
                Pass::Forward,
            );
            squared_rates[index] = max_rate.powi(2).min(curvature_bound).min(reachable);
        }
        for index in interior.rev() {
            let controllable = derivatives[index].propagate_squared_rate(
                squared_rates[index + 1],
                acceleration_deg_s2,
                Pass::Backward,
            );
            squared_rates[index] = squared_rates[index].min(controllable);
        }

        // The path acceleration is constant between waypoints, so each step takes 1 / its mean rate.
        let mut knots = vec![Knot { time_s: 0.0, rate: 0.0 }];
        for rate in squared_rates[1..].iter().map(|squared_rate| squared_rate.sqrt()) {
            let previous = knots[knots.len() - 1];
            knots.push(Knot { time_s: previous.time_s + 2.0 / (previous.rate + rate), rate });
        }
        Self { path, knots }
    }

    /// The path that is timed.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The time of the last waypoint.
    pub fn duration_s(&self) -> f64 {
        self.knots[self.knots.len() - 1].time_s
    }

    /// The time of the waypoint at `index`, or the duration if `index` is past the end.
    pub fn get_waypoint_time_s(&self, index: usize) -> f64 {
        self.knots.get(index).map_or(self.duration_s(), |knot| knot.time_s)
    }

    /// The joint angles at `time_s`. After the end, those of the last waypoint.
    pub fn sample_at(&self, time_s: f64) -> Joints {
        let end_index = self.knots.partition_point(|knot| knot.time_s <= time_s).max(1);
        let Some(end) = self.knots.get(end_index) else { return self.path.end() };
        let start = self.knots[end_index - 1];
        let elapsed_s = time_s - start.time_s;
        let rate = start.rate + (end.rate - start.rate) * elapsed_s / (end.time_s - start.time_s);
        let fraction = elapsed_s * (start.rate + rate) / 2.0;
        let waypoints = self.path.waypoints();
        waypoints[end_index - 1].lerp(&waypoints[end_index], fraction)
    }
}

#[cfg(test)]
mod tests {
    use settings::Settings;

    use super::*;

    const SAMPLE_PERIOD_S: f64 = 0.02;

    fn offset_survey_pose(deltas_deg: [f64; 6]) -> Joints {
        let survey_pose = Settings::default().poses.survey;
        Joints(std::array::from_fn(|index| survey_pose.0[index] + deltas_deg[index]))
    }

    fn time_path(path: Path, max_tool_speed_mm_s: impl Fn(&Point) -> f64) -> Trajectory {
        let settings = Settings::default();
        Trajectory::new(
            path,
            &settings.build_calibrated_robot(),
            &settings.motion,
            max_tool_speed_mm_s,
        )
    }

    fn sample_trajectory(trajectory: &Trajectory) -> Vec<Joints> {
        let sample_count = (trajectory.duration_s() / SAMPLE_PERIOD_S).ceil() as u32;
        (0..=sample_count)
            .map(|index| trajectory.sample_at(f64::from(index) * SAMPLE_PERIOD_S))
            .collect()
    }

    #[test]
    fn single_joint_move_has_the_duration_of_the_analytic_profile() {
        let limits = Settings::default().motion;
        let speed = limits.joint_speed_deg_s;
        let acceleration = limits.joint_acceleration_deg_s2;
        let trapezoid_s = 80.0 / speed + speed / acceleration;
        let triangle_s = 2.0 * (4.0 / acceleration).sqrt();
        for (distance_deg, expected_s) in [(80.0, trapezoid_s), (4.0, triangle_s)] {
            let end = offset_survey_pose([0.0, 0.0, 0.0, 0.0, 0.0, distance_deg]);
            let trajectory = time_path(Path::between(&offset_survey_pose([0.0; 6]), &end), |_| 1e6);
            let duration_s = trajectory.duration_s();
            assert!(
                (duration_s - expected_s).abs() < 1e-3,
                "{duration_s} s, expected {expected_s} s"
            );
        }
    }

    #[test]
    fn blended_corner_respects_the_joint_limits_without_stopping() {
        let limits = Settings::default().motion;
        let corner = offset_survey_pose([30.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
        let end = offset_survey_pose([30.0, 0.0, 0.0, 30.0, 0.0, 0.0]);
        let trajectory =
            time_path(Path::through(&offset_survey_pose([0.0; 6]), &[corner, end]), |_| 1e6);
        let velocities: Vec<[f64; 6]> = sample_trajectory(&trajectory)
            .windows(2)
            .map(|pair| {
                pair[0].compute_delta_to(&pair[1]).map(|delta_deg| delta_deg / SAMPLE_PERIOD_S)
            })
            .collect();
        for pair in velocities.windows(2) {
            for (before, after) in pair[0].into_iter().zip(pair[1]) {
                assert!(after.abs() <= 1.001 * limits.joint_speed_deg_s, "{after} deg/s");
                let acceleration = (after - before).abs() / SAMPLE_PERIOD_S;
                assert!(
                    acceleration <= 1.1 * limits.joint_acceleration_deg_s2,
                    "{acceleration} deg/s²"
                );
            }
        }
        let corner_speed = find_max_magnitude(&velocities[velocities.len() / 2]);
        assert!(corner_speed > 10.0, "{corner_speed} deg/s");
    }

    #[test]
    fn tool_speed_follows_a_position_dependent_limit() {
        let robot = Settings::default().build_calibrated_robot();
        let start = offset_survey_pose([0.0; 6]);
        let boundary_mm = robot.tcp_position(&start).x + 60.0;
        let get_limit_mm_s = |position: &Point| if position.x < boundary_mm { 100.0 } else { 20.0 };
        let trajectory =
            time_path(Path::along_axis(&robot, &start, 100.0).unwrap(), get_limit_mm_s);
        let mut max_speed_mm_s: f64 = 0.0;
        for pair in sample_trajectory(&trajectory).windows(2) {
            let before = robot.tcp_position(&pair[0]);
            let speed_mm_s = (robot.tcp_position(&pair[1]) - before).norm() / SAMPLE_PERIOD_S;
            // The limit applies at waypoints, which are 1 mm apart.
            let limit_mm_s = get_limit_mm_s(&(before - geometry::Vector::x()));
            assert!(speed_mm_s <= 1.01 * limit_mm_s, "{speed_mm_s} mm/s at {before}");
            max_speed_mm_s = max_speed_mm_s.max(speed_mm_s);
        }
        assert!(max_speed_mm_s > 99.0, "{max_speed_mm_s} mm/s");
    }

    #[test]
    fn zero_length_path_has_a_finite_duration() {
        let joints = offset_survey_pose([0.0; 6]);
        let trajectory = time_path(Path::between(&joints, &joints), |_| 100.0);
        assert!(trajectory.duration_s() < 1e-3, "{}", trajectory.duration_s());
        assert_eq!(trajectory.sample_at(1.0), joints);
    }
}
