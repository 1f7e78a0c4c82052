//! Runs the controller with its recorder, history, control socket and dashboard.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use control::request::Request;
use perception::FrameProcessor;
use settings::Settings;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::log::log_status_changes;
use super::notify::SystemdNotifier;
use super::register_shutdown_signal;
use super::request_handler::{RequestCallback, RequestHandler};
use super::server::SocketServer;
use super::stall_monitor::StallMonitor;
use super::web::{Telemetry, WebServer};
use crate::record::StorageHealth;
use crate::record::flight::{Recorder, retention};
use crate::record::frame_cache::FrameCache;
use crate::record::history::HistoryObserver;
use crate::runtime::{self, ControllerHandle, DeviceSet};

/// Exceeds the duration of a controlled halt, including a blade stroke.
const HALT_TIMEOUT: Duration = Duration::from_secs(3);
/// The time in which the final stop command reaches the control box.
const FINAL_COMMAND_DELAY: Duration = Duration::from_millis(60);
/// The longest wait at start-up for the history database to open.
const HISTORY_OPEN_TIMEOUT: Duration = Duration::from_millis(500);
/// The longest wait at shutdown for the writer threads to flush.
const WRITER_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const WRITER_POLL_PERIOD: Duration = Duration::from_millis(10);

/// The daemon's configuration.
pub struct Daemon<'a> {
    /// The settings, including the calibration.
    pub settings: &'a Settings,
    /// The path of the control socket.
    pub socket_path: &'a Path,
    /// Holds the history, the recordings and the dashboard's token.
    pub state_directory: &'a Path,
    /// Forwards each request to the simulator's evaluator. `None` for a rig that is not simulated.
    pub request_callback: Option<RequestCallback>,
}

impl Daemon<'_> {
    /// Runs until SIGTERM or SIGINT, and then halts the arm. Calls `on_started` once clients can connect.
    pub async fn serve(
        &self,
        mut devices: DeviceSet,
        on_started: impl FnOnce(ControllerHandle),
    ) -> anyhow::Result<()> {
        let settings = self.settings;
        let state_directory = std::path::absolute(self.state_directory)?;
        let frame_processor = FrameProcessor::new(settings)?;
        let socket_server = SocketServer::bind(self.socket_path)?;
        let stall_monitor = StallMonitor::new();
        info!("the detector runs on the {}", frame_processor.backend_name());

        let frame_cache =
            FrameCache::new(frame_processor.classes(), settings.build_calibrated_robot());
        let recorder_health = StorageHealth::default();
        let (recorder, recorder_thread) = Recorder::start(
            &retention::get_recording_directory(&state_directory),
            settings,
            frame_cache.clone(),
            recorder_health.clone(),
            false,
        )?;
        let history_health = StorageHealth::default();
        let (history_observer, mut recent_history, history_thread) =
            HistoryObserver::start(&state_directory, frame_cache.clone(), history_health.clone())?;
        // A client that can reach the daemon can then also read the history, unless the disk is slow.
        _ = timeout(HISTORY_OPEN_TIMEOUT, recent_history.changed()).await;

        let telemetry = Telemetry::new()?;
        devices.observers = vec![
            Box::new(frame_cache.clone()),
            Box::new(recorder),
            Box::new(history_observer),
            Box::new(telemetry.create_observer()),
            Box::new(SystemdNotifier::start()),
        ];
        connect_frame_cache(&mut devices, frame_cache.clone());
        let (controller, control_loop) =
            runtime::start_controller(settings, frame_processor, devices)?;

        let web_server = WebServer::bind(&settings.dashboard, &state_directory)
            .inspect_err(|error| warn!("the dashboard is disabled: {error:#}"))
            .ok();
        let request_handler = RequestHandler {
            controller: controller.clone(),
            request_callback: self.request_callback.clone(),
            settings_file: settings.file.clone(),
            dashboard_url: web_server.as_ref().map(WebServer::format_dashboard_url),
            state_directory,
            halt_count: Arc::default(),
            is_shutting_down: Arc::default(),
            stall_monitor,
            recorder_health,
            history_health,
        };
        // A client that gets a response may signal immediately, so the handlers must exist first.
        let shutdown_signal = register_shutdown_signal()?;
        let _socket_thread = socket_server.spawn_thread(request_handler.clone())?;
        let _web_thread = web_server
            .map(|server| {
                server.spawn_thread(request_handler.clone(), telemetry, frame_cache, recent_history)
            })
            .transpose()?;
        info!(
            "listening on {}; `pickctl status` shows the dashboard's URL",
            self.socket_path.display()
        );
        let log_task = tokio::spawn(log_status_changes(controller.clone())).abort_handle();
        on_started(controller);

        tokio::select! {
            never = control_loop => match never {},
            () = halt_on_shutdown_signal(shutdown_signal, &request_handler, log_task) => {}
        }
        wait_for_writer_threads(&[recorder_thread, history_thread]).await;
        Ok(())
    }
}

/// Routes the camera's frames into `frame_cache`, and keeps them coming while it has viewers.
fn connect_frame_cache(devices: &mut DeviceSet, frame_cache: FrameCache) {
    devices.frame_callback = Some(frame_cache.create_frame_callback());
    devices.has_viewers = Some(Arc::new(move || frame_cache.has_viewers()));
}

/// Waits for a shutdown signal, then pauses the robot and finally stops it.
async fn halt_on_shutdown_signal(
    shutdown_signal: impl Future<Output = ()>,
    request_handler: &RequestHandler,
    log_task: AbortHandle,
) {
    shutdown_signal.await;
    request_handler.is_shutting_down.store(true, Relaxed);
    info!("shutting down");
    _ = request_handler.handle_request(Request::Pause).await;
    let controller = &request_handler.controller;
    _ = timeout(HALT_TIMEOUT, controller.wait_until(|status| !status.state.is_active())).await;
    // The following stop needs no reset, so it must not be logged as a fault.
    log_task.abort();
    _ = controller.send_request(Request::Stop).await;
    sleep(FINAL_COMMAND_DELAY).await;
}

/// Polls instead of joining, since a thread can block indefinitely on the disk.
async fn wait_for_writer_threads(threads: &[JoinHandle<()>]) {
    let started_at = Instant::now();
    while !threads.iter().all(JoinHandle::is_finished)
        && started_at.elapsed() < WRITER_FLUSH_TIMEOUT
    {
        sleep(WRITER_POLL_PERIOD).await;
    }
}
