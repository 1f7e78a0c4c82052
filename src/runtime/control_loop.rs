//! The control loop: passes each request and event to the controller, and sends its commands.

use std::convert::Infallible;
use std::time::Duration;

use control::controller::Controller;
use control::event::Event;
use control::status::Status;
use perception::FrameProcessor;
use settings::Settings;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::handle::{DEADLINE_MISSED, QueuedRequest};
use super::{ControllerHandle, DeviceSet, EventLoop, LoopIteration, LoopObserver};
use crate::drivers::retreat_path_file::load_retreat_path;

/// Creates a controller. The returned future is its control loop.
///
/// Dropping the future stops the arm's setpoints and the heartbeat, so the arm halts and the control
/// box enters its safe state.
pub fn start_controller(
    settings: &Settings,
    frame_processor: FrameProcessor,
    mut devices: DeviceSet,
) -> anyhow::Result<(ControllerHandle, impl Future<Output = Infallible> + use<>)> {
    let controller = Controller::new(settings, load_retreat_path(devices.state_store.as_ref())?);
    let observers = std::mem::take(&mut devices.observers);
    let (request_sender, request_receiver) = mpsc::unbounded_channel();
    let (status_sender, status_receiver) = watch::channel(controller.get_status());
    let control_loop = ControlLoop {
        status: controller.get_status(),
        controller,
        event_loop: EventLoop::new(settings, frame_processor, devices),
        request_receiver,
        status_sender,
        observers,
    };
    Ok((ControllerHandle { request_sender, status_receiver }, control_loop.run()))
}

enum LoopInput {
    Request(QueuedRequest),
    Event(Event),
}

struct ControlLoop {
    controller: Controller,
    event_loop: EventLoop,
    request_receiver: mpsc::UnboundedReceiver<QueuedRequest>,
    status_sender: watch::Sender<Status>,
    /// The status after the last iteration.
    status: Status,
    observers: Vec<Box<dyn LoopObserver>>,
}

impl ControlLoop {
    async fn run(mut self) -> Infallible {
        self.notify_observers(self.event_loop.now(), None, Some(&Status::default()));
        loop {
            match self.next_input().await {
                LoopInput::Request(queued) => self.handle_request(queued),
                LoopInput::Event(event) => self.handle_event(event),
            }
        }
    }

    /// Requests have priority over events. Expired and cancelled requests are skipped.
    async fn next_input(&mut self) -> LoopInput {
        loop {
            tokio::select! {
                biased;
                Some(queued) = self.request_receiver.recv() => {
                    if queued.deadline.is_some_and(|deadline| Instant::now() > deadline) {
                        _ = queued.result_sender.send(Err(DEADLINE_MISSED.into()));
                    } else if queued.request.is_halt_request() || !queued.result_sender.is_closed() {
                        return LoopInput::Request(queued);
                    }
                }
                event = self.event_loop.next_event() => return LoopInput::Event(event),
            }
        }
    }

    fn handle_request(&mut self, QueuedRequest { request, result_sender, .. }: QueuedRequest) {
        let timestamp = self.event_loop.now();
        for observer in &mut self.observers {
            observer.on_request(request);
        }
        let result = self.controller.handle_request(timestamp, request);
        self.finish_iteration(timestamp, self.event_loop.epoch + timestamp);
        _ = result_sender.send(result.map_err(|error| error.to_string()));
    }

    fn handle_event(&mut self, event: Event) {
        let timestamp = self.event_loop.now();
        let scheduled_at = match event {
            Event::Tick => self.event_loop.last_tick_deadline,
            _ => self.event_loop.epoch + timestamp,
        };
        for observer in &mut self.observers {
            observer.on_event(&event);
        }
        self.controller.handle_event(timestamp, event);
        self.finish_iteration(timestamp, scheduled_at);
    }

    /// Sends the controller's commands, notifies the observers, and then publishes a changed status.
    fn finish_iteration(&mut self, timestamp: Duration, scheduled_at: Instant) {
        let commands = self.controller.drain_commands().inspect(|command| {
            for observer in &mut self.observers {
                observer.on_command(command);
            }
        });
        self.event_loop.send_commands(commands);
        let status = self.controller.get_status();
        let previous_status =
            (status != self.status).then(|| std::mem::replace(&mut self.status, status));
        self.notify_observers(timestamp, Some(scheduled_at), previous_status.as_ref());
        if previous_status.is_some() {
            self.status_sender.send_replace(self.status.clone());
        }
    }

    fn notify_observers(
        &mut self,
        timestamp: Duration,
        scheduled_at: Option<Instant>,
        previous_status: Option<&Status>,
    ) {
        let iteration = LoopIteration {
            timestamp,
            scheduled_at,
            status: &self.status,
            previous_status,
            controller: &self.controller,
        };
        for observer in &mut self.observers {
            observer.on_iteration(&iteration);
        }
    }
}
