//! Explicit-state model checking: a breadth-first search of the interlock and a safety monitor, from
//! power-on to a fixed point.
//!
//! From each state, the search combines all 128 values of the seven switches with
//! - every command: each action, stowed or not, with a new and with a repeated sequence number;
//! - every step: no sample or one of seven forces, while any subset of the timers expires.
//!
//! These are the only abstractions:
//! - **Time.** Each running timer is either 1 ms before its next threshold or on it, independently of
//!   the other timers. That covers every order of expiry, and assumes that nothing happens between
//!   thresholds. The count of repeated samples is treated as a timer. The clock is frozen just after
//!   its wraparound, and a timer advances by moving its start back.
//! - **Force.** One value represents each equivalence class: see [`list_forces_cn`].
//! - **Permits.** One represents the valid permits, and one each violated limit.
//! - **The tare.** There is one search at each limit and one at zero. A tare command sees a distant
//!   average, and is undone after the check, since its successor belongs to another search.
//! - **Variables that affect no later transition** are cleared: see [`ProductState::canonicalize`].

extern crate std;

mod monitor;

use core::array;
use std::collections::HashSet;
use std::vec::Vec;
use std::{println, vec};

use self::monitor::{CheckResult, Monitor, Timer};
use super::{Inputs, Interlock, MIN_RISING_SAMPLES, State};
use crate::control_box::{Action, CancelReason, Cutter, HostCommand, Permit};

const NOW_MS: u32 = 5;
/// More states indicate an unbounded variable.
const MAX_STATE_COUNT: usize = 100_000;
const FROZEN_REPEAT_COUNT: u8 = 25;
/// The scaled moving average of 1500 cN, which is far beyond the maximum tare.
const DISTANT_SCALED_AVERAGE: i32 = 16 * 1500;
const ACTIONS: [Action; 10] = [
    Action::None,
    Action::Tare,
    Action::Revoke,
    Action::Abort,
    Action::OpenGrip,
    Action::AcknowledgeRestart,
    Action::Permit(Permit { valid_ms: 10_000, trigger_cn: 200 }),
    Action::Permit(Permit { valid_ms: 10_001, trigger_cn: 200 }),
    Action::Permit(Permit { valid_ms: 10_000, trigger_cn: 199 }),
    Action::Permit(Permit { valid_ms: 10_000, trigger_cn: 1001 }),
];

/// One force from each equivalence class: an overload in each direction, a pull, no contact, rising,
/// the trigger force, and a push that is a step from no contact but just not a step from rising.
fn list_forces_cn(tare_cn: i16) -> [i16; 7] {
    [-2001, 2001, tare_cn - 81, tare_cn + 80, tare_cn + 81, tare_cn + 200, tare_cn + 231]
}

/// The inputs that `bits` encode. The least influential switches have the lowest bits, so that
/// consecutive successors are usually equal.
fn decode_switches(bits: u8) -> Inputs {
    let [basket_full, holding, blade_open, blade_closed, parked, guard_open, emergency_stop] =
        array::from_fn(|bit| bits >> bit & 1 == 1);
    Inputs {
        force_cn: None,
        emergency_stop,
        guard_open,
        blade_open,
        blade_closed,
        holding,
        parked,
        basket_full,
    }
}

#[derive(Clone, Copy, Debug)]
enum Event {
    /// `expiring_mask` has one bit for each of [`Timer::ALL`].
    Step {
        force_cn: Option<i16>,
        expiring_mask: u8,
    },
    Command {
        action: Action,
        stowed: bool,
        is_repeated: bool,
    },
}

/// A state of the product automaton of the interlock and the monitor.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ProductState {
    interlock: Interlock,
    monitor: Monitor,
}

impl ProductState {
    fn power_on(tare_cn: i16) -> Self {
        let mut interlock = Interlock { now_ms: NOW_MS, ..Interlock::default() };
        interlock.force.tare_cn = tare_cn;
        Self { interlock, monitor: Monitor::with_tare(tare_cn) }
    }

