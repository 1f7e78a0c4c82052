//! A calibration corrects the robot and its frames, and changed settings invalidate its results.

use std::time::Duration;

use geometry::{Arm, ArmSize, Cup, Mount, Robot};
use pickd_calibration::{Calibration, arm, force, hand_eye, tool};

use crate::support::*;

fn build_complete_calibration() -> Calibration {
    let mut rig = SyntheticRig::new(Mount::Wrist, 1);
    let robot = build_nominal_robot(Mount::Wrist);
    let observations = rig.observe_from_selected_poses();
    let arm_fit = arm::solve_arm(&robot, &observations).unwrap();
    let hand_eye_fit =
        hand_eye::solve_hand_eye(&robot, &arm_fit, &observations, &rig.observe_during_sweep())
            .unwrap();
    let mut calibration = Calibration::default();
    calibration.set_arm(arm_fit);
    calibration.set_hand_eye(hand_eye_fit);
    calibration.set_tool(tool::Fit { cup: robot.cup, length_mm: 141.0, sigma_mm: 0.05 });
    calibration.set_force(force::Fit { gain: 1.05, noise_n: 0.1, zero_shift_n: 0.0 });
    calibration
}

#[test]
fn changed_settings_invalidate_the_dependent_results() {
    let calibration = build_complete_calibration();
    let robot = build_nominal_robot(Mount::Wrist);
    assert_eq!(calibration.describe_missing_steps(&robot), None);
    assert_eq!(calibration.apply_to_robot(robot.clone()).cup.length_mm, 141.0);
    for (changed_robot, cause, first_step) in [
        (Robot { arm: Arm::nominal(ArmSize::Short), ..robot.clone() }, "arm.size", "arm"),
        (build_nominal_robot(Mount::Fixed), "the camera's mount", "hand-eye"),
        (Robot { cup: Cup { length_mm: 150.0, ..robot.cup }, ..robot }, "the cup", "tool"),
    ] {
        let message = calibration.describe_missing_steps(&changed_robot).unwrap();
        assert!(message.starts_with(cause), "{message}");
        assert!(message.ends_with("tool`"), "{message}");
        assert_contains(&message, &format!("run `pickctl calibrate {first_step}`"));
        assert_eq!(calibration.apply_to_robot(changed_robot.clone()).cup, changed_robot.cup);
    }
}

#[test]
fn new_result_clears_only_the_dependent_results() {
    let mut calibration = build_complete_calibration();
    let robot = build_nominal_robot(Mount::Wrist);
    calibration.set_hand_eye(calibration.require_hand_eye().unwrap());
    let message = calibration.describe_missing_steps(&robot).unwrap();
    assert!(message.ends_with("run `pickctl calibrate tool`"), "{message}");
    calibration.set_arm(calibration.require_arm().unwrap());
    assert!(calibration.require_hand_eye().is_err());
    assert_eq!(calibration.force_gain(), 1.05);
}

#[test]
fn downsampled_frame_is_corrected_and_invalid_depths_are_preserved() {
    let true_depth_mm = 400.0;
    let disparity_px =
        FOCAL_BASELINE_PX_MM * (1.0 + FOCAL_ERROR) / true_depth_mm + DISPARITY_OFFSET_PX;
    let measured_mm = (FOCAL_BASELINE_PX_MM / disparity_px) as f32;
    let mut intrinsics = INTRINSICS.downsampled(4);
    let mut timestamp = Duration::from_secs(1);
    let mut depths_mm = [measured_mm, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    build_complete_calibration().correct_frame(&mut intrinsics, &mut depths_mm, &mut timestamp);
    assert_near(depths_mm[0].into(), true_depth_mm, 0.15);
    assert_eq!(depths_mm[1..3], [f32::INFINITY, f32::NEG_INFINITY]);
    assert!(depths_mm[3].is_nan());
    assert_near(intrinsics.focal_px[0], 175.35, 0.05);
    assert!((992..=993).contains(&timestamp.as_millis()), "{timestamp:?}");
}
