//! Sends operator actions to `pickctl emulate`, so that commissioning can be run against its devices.

use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::simulation::{Scenario, Simulation};
use crate::commissioning::OperatorAction;

/// The socket's name in the emulator's directory, as `docs/bench.md` documents it.
pub const SOCKET_FILE: &str = "hands";
const MAX_MESSAGE_BYTES: usize = 1024;

/// Sends `action` to the emulator in `directory`. This never blocks, because the caller also keeps
/// the control box's heartbeat alive.
pub fn send_operator_action(directory: &Path, action: OperatorAction) -> anyhow::Result<()> {
    let socket_path = directory.join(SOCKET_FILE);
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket
        .send_to(&serde_json::to_vec(&action)?, &socket_path)
        .with_context(|| socket_path.display().to_string())?;
    Ok(())
}

/// The emulator's end of the socket.
pub(super) struct OperatorActionServer {
    socket: tokio::net::UnixDatagram,
    socket_path: PathBuf,
}

impl OperatorActionServer {
    /// Replaces any existing socket, so `directory` must belong to this process.
    pub fn bind(directory: &Path) -> anyhow::Result<Self> {
        let socket_path = directory.join(SOCKET_FILE);
        _ = std::fs::remove_file(&socket_path);
        let socket = tokio::net::UnixDatagram::bind(&socket_path)
            .with_context(|| socket_path.display().to_string())?;
        Ok(Self { socket, socket_path })
    }

    /// Performs each received action. The plants of `scenario` are removed while the calibration
    /// target is in place, as if the robot had been moved away from them.
    pub async fn serve(self, simulation: Simulation, scenario: Scenario) -> anyhow::Result<()> {
        let mut buffer = [0; MAX_MESSAGE_BYTES];
        loop {
            let byte_count = self.socket.recv(&mut buffer).await?;
            let Ok(action) = serde_json::from_slice(&buffer[..byte_count]) else { continue };
            if let OperatorAction::PlaceTarget(placement) = action {
                let surroundings = match placement {
                    Some(_) => scenario.clone().without_plants(),
                    None => scenario.clone(),
                };
                simulation.rig().lock().regenerate_orchard(&surroundings, scenario.seed)?;
            }
            simulation.perform_action(action);
        }
    }
}

impl Drop for OperatorActionServer {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.socket_path);
    }
}
