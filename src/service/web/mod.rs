//! The HTTP server for the dashboard and `/metrics`. It has its own thread, so that no client can
//! delay the control loop.

mod admission;
mod auth;
mod metrics;
mod routes;
mod telemetry;

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use settings::DashboardConfig;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::time::timeout;

use self::auth::AccessControl;
use self::routes::AppState;
pub(super) use self::telemetry::Telemetry;
use super::connections::{
    ConnectionHandle, ConnectionPool, LISTEN_BACKLOG, ServerThread, accept_connections,
};
use super::request_handler::RequestHandler;
use super::stall_monitor::StallMonitor;
use crate::record::frame_cache::FrameCache;
use crate::record::history::RecentHistory;

/// Connections that have not presented the token.
const MAX_ANONYMOUS_CONNECTIONS: usize = 512;
/// A connection is closed if no complete request header arrives within this time.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CONNECTION_LIFETIME: Duration = Duration::from_secs(120);
const MAX_CONNECTION_BUFFER_BYTES: usize = 64 << 10;
/// Makes the kernel choose a free port.
const EPHEMERAL_PORT: u16 = 0;

/// A bound TCP listener with its access rules.
pub(super) struct WebServer {
    listener: TcpListener,
    access_control: AccessControl,
}

impl WebServer {
    /// Binds `config.listen`, or an ephemeral port if that address is in use.
    pub fn bind(config: &DashboardConfig, state_directory: &Path) -> anyhow::Result<Self> {
        let address = config.listen;
        let bind_result = match bind_listener(address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                tracing::warn!("dashboard.listen {address} is in use; choosing another port");
                bind_listener(SocketAddr::new(address.ip(), EPHEMERAL_PORT))
            }
            result => result,
        };
        let listener = bind_result.with_context(|| format!("dashboard.listen {address}"))?;
        let access_control =
            AccessControl::new(listener.local_addr()?, &config.hosts, state_directory);
        Ok(Self { listener, access_control })
    }

    /// The dashboard's URL. The token is in the fragment, which a browser never transmits.
    pub fn format_dashboard_url(&self) -> String {
        let AccessControl { address, allowed_hosts, token } = &self.access_control;
        let authority = match allowed_hosts.first() {
            Some(host) => format!("{host}:{}", address.port()),
            None if address.ip().is_unspecified() => {
                SocketAddr::from((Ipv4Addr::LOCALHOST, address.port())).to_string()
            }
            None => address.to_string(),
        };
        format!("http://{authority}/#{token}")
    }

    /// Serves clients on a new thread, until the result is dropped.
    pub fn spawn_thread(
        self,
        request_handler: RequestHandler,
        telemetry: Telemetry,
        frame_cache: FrameCache,
        recent_history: watch::Receiver<RecentHistory>,
    ) -> io::Result<ServerThread> {
        ServerThread::spawn("dashboard", || {
            let listener = tokio::net::TcpListener::from_std(self.listener)?;
            let stall_monitor = StallMonitor::new();
            tokio::spawn(stall_monitor.clone().run_ticks());
            let request_handler = RequestHandler { stall_monitor, ..request_handler };
            let state = AppState { request_handler, telemetry, frame_cache, recent_history };
            let router = routes::build_router(self.access_control, state);
            Ok(accept_connections(
                move |context| listener.poll_accept(context),
                ConnectionPool::new(MAX_ANONYMOUS_CONNECTIONS),
                move |stream, handle| serve_connection(stream, handle, router.clone()),
            ))
        })
    }
}

/// Listens with [`LISTEN_BACKLOG`]. The standard library's backlog of 128 would overflow in a burst,
/// and a stop would wait 1 s for its SYN to be retransmitted.
fn bind_listener(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(LISTEN_BACKLOG)?.into_std()
}

async fn serve_connection(stream: TcpStream, handle: ConnectionHandle, router: axum::Router) {
    _ = stream.set_nodelay(true);
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_CONNECTION_BUFFER_BYTES);
    // A stop must be executed even if its sender closes the connection before the response.
    builder.half_close(true);
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(handle.clone());
        router.call(request)
    });
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    // A request that is in flight at the end of the connection's lifetime still gets its response.
    if timeout(MAX_CONNECTION_LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        _ = timeout(IDLE_TIMEOUT, connection).await;
    }
}
