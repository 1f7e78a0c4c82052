//! The persistence actor: saves the retreat path, so that the control loop never waits for a write.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use control::event::Event;
use planning::RetreatPath;
use safety::robot_state::Device;
use tokio::time::sleep;

use super::retreat_path_file::save_retreat_path;
use super::state_store::StateStore;
use super::supervisor::{Actor, Mailbox};

/// A write that is still pending after this time is reported, but not abandoned.
const SLOW_WRITE_THRESHOLD: Duration = Duration::from_secs(2);

pub struct PersistenceActor {
    pub state_store: Arc<dyn StateStore>,
}

impl Actor for PersistenceActor {
    type Command = RetreatPath;
    const DEVICE: Device = Device::Disk;

    async fn run(&mut self, mailbox: &mut Mailbox<RetreatPath>) -> String {
        // Of the paths that arrive during a write, only the latest is saved.
        let mut queued_path = None;
        loop {
            let retreat_path = match queued_path.take() {
                Some(retreat_path) => retreat_path,
                None => mailbox.recv().await,
            };
            // A blocked write is not retried, because a second write would block as well.
            let mut write = pin!(save_retreat_path(self.state_store.as_ref(), &retreat_path));
            let result = loop {
                tokio::select! {
                    biased;
                    result = &mut write => break result,
                    newer_path = mailbox.recv() => queued_path = Some(newer_path),
                    () = sleep(SLOW_WRITE_THRESHOLD) => mailbox.send_event(create_slow_write_event()),
                }
            };
            match result {
                Ok(()) => mailbox.send_event(Event::RetreatPathSaved),
                Err(error) => return error.to_string(),
            }
        }
    }
}

fn create_slow_write_event() -> Event {
    let message = format!("a write has been blocked for over {} s", SLOW_WRITE_THRESHOLD.as_secs());
    Event::ProtocolError(Device::Disk, message)
}
