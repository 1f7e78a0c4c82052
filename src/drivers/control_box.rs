//! The control box's actor: polls the box continuously over Modbus RTU.
//!
//! Each exchange is a heartbeat, carries at most one action, and returns the box's status.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use control::event::{ControlBoxCommand, Event};
use firmware_protocol::control_box::modbus::{self, ReplyReader};
use firmware_protocol::control_box::{Action, BAUD, HostCommand, Status};
use safety::robot_state::Device;
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};
use tokio_serial::StopBits;

use super::supervisor::{Actor, Mailbox};
use super::{ByteStream, Port, port};

/// The request and the reply take 5 ms to transmit, and the box responds within 18 ms. Two consecutive
/// timeouts still fit within the box's heartbeat timeout.
const REPLY_TIMEOUT: Duration = Duration::from_millis(30);
/// Modbus RTU requires 1.75 ms of silence between frames.
const INTER_FRAME_DELAY: Duration = Duration::from_millis(2);
/// The only request that is sent until a control box replies, because the port may be the arm's.
const PROBE: HostCommand = HostCommand { sequence: 0, action: Action::None, stowed: false };
/// After this many probes without a reply, any received bytes are attributed to another device.
const PROBES_PER_ATTEMPT: usize = 30;
const READ_BUFFER_BYTES: usize = 64;

/// The commands that the box has not acknowledged yet.
#[derive(Default)]
struct CommandQueue {
    actions: VecDeque<Action>,
    is_stowed: bool,
    heartbeat_suspension: Duration,
    /// The number of commands that the next status event reports as completed.
    completed_count: usize,
}

impl CommandQueue {
    fn push_command(&mut self, command: ControlBoxCommand) {
        match command {
            ControlBoxCommand::Execute(action) => self.push_action(action.into_inner()),
            ControlBoxCommand::SetStowed(stowed) => {
                self.is_stowed = stowed.into_inner().0;
                self.completed_count += 1;
            }
            ControlBoxCommand::SuspendHeartbeat(duration) => {
                self.heartbeat_suspension = duration;
                self.completed_count += 1;
            }
        }
    }

    /// A revoke or an abort cancels every queued action of another kind, so that it is sent next.
    fn push_action(&mut self, action: Action) {
        let is_safety_action = |action: &Action| matches!(action, Action::Revoke | Action::Abort);
        if is_safety_action(&action) {
            let previous_count = self.actions.len();
            self.actions.retain(is_safety_action);
            self.completed_count += previous_count - self.actions.len();
        }
        self.actions.push_back(action);
    }

    /// Removes the action that was just sent, unless it must be retransmitted. A permit is never
    /// retransmitted, because the box may have received it and only the reply was lost.
    fn complete_exchange(&mut self, has_reply: bool) {
        let completed_action =
            self.actions.pop_front_if(|action| has_reply || matches!(action, Action::Permit(_)));
        self.completed_count += usize::from(completed_action.is_some());
    }
}

pub struct ControlBoxActor {
    port: Port,
    /// Is not reset by a restart, so that a late reply to an earlier request cannot match.
    sequence: u16,
}

impl Actor for ControlBoxActor {
    type Command = ControlBoxCommand;
    const DEVICE: Device = Device::ControlBox;

    async fn run(&mut self, mailbox: &mut Mailbox<ControlBoxCommand>) -> String {
        let Err(error) = self.poll_status(mailbox).await;
        error.to_string()
    }
}

impl ControlBoxActor {
    pub fn new(port: Port) -> Self {
        Self { port, sequence: 0 }
    }

    async fn poll_status(
        &mut self,
        mailbox: &mut Mailbox<ControlBoxCommand>,
    ) -> io::Result<Infallible> {
        let mut client = ModbusClient::new(self.port.open(BAUD, StopBits::Two).await?);
        client.probe_until_reply(mailbox).await?;
        let mut queue = CommandQueue::default();
        loop {
            while let Some(command) = mailbox.try_recv() {
                queue.push_command(command);
            }
            if !queue.heartbeat_suspension.is_zero() {
                sleep(std::mem::take(&mut queue.heartbeat_suspension)).await;
            }
            self.sequence = self.sequence.wrapping_add(1);
            let request = HostCommand {
                sequence: self.sequence,
                action: queue.actions.front().copied().unwrap_or(Action::None),
                stowed: queue.is_stowed,
            };
            let reply = client.send_request(&request).await?;
            queue.complete_exchange(reply.is_some());
            if let Some(status) = reply {
                let completed_count = std::mem::take(&mut queue.completed_count);
                mailbox.send_event(Event::BoxStatus(status, completed_count));
                sleep(INTER_FRAME_DELAY).await;
            }
        }
    }
}

