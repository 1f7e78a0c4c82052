//! Selects the calibration poses, and checks the joint moves between them for collisions.

use std::ops::Range;

use geometry::{
    CollisionModel, Intrinsics, JOINT_COUNT, Joints, Mount, Point, Pose, Robot, RobotPart, Vector,
    look_along,
};
use nalgebra::UnitQuaternion;

use crate::{CalibrationError, TargetPlacement};

/// The number of distinct calibration poses.
const POSE_COUNT: usize = 24;
/// The poses are selected from this many viewpoints from which the target is visible.
const VIEWPOINT_COUNT: usize = 400;
/// The maximum number of tool poses that are sampled to find the viewpoints.
const MAX_SAMPLE_COUNT: usize = 100_000;

/// The sampled offsets of the TCP from its position in the survey pose.
const X_OFFSET_MM: SampledRange = SampledRange { range: -190.0..30.0, prime: 2.0 };
const Y_OFFSET_MM: SampledRange = SampledRange { range: -300.0..300.0, prime: 3.0 };
const Z_OFFSET_MM: SampledRange = SampledRange { range: -230.0..280.0, prime: 5.0 };
/// The sampled tool orientations, which span the orientations of picking.
const ROLL_DEG: SampledRange = SampledRange { range: -105.0..105.0, prime: 7.0 };
const PITCH_DEG: SampledRange = SampledRange { range: -45.0..50.0, prime: 11.0 };
const YAW_DEG: SampledRange = SampledRange { range: -60.0..60.0, prime: 13.0 };

/// The half size of the target's central region, which must be visible.
const CORE_HALF_WIDTH_MM: f64 = 60.0;
const CORE_HALF_HEIGHT_MM: f64 = 48.0;
/// The maximum angle between the line of sight and the target's normal.
const MAX_INCIDENCE_DEG: f64 = 50.0;
/// The sampling interval of a line of sight, and also its minimum clearance from the robot.
const RAY_STEP_MM: f64 = 10.0;

const JOINT_LIMIT_MARGIN_DEG: f64 = 2.0;
/// The minimum clearance from the arm's links. It also covers the error of the camera's mount.
const SELF_COLLISION_MARGIN_MM: f64 = 20.0;
/// The minimum clearance from a fixed camera, which equals the camera's minimum depth range.
const FIXED_CAMERA_MARGIN_MM: f64 = 100.0;
/// The minimum height above the arm's mounting plane.
const MIN_HEIGHT_MM: f64 = 100.0;
/// The maximum joint step between the collision checks of a move.
const COLLISION_CHECK_STEP_DEG: f64 = 2.0;

/// The weights of J1 to J6 in [`compute_weighted_distance`]. The wrist's range is far larger than
/// that of J2 and J3, and would otherwise dominate.
const JOINT_WEIGHTS: [f64; JOINT_COUNT] = [1.0, 2.0, 2.0, 0.5, 1.0, 0.5];
/// After a smaller motion, a joint's position within its backlash is unknown.
const MIN_JOINT_MOTION_DEG: f64 = 1.0;
/// The cost that puts a move with such a joint after all other moves.
const SMALL_MOTION_PENALTY_DEG: f64 = 360.0;
/// The amplitude of J6 in the sweep during which the moving observations are captured.
const SWEEP_AMPLITUDE_DEG: f64 = 40.0;

/// One dimension of a Kronecker low-discrepancy sequence, whose increment is √`prime`.
struct SampledRange {
    range: Range<f64>,
    prime: f64,
}

impl SampledRange {
    fn sample_at(&self, index: usize) -> f64 {
        let Range { start, end } = self.range;
        start + (end - start) * (index as f64 * self.prime.sqrt()).fract()
    }
}

/// The region in which the robot may move during calibration, without obstacle detection.
pub struct Workspace<'a> {
    /// The current best model of the robot.
    pub robot: Robot,
    /// The pose from which the calibration starts.
    pub survey_pose: Joints,
    /// The radius of the obstacle-free cylinder about the base's axis.
    pub clear_radius_mm: f64,
    /// Whether the robot, or one of the given points of a tool-mounted target, is in a forbidden volume.
    pub is_forbidden: &'a dyn Fn(&CollisionModel, &[Point]) -> bool,
    /// The placement of the target.
    pub placement: TargetPlacement,
}

