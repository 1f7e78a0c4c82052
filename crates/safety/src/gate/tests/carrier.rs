//! Tests of the interlock between the arm and the carrier.

use super::*;

/// The stowed signal after the arm has rested `offset_deg` from the survey pose for `duration_ms`.
fn poll_after_rest(offset_deg: f64, duration_ms: u64) -> Option<bool> {
    let mut fixture = Fixture::new(Authorization::None);
    let joints = fixture.offset_joint(4, offset_deg);
    fixture.report_stationary_arm(joints);
    fixture.advance_clock(duration_ms);
    fixture.report_stationary_arm(joints);
    fixture.poll_stowed_signal(true)
}

#[test]
fn stowed_signal_requires_the_settle_time_at_the_survey_pose() {
    assert_eq!(poll_after_rest(0.5, 310), Some(true));
    assert_eq!(poll_after_rest(0.5, 290), None);
    assert_eq!(poll_after_rest(0.7, 310), None);
}

#[test]
fn stowed_signal_requires_fresh_feedback() {
    let mut fixture = Fixture::new(Authorization::None);
    fixture.advance_clock(150);
    assert_eq!(fixture.poll_stowed_signal(true), None);
}

#[test]
fn stowed_signal_requires_a_stationary_arm() {
    let mut fixture = Fixture::new(Authorization::None);
    fixture.update_arm_state(fixture.offset_joint(0, 0.2));
    assert_eq!(fixture.poll_stowed_signal(true), None);
}

#[test]
fn stowed_signal_requires_an_empty_queue() {
    let mut fixture = Fixture::new(Authorization::Move);
    fixture.send_segment(fixture.offset_joint(0, 0.1)).unwrap();
    assert_eq!(fixture.poll_stowed_signal(true), None);
}

#[test]
fn motion_is_withheld_until_the_box_withdraws_clear_to_move() {
    let mut fixture = Fixture::new(Authorization::Move);
    assert_eq!(fixture.poll_stowed_signal(true), Some(true));
    assert_eq!(fixture.poll_stowed_signal(true), None);
    assert_eq!(fixture.move_tool(4), Ok(0));
    assert_eq!(fixture.poll_stowed_signal(false), Some(false));

    fixture.robot_state.pending_box_commands = 1;
    assert_eq!(fixture.poll_stowed_signal(false), None);
    assert_eq!(fixture.move_tool(4), Ok(0));

    fixture.robot_state.pending_box_commands = 0;
    fixture.report_box_status(Status { clear_to_move: true, ..create_healthy_status() });
    assert_eq!(fixture.poll_stowed_signal(false), None);
    assert_eq!(fixture.move_tool(4), Ok(0));

    fixture.report_box_status(create_healthy_status());
    assert_eq!(fixture.poll_stowed_signal(false), None);
    assert_eq!(fixture.move_tool(4), Ok(4));

    fixture.gate.reset_box_state();
    assert_eq!(fixture.move_tool(4), Ok(0));
}
