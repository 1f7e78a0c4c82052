//! Arm moves during commissioning: confirmed by the operator, gated, and monitored for contact.

use std::time::Duration;

use control::event::Event;
use control::trajectory_executor::ExecutorCommand;
use geometry::Joints;
use planning::{Path, SpeedLimits, Trajectory};
use safety::Authorization;
use safety::fault::{Fault, Motion};

use super::check::CheckError;
use super::session::{CommissioningSession, DEVICE_TIMEOUT};
use super::{ConfirmationKind, Device};

/// A move needs no timeout of its own: the executor faults if the arm makes no progress.
pub(super) const NO_TIMEOUT: Duration = Duration::MAX;
pub(super) const SLOW_JOINT_SPEED_DEG_S: f64 = 10.0;
/// As a speed limit, leaves only the limits of the settings in effect.
pub(super) const FULL_SPEED: f64 = f64::MAX;
/// The time in which the safety gate must acquire a stationary start pose.
const START_POSE_TIMEOUT: Duration = DEVICE_TIMEOUT.saturating_mul(2);

/// Asks the operator to authorize the motion in `description`, and returns the start pose.
pub(super) async fn authorize_motion(
    session: &mut CommissioningSession<'_>,
    description: &str,
) -> Result<Joints, CheckError> {
    let warning = format!(
        "The arm will move: {description}. Stand clear, with a hand on the emergency stop."
    );
    let kind = ConfirmationKind::Standard;
    session.request_authorization(Device::Arm, Authorization::Move, kind, &warning).await?;
    let start_joints = session
        .wait_until(START_POSE_TIMEOUT, |session, _| session.executor.commanded_joints())
        .await?;
    Ok(start_joints.ok_or(Fault::ArmSettleTimeout { timeout: START_POSE_TIMEOUT })?)
}

/// Returns the last commanded pose, at which the next path must start.
pub(super) fn get_commanded_joints(session: &CommissioningSession) -> Result<Joints, Fault> {
    let commanded_joints = session.executor.commanded_joints();
    commanded_joints.ok_or(Fault::ArmSettleTimeout { timeout: START_POSE_TIMEOUT })
}

/// Time-parameterizes `path` and starts streaming it. Returns the planned duration.
pub(super) fn start_path(
    session: &mut CommissioningSession,
    path: Path,
    max_joint_speed_deg_s: f64,
    max_tool_speed_mm_s: f64,
) -> Result<Duration, Fault> {
    let robot = session.settings.build_calibrated_robot();
    let speed_limits = SpeedLimits::new(&session.settings);
    let tool_speed_mm_s =
        speed_limits.compute_max_tool_speed_mm_s(f64::MAX).min(max_tool_speed_mm_s);
    let mut limits = speed_limits.limits;
    limits.joint_speed_deg_s = limits.joint_speed_deg_s.min(max_joint_speed_deg_s);
    let trajectory = Trajectory::new(path, &robot, &limits, |_| tool_speed_mm_s);
    let planned_duration = Duration::from_secs_f64(trajectory.duration_s());
    session.execute_command(ExecutorCommand::FollowTrajectory(trajectory))?;
    Ok(planned_duration)
}

/// Starts a joint-space move to `target`. Returns the planned duration.
pub(super) fn start_joint_move(
    session: &mut CommissioningSession,
    target: &Joints,
    max_joint_speed_deg_s: f64,
) -> Result<Duration, CheckError> {
    if let Some(joint) =
        session.settings.build_calibrated_robot().arm.find_joint_out_of_range(target)
    {
        return Err(CheckError::Failed(format!(
            "J{joint} would pass its limit; set poses.survey further from that limit"
        )));
    }
    let path = Path::between(&get_commanded_joints(session)?, target);
    Ok(start_path(session, path, max_joint_speed_deg_s, FULL_SPEED)?)
}

/// Waits until the arm arrives, `should_return` is true, or `timeout` elapses. A device fault or
/// an error from `should_return` enters the safe state.
pub(super) async fn monitor_move(
    session: &mut CommissioningSession<'_>,
    timeout: Duration,
    mut should_return: impl FnMut(&CommissioningSession, &Event) -> Result<bool, Fault>,
) -> Result<(), Fault> {
    let mut check_completion = |session: &CommissioningSession, event: &Event| {
        session.robot_state.check_motion_devices(session.now())?;
        let is_complete =
            should_return(session, event)? || session.executor.has_arrived(session.now());
        Ok(is_complete.then_some(()))
    };
    let outcome =
        session.wait_until(timeout, |session, event| check_completion(session, event).transpose());
    outcome.await?.unwrap_or(Ok(())).inspect_err(|_| session.enter_safe_state())
}

/// Like [`monitor_move`], but faults if the force changes by more than
/// `force.collision_threshold_n`. Calls `on_event` after each event.
pub(super) async fn monitor_guarded_move(
    session: &mut CommissioningSession<'_>,
    timeout: Duration,
    mut on_event: impl FnMut(&CommissioningSession),
) -> Result<(), Fault> {
    let baseline_n = session.robot_state.force_n();
    let threshold_n = session.settings.force.collision_threshold_n;
    let check_contact = |session: &CommissioningSession, _: &Event| {
        on_event(session);
        let force_n = session.robot_state.force_n();
        if (force_n - baseline_n).abs() > threshold_n {
            let motion = Motion::Commissioning;
            return Err(Fault::UnexpectedContact { motion, force_n, baseline_n, threshold_n });
        }
        Ok(false)
    };
    monitor_move(session, timeout, check_contact).await
}

/// Waits until the feedback is stationary, and returns the measured pose.
pub(super) async fn wait_until_settled(
    session: &mut CommissioningSession<'_>,
) -> Result<Joints, Fault> {
    let get_stationary_joints = |session: &CommissioningSession, _: &Event| {
        session.robot_state.arm.latest().filter(|arm| arm.is_stationary).map(|arm| arm.joints)
    };
    let joints = session.wait_until(DEVICE_TIMEOUT, get_stationary_joints).await?;
    joints.ok_or(Fault::ArmSettleTimeout { timeout: DEVICE_TIMEOUT })
}

/// Completes a guarded joint-space move to `target`, and returns the measured final pose.
pub(super) async fn move_to_joints(
    session: &mut CommissioningSession<'_>,
    target: &Joints,
    max_joint_speed_deg_s: f64,
) -> Result<Joints, CheckError> {
    start_joint_move(session, target, max_joint_speed_deg_s)?;
    monitor_guarded_move(session, NO_TIMEOUT, |_| {}).await?;
    Ok(wait_until_settled(session).await?)
}
