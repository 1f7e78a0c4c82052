//! A safety monitor: checks the rules of `docs/control-box.md` against the pins and the registers.
//!
//! The monitor shares no constant and no code with the interlock. It accepts any rejected or cancelled
//! permit, so it proves safety only. `tests/interlock.rs` tests that the interlock does fire.

use crate::control_box::{Action, Cutter, HostCommand, Inputs, Outputs, Permit, Status};

/// The thresholds of `docs/control-box.md`. A timeout is the first elapsed time that counts as expired.
const HOST_TIMEOUT_MS: u16 = 91;
const SENSOR_TIMEOUT_MS: u16 = 11;
const MIN_STROKE_MS: u16 = 400;
const MAX_STROKE_MS: u16 = 500;
const GRIP_TRAVEL_MS: u16 = 300;
const GRIP_TIMEOUT_MS: u16 = 500;
const MAX_PERMIT_MS: u16 = 10_000;
const FROZEN_REPEAT_COUNT: u16 = 25;
const CONTACT_CN: i16 = 80;
const MIN_TRIGGER_CN: i16 = 200;
const MAX_TRIGGER_CN: i16 = 1000;
const MAX_FORCE_STEP_CN: i16 = 150;
const MAX_TARE_CN: i16 = 500;
const OVERLOAD_CN: i16 = 2000;
const RAMP_SAMPLE_COUNT: u8 = 3;

/// The error is the text of the violated rule.
pub type CheckResult = Result<(), &'static str>;

pub fn check_rule(is_satisfied: bool, rule: &'static str) -> CheckResult {
    if is_satisfied { Ok(()) } else { Err(rule) }
}

/// The control box's timers.
#[derive(Clone, Copy, Debug)]
pub enum Timer {
    Host,
    Sensor,
    Permit,
    /// Runs from the contact that consumes a permit until the firing.
    Contact,
    Stroke,
    Grip,
    /// Counts repeated samples. The other timers count milliseconds.
    Repeats,
}

impl Timer {
    pub const ALL: [Self; 7] = [
        Self::Host,
        Self::Sensor,
        Self::Permit,
        Self::Contact,
        Self::Stroke,
        Self::Grip,
        Self::Repeats,
    ];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Monitor {
    /// The value of each timer, or `None` if the timer is stopped.
    elapsed: [Option<u16>; Timer::ALL.len()],
    /// The last two samples, newest first.
    samples_cn: [i16; 2],
    median_cn: i16,
    tare_cn: i16,
    is_sensor_frozen: bool,
    is_initialized: bool,
    is_restart_acknowledged: bool,
    is_arm_stowed: bool,
    is_grip_closed: bool,
    valid_ms: u16,
    trigger_cn: i16,
    rising_count: u8,
    trigger_count: u8,
}

impl Monitor {
    pub fn with_tare(tare_cn: i16) -> Self {
        Self { tare_cn, ..Self::default() }
    }

    /// The increment of `timer` until the next threshold of a rule. `None` if `timer` is stopped.
    pub fn time_to_threshold(&self, timer: Timer) -> Option<u16> {
        let elapsed = self.elapsed[timer as usize]?;
        let threshold = match timer {
            Timer::Host => HOST_TIMEOUT_MS,
            Timer::Sensor => SENSOR_TIMEOUT_MS,
            Timer::Permit => self.valid_ms,
            Timer::Contact if elapsed < GRIP_TRAVEL_MS => GRIP_TRAVEL_MS,
            Timer::Contact => GRIP_TIMEOUT_MS,
            Timer::Stroke if elapsed < MIN_STROKE_MS => MIN_STROKE_MS,
            Timer::Stroke => MAX_STROKE_MS,
            Timer::Grip => GRIP_TRAVEL_MS,
            // The step's own sample adds the last repeat.
            Timer::Repeats => FROZEN_REPEAT_COUNT - 1,
        };
        Some(threshold.saturating_sub(elapsed))
    }

    pub fn advance_timer(&mut self, timer: Timer, delta: i16) {
        let elapsed = &mut self.elapsed[timer as usize];
        *elapsed = elapsed.map(|elapsed| elapsed.strict_add_signed(delta));
    }

    fn is_running(&self, timer: Timer) -> bool {
        self.elapsed[timer as usize].is_some()
    }

    fn start_timer(&mut self, timer: Timer) {
        self.elapsed[timer as usize] = Some(0);
    }

