//! Returns the arm to the survey pose from wherever it has stopped.

use geometry::{Joints, Point};
use serde::{Deserialize, Serialize};

use crate::{MotionPlanner, Path, Trajectory};

/// The arm is on a stored path if it is within this of a waypoint.
const ON_PATH_TOLERANCE_DEG: f64 = 1.0;
/// The arm is at a pose if it is within this of it.
const AT_POSE_TOLERANCE_DEG: f64 = 0.4;

/// With the grip closed, the first part of a withdrawal is a slow pull test for an uncut stalk.
const PULL_TEST_LENGTH_MM: f64 = 21.0;
/// The pull test's speed is that which allows this much more unconfirmed travel than the creep's.
const PULL_TEST_EXTRA_TRAVEL_MM: f64 = 4.5;
/// A swaying branch may follow the tool, so the test is longer by this multiple of the amplitude.
const PULL_TEST_LENGTH_SWAY_FACTOR: f64 = 0.6;
/// Sway may also add to the pull, so the extra travel is shorter by this multiple of the amplitude.
const PULL_TEST_TRAVEL_SWAY_FACTOR: f64 = 0.2;

/// An unverified withdrawal is at most this much longer than the cup's depth.
const UNVERIFIED_DEPTH_MARGIN_MM: f64 = 35.0;
/// It is also at most this multiple of the tool's distance outside the clear radius, plus this margin.
const UNVERIFIED_RADIAL_FACTOR: f64 = 2.0;
const UNVERIFIED_RADIAL_MARGIN_MM: f64 = 10.0;
/// The longest reachable withdrawal is found among this many evenly spaced lengths.
const UNVERIFIED_LENGTH_COUNT: u32 = 10;

/// The tool has sagged off the withdrawal if it is at most this far below one of its waypoints, and
/// its horizontal offset from that waypoint is at most this fraction of the drop.
const MAX_SAG_MM: f64 = 60.0;
const MAX_SAG_SLOPE: f64 = 0.5;
/// The corner between the lift and the withdrawal is blended over this many waypoints on each side.
const LIFT_BLEND_STEP_COUNT: usize = 4;

/// The collision-checked paths from the latest pick to the survey pose.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RetreatPath {
    /// The insertion, reversed.
    pub withdrawal: Option<Path>,
    /// Each ends inside the clear radius, or where another starts. The first continues `withdrawal`.
    #[serde(rename = "returns")]
    pub return_paths: Vec<Path>,
    /// `withdrawal` was not checked for collisions, so it is executed at creep speed.
    #[serde(rename = "guessed")]
    pub is_unverified: bool,
}

/// The next stage of a retreat.
pub enum RetreatStage {
    /// Withdraws along the insertion line to the given pose, and may continue without stopping.
    Withdraw(Trajectory, Joints),
    /// Moves through free space toward the survey pose.
    Carry(Trajectory),
    /// The arm is at the survey pose.
    Arrived,
}

#[derive(Clone, Copy)]
enum PathKind {
    Withdrawal,
    Return,
}

impl RetreatPath {
    fn iter_paths(&self) -> impl Iterator<Item = (&Path, PathKind)> {
        let withdrawal = self.withdrawal.iter().map(|path| (path, PathKind::Withdrawal));
        withdrawal.chain(self.return_paths.iter().map(|path| (path, PathKind::Return)))
    }

    /// The nearest path that contains `joints` and does not end there.
    fn find_active_path(&self, joints: &Joints) -> Option<(&Path, PathKind)> {
        self.iter_paths()
            .filter(|(path, _)| {
                path.compute_distance_deg(joints) <= ON_PATH_TOLERANCE_DEG
                    && path.end().compute_distance_deg(joints) > AT_POSE_TOLERANCE_DEG
            })
            .min_by(|(first, _), (second, _)| {
                first.compute_distance_deg(joints).total_cmp(&second.compute_distance_deg(joints))
            })
    }
}

