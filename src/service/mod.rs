//! The daemon's external interfaces: the control socket, the dashboard, the log and systemd.

pub mod args;
pub mod client;
mod connections;
pub mod daemon;
pub mod device_health;
pub mod log;
mod notify;
mod paths;
mod protocol;
mod request_handler;
pub(crate) mod server;
mod session;
mod stall_monitor;
mod web;

use tokio::signal::unix::{SignalKind, signal};

pub use self::paths::{default_socket_path, default_state_directory, find_system_settings};
pub use self::protocol::{RpcRequest, RpcResponse};
pub use self::request_handler::RequestCallback;

/// Installs the handlers of SIGTERM and SIGINT at once, and returns a future that waits for either.
pub fn register_shutdown_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut sigterm = signal(SignalKind::terminate())?;
    let mut sigint = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = sigterm.recv() => {}
            _ = sigint.recv() => {}
        }
    })
}
