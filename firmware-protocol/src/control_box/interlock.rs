//! The interlock: the only state machine that can fire the blade.

#[cfg(test)]
mod exploration;

use super::force::ForceFilter;
use super::{
    Action, CONTACT_THRESHOLD_CN, CancelReason, Cutter, GRIP_TIMEOUT_MS, GRIP_TRAVEL_MS, Grip,
    HEARTBEAT_TIMEOUT_MS, HostCommand, JAM_TIMEOUT_MS, MAX_PERMIT_MS, Permit, STROKE_MS, Status,
    TRIGGER_RANGE_CN,
};

/// The maximum force change between two samples. A branch is compliant, so it causes less.
const MAX_FORCE_STEP_CN: u16 = 150;
/// The required number of samples between the contact threshold and the trigger force.
const MIN_RISING_SAMPLES: u8 = 3;
/// The required number of consecutive samples at or above the trigger force.
const TRIGGER_SAMPLES: u8 = 3;

/// The control box's input pins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inputs {
    /// The force sample that arrived since the last step, relative to the calibrated zero.
    pub force_cn: Option<i16>,
    /// The hard-wired emergency stop is pressed.
    pub emergency_stop: bool,
    /// The guard is open.
    pub guard_open: bool,
    /// The blade's home switch is closed.
    pub blade_open: bool,
    /// The switch at the end of the blade's stroke is closed.
    pub blade_closed: bool,
    /// The grip's switch detects a fruit.
    pub holding: bool,
    /// The carrier is parked.
    pub parked: bool,
    /// The basket is full.
    pub basket_full: bool,
}

/// The control box's output pins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outputs {
    /// Drives the blade. When this output is off, the blade reopens passively.
    pub blade: bool,
    /// Closes the grip.
    pub grip: bool,
    /// Permits the carrier to move.
    pub clear_to_move: bool,
}

#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(test, derive(PartialEq, Eq, Hash))]
enum State {
    /// There is no permit, and the blade is not driven.
    #[default]
    Safe,
    /// A permit is active, and the interlock waits for the force to ramp up.
    Permitted { permit: Permit, start_ms: u32, rising_count: u8, trigger_count: u8 },
    /// The rim is on the branch and the grip is closing. The permit can still be revoked.
    Gripping { start_ms: u32 },
    /// The blade is driven.
    Cutting { start_ms: u32 },
}

/// The control box's logic. Its clock counts milliseconds, and may wrap.
#[derive(Clone, Debug, Default)]
#[cfg_attr(test, derive(PartialEq, Eq, Hash))]
pub struct Interlock {
    now_ms: u32,
    inputs: Inputs,
    force: ForceFilter,
    state: State,
    last_sequence: Option<u16>,
    /// The timestamp of the last command. `None` before the first command and after a timeout.
    last_command_ms: Option<u32>,
    is_arm_stowed: bool,
    is_restart_acknowledged: bool,
    is_initialized: bool,
    is_grip_closed: bool,
    /// The timestamp at which the grip started to move. `None` while the grip is stationary.
    grip_motion_start_ms: Option<u32>,
    permit_count: u16,
    firing_count: u16,
    cancel_reason: CancelReason,
}

impl Interlock {
    /// Advances to `now_ms` with `inputs`, and returns the outputs.
    ///
    /// Call this at least every 2 ms, with or without a force sample, since the timeouts of the sensor
    /// and of the host are checked only here.
    pub fn step(&mut self, now_ms: u32, inputs: Inputs) -> Outputs {
        self.now_ms = now_ms;
        self.inputs = inputs;
        if !self.is_initialized {
            self.is_initialized = true;
            // A restart must not drop a fruit.
            self.is_grip_closed = inputs.holding;
        }
        let previous_force_cn = self.force.compute_net_force_cn();
        self.force.update(now_ms, inputs.force_cn);
        self.grip_motion_start_ms
            .take_if(|start_ms| now_ms.wrapping_sub(*start_ms) >= GRIP_TRAVEL_MS);
        self.last_command_ms
            .take_if(|last_ms| now_ms.wrapping_sub(*last_ms) > HEARTBEAT_TIMEOUT_MS);

        self.advance_state(previous_force_cn);
        Outputs {
            blade: matches!(self.state, State::Cutting { .. }),
            grip: self.is_grip_closed,
            clear_to_move: self.is_clear_to_move(),
        }
    }