impl Workspace<'_> {
    /// Selects poses from which the target is visible, by farthest-point sampling in joint space,
    /// and orders them by nearest neighbour. The first pose is repeated last, to detect a moved target.
    pub fn select_poses(&self, intrinsics: &Intrinsics) -> Result<Vec<Joints>, CalibrationError> {
        let mut candidates: Vec<Joints> =
            self.sample_viewpoints(intrinsics).take(VIEWPOINT_COUNT).collect();
        // The survey pose seeds the sampling, and is not part of the result.
        let mut selected = vec![self.survey_pose];
        while selected.len() <= POSE_COUNT {
            let distance_to_selected = |pose: &Joints| {
                let distances = selected.iter().map(|other| compute_weighted_distance(pose, other));
                distances.fold(f64::MAX, f64::min)
            };
            let farthest = remove_min_by_cost(&mut candidates, |pose| -distance_to_selected(pose))
                .ok_or(CalibrationError::InsufficientWorkspace(
                    "enough poses from which the target is visible",
                ))?;
            if self.is_path_valid(&self.survey_pose, &farthest) {
                selected.push(farthest);
            }
        }

        let mut current = selected.remove(0);
        let mut ordered = Vec::new();
        while let Some(next) =
            remove_min_by_cost(&mut selected, |pose| compute_move_cost_deg(&current, pose))
        {
            ordered.push(next);
            current = next;
        }
        ordered.push(ordered[0]);
        Ok(ordered)
    }

    /// The start and end of a sweep of J6, over whose central half the target is visible.
    pub fn select_wrist_sweep(
        &self,
        intrinsics: &Intrinsics,
    ) -> Result<[Joints; 2], CalibrationError> {
        let try_sweep = |centre: Joints| {
            let [start, early, late, end] = [-1.0, -0.5, 0.5, 1.0].map(|fraction| {
                let mut pose = centre;
                let [.., j6] = &mut pose.0;
                *j6 += fraction * SWEEP_AMPLITUDE_DEG;
                pose
            });
            let is_valid = self.is_target_visible(&early, intrinsics)
                && self.is_target_visible(&late, intrinsics)
                && self.is_path_valid(&self.survey_pose, &start)
                && self.is_path_valid(&start, &end)
                && self.is_path_valid(&end, &self.survey_pose);
            is_valid.then_some([start, end])
        };
        self.sample_viewpoints(intrinsics)
            .find_map(try_sweep)
            .ok_or(CalibrationError::InsufficientWorkspace("a wrist sweep with the target visible"))
    }

    /// The pose in which the cup opens vertically upward, with the wrist centre as in the survey pose.
    pub fn select_cup_up_pose(&self) -> Result<Joints, CalibrationError> {
        let model = self.robot.build_collision_model(&self.survey_pose);
        let pose = model.link_segments().last().and_then(|[wrist, _]| {
            let tcp = wrist + Vector::z() * (model.tcp_position() - wrist).norm();
            self.robot.solve_inverse_kinematics(&look_along(tcp, &Vector::z()), &self.survey_pose)
        });
        pose.filter(|pose| self.is_path_valid(&self.survey_pose, pose))
            .ok_or(CalibrationError::InsufficientWorkspace("turning the cup upward"))
    }

    /// Whether the linear joint move from `start` to `end` stays inside the workspace.
    pub fn is_path_valid(&self, start: &Joints, end: &Joints) -> bool {
        let step_count =
            (start.compute_distance_deg(end) / COLLISION_CHECK_STEP_DEG).ceil().max(1.0);
        (0..=step_count as u32)
            .rev()
            .all(|step| self.is_pose_valid(&start.lerp(end, f64::from(step) / step_count)))
    }

    fn is_pose_valid(&self, pose: &Joints) -> bool {
        let model = self.robot.build_collision_model(pose);
        let target_edges = self.placement.sample_moving_edges(&model);
        let is_point_valid = |point: Point| {
            point.xy().coords.norm() <= self.clear_radius_mm
                && point.z >= MIN_HEIGHT_MM
                && model.signed_distance(RobotPart::Arm, &point) >= SELF_COLLISION_MARGIN_MM
                && (model.mount == Mount::Wrist
                    || model.signed_distance(RobotPart::Camera, &point) >= FIXED_CAMERA_MARGIN_MM)
        };
        self.robot.arm.clamp_to_limits(pose, JOINT_LIMIT_MARGIN_DEG) == *pose
            && model.list_leading_points().chain(target_edges.iter().copied()).all(is_point_valid)
            && !(self.is_forbidden)(&model, &target_edges)
    }

    /// Samples tool poses from a low-discrepancy sequence, and keeps the valid poses from which the
    /// target is visible.
    fn sample_viewpoints(&self, intrinsics: &Intrinsics) -> impl Iterator<Item = Joints> {
        let survey_tcp = self.robot.tcp_position(&self.survey_pose);
        let poses = (0..MAX_SAMPLE_COUNT).filter_map(move |index| {
            let offset = [X_OFFSET_MM, Y_OFFSET_MM, Z_OFFSET_MM].map(|axis| axis.sample_at(index));
            let [roll, pitch, yaw] =
                [ROLL_DEG, PITCH_DEG, YAW_DEG].map(|axis| axis.sample_at(index).to_radians());
            let rotation = UnitQuaternion::from_euler_angles(roll, pitch, yaw);
            let tool_pose = Pose::from_parts((survey_tcp + Vector::from(offset)).into(), rotation);
            self.robot.solve_inverse_kinematics(&tool_pose, &self.survey_pose)
        });
        poses.filter(|pose| self.is_target_visible(pose, intrinsics) && self.is_pose_valid(pose))
    }

    /// Whether the target's central region is in the frustum and unoccluded at `pose`.
    fn is_target_visible(&self, pose: &Joints, intrinsics: &Intrinsics) -> bool {
        let model = self.robot.build_collision_model(pose);
        let target_pose = self.placement.compute_pose_in_base(&model);
        let centre = target_pose * Point::origin();
        let incidence_rad = (centre - model.camera.origin()).angle(&(target_pose * Vector::z()));
        let corners = [(-1.0, -1.0), (-1.0, 1.0), (1.0, -1.0), (1.0, 1.0)].map(|(x, y)| {
            target_pose * Point::new(x * CORE_HALF_WIDTH_MM, y * CORE_HALF_HEIGHT_MM, 0.0)
        });
        incidence_rad <= MAX_INCIDENCE_DEG.to_radians()
            && corners
                .iter()
                .all(|corner| intrinsics.is_in_frustum(model.camera.to_optical(corner)))
            && intrinsics.is_in_stereo_frustum(model.camera.to_optical(&centre))
            && corners.iter().all(|corner| is_unoccluded(&model, corner))
    }
}

