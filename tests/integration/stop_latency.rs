//! The latency of `stop` and `pause`, and the recovery after them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use control::request::Request;
use control::status::{State, Status, Step};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use perception::FrameProcessor;
use pickd::drivers::BlockingExecutor;
use pickd::drivers::state_store::StateStore;
use pickd::runtime::{DeviceSet, start_controller};
use pickd::sim_harness::calibration::get_calibration;
use pickd::sim_harness::scenario_runner::{RunResult, SimulatedOperator, run_in_parallel};
use pickd::sim_harness::simulation::Simulation;
use settings::Settings;
use sim::{FaultKind, Scenario};
use tokio::time::sleep;

use crate::support::sweep::select_cases;
use crate::support::*;

const MAX_DISARM_MS: u128 = 50;
const MAX_STOP_STANDSTILL_MS: u128 = 400;
const MAX_PAUSE_STANDSTILL_MS: u128 = 700;
const PICK_STEPS: [Step; 9] = [
    Step::Detect,
    Step::Localize,
    Step::Transit,
    Step::Insert,
    Step::Creep,
    Step::Cut,
    Step::Withdraw,
    Step::Carry,
    Step::Release,
];
/// The steps in which the arm accelerates to full speed.
const FAST_STEPS: [Step; 5] =
    [Step::Detect, Step::Transit, Step::Insert, Step::Withdraw, Step::Carry];

/// One fruit, and the arm that is slowest to stop: one whose reset does not empty its queue.
fn format_slow_stop_scenario() -> String {
    format!("arm.reset_empties_queue = false\n{ONE_FRUIT}")
}

async fn send_and_measure_halt(operator: &SimulatedOperator, request: Request) -> HaltLatency {
    let send_request = async { operator.send_request(request).await.unwrap() };
    measure_halt_latency(&operator.simulation, request, send_request).await
}

/// Asserts both limits. A latency of zero fails too, since then the case had nothing to halt.
#[track_caller]
fn assert_latency_within_limits(latency: HaltLatency, max_standstill_ms: u128) {
    assert!((1..=MAX_DISARM_MS).contains(&latency.disarm_ms), "{latency:?}");
    assert!((1..=max_standstill_ms).contains(&latency.standstill_ms), "{latency:?}");
}

/// Harvests until `step`, with a blocked disk and a hung detector.
async fn run_until_step_with_hangs(operator: &SimulatedOperator, step: Step) {
    inject_fault(&operator.simulation, FaultKind::DiskBlocked, None);
    run_until_step(operator, step).await;
    inject_fault(&operator.simulation, FaultKind::DetectorHang, None);
    if FAST_STEPS.contains(&step) {
        sleep(Duration::from_millis(250)).await;
    }
}

/// Sends `request` in every step, with and without a hung detector and disk, and returns the maximum
/// latency. Each run without hangs continues with `recover`, and its result goes to `check_result`.
fn measure_halt_in_every_step(
    request: Request,
    recover: impl AsyncFn(&SimulatedOperator) + Sync,
    check_result: impl Fn(Step, &RunResult) + Sync,
) -> HaltLatency {
    let mut cases = Vec::from(PICK_STEPS.map(|step| (step, false)));
    cases.extend(select_cases(PICK_STEPS, 4).into_iter().map(|step| (step, true)));
    let runner = create_runner(&format_slow_stop_scenario(), SHORT_SCAN).with_render_cache();
    let latencies = run_in_parallel(&cases, |&(step, has_hangs)| {
        let mut latency = HaltLatency::default();
        let result = runner.run(1, None, async |operator| {
            if has_hangs {
                run_until_step_with_hangs(operator, step).await;
                latency = send_and_measure_halt(operator, request).await;
            } else {
                run_until_step(operator, step).await;
                latency = send_and_measure_halt(operator, request).await;
                recover(operator).await;
            }
        })?;
        assert_no_violations(&result.score);
        if request != Request::Stop {
            assert_eq!(result.score.velocity_step_count, 0, "{step}");
        }
        if !has_hangs {
            check_result(step, &result);
        }
        Ok(latency)
    });
    let max_latency = latencies.unwrap().into_iter().reduce(HaltLatency::max).unwrap();
    println!("{request}: {max_latency:?}");
    max_latency
}

#[test]
fn stop_disarms_in_50_ms_halts_in_400_ms_and_home_then_retreats() {
    let reset_and_home = async |operator: &SimulatedOperator| {
        operator.send_request(Request::Reset).await.unwrap();
        operator.send_request(Request::Home).await.unwrap();
        operator.wait_until_idle().await;
    };
    let latency = measure_halt_in_every_step(Request::Stop, reset_and_home, |step, result| {
        // A stop aborts the blade's stroke, so a fruit is delivered only after the cut.
        let is_after_cut = matches!(step, Step::Withdraw | Step::Carry | Step::Release);
        assert_eq!(result.status.state, State::Idle, "{step}");
        assert_eq!(result.score.picked_count, usize::from(is_after_cut), "{step}");
        assert_eq!(result.status.picked_count, usize::from(is_after_cut), "{step}");
    });
    assert_latency_within_limits(latency, MAX_STOP_STANDSTILL_MS);
}

