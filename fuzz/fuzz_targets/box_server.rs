//! Interprets the input as a script of noise, requests, switches and forces for a server with a real
//! interlock. Checks that each reply matches a valid request, that only a write changes the status,
//! and that the blade fires only under a permit.
#![no_main]

use firmware_protocol::control_box::modbus::{Server, encode_exchange_request};
use firmware_protocol::control_box::{Cutter, HostCommand, Inputs, Interlock};
use pickd_fuzz::{append_crc, has_valid_crc};

const UNIT_ID: u8 = 1;
const READ_REGISTERS: u8 = 3;
const WRITE_REGISTERS: u8 = 16;
const READ_WRITE_REGISTERS: u8 = 23;
const EXCEPTION_FLAG: u8 = 0x80;
const STATUS_ADDRESS: u8 = 100;
const MIN_FRAME_LEN: usize = 4;
const MAX_FRAME_LEN: usize = 40;
const STEP_MS: u32 = 2;

/// The low two bits of a script instruction. The other six bits are the length of its operands.
const SEND_NOISE: u8 = 0;
const SEND_FRAME: u8 = 1;
const SEND_COMMAND: u8 = 2;
const RUN_STEPS: u8 = 3;

#[derive(Default)]
struct Harness {
    server: Server,
    interlock: Interlock,
    /// The bytes since the last reply.
    pending_bytes: Vec<u8>,
    now_ms: u32,
    force_cn: i16,
    is_blade_on: bool,
    permit_count_at_last_firing: Option<u16>,
}

impl Harness {
    /// Feeds `bytes` to the server, checks each reply, and returns the number of replies.
    fn send_bytes(&mut self, bytes: &[u8]) -> usize {
        let mut reply_count = 0;
        for byte in bytes {
            self.pending_bytes.push(*byte);
            let previous_status = self.interlock.get_status();
            let reply = self.server.push(*byte, &mut self.interlock);
            if let Some(reply) = &reply {
                let sent = std::mem::take(&mut self.pending_bytes);
                let mut suffixes = (MIN_FRAME_LEN..=sent.len().min(MAX_FRAME_LEN))
                    .map(|len| &sent[sent.len() - len..]);
                assert!(suffixes.any(|request| self.is_valid_reply(reply.as_ref(), request)));
                reply_count += 1;
            }
            let is_write = reply.is_some_and(|reply| {
                matches!(reply.as_ref()[1], WRITE_REGISTERS | READ_WRITE_REGISTERS)
            });
            if !is_write {
                assert_eq!(self.interlock.get_status(), previous_status);
            }
        }
        reply_count
    }

    fn is_valid_reply(&self, reply: &[u8], request: &[u8]) -> bool {
        let [UNIT_ID, function_code, address_high, address_low, count_high, count_low, ..] =
            *request
        else {
            return false;
        };
        let expected = match function_code {
            _ if reply[1] > EXCEPTION_FLAG && (1..=3).contains(&reply[2]) => {
                vec![UNIT_ID, function_code | EXCEPTION_FLAG, reply[2]]
            }
            WRITE_REGISTERS => request[..6].to_vec(),
            READ_REGISTERS | READ_WRITE_REGISTERS
                if address_high == 0 && count_high == 0 && address_low >= STATUS_ADDRESS =>
            {
                let status = self.interlock.get_status().encode().map(u16::to_be_bytes);
                let start = usize::from(address_low - STATUS_ADDRESS);
                let Some(registers) = status.get(start..start + usize::from(count_low)) else {
                    return false;
                };
                [&[UNIT_ID, function_code, 2 * count_low], registers.as_flattened()].concat()
            }
            _ => return false,
        };
        has_valid_crc(request) && reply == append_crc(&expected)
    }

    /// Runs one step, and checks the outputs. `switch_bits` of 0 select the fault-free inputs.
    fn step(&mut self, switch_bits: u8, force_delta_cn: Option<i16>) {
        self.now_ms = self.now_ms.wrapping_add(STEP_MS);
        self.force_cn = self.force_cn.wrapping_add(force_delta_cn.unwrap_or(0));
        let is_bit_set = |bit: u8| switch_bits >> bit & 1 == 1;
        let inputs = Inputs {
            force_cn: force_delta_cn.map(|_| self.force_cn),
            emergency_stop: is_bit_set(0),
            guard_open: is_bit_set(1),
            blade_open: !is_bit_set(2),
            blade_closed: is_bit_set(3),
            holding: is_bit_set(4),
            parked: !is_bit_set(5),
            basket_full: is_bit_set(6),
        };
        let previous_status = self.interlock.get_status();
        let outputs = self.interlock.step(self.now_ms, inputs);
        if inputs.emergency_stop || inputs.guard_open {
            assert!(!outputs.blade);
            assert!(!outputs.clear_to_move);
        }
        if outputs.blade && !self.is_blade_on {
            assert_eq!(previous_status.cutter, Cutter::Permitted);
            assert!(!previous_status.restarted);
            assert!(inputs.parked);
            assert!(inputs.holding);
            let permit_count = previous_status.permit_count;
            assert_ne!(self.permit_count_at_last_firing.replace(permit_count), Some(permit_count));
        }
        self.is_blade_on = outputs.blade;
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut harness = Harness { now_ms: u32::MAX - 100, ..Harness::default() };
    let mut script = data;
    while let [instruction, rest @ ..] = script {
        let (operands, rest) = rest.split_at(rest.len().min(usize::from(instruction >> 2)));
        script = rest;
        match (instruction & 3, operands) {
            (SEND_NOISE, noise) => _ = harness.send_bytes(noise),
            // The fuzzer rarely finds a valid CRC.
            (SEND_FRAME, body) => _ = harness.send_bytes(&append_crc(body)),
            (SEND_COMMAND, &[sequence, action, duration, trigger, ..]) => {
                // The factors scale a byte to just beyond the valid range of its register.
                let valid_ms = u16::from(duration) * 40;
                let trigger_cn = u16::from(trigger) * 4;
                let action_code = u16::from(action & 7);
                let stowed = u16::from(action >> 7);
                let registers = [sequence.into(), action_code, valid_ms, trigger_cn, stowed];
                if let Some(command) = HostCommand::decode(registers) {
                    assert_ne!(harness.send_bytes(encode_exchange_request(&command).as_ref()), 0);
                }
            }
            (RUN_STEPS, &[switch_bits, step_count, delta_high, delta_low, ..]) => {
                let has_sample = switch_bits < 0x80;
                let force_delta_cn =
                    has_sample.then_some(i16::from_be_bytes([delta_high, delta_low]));
                for _ in 0..step_count % 64 {
                    harness.step(switch_bits, force_delta_cn);
                }
            }
            _ => {}
        }
    }
});
