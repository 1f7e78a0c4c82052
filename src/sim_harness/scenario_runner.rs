//! Runs the whole controller against the simulator, deterministically, under tokio's paused clock.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use control::status::Status;
use detector::Detection;
use geometry::Frame;
use perception::FrameProcessor;
use settings::{DetectorDevice, Settings};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::calibration::get_calibration;
pub use super::operator::{EndReason, SimulatedOperator};
pub use super::parallel::run_in_parallel;
use super::render_cache::RenderCache;
use super::simulation::{FaultSpec, Scenario, Score, Simulation, apply_scenario_settings};
use crate::drivers::FrameCallback;
use crate::drivers::state_store::InMemoryStore;
use crate::record::StorageHealth;
use crate::record::flight::Recorder;
use crate::record::frame_cache::FrameCache;
use crate::record::history::HistoryObserver;
use crate::runtime::{ControllerHandle, LoopObserver, start_controller};

/// The simulation continues this long after the script, so that the evaluator sees any late motion.
const POST_RUN_DURATION: Duration = Duration::from_millis(300);

/// A scenario with its settings, which can be run with any seed.
#[derive(Clone)]
pub struct ScenarioRunner {
    scenario: Scenario,
    settings: Settings,
    class_names: Vec<String>,
    recording_directory: Option<PathBuf>,
    render_cache: Arc<RenderCache>,
}

/// The result of one run.
#[derive(Clone, Debug)]
pub struct RunResult {
    /// The evaluator's score.
    pub score: Score,
    /// Why the run ended.
    pub end_reason: EndReason,
    /// The controller's last status.
    pub status: Status,
    /// Each distinct error message in the statuses, followed by each refusal of `start`.
    pub messages: Vec<String>,
    /// Each distinct fault code in the statuses.
    pub fault_codes: Vec<String>,
    /// The number of times that the operator had to reset and start again.
    pub intervention_count: usize,
    /// The number of pick attempts, summed over all controller instances.
    pub attempt_count: usize,
    /// The number of frames that the detector processed.
    pub frame_count: usize,
    /// The simulated duration.
    pub duration: Duration,
}

impl ScenarioRunner {
    /// Adapts `settings` to `scenario`. Fails if the detector's model cannot be loaded.
    pub fn new(scenario: Scenario, mut settings: Settings) -> anyhow::Result<Self> {
        apply_scenario_settings(&mut settings, &scenario);
        // A GPU rounds differently, so the result would no longer depend on the seed alone.
        settings.detector.device = DetectorDevice::Cpu;
        Ok(Self {
            class_names: FrameProcessor::new(&settings)?.classes().to_vec(),
            scenario,
            settings,
            recording_directory: None,
            render_cache: Arc::new(RenderCache::disabled()),
        })
    }

    /// The detector's class names, indexed by [`Detection::class`].
    pub fn class_names(&self) -> &[String] {
        &self.class_names
    }

    /// Records each run in the subdirectory `seedN` of `recording_directory`.
    pub fn with_recording_directory(self, recording_directory: Option<PathBuf>) -> Self {
        Self { recording_directory, ..self }
    }

    /// Returns a copy with a new render cache, which its clones share. Runs of one seed then render the
    /// images before their first fault only once. The cache changes no result.
    pub fn with_render_cache(&self) -> Self {
        Self { render_cache: Arc::new(RenderCache::new()), ..self.clone() }
    }

    /// Returns a copy whose scenario also injects `faults`.
    pub fn with_faults(&self, faults: impl IntoIterator<Item = FaultSpec>) -> Self {
        let mut runner = self.clone();
        runner.scenario.faults.extend(faults);
        runner
    }

