//! The interlock between the arm and the carrier: only one of them may move at a time.

use std::time::Duration;

use super::{Authorized, SafetyGate};
use crate::robot_state::{ArmState, RobotState};

/// Maximum joint distance from the survey pose at which the arm counts as stowed.
const STOWED_TOLERANCE_DEG: f64 = 0.6;
/// The arm may still move slowly for this long after its feedback last showed motion.
const SETTLE_TIME: Duration = Duration::from_millis(300);

/// The signal to the control box that the arm is at the survey pose and will stay there.
#[derive(Debug)]
pub struct Stowed(pub bool);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CarrierInterlock {
    /// The stowed signal is set, so the carrier may move.
    Released,
    /// The stowed signal is cleared, and the control box has not acknowledged that.
    LockRequested,
    /// The control box has withdrawn clear-to-move, so the arm may move.
    Locked,
}

impl SafetyGate {
    /// Requires a new acknowledgement of the lock, after the control box's driver has restarted.
    pub fn reset_box_state(&mut self) {
        self.carrier = CarrierInterlock::LockRequested;
    }

    /// Updates the interlock, and returns the stowed signal if it has changed. `is_idle` means that no
    /// motion is planned.
    pub fn authorize_stowed_signal(
        &mut self,
        now: Duration,
        is_idle: bool,
        robot_state: &RobotState,
    ) -> Option<Authorized<Stowed>> {
        let is_at_survey_pose = |arm: &ArmState| {
            arm.is_stationary
                && arm.joints.compute_distance_deg(&self.survey_pose) <= STOWED_TOLERANCE_DEG
        };
        let is_stowed = is_idle
            && self.tracking.is_queue_drained(now)
            && !robot_state.joint_history.has_moved_within(now, SETTLE_TIME)
            && robot_state.get_fresh_arm_state(now).is_some_and(is_at_survey_pose);
        let is_lock_acknowledged =
            robot_state.acknowledged_box_status().is_some_and(|status| !status.clear_to_move);
        let was_stowed = self.carrier == CarrierInterlock::Released;
        self.carrier = match self.carrier {
            _ if is_stowed => CarrierInterlock::Released,
            CarrierInterlock::LockRequested if is_lock_acknowledged => CarrierInterlock::Locked,
            CarrierInterlock::Released | CarrierInterlock::LockRequested => {
                CarrierInterlock::LockRequested
            }
            CarrierInterlock::Locked => CarrierInterlock::Locked,
        };
        (is_stowed != was_stowed).then_some(Authorized(Stowed(is_stowed)))
    }
}