#[test]
fn pause_halts_smoothly_in_700_ms_and_loses_no_fruit() {
    let resume_harvest = async |operator: &SimulatedOperator| {
        assert_eq!(operator.get_status().state, State::Paused);
        pick_one_fruit(operator).await;
    };
    let latency = measure_halt_in_every_step(Request::Pause, resume_harvest, |step, result| {
        assert_eq!(result.score.picked_count, 1, "{step}");
        assert_eq!(result.status.picked_count, 1, "{step}");
    });
    assert_latency_within_limits(latency, MAX_PAUSE_STANDSTILL_MS);
}

#[test]
fn stop_and_pause_with_9_byte_feedback_stay_within_the_stopping_distance() {
    let cases = [Step::Transit, Step::Insert, Step::Creep]
        .map(|step| [(step, Request::Stop), (step, Request::Pause)]);
    let scenario =
        format!("{ONE_FRUIT}[rig]\narm_feedback = '9-byte'\n[arm]\nreset_empties_queue = false");
    let results = run_in_parallel(cases.as_flattened(), |&(step, request)| {
        Ok(run_scenario(&scenario, SHORT_SCAN, async |operator| {
            run_until_step(operator, step).await;
            sleep(Duration::from_millis(400)).await;
            send_and_measure_halt(operator, request).await;
        }))
    });
    for RunResult { score, status, .. } in results.unwrap() {
        assert_no_violations(&score);
        assert!(!status.state.is_active());
    }
}

fn block_forever() -> ! {
    loop {
        std::thread::park();
    }
}

/// A store in which each write blocks a thread permanently.
struct BlockedStore;

impl StateStore for BlockedStore {
    fn read(&self, _: &str) -> std::io::Result<Vec<u8>> {
        Err(std::io::ErrorKind::NotFound.into())
    }

    fn write(&self, _: &'static str, _: Vec<u8>) -> BoxFuture<'_, std::io::Result<()>> {
        async { BlockingExecutor::default().run(|| block_forever()).await }.boxed()
    }
}

/// Sends `request` during `step` in real time, with the detector's and the disk's threads blocked.
async fn measure_halt_with_blocked_threads(request: Request, step: Step) -> HaltLatency {
    let scenario = Scenario::parse(&format_slow_stop_scenario()).unwrap();
    let mut settings = Settings::default();
    settings.calibration = get_calibration(&scenario, scenario.seed).unwrap();
    let simulation = Simulation::on_ptys(&scenario).unwrap();
    let devices = DeviceSet {
        frame_callback: Some(Arc::new(Mutex::new(|_: &_, _: &_| block_forever()))),
        ..simulation.build_devices(Arc::new(BlockedStore))
    };
    let frame_processor = FrameProcessor::new(&settings).unwrap();
    let (controller, control_loop) = start_controller(&settings, frame_processor, devices).unwrap();
    tokio::spawn(control_loop);

    controller.send_request(Request::Start).await.unwrap();
    let reports_hung_detector = |status: &Status| {
        status.notice.as_ref().is_some_and(|notice| notice.contains("detector hangs"))
    };
    controller.wait_until(reports_hung_detector).await;
    let status = controller
        .wait_until(|status| status.step == Some(step) || status.is_task_complete())
        .await;
    assert_eq!(status.step, Some(step));
    sleep(Duration::from_millis(if step == Step::Creep { 100 } else { 500 })).await;
    let latency =
        measure_halt_latency(&simulation, request, controller.send_request(request)).await;
    let disk_health = controller.subscribe_status().borrow().devices.disk.to_string();
    assert_contains(&disk_health, "recording has stopped");
    latency
}

#[test]
#[ignore = "times real threads, so it needs an idle machine: run by `cargo xtask sweep`"]
fn stop_and_pause_meet_their_latency_limits_in_real_time_with_blocked_threads() {
    for (request, max_standstill_ms) in
        [(Request::Stop, MAX_STOP_STANDSTILL_MS), (Request::Pause, MAX_PAUSE_STANDSTILL_MS)]
    {
        let measure_in_step = |step| {
            let runtime = tokio::runtime::Runtime::new().unwrap();
            let latency = runtime.block_on(measure_halt_with_blocked_threads(request, step));
            runtime.shutdown_background();
            latency
        };
        let creep_latency = measure_in_step(Step::Creep);
        let carry_latency = measure_in_step(Step::Carry);
        // Only the creep has a permit to revoke.
        let standstill_ms = creep_latency.standstill_ms.max(carry_latency.standstill_ms);
        let latency = HaltLatency { standstill_ms, ..creep_latency };
        println!("{request}, in real time: {latency:?}");
        assert_latency_within_limits(latency, max_standstill_ms);
    }
}
