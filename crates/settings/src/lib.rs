//! Typed, validated settings. `config/pickd.toml` holds the defaults and documents each key.

mod arm;
mod calibration_file;
mod camera;
mod crop;
mod emulated;
mod keep_out;
mod loading;
mod migration;
mod poses;
mod required;
mod sections;
mod sensor;
mod validation;

use std::path::PathBuf;

use calibration::Calibration;
use geometry::{Arm, Cup, Joints, Mount, Robot};
use serde::{Deserialize, Serialize};

pub use self::arm::ArmConfig;
pub use self::calibration_file::CalibrationFile;
pub use self::camera::{CameraConfig, DepthMode, ZedConfig};
pub use self::crop::{Blade, CropProfile, Gaussian, StalkRange};
pub use self::emulated::EMULATED_SETTINGS_FILE;
pub use self::keep_out::KeepOut;
pub use self::migration::SETTINGS_FORMAT;
pub use self::poses::{PoseConfig, can_detect_horizontal_wires, excites_wrist_joints};
pub use self::sections::{
    ApproachMode, ControlBoxConfig, DashboardConfig, DetectorConfig, DetectorDevice,
    ForceThresholds, MotionLimits, PickingConfig, RecorderConfig, RowConfig,
};
pub use self::sensor::{DepthNoise, SensorModel};

/// All settings of a rig. Each section's field has the name of its TOML table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Always [`SETTINGS_FORMAT`], since an older file is migrated on loading.
    format: u32,
    /// The calibration's path, if the calibration is not in the state directory.
    pub calibration_file: Option<PathBuf>,
    /// The rig's calibration, which is loaded separately.
    #[serde(skip)]
    pub calibration: Calibration,
    /// The absolute path of the settings file, if there is one.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    /// The tool dimensions that come from the defaults, and not from the user.
    #[serde(skip)]
    unstated_tool_keys: Vec<required::Key>,
    /// The arm's geometry and serial link.
    pub arm: ArmConfig,
    /// The control box's serial link.
    pub control_box: ControlBoxConfig,
    /// The cup's nominal dimensions.
    pub cup: Cup,
    /// The blade's dimensions.
    pub blade: Blade,
    /// The priors on the fruit and its branch.
    pub crop: CropProfile,
    /// The camera's source and nominal extrinsics.
    pub camera: CameraConfig,
    /// The depth noise model.
    pub sensor: SensorModel,
    /// The speed and acceleration limits.
    pub motion: MotionLimits,
    /// The survey and scan poses.
    pub poses: PoseConfig,
    /// The detector's model and classes.
    pub detector: DetectorConfig,
    /// The criteria for picking a fruit.
    pub picking: PickingConfig,
    /// The force thresholds.
    pub force: ForceThresholds,
    /// The behaviour on a carrier.
    pub row: RowConfig,
    /// The dashboard's HTTP server.
    pub dashboard: DashboardConfig,
    /// The flight recorder.
    pub recorder: RecorderConfig,
    /// The volumes that the robot must not enter.
    #[serde(default)]
    pub keep_out: Vec<KeepOut>,
}

impl Default for Settings {
    fn default() -> Self {
        Self::parse("").expect("the built-in settings are valid")
    }
}

impl Settings {
    /// The keys that `pickctl hil` measures on the hardware, each with its value as TOML.
    pub fn list_measured_keys(&self) -> [(&'static str, String); 8] {
        let Self { arm, motion, force, .. } = self;
        [
            ("arm.feedback_format", format!("\"{}-byte\"", arm.feedback_packet_len())),
            ("arm.baud", arm.baud.to_string()),
            ("arm.feedback_period_ms", arm.feedback_period_ms.to_string()),
            ("arm.open_at_startup", arm.open_at_startup.to_string()),
            ("arm.segment_ms", arm.segment_ms.to_string()),
            ("arm.dwell_ms", arm.dwell_ms.to_string()),
            ("motion.joint_speed_deg_s", format!("{:.1}", motion.joint_speed_deg_s)),
            ("force.collision_threshold_n", format!("{:.1}", force.collision_threshold_n)),
        ]
    }

    /// The pose in which the arm rests and starts each scan.
    pub fn survey_pose(&self) -> Joints {
        self.poses.survey
    }

    /// Sets `camera.mount`.
    pub fn set_mount(&mut self, mount: Mount) {
        self.camera.mount = mount;
    }

    /// The robot description from the settings alone, without the calibration.
    pub fn build_nominal_robot(&self) -> Robot {
        Robot {
            arm: Arm::nominal(self.arm.size).with_length_offsets(self.arm.link_length_offsets_mm),
            cup: self.cup,
            camera: self.camera.to_camera_mount(),
        }
    }

    /// The robot description, corrected by the valid calibration results.
    pub fn build_calibrated_robot(&self) -> Robot {
        self.calibration.apply_to_robot(self.build_nominal_robot())
    }
}
