//! A simulated rig: its scenario, and the reports that its evaluator needs from the controller.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use control::request::Request;
use control::status::{State, Status, Step};
use settings::Settings;
pub use sim::{
    CycleStep, FaultKind, FaultSpec, FaultStatus, Row, Scenario, Score, UnavoidableEvents,
};
use sim::{OperatorRequest, Rig, SharedRig};
use tokio::time::Instant;

use super::pty::PtyServer;
use super::render_cache::RenderCache;
use crate::runtime::ControllerHandle;

/// The joint speed limit is at most this fraction of the simulated arm's maximum speed.
const MAX_SPEED_FRACTION: f64 = 0.99;

/// Reads the scenario at `path`, or returns the default scenario if that is `None`.
pub fn load_scenario(path: Option<&Path>) -> anyhow::Result<Scenario> {
    let Some(path) = path else { return Ok(Scenario::default()) };
    Scenario::parse(&files::read_text(path)?).with_context(|| path.display().to_string())
}

/// Configures `settings` for the rig of `scenario`, as commissioning would: the camera mount, the
/// tool, the stalk range, and any parameters of the arm's link that differ from the default scenario's.
pub fn apply_scenario_settings(settings: &mut Settings, scenario: &Scenario) {
    settings.set_mount(scenario.camera_mount());
    settings.declare_tool_and_stalks(scenario.stalk_range_mm());
    let link = scenario.get_arm_link_parameters();
    let default_link = Scenario::default().get_arm_link_parameters();
    let max_speed_deg_s = MAX_SPEED_FRACTION * link.max_speed_deg_s;
    settings.motion.joint_speed_deg_s = settings.motion.joint_speed_deg_s.min(max_speed_deg_s);
    let arm = &mut settings.arm;
    arm.open_at_startup = link.is_stationary_on_open;
    let is_default_link = link.feedback_format == default_link.feedback_format
        && link.baud == default_link.baud
        && link.feedback_period == default_link.feedback_period
        && link.dwell == default_link.dwell;
    if !is_default_link {
        arm.feedback_format = link.feedback_format;
        arm.baud = link.baud;
        arm.feedback_period_ms = link.feedback_period.as_millis() as u32;
        arm.dwell_ms = link.dwell.as_millis() as u32;
        arm.segment_ms = arm.recommend_segment_ms();
    }
}

/// A simulated rig with its evaluator. Clones share the rig.
#[derive(Clone)]
pub struct Simulation {
    rig: SharedRig,
    /// The instant at which simulation time and controller time are zero.
    pub(super) epoch: Instant,
    /// `None` if the ports are in-memory streams. All work then runs inline, on one thread under
    /// tokio's paused clock.
    pub(super) pty_server: Option<Arc<PtyServer>>,
    pub(super) render_cache: Arc<RenderCache>,
}

impl Simulation {
    /// Creates a rig for one thread under tokio's paused clock, where a run is deterministic.
    pub fn in_memory(scenario: &Scenario, seed: u64) -> anyhow::Result<Self> {
        let rig = Rig::new(scenario, seed)?;
        let epoch = Instant::now();
        let render_cache = Arc::new(RenderCache::disabled());
        Ok(Self { rig: SharedRig::new(rig, epoch), epoch, pty_server: None, render_cache })
    }

    /// Creates a real-time rig on pseudo-terminals, which exercises the real serial drivers.
    pub fn on_ptys(scenario: &Scenario) -> anyhow::Result<Self> {
        Self::on_ptys_in(scenario, None, &[sim::Port::Arm, sim::Port::ControlBox])
    }

    /// Serves only `ports` on pseudo-terminals, with their symlinks in `directory`.
    pub(super) fn on_ptys_in(
        scenario: &Scenario,
        directory: Option<&Path>,
        ports: &[sim::Port],
    ) -> anyhow::Result<Self> {
        let simulation = Self::in_memory(scenario, scenario.seed)?;
        let pty_server = PtyServer::start(&simulation.rig, directory, ports)?;
        Ok(Self { pty_server: Some(Arc::new(pty_server)), ..simulation })
    }

    /// The ground truth, for fault injection and measurement. The controller must never see it.
    pub fn rig(&self) -> &SharedRig {
        &self.rig
    }

    /// Summarises the evaluator's current score in one line.
    pub fn format_score(&self) -> String {
        let score = self.rig.lock().compute_score();
        format!(
            "{} of {} picked, {} damaged, {} wrong cuts, {} collisions",
            score.picked_count,
            score.ripe_count,
            score.damaged_count,
            score.wrong_cut_count,
            score.collision_count
        )
    }

    /// Gives the evaluator the robot model of a controller with `settings`.
    pub fn set_controller_model(&self, settings: &Settings) {
        self.rig.lock().set_controller_model(settings.build_calibrated_robot());
    }

    /// Reports an accepted `request` to the evaluator.
    pub fn notify_request(&self, request: Request) {
        let operator_request = match request {
            Request::Start => OperatorRequest::Pick,
            Request::Home | Request::Jog(_) => OperatorRequest::Home,
            Request::Pause => OperatorRequest::Pause,
            Request::Stop => OperatorRequest::Stop,
            Request::Reset => return,
        };
        self.rig.lock().notify_request(operator_request);
    }

    /// Reports a published `status` to the evaluator and the fault injector.
    pub fn notify_status(&self, status: &Status) {
        let step = status.step.and_then(to_cycle_step);
        let target_position = status.target_position_mm.map(Into::into);
        let mut rig = self.rig.lock();
        rig.notify_status(step, status.attempt_count, target_position);
        // A controller that reports a halt is evaluated as if it had been told to stop.
        if matches!(status.state, State::Faulted | State::Stopped) {
            rig.notify_request(OperatorRequest::Stop);
        }
    }

    /// Reports each status of `controller`, until that shuts down.
    pub async fn forward_status(self, controller: ControllerHandle) {
        let mut status_receiver = controller.subscribe_status();
        while status_receiver.changed().await.is_ok() {
            self.notify_status(&status_receiver.borrow());
        }
    }

    /// Waits until the presence of the fault [`FaultKind::DaemonKill`] equals `is_killed`.
    pub async fn wait_for_kill_state(&self, is_killed: bool) {
        self.rig.wait_until(|rig| rig.has_fault(FaultKind::DaemonKill) == is_killed).await;
    }
}

/// Returns `None` for a step that cannot trigger a scenario's fault.
fn to_cycle_step(step: Step) -> Option<CycleStep> {
    match step {
        Step::Detect => Some(CycleStep::Detect),
        Step::Localize => Some(CycleStep::Localize),
        Step::Transit => Some(CycleStep::Transit),
        Step::Insert => Some(CycleStep::Insert),
        Step::Creep => Some(CycleStep::Creep),
        Step::Cut => Some(CycleStep::Cut),
        Step::Withdraw => Some(CycleStep::Withdraw),
        Step::Carry => Some(CycleStep::Carry),
        Step::Release => Some(CycleStep::Release),
        Step::Connect | Step::Halt | Step::Wait => None,
    }
}
