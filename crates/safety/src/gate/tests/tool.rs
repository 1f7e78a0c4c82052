//! Tests of the conditions on blade permits, the grip and the tare.

use firmware_protocol::control_box::{Cutter, Grip, Permit};

use super::*;
use crate::ReleaseZone;

const PERMIT: Action = Action::Permit(Permit { valid_ms: 1000, trigger_cn: 350 });

fn create_fixture_with_zone(authorization: Authorization, offset_mm: [f64; 2]) -> Fixture {
    let mut fixture = Fixture::new(authorization);
    fixture.set_contact_zone(offset_mm, 40.0);
    fixture
}

#[test]
fn restart_acknowledgement_requires_authorization() {
    let result = Fixture::new(Authorization::None).send_action(Action::AcknowledgeRestart);
    assert_violation!(result, Violation::UnauthorizedAcknowledgement);
    assert_eq!(Fixture::new(Authorization::Move).send_action(Action::AcknowledgeRestart), Ok(()));
}

#[test]
fn permit_is_authorized_once_inside_the_contact_zone() {
    for offset_mm in [[-0.1, 0.0], [-42.9, 0.0], [-20.0, 2.9]] {
        let mut fixture = create_fixture_with_zone(Authorization::Pick, offset_mm);
        assert_eq!(fixture.send_action(PERMIT), Ok(()), "{offset_mm:?}");
        assert_violation!(fixture.send_action(PERMIT), Violation::RepeatedPermit);
    }
}

#[test]
fn permit_is_refused_outside_the_contact_zone() {
    for offset_mm in [[0.1, 0.0], [-43.1, 0.0], [-20.0, 3.1]] {
        let result = create_fixture_with_zone(Authorization::Pick, offset_mm).send_action(PERMIT);
        assert_violation!(result, Violation::PermitOutsideContactZone);
    }
    let result = Fixture::new(Authorization::Pick).send_action(PERMIT);
    assert_violation!(result, Violation::PermitOutsideContactZone);
}

#[test]
fn permit_requires_pick_authorization() {
    let result = create_fixture_with_zone(Authorization::Move, [-1.0, 0.0]).send_action(PERMIT);
    assert_violation!(result, Violation::UnauthorizedPermit);
}

#[test]
fn cutter_test_authorizes_one_permit() {
    let mut fixture = Fixture::new(Authorization::CutterTest);
    assert_eq!(fixture.send_action(PERMIT), Ok(()));
    assert_violation!(fixture.send_action(PERMIT), Violation::UnauthorizedPermit);
}

#[test]
fn permit_requires_a_confirmed_fruit_inside_the_cup() {
    let request_permit = |fruit_offset_mm| {
        let mut fixture = create_fixture_with_zone(Authorization::Pick, [-1.0, 0.0]);
        fixture.confirm_fruit(fruit_offset_mm);
        fixture.send_action(PERMIT)
    };
    for offset_mm in [[-0.1, 0.0], [-134.9, 0.0], [-40.0, 57.4]] {
        assert_eq!(request_permit(offset_mm), Ok(()), "{offset_mm:?}");
    }
    for offset_mm in [[0.1, 0.0], [-135.1, 0.0], [-40.0, 57.6]] {
        assert_violation!(request_permit(offset_mm), Violation::NoFruitInCup);
    }
}

#[test]
fn fruit_confirmation_does_not_carry_over_to_the_next_approach() {
    let mut fixture = create_fixture_with_zone(Authorization::Pick, [-1.0, 0.0]);
    let zone = fixture.gate.active_zone.map(|active| active.zone);
    fixture.gate.set_contact_zone(zone);
    assert_violation!(fixture.send_action(PERMIT), Violation::NoFruitInCup);
}

#[test]
fn permit_is_refused_while_the_tool_is_in_use() {
    let gripping = Status { grip: Grip::Closed, ..create_healthy_status() };
    let reopening = Status { cutter: Cutter::Reopening, ..create_healthy_status() };
    for status in [gripping, reopening] {
        let mut fixture = Fixture::new(Authorization::CutterTest);
        fixture.report_box_status(status);
        assert_violation!(fixture.send_action(PERMIT), Violation::ToolInUse);
    }
}

#[test]
fn cutter_test_is_refused_while_the_arm_moves() {
    let mut fixture = Fixture::new(Authorization::CutterTest);
    fixture.move_tool(10).unwrap();
    assert_violation!(fixture.send_action(PERMIT), Violation::UnauthorizedPermit);
    assert_violation!(fixture.send_action(Action::Tare), Violation::ArmNotAtRest);
}

#[test]
fn grip_opens_at_rest_or_inside_the_release_zone() {
    let mut fixture = Fixture::new(Authorization::Move);
    assert_eq!(fixture.send_action(Action::OpenGrip), Ok(()));
    fixture.move_tool(10).unwrap();
    assert_eq!(fixture.send_action(Action::OpenGrip), Ok(()));
    assert_violation!(fixture.send_action(Action::Tare), Violation::ArmNotAtRest);

    // The measured and the commanded position must both be inside the zone.
    let commanded = fixture.gate.tracking.last_waypoint().unwrap().tcp_position;
    let measured = fixture.gate.release_zone.centre;
    for centre in [commanded, measured] {
        let radius_mm = (commanded - measured).norm() / 2.0;
        fixture.gate.release_zone = ReleaseZone { centre, radius_mm };
        assert_violation!(fixture.send_action(Action::OpenGrip), Violation::ArmNotAtRest);
    }
}

#[test]
fn abort_needs_no_authorization_but_tare_does() {
    let mut fixture = Fixture::new(Authorization::None);
    assert_eq!(fixture.send_action(Action::Abort), Ok(()));
    assert_violation!(fixture.send_action(Action::Tare), Violation::ArmNotAtRest);
    fixture.gate.set_authorization(Authorization::CutterTest);
    assert_eq!(fixture.send_action(Action::Tare), Ok(()), "a cutter test needs no arm feedback");
}
