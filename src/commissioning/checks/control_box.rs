//! The checks of the control box, the emergency stop, the force sensor and the cutter.

use std::time::Duration;

use control::event::{Command, ControlBoxCommand};
use firmware_protocol::control_box::{
    Action, CONTACT_THRESHOLD_CN, CancelReason, Cutter, Grip, MAX_PERMIT_MS, Permit,
    Status as BoxStatus,
};
use geometry::statistics::{compute_standard_deviation, mean};
use safety::Authorization;
use safety::fault::Fault;

use crate::commissioning::check::{CheckError, CheckResult, to_check_result};
use crate::commissioning::force_sampling::{
    CENTINEWTONS_PER_NEWTON, SAMPLING_DURATION, sample_box_statuses, sample_raw_forces_n,
};
use crate::commissioning::session::{
    CommissioningSession, DEVICE_TIMEOUT, OPERATOR_ACTION_TIMEOUT,
};
use crate::commissioning::{ConfirmationKind, Device, OperatorAction};

/// Below this exchange rate, a single lost exchange exceeds the heartbeat timeout.
const MIN_EXCHANGE_RATE_HZ: f64 = 30.0;
/// At most one exchange may be lost for this many that are received.
const MIN_RECEIVED_PER_LOST: usize = 20;
/// The control box tares at most 5 N; the remainder is the margin for drift.
const MAX_ZERO_OFFSET_N: f64 = 3.0;
/// The collision threshold is raised to at least this many standard deviations of the noise.
const COLLISION_THRESHOLD_SIGMAS: f64 = 10.0;
/// The control box's contact threshold must be at least this many standard deviations of the noise.
const CONTACT_THRESHOLD_SIGMAS: f64 = 4.0;
/// A heartbeat gap that a permit must survive.
const TOLERATED_HEARTBEAT_GAP: Duration = Duration::from_millis(40);
/// A heartbeat gap that must cancel a permit.
const EXCESSIVE_HEARTBEAT_GAP: Duration = Duration::from_millis(95);
const MAX_REOPENING_TIME: Duration = Duration::from_millis(800);

/// Waits up to [`DEVICE_TIMEOUT`] for a status that satisfies `predicate`.
async fn expect_status(
    session: &mut CommissioningSession<'_>,
    timeout_message: &str,
    predicate: impl Fn(&BoxStatus) -> bool,
) -> Result<BoxStatus, CheckError> {
    session.wait_for_box_status(DEVICE_TIMEOUT, timeout_message, predicate).await
}

/// Measures the exchange rate, and counts lost exchanges from gaps in the sequence numbers.
pub(super) async fn check_link(session: &mut CommissioningSession<'_>) -> CheckResult {
    expect_status(session, &format!("no answer within {DEVICE_TIMEOUT:?}"), |_| true).await?;
    let statuses = sample_box_statuses(session).await?;
    let received_count = statuses.len();
    let lost_count: usize = statuses
        .array_windows()
        .map(|[previous, next]| usize::from(next.sequence.wrapping_sub(previous.sequence)) - 1)
        .sum();
    let rate_hz = received_count as f64 / SAMPLING_DURATION.as_secs_f64();
    let has_passed =
        rate_hz >= MIN_EXCHANGE_RATE_HZ && MIN_RECEIVED_PER_LOST * lost_count <= received_count;
    let detail = format!(
        "{rate_hz:.0} exchanges per second (minimum {MIN_EXCHANGE_RATE_HZ}); {lost_count} of {} \
         lost or late",
        received_count + lost_count
    );
    to_check_result(has_passed, detail)
}

/// Verifies the control box's input, and by the operator's confirmation the arm's power cut-off.
pub(super) async fn check_emergency_stop(session: &mut CommissioningSession<'_>) -> CheckResult {
    let kind = ConfirmationKind::Standard;
    let message = "the emergency stop already reads as pressed; release it, or check its wiring";
    expect_status(session, message, |status| !status.emergency_stop).await?;
    let is_arm_real = !session.operator.is_simulated(Device::Arm);
    let device = if is_arm_real { Device::Arm } else { Device::ControlBox };

    let question =
        "An arm without power falls. Support it, then press the emergency stop. Is it pressed?";
    if !session.confirm(device, kind, question).await? {
        return Err(CheckError::Declined);
    }
    session.operator.perform_action(OperatorAction::PressStop);
    let message = "the control box does not report the emergency stop; check the wire to its input";
    expect_status(session, message, |status| status.emergency_stop).await?;
    if is_arm_real && !session.confirm(device, kind, "Has the arm lost its power?").await? {
        let cause = "the emergency stop does not cut the arm's power; correct its wiring";
        return Err(CheckError::Failed(cause.into()));
    }

    let question = "Release the emergency stop. Has the arm stayed without power?";
    if !session.confirm(device, kind, question).await? {
        let cause = "releasing the emergency stop must not restore the arm's power; add a separate \
            power-on button";
        return Err(CheckError::Failed(cause.into()));
    }
    session.operator.perform_action(OperatorAction::ReleaseStop);
    let message = "the control box does not report the release of the emergency stop";
    expect_status(session, message, |status| !status.emergency_stop).await?;

    let mut detail = "the control box reports the press and the release".to_owned();
    if is_arm_real {
        detail += ", and the operator confirms that the arm loses power";
    }
    Ok(detail)
}