struct ModbusClient {
    stream: Box<dyn ByteStream>,
    reader: ReplyReader,
    received_byte_count: usize,
}

impl ModbusClient {
    fn new(stream: Box<dyn ByteStream>) -> Self {
        Self { stream, reader: ReplyReader::default(), received_byte_count: 0 }
    }

    /// Sends [`PROBE`] until a control box replies, and reports traffic from any other device.
    async fn probe_until_reply(&mut self, mailbox: &Mailbox<ControlBoxCommand>) -> io::Result<()> {
        // Some RS-485 adapters echo every transmitted byte.
        let echo_byte_count =
            PROBES_PER_ATTEMPT * modbus::encode_exchange_request(&PROBE).as_ref().len();
        loop {
            self.received_byte_count = 0;
            for _ in 0..PROBES_PER_ATTEMPT {
                if self.send_request(&PROBE).await?.is_some() {
                    sleep(INTER_FRAME_DELAY).await;
                    return Ok(());
                }
            }
            if self.received_byte_count != 0 && self.received_byte_count != echo_byte_count {
                let message = "another device transmits on this port; are the two ports swapped?";
                mailbox.send_event(Event::ProtocolError(Device::ControlBox, message.into()));
            }
        }
    }

    /// Returns the reply with the sequence number of `request`, or `None` after [`REPLY_TIMEOUT`].
    async fn send_request(&mut self, request: &HostCommand) -> io::Result<Option<Status>> {
        let exchange = async {
            self.stream.write_all(modbus::encode_exchange_request(request).as_ref()).await?;
            let mut buffer = [0; READ_BUFFER_BYTES];
            loop {
                let bytes = port::read(&mut self.stream, &mut buffer).await?;
                self.received_byte_count = self.received_byte_count.wrapping_add(bytes.len());
                // `last` feeds every byte to the reader, also those after a matching reply.
                let reply = bytes
                    .iter()
                    .filter_map(|byte| self.reader.push(*byte))
                    .filter(|status| status.sequence == request.sequence)
                    .last();
                if let Some(status) = reply {
                    return Ok(status);
                }
            }
        };
        timeout(REPLY_TIMEOUT, exchange).await.ok().transpose()
    }
}

#[cfg(test)]
mod tests {
    use firmware_protocol::control_box::Permit;

    use super::*;

    const PERMIT: Action = Action::Permit(Permit { valid_ms: 1000, trigger_cn: 350 });
    const ARM_COMMAND_START_BYTES: [u8; 3] = [0xEE, 0xFC, 0xEB];

    fn create_queue(actions: &[Action]) -> CommandQueue {
        let mut queue = CommandQueue::default();
        for action in actions {
            queue.push_action(*action);
        }
        queue
    }

    #[test]
    fn tare_is_retransmitted_after_a_timeout_and_permit_is_not() {
        let mut queue = create_queue(&[PERMIT, Action::Tare]);
        for _ in 0..3 {
            queue.complete_exchange(false);
        }
        assert_eq!(queue.actions, [Action::Tare]);
        assert_eq!(queue.completed_count, 1);
    }

    #[test]
    fn abort_cancels_the_queued_actions() {
        let queue = create_queue(&[Action::Tare, PERMIT, Action::OpenGrip, Action::Abort]);
        assert_eq!(queue.actions, [Action::Abort]);
        assert_eq!(queue.completed_count, 3);
    }

    #[test]
    fn probe_contains_no_start_byte_of_an_arm_command() {
        let frame = modbus::encode_exchange_request(&PROBE);
        assert!(!frame.as_ref().iter().any(|byte| ARM_COMMAND_START_BYTES.contains(byte)));
    }
}
