//! Tests of the limits on arm motion.

use firmware_protocol::control_box::Cutter;

use super::*;

/// Lengthens each segment of one joint by `increment_deg` until the gate refuses. Returns the number of
/// authorized segments, and the refusal.
fn accelerate_until_refused(joint_index: usize, increment_deg: f64) -> (u32, Result<(), Fault>) {
    let mut fixture = Fixture::new(Authorization::Move);
    let mut target = fixture.survey_pose;
    let mut results = (1..1000).map(|count| {
        target.0[joint_index] += increment_deg * f64::from(count);
        (count - 1, fixture.send_segment(target).and_then(|_| fixture.report_moving_arm(target)))
    });
    results.find(|(_, result)| result.is_err()).unwrap()
}

#[test]
fn motion_requires_authorization() {
    let mut fixture = Fixture::new(Authorization::None);
    assert_violation!(fixture.send_segment(fixture.survey_pose), Violation::UnauthorizedMotion);

    let mut fixture = Fixture::new(Authorization::Pick);
    fixture.gate.set_authorization(Authorization::Move);
    assert_eq!(fixture.gate.authorization(), Authorization::Move);
    assert_eq!(fixture.send_segment(fixture.survey_pose), Ok(true));
    fixture.gate.set_authorization(Authorization::None);
    assert_violation!(fixture.send_segment(fixture.survey_pose), Violation::UnauthorizedMotion);
}

#[test]
fn joint_speed_is_limited_in_both_directions() {
    for (increment_deg, expected_count) in [(0.06, 20), (-0.06, 20), (0.37, 3)] {
        let (count, result) = accelerate_until_refused(5, increment_deg);
        assert_eq!(count, expected_count);
        assert_violation!(result, Violation::JointSpeed { joint: 6, .. });
    }
}

#[test]
fn refusal_names_the_joint_the_value_and_the_limit() {
    let (_, result) = accelerate_until_refused(5, 0.06);
    let message = result.unwrap_err().to_string();
    let expected = "safety gate: J6 speed 50.4 deg/s exceeds the limit of 50 deg/s";
    assert!(message.starts_with(expected), "{message}");
}

#[test]
fn tool_speed_is_limited() {
    let (count, result) = accelerate_until_refused(0, 0.05);
    assert_eq!(count, 13);
    assert_violation!(result, Violation::ToolSpeed { .. });
}

#[test]
fn target_outside_the_joint_range_is_refused() {
    let (count, result) = accelerate_until_refused(1, -0.002);
    assert_eq!(count, 121);
    let Err(Fault::SafetyViolation(Violation::JointRange { joint: 2, target_deg })) = result else {
        panic!("expected a violation of J2's range, got {result:?}");
    };
    let start_deg = Settings::default().poses.survey.0[1];
    assert!((target_deg - (start_deg - 0.002 * 122.0 * 123.0 / 2.0)).abs() < 1e-6, "{target_deg}");
}

#[test]
fn nan_target_is_refused() {
    let (count, result) = accelerate_until_refused(2, f64::NAN);
    assert_eq!(count, 0);
    assert_violation!(result, Violation::JointRange { joint: 3, .. });
}

#[test]
fn velocity_step_is_limited_from_rest() {
    let (count, result) = accelerate_until_refused(5, 0.38);
    assert_eq!(count, 0);
    assert_violation!(result, Violation::VelocityStep { joint: 6, .. });
}

#[test]
fn velocity_step_is_limited_while_moving() {
    let send_second_segment = |length_deg: f64| {
        let mut fixture = Fixture::new(Authorization::Move);
        fixture.send_segment(fixture.offset_joint(5, 0.35)).unwrap();
        fixture.send_segment(fixture.offset_joint(5, 0.35 + length_deg))
    };
    assert_eq!(send_second_segment(0.7), Ok(true));
    assert_violation!(send_second_segment(0.75), Violation::VelocityStep { joint: 6, .. });
}

#[test]
fn discontinuous_segment_is_refused() {
    let mut fixture = Fixture::new(Authorization::Move);
    let segment = Segment {
        start: fixture.offset_joint(0, 0.01),
        target: fixture.survey_pose,
        duration: SEGMENT_DURATION,
    };
    let result = fixture.gate.authorize_segment(fixture.now, segment, &fixture.robot_state);
    assert_violation!(result, Violation::DiscontinuousSegment { .. });
}

