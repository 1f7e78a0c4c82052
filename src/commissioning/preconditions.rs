//! The steps that precede every procedure that moves the arm.

use control::event::Event;
use control::trajectory_executor::ExecutorCommand;
use safety::fault::Fault;
use safety::robot_state::{HOMING_SETTLE_TIME, HOMING_TIMEOUT};

use super::check::CheckResult;
use super::moves::{SLOW_JOINT_SPEED_DEG_S, authorize_motion, move_to_joints};
use super::session::CommissioningSession;

/// Opens the arm's port, waits for any homing to end, and compares the reported flange position
/// with the forward kinematics of the reported joints.
pub(super) async fn check_arm_geometry(session: &mut CommissioningSession<'_>) -> CheckResult {
    session.execute_command(ExecutorCommand::OpenArmPort)?;
    let opened_at = session.now();
    let get_homed_state = |session: &CommissioningSession, _: &Event| {
        let now = session.now();
        let robot_state = &session.robot_state;
        let is_homed = now - opened_at > HOMING_SETTLE_TIME
            && !robot_state.joint_history.has_moved_within(now, HOMING_SETTLE_TIME);
        is_homed.then(|| robot_state.check_arm(now).copied())
    };
    let homed_state = session.wait_until(HOMING_TIMEOUT, get_homed_state).await?;
    let arm_state = homed_state.ok_or(Fault::ArmSettleTimeout { timeout: HOMING_TIMEOUT })??;

    let arm_model = session.settings.build_nominal_robot().arm;
    arm_state.check_geometry(&arm_model)?;
    let expected_position = arm_model.forward_kinematics(&arm_state.joints).translation.vector;
    let error_mm = (expected_position - arm_state.flange_position.coords).norm();
    Ok(format!("the reported position is {error_mm:.1} mm from the forward kinematics"))
}

/// Moves slowly to the survey pose, on a straight line in joint space.
pub(super) async fn move_to_survey_pose(session: &mut CommissioningSession<'_>) -> CheckResult {
    let description = "slowly, and directly from its current pose to the survey pose";
    let start_joints = authorize_motion(session, description).await?;
    let survey_pose = session.settings.poses.survey;
    move_to_joints(session, &survey_pose, SLOW_JOINT_SPEED_DEG_S).await?;
    Ok(format!("the arm tracked a move of {:.0}°", start_joints.compute_distance_deg(&survey_pose)))
}