    /// Simulates the orchard of `seed` on this thread, until `script` returns.
    pub fn run(
        &self,
        seed: u64,
        frame_callback: Option<FrameCallback>,
        script: impl AsyncFnOnce(&SimulatedOperator),
    ) -> anyhow::Result<RunResult> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()?;
        let mut settings = self.settings.clone();
        settings.calibration = get_calibration(&self.scenario, seed)?;
        let recording = self.recording_directory.as_ref().map(|directory| RunRecording {
            directory: directory.join(format!("seed{seed}")),
            frame_cache: FrameCache::new(&self.class_names, settings.build_calibrated_robot()),
            health: StorageHealth::default(),
            writer_threads: RefCell::default(),
        });
        let result = runtime.block_on(async {
            let frame_processor = FrameProcessor::new(&settings)?;
            let mut simulation = Simulation::in_memory(&self.scenario, seed)?;
            simulation.render_cache = self.render_cache.clone();
            simulation.set_controller_model(&settings);
            ScenarioRun::new(
                settings,
                frame_processor,
                simulation,
                recording.as_ref(),
                frame_callback,
            )
            .execute_script(script)
            .await
        });
        if let Some(recording) = recording {
            recording.finish()?;
        }
        result
    }

    /// Runs a harvest for each of `seeds` in parallel, and calls `on_result` after each.
    pub fn run_harvests(
        &self,
        seeds: &[u64],
        create_frame_callback: impl Fn(u64) -> Option<FrameCallback> + Sync,
        on_result: impl Fn(&RunResult) + Sync,
    ) -> anyhow::Result<Vec<RunResult>> {
        run_in_parallel(seeds, |&seed| {
            self.run(seed, create_frame_callback(seed), SimulatedOperator::run_harvest)
                .inspect(&on_result)
        })
    }
}

/// The flight recorder and the history of one run.
struct RunRecording {
    directory: PathBuf,
    frame_cache: FrameCache,
    health: StorageHealth,
    writer_threads: RefCell<Vec<JoinHandle<()>>>,
}

impl RunRecording {
    /// Starts the writer threads for a new controller instance. The previous one must have been dropped.
    fn start_observers(&self, settings: &Settings) -> anyhow::Result<Vec<Box<dyn LoopObserver>>> {
        let Self { directory, frame_cache, health, writer_threads } = self;
        files::create_directory(directory)?;
        self.join_writer_threads();
        let blocks_when_full = true;
        let (recorder, recorder_thread) = Recorder::start(
            directory,
            settings,
            frame_cache.clone(),
            health.clone(),
            blocks_when_full,
        )?;
        let (history, _, history_thread) =
            HistoryObserver::start(directory, frame_cache.clone(), health.clone())?;
        writer_threads.borrow_mut().extend([recorder_thread, history_thread]);
        Ok(vec![Box::new(frame_cache.clone()), Box::new(recorder), Box::new(history)])
    }

    fn join_writer_threads(&self) {
        for thread in self.writer_threads.take() {
            _ = thread.join();
        }
    }

    /// Waits for the files to be complete, and fails if a writer has reported an error.
    fn finish(self) -> anyhow::Result<()> {
        self.join_writer_threads();
        self.health.get_problem().map_or(Ok(()), |problem| Err(anyhow::Error::msg(problem)))
    }
}

/// The state of one run, which outlives the controller instances that the scenario kills.
struct ScenarioRun<'a> {
    settings: Settings,
    frame_processor: FrameProcessor,
    simulation: Simulation,
    recording: Option<&'a RunRecording>,
    state_store: Arc<InMemoryStore>,
    frame_callback: FrameCallback,
    frame_count: Arc<AtomicUsize>,
    error_messages: RefCell<Vec<String>>,
    fault_codes: RefCell<Vec<String>>,
    /// The number of attempts by controller instances that have been killed.
    previous_attempt_count: Cell<usize>,
}