#[test]
fn unconfirmed_travel_is_limited_to_60_mm() {
    let travel_mm =
        Fixture::with_settings(SLOW_FEEDBACK, Authorization::Pick).move_tool(100).unwrap();
    assert!((59..=60).contains(&travel_mm), "{travel_mm}");
}

#[test]
fn unconfirmed_travel_into_the_contact_zone_is_limited_to_5_mm() {
    let mut fixture = Fixture::with_settings(SLOW_FEEDBACK, Authorization::Pick);
    fixture.set_contact_zone([20.5, 0.0], 40.0);
    assert_eq!(fixture.move_tool(100), Ok(25));
    fixture.report_moving_arm(fixture.gate.commanded_joints().unwrap()).unwrap();
    assert!((4..=5).contains(&fixture.move_tool(100).unwrap()));
    assert_eq!(fixture.move_tool(-20), Ok(20), "the limit does not apply to withdrawal");
}

#[test]
fn overtravel_past_the_contact_zone_is_refused() {
    let move_through_zone = |length_mm| {
        let mut fixture = Fixture::new(Authorization::Pick);
        fixture.set_contact_zone([4.0, 0.0], length_mm);
        fixture.move_tool(6)
    };
    assert_eq!(move_through_zone(1.6), Ok(6));
    assert_violation!(move_through_zone(1.4), Violation::Overtravel { .. });
}

#[test]
fn zero_length_segment_past_the_contact_zone_is_authorized() {
    let mut fixture = Fixture::new(Authorization::Pick);
    fixture.set_contact_zone([-9.0, 0.0], 2.0);
    assert_eq!(fixture.send_segment(fixture.gate.commanded_joints().unwrap()), Ok(true));
}

#[test]
fn stale_box_status_withholds_motion() {
    let mut fixture = Fixture::new(Authorization::Pick);
    fixture.advance_clock(150);
    assert_eq!(fixture.move_tool(5), Ok(0));
    fixture.report_box_status(create_healthy_status());
    assert_eq!(fixture.move_tool(5), Ok(5));
}

#[test]
fn box_fault_refuses_motion() {
    let mut fixture = Fixture::new(Authorization::Pick);
    fixture.report_box_status(Status { guard_open: true, ..create_healthy_status() });
    assert_eq!(fixture.move_tool(5), Err(Fault::GuardOpen));
    fixture.report_box_status(Status { restarted: true, ..create_healthy_status() });
    assert_eq!(fixture.move_tool(5), Err(Fault::BoxRestarted));
}

#[test]
fn only_motion_into_the_contact_zone_is_authorized_while_cutting() {
    let mut fixture = Fixture::new(Authorization::Pick);
    fixture.report_box_status(Status { cutter: Cutter::Cutting, ..create_healthy_status() });
    assert_violation!(fixture.move_tool(4), Violation::MotionWhileCutting);
    fixture.set_contact_zone([0.0, 0.0], 40.0);
    assert_eq!(fixture.move_tool(4), Ok(4));
    assert_violation!(fixture.move_tool(-4), Violation::MotionWhileCutting);
}

#[test]
fn keep_out_volume_may_be_exited_but_not_entered() {
    let wall = "[[keep_out]]\nname = 'wall'\nfrom_mm = [900, 900, 2000]\nto_mm = [396, -900, 0]\n";
    let mut fixture =
        Fixture::with_settings(&format!("{wall}{SLOW_FEEDBACK}"), Authorization::Move);
    // The cup's bounding spheres extend 16.8 mm past its rim, which is at x = 352 mm.
    assert_eq!(fixture.move_tool(26), Ok(26));
    assert_eq!(fixture.move_tool(4), Err(Fault::KeepOutViolation("wall".into())));

    fixture.gate.keep_out[0].max_corner_mm[0] = 350.0;
    assert_eq!(fixture.move_tool(4), Err(Fault::KeepOutViolation("wall".into())));
    assert_eq!(fixture.send_segment(fixture.gate.commanded_joints().unwrap()), Ok(true));
    assert_eq!(fixture.move_tool(-4), Ok(4));
}
