//! The closed-form hand-eye solver, against OpenCV's `calibrateHandEye` on the same poses.

use std::process::{Command, Stdio};

use calibration::TargetPlacement;
use calibration::park_martin::{self, PosePair};
use calibration::pose_selection::Workspace;
use geometry::{CameraPose, Mount, Pose, Vector};
use nalgebra::{Matrix4, Rotation3};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use sim::CalibrationErrors;
use sim::reference::{INTRINSICS, SURVEY_JOINTS, build_nominal_robot};

use crate::support::get_repository_path;

/// The default `poses.clear_radius_mm`.
const CLEAR_RADIUS_MM: f64 = 380.0;
/// The bounds of the uniform noise on each axis of a measured target pose.
const MAX_TRANSLATION_NOISE_MM: f64 = 0.2;
const MAX_ROTATION_NOISE_DEG: f64 = 0.1;

type RowMajorMatrix = [[f64; 4]; 4];

/// Returns a noisy measurement at each pose that the calibration selects, and the true camera pose.
fn generate_pose_pairs(mount: Mount) -> (Vec<PosePair>, Pose) {
    let nominal_robot = build_nominal_robot(Default::default(), mount);
    let true_robot = CalibrationErrors::from_seed(1).apply_to(nominal_robot.clone());
    let placement = match mount {
        Mount::Wrist => {
            let survey_model = nominal_robot.build_collision_model(&SURVEY_JOINTS);
            TargetPlacement::in_front_of(&survey_model, CLEAR_RADIUS_MM)
        }
        Mount::Fixed => TargetPlacement::ToolMounted(nominal_robot.cup),
    };
    let workspace = Workspace {
        robot: nominal_robot,
        survey_pose: SURVEY_JOINTS,
        clear_radius_mm: CLEAR_RADIUS_MM,
        is_forbidden: &|_, _| false,
        placement,
    };
    let optical_to_camera =
        CameraPose::looking_along_x(&Pose::identity()).optical_frame().inverse();
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut sample_noise = |bound: f64| Vector::from_fn(|_, _| rng.random_range(-bound..bound));
    let mut pose_pairs = Vec::new();
    for joints in workspace.select_poses(&INTRINSICS).unwrap() {
        let model = true_robot.build_collision_model(&joints);
        let flange_pose = model.tool_pose * Pose::translation(-true_robot.cup.length_mm, 0.0, 0.0);
        let camera_pose = model.camera.optical_frame() * optical_to_camera;
        let translation_noise = sample_noise(MAX_TRANSLATION_NOISE_MM);
        let rotation_noise = sample_noise(MAX_ROTATION_NOISE_DEG.to_radians());
        pose_pairs.push(PosePair {
            mount_pose: if mount == Mount::Wrist { flange_pose } else { flange_pose.inverse() },
            target_pose: camera_pose.inv_mul(&placement.compute_pose_in_base(&model))
                * Pose::new(translation_noise, rotation_noise),
        });
    }
    (pose_pairs, true_robot.camera.to_transform())
}

fn convert_to_matrix(pose: Pose) -> RowMajorMatrix {
    pose.to_homogeneous().transpose().into()
}

fn convert_to_pose(rows: RowMajorMatrix) -> Pose {
    let matrix = Matrix4::from(rows).transpose();
    let rotation = Rotation3::from_matrix_unchecked(matrix.fixed_view::<3, 3>(0, 0).into());
    Pose::from_parts(matrix.column(3).xyz().into(), rotation.into())
}

/// Returns the solutions of Park's method and of Daniilidis's.
fn solve_with_opencv(pose_pairs: &[PosePair]) -> [Pose; 2] {
    let input: Vec<[RowMajorMatrix; 2]> = pose_pairs
        .iter()
        .map(|pair| [convert_to_matrix(pair.mount_pose), convert_to_matrix(pair.target_pose)])
        .collect();
    let mut command = Command::new("python3");
    command.arg(get_repository_path("tests/integration/interop/hand_eye.py"));
    let mut python = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    serde_json::to_writer(python.stdin.take().unwrap(), &input).unwrap();
    let solutions: [RowMajorMatrix; 2] =
        serde_json::from_slice(&python.wait_with_output().unwrap().stdout).unwrap();
    solutions.map(convert_to_pose)
}

#[test]
#[ignore = "needs opencv-python-headless"]
fn closed_form_solution_matches_opencv_on_both_mounts() {
    for mount in [Mount::Wrist, Mount::Fixed] {
        let (pose_pairs, true_pose) = generate_pose_pairs(mount);
        let solution = park_martin::solve_park_martin(&pose_pairs).unwrap();
        let [park_pose, daniilidis_pose] = solve_with_opencv(&pose_pairs);
        for (name, expected_pose, max_error_mm, max_error_deg) in [
            ("OpenCV's Park", park_pose, 0.2, 0.02),
            ("OpenCV's Daniilidis", daniilidis_pose, 0.6, 0.1),
            ("the ground truth", true_pose, 0.6, 0.1),
        ] {
            let error = solution.inv_mul(&expected_pose);
            let error_mm = error.translation.vector.norm();
            let error_deg = error.rotation.angle().to_degrees();
            println!("{mount:?}: {error_mm:.3} mm and {error_deg:.4}° from {name}");
            assert!(error_mm <= max_error_mm);
            assert!(error_deg <= max_error_deg);
        }
    }
}
