//! The checks of the arm, the control box and the camera.

use std::time::Duration;

use anyhow::{Context, ensure};
use control::status::DeviceHealth;
use firmware_protocol::control_box::BAUD;
use futures_util::future::join;
use safety::fault::Fault;
use safety::robot_state::RobotState;
use settings::Settings;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{Instant, sleep, timeout};
use tokio_serial::StopBits;

use super::check::Diagnosis;
use crate::backend::{self, Supervision};
use crate::drivers::port_identity::PortIdentifier;
use crate::drivers::supervisor::supervise;
use crate::drivers::{Port, arm, capture_next_frame, control_box, port};
use crate::service::device_health::describe_health;

/// The time for which the drivers run. A driver reports a protocol error within it.
const PROBE_DURATION: Duration = Duration::from_millis(2500);
/// The longest gap in any arm's feedback stream.
const MAX_FEEDBACK_GAP: Duration = Duration::from_millis(400);
/// The first read can return a late response to the previous host, so a stream takes two.
const STREAM_READ_COUNT: usize = 2;
const STREAM_READ_DELAY: Duration = Duration::from_millis(100);
const READ_BUFFER_BYTES: usize = 4096;
const MIN_VALID_DEPTH_PERCENT: usize = 10;

pub(super) struct SerialDeviceDiagnoses {
    pub arm: Diagnosis,
    pub control_box: Diagnosis,
}

impl SerialDeviceDiagnoses {
    fn for_both(diagnosis: Diagnosis) -> Self {
        Self { arm: diagnosis.clone(), control_box: diagnosis }
    }
}

/// Converts the `health` that a running daemon reports for a device.
pub(super) fn check_reported_health(device_name: &str, health: &DeviceHealth) -> Diagnosis {
    let detail = format!("{} (reported by the daemon)", describe_health(device_name, health));
    match health {
        DeviceHealth::Ok => Diagnosis::ok(detail),
        DeviceHealth::Closed => Diagnosis::skipped(detail),
        _ => Diagnosis::failed(detail),
    }
}

/// Runs the arm's and the control box's drivers, if their ports are safe to open.
pub(super) async fn check_serial_devices(
    settings: &Settings,
    ports: &PortIdentifier,
) -> SerialDeviceDiagnoses {
    let result = try_check_serial_devices(settings, ports).await;
    result.unwrap_or_else(|error| SerialDeviceDiagnoses::for_both(Diagnosis::from_error(error)))
}

async fn try_check_serial_devices(
    settings: &Settings,
    ports: &PortIdentifier,
) -> anyhow::Result<SerialDeviceDiagnoses> {
    ports.check_not_swapped()?;
    ports.check_unattended_open()?;
    if settings.control_box.port.exists() && !ports.is_control_box_identified() {
        return Ok(SerialDeviceDiagnoses::for_both(Diagnosis::skipped(
            "control_box.port is not known to be the control box, so no port was opened; run \
             `pickctl hil --box real` once",
        )));
    }
    let arm_port = backend::create_arm_port(settings, ports)?;
    let control_box_port =
        backend::create_control_box_port(settings, ports, Supervision::Unattended)?;
    ensure!(
        !is_streaming_data(&control_box_port).await,
        "another device streams data on control_box.port; are the two ports swapped?"
    );
    let started_at = Instant::now();
    let robot_state = run_drivers(settings, arm_port, control_box_port, started_at).await;
    let now = started_at.elapsed();
    Ok(SerialDeviceDiagnoses {
        arm: check_arm(settings, &robot_state, now).into(),
        control_box: check_control_box(&robot_state, now),
    })
}

/// Whether data arrives without a request. An arm streams feedback and a control box only responds,
/// so this distinguishes them without writing to the port.
async fn is_streaming_data(port: &Port) -> bool {
    let Ok(mut stream) = port.open(BAUD, StopBits::Two).await else { return false };
    let mut buffer = [0; READ_BUFFER_BYTES];
    for _ in 0..STREAM_READ_COUNT {
        let result = timeout(MAX_FEEDBACK_GAP, port::read(&mut stream, &mut buffer)).await;
        if !matches!(result, Ok(Ok(_))) {
            return false;
        }
        sleep(STREAM_READ_DELAY).await;
    }
    true
}

/// Runs both drivers for [`PROBE_DURATION`], with timestamps relative to `epoch`. They receive no
/// commands, so the control box is only polled, and keeps the carrier's clear-to-move signal off.
async fn run_drivers(
    settings: &Settings,
    arm_port: Port,
    control_box_port: Port,
    epoch: Instant,
) -> RobotState {
    let (event_sender, mut event_receiver) = unbounded_channel();
    let arm_actor = arm::ArmActor { port: arm_port, config: settings.arm.clone() };
    let (_arm_address, arm_task) = supervise(arm_actor, event_sender.clone());
    let (_control_box_address, control_box_task) =
        supervise(control_box::ControlBoxActor::new(control_box_port), event_sender);
    let mut robot_state = RobotState::new(settings);
    let apply_events = async {
        while let Some(event) = event_receiver.recv().await {
            event.apply_to(epoch.elapsed(), &mut robot_state);
        }
    };
    _ = timeout(PROBE_DURATION, join(join(arm_task, control_box_task), apply_events)).await;
    robot_state
}

fn check_arm(
    settings: &Settings,
    robot_state: &RobotState,
    now: Duration,
) -> anyhow::Result<Diagnosis> {
    if !settings.arm.open_at_startup {
        return Ok(Diagnosis::skipped(
            "opening its port may make it home; `pickctl hil` determines whether it does",
        ));
    }
    let arm_state = robot_state.check_arm(now)?;
    arm_state.check_geometry(&settings.build_nominal_robot().arm)?;
    Ok(Diagnosis::ok(format!(
        "reports joints {:.1?}, and a position that matches the forward kinematics",
        arm_state.joints.0
    )))
}

fn check_control_box(robot_state: &RobotState, now: Duration) -> Diagnosis {
    match robot_state.check_box(now) {
        // The restart flag stays set until a host acknowledges it, which this check does not.
        Ok(_) | Err(Fault::BoxRestarted) => {
            Diagnosis::ok(format!("responds, force {:.1} N", robot_state.force_n()))
        }
        Err(fault) => Diagnosis::from_error(fault),
    }
}

/// Captures one frame, and measures the fraction of pixels with valid depth.
pub(super) async fn check_camera(settings: &Settings) -> anyhow::Result<Diagnosis> {
    let mut camera = backend::open_camera(settings, None, |notice| eprintln!("{notice}")).await?;
    let frame = capture_next_frame(camera.as_mut()).await?.context("the camera sent no frame")?;
    let valid_count = frame.depth_mm.iter().filter(|depth_mm| depth_mm.is_finite()).count();
    let valid_percent = 100 * valid_count / frame.depth_mm.len();
    let source =
        if settings.camera.socket.is_some() { "camera.socket" } else { "a compatible ZED SDK" };
    let detail = format!(
        "{}×{} from {source}, with valid depth in {valid_percent}% of the pixels",
        frame.intrinsics.width, frame.intrinsics.height
    );
    if valid_percent < MIN_VALID_DEPTH_PERCENT {
        return Ok(Diagnosis::warning(format!(
            "{detail} (minimum {MIN_VALID_DEPTH_PERCENT}%); uncover the camera, and light the scene"
        )));
    }
    Ok(Diagnosis::ok(detail))
}
