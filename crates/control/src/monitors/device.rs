//! The device checks that need state: a jammed stroke, and an arm that moves without a command.

use std::time::Duration;

use firmware_protocol::control_box::CancelReason;
use safety::fault::Fault;
use safety::robot_state::RobotState;

use crate::snapshot_v1::CycleSnapshot;

#[derive(Default)]
pub struct DeviceMonitor {
    /// The firing count of the last jam that was reported. The box shows a jam until the next permit.
    reported_jam_firing: Option<u16>,
    /// When the arm was last either stationary or executing a trajectory.
    last_expected_motion_at: Duration,
}

impl DeviceMonitor {
    pub fn from_snapshot(snapshot: &CycleSnapshot) -> Self {
        Self {
            reported_jam_firing: snapshot.reported_jam_firing,
            last_expected_motion_at: snapshot.last_expected_motion_at,
        }
    }

    pub fn reported_jam_firing(&self) -> Option<u16> {
        self.reported_jam_firing
    }

    pub fn last_expected_motion_at(&self) -> Duration {
        self.last_expected_motion_at
    }

    /// Call whenever the arm is stationary or executing a trajectory.
    pub fn record_expected_motion(&mut self, now: Duration) {
        self.last_expected_motion_at = now;
    }

    /// Fails on a fault in `robot_state`, once for each jam, and if the arm has moved without a
    /// command for longer than `settle_timeout`.
    pub fn check_devices(
        &mut self,
        now: Duration,
        robot_state: &RobotState,
        settle_timeout: Duration,
    ) -> Result<(), Fault> {
        let (status, _) = robot_state.check_motion_devices(now)?;
        let firing = Some(status.firing_count);
        if status.cancel_reason == CancelReason::Jammed && self.reported_jam_firing != firing {
            self.reported_jam_firing = firing;
            return Err(Fault::BladeJammed);
        }
        if now - self.last_expected_motion_at > settle_timeout {
            return Err(Fault::ArmSettleTimeout { timeout: settle_timeout });
        }
        Ok(())
    }
}
