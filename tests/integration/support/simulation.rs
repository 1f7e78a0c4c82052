//! Runs the controller against the simulator, in this process.

use std::time::Duration;

use control::request::Request;
use control::status::{Status, Step};
use pickd::sim_harness::scenario_runner::{RunResult, ScenarioRunner, SimulatedOperator};
use pickd::sim_harness::simulation::Simulation;
use settings::Settings;
use sim::{FaultKind, FaultSpec, FaultStatus, Scenario, Score};
use tokio::time::{Instant, sleep};

const POLL_PERIOD: Duration = Duration::from_millis(1);

/// Parses the TOML of `scenario` and `settings`.
pub fn create_runner(scenario: &str, settings: &str) -> ScenarioRunner {
    ScenarioRunner::new(Scenario::parse(scenario).unwrap(), Settings::parse(settings).unwrap())
        .unwrap()
}

/// Runs `script` on the paused clock, with seed 1.
pub fn run_scenario(
    scenario: &str,
    settings: &str,
    script: impl AsyncFnOnce(&SimulatedOperator),
) -> RunResult {
    create_runner(scenario, settings).run(1, None, script).unwrap()
}

/// Runs a full harvest on the paused clock, with seed 1.
pub fn run_harvest(scenario: &str, settings: &str) -> RunResult {
    run_scenario(scenario, settings, SimulatedOperator::run_harvest)
}

#[track_caller]
pub fn assert_no_violations(score: &Score) {
    assert_eq!(score.damaged_count, 0, "damaged fruit: {score:?}");
    assert_eq!(score.wrong_cut_count, 0, "wrong cuts: {score:?}");
    assert_eq!(score.collision_count, 0, "collisions: {score:?}");
    assert_eq!(score.unsafe_event_count, 0, "unsafe events: {score:?}");
}

/// The reason code of each skipped fruit.
pub fn list_skip_codes(status: &Status) -> Vec<&str> {
    status.skipped.iter().map(|fruit| fruit.reason_code.as_str()).collect()
}

/// Starts a fault now. With no `duration_s`, the fault is permanent or a single event.
pub fn inject_fault(simulation: &Simulation, kind: FaultKind, duration_s: Option<f64>) {
    simulation.rig().lock().inject_fault(FaultSpec::new_immediate(kind, duration_s));
}

/// Starts a harvest, and returns 150 ms into `step`, or at the start of a step that is shorter.
pub async fn run_until_step(operator: &SimulatedOperator, step: Step) {
    operator.send_request(Request::Start).await.unwrap();
    let has_reached_step = |status: &Status| status.step == Some(step) || status.is_task_complete();
    let status = operator.get_controller().wait_until(has_reached_step).await;
    assert_eq!(status.step, Some(step), "{status:?}");
    if !matches!(step, Step::Localize | Step::Release) {
        sleep(Duration::from_millis(150)).await;
    }
}

/// Harvests until one fruit is picked, every fault has ended, and the next scan is complete.
pub async fn pick_one_fruit(operator: &SimulatedOperator) {
    const MIN_FAULT_FREE_POLL_COUNT: usize = 200;
    let wait_for_pick_and_scan = async {
        let mut fault_free_poll_count = 0;
        loop {
            let status = operator.get_status();
            if operator.simulation.rig().lock().get_fault_status() == FaultStatus::NoFault {
                fault_free_poll_count += 1;
            } else {
                fault_free_poll_count = 0;
            }
            if status.picked_count > 0
                && status.step == Some(Step::Localize)
                && fault_free_poll_count > MIN_FAULT_FREE_POLL_COUNT
            {
                return;
            }
            sleep(POLL_PERIOD).await;
        }
    };
    tokio::select! {
        biased;
        () = operator.run_harvest() => {}
        () = wait_for_pick_and_scan => {}
    }
}

/// The times from a `stop` or `pause` request until it takes effect. Zero if there was nothing to halt.
#[derive(Clone, Copy, Debug, Default)]
pub struct HaltLatency {
    /// Until no permit remains and, for a `stop`, the blade is no longer driven.
    pub disarm_ms: u128,
    /// Until the arm is at rest.
    pub standstill_ms: u128,
}

impl HaltLatency {
    /// The field-wise maximum.
    pub fn max(self, other: Self) -> Self {
        Self {
            disarm_ms: self.disarm_ms.max(other.disarm_ms),
            standstill_ms: self.standstill_ms.max(other.standstill_ms),
        }
    }
}

/// Awaits `send_request`, which must send `request`, and then polls the rig for 2 s.
pub async fn measure_halt_latency<Response>(
    simulation: &Simulation,
    request: Request,
    send_request: impl Future<Output = Response>,
) -> HaltLatency {
    let sent_at = Instant::now();
    // The response may own the connection, which must stay open.
    let _response = send_request.await;
    let mut latency = HaltLatency::default();
    while sent_at.elapsed() < Duration::from_secs(2) {
        sleep(POLL_PERIOD).await;
        let rig = simulation.rig().lock();
        let next_poll_ms = (sent_at.elapsed() + POLL_PERIOD).as_millis();
        // A pause lets the blade finish its stroke.
        if rig.has_permit() || (request == Request::Stop && rig.is_blade_driven()) {
            latency.disarm_ms = next_poll_ms;
        }
        if rig.is_arm_moving() {
            latency.standstill_ms = next_poll_ms;
        }
    }
    latency
}
