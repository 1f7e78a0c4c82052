//! Restarts an actor that fails or panics, with exponential back-off.
//!
//! Each failure increments a generation number. The controller receives the failure in order with the
//! actor's other events, so a command that was sent before then has the old number and is discarded.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use control::event::Event;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use safety::robot_state::Device;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep};

/// The delay before a restart doubles with each failure, between these bounds.
const MIN_RESTART_DELAY: Duration = Duration::from_millis(100);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(2);
/// An actor that ran longer than this is not in a crash loop, so its restart delay is reset.
const MIN_STABLE_RUN_TIME: Duration = Duration::from_secs(10);

/// A task that owns one device.
pub trait Actor: Send + 'static {
    type Command: Send;
    /// The device that is named in this actor's failure events.
    const DEVICE: Device;

    /// Handles commands until a failure, and returns the error message.
    fn run(&mut self, mailbox: &mut Mailbox<Self::Command>) -> impl Future<Output = String> + Send;
}

/// A command, tagged with the generation of the actor that it is meant for.
struct Envelope<Command> {
    generation: u32,
    command: Command,
}

/// The sending end of a [`Mailbox`].
pub struct Address<Command> {
    sender: UnboundedSender<Envelope<Command>>,
    generation: u32,
}

impl<Command> Address<Command> {
    pub fn send(&self, command: Command) {
        _ = self.sender.send(Envelope { generation: self.generation, command });
    }

    /// Addresses later commands to the restarted actor. Call this once for each failure event.
    pub fn advance_generation(&mut self) {
        self.generation += 1;
    }
}

/// An actor's command receiver and event sender.
pub struct Mailbox<Command> {
    receiver: UnboundedReceiver<Envelope<Command>>,
    generation: u32,
    event_sender: UnboundedSender<Event>,
}

impl<Command> Mailbox<Command> {
    /// Waits for a command of the current generation. This is cancel-safe.
    pub async fn recv(&mut self) -> Command {
        while let Some(envelope) = self.receiver.recv().await {
            if envelope.generation == self.generation {
                return envelope.command;
            }
        }
        std::future::pending().await
    }

    /// Returns a queued command of the current generation, without waiting.
    pub fn try_recv(&mut self) -> Option<Command> {
        while let Ok(envelope) = self.receiver.try_recv() {
            if envelope.generation == self.generation {
                return Some(envelope.command);
            }
        }
        None
    }

    pub fn send_event(&self, event: Event) {
        _ = self.event_sender.send(event);
    }
}

/// Returns the address of `actor`, and a future that runs and restarts it for as long as it is polled.
pub fn supervise<A: Actor>(
    mut actor: A,
    event_sender: UnboundedSender<Event>,
) -> (Address<A::Command>, BoxFuture<'static, ()>) {
    let (sender, receiver) = unbounded_channel();
    let mut mailbox = Mailbox { receiver, generation: 0, event_sender };
    let supervisor = async move {
        let mut restart_delay = Duration::ZERO;
        loop {
            let started_at = Instant::now();
            let result = AssertUnwindSafe(actor.run(&mut mailbox)).catch_unwind().await;
            let message =
                result.unwrap_or_else(|_| "the driver panicked, which is a bug in pickd".into());
            mailbox.generation += 1;
            mailbox.send_event(Event::ActorFailed(A::DEVICE, message));
            restart_delay = if started_at.elapsed() > MIN_STABLE_RUN_TIME {
                MIN_RESTART_DELAY
            } else {
                (2 * restart_delay).clamp(MIN_RESTART_DELAY, MAX_RESTART_DELAY)
            };
            sleep(restart_delay).await;
        }
    };
    (Address { sender, generation: 0 }, supervisor.boxed())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends each command back as an event, and panics on an empty command.
    struct EchoActor;

    impl Actor for EchoActor {
        type Command = &'static str;
        const DEVICE: Device = Device::Arm;

        async fn run(&mut self, mailbox: &mut Mailbox<&'static str>) -> String {
            loop {
                let text = mailbox.recv().await;
                assert!(!text.is_empty());
                mailbox.send_event(Event::ProtocolError(Device::Arm, text.into()));
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn panicking_actor_restarts_with_back_off_and_receives_no_stale_command() {
        let (event_sender, mut events) = unbounded_channel();
        let (mut address, supervisor) = supervise(EchoActor, event_sender);
        tokio::spawn(supervisor);
        let mut restart_delays_ms = Vec::new();
        for run_time_s in [0, 0, 0, 0, 0, 0, 0, 11] {
            sleep(Duration::from_secs(run_time_s)).await;
            address.send("");
            address.send("stale");
            assert!(matches!(events.recv().await, Some(Event::ActorFailed(Device::Arm, _))));
            let failed_at = Instant::now();
            address.advance_generation();
            address.send("new");
            let echo = events.recv().await;
            assert!(matches!(echo, Some(Event::ProtocolError(_, text)) if text == "new"));
            restart_delays_ms.push(failed_at.elapsed().as_millis());
        }
        assert_eq!(restart_delays_ms, [100, 200, 400, 800, 1600, 2000, 2000, 100]);
    }
}
