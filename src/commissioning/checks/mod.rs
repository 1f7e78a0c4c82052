//! The hardware-in-the-loop checks of `pickctl hil`: they measure how a rig differs from its settings.
//!
//! The arm's port stays closed and the blade disarmed until the emergency stop has been verified.

mod arm_link;
mod camera;
mod control_box;
mod junit;
mod motion;
mod report;
mod runner;

use anyhow::ensure;
use perception::FrameProcessor;
use settings::Settings;

pub use self::report::Report;
use self::runner::CheckRunner;
use super::session::CommissioningSession;
use super::{ConfirmationKind, Device, OperatorPrompt, preconditions};
use crate::runtime::DeviceSet;

const OPEN_PORT_QUESTION: &str = "The control box's port will be opened. If the settings have the \
    two ports swapped, that may make the arm home. Is the arm off, or its whole workspace clear?";

/// Identifies a check. The string form is its name in reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum CheckId {
    /// The exchange rate and the loss rate of the control box's link.
    #[strum(to_string = "control box link")]
    ControlBoxLink,
    /// The camera's latency, depth coverage and mount.
    #[strum(to_string = "camera link")]
    CameraLink,
    /// The emergency stop reaches the control box and cuts the arm's power.
    #[strum(to_string = "emergency stop")]
    EmergencyStop,
    /// The force sensor's offset and noise.
    #[strum(to_string = "force zero and noise")]
    ForceSensor,
    /// The control box cancels a permit when the heartbeat stops.
    #[strum(to_string = "heartbeat loss")]
    HeartbeatLoss,
    /// The blade does not fire while the cup is empty.
    #[strum(to_string = "empty grip")]
    EmptyGrip,
    /// One blade stroke, and its duration.
    #[strum(to_string = "cutter timing")]
    CutterTiming,
    /// The arm's baud rate, feedback format and feedback period.
    #[strum(to_string = "arm link, feedback form and rate")]
    ArmLink,
    /// The arm's reported position agrees with the forward kinematics.
    #[strum(to_string = "arm geometry")]
    ArmGeometry,
    /// The arm tracks a slow move to the survey pose.
    #[strum(to_string = "move to the survey pose")]
    SurveyPoseMove,
    /// The arm's dwell time between queued segments.
    #[strum(to_string = "blending of queued moves")]
    Blending,
    /// The highest joint speed that the arm reaches.
    #[strum(to_string = "joint speed")]
    JointSpeed,
    /// The tool's travel after streaming stops.
    #[strum(to_string = "stopping distance")]
    StoppingDistance,
    /// The spread of the tool's position over repeated returns.
    #[strum(to_string = "repeatability")]
    Repeatability,
    /// Whether opening the arm's port starts homing.
    #[strum(to_string = "opening the port")]
    PortOpening,
}

impl CheckId {
    fn name(self) -> &'static str {
        self.into()
    }
}

/// Runs every check whose prerequisites pass. `build_devices` must return a new set on each call.
pub async fn run_checks(
    settings: &Settings,
    build_devices: impl Fn() -> DeviceSet,
    operator: &dyn OperatorPrompt,
) -> anyhow::Result<Report> {
    let frame_processor = FrameProcessor::new(settings)?;
    let mut settings = settings.clone();
    // The arm's port stays closed until a check opens it.
    settings.arm.open_at_startup = false;
    let mut runner = CheckRunner::new(operator, &settings);
    confirm_port_opening(operator).await?;

    let mut session =
        CommissioningSession::new(settings, frame_processor.clone(), build_devices(), operator);
    run_stationary_checks(&mut runner, &mut session).await;

    let mut settings = session.into_settings();
    let arm_port = build_devices().arm;
    let check = arm_link::detect_link_parameters(&arm_port, &mut settings, operator);
    runner.run_check(CheckId::ArmLink, &[CheckId::EmergencyStop], check).await;
    // This result is provisional: an arm that is already at its home pose does not move when it homes.
    let was_stationary_on_open = std::mem::take(&mut settings.arm.open_at_startup);

    let mut session =
        CommissioningSession::new(settings, frame_processor, build_devices(), operator);
    run_motion_checks(&mut runner, &mut session).await;

    let mut settings = session.settings.clone();
    let check = async {
        let offset_joints = motion::move_off_home_pose(&mut session).await?;
        // Dropping the session closes the arm's port.
        drop(session);
        arm_link::check_port_opening(
            &arm_port,
            &mut settings,
            &offset_joints,
            was_stationary_on_open,
            operator,
        )
        .await
    };
    runner.run_check(CheckId::PortOpening, &[CheckId::StoppingDistance], check).await;
    Ok(runner.into_report(&settings))
}

async fn confirm_port_opening(operator: &dyn OperatorPrompt) -> anyhow::Result<()> {
    if operator.is_simulated(Device::ControlBox) {
        return Ok(());
    }
    let question = OPEN_PORT_QUESTION.into();
    let is_confirmed =
        operator.confirm(Device::ControlBox, ConfirmationKind::Standard, question).await;
    ensure!(is_confirmed, "the operator declined, so nothing was opened");
    Ok(())
}

/// Runs the checks of the control box and the camera, with the arm's port closed.
async fn run_stationary_checks(
    runner: &mut CheckRunner<'_>,
    session: &mut CommissioningSession<'_>,
) {
    use CheckId::{
        CameraLink, ControlBoxLink, CutterTiming, EmergencyStop, EmptyGrip, ForceSensor,
        HeartbeatLoss,
    };

    runner.run_check(ControlBoxLink, &[], control_box::check_link(session)).await;
    runner.run_check(CameraLink, &[], camera::check_camera(session)).await;
    let check = control_box::check_emergency_stop(session);
    runner.run_check(EmergencyStop, &[ControlBoxLink], check).await;
    let check = control_box::check_force_sensor(session);
    runner.run_check(ForceSensor, &[ControlBoxLink], check).await;
    let check = control_box::check_heartbeat_loss(session);
    runner.run_check(HeartbeatLoss, &[EmergencyStop, ForceSensor], check).await;
    let check = control_box::check_empty_grip(session);
    runner.run_check(EmptyGrip, &[HeartbeatLoss], check).await;
    let check = control_box::check_cutter_timing(session);
    runner.run_check(CutterTiming, &[EmptyGrip], check).await;
}

async fn run_motion_checks(runner: &mut CheckRunner<'_>, session: &mut CommissioningSession<'_>) {
    use CheckId::{
        ArmGeometry, ArmLink, Blending, ForceSensor, JointSpeed, Repeatability, StoppingDistance,
        SurveyPoseMove,
    };

    runner.run_check(ArmGeometry, &[ArmLink], preconditions::check_arm_geometry(session)).await;
    let check = preconditions::move_to_survey_pose(session);
    runner.run_check(SurveyPoseMove, &[ArmGeometry, ForceSensor], check).await;
    runner.run_check(Blending, &[SurveyPoseMove], motion::check_blending(session)).await;
    runner.run_check(JointSpeed, &[Blending], motion::check_joint_speed(session)).await;
    let check = motion::check_stopping_distance(session);
    runner.run_check(StoppingDistance, &[JointSpeed], check).await;
    let check = motion::check_repeatability(session);
    runner.run_check(Repeatability, &[StoppingDistance], check).await;
}
