//! The control box's holding registers: a command that the host writes, and a status that it reads.

/// The first status register: the device code `DF`, then the version of this register map.
const DEVICE_ID: u16 = 0xDF01;

/// Declares an enum that is encoded in one register.
macro_rules! register_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $code:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$variant_doc])* $variant = $code,)* }

        impl $name {
            fn decode(code: u16) -> Option<Self> {
                match code { $($code => Some(Self::$variant),)* _ => None }
            }
        }
    };
}

register_enum! {
    /// The state of the cutter.
    Cutter {
        /// The blade is open, and there is no permit.
        #[default]
        Safe = 0,
        /// A permit is active: contact closes the grip, and the blade fires if the grip holds a fruit.
        Permitted = 1,
        /// The blade is driven.
        Cutting = 2,
        /// The blade is not driven, and is not yet open.
        Reopening = 3,
    }
}

register_enum! {
    /// The state of the grip.
    Grip {
        /// Fully open.
        #[default]
        Open = 0,
        /// Moving to the closed position.
        Closing = 1,
        /// Fully closed.
        Closed = 2,
        /// Moving to the open position.
        Opening = 3,
    }
}

register_enum! {
    /// The reason why a permit was rejected or cancelled, or a stroke ended early.
    CancelReason {
        /// Nothing was cancelled.
        #[default]
        None = 0,
        /// The host sent a revoke or an abort.
        Revoked = 1,
        /// The permit's `valid_ms` elapsed, or the rim left the branch while the grip closed.
        Expired = 2,
        /// The host's heartbeat timed out.
        HostLost = 3,
        /// The emergency stop is pressed.
        EmergencyStop = 4,
        /// The guard is open.
        GuardOpen = 5,
        /// The force signal is frozen or has timed out.
        SensorFailed = 6,
        /// The force exceeded the overload limit.
        Overload = 7,
        /// The force exceeded the contact threshold when the permit arrived.
        Preloaded = 8,
        /// The force rose too steeply, which indicates a rigid obstacle or a faulty sensor.
        ForceStep = 9,
        /// A restart was unacknowledged, the blade or the grip was not open, or a value was out of range.
        NotReady = 10,
        /// The blade did not reach the end of its stroke.
        Jammed = 11,
        /// The carrier is not parked.
        Unparked = 12,
        /// The grip closed, and its switch detected no fruit.
        GripEmpty = 13,
    }
}

/// The authorisation for one firing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Permit {
    /// The time after which the permit expires.
    pub valid_ms: u16,
    /// The force above the tare that indicates the rim's contact with the branch.
    pub trigger_cn: i16,
}

/// The operation that a command requests. Every action except `Permit` is idempotent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// No operation. The command is only a heartbeat.
    None,
    /// Sets the tare to the current force.
    Tare,
    /// Requests a permit.
    Permit(Permit),
    /// Cancels a permit, and lets a stroke finish.
    Revoke,
    /// Cancels a permit, and ends a stroke immediately.
    Abort,
    /// Opens the grip. Only the interlock closes the grip, before it fires.
    OpenGrip,
    /// Clears [`Status::restarted`]. While that flag is set, every permit is rejected.
    AcknowledgeRestart,
}

/// The contents of the registers that the host writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostCommand {
    /// The sequence number. A command that repeats the previous number is ignored.
    pub sequence: u16,
    /// The requested operation.
    pub action: Action,
    /// The arm is stowed and stationary, so the carrier may move.
    pub stowed: bool,
}

impl HostCommand {
    /// The address of the first register.
    pub const ADDRESS: u16 = 0;
    /// The number of registers. A request must write all of them.
    pub const LEN: usize = 5;

    /// Encodes the command as register values.
    pub fn encode(&self) -> [u16; Self::LEN] {
        let (action_code, valid_ms, trigger_cn) = match self.action {
            Action::None => (0, 0, 0),
            Action::Tare => (1, 0, 0),
            Action::Permit(Permit { valid_ms, trigger_cn }) => (2, valid_ms, trigger_cn),
            Action::Revoke => (3, 0, 0),
            Action::Abort => (4, 0, 0),
            Action::OpenGrip => (5, 0, 0),
            Action::AcknowledgeRestart => (6, 0, 0),
        };
        [self.sequence, action_code, valid_ms, trigger_cn.cast_unsigned(), self.stowed.into()]
    }