    /// Advances `timer` by `delta` in both automata, which preserves any disagreement between them.
    fn advance_timer(&mut self, timer: Timer, delta: i16) {
        self.monitor.advance_timer(timer, delta);
        let Interlock { force, state, last_command_ms, grip_motion_start_ms, .. } =
            &mut self.interlock;
        let start_ms = match (timer, state) {
            (Timer::Host, _) => last_command_ms.as_mut(),
            (Timer::Sensor, _) => force.last_sample_ms.as_mut(),
            (Timer::Grip, _) => grip_motion_start_ms.as_mut(),
            (Timer::Permit, State::Permitted { start_ms, .. })
            | (Timer::Contact, State::Gripping { start_ms })
            | (Timer::Stroke, State::Cutting { start_ms }) => Some(start_ms),
            (Timer::Permit | Timer::Contact | Timer::Stroke, _) => None,
            (Timer::Repeats, _) => {
                force.repeat_count = force.repeat_count.saturating_add_signed(delta as i8);
                None
            }
        };
        if let Some(start_ms) = start_ms {
            *start_ms = start_ms.wrapping_sub_signed(delta.into());
        }
    }

    /// Clears the counters, the cancel reason, the sequence number's value, the inputs and the
    /// average. Replaces the oldest sample by the median, and saturates counts at their thresholds.
    fn canonicalize(&mut self) {
        let interlock = &mut self.interlock;
        interlock.inputs = Inputs::default();
        interlock.permit_count = 0;
        interlock.firing_count = 0;
        interlock.cancel_reason = CancelReason::None;
        interlock.last_sequence = interlock.last_sequence.map(|_| 0);
        let force = &mut interlock.force;
        force.scaled_average = 0;
        force.samples_cn[2] = force.compute_net_force_cn() + force.tare_cn;
        force.repeat_count = force.repeat_count.min(FROZEN_REPEAT_COUNT);
        if let State::Permitted { rising_count, .. } = &mut interlock.state {
            *rising_count = MIN_RISING_SAMPLES.min(*rising_count);
        }
    }

    /// Advances each running timer to 1 ms before its next threshold.
    fn advance_to_thresholds(&mut self) {
        for timer in Timer::ALL {
            if let Some(remaining) = self.monitor.time_to_threshold(timer) {
                self.advance_timer(timer, remaining.cast_signed() - 1);
            }
        }
    }

    /// Advances the timers in `expiring_mask` onto their thresholds.
    fn expire_timers(&mut self, expiring_mask: u8) {
        for timer in Timer::ALL {
            if expiring_mask >> timer as u8 & 1 == 1 {
                self.advance_timer(timer, 1);
            }
        }
    }

    fn list_events(&self) -> Vec<Event> {
        let to_running_bit =
            |timer: Timer| u8::from(self.monitor.time_to_threshold(timer).is_some()) << timer as u8;
        let running_mask: u8 = Timer::ALL.map(to_running_bit).iter().sum();
        let mut events = Vec::new();
        let forces_cn = list_forces_cn(self.interlock.force.tare_cn);
        for force_cn in forces_cn.map(Some).into_iter().chain([None]) {
            let masks = (0..=running_mask).filter(|mask| mask & !running_mask == 0);
            events.extend(masks.map(|expiring_mask| Event::Step { force_cn, expiring_mask }));
        }
        for action in ACTIONS {
            for stowed in [false, true] {
                events.push(Event::Command { action, stowed, is_repeated: false });
                if self.interlock.last_sequence.is_some() {
                    events.push(Event::Command { action, stowed, is_repeated: true });
                }
            }
        }
        events
    }

    fn apply_event(&mut self, event: Event, switches: Inputs) -> CheckResult {
        match event {
            Event::Step { force_cn, .. } => {
                let inputs = Inputs { force_cn, ..switches };
                let outputs = self.interlock.step(NOW_MS, inputs);
                self.monitor.check_step(&inputs, outputs, &self.interlock.get_status())
            }
            Event::Command { action, stowed, is_repeated } => {
                // A canonical state's last sequence number is 0.
                let sequence = u16::from(!is_repeated);
                self.apply_command(HostCommand { sequence, action, stowed }, switches)
            }
        }
    }

