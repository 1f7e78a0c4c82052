//! The calibration routines: they move the arm and collect the input of the `calibration` solvers.

mod force_sensor;
mod image_capture;
mod session;
mod tcp_probe;

use anyhow::ensure;
use calibration::{Calibration, CalibrationStep, arm, hand_eye};
use perception::FrameProcessor;
use settings::Settings;

use self::image_capture::ALL_POSES;
use self::session::CalibrationSession;
use super::check::CheckError;
use super::session::{CommissioningSession, DEVICE_TIMEOUT};
use super::{ConfirmationKind, Device, OperatorPrompt, preconditions};
use crate::runtime::DeviceSet;

/// The default reference mass: about that of a fruit, and a quarter of the force sensor's range.
pub const DEFAULT_MASS_G: f64 = 500.0;

const OPEN_PORTS_QUESTION: &str = "The ports will be opened, which may make the arm home. \
    Is its whole workspace clear, and nothing fastened to the wrist?";

/// Runs `steps` in order, and returns the calibration of `settings` updated with their results.
///
/// Steps of one call share their images. `mass_g` is the reference mass for the force step.
pub async fn run_steps(
    settings: &Settings,
    steps: &[CalibrationStep],
    mass_g: f64,
    devices: DeviceSet,
    operator: &dyn OperatorPrompt,
) -> anyhow::Result<Calibration> {
    let mut settings = settings.clone();
    settings.calibration = settings.calibration.keep_valid_for(&settings.build_nominal_robot());
    settings.calibration.simulated = operator.is_simulated(Device::Arm) || settings.is_emulated();
    // A missing prerequisite is reported before any port is opened.
    match steps.first() {
        Some(CalibrationStep::HandEye) => _ = settings.calibration.require_arm()?,
        Some(CalibrationStep::Tool) => _ = settings.calibration.require_hand_eye()?,
        _ => {}
    }
    let question = OPEN_PORTS_QUESTION.into();
    let is_confirmed = operator.confirm(Device::Arm, ConfirmationKind::Standard, question).await;
    ensure!(is_confirmed, "the operator declined, so nothing was opened");

    let frame_processor = FrameProcessor::new(&settings)?;
    let commissioning = CommissioningSession::new(settings, frame_processor, devices, operator);
    let mut session = CalibrationSession::new(commissioning);
    prepare_rig(&mut session.commissioning).await?;
    for step in steps {
        run_step(&mut session, *step, mass_g).await?;
    }
    session.place_target(None).await?;
    Ok(session.commissioning.into_settings().calibration)
}

/// Checks the control box and the arm, and moves to the survey pose.
async fn prepare_rig(session: &mut CommissioningSession<'_>) -> Result<(), CheckError> {
    let message = format!("control box: no answer within {DEVICE_TIMEOUT:?}");
    session.wait_for_box_status(DEVICE_TIMEOUT, &message, |_| true).await?;
    preconditions::check_arm_geometry(session).await?;
    if let Some(arm_state) = session.robot_state.arm.latest() {
        let tcp_position =
            session.settings.build_calibrated_robot().tcp_position(&arm_state.joints);
        let radius_mm = tcp_position.xy().coords.norm();
        let clear_radius_mm = session.settings.poses.clear_radius_mm;
        if radius_mm > clear_radius_mm {
            return Err(CheckError::Failed(format!(
                "arm: the tool is at a radius of {radius_mm:.0} mm, beyond poses.clear_radius_mm = \
                 {clear_radius_mm}; run `pickctl home` first"
            )));
        }
    }
    preconditions::move_to_survey_pose(session).await?;
    Ok(())
}

async fn run_step(
    session: &mut CalibrationSession<'_>,
    step: CalibrationStep,
    mass_g: f64,
) -> Result<(), CheckError> {
    match step {
        CalibrationStep::Arm => calibrate_arm(session).await?,
        CalibrationStep::HandEye => calibrate_hand_eye(session).await?,
        CalibrationStep::Tool => {
            let fit = tcp_probe::measure_tcp(session).await?;
            session.calibration_mut().set_tool(fit);
        }
        CalibrationStep::Force => {
            let fit = force_sensor::measure_force_sensor(session, mass_g).await?;
            session.calibration_mut().set_force(fit);
        }
    }
    Ok(())
}

async fn calibrate_arm(session: &mut CalibrationSession<'_>) -> Result<(), CheckError> {
    let observations = image_capture::collect_static_observations(session, ALL_POSES).await?;
    let fit = arm::solve_arm(&session.settings().build_nominal_robot(), &observations)?;
    session.calibration_mut().set_arm(fit);
    Ok(())
}

async fn calibrate_hand_eye(session: &mut CalibrationSession<'_>) -> Result<(), CheckError> {
    let arm_fit = session.settings().calibration.require_arm()?;
    let static_observations =
        image_capture::collect_static_observations(session, ALL_POSES).await?;
    let moving_observations = image_capture::collect_moving_observations(session).await?;
    let nominal_robot = session.settings().build_nominal_robot();
    let fit = hand_eye::solve_hand_eye(
        &nominal_robot,
        &arm_fit,
        &static_observations,
        &moving_observations,
    )?;
    session.calibration_mut().set_hand_eye(fit);
    Ok(())
}
