//! The solvers recover known errors, and reject data in which the errors are not observable.

use std::array;
use std::fmt::Debug;

use geometry::{JOINT_COUNT, Joints, Mount, Pose, Vector};
use pickd_calibration::{CalibrationError, TargetObservation, arm, force, hand_eye};

use crate::support::*;

#[track_caller]
fn assert_fails_with<T: Debug>(result: Result<T, CalibrationError>, expected: &str) {
    assert_contains(&result.unwrap_err().to_string(), expected);
}

#[test]
fn arm_and_camera_errors_are_recovered_for_both_mounts() {
    for (mount, seed) in
        [(Mount::Wrist, 1), (Mount::Wrist, 2), (Mount::Fixed, 3), (Mount::Fixed, 4)]
    {
        let mut rig = SyntheticRig::new(mount, seed);
        let robot = build_nominal_robot(mount);
        let observations = rig.observe_from_selected_poses();
        let arm_fit = arm::solve_arm(&robot, &observations).unwrap();
        for index in 1..5 {
            assert_near(arm_fit.errors.length_offsets_mm[index], rig.length_offsets_mm[index], 0.5);
            assert_near(arm_fit.errors.zero_offsets_deg[index], rig.zero_offsets_deg[index], 0.1);
        }
        for backlash_deg in arm_fit.errors.backlash_deg {
            assert_near(backlash_deg, BACKLASH_DEG, 0.04);
        }

        let fit =
            hand_eye::solve_hand_eye(&robot, &arm_fit, &observations, &rig.observe_during_sweep())
                .unwrap();
        assert_near(fit.focal_error, FOCAL_ERROR, 0.0003);
        assert_near(fit.disparity_offset_px, DISPARITY_OFFSET_PX, 0.04);
        assert_near(fit.timestamp_offset_ms, TIMESTAMP_OFFSET_MS, 1.0);
    }
}

/// Twenty observations in which each joint oscillates by `amplitudes_deg` about one viewpoint.
fn observe_around_one_pose(amplitudes_deg: [f64; JOINT_COUNT]) -> Vec<TargetObservation> {
    let mut rig = SyntheticRig::new(Mount::Wrist, 1);
    let [start, end] = rig.workspace.select_wrist_sweep(&INTRINSICS).unwrap();
    let centre = start.lerp(&end, 0.5);
    let build_pose = |index: usize| {
        Joints(array::from_fn(|joint| {
            centre.0[joint] + amplitudes_deg[joint] * ((index * (joint + 1)) as f64).sin()
        }))
    };
    rig.observe_from(&(0..20).map(build_pose).collect::<Vec<_>>())
}

#[test]
fn degenerate_pose_sets_are_rejected() {
    for (amplitudes_deg, expected) in [
        ([1.0; 6], "too small to determine the camera's position"),
        ([0.0, 0.0, 0.0, 0.0, 0.0, 25.0], "one axis"),
        ([6.0, 2.0, 6.0, 6.0, 6.0, 25.0], "J1 spans only 12°"),
    ] {
        let observations = observe_around_one_pose(amplitudes_deg);
        assert_fails_with(
            arm::solve_arm(&build_nominal_robot(Mount::Wrist), &observations),
            expected,
        );
    }
}

#[test]
fn too_few_observations_a_moved_target_and_poor_repeatability_are_rejected() {
    let mut rig = SyntheticRig::new(Mount::Wrist, 1);
    let robot = build_nominal_robot(Mount::Wrist);
    let mut observations = rig.observe_from_selected_poses();
    assert_eq!(
        arm::solve_arm(&robot, &observations[..5]),
        Err(CalibrationError::TooFewDetections { found: 5, required: 15 })
    );

    rig.placement_error *= Pose::from(Vector::x() * 5.0);
    observations.splice(12.., rig.observe_from_selected_poses().drain(12..));
    assert!(matches!(
        arm::solve_arm(&robot, &observations),
        Err(CalibrationError::TargetMoved { .. })
    ));

    rig.max_joint_noise_deg = 0.4;
    let observations = rig.observe_from_selected_poses();
    assert_fails_with(arm::solve_arm(&robot, &observations[1..]), "RMS reprojection error");
}

#[test]
fn results_far_from_the_settings_are_rejected() {
    let mut rig = SyntheticRig::new(Mount::Wrist, 1);
    let mut robot = build_nominal_robot(Mount::Wrist);
    let observations = rig.observe_from_selected_poses();
    let moving_observations = rig.observe_during_sweep();
    let arm_fit = arm::solve_arm(&robot, &observations).unwrap();
    robot.camera.position_mm[1] = 60.0;
    let result = hand_eye::solve_hand_eye(&robot, &arm_fit, &observations, &moving_observations);
    assert_fails_with(result, "camera.wrist");

    rig.true_robot.arm = rig.true_robot.arm.with_length_offsets([0.0, 0.0, 20.0, 0.0, 0.0, 0.0]);
    assert_fails_with(
        arm::solve_arm(&robot, &rig.observe_from_selected_poses()),
        "link length error",
    );
}

#[test]
fn timestamp_jitter_is_rejected() {
    let mut rig = SyntheticRig::new(Mount::Wrist, 1);
    let robot = build_nominal_robot(Mount::Wrist);
    let observations = rig.observe_from_selected_poses();
    let mut moving_observations = rig.observe_during_sweep();
    moving_observations[0].observation.joint_state.joints.0[5] += 2.0;
    let arm_fit = arm::solve_arm(&robot, &observations).unwrap();
    let result = hand_eye::solve_hand_eye(&robot, &arm_fit, &observations, &moving_observations);
    assert_fails_with(result, "jitter");
}

/// Solves for a mass of 500 g, from the mean readings before, during and after loading.
fn solve_force(means_n: [f64; 3], noise_n: f64) -> Result<force::Fit, CalibrationError> {
    let [before, loaded, after] = means_n.map(|mean_n| [mean_n - noise_n, mean_n + noise_n]);
    force::solve_force_gain(500.0, [&before, &loaded, &after])
}

#[test]
fn force_gain_is_recovered_despite_drift() {
    let fit = solve_force([1.0, 1.1 + 1.08 * 4.905, 1.2], 0.1).unwrap();
    assert_near(fit.gain, 1.08, 1e-9);
    assert_near(fit.noise_n, 0.1, 1e-9);
}

#[test]
fn force_sensor_outside_its_limits_is_rejected() {
    assert_fails_with(solve_force([1.0, 1.0, 1.0], 0.1), "gain error");
    assert_fails_with(solve_force([0.0, 4.9, 0.0], 0.4), "noise");
    assert_fails_with(solve_force([0.0, 4.9, 4.9], 0.1), "zero shift");
}
