//! Captures observations of the calibration target, from static poses and during motion.

use std::time::Duration;

use calibration::{MovingObservation, TargetDetection, TargetObservation};
use control::event::{CameraCommand, Event};
use geometry::{Intrinsics, Joints};
use safety::fault::Fault;

use super::session::CalibrationSession;
use crate::commissioning::check::CheckError;
use crate::commissioning::moves::{self, FULL_SPEED, NO_TIMEOUT};
use crate::commissioning::session::{CommissioningSession, DEVICE_TIMEOUT};

/// As `max_pose_count`, selects every pose.
pub(super) const ALL_POSES: usize = usize::MAX;
/// The collection ends early after this many consecutive poses without a target detection.
const MAX_CONSECUTIVE_FAILURES: usize = 4;
/// The fraction of a sweep after which J6 is at constant velocity.
const CONSTANT_VELOCITY_FRACTION: f64 = 0.28;
const FRAMES_PER_SWEEP: usize = 2;
/// The half-width of the central difference that estimates joint velocities at a frame's timestamp.
const VELOCITY_HALF_WINDOW: Duration = Duration::from_millis(150);
const UNEXPECTED_FRAME_KIND: &str = "the frame is not of the requested kind";

/// The result of target detection on an uncorrected frame.
struct TimestampedDetection {
    exposed_at: Duration,
    detection: Option<TargetDetection>,
}

/// Observes the target from up to `max_pose_count` poses, and returns to the survey pose.
/// Observations of the same target placement are reused.
pub(super) async fn collect_static_observations(
    session: &mut CalibrationSession<'_>,
    max_pose_count: usize,
) -> Result<Vec<TargetObservation>, CheckError> {
    session.place_target(Some(session.select_hand_eye_placement())).await?;
    if session.observations.is_empty() {
        let intrinsics = query_intrinsics(&mut session.commissioning).await?;
        let mut poses = session.query_workspace(|workspace| workspace.select_poses(&intrinsics))?;
        poses.truncate(max_pose_count);
        observe_from_poses(session, &poses).await?;
    }
    Ok(session.observations.clone())
}

async fn observe_from_poses(
    session: &mut CalibrationSession<'_>,
    poses: &[Joints],
) -> Result<(), CheckError> {
    let pose_count = poses.len();
    let description = format!("at full speed through {pose_count} poses, within its clear radius");
    session.authorize_motion(&description).await?;
    let mut consecutive_failures = 0;
    for (pose_number, pose) in (1..).zip(poses) {
        session.move_to_joints(pose).await?;
        let outcome = if let Some(observation) = observe_target(session).await? {
            session.observations.push(observation);
            consecutive_failures = 0;
            "target detected"
        } else {
            consecutive_failures += 1;
            "target not detected"
        };
        let message = format!("pose {pose_number} of {pose_count}: {outcome}");
        session.commissioning.operator.report_progress(&message);
        if consecutive_failures == MAX_CONSECUTIVE_FAILURES {
            break;
        }
    }
    session.move_to_joints(&session.survey_pose()).await
}

/// Captures a frame at the current, settled pose. Returns `None` if the target is not detected.
pub(super) async fn observe_target(
    session: &mut CalibrationSession<'_>,
) -> Result<Option<TargetObservation>, Fault> {
    let capture = capture_and_detect_target(&mut session.commissioning).await?;
    let joint_state = session.joint_state;
    Ok(capture.detection.map(|detection| TargetObservation { joint_state, detection }))
}

/// Observes the target while J6 rotates in each direction. Opposite velocities separate the
/// timestamp offset from a constant angular offset.
pub(super) async fn collect_moving_observations(
    session: &mut CalibrationSession<'_>,
) -> Result<Vec<MovingObservation>, CheckError> {
    let intrinsics = query_intrinsics(&mut session.commissioning).await?;
    let [start, end] =
        session.query_workspace(|workspace| workspace.select_wrist_sweep(&intrinsics))?;
    session.authorize_motion("J6 rotates at full speed and back, within the clear radius").await?;
    session.move_to_joints(&start).await?;
    let mut observations = observe_during_sweep(session, &start, &end).await?;
    observations.extend(observe_during_sweep(session, &end, &start).await?);
    session.move_to_joints(&session.survey_pose()).await?;
    Ok(observations)
}

async fn observe_during_sweep(
    session: &mut CalibrationSession<'_>,
    start: &Joints,
    end: &Joints,
) -> Result<Vec<MovingObservation>, CheckError> {
    let commissioning = &mut session.commissioning;
    moves::start_joint_move(commissioning, end, FULL_SPEED)?;
    let is_at_constant_velocity = |commissioning: &CommissioningSession, _: &Event| {
        let arm_state = commissioning.robot_state.check_arm(commissioning.now())?;
        Ok(arm_state.joints.project_onto_segment(start, end) >= CONSTANT_VELOCITY_FRACTION)
    };
    moves::monitor_move(commissioning, NO_TIMEOUT, is_at_constant_velocity).await?;
    let mut captures = Vec::new();
    for _ in 0..FRAMES_PER_SWEEP {
        captures.push(capture_and_detect_target(commissioning).await?);
    }

    let mut observations = Vec::new();
    for TimestampedDetection { exposed_at, detection } in captures {
        // The feedback for the end of the velocity window may not have arrived yet.
        let motion = commissioning
            .wait_until(DEVICE_TIMEOUT, |session, _| estimate_joint_motion(session, exposed_at))
            .await?;
        if let Some((joints, velocities_deg_s)) = motion
            && let Some(detection) = detection
        {
            let joint_state = session.joint_state.after_move_to(joints);
            let observation = TargetObservation { joint_state, detection };
            observations.push(MovingObservation { observation, velocities_deg_s });
        }
    }
    session.finish_move().await?;
    Ok(observations)
}

/// Returns the joint angles at `timestamp`, and their velocities in deg/s by central difference.
fn estimate_joint_motion(
    session: &CommissioningSession,
    timestamp: Duration,
) -> Option<(Joints, [f64; 6])> {
    let history = &session.robot_state.joint_history;
    let window_start = history.interpolate_at(timestamp.checked_sub(VELOCITY_HALF_WINDOW)?)?;
    let window_end = history.interpolate_at(timestamp + VELOCITY_HALF_WINDOW)?;
    let window_s = (2 * VELOCITY_HALF_WINDOW).as_secs_f64();
    let velocities_deg_s =
        window_start.compute_delta_to(&window_end).map(|delta_deg| delta_deg / window_s);
    Some((history.interpolate_at(timestamp)?, velocities_deg_s))
}

async fn capture_and_detect_target(
    session: &mut CommissioningSession<'_>,
) -> Result<TimestampedDetection, Fault> {
    match session.capture(CameraCommand::CaptureRaw).await? {
        Event::RawFrame(frame) => Ok(TimestampedDetection {
            exposed_at: frame.exposed_at,
            detection: TargetDetection::detect(&frame),
        }),
        _ => Err(Fault::CameraFailed(UNEXPECTED_FRAME_KIND.into())),
    }
}

/// Returns the intrinsics of a depth frame, which give the camera's field of view.
async fn query_intrinsics(session: &mut CommissioningSession<'_>) -> Result<Intrinsics, Fault> {
    match session.capture(CameraCommand::CaptureDepth).await? {
        Event::DepthFrame(depth_frame) => Ok(depth_frame.intrinsics),
        _ => Err(Fault::CameraFailed(UNEXPECTED_FRAME_KIND.into())),
    }
}
