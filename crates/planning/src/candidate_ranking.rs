//! Enumerates the insertion lines to one fruit, and ranks them by estimated time and risk. Collisions
//! of the whole robot are checked later, in that order.

use geometry::{Joints, Pose, Vector, sample_cone_directions};
use perception::{Fruit, PickTarget, PlanningScene, SkipReason};
use settings::ApproachMode;

use crate::MotionPlanner;
use crate::approach::{Approach, LocalScene};

/// Directions are sampled in a cone about the normal from the fruit to its branch.
const CONE_HALF_ANGLE_DEG: f64 = 41.0;
const CONE_STEP_DEG: f64 = 5.0;
/// Directions in the arm's vertical plane need no wrist rotation, so these slopes are sampled too.
const IN_PLANE_SLOPES: [f64; 9] = [-0.32, -0.24, -0.16, -0.08, 0.0, 0.08, 0.16, 0.24, 0.32];
/// Minimum angle between a retry's direction and that of the failed attempt.
const MIN_RETRY_ANGLE_DEG: f64 = 9.0;
/// Roll angles about the tool's axis. At 0° the camera is above the cup.
const ROLL_ANGLES_DEG: [f64; 7] = [0.0, 25.0, -25.0, 50.0, -50.0, 90.0, -90.0];
const ROLL_COST_S_PER_DEG: f64 = 0.008;
/// An insertion's duration is estimated over this many equal sections.
const TIMING_SECTION_COUNT: u32 = 5;
/// The fraction of the move to the survey pose that a retreat makes, since it ends at the release pose.
const RETREAT_TIME_FRACTION: f64 = 0.7;

/// An insertion line with a roll angle and an arm configuration.
#[derive(Clone, Copy, Debug)]
pub struct ApproachCandidate {
    /// The line.
    pub approach: Approach,
    /// The joint angles with the rim at the fruit's tip.
    pub entry: Joints,
    /// The joint angles with the rim seated on the branch.
    pub(crate) seat: Joints,
    /// The estimated time from the start pose to `seat`.
    pub(crate) approach_time_s: f64,
    /// The estimated time of approach and retreat, plus [`Approach::risk_s`].
    pub cost_s: f64,
}

#[derive(Clone, Copy)]
struct DirectionSample {
    direction: Vector,
    /// The line must stay in the arm's vertical plane.
    is_in_arm_plane: bool,
}

impl MotionPlanner {
    /// The candidates for `fruit`, in order of increasing cost. None is within `MIN_RETRY_ANGLE_DEG` of
    /// `failed_direction`.
    pub fn rank_candidates(
        &self,
        scene: &PlanningScene,
        (fruit, target): (&Fruit, &PickTarget),
        start: &Joints,
        failed_direction: Option<Vector>,
    ) -> Result<Vec<ApproachCandidate>, SkipReason> {
        let local_scene = LocalScene::new(self.robot.cup, scene, fruit, target);
        let mut samples = self.sample_directions(&local_scene, fruit);
        if let Some(failed) = failed_direction {
            samples.retain(|sample| {
                sample.direction.angle(&failed).to_degrees() >= MIN_RETRY_ANGLE_DEG
            });
        }

        let is_reachable =
            |pose: &Pose| self.robot.solve_inverse_kinematics(pose, &self.poses.survey).is_some();
        let mut candidates: Vec<ApproachCandidate> = samples
            .iter()
            .filter_map(|sample| {
                local_scene.evaluate_direction(
                    &sample.direction,
                    sample.is_in_arm_plane,
                    is_reachable,
                )
            })
            .flat_map(|approach| self.sample_roll_angles(approach, start))
            .collect();
        if !candidates.is_empty() {
            candidates.sort_by(|first, second| first.cost_s.total_cmp(&second.cost_s));
            return Ok(candidates);
        }
        let has_clearance = samples.iter().any(|sample| {
            local_scene
                .evaluate_direction(&sample.direction, sample.is_in_arm_plane, |_| true)
                .is_some()
        });
        Err(if has_clearance { SkipReason::OutOfReach } else { SkipReason::NoClearance })
    }

    fn sample_directions(&self, local_scene: &LocalScene, fruit: &Fruit) -> Vec<DirectionSample> {
        if self.approach_mode == ApproachMode::Straight {
            let direction = self.robot.build_collision_model(&self.poses.survey).tool_axis();
            return vec![DirectionSample { direction, is_in_arm_plane: false }];
        }
        let cone = sample_cone_directions(
            &local_scene.compute_branch_normal(),
            CONE_HALF_ANGLE_DEG,
            CONE_STEP_DEG,
        );
        let radial = fruit.body.centre.xy().coords.normalize();
        let in_plane = IN_PLANE_SLOPES.map(|slope| DirectionSample {
            direction: radial.push(slope).normalize(),
            is_in_arm_plane: true,
        });
        cone.into_iter()
            .map(|direction| DirectionSample { direction, is_in_arm_plane: false })
            .chain(in_plane)
            .collect()
    }

    /// One candidate for each reachable roll angle, with the cheaper of the wrist's two configurations.
    fn sample_roll_angles(
        &self,
        approach: Approach,
        start: &Joints,
    ) -> impl Iterator<Item = ApproachCandidate> {
        let roll_count = match self.approach_mode {
            ApproachMode::Free => ROLL_ANGLES_DEG.len(),
            ApproachMode::Straight => 1,
        };
        ROLL_ANGLES_DEG.into_iter().take(roll_count).filter_map(move |roll_deg| {
            let rolled = Approach {
                origin_pose: approach.origin_pose
                    * Pose::rotation(Vector::x() * roll_deg.to_radians()),
                risk_s: approach.risk_s + roll_deg.abs() * ROLL_COST_S_PER_DEG,
                ..approach
            };
            [start, &self.poses.survey]
                .into_iter()
                .filter_map(|seed| self.estimate_candidate(rolled, start, seed))
                .min_by(|first, second| first.cost_s.total_cmp(&second.cost_s))
        })
    }

    /// Estimates the cost of `approach`, with the inverse kinematics solution that is nearest to `seed`.
    fn estimate_candidate(
        &self,
        approach: Approach,
        start: &Joints,
        seed: &Joints,
    ) -> Option<ApproachCandidate> {
        let entry = self
            .robot
            .solve_inverse_kinematics(&approach.compute_tool_pose_at(approach.tip_mm), seed)?;
        let section_mm = (approach.seat_mm - approach.tip_mm) / f64::from(TIMING_SECTION_COUNT);
        let mut joints = entry;
        let mut insertion_s = 0.0;
        for section in 1..=TIMING_SECTION_COUNT {
            let pose =
                approach.compute_tool_pose_at(approach.tip_mm + section_mm * f64::from(section));
            let next = self.robot.solve_inverse_kinematics(&pose, &joints)?;
            insertion_s += self.speed_limits.compute_min_move_time_s(&joints, &next, section_mm);
            joints = next;
        }
        let creep_delay_s_per_mm = self.speed_limits.creep_speed_mm_s().recip()
            - self.speed_limits.compute_full_speed_mm_s().recip();
        let creep_delay_s = (approach.seat_mm - approach.creep_mm) * creep_delay_s_per_mm;
        let approach_time_s =
            self.estimate_move_time_s(start, &entry) + insertion_s + creep_delay_s;
        let retreat_time_s = insertion_s
            + RETREAT_TIME_FRACTION * self.estimate_move_time_s(&entry, &self.poses.survey);
        Some(ApproachCandidate {
            approach,
            entry,
            seat: joints,
            approach_time_s,
            cost_s: approach_time_s + retreat_time_s + approach.risk_s,
        })
    }
}
