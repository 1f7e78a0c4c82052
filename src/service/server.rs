//! The listener of the control socket.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tokio::net::{UnixListener, UnixSocket};

use super::connections::{ConnectionPool, LISTEN_BACKLOG, ServerThread, accept_connections};
use super::request_handler::RequestHandler;
use super::session::SessionHandler;

/// Connections that have not sent a request yet, or whose request is a halt or completes at once.
const MAX_SHORT_CONNECTIONS: usize = 64;
/// Read and write permission for the owner and the group.
const SOCKET_MODE: u32 = 0o660;

/// The bound control socket. Dropping this removes the socket file.
pub(super) struct SocketServer {
    listener: std::os::unix::net::UnixListener,
    path: PathBuf,
    _lock_file: File,
}

impl SocketServer {
    /// Binds `path`. Fails if another daemon holds its lock file.
    pub fn bind(path: &Path) -> anyhow::Result<Self> {
        Self::try_bind(path).with_context(|| format!("socket {}", path.display()))
    }

    fn try_bind(path: &Path) -> anyhow::Result<Self> {
        if let Some(directory) = path.parent() {
            fs::create_dir_all(directory)?;
        }
        let lock_path = path.with_added_extension("lock");
        let lock_file = File::options().create(true).append(true).open(lock_path)?;
        ensure!(lock_file.try_lock().is_ok(), "another pickd is using it");
        let listener = bind_unix_listener(path)?.into_std()?;
        Ok(Self { listener, path: path.to_owned(), _lock_file: lock_file })
    }

    /// Serves clients on a new thread, until the result is dropped.
    pub fn spawn_thread(&self, request_handler: RequestHandler) -> std::io::Result<ServerThread> {
        ServerThread::spawn("control-socket", || {
            let listener = UnixListener::from_std(self.listener.try_clone()?)?;
            tokio::spawn(request_handler.stall_monitor.clone().run_ticks());
            let handler = SessionHandler::new(request_handler);
            Ok(accept_connections(
                move |context| listener.poll_accept(context),
                ConnectionPool::new(MAX_SHORT_CONNECTIONS),
                move |stream, connection| handler.clone().handle_connection(stream, connection),
            ))
        })
    }
}

impl Drop for SocketServer {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

/// Listens at `path` with [`SOCKET_MODE`]. Replaces an existing socket, but no other kind of file.
pub(crate) fn bind_unix_listener(path: &Path) -> anyhow::Result<UnixListener> {
    if let Ok(metadata) = path.symlink_metadata() {
        ensure!(metadata.file_type().is_socket(), "the path exists and is not a socket");
        fs::remove_file(path)?;
    }
    // No client can connect before `listen`, so setting the mode after `bind` is not a race.
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(SOCKET_MODE))?;
    Ok(socket.listen(LISTEN_BACKLOG)?)
}
