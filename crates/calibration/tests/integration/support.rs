//! A synthetic rig with known errors, whose target detections are computed by projection.

use std::array;

use geometry::{
    Arm, ArmSize, CameraMount, Cup, Intrinsics, JOINT_COUNT, Joints, Mount, Pose, Robot, Vector,
};
use nalgebra::Vector2;
use pickd_calibration::pose_selection::Workspace;
use pickd_calibration::{
    DetectedDot, JointStateWithBacklash, MovingObservation, TargetDetection, TargetObservation,
    TargetPlacement, target,
};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

pub const SURVEY_POSE: Joints = Joints([0.0, -50.0, 50.0, 0.0, 100.0, 0.0]);
pub const CLEAR_RADIUS_MM: f64 = 380.0;
/// The intrinsics that the camera reports.
pub const INTRINSICS: Intrinsics = Intrinsics {
    width: 1280,
    height: 720,
    focal_px: [700.0; 2],
    centre_px: [640.0, 360.0],
    baseline_mm: 63.0,
};
pub const FOCAL_BASELINE_PX_MM: f64 = INTRINSICS.focal_px[0] * INTRINSICS.baseline_mm;

pub const BACKLASH_DEG: f64 = 0.1;
pub const FOCAL_ERROR: f64 = 0.002;
pub const DISPARITY_OFFSET_PX: f64 = -0.15;
pub const TIMESTAMP_OFFSET_MS: f64 = 7.0;

/// The amplitudes of the uniformly distributed errors.
const MAX_LENGTH_OFFSET_MM: f64 = 1.0;
const MAX_ZERO_OFFSET_DEG: f64 = 0.3;
const MAX_CAMERA_OFFSET_MM: f64 = 5.0;
const MAX_CAMERA_OFFSET_DEG: f64 = 2.0;
const MAX_PIXEL_NOISE_PX: f64 = 0.1;
const MAX_DISPARITY_NOISE_PX: f64 = 0.4;
const SWEEP_SPEED_DEG_S: f64 = 50.0;

pub fn build_nominal_robot(kind: Mount) -> Robot {
    let camera = match kind {
        Mount::Wrist => CameraMount {
            kind,
            position_mm: [60.0, 0.0, 100.0],
            roll_pitch_yaw_deg: [0.0, 10.0, 0.0],
        },
        Mount::Fixed => CameraMount {
            kind,
            position_mm: [150.0, -300.0, 750.0],
            roll_pitch_yaw_deg: [0.0, 26.7, 32.6],
        },
    };
    let cup = Cup {
        length_mm: 140.0,
        depth_mm: 135.0,
        inner_diameter_mm: 115.0,
        outer_diameter_mm: 127.0,
    };
    Robot { arm: Arm::nominal(ArmSize::Long), cup, camera }
}

pub struct SyntheticRig {
    pub workspace: Workspace<'static>,
    pub true_robot: Robot,
    pub length_offsets_mm: [f64; 6],
    pub zero_offsets_deg: [f64; JOINT_COUNT],
    /// The target's true pose, relative to its nominal placement.
    pub placement_error: Pose,
    /// The amplitude of each joint's uniformly distributed repeatability error.
    pub max_joint_noise_deg: f64,
    rng: ChaCha8Rng,
}

impl SyntheticRig {
    pub fn new(kind: Mount, seed: u64) -> Self {
        let robot = build_nominal_robot(kind);
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut sample_error = |max: f64| rng.random_range(-max..max);
        let length_offsets_mm = [MAX_LENGTH_OFFSET_MM; 6].map(&mut sample_error);
        let zero_offsets_deg = [MAX_ZERO_OFFSET_DEG; JOINT_COUNT].map(&mut sample_error);
        let CameraMount { position_mm, roll_pitch_yaw_deg, .. } = robot.camera;
        let camera = CameraMount {
            kind,
            position_mm: position_mm.map(|value| value + sample_error(MAX_CAMERA_OFFSET_MM)),
            roll_pitch_yaw_deg: roll_pitch_yaw_deg
                .map(|value| value + sample_error(MAX_CAMERA_OFFSET_DEG)),
        };
        let arm = robot.arm.clone();
        let arm = arm.with_length_offsets(length_offsets_mm).with_zero_offsets(zero_offsets_deg);
        let placement = match kind {
            Mount::Wrist => TargetPlacement::in_front_of(
                &robot.build_collision_model(&SURVEY_POSE),
                CLEAR_RADIUS_MM,
            ),
            Mount::Fixed => TargetPlacement::ToolMounted(robot.cup),
        };
        Self {
            true_robot: Robot { arm, camera, cup: robot.cup },
            workspace: Workspace {
                robot,
                survey_pose: SURVEY_POSE,
                clear_radius_mm: CLEAR_RADIUS_MM,
                is_forbidden: &|_, _| false,
                placement,
            },
            length_offsets_mm,
            zero_offsets_deg,
            placement_error: Pose::new(Vector::new(6.0, -4.0, 3.0), Vector::new(0.02, -0.03, 0.01)),
            max_joint_noise_deg: 0.018,
            rng,
        }
    }

