//! Measures the force sensor's gain and noise with a reference mass on the upturned cup.

use std::time::Duration;

use calibration::force::{self, Fit};

use super::session::CalibrationSession;
use crate::commissioning::check::CheckError;
use crate::commissioning::force_sampling::sample_raw_forces_n;
use crate::commissioning::session::CommissioningSession;
use crate::commissioning::{Device, OperatorAction};

/// The delay between the operator's confirmation and the first force sample.
const LOAD_SETTLE_TIME: Duration = Duration::from_millis(500);
/// The cup's weight loads the sensor as the wrist rotates. Each of this many moves takes a new force
/// baseline, which keeps the change below the collision threshold.
const ROTATION_STAGE_COUNT: u32 = 6;

pub(super) async fn measure_force_sensor(
    session: &mut CalibrationSession<'_>,
    mass_g: f64,
) -> Result<Fit, CheckError> {
    session.place_target(None).await?;
    let survey_pose = session.survey_pose();
    let cup_up_pose = session.query_workspace(|workspace| workspace.select_cup_up_pose())?;
    let interpolate_pose = |stage: u32| {
        survey_pose.lerp(&cup_up_pose, f64::from(stage) / f64::from(ROTATION_STAGE_COUNT))
    };
    session.authorize_motion("the wrist rotates until the cup opens upward").await?;
    for stage in 1..=ROTATION_STAGE_COUNT {
        session.move_to_joints(&interpolate_pose(stage)).await?;
    }

    let commissioning = &mut session.commissioning;
    let unloaded_before_n = sample_raw_forces_n(commissioning).await?;
    let instruction = format!("Place {mass_g} g on the cup's rim, and release it.");
    let loaded_n = sample_with_load(commissioning, mass_g, &instruction).await?;
    let unloaded_after_n = sample_with_load(commissioning, 0.0, "Remove the mass.").await?;

    session.authorize_motion("the wrist rotates back to the survey pose").await?;
    for stage in (0..ROTATION_STAGE_COUNT).rev() {
        session.move_to_joints(&interpolate_pose(stage)).await?;
    }
    Ok(force::solve_force_gain(mass_g, [&unloaded_before_n, &loaded_n, &unloaded_after_n])?)
}

/// Asks the operator to load the cup with `mass_g`, and samples the raw force.
async fn sample_with_load(
    session: &mut CommissioningSession<'_>,
    mass_g: f64,
    instruction: &str,
) -> Result<Vec<f64>, CheckError> {
    let action = OperatorAction::LoadCup(mass_g);
    session.request_action(Device::ControlBox, action, instruction).await?;
    session.wait_for(LOAD_SETTLE_TIME).await?;
    Ok(sample_raw_forces_n(session).await?)
}