/// Whether the line of sight from the camera to `point` clears the cup's wall and the arm.
fn is_unoccluded(model: &CollisionModel, point: &Point) -> bool {
    let origin = model.camera.origin();
    let step_count = ((point - origin).norm() / RAY_STEP_MM).ceil();
    (0..step_count as u32).all(|step| {
        let sample = origin.lerp(point, f64::from(step) / step_count);
        let wall_distance_mm = model.signed_distance(RobotPart::CupWall, &sample);
        wall_distance_mm.min(model.signed_distance(RobotPart::Arm, &sample)) > RAY_STEP_MM
    })
}

/// The squared distance between two poses in joint space, weighted by [`JOINT_WEIGHTS`].
fn compute_weighted_distance(first: &Joints, second: &Joints) -> f64 {
    let deltas_deg = first.compute_delta_to(second);
    deltas_deg.iter().zip(JOINT_WEIGHTS).map(|(delta, weight)| (delta * weight).powi(2)).sum()
}

/// The largest joint motion from `start` to `end`, plus a penalty if any joint moves less than
/// [`MIN_JOINT_MOTION_DEG`].
fn compute_move_cost_deg(start: &Joints, end: &Joints) -> f64 {
    let all_joints_move =
        start.compute_delta_to(end).iter().all(|delta_deg| delta_deg.abs() >= MIN_JOINT_MOTION_DEG);
    let penalty_deg = if all_joints_move { 0.0 } else { SMALL_MOTION_PENALTY_DEG };
    start.compute_distance_deg(end) + penalty_deg
}

/// Removes and returns the element of `poses` with the lowest `cost`. Does not preserve the order.
fn remove_min_by_cost(poses: &mut Vec<Joints>, cost: impl Fn(&Joints) -> f64) -> Option<Joints> {
    let (index, _) = poses.iter().map(cost).enumerate().min_by(|(_, a), (_, b)| a.total_cmp(b))?;
    Some(poses.swap_remove(index))
}