impl<'a> ScenarioRun<'a> {
    fn new(
        settings: Settings,
        frame_processor: FrameProcessor,
        simulation: Simulation,
        recording: Option<&'a RunRecording>,
        user_callback: Option<FrameCallback>,
    ) -> Self {
        let frame_count = Arc::new(AtomicUsize::new(0));
        let frame_counter = frame_count.clone();
        let frame_cache = recording.map(|recording| recording.frame_cache.clone());
        let frame_callback = move |frame: &Arc<Frame>, detections: &[Detection]| {
            frame_counter.fetch_add(1, Ordering::Relaxed);
            if let Some(frame_cache) = &frame_cache {
                frame_cache.push_frame(frame, detections);
            }
            if let Some(callback) = &user_callback
                && let Ok(mut callback) = callback.lock()
            {
                callback(frame, detections);
            }
        };
        Self {
            settings,
            frame_processor,
            simulation,
            recording,
            state_store: Arc::default(),
            frame_callback: Arc::new(Mutex::new(frame_callback)),
            frame_count,
            error_messages: RefCell::default(),
            fault_codes: RefCell::default(),
            previous_attempt_count: Cell::new(0),
        }
    }

    async fn execute_script(
        &self,
        script: impl AsyncFnOnce(&SimulatedOperator),
    ) -> anyhow::Result<RunResult> {
        let started_at = Instant::now();
        let (mut handle, mut control_loop) = self.start_controller()?;
        let (handle_sender, handle_receiver) = watch::channel(handle.clone());
        // Drops the controller when the scenario kills it, and starts a new one when that fault ends.
        let supervisor = async {
            loop {
                tokio::select! {
                    biased;
                    () = self.simulation.wait_for_kill_state(true) => {}
                    () = self.forward_status(&handle) => {}
                    never = control_loop => match never {},
                }
                self.simulation.wait_for_kill_state(false).await;
                let attempt_count = handle.subscribe_status().borrow().attempt_count;
                self.previous_attempt_count.update(|count| count + attempt_count);
                (handle, control_loop) = self.start_controller()?;
                handle_sender.send_replace(handle.clone());
            }
        };
        let operator = SimulatedOperator::new(handle_receiver, self.simulation.clone());
        let run_script = async {
            script(&operator).await;
            sleep(POST_RUN_DURATION).await;
        };
        tokio::select! {
            biased;
            restart_error = supervisor => return restart_error,
            () = run_script => {}
        }
        let status = operator.get_status();
        let score = self.simulation.rig().lock().compute_score();
        Ok(RunResult {
            score,
            end_reason: operator.end_reason.get(),
            messages: [self.error_messages.take(), operator.refusal_messages.take()].concat(),
            fault_codes: self.fault_codes.take(),
            intervention_count: operator.intervention_count.get(),
            attempt_count: self.previous_attempt_count.get() + status.attempt_count,
            status,
            frame_count: self.frame_count.load(Ordering::Relaxed),
            duration: started_at.elapsed(),
        })
    }

    fn start_controller(
        &self,
    ) -> anyhow::Result<(ControllerHandle, impl Future<Output = Infallible> + use<>)> {
        let mut devices = self.simulation.build_devices(self.state_store.clone());
        devices.frame_callback = Some(self.frame_callback.clone());
        if let Some(recording) = self.recording {
            devices.observers = recording.start_observers(&self.settings)?;
        }
        start_controller(&self.settings, self.frame_processor.clone(), devices)
    }

    /// Reports each status of `controller` to the evaluator, and collects its errors.
    async fn forward_status(&self, controller: &ControllerHandle) {
        let mut status_receiver = controller.subscribe_status();
        while status_receiver.changed().await.is_ok() {
            let status = status_receiver.borrow();
            self.simulation.notify_status(&status);
            extend_distinct(&mut self.error_messages.borrow_mut(), status.list_error_messages());
            extend_distinct(&mut self.fault_codes.borrow_mut(), status.fault_code.as_deref());
        }
    }
}

/// Appends those of `items` that `list` does not contain yet.
fn extend_distinct<'a>(list: &mut Vec<String>, items: impl IntoIterator<Item = &'a str>) {
    for item in items {
        if !list.iter().any(|existing| existing == item) {
            list.push(item.into());
        }
    }
}
