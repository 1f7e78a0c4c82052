//! The latest reading from each device, and the checks that depend only on those readings.

mod arm_state;
mod connection;
mod health;
mod joint_state_buffer;
mod snapshot_v1;

use std::time::Duration;

use firmware_protocol::control_box::{Cutter, Status as BoxStatus};
use settings::Settings;

pub use self::arm_state::{ArmState, JointState};
pub use self::connection::ConnectionState;
pub use self::health::{DeviceHealth, DeviceHealthSummary};
pub use self::joint_state_buffer::JointStateBuffer;
pub use self::snapshot_v1::RobotStateSnapshot;
use crate::fault::{Actuator, Fault};

/// The maximum duration of the homing that some arms perform when their port opens.
pub const HOMING_TIMEOUT: Duration = Duration::from_secs(120);
/// An arm may pause between joints while homing, so it must be stationary for this long afterwards.
pub const HOMING_SETTLE_TIME: Duration = Duration::from_millis(1500);
/// A device that sends nothing for this long is disconnected. The gate stops streaming much earlier.
const CONNECTION_TIMEOUT: Duration = Duration::from_millis(700);
/// Line noise can delay the arm's feedback by this much beyond one feedback period.
const FEEDBACK_JITTER: Duration = Duration::from_millis(60);
/// Three times the 0.4 s in which the blade normally reopens.
const BLADE_REOPEN_TIMEOUT: Duration = Duration::from_millis(1200);
const CENTINEWTONS_PER_NEWTON: f64 = 100.0;

/// The device or service behind an actor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    /// The arm.
    Arm,
    /// The control box.
    ControlBox,
    /// The camera and the detector.
    Camera,
    /// The planner.
    Planner,
    /// The state directory.
    Disk,
}

/// The latest reading from each device. Only its owner updates it, from events and sent commands.
#[derive(Clone, Debug, Default)]
pub struct RobotState {
    /// The arm's connection.
    pub arm: ConnectionState<ArmState>,
    /// The arm's recent joint angles.
    pub joint_history: JointStateBuffer,
    /// The control box's connection.
    pub control_box: ConnectionState<BoxStatus>,
    /// The camera's connection. Each frame counts as a reading.
    pub camera: ConnectionState<()>,
    /// `Failed` while the retreat path cannot be saved.
    pub disk: ConnectionState<()>,
    /// The number of commands to the control box that its latest status does not reflect yet.
    pub pending_box_commands: usize,
    /// The duration of one complete cycle of the arm's feedback.
    pub feedback_period: Duration,
    /// The ratio of measured to applied force.
    pub force_gain: f64,
    /// The arm's driver has been commanded to open the port, or opens it at startup.
    arm_port_requested: bool,
    /// The arm's driver has failed since the last command to open the port.
    arm_port_failed: bool,
    arm_opens_at_startup: bool,
    /// The transmission time of one feedback message, which is its age on arrival.
    feedback_latency: Duration,
    blade_reopening_since: Option<Duration>,
}

impl RobotState {
    /// Creates a state with no readings.
    pub fn new(settings: &Settings) -> Self {
        let arm = &settings.arm;
        Self {
            feedback_period: arm.feedback_period(),
            force_gain: settings.calibration.force_gain(),
            arm_port_requested: arm.open_at_startup,
            arm_opens_at_startup: arm.open_at_startup,
            feedback_latency: arm.compute_transmit_time(arm.feedback_packet_len()),
            ..Self::default()
        }
    }

    /// Records a feedback message that arrived at `now`.
    pub fn update_arm(&mut self, now: Duration, state: JointState) {
        // After a gap in the feedback, the values that this message does not update may be outdated.
        if self.get_fresh_arm_state(now).is_none() {
            self.joint_history.reset_feedback_cycle();
        }
        let measured_at = now.saturating_sub(self.feedback_latency);
        let latest = self.joint_history.add_sample(measured_at, state);
        self.arm = ConnectionState::Connected { latest, received_at: now };
    }

    /// Records a `status` that reflects `acknowledged_count` more of the pending commands.
    pub fn update_box(&mut self, now: Duration, status: BoxStatus, acknowledged_count: usize) {
        self.control_box = ConnectionState::Connected { latest: status, received_at: now };
        self.pending_box_commands -= acknowledged_count;
        if status.cutter == Cutter::Reopening {
            self.blade_reopening_since.get_or_insert(now);
        } else {
            self.blade_reopening_since = None;
        }
    }

    /// Records an error from the driver of `device`.
    pub fn set_device_error(&mut self, device: Device, message: String) {
        match device {
            Device::Arm => {
                self.arm = ConnectionState::Failed(message);
                self.joint_history = JointStateBuffer::default();
            }
            Device::ControlBox => self.control_box = ConnectionState::Failed(message),
            Device::Camera => self.camera = ConnectionState::Failed(message),
            Device::Disk => self.disk = ConnectionState::Failed(message),
            Device::Planner => {}
        }
    }

