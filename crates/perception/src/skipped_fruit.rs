//! The report of one fruit that was not picked.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A fruit that was detected and not picked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SkippedFruit {
    /// Constant for as long as the robot stays at this stop.
    pub id: usize,
    /// Its box in the last frame that showed it: left, top, right and bottom.
    #[serde(rename = "box")]
    pub bbox: Option<[f32; 4]>,
    /// The verdict on its ripeness alone, if it could be measured.
    pub ripe: Option<bool>,
    /// Its centre, if it has depth.
    #[serde(rename = "at_mm")]
    pub position_mm: Option<[i32; 3]>,
    /// The width of its body, if it has depth.
    pub width_mm: Option<u32>,
    /// The percentage of its visible skin that has a ripe colour.
    #[serde(rename = "coloured_percent")]
    pub ripe_color_percent: Option<u32>,
    /// Why it is skipped, with the measured values.
    pub reason: String,
    /// The stable identifier of that reason. It is empty in a recording of format 1.
    #[serde(default)]
    pub reason_code: String,
}

impl fmt::Display for SkippedFruit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "left fruit {}", self.id)?;
        match (self.position_mm.zip(self.width_mm), self.bbox) {
            (Some((at_mm, width_mm)), _) => write!(out, " at {at_mm:?}, {width_mm} mm wide")?,
            (None, Some(bbox)) => write!(out, " in box {:?}", bbox.map(|px| px.round() as i32))?,
            (None, None) => {}
        }
        write!(out, ": {}", self.reason)
    }
}

/// Rounds to whole millimetres.
pub fn round_position(position: geometry::Point) -> [i32; 3] {
    position.map(|mm| mm.round() as i32).into()
}

/// Rounds to tenths of a pixel.
pub fn round_bbox(bbox: [f32; 4]) -> [f32; 4] {
    bbox.map(|px| (px * 10.0).round() / 10.0)
}
