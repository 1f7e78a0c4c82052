//! The interface through which other tasks reach a running controller.

use control::request::Request;
use control::status::Status;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

/// The error message for a request that the control loop read after its deadline.
pub(crate) const DEADLINE_MISSED: &str = "the control loop does not answer";

/// A request in the control loop's queue.
pub(super) struct QueuedRequest {
    pub request: Request,
    pub deadline: Option<Instant>,
    pub result_sender: oneshot::Sender<Result<(), String>>,
}

/// Sends requests to a running controller, and receives its status.
#[derive(Clone)]
pub struct ControllerHandle {
    pub(super) request_sender: mpsc::UnboundedSender<QueuedRequest>,
    pub(super) status_receiver: watch::Receiver<Status>,
}

impl ControllerHandle {
    /// Returns when the controller has accepted or refused `request`, and has published the resulting
    /// status. Dropping the future cancels any request except a stop or a pause.
    pub async fn send_request(&self, request: Request) -> Result<(), String> {
        self.send_request_with_deadline(request, None).await
    }

    /// Like [`Self::send_request`], but the control loop refuses `request` after `deadline`.
    pub(crate) async fn send_request_with_deadline(
        &self,
        request: Request,
        deadline: Option<Instant>,
    ) -> Result<(), String> {
        let (result_sender, result_receiver) = oneshot::channel();
        _ = self.request_sender.send(QueuedRequest { request, deadline, result_sender });
        result_receiver.await.unwrap_or_else(|_| Err("the controller has shut down".into()))
    }

    /// Returns a receiver of the current status and of each change.
    pub fn subscribe_status(&self) -> watch::Receiver<Status> {
        self.status_receiver.clone()
    }

    /// Returns the first status that satisfies `predicate`, or the last one if the controller shuts down.
    pub async fn wait_until(&self, predicate: impl FnMut(&Status) -> bool) -> Status {
        let mut receiver = self.subscribe_status();
        let result = receiver.wait_for(predicate).await.map(|status| status.clone());
        result.unwrap_or_else(|_| self.status_receiver.borrow().clone())
    }
}