    /// Executes `command`, unless it repeats the sequence number of the previous command.
    pub fn handle_command(&mut self, command: HostCommand) {
        if self.last_sequence.replace(command.sequence) == Some(command.sequence) {
            return;
        }
        self.last_command_ms = Some(self.now_ms);
        self.is_arm_stowed = command.stowed;
        match (command.action, self.state) {
            (Action::Permit(permit), _) => self.handle_permit(permit),
            (Action::Revoke | Action::Abort, State::Permitted { .. } | State::Gripping { .. })
            | (Action::Abort, State::Cutting { .. }) => self.cancel(CancelReason::Revoked),
            (Action::AcknowledgeRestart, _) => self.is_restart_acknowledged = true,
            (Action::Tare, State::Safe) => self.force.tare(),
            (Action::OpenGrip, State::Safe) => self.set_grip_closed(false),
            _ => {}
        }
    }

    /// The contents of the status registers.
    pub fn get_status(&self) -> Status {
        Status {
            sequence: self.last_sequence.unwrap_or_default(),
            emergency_stop: self.inputs.emergency_stop,
            guard_open: self.inputs.guard_open,
            sensor_failed: self.force.has_failed(),
            overload: self.force.is_overloaded(),
            holding: self.inputs.holding,
            restarted: !self.is_restart_acknowledged,
            parked: self.inputs.parked,
            basket_full: self.inputs.basket_full,
            clear_to_move: self.is_clear_to_move(),
            cutter: match self.state {
                State::Safe if self.inputs.blade_open => Cutter::Safe,
                State::Safe => Cutter::Reopening,
                State::Permitted { .. } | State::Gripping { .. } => Cutter::Permitted,
                State::Cutting { .. } => Cutter::Cutting,
            },
            grip: match (self.is_grip_closed, self.grip_motion_start_ms) {
                (true, Some(_)) => Grip::Closing,
                (true, None) => Grip::Closed,
                (false, Some(_)) => Grip::Opening,
                (false, None) => Grip::Open,
            },
            force_cn: self.force.compute_net_force_cn(),
            permit_count: self.permit_count,
            firing_count: self.firing_count,
            cancel_reason: self.cancel_reason,
            tare_cn: self.force.tare_cn,
        }
    }

    /// Makes the state transition of one step. `previous_force_cn` is the net force before the step.
    fn advance_state(&mut self, previous_force_cn: i16) {
        match (self.state, self.find_hazard()) {
            (State::Safe, _) => {}
            (_, Some(hazard)) => self.cancel(hazard),
            (State::Cutting { start_ms }, None) => match self.compute_elapsed_ms(start_ms) {
                STROKE_MS.. if self.inputs.blade_closed => self.state = State::Safe,
                JAM_TIMEOUT_MS.. => self.cancel(CancelReason::Jammed),
                _ => {}
            },
            (_, None) if !self.inputs.parked => self.cancel(CancelReason::Unparked),
            (State::Gripping { start_ms }, None) => {
                self.check_grip(self.compute_elapsed_ms(start_ms))
            }
            (State::Permitted { permit, start_ms, .. }, None) => {
                if self.compute_elapsed_ms(start_ms) >= permit.valid_ms.into() {
                    self.cancel(CancelReason::Expired);
                } else if self.inputs.force_cn.is_some() {
                    self.track_force_ramp(previous_force_cn);
                }
            }
        }
    }

    fn compute_elapsed_ms(&self, start_ms: u32) -> u32 {
        self.now_ms.wrapping_sub(start_ms)
    }

    fn is_clear_to_move(&self) -> bool {
        let Inputs { emergency_stop, guard_open, .. } = self.inputs;
        self.is_arm_stowed
            && self.last_command_ms.is_some()
            && matches!(self.state, State::Safe)
            && !(emergency_stop || guard_open)
    }