    /// Decodes `registers`. `None` if the action code is unknown, or if `stowed` is neither 0 nor 1.
    pub fn decode(registers: [u16; Self::LEN]) -> Option<Self> {
        let [sequence, action_code, valid_ms, trigger_cn, stowed @ (0 | 1)] = registers else {
            return None;
        };
        let action = match action_code {
            0 => Action::None,
            1 => Action::Tare,
            2 => Action::Permit(Permit { valid_ms, trigger_cn: trigger_cn.cast_signed() }),
            3 => Action::Revoke,
            4 => Action::Abort,
            5 => Action::OpenGrip,
            6 => Action::AcknowledgeRestart,
            _ => return None,
        };
        Some(Self { sequence, action, stowed: stowed == 1 })
    }
}

/// The contents of the registers that the host reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// The sequence number of the last command.
    pub sequence: u16,
    /// The hard-wired emergency stop is pressed.
    pub emergency_stop: bool,
    /// The guard is open.
    pub guard_open: bool,
    /// The force signal is frozen or has timed out.
    pub sensor_failed: bool,
    /// The force exceeds [`super::OVERLOAD_CN`].
    pub overload: bool,
    /// The grip's switch detects a fruit.
    pub holding: bool,
    /// The host has not sent [`Action::AcknowledgeRestart`] since power-on.
    pub restarted: bool,
    /// The carrier reports that it is parked.
    pub parked: bool,
    /// The basket's sensor reports that the basket is full.
    pub basket_full: bool,
    /// The output that permits the carrier to move is on.
    pub clear_to_move: bool,
    /// The cutter's state.
    pub cutter: Cutter,
    /// The grip's state.
    pub grip: Grip,
    /// The force on the cup minus the tare. A pull is negative.
    pub force_cn: i16,
    /// The wrapping count of permits since power-on, including rejected permits.
    pub permit_count: u16,
    /// The wrapping count of firings since power-on.
    pub firing_count: u16,
    /// The reason why the last permit or stroke was rejected or cancelled.
    pub cancel_reason: CancelReason,
    /// The tare, relative to the calibrated zero.
    pub tare_cn: i16,
}

impl Status {
    /// The address of the first register.
    pub const ADDRESS: u16 = 100;
    /// The number of registers.
    pub const LEN: usize = 10;

    /// Encodes the status as register values.
    pub fn encode(&self) -> [u16; Self::LEN] {
        let flags = [
            self.emergency_stop,
            self.guard_open,
            self.sensor_failed,
            self.overload,
            self.holding,
            self.restarted,
            self.parked,
            self.basket_full,
            self.clear_to_move,
        ];
        let flags = flags.into_iter().zip(0..).map(|(is_set, bit)| u16::from(is_set) << bit).sum();
        [
            DEVICE_ID,
            self.sequence,
            flags,
            self.cutter as u16,
            self.grip as u16,
            self.force_cn.cast_unsigned(),
            self.permit_count,
            self.firing_count,
            self.cancel_reason as u16,
            self.tare_cn.cast_unsigned(),
        ]
    }

    /// Decodes `registers`. `None` if the device ID or a state code is unknown.
    pub fn decode(registers: [u16; Self::LEN]) -> Option<Self> {
        let [
            DEVICE_ID,
            sequence,
            flags,
            cutter,
            grip,
            force_cn,
            permit_count,
            firing_count,
            cancel_reason,
            tare_cn,
        ] = registers
        else {
            return None;
        };
        let is_bit_set = |bit: u16| flags >> bit & 1 == 1;
        Some(Self {
            sequence,
            emergency_stop: is_bit_set(0),
            guard_open: is_bit_set(1),
            sensor_failed: is_bit_set(2),
            overload: is_bit_set(3),
            holding: is_bit_set(4),
            restarted: is_bit_set(5),
            parked: is_bit_set(6),
            basket_full: is_bit_set(7),
            clear_to_move: is_bit_set(8),
            cutter: Cutter::decode(cutter)?,
            grip: Grip::decode(grip)?,
            force_cn: force_cn.cast_signed(),
            permit_count,
            firing_count,
            cancel_reason: CancelReason::decode(cancel_reason)?,
            tare_cn: tare_cn.cast_signed(),
        })
    }
}

/// Serialises the register values, so that a renamed field cannot change a recording.
#[cfg(feature = "serde")]
impl serde::Serialize for Status {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.encode().serialize(serializer)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Status {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::decode(serde::Deserialize::deserialize(deserializer)?).ok_or_else(|| {
            serde::de::Error::custom("control box status: unknown device ID or state code")
        })
    }
}
