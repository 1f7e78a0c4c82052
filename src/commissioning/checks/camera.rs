//! The check of the camera's link and mount.

use std::time::Duration;

use control::event::{CameraCommand, Event};
use geometry::Mount;
use safety::fault::Fault;

use crate::commissioning::check::{CheckResult, to_check_result};
use crate::commissioning::session::CommissioningSession;

const DEPTH_FRAME_COUNT: u32 = 10;
/// The minimum fraction of pixels with valid depth. A camera that faces plants exceeds it widely.
const MIN_VALID_DEPTH_FRACTION: f64 = 0.2;

/// Measures the latency and the depth coverage of [`DEPTH_FRAME_COUNT`] frames, and checks the mount.
pub(super) async fn check_camera(session: &mut CommissioningSession<'_>) -> CheckResult {
    let mut max_latency = Duration::ZERO;
    let mut valid_fraction = 0.0;
    for _ in 0..DEPTH_FRAME_COUNT {
        let Event::DepthFrame(frame) = session.capture(CameraCommand::CaptureDepth).await? else {
            continue;
        };
        let valid_count = frame.depth_mm.iter().filter(|depth_mm| depth_mm.is_finite()).count();
        valid_fraction +=
            valid_count as f64 / frame.depth_mm.len() as f64 / f64::from(DEPTH_FRAME_COUNT);
        max_latency = max_latency.max(session.now().saturating_sub(frame.exposed_at));
    }
    let mount_detail = check_mount(session).await?;
    let detail = format!(
        "latency up to {} ms; valid depth in {:.0}% of the pixels (minimum {:.0}%); {mount_detail}",
        max_latency.as_millis(),
        100.0 * valid_fraction,
        100.0 * MIN_VALID_DEPTH_FRACTION
    );
    to_check_result(valid_fraction >= MIN_VALID_DEPTH_FRACTION, detail)
}

/// Compares the cup's silhouette in a frame of a calibrated wrist camera with the expected one.
async fn check_mount(session: &mut CommissioningSession<'_>) -> Result<&'static str, Fault> {
    let nominal_robot = session.settings.build_nominal_robot();
    if session.settings.calibration.keep_valid_for(&nominal_robot).require_hand_eye().is_err() {
        return Ok("the mount is not checked, since it is not calibrated");
    }
    if nominal_robot.camera.kind == Mount::Fixed {
        return Ok("the mount is not checked, since a fixed camera needs the arm's feedback");
    }
    match session.capture(CameraCommand::CaptureAndDetect).await? {
        Event::FrameProcessed(observation) if !observation.is_mount_intact => {
            Err(Fault::CameraMountMoved)
        }
        _ => Ok("the cup is at its calibrated position in the image"),
    }
}
