//! The section `[camera]`: the camera's source and nominal extrinsics.

use std::path::PathBuf;

use geometry::{CameraMount, Mount};
use serde::{Deserialize, Serialize};

/// The section `[camera]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CameraConfig {
    /// The Unix socket of an external camera server. Without a socket, the ZED is used.
    pub socket: Option<PathBuf>,
    /// Selects `wrist` or `fixed`.
    pub(crate) mount: Mount,
    pub(crate) wrist: Extrinsics,
    pub(crate) fixed: Extrinsics,
    /// The ZED's depth parameters.
    pub zed: ZedConfig,
}

impl CameraConfig {
    /// The nominal extrinsics of the selected mount.
    pub(crate) fn to_camera_mount(&self) -> CameraMount {
        let Extrinsics { position_mm, roll_pitch_yaw_deg } = match self.mount {
            Mount::Wrist => self.wrist,
            Mount::Fixed => self.fixed,
        };
        CameraMount { kind: self.mount, position_mm, roll_pitch_yaw_deg }
    }
}

/// The sections `[camera.wrist]` and `[camera.fixed]`: the nominal pose, as in [`CameraMount`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Extrinsics {
    #[serde(deserialize_with = "geometry::deserialize_exact_array")]
    pub position_mm: [f64; 3],
    #[serde(deserialize_with = "geometry::deserialize_exact_array")]
    pub roll_pitch_yaw_deg: [f64; 3],
}

/// The section `[camera.zed]`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ZedConfig {
    /// The SDK's depth network.
    pub depth_mode: DepthMode,
    /// A depth with a higher SDK confidence value, from 1 (best) to 100 (worst), is discarded.
    pub confidence_threshold: u8,
}

/// The ZED SDK's depth modes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DepthMode {
    /// The fastest mode.
    NeuralLight,
    /// The default mode.
    Neural,
    /// The most accurate mode.
    NeuralPlus,
}
