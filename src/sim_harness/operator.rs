//! The simulated operator, who starts a harvest and resets the controller after transient faults.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use control::request::Request;
use control::status::{State, Status};
use serde::Serialize;
use strum::Display;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::simulation::{FaultKind, Simulation};
use crate::runtime::ControllerHandle;

/// A harvest that takes longer than this is considered hung.
const HARVEST_TIMEOUT: Duration = Duration::from_secs(900);
const STATUS_POLL_PERIOD: Duration = Duration::from_millis(20);
/// The operator waits this long for the controller to leave [`State::Starting`].
const STARTUP_TIMEOUT: Duration = Duration::from_secs(5);
const STARTUP_POLL_PERIOD: Duration = Duration::from_millis(1);
/// The delay from the end of a fault to the reset, and between retries of a refused reset.
const REACTION_TIME: Duration = Duration::from_millis(500);
const RESET_RETRY_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum EndReason {
    /// The controller found nothing more to pick, and stowed the arm.
    #[strum(to_string = "the harvest finished")]
    Finished,
    /// The last `start` was refused.
    #[strum(to_string = "start was refused")]
    StartRefused,
    /// The controller halted before it finished, and no transient fault explains that.
    #[strum(to_string = "the controller halted")]
    Halted,
    /// The harvest was still running at the time limit.
    #[strum(to_string = "the harvest reached the time limit")]
    TimedOut,
    /// A test's script returned with no harvest started, or with one in progress.
    #[strum(to_string = "the script returned")]
    ScriptEnded,
}

/// Sends requests to the controller, and reports each accepted one to the simulator's evaluator.
pub struct SimulatedOperator {
    /// Changes when the controller is restarted.
    controller: watch::Receiver<ControllerHandle>,
    /// The simulated rig.
    pub simulation: Simulation,
    pub(super) intervention_count: Cell<usize>,
    pub(super) end_reason: Cell<EndReason>,
    /// The message of each `start` that was refused during a harvest.
    pub(super) refusal_messages: RefCell<Vec<String>>,
}

impl SimulatedOperator {
    pub(super) fn new(
        controller: watch::Receiver<ControllerHandle>,
        simulation: Simulation,
    ) -> Self {
        Self {
            controller,
            simulation,
            intervention_count: Cell::new(0),
            end_reason: Cell::new(EndReason::ScriptEnded),
            refusal_messages: RefCell::default(),
        }
    }

    /// Returns the handle of the current controller instance.
    pub fn get_controller(&self) -> ControllerHandle {
        self.controller.borrow().clone()
    }

    /// Returns the last status that the controller published.
    pub fn get_status(&self) -> Status {
        self.get_controller().subscribe_status().borrow().clone()
    }

    /// Sends `request`, and returns the controller's message if it is refused.
    pub async fn send_request(&self, request: Request) -> Result<(), String> {
        self.get_controller().send_request(request).await?;
        self.simulation.notify_request(request);
        self.simulation.notify_status(&self.get_status());
        Ok(())
    }

    /// Waits until the current task has finished or halted, and returns that status.
    pub async fn wait_until_idle(&self) -> Status {
        self.get_controller().wait_until(Status::is_task_complete).await
    }

    /// Runs a harvest to its end. After each transient fault that halts the controller, waits for the
    /// fault to end, resets, and starts again.
    pub async fn run_harvest(&self) {
        // This stays the reason if the future is dropped.
        self.end_reason.set(EndReason::ScriptEnded);
        self.end_reason.set(self.supervise_harvest().await);
    }

    async fn supervise_harvest(&self) -> EndReason {
        let started_at = Instant::now();
        while self.get_status().state == State::Starting && started_at.elapsed() < STARTUP_TIMEOUT {
            sleep(STARTUP_POLL_PERIOD).await;
        }
        let mut is_start_accepted = self.request_start().await;
        let mut handled_fault_count = 0;
        while started_at.elapsed() < HARVEST_TIMEOUT {
            let status = self.get_status();
            let rig = self.simulation.rig();
            // A killed controller's last status is stale.
            let is_killed = rig.lock().has_fault(FaultKind::DaemonKill);
            let has_transient_fault = rig.lock().has_transient_fault();
            let is_manual_move_pending = rig.lock().is_manual_move_pending();
            let ended_fault_count = rig.lock().count_ended_faults();
            if status.finished {
                return EndReason::Finished;
            } else if status.state.is_active() {
                if is_manual_move_pending && !is_killed {
                    self.pause_for_manual_move().await;
                }
            } else if !has_transient_fault {
                if ended_fault_count == handled_fault_count {
                    return if is_start_accepted {
                        EndReason::Halted
                    } else {
                        EndReason::StartRefused
                    };
                }
                handled_fault_count = ended_fault_count;
                is_start_accepted = self.reset_and_start().await;
            }
            sleep(STATUS_POLL_PERIOD).await;
        }
        EndReason::TimedOut
    }

    /// Returns whether `start` was accepted, and stores the message if not.
    async fn request_start(&self) -> bool {
        let Err(message) = self.send_request(Request::Start).await else { return true };
        self.refusal_messages.borrow_mut().push(format!("start refused: {message}"));
        false
    }

    /// Returns whether `start` was accepted.
    async fn reset_and_start(&self) -> bool {
        sleep(REACTION_TIME).await;
        self.intervention_count.update(|count| count + 1);
        let started_at = Instant::now();
        while self.send_request(Request::Reset).await.is_err()
            && started_at.elapsed() < RESET_RETRY_TIMEOUT
        {
            sleep(REACTION_TIME).await;
        }
        self.request_start().await
    }

    /// Pauses the harvest while the scenario moves the arm by hand, and then resumes it.
    async fn pause_for_manual_move(&self) {
        _ = self.send_request(Request::Pause).await;
        if self.wait_until_idle().await.state == State::Paused {
            let rig = self.simulation.rig();
            rig.wait_until(|rig| !rig.is_manual_move_pending() && !rig.is_arm_moving()).await;
            sleep(REACTION_TIME).await;
            _ = self.send_request(Request::Start).await;
        }
    }
}
