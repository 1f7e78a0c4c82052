//! The stored form of a recording.
//!
//! The controller's types never reach a file: each is converted to a struct of this module, whose
//! suffix is the format version that introduced it. These structs are frozen. To store more, add a
//! struct, append a variant to the input enum, and increment [`FORMAT_VERSION`].

mod entry;
mod observation_v1;
mod observation_v2;
pub(crate) mod output;

use serde::{Deserialize, Serialize};

pub use self::entry::LogEntry;
pub(crate) use self::entry::{ReplayInput, StoredInput};

/// Format 2 added the bounding box of each detection, and the detections that have no depth.
pub(crate) const FORMAT_VERSION: u32 = 2;

pub(crate) const HEADER_TOPIC: &str = "/heading";
pub(crate) const ENTRIES_TOPIC: &str = "/entries";
pub(crate) const STATUS_TOPIC: &str = "/status";
pub(crate) const TELEMETRY_TOPIC: &str = "/gauges";
pub(crate) const INCIDENT_TOPIC: &str = "/incident";
pub(crate) const INCIDENT_IMAGE_TOPIC: &str = "/incident/image";

/// The first message of a file, in JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct HeaderV1 {
    pub format: u32,
    #[serde(rename = "version")]
    pub pickd_version: String,
    #[serde(rename = "settings")]
    pub settings_toml: String,
    #[serde(rename = "calibration")]
    pub calibration_json: String,
    #[serde(rename = "classes")]
    pub class_names: Vec<String>,
    /// The name of the file that this one continues. `None` if there is a snapshot, or after a gap.
    #[serde(rename = "follows")]
    pub previous_file: Option<String>,
    /// The controller's state at the start of this file. The `control` crate defines its format.
    #[serde(rename = "recap")]
    pub snapshot: Option<serde_json::Value>,
}

/// A message of [`TELEMETRY_TOPIC`], in JSON.
#[derive(Serialize)]
pub(crate) struct TelemetryV1 {
    pub force_n: f64,
    /// `None` if the arm's feedback is stale.
    pub joints_deg: Option<[f64; 6]>,
}

/// A message of [`INCIDENT_TOPIC`], in JSON. Its frames follow it.
#[derive(Serialize, Deserialize)]
pub(crate) struct IncidentV1 {
    pub cause: String,
    /// True for a fault or a stop, and false for a failed pick.
    pub is_fault: bool,
    /// The detections of each frame.
    #[serde(rename = "boxes")]
    pub detections: Vec<Vec<IncidentDetectionV1>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct IncidentDetectionV1 {
    #[serde(rename = "class")]
    pub class_name: String,
    pub score: f32,
    /// Left, top, right and bottom, in pixels.
    #[serde(rename = "box")]
    pub bbox: [f32; 4],
}