    /// Moves through `poses` from the survey pose, and observes the target at each.
    pub fn observe_from(&mut self, poses: &[Joints]) -> Vec<TargetObservation> {
        let mut joint_state = JointStateWithBacklash { joints: SURVEY_POSE, ..Default::default() };
        let observations = poses.iter().map(|pose| {
            joint_state = joint_state.after_move_to(*pose);
            TargetObservation { joint_state, detection: self.detect_target(&joint_state) }
        });
        observations.collect()
    }

    pub fn observe_from_selected_poses(&mut self) -> Vec<TargetObservation> {
        self.observe_from(&self.workspace.select_poses(&INTRINSICS).unwrap())
    }

    /// Two observations in each direction of the sweep of J6.
    pub fn observe_during_sweep(&mut self) -> Vec<MovingObservation> {
        let [start, end] = self.workspace.select_wrist_sweep(&INTRINSICS).unwrap();
        let observe = |(fraction, direction): (f64, f64)| {
            let last_direction = [0.0, 0.0, 0.0, 0.0, 0.0, direction];
            let joints = start.lerp(&end, fraction);
            let mut joint_state = JointStateWithBacklash { joints, last_direction };
            let detection = self.detect_target(&joint_state);
            joint_state.joints.0[5] += SWEEP_SPEED_DEG_S * direction * TIMESTAMP_OFFSET_MS / 1e3;
            MovingObservation {
                observation: TargetObservation { joint_state, detection },
                velocities_deg_s: last_direction.map(|direction| SWEEP_SPEED_DEG_S * direction),
            }
        };
        [(0.4, 1.0), (0.6, 1.0), (0.6, -1.0), (0.4, -1.0)].map(observe).into()
    }

    fn detect_target(&mut self, joint_state: &JointStateWithBacklash) -> TargetDetection {
        let mut sample_error = |max: f64| self.rng.random_range(-max..max);
        let true_joints = Joints(array::from_fn(|joint| {
            let lag_deg = joint_state.last_direction[joint] * BACKLASH_DEG / 2.0;
            joint_state.joints.0[joint] - lag_deg + sample_error(self.max_joint_noise_deg)
        }));
        let model = self.true_robot.build_collision_model(&true_joints);
        let target_pose =
            self.workspace.placement.compute_pose_in_base(&model) * self.placement_error;
        let focal_px = INTRINSICS.focal_px.map(|focal_px| focal_px * (1.0 + FOCAL_ERROR));
        let true_intrinsics = Intrinsics { focal_px, ..INTRINSICS };
        let dots = target::iter_dots_within(self.workspace.placement.size_mm()).filter_map(|dot| {
            let point = model.camera.to_optical(&(target_pose * dot.centre));
            if !true_intrinsics.is_in_frustum(point) {
                return None;
            }
            let pixel = true_intrinsics.project(point)?;
            let pixel = Vector2::from(pixel.map(|value| value + sample_error(MAX_PIXEL_NOISE_PX)));
            let disparity_px = focal_px[0] * INTRINSICS.baseline_mm / point.depth_mm()
                + DISPARITY_OFFSET_PX
                + sample_error(MAX_DISPARITY_NOISE_PX);
            let depth_mm = Some(FOCAL_BASELINE_PX_MM / disparity_px);
            Some(DetectedDot { position: dot.centre, pixel, depth_mm })
        });
        TargetDetection::from_dots(INTRINSICS, dots.collect()).unwrap()
    }
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "{text:?} does not contain {expected:?}");
}

#[track_caller]
pub fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!((actual - expected).abs() <= tolerance, "{actual} is not {expected} ± {tolerance}");
}
