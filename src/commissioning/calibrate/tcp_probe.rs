//! Measures the tool centre point (TCP) by probing a target whose pose the camera has estimated.

use std::time::Duration;

use calibration::tool::{Fit, LocatedTarget, ProbeSamples, SEARCH_RANGE_MM};
use calibration::{CalibrationError, JointStateWithBacklash, TargetObservation};
use control::event::Event;
use control::trajectory_executor::ExecutorCommand;
use geometry::statistics::mean;
use geometry::{Joints, Mount, Point, Pose, Robot, Vector, look_along};
use planning::Path;
use safety::fault::{Fault, Motion};

use super::image_capture;
use super::session::CalibrationSession;
use crate::commissioning::check::CheckError;
use crate::commissioning::force_sampling::{get_raw_force_n, sample_raw_forces_n};
use crate::commissioning::moves::{self, NO_TIMEOUT, SLOW_JOINT_SPEED_DEG_S};
use crate::commissioning::session::{CommissioningSession, OPERATOR_ACTION_TIMEOUT};
use crate::commissioning::{Device, OperatorAction};

/// The number of poses from which a wrist camera locates the target.
const LOCALIZATION_POSE_COUNT: usize = 5;
const PROBE_COUNT: usize = 3;
/// Probing starts this far in front of the target's plane, and ends at most this far behind it.
const STANDOFF_MM: f64 = SEARCH_RANGE_MM + 2.0;
/// The retraction between two probes.
const RETRACT_DISTANCE_MM: f64 = 2.0;
const APPROACH_SPEED_MM_S: f64 = 25.0;
/// At this speed, the arm overtravels by a few tenths of a millimetre after streaming stops.
const PROBE_SPEED_MM_S: f64 = 1.0;
/// The largest placement errors for which the approach is the one that the operator confirmed.
const MAX_PLACEMENT_ERROR_MM: f64 = 60.0;
const MAX_PLACEMENT_ERROR_DEG: f64 = 15.0;
const NO_PROBE_PATH: CalibrationError =
    CalibrationError::InsufficientWorkspace("probing the target");

pub(super) async fn measure_tcp(session: &mut CalibrationSession<'_>) -> Result<Fit, CheckError> {
    let arm_fit = session.settings().calibration.require_arm()?;
    let hand_eye_fit = session.settings().calibration.require_hand_eye()?;
    let observations = observe_stationary_target(session).await?;
    let nominal_robot = session.settings().build_nominal_robot();
    let target = LocatedTarget::new(&nominal_robot, &arm_fit, &hand_eye_fit, &observations)?;
    let robot = target.robot();
    let target_pose = target.compute_target_pose();
    check_target_placement(&session.get_stationary_placement().compute_local_pose(), &target_pose)?;

    let survey_pose = session.survey_pose();
    let probe_direction = target_pose * Vector::z();
    let probe_start = target_pose * Point::new(0.0, 0.0, -STANDOFF_MM);
    let probe_limit = target_pose * Point::new(0.0, 0.0, STANDOFF_MM);
    let standoff_joints = robot
        .solve_inverse_kinematics(&look_along(probe_start, &probe_direction), &survey_pose)
        .ok_or(NO_PROBE_PATH)?;

    verify_force_sensor(&mut session.commissioning).await?;
    let description = "slowly, out of its clear radius, to touch the centre of the target";
    session.authorize_motion(description).await?;
    move_slowly(session, &standoff_joints).await?;
    let probes = run_probes(session, &robot, &probe_limit).await?;
    let travel_mm = (robot.tcp_position(&session.joint_state.joints) - probe_start).norm();
    retract_tool(session, &robot, travel_mm).await?;
    move_slowly(session, &survey_pose).await?;

    let Some(probes) = probes else {
        return Err(CheckError::Failed(format!(
            "cup: no contact within {STANDOFF_MM} mm of the target; measure the cup, and correct \
             cup.length_mm"
        )));
    };
    Ok(target.solve(&probes)?)
}

/// A wrist camera observes from several poses. A fixed camera observes once, with the arm at rest.
async fn observe_stationary_target(
    session: &mut CalibrationSession<'_>,
) -> Result<Vec<TargetObservation>, CheckError> {
    if session.settings().build_nominal_robot().camera.kind == Mount::Wrist {
        return image_capture::collect_static_observations(session, LOCALIZATION_POSE_COUNT).await;
    }
    session.place_target(Some(session.get_stationary_placement())).await?;
    session.wait_until_settled().await?;
    Ok(image_capture::observe_target(session).await?.into_iter().collect())
}

fn check_target_placement(expected_pose: &Pose, measured_pose: &Pose) -> Result<(), CheckError> {
    let error = expected_pose.inv_mul(measured_pose);
    let error_mm = error.translation.vector.norm();
    let error_deg = (error * Vector::z()).angle(&Vector::z()).to_degrees();
    if error_mm > MAX_PLACEMENT_ERROR_MM || error_deg > MAX_PLACEMENT_ERROR_DEG {
        return Err(CheckError::Failed(format!(
            "target: the placement error of {error_mm:.0} mm and {error_deg:.0}° exceeds the limit \
             of {MAX_PLACEMENT_ERROR_MM} mm and {MAX_PLACEMENT_ERROR_DEG}°; place the target again"
        )));
    }
    Ok(())
}

