//! The scenario tables that describe the plants: `[orchard]`, `[[fruit]]` and `[[obstacle]]`.

use std::ops::RangeInclusive;

use serde::Deserialize;

use super::{CycleStep, check_each_range, check_range};

const MIN_STALK_LENGTH_MM: f64 = 1.0;
const MAX_STALK_LENGTH_MM: f64 = 40.0;
const COORDINATE_RANGE_MM: RangeInclusive<f64> = -3000.0..=3000.0;
const FRUIT_SIZE_RANGE_MM: RangeInclusive<f64> = 20.0..=200.0;

/// The skin colour of ripe fruit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SkinColor {
    #[default]
    Red,
    Yellow,
    /// Red or yellow, sampled for each orchard.
    Any,
}

/// The kind of occluder that the generator adds in front of a fruit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OcclusionMode {
    /// A branch that clears every fruit's approach axis if one fits, and otherwise a withered flower.
    #[default]
    Open,
    /// Always a branch, which may block an approach.
    Tangled,
}

/// The `[orchard]` table: the parameters of the randomly generated plants.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OrchardConfig {
    /// The number of ripe fruit that point toward the robot.
    #[serde(rename = "front")]
    pub front_count: usize,
    /// The number of ripe fruit that point sideways.
    #[serde(rename = "side")]
    pub side_count: usize,
    #[serde(rename = "unripe")]
    pub unripe_count: usize,
    #[serde(rename = "skin")]
    pub skin_color: SkinColor,
    #[serde(rename = "cover")]
    pub occlusion: OcclusionMode,
    /// The minimum and maximum gap between a fruit's body and its rib.
    #[serde(rename = "stalk_mm", deserialize_with = "geometry::deserialize_exact_array")]
    pub stalk_range_mm: [f64; 2],
}

impl Default for OrchardConfig {
    fn default() -> Self {
        Self {
            front_count: 2,
            side_count: 2,
            unripe_count: 1,
            skin_color: SkinColor::Red,
            occlusion: OcclusionMode::Open,
            stalk_range_mm: [10.0, 16.0],
        }
    }
}

impl OrchardConfig {
    pub(super) fn count_fruit(&self) -> usize {
        self.front_count.saturating_add(self.side_count).saturating_add(self.unripe_count)
    }

    pub(super) fn validate(&self) -> Result<(), String> {
        let [min_mm, max_mm] = self.stalk_range_mm;
        let valid_range_mm = MIN_STALK_LENGTH_MM..=MAX_STALK_LENGTH_MM;
        check_range("the minimum of orchard.stalk_mm", min_mm, valid_range_mm)?;
        check_range("the maximum of orchard.stalk_mm", max_mm, min_mm..=MAX_STALK_LENGTH_MM)
    }
}

/// A `[[fruit]]` table: one fruit at a given pose, on its own vertical branch.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FruitSpec {
    #[serde(rename = "stalk_mm", deserialize_with = "geometry::deserialize_exact_array")]
    pub stalk_position_mm: [f64; 3],
    pub yaw_deg: f64,
    pub pitch_deg: f64,
    pub length_mm: f64,
    pub width_mm: f64,
    #[serde(rename = "ripe")]
    pub is_ripe: bool,
}

impl Default for FruitSpec {
    fn default() -> Self {
        Self {
            stalk_position_mm: [620.0, 80.0, 450.0],
            yaw_deg: 0.0,
            pitch_deg: 0.0,
            length_mm: 95.0,
            width_mm: 75.0,
            is_ripe: true,
        }
    }
}

impl FruitSpec {
    pub(super) fn validate(&self) -> Result<(), String> {
        check_each_range("stalk_mm", &self.stalk_position_mm, COORDINATE_RANGE_MM)?;
        check_range("yaw_deg", self.yaw_deg, -180.0..=180.0)?;
        check_range("pitch_deg", self.pitch_deg, -60.0..=60.0)?;
        check_range("length_mm", self.length_mm, FRUIT_SIZE_RANGE_MM)?;
        check_range("width_mm", self.width_mm, FRUIT_SIZE_RANGE_MM)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ObstacleKind {
    #[default]
    Glove,
    Ball,
    Wire,
    Post,
}

/// An `[[obstacle]]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ObstacleSpec {
    pub kind: ObstacleKind,
    #[serde(rename = "at_mm", deserialize_with = "geometry::deserialize_exact_array")]
    pub position_mm: [f64; 3],
    /// The step in which the obstacle appears. With `None` it is present from the start.
    #[serde(rename = "during")]
    pub trigger_step: Option<CycleStep>,
}

impl Default for ObstacleSpec {
    fn default() -> Self {
        Self { kind: ObstacleKind::Glove, position_mm: [520.0, 0.0, 450.0], trigger_step: None }
    }
}

impl ObstacleSpec {
    pub(super) fn validate(&self) -> Result<(), String> {
        check_each_range("at_mm", &self.position_mm, COORDINATE_RANGE_MM)
    }
}
