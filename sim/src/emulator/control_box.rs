//! The control box: the firmware's own interlock, with a force sensor model and reply latency.

use std::f64::consts::TAU;
use std::ops::RangeInclusive;
use std::time::Duration;

use firmware_protocol::control_box::modbus::Server;
use firmware_protocol::control_box::{BAUD, Inputs, Interlock, Outputs};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

use super::SerialLink;
use crate::fault_injector::FaultInjector;
use crate::rng::RngStream;
use crate::scenario::FaultKind;
use crate::world::Cutter;

/// One start bit, eight data bits and two stop bits.
const BITS_PER_BYTE: u32 = 11;
const FORCE_SIGMA_N: f64 = 0.1;
/// The sensor's zero drifts sinusoidally with this amplitude, at up to 1 N per minute.
const DRIFT_AMPLITUDE_N: f64 = 2.0;
const STUCK_HIGH_FORCE_N: f64 = 12.0;
const SPIKE_FORCE_N: f64 = 15.0;
const CORRUPTION_PROBABILITY: f64 = 0.1;
const REPLY_DELAY_RANGE_US: RangeInclusive<u64> = 2000..=18_000;
const LATE_REPLY_DELAY: Duration = Duration::from_millis(36);
/// The index of the action code in an exchange request.
const ACTION_BYTE_INDEX: usize = 14;
const NO_ACTION_CODE: u8 = 0;
/// A reply fault affects the reply to every new action, and one in this many other replies.
const REPLY_FAULT_DENOMINATOR: u32 = 20;

pub struct ControlBoxEmulator {
    pub link: SerialLink,
    pub interlock: Interlock,
    pub outputs: Outputs,
    server: Server,
    last_action_code: Option<u8>,
    /// Whether the latest request has an action that differs from that of the previous request.
    is_new_action: bool,
    drift_frequency_rad_s: f64,
    drift_phase_rad: f64,
    rng: ChaCha8Rng,
}

impl ControlBoxEmulator {
    pub fn new(seed: u64) -> Self {
        let mut rng = RngStream::ControlBox.create_rng(seed);
        let peak_drift_rate_n_s = rng.random::<f64>() / 60.0;
        Self {
            link: SerialLink::new(BAUD, BITS_PER_BYTE),
            interlock: Interlock::default(),
            outputs: Outputs::default(),
            server: Server::default(),
            last_action_code: None,
            is_new_action: false,
            drift_frequency_rad_s: peak_drift_rate_n_s / DRIFT_AMPLITUDE_N,
            drift_phase_rad: rng.random_range(0.0..TAU),
            rng,
        }
    }

    /// Starts to transmit `request` from the host.
    pub fn write_request(&mut self, now: Duration, request: &[u8], faults: &FaultInjector) {
        if faults.is_active(FaultKind::BoxEcho) {
            self.link.outgoing.send_bytes(now, request);
        }
        let action_code = request.get(ACTION_BYTE_INDEX).copied();
        self.is_new_action =
            action_code != self.last_action_code && action_code != Some(NO_ACTION_CODE);
        self.last_action_code = action_code;
        let request = self.apply_corruption(request, faults);
        self.link.incoming.send_bytes(now, &request);
    }

    /// Copies `frame`. A `box-corrupt` fault flips one bit with [`CORRUPTION_PROBABILITY`].
    fn apply_corruption(&mut self, frame: &[u8], faults: &FaultInjector) -> Vec<u8> {
        let mut frame = frame.to_vec();
        if faults.is_active(FaultKind::BoxCorrupt) && self.rng.random_bool(CORRUPTION_PROBABILITY) {
            let bit_mask = 1 << self.rng.random_range(0..8);
            if let Some(byte) = frame.choose_mut(&mut self.rng) {
                *byte ^= bit_mask;
            }
        }
        frame
    }

    pub fn step(
        &mut self,
        now: Duration,
        axial_force_n: f64,
        cutter: &Cutter,
        is_parked: bool,
        faults: &FaultInjector,
    ) {
        let is_rebooting = faults.is_active(FaultKind::BoxReboot);
        if is_rebooting || faults.is_active(FaultKind::BoxSilent) {
            self.link.incoming.clear();
        }
        if is_rebooting {
            self.interlock = Interlock::default();
            // The grip's valve keeps its state through a reboot.
            self.outputs = Outputs { grip: self.outputs.grip, ..Outputs::default() };
            return;
        }
        let force_n = self.sample_force_n(now, axial_force_n, faults);
        let inputs = Inputs {
            force_cn: force_n.map(|force_n| (force_n * 100.0).round() as i16),
            emergency_stop: faults.is_active(FaultKind::Estop),
            guard_open: faults.is_active(FaultKind::GuardOpen),
            blade_open: cutter.is_blade_open(),
            blade_closed: cutter.is_blade_closed(),
            holding: cutter.is_holding_fruit(),
            parked: is_parked,
            basket_full: faults.is_active(FaultKind::BasketFull),
        };
        self.outputs = self.interlock.step(now.as_millis() as u32, inputs);
        while let Some((arrived_at, byte)) = self.link.incoming.receive_byte(now) {
            if let Some(reply) = self.server.push(byte, &mut self.interlock) {
                self.send_reply(arrived_at, reply.as_ref(), faults);
            }
        }
    }

    fn send_reply(&mut self, requested_at: Duration, reply: &[u8], faults: &FaultInjector) {
        let nominal_delay = Duration::from_micros(self.rng.random_range(REPLY_DELAY_RANGE_US));
        let delays_replies = faults.is_active(FaultKind::BoxLateReply);
        let drops_replies = faults.is_active(FaultKind::BoxLostReply);
        let is_affected = (delays_replies || drops_replies)
            && (self.is_new_action || self.rng.random_ratio(1, REPLY_FAULT_DENOMINATOR));
        if is_affected && drops_replies {
            return;
        }
        let delay = if is_affected { LATE_REPLY_DELAY } else { nominal_delay };
        let reply = self.apply_corruption(reply, faults);
        self.link.outgoing.send_bytes(requested_at + delay, &reply);
    }

    /// Returns the sensor's reading of `axial_force_n`, or `None` during a `force-dead` fault.
    fn sample_force_n(
        &mut self,
        now: Duration,
        axial_force_n: f64,
        faults: &FaultInjector,
    ) -> Option<f64> {
        if faults.is_active(FaultKind::ForceDead) {
            return None;
        }
        let force_n = if faults.is_starting(FaultKind::ForceSpike) {
            axial_force_n + SPIKE_FORCE_N
        } else if faults.is_active(FaultKind::ForceStuckHigh) {
            STUCK_HIGH_FORCE_N
        } else if faults.is_active(FaultKind::ForceStuckLow) {
            0.0
        } else {
            axial_force_n
        };
        let drift_angle_rad = self.drift_frequency_rad_s * now.as_secs_f64() + self.drift_phase_rad;
        let drift_n = DRIFT_AMPLITUDE_N * drift_angle_rad.sin();
        let noise_n = FORCE_SIGMA_N * self.rng.sample::<f64, _>(StandardNormal);
        Some(force_n + drift_n + noise_n)
    }
}
