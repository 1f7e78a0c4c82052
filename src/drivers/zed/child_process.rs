//! The daemon's connection to one `pickd-zed` process.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::time::{Instant, timeout};

use super::protocol::{CaptureRequest, CaptureResponse};
use crate::drivers::{BlockingExecutor, CameraError};

pub const PROGRAM: &str = "pickd-zed";
const KILL_TIMEOUT: Duration = Duration::from_secs(1);
/// The dynamic loader's exit code when a shared library is missing.
const MISSING_LIBRARY_EXIT_CODE: i32 = 127;
const MISSING_PROGRAM_MESSAGE: &str =
    "this build has no ZED driver; install the Jetson package, set camera.socket, or use --sim";
const MISSING_LIBRARY_MESSAGE: &str =
    "the ZED SDK's libraries cannot be loaded; install SDK 5.2, and add this user to the group zed";

/// A running `pickd-zed`. Dropping it kills the process.
pub struct ZedProcess {
    child: Child,
    socket: Lines<BufReader<UnixStream>>,
    pub shared_memory: File,
    /// The number of requests without a response. All but the last are of cancelled callers.
    pending_request_count: usize,
    /// When the process was spawned, until it has responded to the open request.
    pub opening_since: Option<Instant>,
}

impl ZedProcess {
    pub async fn spawn() -> Result<Self, CameraError> {
        let result = BlockingExecutor::default().run(Self::spawn_blocking).await;
        result.map_err(|error| match error.kind() {
            ErrorKind::NotFound => CameraError::Failed(MISSING_PROGRAM_MESSAGE.into()),
            _ => CameraError::Failed(format!("cannot start {PROGRAM}: {error}")),
        })
    }

    fn spawn_blocking() -> io::Result<Self> {
        let (parent_socket, child_socket) = UnixStream::pair()?;
        let shared_memory = File::from(memfd_create(PROGRAM, MemfdFlags::CLOEXEC)?);
        let child_socket = child_socket.into_std()?;
        child_socket.set_nonblocking(false)?;
        // The directory of `current_exe` stays valid after an upgrade has replaced the executable.
        let child = Command::new(std::env::current_exe()?.with_file_name(PROGRAM))
            .stdin(OwnedFd::from(child_socket))
            .stdout(shared_memory.try_clone()?)
            // Ctrl-C must not reach the child: the daemon needs the camera until the arm has halted.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self {
            child,
            socket: BufReader::new(parent_socket).lines(),
            shared_memory,
            pending_request_count: 0,
            opening_since: Some(Instant::now()),
        })
    }

    /// Kills the process and waits for its exit, which releases the camera.
    pub async fn kill(mut self) {
        _ = timeout(KILL_TIMEOUT, self.child.kill()).await;
    }

    pub async fn send_request(&mut self, request: &CaptureRequest) -> Result<(), CameraError> {
        let json = serde_json::to_string(request)
            .map_err(|error| CameraError::Failed(error.to_string()))?;
        // If the child has exited, `receive_response` reports its exit status.
        _ = self.socket.get_mut().write_all((json + "\n").as_bytes()).await;
        self.pending_request_count += 1;
        Ok(())
    }

    /// Returns the response to the last request, and discards earlier ones. This is cancel-safe.
    pub async fn receive_response(&mut self) -> Result<CaptureResponse, CameraError> {
        loop {
            let Ok(Some(line)) = self.socket.next_line().await else {
                return Err(CameraError::Failed(self.describe_exit().await));
            };
            self.pending_request_count -= 1;
            if self.pending_request_count > 0 {
                continue;
            }
            return match serde_json::from_str(&line) {
                Ok(CaptureResponse::Failed(message)) => Err(CameraError::Failed(message)),
                Ok(CaptureResponse::EndOfStream) => Err(CameraError::EndOfStream),
                Ok(response) => Ok(response),
                Err(_) => Err(CameraError::Failed(format!(
                    "{PROGRAM} is of another version than this program; restart pickd"
                ))),
            };
        }
    }

    async fn describe_exit(&mut self) -> String {
        match self.child.wait().await {
            Ok(status) if status.code() == Some(MISSING_LIBRARY_EXIT_CODE) => {
                MISSING_LIBRARY_MESSAGE.into()
            }
            Ok(status) => format!("the ZED SDK has crashed ({status}); check the camera's cable"),
            Err(error) => error.to_string(),
        }
    }
}
