//! Forwards the requests of socket and HTTP clients to the controller.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use control::request::Request;
use control::status::{DeviceHealth, Status};
use tokio::time::{Instant, timeout_at};

use super::stall_monitor::StallMonitor;
use crate::record::StorageHealth;
use crate::runtime::{ControllerHandle, DEADLINE_MISSED};

/// The control loop must dequeue a request other than a halt within this time.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
/// Additional time for the result of a request that was dequeued just before its deadline.
const RESPONSE_MARGIN: Duration = Duration::from_millis(100);

/// Is called with each request immediately before the controller receives it.
pub type RequestCallback = Arc<dyn Fn(Request) + Send + Sync>;

/// A handle to the controller, with the daemon's own state. Clones share the counters and flags.
#[derive(Clone)]
pub(super) struct RequestHandler {
    pub controller: ControllerHandle,
    /// Is `Some` exactly if the rig is simulated.
    pub request_callback: Option<RequestCallback>,
    pub settings_file: Option<PathBuf>,
    pub dashboard_url: Option<String>,
    pub state_directory: PathBuf,
    /// The number of stop and pause requests so far.
    pub halt_count: Arc<AtomicU32>,
    /// Once set, only halts are accepted.
    pub is_shutting_down: Arc<AtomicBool>,
    /// Monitors the server thread that uses this clone.
    pub stall_monitor: StallMonitor,
    pub recorder_health: StorageHealth,
    pub history_health: StorageHealth,
}

impl RequestHandler {
    /// Returns once the controller has accepted or refused `request`.
    ///
    /// A stop or a pause has no deadline. Any other request expires after [`REQUEST_TIMEOUT`], so
    /// that no motion starts when the operator no longer expects it.
    pub async fn handle_request(&self, request: Request) -> Result<(), String> {
        tracing::info!("request: {request}");
        if request.is_halt_request() {
            self.invoke_callback(request);
            self.halt_count.fetch_add(1, Relaxed);
            return self.controller.send_request(request).await;
        }
        // The deadline is set first, so that it covers a stall that begins after the check.
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        self.check_availability().inspect_err(|reason| tracing::warn!("{request}: {reason}"))?;
        self.invoke_callback(request);
        let response = self.controller.send_request_with_deadline(request, Some(deadline));
        let result = timeout_at(deadline + RESPONSE_MARGIN, response).await;
        result.unwrap_or_else(|_| Err(DEADLINE_MISSED.into()))
    }

    fn invoke_callback(&self, request: Request) {
        if let Some(callback) = &self.request_callback {
            callback(request);
        }
    }

    fn check_availability(&self) -> Result<(), String> {
        if self.is_shutting_down.load(Relaxed) {
            return Err("pickd is shutting down".into());
        }
        match self.stall_monitor.find_recent_stall() {
            Some(stall_duration) => Err(format!(
                "pickd was unresponsive for {:.1} s, so the request may have arrived too late; \
                 check the robot, and send it again",
                stall_duration.as_secs_f64()
            )),
            None => Ok(()),
        }
    }

    /// Fills in the fields of `status` that the controller does not know.
    pub fn add_daemon_fields(&self, status: Status) -> Status {
        Status {
            dashboard: self.dashboard_url.clone(),
            state_directory: Some(self.state_directory.clone()),
            records: Some(self.get_records_health()),
            settings_file: self.settings_file.clone(),
            simulated: self.request_callback.is_some(),
            ..status
        }
    }

    fn get_records_health(&self) -> DeviceHealth {
        let problems: Vec<String> = [&self.recorder_health, &self.history_health]
            .into_iter()
            .filter_map(StorageHealth::get_problem)
            .collect();
        if problems.is_empty() {
            DeviceHealth::Ok
        } else {
            DeviceHealth::Failed(problems.join(". "))
        }
    }
}
