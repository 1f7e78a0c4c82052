//! The gate's checks on control box actions: the blade, the grip and the force sensor's tare.

use std::time::Duration;

use firmware_protocol::control_box::{Action, Cutter, Grip};
use geometry::{Joints, Point};

use super::{Authorization, Authorized, SafetyGate, require};
use crate::Violation;
use crate::fault::Fault;
use crate::robot_state::RobotState;

impl SafetyGate {
    /// Authorizes or refuses `action`. An action that makes the tool safe is always authorized.
    pub fn authorize_action(
        &mut self,
        now: Duration,
        action: Action,
        robot_state: &RobotState,
    ) -> Result<Authorized<Action>, Fault> {
        match action {
            Action::None | Action::Revoke | Action::Abort => {}
            Action::AcknowledgeRestart => require(
                self.authorization != Authorization::None,
                Violation::UnauthorizedAcknowledgement,
            )?,
            // With `Authorization::None` there is no waypoint, so both of these conditions are false.
            Action::OpenGrip if self.is_in_release_zone(robot_state) => {}
            Action::Tare | Action::OpenGrip => require(
                self.tracking.has_arrived() || self.is_cutter_test_ready(now),
                Violation::ArmNotAtRest,
            )?,
            Action::Permit(_) => self.check_permit(now, robot_state)?,
        }
        Ok(Authorized(action))
    }

    /// Whether the measured and the commanded tool positions are both in the release zone.
    fn is_in_release_zone(&self, robot_state: &RobotState) -> bool {
        let commanded = self.tracking.last_waypoint().map(|waypoint| waypoint.tcp_position);
        let measured = robot_state.arm.latest().map(|arm| self.robot.tcp_position(&arm.joints));
        [commanded, measured]
            .iter()
            .all(|position| position.is_some_and(|position| self.release_zone.contains(&position)))
    }

    fn is_cutter_test_ready(&self, now: Duration) -> bool {
        self.authorization == Authorization::CutterTest && self.tracking.is_queue_drained(now)
    }

    /// Checks the conditions of a blade permit, and marks the permit as used.
    fn check_permit(&mut self, now: Duration, robot_state: &RobotState) -> Result<(), Fault> {
        let box_status = robot_state.check_box(now)?;
        require(
            box_status.cutter == Cutter::Safe && box_status.grip == Grip::Open,
            Violation::ToolInUse,
        )?;
        if self.is_cutter_test_ready(now) {
            // The operator's confirmation covers one firing.
            self.authorization = Authorization::Move;
            return Ok(());
        }
        require(self.authorization == Authorization::Pick, Violation::UnauthorizedPermit)?;
        let (_, arm) = robot_state.check_motion_devices(now)?;
        let tcp_position = self.robot.tcp_position(&arm.joints);
        let has_fruit =
            self.fruit_centre.is_some_and(|centre| self.is_in_cup(&arm.joints, &centre));
        let active = self
            .active_zone
            .as_mut()
            .filter(|active| active.zone.contains(&tcp_position))
            .ok_or(Fault::SafetyViolation(Violation::PermitOutsideContactZone))?;
        require(has_fruit, Violation::NoFruitInCup)?;
        require(!active.is_permit_used, Violation::RepeatedPermit)?;
        active.is_permit_used = true;
        Ok(())
    }

    /// Whether `point` is inside the cup's cylinder with the arm at `joints`.
    fn is_in_cup(&self, joints: &Joints, point: &Point) -> bool {
        let cup = self.robot.cup;
        let in_tool_frame = self.robot.compute_tool_pose(joints).inverse_transform_point(point);
        (-cup.depth_mm..0.0).contains(&in_tool_frame.x)
            && (..cup.inner_diameter_mm / 2.0).contains(&in_tool_frame.yz().coords.norm())
    }
}