    fn stop_timer(&mut self, timer: Timer) {
        self.elapsed[timer as usize] = None;
    }

    fn stop_timer_if(&mut self, timer: Timer, condition: bool) {
        if condition {
            self.stop_timer(timer);
        }
    }

    fn has_sensor_failed(&self) -> bool {
        self.is_sensor_frozen || !self.is_running(Timer::Sensor)
    }

    fn is_overloaded(&self) -> bool {
        !(-OVERLOAD_CN..=OVERLOAD_CN).contains(&self.median_cn)
    }

    fn compute_net_force_cn(&self) -> i16 {
        self.median_cn - self.tare_cn
    }

    fn has_hazard(&self, inputs: &Inputs) -> bool {
        inputs.emergency_stop
            || inputs.guard_open
            || !self.is_running(Timer::Host)
            || self.has_sensor_failed()
            || self.is_overloaded()
    }

    fn is_idle(&self) -> bool {
        !self.is_running(Timer::Permit)
            && !self.is_running(Timer::Contact)
            && !self.is_running(Timer::Stroke)
    }

    fn end_permit_if(&mut self, condition: bool) {
        self.stop_timer_if(Timer::Permit, condition);
        self.stop_timer_if(Timer::Contact, condition);
    }

    fn set_grip_closed(&mut self, is_closed: bool) {
        if self.is_grip_closed != is_closed {
            self.is_grip_closed = is_closed;
            self.start_timer(Timer::Grip);
        }
    }

    fn add_sample(&mut self, sample_cn: i16) {
        let [previous_cn, older_cn] = self.samples_cn;
        let is_repeat = sample_cn == previous_cn;
        let repeat_count = &mut self.elapsed[Timer::Repeats as usize];
        *repeat_count = is_repeat.then(|| repeat_count.unwrap_or(0) + 1);
        self.is_sensor_frozen =
            is_repeat && (self.is_sensor_frozen || *repeat_count == Some(FROZEN_REPEAT_COUNT));
        self.stop_timer_if(Timer::Repeats, self.is_sensor_frozen);
        self.start_timer(Timer::Sensor);

        let median_cn = sample_cn.clamp(previous_cn.min(older_cn), previous_cn.max(older_cn));
        self.stop_timer_if(Timer::Permit, (median_cn - self.median_cn).abs() > MAX_FORCE_STEP_CN);
        self.samples_cn = [sample_cn, previous_cn];
        self.median_cn = median_cn;

        if self.compute_net_force_cn() <= CONTACT_CN {
            self.rising_count = 0;
            self.trigger_count = 0;
        } else if self.compute_net_force_cn() < self.trigger_cn {
            self.rising_count = RAMP_SAMPLE_COUNT.min(self.rising_count + 1);
            self.trigger_count = 0;
        } else {
            self.trigger_count = RAMP_SAMPLE_COUNT.min(self.trigger_count + 1);
            self.stop_timer_if(Timer::Permit, self.rising_count < RAMP_SAMPLE_COUNT);
        }
    }

    /// Checks the `outputs` and the `status` after a step with `inputs`.
    pub fn check_step(
        &mut self,
        inputs: &Inputs,
        outputs: Outputs,
        status: &Status,
    ) -> CheckResult {
        if !self.is_initialized {
            self.is_initialized = true;
            self.is_grip_closed = inputs.holding;
        }
        for timer in [Timer::Host, Timer::Sensor, Timer::Permit, Timer::Contact, Timer::Grip] {
            self.stop_timer_if(timer, self.time_to_threshold(timer) == Some(0));
        }
        if let Some(sample_cn) = inputs.force_cn {
            self.add_sample(sample_cn);
        }
        let stroke_ms = if inputs.blade_closed { MIN_STROKE_MS } else { MAX_STROKE_MS };
        let is_stroke_over = self.elapsed[Timer::Stroke as usize] >= Some(stroke_ms);
        self.stop_timer_if(Timer::Stroke, self.has_hazard(inputs) || is_stroke_over);
        self.end_permit_if(self.has_hazard(inputs) || !inputs.parked);

        if outputs.grip && !self.is_grip_closed {
            check_rule(
                self.is_running(Timer::Permit),
                "closing the grip requires a valid, unused permit",
            )?;
            let has_ramped =
                self.rising_count == RAMP_SAMPLE_COUNT && self.trigger_count == RAMP_SAMPLE_COUNT;
            check_rule(has_ramped, "closing the grip requires a force ramp")?;
            self.stop_timer(Timer::Permit);
            self.start_timer(Timer::Contact);
            self.set_grip_closed(true);
        }
        if outputs.blade && !self.is_running(Timer::Stroke) {
            let has_grip_closed = self.elapsed[Timer::Contact as usize] >= Some(GRIP_TRAVEL_MS);
            check_rule(has_grip_closed, "a firing requires a permitted contact and a closed grip")?;
            check_rule(inputs.holding, "a firing requires a fruit in the grip")?;
            check_rule(
                self.compute_net_force_cn() > CONTACT_CN,
                "a firing requires contact with the branch",
            )?;
            self.stop_timer(Timer::Contact);
            self.start_timer(Timer::Stroke);
        }
        check_rule(outputs.blade == self.is_running(Timer::Stroke), "a stroke runs to its end")?;
        check_rule(
            outputs.grip == self.is_grip_closed,
            "only a contact or a command moves the grip",
        )?;
        check_rule(
            outputs.clear_to_move == status.clear_to_move,
            "the carrier's output equals its status flag",
        )?;
        self.check_status(inputs, status)
    }

