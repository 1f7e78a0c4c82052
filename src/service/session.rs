//! One connection to the control socket: a request and its responses.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use control::request::Request;
use control::status::{Status, Step};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::connections::{ConnectionHandle, scale_connection_limit};
use super::protocol::{MAX_REQUEST_BYTES, RpcRequest, RpcResponse};
use super::request_handler::RequestHandler;

/// The timeout for reading the request and for writing each response.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
/// Connections that wait for or watch the status.
const MAX_WATCHERS: usize = 128;
/// Connections that wait for a motion which they requested.
const MAX_MOTION_OWNERS: usize = 16;
/// The period at which a half-closed connection is checked for a full close.
const HANGUP_POLL_PERIOD: Duration = Duration::from_millis(10);

/// A limit on long-lived connections, which are refused when it is reached and never evicted.
#[derive(Clone)]
struct ClientLimit {
    permits: Arc<Semaphore>,
    max_count: usize,
    client_kind: &'static str,
}

impl ClientLimit {
    fn new(nominal_count: usize, client_kind: &'static str) -> Self {
        let max_count = scale_connection_limit(nominal_count);
        Self { permits: Arc::new(Semaphore::new(max_count)), max_count, client_kind }
    }

    fn try_acquire(&self) -> Result<OwnedSemaphorePermit, String> {
        self.permits.clone().try_acquire_owned().map_err(|_| {
            format!(
                "the limit of {} clients that {} is reached; close one of them",
                self.max_count, self.client_kind
            )
        })
    }
}

/// The state that all connections to the control socket share.
#[derive(Clone)]
pub(super) struct SessionHandler {
    request_handler: RequestHandler,
    watchers: ClientLimit,
    motion_owners: ClientLimit,
}

impl SessionHandler {
    pub fn new(request_handler: RequestHandler) -> Self {
        Self {
            request_handler,
            watchers: ClientLimit::new(MAX_WATCHERS, "watch the status"),
            motion_owners: ClientLimit::new(MAX_MOTION_OWNERS, "wait for a motion"),
        }
    }

    pub async fn handle_connection(
        self,
        mut stream: UnixStream,
        connection: ConnectionHandle,
    ) -> io::Result<()> {
        let mut line = String::new();
        let mut reader = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES as u64));
        timeout(CLIENT_TIMEOUT, reader.read_line(&mut line)).await??;
        let rpc: RpcRequest = match serde_json::from_str(&line) {
            Ok(rpc) => rpc,
            Err(error) => {
                return send_refusal(&mut stream, format!("invalid request: {error}")).await;
            }
        };
        let permit = match self.select_limit(rpc).map(ClientLimit::try_acquire).transpose() {
            Ok(permit) => permit,
            Err(reason) => return send_refusal(&mut stream, reason).await,
        };
        if permit.is_some() {
            connection.leave_pool();
        }
        // The write fails if the client has already disconnected. Only a halt is then executed.
        let is_connected = send_response(&mut stream, RpcResponse::Received).await.is_ok();
        if let Some(request) = rpc.request
            && (is_connected || request.is_halt_request())
            && let Err(reason) = self.request_handler.handle_request(request).await
        {
            return send_refusal(&mut stream, reason).await;
        }
        let completion = self.wait_for_completion(&mut stream, rpc).await;
        if completion.is_err() && owns_motion(rpc) {
            tracing::warn!("the client that requested the motion has disconnected; pausing");
            _ = self.request_handler.handle_request(Request::Pause).await;
        }
        self.send_statuses(&mut stream, rpc, completion?).await
    }

    /// No limit applies to a halt, or to a request that completes at once.
    fn select_limit(&self, rpc: RpcRequest) -> Option<&ClientLimit> {
        if rpc.request.is_some_and(Request::is_halt_request) {
            None
        } else if rpc.watch {
            Some(&self.watchers)
        } else if owns_motion(rpc) {
            Some(&self.motion_owners)
        } else {
            rpc.wait.then_some(&self.watchers)
        }
    }

    /// Returns the first status to send, or an error if the client disconnects before that.
    async fn wait_for_completion(
        &self,
        stream: &mut UnixStream,
        rpc: RpcRequest,
    ) -> io::Result<Status> {
        send_response(stream, RpcResponse::Accepted).await?;
        // The response to a request includes the outcome of connecting to the devices.
        let is_complete = |status: &Status| {
            let is_connecting = rpc.request.is_some() && status.step == Some(Step::Connect);
            !is_connecting && (!rpc.wait || status.is_task_complete())
        };
        tokio::select! {
            biased;
            status = self.request_handler.controller.wait_until(is_complete) => Ok(status),
            error = wait_for_hangup(stream) => Err(error),
        }
    }

    async fn send_statuses(
        &self,
        stream: &mut UnixStream,
        rpc: RpcRequest,
        mut status: Status,
    ) -> io::Result<()> {
        loop {
            let full_status = self.request_handler.add_daemon_fields(status.clone());
            send_response(stream, RpcResponse::Status(Box::new(full_status))).await?;
            if !rpc.watch {
                return Ok(());
            }
            let mut receiver = self.request_handler.controller.subscribe_status();
            let should_send =
                |next: &Status| *next != status && (!rpc.wait || next.is_task_complete());
            status = tokio::select! {
                next = async { receiver.wait_for(should_send).await.map(|next| next.clone()) } => {
                    next.map_err(io::Error::other)?
                }
                error = wait_for_hangup(stream) => return Err(error),
            };
        }
    }
}

/// Whether `rpc` starts a motion and waits for it. Such a motion ends with the connection.
fn owns_motion(rpc: RpcRequest) -> bool {
    rpc.wait && matches!(rpc.request, Some(Request::Start | Request::Home | Request::Jog(_)))
}

/// Returns once the client has closed the connection. A client that has only shut down its sending
/// side, as `socat` does at the end of its input, is still connected.
async fn wait_for_hangup(stream: &mut UnixStream) -> io::Error {
    if let Err(error) = tokio::io::copy(stream, &mut tokio::io::sink()).await {
        return error;
    }
    while stream.ready(Interest::WRITABLE).await.is_ok_and(|ready| !ready.is_write_closed()) {
        sleep(HANGUP_POLL_PERIOD).await;
    }
    io::ErrorKind::BrokenPipe.into()
}

async fn send_refusal(stream: &mut UnixStream, reason: String) -> io::Result<()> {
    send_response(stream, RpcResponse::Refused(reason)).await
}

async fn send_response(stream: &mut UnixStream, response: RpcResponse) -> io::Result<()> {
    let line = serde_json::to_string(&response)? + "\n";
    timeout(CLIENT_TIMEOUT, stream.write_all(line.as_bytes())).await?
}
