//! The checks that move the arm, by small joint rotations about the survey pose.

use std::time::Duration;

use control::trajectory_executor::ExecutorCommand;
use geometry::Joints;
use planning::SpeedLimits;
use safety::MAX_UNCONFIRMED_TRAVEL_MM;
use safety::fault::Fault;

use crate::commissioning::check::{CheckError, CheckResult, to_check_result};
use crate::commissioning::moves::{
    FULL_SPEED, NO_TIMEOUT, SLOW_JOINT_SPEED_DEG_S, authorize_motion, monitor_guarded_move,
    move_to_joints, start_joint_move, wait_until_settled,
};
use crate::commissioning::session::{CommissioningSession, DEVICE_TIMEOUT};

const J1_INDEX: usize = 0;
const J5_INDEX: usize = 4;
const J6_INDEX: usize = 5;

const HOME_OFFSET_DEG: f64 = 5.0;

const BLENDING_ROTATION_DEG: f64 = 15.0;
/// A shorter dwell time cannot be distinguished from the feedback latency.
const MIN_DETECTABLE_DWELL_MS: f64 = 8.0;
/// The proposed `arm.dwell_ms` is the measured dwell time multiplied by this factor.
const DWELL_MARGIN_FACTOR: f64 = 1.1;

const SPEED_ROTATION_DEG: f64 = 60.0;
/// An arm must reach this fraction of the commanded speed. Otherwise the proposed speed limit is
/// this fraction of the measured speed.
const MIN_SPEED_FRACTION: f64 = 0.93;
const MIN_JOINT_SPEED_DEG_S: f64 = 1.0;
/// The interval of the finite difference that estimates the joint speed.
const SPEED_WINDOW: Duration = Duration::from_millis(200);
/// The speed window ends this many feedback periods ago, so that all joints have samples for it.
const SPEED_WINDOW_DELAY_PERIODS: u32 = 2;

const STOPPING_ROTATION_DEG: f64 = 30.0;

const REPEATABILITY_ROTATION_DEG: f64 = 4.0;
/// Each cycle returns to the start pose once from each side.
const REPEATABILITY_CYCLE_COUNT: usize = 3;
const MAX_POSITION_SPREAD_MM: f64 = 1.0;

fn rotate_joint(mut joints: Joints, joint_index: usize, angle_deg: f64) -> Joints {
    joints.0[joint_index] += angle_deg;
    joints
}

/// Rotates J1 by [`HOME_OFFSET_DEG`], and returns the commanded pose.
pub(super) async fn move_off_home_pose(
    session: &mut CommissioningSession<'_>,
) -> Result<Joints, CheckError> {
    let description = format!(
        "J1 rotates by {HOME_OFFSET_DEG}°. The port then opens again, which may make the arm home"
    );
    let start = authorize_motion(session, &description).await?;
    let target = rotate_joint(start, J1_INDEX, HOME_OFFSET_DEG);
    move_to_joints(session, &target, SLOW_JOINT_SPEED_DEG_S).await?;
    Ok(target)
}

/// Measures the dwell time per segment, as the excess of a move's duration over the sum of its
/// segments' durations and the link latency. Stores it in `arm.dwell_ms`.
pub(super) async fn check_blending(session: &mut CommissioningSession<'_>) -> CheckResult {
    set_dwell_time(session, 0);
    let description = format!("J1 rotates slowly by {BLENDING_ROTATION_DEG}° and back");
    let start = authorize_motion(session, &description).await?;
    let started_at = session.now();
    let initial_segment_count = session.sent_segment_count;
    let target = rotate_joint(start, J1_INDEX, BLENDING_ROTATION_DEG);
    start_joint_move(session, &target, SLOW_JOINT_SPEED_DEG_S)?;
    monitor_guarded_move(session, NO_TIMEOUT, |_| {}).await?;

    let elapsed = session.now() - started_at;
    let segment_count = session.sent_segment_count - initial_segment_count;
    let arm = &session.settings.arm;
    let latency = arm.compute_command_transmit_time() + arm.feedback_period() / 2;
    let total_dwell = elapsed.saturating_sub(latency + arm.segment_duration() * segment_count);
    let dwell_ms = 1e3 * total_dwell.as_secs_f64() / f64::from(segment_count);
    move_to_joints(session, &start, SLOW_JOINT_SPEED_DEG_S).await?;
    if dwell_ms < MIN_DETECTABLE_DWELL_MS {
        return Ok(format!("{segment_count} queued segments ran without a dwell"));
    }
    set_dwell_time(session, (DWELL_MARGIN_FACTOR * dwell_ms).ceil() as u32);
    Ok(format!("the arm dwells for {dwell_ms:.0} ms after each segment, so it will move slowly"))
}

fn set_dwell_time(session: &mut CommissioningSession, dwell_ms: u32) {
    let arm = &mut session.settings.arm;
    arm.dwell_ms = dwell_ms;
    arm.segment_ms = arm.recommend_segment_ms();
    session.reset_executor();
}