/// Measures the sensor's offset and noise, and raises `force.collision_threshold_n` if necessary.
pub(super) async fn check_force_sensor(session: &mut CommissioningSession<'_>) -> CheckResult {
    let forces_n = sample_raw_forces_n(session).await?;
    let offset_n = mean(&forces_n);
    let noise_n = compute_standard_deviation(&forces_n);
    let threshold_n = &mut session.settings.force.collision_threshold_n;
    *threshold_n = threshold_n.max(COLLISION_THRESHOLD_SIGMAS * noise_n);
    let max_noise_n =
        f64::from(CONTACT_THRESHOLD_CN) / CENTINEWTONS_PER_NEWTON / CONTACT_THRESHOLD_SIGMAS;
    let detail = format!(
        "zero {offset_n:.2} N (limit ±{MAX_ZERO_OFFSET_N} N); noise {noise_n:.2} N (limit \
         {max_noise_n} N)"
    );
    to_check_result(offset_n.abs() <= MAX_ZERO_OFFSET_N && noise_n <= max_noise_n, detail)
}

/// Tares the sensor and grants one permit. Returns the status that acknowledges the permit.
async fn arm_blade(
    session: &mut CommissioningSession<'_>,
    kind: ConfirmationKind,
    warning: &str,
) -> Result<BoxStatus, CheckError> {
    let authorization = Authorization::CutterTest;
    session.request_authorization(Device::ControlBox, authorization, kind, warning).await?;
    session.execute_box_action(Action::Tare).await?;
    let trigger_cn = (CENTINEWTONS_PER_NEWTON * session.settings.force.cut_trigger_n) as i16;
    let permit = Permit { valid_ms: MAX_PERMIT_MS, trigger_cn };
    let status = session.execute_box_action(Action::Permit(permit)).await?;
    if status.cutter != Cutter::Permitted {
        return Err(Fault::PermitCancelled(status.cancel_reason).into());
    }
    Ok(status)
}

/// Verifies that the heartbeat timeout lies between the tolerated and the excessive gap.
pub(super) async fn check_heartbeat_loss(session: &mut CommissioningSession<'_>) -> CheckResult {
    let warning =
        "The blade will be armed briefly. Close the guard and keep everything away from the cup.";
    arm_blade(session, ConfirmationKind::Standard, warning).await?;
    let after_short_gap = suspend_heartbeat(session, TOLERATED_HEARTBEAT_GAP).await?;
    let after_long_gap = suspend_heartbeat(session, EXCESSIVE_HEARTBEAT_GAP).await?;
    session.execute_box_action(Action::Abort).await?;

    if after_short_gap.cutter != Cutter::Permitted {
        return Err(CheckError::Failed(format!(
            "a heartbeat gap of {TOLERATED_HEARTBEAT_GAP:?} cancels a permit ({:?})",
            after_short_gap.cancel_reason
        )));
    }
    let has_timed_out = after_long_gap.cutter == Cutter::Safe
        && after_long_gap.cancel_reason == CancelReason::HostLost;
    if !has_timed_out {
        return Err(CheckError::Failed(format!(
            "a permit survives a heartbeat gap of {EXCESSIVE_HEARTBEAT_GAP:?}; do not use this \
             control box"
        )));
    }
    Ok(format!(
        "a permit survives a heartbeat gap of {TOLERATED_HEARTBEAT_GAP:?}, and not one of \
         {EXCESSIVE_HEARTBEAT_GAP:?}"
    ))
}

/// Returns the first status after a heartbeat gap of `duration`.
async fn suspend_heartbeat(
    session: &mut CommissioningSession<'_>,
    duration: Duration,
) -> Result<BoxStatus, CheckError> {
    session.forward_command(Command::ControlBox(ControlBoxCommand::SuspendHeartbeat(duration)))?;
    expect_status(session, "no answer after a heartbeat gap", |_| true).await
}

