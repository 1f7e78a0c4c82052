//! Optimises the pose over the basket at which a fruit is released between two picks.

use geometry::{Joints, Pose, Vector};
use nalgebra::UnitQuaternion;

use crate::MotionPlanner;

/// The release pose lies this far inside the release zone, so that the grip opens while the arm slows.
const ZONE_INSET_MM: f64 = 7.0;
/// Maximum angle between the tool's axis at the release pose and at the survey pose.
const MAX_TOOL_ROTATION_DEG: f64 = 40.0;
/// The step sizes of the pattern search, from coarse to fine.
const SEARCH_STEPS_RAD: [f64; 4] = [0.3, 0.15, 0.07, 0.03];
const MAX_ITERATIONS_PER_STEP: usize = 12;
/// The search starts from the tool's orientation at these fractions of the move from the survey pose.
const START_FRACTIONS: [f64; 3] = [0.0, 0.5, 1.0];

/// The search variables.
#[derive(Clone, Copy)]
struct ReleaseParameters {
    /// Rotates the x axis onto the direction from the zone's centre to the tool.
    bearing: UnitQuaternion<f64>,
    orientation: UnitQuaternion<f64>,
}

impl ReleaseParameters {
    /// The twelve parameter sets that differ by ±`step_rad` about one axis of one rotation.
    fn list_neighbours(self, step_rad: f64) -> impl Iterator<Item = Self> {
        [step_rad, -step_rad].into_iter().flat_map(move |angle_rad| {
            // The residues of 0..6 modulo 2 and 3 enumerate each pair of rotation and axis once.
            (0..6).map(move |index| {
                let increment = UnitQuaternion::new(Vector::ith(index % 3, angle_rad));
                if index % 2 == 0 {
                    Self { bearing: self.bearing * increment, ..self }
                } else {
                    Self { orientation: self.orientation * increment, ..self }
                }
            })
        })
    }
}

struct ReleaseCandidate {
    parameters: ReleaseParameters,
    joints: Joints,
    time_s: f64,
}

fn select_fastest(candidates: impl Iterator<Item = ReleaseCandidate>) -> Option<ReleaseCandidate> {
    candidates.min_by(|first, second| first.time_s.total_cmp(&second.time_s))
}

impl MotionPlanner {
    /// The release pose that minimises the time from `exit` through it to `next`, by pattern search.
    pub(crate) fn optimize_release_pose(
        &self,
        exit: &Joints,
        next: Option<&Joints>,
    ) -> Option<Joints> {
        let radius_mm = self.release_zone.radius_mm - ZONE_INSET_MM;
        if radius_mm <= 0.0 {
            return None;
        }
        let survey_tool_pose = self.robot.compute_tool_pose(&self.poses.survey);
        let seed = next.map_or(*exit, |next| exit.lerp(next, 0.5));
        let evaluate = |parameters: ReleaseParameters| {
            let tool_axis = parameters.orientation * Vector::x();
            let rotation_deg = tool_axis.angle(&(survey_tool_pose * Vector::x())).to_degrees();
            if rotation_deg > MAX_TOOL_ROTATION_DEG {
                return None;
            }
            let position = self.release_zone.centre + parameters.bearing * Vector::x() * radius_mm;
            let pose = Pose::from_parts(position.into(), parameters.orientation);
            let joints = self.robot.solve_inverse_kinematics(&pose, &seed)?;
            let time_s = self.estimate_move_time_s(exit, &joints)
                + next.map_or(0.0, |next| self.estimate_move_time_s(&joints, next));
            Some(ReleaseCandidate { parameters, joints, time_s })
        };
        let refine = |mut best: ReleaseCandidate| {
            for step_rad in SEARCH_STEPS_RAD {
                for _ in 0..MAX_ITERATIONS_PER_STEP {
                    let neighbours = best.parameters.list_neighbours(step_rad).filter_map(evaluate);
                    match select_fastest(neighbours) {
                        Some(neighbour) if neighbour.time_s < best.time_s => best = neighbour,
                        _ => break,
                    }
                }
            }
            best
        };
        let starts = START_FRACTIONS.into_iter().filter_map(|fraction| {
            let orientation =
                self.robot.compute_tool_pose(&self.poses.survey.lerp(&seed, fraction)).rotation;
            evaluate(ReleaseParameters { bearing: survey_tool_pose.rotation, orientation })
        });
        select_fastest(starts.map(refine)).map(|best| best.joints)
    }
}