/// Measures the peak speed of J6, and lowers `motion.joint_speed_deg_s` if the arm is slower.
pub(super) async fn check_joint_speed(session: &mut CommissioningSession<'_>) -> CheckResult {
    let description = format!("J6 rotates at full speed by {SPEED_ROTATION_DEG}° and back");
    let start = authorize_motion(session, &description).await?;
    let speed_limits = SpeedLimits::new(&session.settings);
    let duty_cycle = speed_limits.segment_duration.div_duration_f64(speed_limits.segment_period);
    let commanded_speed_deg_s = speed_limits.limits.joint_speed_deg_s * duty_cycle;

    // Rotating toward zero keeps J6 within its limits.
    let rotation_deg = -SPEED_ROTATION_DEG.copysign(start.0[J6_INDEX]);
    start_joint_move(session, &rotate_joint(start, J6_INDEX, rotation_deg), FULL_SPEED)?;
    let mut peak_speed_deg_s: f64 = 0.0;
    let update_peak_speed = |session: &CommissioningSession| {
        if let Some(speed_deg_s) = estimate_joint_speed_deg_s(session) {
            peak_speed_deg_s = peak_speed_deg_s.max(speed_deg_s);
        }
    };
    monitor_guarded_move(session, NO_TIMEOUT, update_peak_speed).await?;
    move_to_joints(session, &start, FULL_SPEED).await?;

    if peak_speed_deg_s < MIN_SPEED_FRACTION * commanded_speed_deg_s {
        session.settings.motion.joint_speed_deg_s =
            (MIN_SPEED_FRACTION * peak_speed_deg_s).max(MIN_JOINT_SPEED_DEG_S);
        session.reset_executor();
    }
    Ok(format!("J6 reaches {peak_speed_deg_s:.0} °/s of {commanded_speed_deg_s:.0} °/s commanded"))
}

/// Estimates the speed of the fastest joint by a finite difference over [`SPEED_WINDOW`].
fn estimate_joint_speed_deg_s(session: &CommissioningSession) -> Option<f64> {
    let robot_state = &session.robot_state;
    let delay = SPEED_WINDOW_DELAY_PERIODS * robot_state.feedback_period;
    let window_end = session.now().checked_sub(delay)?;
    let window_start = window_end.checked_sub(SPEED_WINDOW)?;
    let start_joints = robot_state.joint_history.interpolate_at(window_start)?;
    let end_joints = robot_state.joint_history.interpolate_at(window_end)?;
    Some(start_joints.compute_distance_deg(&end_joints) / SPEED_WINDOW.as_secs_f64())
}

/// Stops streaming halfway through a full-speed move, as a crash of the daemon would, and measures
/// the tool's remaining travel.
pub(super) async fn check_stopping_distance(session: &mut CommissioningSession<'_>) -> CheckResult {
    let description = format!(
        "J1 rotates at full speed by up to {STOPPING_ROTATION_DEG}°, stops abruptly, and returns"
    );
    let start = authorize_motion(session, &description).await?;
    let target = rotate_joint(start, J1_INDEX, STOPPING_ROTATION_DEG);
    let planned_duration = start_joint_move(session, &target, FULL_SPEED)?;
    monitor_guarded_move(session, planned_duration / 2, |_| {}).await?;

    session.execute_command(ExecutorCommand::StopStreaming)?;
    let stopped_at = session.now();
    // The pose at `stopped_at` can be interpolated only once later feedback has arrived.
    let mut joints_at_stop = None;
    let mut latch_joints_at_stop = |session: &CommissioningSession| {
        joints_at_stop =
            joints_at_stop.or(session.robot_state.joint_history.interpolate_at(stopped_at));
    };
    monitor_guarded_move(session, NO_TIMEOUT, &mut latch_joints_at_stop).await?;
    let stopping_time_ms = (session.now() - stopped_at).as_millis();
    let final_joints = wait_until_settled(session).await?;
    latch_joints_at_stop(session);
    let joints_at_stop =
        joints_at_stop.ok_or(Fault::ArmSettleTimeout { timeout: DEVICE_TIMEOUT })?;

    let robot = session.settings.build_calibrated_robot();
    let distance_mm =
        (robot.tcp_position(&final_joints) - robot.tcp_position(&joints_at_stop)).norm();
    move_to_joints(session, &start, SLOW_JOINT_SPEED_DEG_S).await?;
    let detail = format!(
        "after streaming stops, the tool travels {distance_mm:.0} mm (limit \
         {MAX_UNCONFIRMED_TRAVEL_MM} mm) within {stopping_time_ms} ms"
    );
    to_check_result(distance_mm <= MAX_UNCONFIRMED_TRAVEL_MM, detail)
}

/// Returns to the start pose from alternating sides, and measures the largest distance between any
/// two final tool positions.
pub(super) async fn check_repeatability(session: &mut CommissioningSession<'_>) -> CheckResult {
    let description = format!(
        "J1 and J5 rotate by {REPEATABILITY_ROTATION_DEG}° to each side and back, \
         {REPEATABILITY_CYCLE_COUNT} times"
    );
    let start = authorize_motion(session, &description).await?;
    let robot = session.settings.build_calibrated_robot();
    let mut positions = Vec::new();
    for _ in 0..REPEATABILITY_CYCLE_COUNT {
        for angle_deg in [REPEATABILITY_ROTATION_DEG, -REPEATABILITY_ROTATION_DEG] {
            let offset_joints = rotate_joint(start, J1_INDEX, angle_deg);
            let offset_joints = rotate_joint(offset_joints, J5_INDEX, angle_deg);
            move_to_joints(session, &offset_joints, FULL_SPEED).await?;
            let final_joints = move_to_joints(session, &start, FULL_SPEED).await?;
            positions.push(robot.tcp_position(&final_joints));
        }
    }
    let spread_mm = positions
        .iter()
        .flat_map(|first| positions.iter().map(move |second| (first - second).norm()))
        .fold(0.0, f64::max);
    let detail = format!(
        "{} returns lie within {spread_mm:.2} mm (limit {MAX_POSITION_SPREAD_MM} mm), measured by \
         the arm's own feedback, which excludes backlash",
        positions.len()
    );
    to_check_result(spread_mm <= MAX_POSITION_SPREAD_MM, detail)
}
