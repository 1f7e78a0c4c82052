//! Tests of the comparison between feedback and the commanded path.

use super::*;

/// The tool's distance from J1's axis at the survey pose.
const TOOL_RADIUS_MM: f64 = 352.0;

/// Sends up to `step_count` segments of 0.25° on J1, and returns the number that was authorized.
fn rotate_base(fixture: &mut Fixture, step_count: usize) -> usize {
    let start_deg = fixture.gate.commanded_joints().unwrap().0[0];
    (1..=step_count)
        .map(|step| 0.25 * step as f64 + start_deg)
        .position(|angle_deg| !fixture.send_segment(fixture.offset_joint(0, angle_deg)).unwrap())
        .unwrap_or(step_count)
}

/// Asserts that the unconfirmed travel is the tool's arc for `angle_deg` of J1.
#[track_caller]
fn assert_unconfirmed_arc(fixture: &Fixture, angle_deg: f64) {
    let travel_mm = fixture.gate.tracking.compute_unconfirmed_travel_mm();
    let expected_mm = TOOL_RADIUS_MM * angle_deg.to_radians();
    assert!((travel_mm - expected_mm).abs() < 0.05, "{travel_mm} mm, expected {expected_mm} mm");
}

#[test]
fn unconfirmed_segment_count_is_limited() {
    let mut fixture = Fixture::new(Authorization::Move);
    assert_eq!(rotate_base(&mut fixture, 100), 10);
    fixture.report_moving_arm(fixture.offset_joint(0, 0.8)).unwrap();
    assert_eq!(rotate_base(&mut fixture, 100), 3);
}

#[test]
fn longer_feedback_period_allows_more_unconfirmed_segments() {
    let mut fixture = Fixture::with_settings("arm.feedback_round_ms = 90", Authorization::Move);
    assert_eq!(rotate_base(&mut fixture, 100), 13);
}

#[test]
fn segments_below_the_feedback_resolution_are_not_withheld() {
    let mut fixture = Fixture::new(Authorization::Move);
    for step in 1..=20 {
        assert_eq!(fixture.send_segment(fixture.offset_joint(0, 0.01 * f64::from(step))), Ok(true));
    }
}

#[test]
fn confirmed_travel_never_decreases() {
    let mut fixture = Fixture::new(Authorization::Move);
    rotate_base(&mut fixture, 8);
    for (measured_deg, expected_deg) in
        [(0.0, 2.0), (0.1, 1.9), (0.6, 1.4), (0.55, 1.4), (0.3, 1.4), (1.9, 0.1)]
    {
        fixture.report_moving_arm(fixture.offset_joint(0, measured_deg)).unwrap();
        assert_unconfirmed_arc(&fixture, expected_deg);
    }
}

#[test]
fn sample_beside_the_path_confirms_the_nearest_point() {
    let mut fixture = Fixture::new(Authorization::Move);
    rotate_base(&mut fixture, 8);
    let mut measured = fixture.offset_joint(0, 1.1);
    measured.0[5] += 1.2;
    fixture.report_moving_arm(measured).unwrap();
    assert_unconfirmed_arc(&fixture, 0.9);
}

#[test]
fn arrival_tolerance_is_0_3_degrees() {
    let mut fixture = Fixture::new(Authorization::Move);
    rotate_base(&mut fixture, 4);
    for (measured_deg, expected) in [(0.69, false), (0.71, true)] {
        fixture.report_moving_arm(fixture.offset_joint(0, measured_deg)).unwrap();
        assert_eq!(fixture.gate.has_arrived(), expected);
    }
}

#[test]
fn tracking_error_requires_two_consecutive_new_samples() {
    for sign in [1.0, -1.0] {
        let mut fixture = Fixture::new(Authorization::Move);
        for error_deg in [1.5, 1.5, 1.6, 0.0, 1.6] {
            assert_eq!(
                fixture.report_moving_arm(fixture.offset_joint(2, sign * error_deg)),
                Ok(())
            );
        }
        assert_eq!(fixture.gate.commanded_joints(), Some(fixture.survey_pose));

        let joints = fixture.offset_joint(2, sign * 1.6);
        let latest = fixture.robot_state.arm.latest().unwrap();
        let repeated = ArmState { joints, updated_joints: [false; 6], ..*latest };
        assert_eq!(fixture.gate.check_tracking(fixture.now, &repeated), Ok(()));

        let result = fixture.report_moving_arm(joints);
        let Err(Fault::TrackingError { joint: 3, error_deg, .. }) = result else {
            panic!("expected a tracking error on J3, got {result:?}");
        };
        assert!((error_deg - 1.6).abs() < 1e-9, "{error_deg}");
    }
}