    /// The highest-priority active condition that forbids both a permit and a stroke.
    fn find_hazard(&self) -> Option<CancelReason> {
        let hazards = [
            (self.inputs.emergency_stop, CancelReason::EmergencyStop),
            (self.inputs.guard_open, CancelReason::GuardOpen),
            (self.last_command_ms.is_none(), CancelReason::HostLost),
            (self.force.has_failed(), CancelReason::SensorFailed),
            (self.force.is_overloaded(), CancelReason::Overload),
        ];
        hazards.into_iter().find_map(|(is_active, hazard)| is_active.then_some(hazard))
    }

    /// Grants `permit`, or rejects it. A rejection also cancels an active permit or stroke.
    fn handle_permit(&mut self, permit: Permit) {
        self.permit_count = self.permit_count.wrapping_add(1);
        if let Some(reason) = self.find_rejection_reason(permit) {
            self.cancel(reason);
            return;
        }
        self.state =
            State::Permitted { permit, start_ms: self.now_ms, rising_count: 0, trigger_count: 0 };
        self.cancel_reason = CancelReason::None;
    }

    fn find_rejection_reason(&self, permit: Permit) -> Option<CancelReason> {
        let Status { cutter, grip, force_cn, .. } = self.get_status();
        let is_ready = self.is_restart_acknowledged
            && cutter == Cutter::Safe
            && grip == Grip::Open
            && permit.valid_ms <= MAX_PERMIT_MS
            && TRIGGER_RANGE_CN.contains(&permit.trigger_cn);
        let is_preloaded = force_cn.saturating_abs() > CONTACT_THRESHOLD_CN;
        self.find_hazard()
            .or((!self.inputs.parked).then_some(CancelReason::Unparked))
            .or((!is_ready).then_some(CancelReason::NotReady))
            .or(is_preloaded.then_some(CancelReason::Preloaded))
    }

    /// Classifies the newest force sample. Closes the grip after a gradual ramp to the trigger force,
    /// and cancels the permit on a force step.
    fn track_force_ramp(&mut self, previous_force_cn: i16) {
        let force_cn = self.force.compute_net_force_cn();
        let State::Permitted { permit, rising_count, trigger_count, .. } = &mut self.state else {
            return;
        };
        if force_cn <= CONTACT_THRESHOLD_CN {
            *rising_count = 0;
            *trigger_count = 0;
        } else if force_cn < permit.trigger_cn {
            *rising_count = rising_count.saturating_add(1);
            *trigger_count = 0;
        } else {
            *trigger_count += 1;
        }
        let is_step = force_cn.abs_diff(previous_force_cn) > MAX_FORCE_STEP_CN;
        let is_ramp_too_short = *trigger_count > 0 && *rising_count < MIN_RISING_SAMPLES;
        if is_step || is_ramp_too_short {
            self.cancel(CancelReason::ForceStep);
        } else if *trigger_count == TRIGGER_SAMPLES {
            self.state = State::Gripping { start_ms: self.now_ms };
            self.set_grip_closed(true);
        }
    }

    /// Fires once the grip has closed on a fruit, provided that the rim is still on the branch.
    fn check_grip(&mut self, elapsed_ms: u32) {
        let is_holding = self.inputs.holding;
        let is_in_contact = self.force.compute_net_force_cn() > CONTACT_THRESHOLD_CN;
        if elapsed_ms >= GRIP_TIMEOUT_MS {
            self.cancel(if is_holding { CancelReason::Expired } else { CancelReason::GripEmpty });
        } else if elapsed_ms >= GRIP_TRAVEL_MS && is_holding && is_in_contact {
            self.state = State::Cutting { start_ms: self.now_ms };
            self.firing_count = self.firing_count.wrapping_add(1);
        }
    }

    /// Ends any permit or stroke, and records `reason`.
    fn cancel(&mut self, reason: CancelReason) {
        self.state = State::Safe;
        self.cancel_reason = reason;
    }

    fn set_grip_closed(&mut self, is_closed: bool) {
        if self.is_grip_closed != is_closed {
            self.is_grip_closed = is_closed;
            self.grip_motion_start_ms = Some(self.now_ms);
        }
    }
}
