//! Version 1 of the robot state in a recording's header.
//!
//! The JSON names are part of the recording format. To change one, add a version and a migration.

use std::time::Duration;

use firmware_protocol::control_box::Status as BoxStatus;
use geometry::{Joints, Point, Vector};
use serde::{Deserialize, Serialize};

use super::{ArmState, ConnectionState, JointStateBuffer, RobotState};

/// The stored form of a [`RobotState`].
#[derive(Serialize, Deserialize)]
pub struct RobotStateSnapshot {
    arm: ConnectionSnapshot<ArmSnapshot>,
    #[serde(rename = "joints")]
    joint_history: JointHistorySnapshot,
    /// The status is stored as its Modbus registers.
    control_box: ConnectionSnapshot<BoxStatus>,
    camera: ConnectionSnapshot<()>,
    disk: ConnectionSnapshot<()>,
    #[serde(rename = "orders_pending")]
    pending_box_commands: usize,
    #[serde(rename = "feedback_round")]
    feedback_period: Duration,
    #[serde(rename = "arm_wanted")]
    arm_port_requested: bool,
    #[serde(default)]
    arm_port_failed: bool,
    #[serde(default, rename = "opens_still")]
    arm_opens_at_startup: bool,
    #[serde(rename = "page_time")]
    feedback_latency: Duration,
    force_gain: f64,
    #[serde(rename = "reopening_since")]
    blade_reopening_since: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
enum ConnectionSnapshot<T> {
    Closed,
    #[serde(rename = "Up")]
    Connected {
        latest: T,
        #[serde(rename = "at")]
        received_at: Duration,
    },
    #[serde(rename = "Down")]
    Failed(String),
}

#[derive(Serialize, Deserialize)]
struct ArmSnapshot {
    joints: Joints,
    #[serde(rename = "new_joints")]
    updated_joints: [bool; 6],
    #[serde(rename = "position")]
    flange_position: Point,
    origin_mm: Vector,
    #[serde(rename = "still")]
    is_stationary: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct JointHistorySnapshot {
    pub samples: [Vec<(Duration, f64)>; 6],
    #[serde(rename = "doubted")]
    pub is_outlier: [bool; 6],
    #[serde(rename = "last_round")]
    pub previous_cycle: Option<(Joints, Point)>,
    #[serde(rename = "still")]
    pub is_stationary: bool,
    #[serde(rename = "moved_at")]
    pub last_motion_at: Option<Duration>,
}

impl RobotState {
    /// Converts the state to its stored form.
    pub fn take_snapshot(&self) -> RobotStateSnapshot {
        RobotStateSnapshot {
            arm: ConnectionSnapshot::from_state(&self.arm),
            joint_history: self.joint_history.take_snapshot(),
            control_box: ConnectionSnapshot::from_state(&self.control_box),
            camera: ConnectionSnapshot::from_state(&self.camera),
            disk: ConnectionSnapshot::from_state(&self.disk),
            pending_box_commands: self.pending_box_commands,
            feedback_period: self.feedback_period,
            arm_port_requested: self.arm_port_requested,
            arm_port_failed: self.arm_port_failed,
            arm_opens_at_startup: self.arm_opens_at_startup,
            feedback_latency: self.feedback_latency,
            force_gain: self.force_gain,
            blade_reopening_since: self.blade_reopening_since,
        }
    }

    /// Restores the state that produced `snapshot`.
    pub fn from_snapshot(snapshot: RobotStateSnapshot) -> Self {
        Self {
            arm: snapshot.arm.into_state(),
            joint_history: JointStateBuffer::from_snapshot(snapshot.joint_history),
            control_box: snapshot.control_box.into_state(),
            camera: snapshot.camera.into_state(),
            disk: snapshot.disk.into_state(),
            pending_box_commands: snapshot.pending_box_commands,
            feedback_period: snapshot.feedback_period,
            arm_port_requested: snapshot.arm_port_requested,
            arm_port_failed: snapshot.arm_port_failed,
            arm_opens_at_startup: snapshot.arm_opens_at_startup,
            feedback_latency: snapshot.feedback_latency,
            force_gain: snapshot.force_gain,
            blade_reopening_since: snapshot.blade_reopening_since,
        }
    }
}

impl<T> ConnectionSnapshot<T> {
    fn from_state<Reading: Copy + Into<T>>(state: &ConnectionState<Reading>) -> Self {
        match *state {
            ConnectionState::Closed => Self::Closed,
            ConnectionState::Connected { latest, received_at } => {
                Self::Connected { latest: latest.into(), received_at }
            }
            ConnectionState::Failed(ref message) => Self::Failed(message.clone()),
        }
    }

    fn into_state<Reading: From<T>>(self) -> ConnectionState<Reading> {
        match self {
            Self::Closed => ConnectionState::Closed,
            Self::Connected { latest, received_at } => {
                ConnectionState::Connected { latest: latest.into(), received_at }
            }
            Self::Failed(message) => ConnectionState::Failed(message),
        }
    }
}

impl From<ArmState> for ArmSnapshot {
    fn from(state: ArmState) -> Self {
        let ArmState { joints, updated_joints, flange_position, origin_mm, is_stationary } = state;
        Self { joints, updated_joints, flange_position, origin_mm, is_stationary }
    }
}

impl From<ArmSnapshot> for ArmState {
    fn from(arm: ArmSnapshot) -> Self {
        let ArmSnapshot { joints, updated_joints, flange_position, origin_mm, is_stationary } = arm;
        Self { joints, updated_joints, flange_position, origin_mm, is_stationary }
    }
}