#[test]
fn deviating_sample_confirms_no_travel() {
    let mut fixture = Fixture::new(Authorization::Move);
    rotate_base(&mut fixture, 8);
    fixture.report_moving_arm(fixture.offset_joint(0, 5.0)).unwrap();
    assert_unconfirmed_arc(&fixture, 2.0);
}

#[test]
fn old_sample_is_accepted_for_two_feedback_periods_and_one_segment() {
    let report_old_sample = |age_ms| {
        let mut fixture = Fixture::new(Authorization::Move);
        rotate_base(&mut fixture, 10);
        fixture.report_moving_arm(fixture.offset_joint(0, 2.4)).unwrap();
        fixture.advance_clock(age_ms);
        fixture.report_moving_arm(fixture.offset_joint(0, 2.45)).unwrap();
        fixture.report_moving_arm(fixture.survey_pose)?;
        fixture.report_moving_arm(fixture.survey_pose)
    };
    assert_eq!(report_old_sample(100), Ok(()));
    assert!(matches!(report_old_sample(101), Err(Fault::TrackingError { joint: 1, .. })));
}

#[test]
fn stall_timeout_names_the_lagging_joint() {
    let mut fixture = Fixture::new(Authorization::Move);
    fixture.advance_clock(5000);
    fixture.report_box_status(create_healthy_status());
    fixture.report_stationary_arm(fixture.survey_pose);
    for step in 1..=4 {
        fixture.send_segment(fixture.offset_joint(4, -0.25 * f64::from(step))).unwrap();
    }
    for (delay_ms, measured_deg) in [(1100, 0.0), (0, -0.1), (1100, -0.1)] {
        fixture.advance_clock(delay_ms);
        assert_eq!(fixture.report_moving_arm(fixture.offset_joint(4, measured_deg)), Ok(()));
    }
    fixture.advance_clock(1);
    let result = fixture.report_moving_arm(fixture.offset_joint(4, -0.1));
    assert!(matches!(result, Err(Fault::JointStalled { joint: 5, .. })), "{result:?}");
}

#[test]
fn wrist_rotation_without_tool_travel_counts_as_progress() {
    let mut fixture = Fixture::new(Authorization::Move);
    // One position for all waypoints, so that no rounding error counts as travel.
    let tcp_position = fixture.gate.tracking.last_waypoint().unwrap().tcp_position;
    for step in 1..=8 {
        let joints = fixture.offset_joint(5, 0.25 * f64::from(step));
        fixture.gate.tracking.push_waypoint(fixture.now, joints, tcp_position);
    }
    for measured_deg in [0.3, 0.6, 0.8] {
        fixture.advance_clock(1000);
        assert_eq!(fixture.report_moving_arm(fixture.offset_joint(5, measured_deg)), Ok(()));
    }
}

#[test]
fn tracking_restarts_only_from_a_stationary_arm_with_an_empty_queue() {
    let mut fixture = Fixture::new(Authorization::Move);
    rotate_base(&mut fixture, 1);
    fixture.gate.reset_tracking();
    fixture.advance_clock(299);
    fixture.report_stationary_arm(fixture.survey_pose);
    assert_eq!(fixture.gate.commanded_joints(), None);
    fixture.advance_clock(1);
    fixture.report_moving_arm(fixture.survey_pose).unwrap();
    assert_eq!(fixture.gate.commanded_joints(), None);
    fixture.report_stationary_arm(fixture.survey_pose);
    assert_eq!(fixture.gate.commanded_joints(), Some(fixture.survey_pose));
}

#[test]
fn flush_is_authorized_only_while_segments_may_be_queued() {
    let mut fixture = Fixture::new(Authorization::Move);
    assert!(fixture.gate.authorize_flush(fixture.now).is_none());
    rotate_base(&mut fixture, 4);
    fixture.advance_clock(900);
    assert!(fixture.gate.authorize_flush(fixture.now).is_some());
    fixture.report_moving_arm(fixture.offset_joint(0, 1.0)).unwrap();
    assert!(fixture.gate.authorize_flush(fixture.now).is_none());
}