impl MotionPlanner {
    /// Plans the next stage of `retreat` from `start`. With `is_gripping`, a withdrawal begins with a pull
    /// test, which `sway_amplitude_mm` lengthens and slows.
    pub fn plan_retreat_stage(
        &self,
        retreat: &RetreatPath,
        start: &Joints,
        is_gripping: bool,
        sway_amplitude_mm: f64,
    ) -> RetreatStage {
        if start.compute_distance_deg(&self.poses.survey) <= AT_POSE_TOLERANCE_DEG {
            return RetreatStage::Arrived;
        }
        match retreat.find_active_path(start) {
            Some((path, PathKind::Withdrawal)) => {
                let withdrawal = path.compute_remainder_from(start);
                let continued =
                    retreat.return_paths.first().and_then(|next| withdrawal.concatenate(next));
                let full_path = continued.unwrap_or(withdrawal);
                let trajectory = if retreat.is_unverified {
                    self.plan_at_creep_speed(full_path)
                } else if is_gripping {
                    self.plan_pull_test_trajectory(full_path, start, sway_amplitude_mm)
                } else {
                    self.plan_at_full_speed(full_path)
                };
                RetreatStage::Withdraw(trajectory, path.end())
            }
            Some((path, PathKind::Return)) => {
                RetreatStage::Carry(self.plan_at_full_speed(path.compute_remainder_from(start)))
            }
            None => RetreatStage::Carry(self.plan_direct_return(start)),
        }
    }

    fn plan_pull_test_trajectory(
        &self,
        path: Path,
        start: &Joints,
        sway_amplitude_mm: f64,
    ) -> Trajectory {
        let start_position = self.robot.tcp_position(start);
        let length_mm = PULL_TEST_LENGTH_MM + PULL_TEST_LENGTH_SWAY_FACTOR * sway_amplitude_mm;
        let extra_travel_mm =
            PULL_TEST_EXTRA_TRAVEL_MM - PULL_TEST_TRAVEL_SWAY_FACTOR * sway_amplitude_mm;
        self.time_parameterize(path, |position: &Point| {
            if (position - start_position).norm() < length_mm {
                self.speed_limits.compute_max_tool_speed_mm_s(extra_travel_mm)
            } else {
                self.speed_limits.compute_full_speed_mm_s()
            }
        })
    }

    /// A joint-space move to the survey pose, at creep speed unless it stays inside the clear radius.
    fn plan_direct_return(&self, start: &Joints) -> Trajectory {
        let path = Path::between(start, &self.poses.survey);
        if path.waypoints().iter().all(|joints| self.is_in_clear_radius(joints)) {
            self.plan_at_full_speed(path)
        } else {
            self.plan_at_creep_speed(path)
        }
    }

    /// Returns `retreat` if `start` is on it or inside the clear radius. Otherwise the arm was moved
    /// externally, and the result is an unverified withdrawal: back up to the stored one if the tool has
    /// sagged, and otherwise along the tool's axis.
    pub fn recover_retreat_path(&self, retreat: &RetreatPath, start: &Joints) -> RetreatPath {
        let is_on_path = retreat
            .iter_paths()
            .any(|(path, _)| path.compute_distance_deg(start) <= ON_PATH_TOLERANCE_DEG);
        if is_on_path || self.is_in_clear_radius(start) {
            return retreat.clone();
        }
        if let Some(lifted) =
            retreat.withdrawal.as_ref().and_then(|stored| self.plan_lift_onto(stored, start))
        {
            return RetreatPath {
                withdrawal: Some(lifted),
                is_unverified: true,
                ..retreat.clone()
            };
        }
        let outside_mm =
            self.robot.tcp_position(start).xy().coords.norm() - self.poses.clear_radius_mm;
        let max_length_mm = (self.robot.cup.depth_mm + UNVERIFIED_DEPTH_MARGIN_MM)
            .min(UNVERIFIED_RADIAL_FACTOR * outside_mm + UNVERIFIED_RADIAL_MARGIN_MM);
        let withdrawal = (1..=UNVERIFIED_LENGTH_COUNT).rev().find_map(|index| {
            let length_mm = max_length_mm * f64::from(index) / f64::from(UNVERIFIED_LENGTH_COUNT);
            Path::along_axis(&self.robot, start, -length_mm)
        });
        RetreatPath { withdrawal, return_paths: Vec::new(), is_unverified: true }
    }

    /// Reverses a sag from `withdrawal` to `start`, and continues along `withdrawal`. The tool has just
    /// swept that space, whereas a line below it may pass through other fruit.
    fn plan_lift_onto(&self, withdrawal: &Path, start: &Joints) -> Option<Path> {
        let position = self.robot.tcp_position(start);
        let (origin, lift) = withdrawal
            .waypoints()
            .iter()
            .map(|joints| (joints, self.robot.tcp_position(joints) - position))
            .min_by(|(_, a), (_, b)| a.xy().norm().total_cmp(&b.xy().norm()))?;
        if lift.z > MAX_SAG_MM || lift.xy().norm() > MAX_SAG_SLOPE * lift.z {
            return None;
        }
        let origin_pose = self.robot.compute_tool_pose(origin);
        let lift_path = Path::interpolate_cartesian(&self.robot, start, &origin_pose)?;
        let remainder = withdrawal.compute_remainder_from(origin);
        // Near the wrist singularity, the lift can end in another configuration.
        lift_path.concatenate(&remainder)?;
        let (blended, remainder) = lift_path.blend_into(&remainder, LIFT_BLEND_STEP_COUNT);
        blended.concatenate(&remainder)
    }
}