    /// Records that the actor of `device` has failed, which discards its queued commands.
    pub fn record_actor_failure(&mut self, device: Device, message: String) {
        self.set_device_error(device, message);
        match device {
            Device::Arm => self.arm_port_failed = true,
            Device::ControlBox => self.pending_box_commands = 0,
            Device::Camera | Device::Planner | Device::Disk => {}
        }
    }

    /// Records a command to open the arm's port, and clears the error of the previous connection.
    pub fn record_arm_port_request(&mut self) {
        if self.arm.error().is_some() {
            self.arm = ConnectionState::Closed;
        }
        self.arm_port_requested = true;
        self.arm_port_failed = false;
    }

    /// Reports a failed port that opens only on request as closed, since its error may be outdated.
    pub fn clear_failed_port_request(&mut self) {
        if self.arm_port_failed && !self.arm_opens_at_startup {
            self.arm_port_requested = false;
        }
    }

    /// The control box's latest status, if it reflects every command.
    pub fn acknowledged_box_status(&self) -> Option<&BoxStatus> {
        self.control_box.latest().filter(|_| self.pending_box_commands == 0)
    }

    /// The arm's latest state, unless it is older than one feedback period plus jitter.
    pub fn get_fresh_arm_state(&self, now: Duration) -> Option<&ArmState> {
        self.arm.get_if_fresh(now, self.feedback_period + FEEDBACK_JITTER)
    }

    /// The axial force on the cup: positive for a push, and zero without a reading.
    pub fn force_n(&self) -> f64 {
        self.control_box.latest().map_or(0.0, |status| {
            f64::from(status.force_cn) / CENTINEWTONS_PER_NEWTON / self.force_gain
        })
    }

    /// The arm's state, or a fault if the arm is disconnected.
    pub fn check_arm(&self, now: Duration) -> Result<&ArmState, Fault> {
        let timeout = CONNECTION_TIMEOUT + self.feedback_period;
        self.arm.require_reading(now, timeout).map_err(Fault::ArmConnectionLost)
    }

    /// Like [`Self::check_arm`], but passes an arm whose port is closed or has failed.
    pub fn check_arm_if_connected(&self, now: Duration) -> Result<(), Fault> {
        if self.arm.latest().is_some() {
            self.check_arm(now)?;
        }
        Ok(())
    }

    /// The control box's status, or the first fault that it shows. An unacknowledged restart passes.
    pub fn check_box(&self, now: Duration) -> Result<&BoxStatus, Fault> {
        let status = self
            .control_box
            .require_reading(now, CONNECTION_TIMEOUT)
            .map_err(Fault::BoxConnectionLost)?;
        if status.emergency_stop {
            Err(Fault::EmergencyStop)
        } else if status.guard_open {
            Err(Fault::GuardOpen)
        } else if status.sensor_failed {
            Err(Fault::ForceSensorFailed)
        } else if status.overload {
            Err(Fault::ForceOverload)
        } else if self.blade_reopening_since.is_some_and(|since| now - since > BLADE_REOPEN_TIMEOUT)
        {
            Err(Fault::ActuatorTimeout { actuator: Actuator::Blade, timeout: BLADE_REOPEN_TIMEOUT })
        } else {
            Ok(status)
        }
    }

    /// Checks every precondition of motion on the control box, and then on the arm.
    pub fn check_motion_devices(&self, now: Duration) -> Result<(&BoxStatus, &ArmState), Fault> {
        let status = self.check_box(now)?;
        if status.restarted {
            return Err(Fault::BoxRestarted);
        }
        Ok((status, self.check_arm(now)?))
    }

    /// The health of each device, for the status.
    pub fn get_device_health(&self, now: Duration) -> DeviceHealthSummary {
        let arm = match self.arm {
            _ if !self.arm_port_requested => DeviceHealth::Closed,
            ConnectionState::Closed => DeviceHealth::AwaitingResponse,
            _ => DeviceHealth::from_fault(self.check_arm(now).err()),
        };
        let control_box = match self.control_box {
            ConnectionState::Closed => DeviceHealth::AwaitingResponse,
            _ => DeviceHealth::from_fault(self.check_box(now).err()),
        };
        let camera_fault = self.camera.error().map(|message| Fault::CameraFailed(message.into()));
        let disk = self.disk.error().map_or(DeviceHealth::Ok, |message| {
            DeviceHealth::Failed(format!(
                "disk: recording has stopped ({message}), so after a restart the tool would withdraw without a saved retreat path; free space in the state directory"
            ))
        });
        DeviceHealthSummary {
            arm,
            control_box,
            camera: DeviceHealth::from_fault(camera_fault),
            disk,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_feedback_gap_standstill_needs_two_complete_cycles() {
        let mut robot_state = RobotState::new(&Settings::default());
        let messages = [(0, true), (40, true), (2000, false), (2010, true), (2050, true)];
        let is_stationary = messages.map(|(time_ms, is_cycle_complete)| {
            let now = Duration::from_millis(time_ms);
            let state =
                JointState { updated_joints: [true; 6], is_cycle_complete, ..Default::default() };
            robot_state.update_arm(now, state);
            robot_state.get_fresh_arm_state(now).unwrap().is_stationary
        });
        assert_eq!(is_stationary, [false, true, false, false, true]);
    }
}