    fn apply_command(&mut self, command: HostCommand, switches: Inputs) -> CheckResult {
        let tare_cn = self.interlock.force.tare_cn;
        self.interlock.inputs = switches;
        self.interlock.force.scaled_average =
            if tare_cn > 0 { -DISTANT_SCALED_AVERAGE } else { DISTANT_SCALED_AVERAGE };
        if self.interlock.last_sequence == Some(command.sequence) {
            let before = self.interlock.clone();
            self.interlock.handle_command(command);
            return monitor::check_rule(
                self.interlock == before,
                "a repeated command has no effect",
            );
        }
        self.interlock.handle_command(command);
        let result = self.monitor.check_command(&switches, &command, &self.interlock.get_status());
        self.interlock.force.tare_cn = tare_cn;
        result
    }
}

/// An edge of the search tree.
#[derive(Clone, Copy)]
struct Transition {
    source_index: usize,
    event: Event,
    switches: Inputs,
}

/// A reached state, with the transition that first reached it.
struct SearchNode {
    state: ProductState,
    parent: Option<Transition>,
}

/// Prints the shortest trace that ends with `last_transition`, and panics.
fn report_counterexample(nodes: &[SearchNode], last_transition: Transition, rule: &str) -> ! {
    println!("Shortest counterexample, last event first:");
    let mut transition = Some(last_transition);
    while let Some(Transition { source_index, event, switches }) = transition {
        println!("{event:?} {switches:?}");
        transition = nodes[source_index].parent;
    }
    panic!("violated rule: {rule}");
}

fn explore_state_space(tare_cn: i16) {
    let initial = ProductState::power_on(tare_cn);
    let mut visited = HashSet::from([initial.clone()]);
    let mut nodes = vec![SearchNode { state: initial, parent: None }];
    let all_switches: [Inputs; 128] = array::from_fn(|bits| decode_switches(bits as u8));
    let mut transition_count = 0_u64;
    let mut reached_reasons_mask = 0_u16;

    let mut source_index = 0;
    while let Some(source) = nodes.get(source_index).map(|node| node.state.clone()) {
        for event in source.list_events() {
            let mut advanced = source.clone();
            if let Event::Step { expiring_mask, .. } = event {
                advanced.expire_timers(expiring_mask);
            }
            let mut previous_successor = source.clone();
            for switches in all_switches {
                let transition = Transition { source_index, event, switches };
                let mut successor = advanced.clone();
                if let Err(rule) = successor.apply_event(event, switches) {
                    report_counterexample(&nodes, transition, rule);
                }
                transition_count += 1;
                reached_reasons_mask |= 1 << successor.interlock.cancel_reason as u16;
                successor.canonicalize();
                if successor != previous_successor {
                    previous_successor = successor.clone();
                    successor.advance_to_thresholds();
                    if visited.insert(successor.clone()) {
                        nodes.push(SearchNode { state: successor, parent: Some(transition) });
                    }
                }
            }
        }
        assert!(nodes.len() < MAX_STATE_COUNT, "the state contains an unbounded variable");
        source_index += 1;
    }
    println!("tare {tare_cn}: {} states, {transition_count} transitions", nodes.len());
    let has_fired =
        nodes.iter().any(|node| node.state.interlock.get_status().cutter == Cutter::Cutting);
    assert!(has_fired, "the search must reach a firing");
    let all_reasons_mask = (2 << CancelReason::GripEmpty as u16) - 1;
    assert_eq!(reached_reasons_mask, all_reasons_mask, "the search must reach every cancel reason");
}

#[test]
fn no_reachable_state_violates_a_rule_with_zero_tare() {
    explore_state_space(0);
}

#[test]
fn no_reachable_state_violates_a_rule_with_the_maximum_tare() {
    explore_state_space(500);
}

#[test]
fn no_reachable_state_violates_a_rule_with_the_minimum_tare() {
    explore_state_space(-500);
}
