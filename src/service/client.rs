//! The blocking client of the control socket.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use control::status::Status;

use super::{RpcRequest, RpcResponse};

/// The read timeout until the daemon has accepted the request. After that, reads do not time out.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection that has sent one request, and reads its responses.
pub struct RpcClient {
    reader: BufReader<UnixStream>,
}

impl RpcClient {
    /// Connects to the daemon at `socket_path`, and sends `request`.
    pub fn connect(socket_path: &Path, request: RpcRequest) -> anyhow::Result<Self> {
        let mut stream = UnixStream::connect(socket_path).map_err(|error| {
            let remedy = match error.kind() {
                ErrorKind::PermissionDenied => "only the socket's owner and group may use it",
                _ => "start pickd, or give its socket with --socket",
            };
            anyhow!("cannot reach pickd at {}: {error}; {remedy}", socket_path.display())
        })?;
        stream.set_read_timeout(Some(ACCEPT_TIMEOUT))?;
        let line = serde_json::to_string(&request)? + "\n";
        stream.write_all(line.as_bytes()).context("pickd closed the connection")?;
        Ok(Self { reader: BufReader::new(stream) })
    }

    /// Blocks until the next status arrives. A refusal is returned as an error.
    pub fn receive_status(&mut self) -> anyhow::Result<Status> {
        loop {
            match self.receive_response()? {
                RpcResponse::Received => {}
                RpcResponse::Accepted => self.reader.get_ref().set_read_timeout(None)?,
                RpcResponse::Status(status) => return Ok(*status),
                RpcResponse::Refused(reason) => bail!("refused: {reason}"),
            }
        }
    }

    fn receive_response(&mut self) -> anyhow::Result<RpcResponse> {
        let mut line = String::new();
        let byte_count = self.reader.read_line(&mut line).map_err(|_| {
            anyhow!("pickd does not respond; if the arm is moving, press the emergency stop")
        })?;
        ensure!(byte_count > 0, "pickd has shut down");
        serde_json::from_str(&line)
            .context("cannot parse pickd's response; check that pickd and pickctl have one version")
    }
}
