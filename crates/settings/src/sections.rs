//! The sections of the settings file that hold plain values.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

const BYTES_PER_MB: u64 = 1_000_000;

/// The section `[control_box]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ControlBoxConfig {
    /// The serial device.
    pub port: PathBuf,
}

/// The section `[motion]`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MotionLimits {
    /// The maximum speed of any joint.
    pub joint_speed_deg_s: f64,
    /// The maximum acceleration of any joint.
    pub joint_acceleration_deg_s2: f64,
    /// The maximum speed of the TCP.
    pub tool_speed_mm_s: f64,
}

/// The section `[detector]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DetectorConfig {
    /// The model file. Without a path, the embedded model is used.
    pub model: Option<PathBuf>,
    /// The minimum detection score. Without a value, the model's own threshold is used.
    pub confidence: Option<f32>,
    /// The inference device.
    pub device: DetectorDevice,
    /// The classes of the fruit to pick.
    pub pick_classes: Vec<String>,
    /// The classes whose detections are discarded.
    pub ignore_classes: Vec<String>,
}

/// The device on which the detector runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DetectorDevice {
    /// A GPU if the build and the machine have one, and otherwise the CPU.
    Auto,
    /// The CPU, in single precision.
    Cpu,
    /// The first NVIDIA GPU. Its absence is an error.
    Cuda,
}

/// The section `[picking]`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PickingConfig {
    /// The minimum number of frames in which a fruit must be detected.
    pub min_detections: usize,
    /// The minimum width of the body, without bracts.
    pub min_width_mm: f64,
    /// The maximum width of the body, without bracts.
    pub max_width_mm: f64,
    /// The minimum fraction of the visible skin that is red or yellow.
    pub min_ripe_color_fraction: f64,
    /// The maximum angle between the fruit's axis and the direction to the robot.
    pub max_facing_angle_deg: f64,
    /// The maximum sway amplitude.
    pub max_sway_mm: f64,
    /// How the approach direction is selected.
    pub approach: ApproachMode,
    /// Whether the robot, beyond the clear radius, may enter only space that was observed to be free.
    pub require_observed_space: bool,
}

/// How the planner selects the approach direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ApproachMode {
    /// The direction is optimised for each fruit.
    Free,
    /// The tool keeps the orientation of the survey pose.
    Straight,
}

/// The section `[force]`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForceThresholds {
    /// The force on the rim that triggers the cut.
    pub cut_trigger_n: f64,
    /// The force that indicates an unexpected contact.
    pub collision_threshold_n: f64,
    /// The pull, during the withdrawal, that indicates an uncut stalk.
    pub uncut_pull_threshold_n: f64,
}

/// The section `[row]`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RowConfig {
    /// Whether picking restarts each time that the carrier has moved and parked.
    pub pick_at_each_stop: bool,
}

/// The section `[dashboard]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DashboardConfig {
    /// The address to which the HTTP server binds.
    pub listen: SocketAddr,
    /// The accepted `Host` names, in addition to localhost and IP addresses.
    pub hosts: Vec<String>,
}

/// The section `[recorder]`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecorderConfig {
    /// The maximum total size of the recordings.
    pub quota_mb: u32,
}

impl RecorderConfig {
    /// `quota_mb` in bytes.
    pub fn quota_bytes(self) -> u64 {
        u64::from(self.quota_mb) * BYTES_PER_MB
    }
}
