//! A full-duplex serial link that models the transmission time of each byte.

use std::collections::VecDeque;
use std::time::Duration;

/// One direction of a [`SerialLink`].
#[derive(Clone, Debug)]
pub struct SerialLine {
    byte_duration: Duration,
    /// Each undelivered byte, with the arrival time of its last bit.
    in_flight: VecDeque<(Duration, u8)>,
}

impl SerialLine {
    /// Transmits `bytes` from `sent_at`, or from the end of the previous transmission if that is later.
    pub fn send_bytes(&mut self, sent_at: Duration, bytes: &[u8]) {
        let starts_at = self.in_flight.back().map_or(sent_at, |(idle_at, _)| sent_at.max(*idle_at));
        let arrival_times = (1..).map(|byte_count| starts_at + self.byte_duration * byte_count);
        self.in_flight.extend(arrival_times.zip(bytes.iter().copied()));
    }

    /// Removes the next byte that has arrived by `now`, and returns it with its arrival time.
    pub fn receive_byte(&mut self, now: Duration) -> Option<(Duration, u8)> {
        self.in_flight.pop_front_if(|(arrives_at, _)| *arrives_at <= now)
    }

    /// Discards all undelivered bytes.
    pub fn clear(&mut self) {
        self.in_flight.clear();
    }

    pub fn iter_in_flight(&self) -> impl Iterator<Item = u8> {
        self.in_flight.iter().map(|(_, byte)| *byte)
    }
}

#[derive(Clone, Debug)]
pub struct SerialLink {
    /// From the host to the device.
    pub incoming: SerialLine,
    /// From the device to the host.
    pub outgoing: SerialLine,
}

impl SerialLink {
    /// `bits_per_byte` includes the start and stop bits.
    pub fn new(baud: u32, bits_per_byte: u32) -> Self {
        let line = SerialLine {
            byte_duration: Duration::from_secs(bits_per_byte.into()) / baud,
            in_flight: VecDeque::new(),
        };
        Self { incoming: line.clone(), outgoing: line }
    }
}
