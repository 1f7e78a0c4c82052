//! Samples the control box's status and force over a fixed interval.

use std::time::Duration;

use control::event::Event;
use firmware_protocol::control_box::Status as BoxStatus;
use safety::fault::Fault;

use super::session::CommissioningSession;

pub(super) const SAMPLING_DURATION: Duration = Duration::from_secs(2);
pub(super) const CENTINEWTONS_PER_NEWTON: f64 = 100.0;

/// Returns every status that arrives within [`SAMPLING_DURATION`].
pub(super) async fn sample_box_statuses(
    session: &mut CommissioningSession<'_>,
) -> Result<Vec<BoxStatus>, Fault> {
    let mut statuses = Vec::new();
    let collect_status = |_: &CommissioningSession, event: &Event| {
        if let Event::BoxStatus(status, _) = event {
            statuses.push(*status);
        }
        None::<()>
    };
    session.wait_until(SAMPLING_DURATION, collect_status).await?;
    Ok(statuses)
}

/// Returns the axial force on the cup, without the tare and without the calibrated gain.
pub(super) fn get_raw_force_n(status: &BoxStatus) -> f64 {
    (f64::from(status.force_cn) + f64::from(status.tare_cn)) / CENTINEWTONS_PER_NEWTON
}

/// Samples [`get_raw_force_n`] for [`SAMPLING_DURATION`].
pub(super) async fn sample_raw_forces_n(
    session: &mut CommissioningSession<'_>,
) -> Result<Vec<f64>, Fault> {
    let statuses = sample_box_statuses(session).await?;
    if statuses.is_empty() || statuses.iter().any(|status| status.sensor_failed) {
        return Err(Fault::ForceSensorFailed);
    }
    Ok(statuses.iter().map(get_raw_force_n).collect())
}