/// Requires the sensor to detect a manual load, since only the sensor ends a probe at the target.
async fn verify_force_sensor(session: &mut CommissioningSession<'_>) -> Result<(), CheckError> {
    let trigger_n = session.settings.force.cut_trigger_n;
    let threshold_n = mean(&sample_raw_forces_n(session).await?) + trigger_n;
    let instruction =
        "Fetch a stick. After your answer, press the cup's rim with it, to test the force sensor.";
    session.request_action(Device::ControlBox, OperatorAction::PressCup, instruction).await?;
    let message = format!(
        "force sensor: did not detect the stick ({trigger_n} N within {OPERATOR_ACTION_TIMEOUT:?}); \
         check its cable, and that the cup does not bind"
    );
    let result = session
        .wait_for_box_status(OPERATOR_ACTION_TIMEOUT, &message, |status| {
            get_raw_force_n(status) >= threshold_n
        })
        .await;
    session.operator.perform_action(OperatorAction::ReleaseCup);
    result.map(drop)
}

async fn move_slowly(
    session: &mut CalibrationSession<'_>,
    target: &Joints,
) -> Result<(), CheckError> {
    let commissioning = &mut session.commissioning;
    let path = Path::between(&moves::get_commanded_joints(commissioning)?, target);
    moves::start_path(commissioning, path, SLOW_JOINT_SPEED_DEG_S, APPROACH_SPEED_MM_S)?;
    session.finish_move().await
}

/// Probes [`PROBE_COUNT`] times. Returns `None` if the TCP reaches `limit` without contact.
async fn run_probes(
    session: &mut CalibrationSession<'_>,
    robot: &Robot,
    limit: &Point,
) -> Result<Option<Vec<ProbeSamples>>, CheckError> {
    let mut probes = Vec::new();
    for _ in 0..PROBE_COUNT {
        let Some(samples) = probe_target(session, robot, limit).await? else { return Ok(None) };
        probes.push(samples);
        retract_tool(session, robot, RETRACT_DISTANCE_MM).await?;
    }
    Ok(Some(probes))
}

/// Creeps toward `limit` until the force reaches `force.cut_trigger_n`, as on a branch. Returns the
/// joint state and the force of each sample, or `None` without contact.
async fn probe_target(
    session: &mut CalibrationSession<'_>,
    robot: &Robot,
    limit: &Point,
) -> Result<Option<ProbeSamples>, CheckError> {
    let commissioning = &mut session.commissioning;
    let baseline_n = mean(&sample_raw_forces_n(commissioning).await?);
    let start_joints = moves::get_commanded_joints(commissioning)?;
    let displacement = limit - robot.tcp_position(&start_joints);
    let path = Path::from_translation(robot, &start_joints, displacement).ok_or(NO_PROBE_PATH)?;
    moves::start_path(commissioning, path, SLOW_JOINT_SPEED_DEG_S, PROBE_SPEED_MM_S)?;

    let mut force_samples: Vec<(Duration, f64)> = Vec::new();
    let mut has_contact = false;
    let detect_contact = |commissioning: &CommissioningSession, event: &Event| {
        if let Event::BoxStatus(status, _) = event {
            let force_n = get_raw_force_n(status) - baseline_n;
            force_samples.push((commissioning.now(), force_n));
            has_contact = force_n >= commissioning.settings.force.cut_trigger_n;
        }
        Ok(has_contact)
    };
    moves::monitor_move(commissioning, NO_TIMEOUT, detect_contact).await?;
    commissioning.execute_command(ExecutorCommand::StopStreaming)?;
    moves::monitor_move(commissioning, NO_TIMEOUT, |_, _| Ok(false)).await?;
    session.wait_until_settled().await?;
    if !has_contact {
        return Ok(None);
    }

    // The joint history spans several seconds, and the force ramp lasts less than one.
    let joint_history = &session.commissioning.robot_state.joint_history;
    let samples = force_samples.into_iter().filter_map(|(timestamp, force_n)| {
        let joints = joint_history.interpolate_at(timestamp)?;
        Some((JointStateWithBacklash { joints, ..session.joint_state }, force_n))
    });
    Ok(Some(samples.collect()))
}

/// Retracts along the tool axis. The contact force decays meanwhile, so only an increase is a fault.
async fn retract_tool(
    session: &mut CalibrationSession<'_>,
    robot: &Robot,
    distance_mm: f64,
) -> Result<(), CheckError> {
    let commissioning = &mut session.commissioning;
    let start_joints = moves::get_commanded_joints(commissioning)?;
    let path = Path::along_axis(robot, &start_joints, -distance_mm).ok_or(NO_PROBE_PATH)?;
    let baseline_n = commissioning.robot_state.force_n();
    let threshold_n = commissioning.settings.force.collision_threshold_n;
    moves::start_path(commissioning, path, SLOW_JOINT_SPEED_DEG_S, APPROACH_SPEED_MM_S)?;
    let check_contact = |commissioning: &CommissioningSession, _: &Event| {
        let force_n = commissioning.robot_state.force_n();
        if force_n > baseline_n + threshold_n {
            let motion = Motion::ProbeRetreat;
            return Err(Fault::UnexpectedContact { motion, force_n, baseline_n, threshold_n });
        }
        Ok(false)
    };
    moves::monitor_move(commissioning, NO_TIMEOUT, check_contact).await?;
    session.wait_until_settled().await
}
