//! Tests a rig's calibration errors, its fixed camera, and the scenario keys for noise and stalks.

use std::time::Duration;

use geometry::{ArmSize, Frame, Mount, Point, Pose};
use pickd_sim::reference::{SURVEY_JOINTS, build_nominal_robot};
use pickd_sim::{CalibrationErrors, Rig, Scenario, TargetBoard};

/// The reported focal length times the baseline, in pixel millimetres.
const FOCAL_BASELINE: f64 = 44_100.0;
const CAPTURE_TIME: Duration = Duration::from_secs(1);

struct DisparityStatistics {
    mean_px: f64,
    sigma_px: f64,
}

/// Renders a blank board at `distance_mm`, normal to the true optical axis of an undisturbed camera.
fn render_board(scenario_toml: &str, seed: u64, distance_mm: f64) -> Frame {
    let scenario = Scenario::parse(scenario_toml).unwrap().without_plants();
    let nominal_robot = build_nominal_robot(ArmSize::Long, scenario.camera_mount());
    let true_robot = CalibrationErrors::from_seed(seed).apply_to(nominal_robot);
    let camera = true_robot.build_collision_model(&SURVEY_JOINTS).camera;
    let mut rig = Rig::new(&scenario, seed).unwrap();
    rig.set_target_board(Some(TargetBoard {
        size_mm: [distance_mm; 2],
        dots: Vec::new(),
        pose: camera.optical_frame() * Pose::translation(0.0, 0.0, distance_mm),
        is_wrist_mounted: false,
    }));
    rig.advance_to(CAPTURE_TIME);
    rig.capture_scene().render_frame()
}

/// Measures the central 400×200 pixels of `frame`.
fn measure_disparity(frame: &Frame) -> DisparityStatistics {
    let disparities_px: Vec<f64> = (260..460)
        .flat_map(|y| (440..840).filter_map(move |x| frame.get_depth_mm(x, y)))
        .map(|depth_mm| FOCAL_BASELINE / f64::from(depth_mm))
        .collect();
    let sample_count = disparities_px.len() as f64;
    let mean_px = disparities_px.iter().sum::<f64>() / sample_count;
    let squared_sum: f64 = disparities_px.iter().map(|value| (value - mean_px).powi(2)).sum();
    DisparityStatistics { mean_px, sigma_px: (squared_sum / sample_count).sqrt() }
}

fn compute_true_tcp_position(seed: u64) -> Point {
    let nominal_robot = build_nominal_robot(ArmSize::Long, Mount::Wrist);
    CalibrationErrors::from_seed(seed).apply_to(nominal_robot).tcp_position(&SURVEY_JOINTS)
}

#[test]
fn ten_consecutive_seeds_share_calibration_errors() {
    assert_eq!(compute_true_tcp_position(10), compute_true_tcp_position(19));
    assert_ne!(compute_true_tcp_position(19), compute_true_tcp_position(20));
}

#[test]
fn rig_tcp_position_includes_calibration_errors() {
    let true_position = compute_true_tcp_position(10);
    let nominal_robot = build_nominal_robot(ArmSize::Long, Mount::Wrist);
    let offset_mm = (true_position - nominal_robot.tcp_position(&SURVEY_JOINTS)).norm();
    assert!((0.5..8.0).contains(&offset_mm), "offset from nominal is {offset_mm} mm");
    let rig = Rig::new(&Scenario::default(), 10).unwrap();
    assert!((rig.get_tcp_position() - true_position).norm() < 0.3);
}

#[test]
fn frames_include_calibration_errors_and_noise_for_both_mounts() {
    const DISTANCE_MM: f64 = 900.0;
    let cases = [("", 1, 0.25), ("rig.camera_mount = 'fixed'\nrig.depth_noise_px = 0.5", 11, 0.5)];
    for (scenario_toml, seed, expected_sigma_px) in cases {
        let frame = render_board(scenario_toml, seed, DISTANCE_MM);
        let errors = CalibrationErrors::from_seed(seed);
        let DisparityStatistics { mean_px, sigma_px } = measure_disparity(&frame);
        let expected_px = FOCAL_BASELINE * (1.0 + errors.focal_length_error) / DISTANCE_MM
            + errors.disparity_offset_px;
        let offset_ms = 1e3 * (frame.exposed_at.as_secs_f64() - CAPTURE_TIME.as_secs_f64());
        assert!((mean_px - expected_px).abs() < 0.03, "mean {mean_px} px, expected {expected_px}");
        assert!((sigma_px / expected_sigma_px - 1.0).abs() < 0.1, "sigma is {sigma_px} px");
        assert!((offset_ms - errors.timestamp_offset_ms).abs() < 0.01, "offset is {offset_ms} ms");
    }
}

#[test]
fn camera_bumped_fault_rotates_fixed_camera() {
    let scenario_toml = "rig.camera_mount = 'fixed'\n[[fault]]\nkind = 'camera-bumped'";
    let sigma_px = measure_disparity(&render_board(scenario_toml, 11, 300.0)).sigma_px;
    assert!(sigma_px > 0.5, "sigma is {sigma_px} px, but a tilted board has a disparity gradient");
}

#[test]
fn equal_stalk_bounds_are_accepted() {
    assert!(Scenario::parse("orchard.stalk_mm = [3, 3]").is_ok());
}

#[test]
fn invalid_stalk_range_and_noise_are_rejected() {
    let cases = [
        ("orchard.stalk_mm = [16, 10]", "stalk_mm"),
        ("rig.depth_noise_px = nan", "depth_noise_px"),
    ];
    for (scenario_toml, expected_key) in cases {
        let message = Scenario::parse(scenario_toml).unwrap_err().to_string();
        assert!(message.contains(expected_key), "{message}");
    }
}