    /// Checks the `status` after a `command` with a new sequence number.
    pub fn check_command(
        &mut self,
        inputs: &Inputs,
        command: &HostCommand,
        status: &Status,
    ) -> CheckResult {
        let was_idle = self.is_idle();
        self.start_timer(Timer::Host);
        self.is_arm_stowed = command.stowed;
        match command.action {
            Action::None | Action::Tare => {}
            Action::AcknowledgeRestart => self.is_restart_acknowledged = true,
            Action::OpenGrip => self.set_grip_closed(self.is_grip_closed && !was_idle),
            Action::Revoke => self.end_permit_if(true),
            Action::Abort | Action::Permit(_) => {
                self.end_permit_if(true);
                self.stop_timer(Timer::Stroke);
            }
        }
        if let Action::Permit(permit) = command.action
            && was_idle
            && self.may_grant(permit, inputs)
        {
            self.valid_ms = permit.valid_ms;
            self.trigger_cn = permit.trigger_cn;
            self.start_timer(Timer::Permit);
        }
        let may_tare =
            was_idle && command.action == Action::Tare && status.tare_cn.abs() <= MAX_TARE_CN;
        check_rule(
            may_tare || status.tare_cn == self.tare_cn,
            "only a tare command while idle changes the tare",
        )?;
        self.check_status(inputs, status)
    }

    fn may_grant(&self, permit: Permit, inputs: &Inputs) -> bool {
        self.is_restart_acknowledged
            && !self.has_hazard(inputs)
            && inputs.parked
            && inputs.blade_open
            && !self.is_grip_closed
            && !self.is_running(Timer::Grip)
            && permit.valid_ms <= MAX_PERMIT_MS
            && (MIN_TRIGGER_CN..=MAX_TRIGGER_CN).contains(&permit.trigger_cn)
            && self.compute_net_force_cn().abs() <= CONTACT_CN
    }

    fn check_status(&mut self, inputs: &Inputs, status: &Status) -> CheckResult {
        let is_permitted = status.cutter == Cutter::Permitted;
        let may_be_permitted = self.is_running(Timer::Permit) || self.is_running(Timer::Contact);
        check_rule(
            !is_permitted || may_be_permitted,
            "a permit is active only if no rule forbids it",
        )?;
        self.end_permit_if(!is_permitted);
        if !self.is_running(Timer::Permit) {
            self.valid_ms = 0;
            self.trigger_cn = 0;
            self.rising_count = 0;
            self.trigger_count = 0;
        }
        let is_cutting = status.cutter == Cutter::Cutting;
        check_rule(is_cutting == self.is_running(Timer::Stroke), "only a firing starts a stroke")?;
        let is_clear_to_move = self.is_arm_stowed
            && self.is_running(Timer::Host)
            && self.is_idle()
            && !(inputs.emergency_stop || inputs.guard_open);
        check_rule(
            status.clear_to_move == is_clear_to_move,
            "the carrier is cleared only by a connected host that reports a stowed arm",
        )?;
        check_rule(
            status.overload == self.is_overloaded(),
            "overload is measured from the calibrated zero",
        )?;
        check_rule(
            status.sensor_failed == self.has_sensor_failed(),
            "a frozen or timed-out sensor is reported as failed",
        )?;
        check_rule(
            status.restarted != self.is_restart_acknowledged,
            "a restart is reported until it is acknowledged",
        )
    }
}