#[cfg(test)]
mod tests {
    use geometry::{Vector, look_along};
    use settings::Settings;

    use super::*;

    /// A planner, and the retreat path of an oblique insertion of 180 mm.
    fn create_retreat() -> (MotionPlanner, RetreatPath) {
        let planner = MotionPlanner::new(&Settings::default());
        let survey_pose = planner.poses.survey;
        let entry_pose = look_along(Point::new(450.0, 60.0, 430.0), &Vector::new(1.0, 0.4, 0.0));
        let entry = planner.robot.solve_inverse_kinematics(&entry_pose, &survey_pose).unwrap();
        let retreat = RetreatPath {
            withdrawal: Some(Path::along_axis(&planner.robot, &entry, 180.0).unwrap().reversed()),
            return_paths: vec![Path::between(&entry, &survey_pose)],
            is_unverified: false,
        };
        (planner, retreat)
    }

    /// Returns the length and the speed of the withdrawal from `start`. Asserts that it follows the tool's
    /// axis, and that the retreat ends at the survey pose.
    fn measure_withdrawal(
        planner: &MotionPlanner,
        retreat: &RetreatPath,
        start: &Joints,
    ) -> (f64, f64) {
        let retreat = planner.recover_retreat_path(retreat, start);
        let plan_stage = |joints: &Joints| planner.plan_retreat_stage(&retreat, joints, false, 0.0);
        let RetreatStage::Withdraw(withdrawal, exit) = plan_stage(start) else {
            panic!("expected a withdrawal as the first stage")
        };
        let end = match plan_stage(&withdrawal.path().end()) {
            RetreatStage::Carry(carry) => carry.path().end(),
            _ => withdrawal.path().end(),
        };
        assert!(matches!(plan_stage(&end), RetreatStage::Arrived));

        let start_pose = planner.robot.compute_tool_pose(start);
        let to_tool_frame = |joints: &Joints| {
            start_pose.inverse_transform_point(&planner.robot.tcp_position(joints))
        };
        assert!(to_tool_frame(&exit).yz().coords.norm() < 0.01);
        let travel =
            to_tool_frame(&withdrawal.sample_at(0.6)) - to_tool_frame(&withdrawal.sample_at(0.5));
        (-to_tool_frame(&exit).x, travel.norm() / 0.1)
    }

    #[test]
    fn tool_on_the_stored_line_withdraws_at_full_speed() {
        let (planner, retreat) = create_retreat();
        let start = retreat.withdrawal.as_ref().unwrap().waypoints()[60];
        let (length_mm, speed_mm_s) = measure_withdrawal(&planner, &retreat, &start);
        assert!((length_mm - 120.0).abs() < 0.01, "{length_mm}");
        assert!(speed_mm_s > 80.0, "{speed_mm_s}");
    }

    #[test]
    fn tool_without_a_stored_line_withdraws_along_its_axis_at_creep_speed() {
        let (planner, retreat) = create_retreat();
        let start = retreat.withdrawal.unwrap().waypoints()[0];
        let (length_mm, speed_mm_s) = measure_withdrawal(&planner, &RetreatPath::default(), &start);
        assert!(length_mm > 135.0, "{length_mm}");
        assert!(speed_mm_s < 1.01 * planner.speed_limits.creep_speed_mm_s(), "{speed_mm_s}");
    }

    #[test]
    fn sagged_tool_rises_to_the_stored_line_before_it_withdraws() {
        let (planner, retreat) = create_retreat();
        let stored = retreat.withdrawal.as_ref().unwrap();
        let origin = stored.waypoints()[20];
        let sag = Path::from_translation(&planner.robot, &origin, -30.0 * Vector::z()).unwrap();
        let recovered = planner.recover_retreat_path(&retreat, &sag.end());
        assert!(recovered.is_unverified);
        let withdrawal = recovered.withdrawal.unwrap();
        assert!(withdrawal.compute_distance_deg(&origin) < ON_PATH_TOLERANCE_DEG);
        assert_eq!(withdrawal.end(), stored.end());
    }

    #[test]
    fn tool_stopped_just_before_the_insertion_does_not_enter_it() {
        let (planner, retreat) = create_retreat();
        let start = retreat.return_paths[0].waypoints()[3];
        let stage = planner.plan_retreat_stage(&retreat, &start, false, 0.0);
        assert!(matches!(stage, RetreatStage::Carry(_)));
    }
}
