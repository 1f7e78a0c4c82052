//! Creates the permit for a cut, and derives its outcome from the control box's status.

use firmware_protocol::control_box::{
    CancelReason, Cutter, Grip, MAX_PERMIT_MS, Permit, Status as BoxStatus, TRIGGER_RANGE_CN,
};
use perception::SkipReason;
use safety::ContactZone;

/// A permit is valid for this multiple of the planned creep time, to allow for a slow arm.
const VALIDITY_FACTOR: f64 = 2.0;
const MILLISECONDS_PER_SECOND: f64 = 1e3;
const CENTINEWTONS_PER_NEWTON: f64 = 100.0;

/// The permit for a creep through `zone` that fires when the sensor reads `trigger_n`.
pub fn create_permit(zone: &ContactZone, creep_speed_mm_s: f64, trigger_n: f64) -> Permit {
    let valid_s = VALIDITY_FACTOR * zone.length_mm / creep_speed_mm_s;
    let trigger_cn = (trigger_n * CENTINEWTONS_PER_NEWTON) as i16;
    Permit {
        valid_ms: ((valid_s * MILLISECONDS_PER_SECOND) as u16).min(MAX_PERMIT_MS),
        trigger_cn: trigger_cn.clamp(*TRIGGER_RANGE_CN.start(), *TRIGGER_RANGE_CN.end()),
    }
}

pub enum PermitOutcome {
    /// The permit is active.
    Pending,
    /// The rim is on the branch, and the box fires once the grip holds a fruit.
    Gripping,
    Fired,
    /// The permit ended without a stroke, and the harvest can continue.
    Ended(SkipReason),
    /// The permit ended for a cause that needs the operator.
    Failed(CancelReason),
}

/// The box's counters before a permit. They show the outcome even if a reply is lost.
#[derive(Clone, Copy, Debug)]
pub struct PermitTracker {
    permit_count: u16,
    firing_count: u16,
}

impl PermitTracker {
    /// `status` must be from before the permit is sent.
    pub fn new(status: &BoxStatus) -> Self {
        Self { permit_count: status.permit_count, firing_count: status.firing_count }
    }

    /// `status` must be from after the permit was sent.
    pub fn get_outcome(self, status: &BoxStatus) -> PermitOutcome {
        if status.firing_count != self.firing_count {
            return PermitOutcome::Fired;
        }
        if status.permit_count == self.permit_count {
            return PermitOutcome::Ended(SkipReason::NotFired);
        }
        if status.cutter == Cutter::Permitted {
            let is_open = status.grip == Grip::Open;
            return if is_open { PermitOutcome::Pending } else { PermitOutcome::Gripping };
        }
        match status.cancel_reason {
            CancelReason::Expired => PermitOutcome::Ended(SkipReason::NoContact),
            CancelReason::GripEmpty => PermitOutcome::Ended(SkipReason::GripEmpty),
            CancelReason::Preloaded | CancelReason::ForceStep => {
                PermitOutcome::Ended(SkipReason::EarlyContact)
            }
            CancelReason::None
            | CancelReason::Revoked
            | CancelReason::HostLost
            | CancelReason::Unparked => PermitOutcome::Ended(SkipReason::NotFired),
            CancelReason::NotReady
            | CancelReason::Jammed
            | CancelReason::EmergencyStop
            | CancelReason::GuardOpen
            | CancelReason::SensorFailed
            | CancelReason::Overload => PermitOutcome::Failed(status.cancel_reason),
        }
    }
}