/// Has the operator press the rim until the permit ends. Returns the status at that time.
async fn press_rim(session: &mut CommissioningSession<'_>) -> Result<BoxStatus, CheckError> {
    session.operator.perform_action(OperatorAction::PressCup);
    let message = format!("the permit did not end within {OPERATOR_ACTION_TIMEOUT:?}");
    let result = session
        .wait_for_box_status(OPERATOR_ACTION_TIMEOUT, &message, |status| {
            status.cutter != Cutter::Permitted
        })
        .await;
    session.operator.perform_action(OperatorAction::ReleaseCup);
    result
}

/// Verifies that contact under a permit does not fire the blade while the cup is empty.
pub(super) async fn check_empty_grip(session: &mut CommissioningSession<'_>) -> CheckResult {
    let warning = "The blade will be armed with the cup empty, and a faulty control box fires it. \
        Within 10 s of your answer, press the rim slowly with a long stick for 1 s, from outside \
        the guard.";
    let armed_status = arm_blade(session, ConfirmationKind::Standard, warning).await?;
    let status = press_rim(session).await?;
    if status.firing_count != armed_status.firing_count {
        session.enter_safe_state();
        let cause = "the blade fired with the cup empty; check the grip's switch for a short \
            circuit, and update the control box's firmware";
        return Err(CheckError::Failed(cause.into()));
    }
    open_grip(session).await?;
    let detail = describe_misfire(status.cancel_reason, session.settings.force.cut_trigger_n);
    to_check_result(status.cancel_reason == CancelReason::GripEmpty, detail)
}

/// Fires the blade once, and measures the stroke and the reopening.
pub(super) async fn check_cutter_timing(session: &mut CommissioningSession<'_>) -> CheckResult {
    let warning = "THE BLADE WILL FIRE. Put a ball of a fruit's size in the cup, clear of the \
        blade, and close the guard. Within 10 s of your answer, press the rim slowly with a long \
        stick for 1 s, from outside the guard.";
    let armed_status = arm_blade(session, ConfirmationKind::BladeFiring, warning).await?;
    session.operator.perform_action(OperatorAction::InsertTestBall);
    let fired_status = press_rim(session).await?;
    let fired_at = session.now();
    if fired_status.firing_count == armed_status.firing_count {
        open_grip(session).await?;
        let trigger_n = session.settings.force.cut_trigger_n;
        return Err(CheckError::Failed(describe_misfire(fired_status.cancel_reason, trigger_n)));
    }

    let message = format!("the stroke did not end within {DEVICE_TIMEOUT:?}");
    let stroke_status =
        expect_status(session, &message, |status| status.cutter != Cutter::Cutting).await?;
    let stroke_time = session.now() - fired_at;
    if stroke_status.cancel_reason != CancelReason::None {
        let cause = format!("the stroke was aborted ({:?})", stroke_status.cancel_reason);
        return Err(CheckError::Failed(cause));
    }

    let message = format!("the blade did not reopen within {DEVICE_TIMEOUT:?}");
    expect_status(session, &message, |status| status.cutter == Cutter::Safe).await?;
    let reopening_time = session.now() - fired_at - stroke_time;

    let final_status = open_grip(session).await?;
    let firing_count = final_status.firing_count.wrapping_sub(armed_status.firing_count);
    let detail = format!(
        "{firing_count} firing; stroke {} ms, reopening {} ms (limit {} ms), each ±25 ms",
        stroke_time.as_millis(),
        reopening_time.as_millis(),
        MAX_REOPENING_TIME.as_millis()
    );
    to_check_result(firing_count == 1 && reopening_time <= MAX_REOPENING_TIME, detail)
}

fn describe_misfire(cancel_reason: CancelReason, trigger_n: f64) -> String {
    let cause = match cancel_reason {
        CancelReason::Expired => format!("the permit expired without a sustained {trigger_n} N"),
        CancelReason::GripEmpty => "the grip's switch detected nothing in the cup".into(),
        reason => format!("the control box cancelled the permit ({reason:?})"),
    };
    format!("the blade did not fire: {cause}")
}

/// Opens the grip after a permit, and leaves the session in the safe state.
async fn open_grip(session: &mut CommissioningSession<'_>) -> Result<BoxStatus, CheckError> {
    // The permit has consumed the authorization that opening the grip also requires.
    session.executor.set_authorization(Authorization::CutterTest);
    session.execute_box_action(Action::OpenGrip).await?;
    session.enter_safe_state();
    let message = format!("the grip did not open within {DEVICE_TIMEOUT:?}");
    expect_status(session, &message, |status| status.grip == Grip::Open).await
}
