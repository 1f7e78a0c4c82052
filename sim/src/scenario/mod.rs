//! Scenario files. The TOML keys are a documented interface; see `docs/simulator.md`.

pub(crate) mod arm;
mod fault;
mod orchard;

use std::ops::RangeInclusive;

use geometry::{ArmSize, Mount};
use serde::Deserialize;

pub use self::arm::ArmLinkParameters;
use self::arm::{ArmParameters, FeedbackMode};
pub use self::fault::{CycleStep, FaultKind, FaultSpec};
use self::orchard::ObstacleSpec;
pub(crate) use self::orchard::{FruitSpec, ObstacleKind, OcclusionMode, OrchardConfig, SkinColor};
use crate::reference::DISPARITY_SIGMA_PX;

/// More fruit than this does not fit in the arm's workspace.
const MAX_FRUIT_COUNT: usize = 12;
const MAX_OBSTACLE_COUNT: usize = 100;
const MAX_FAULT_COUNT: usize = 100;
const DEPTH_NOISE_RANGE_PX: RangeInclusive<f64> = 0.01..=5.0;
const WIND_RANGE_MM: RangeInclusive<f64> = 0.0..=100.0;

/// An error in a scenario.
#[derive(Debug, thiserror::Error)]
pub enum ScenarioError {
    /// The text is not valid TOML, or has an unknown key or a value of the wrong type.
    #[error(transparent)]
    Syntax(#[from] toml::de::Error),
    /// A value is out of range, or no orchard satisfies the scenario.
    #[error("{0}")]
    InvalidValue(String),
}

/// A lighting condition. `Front`, `Side` and `Back` give the sun's direction relative to the plants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Light {
    #[default]
    Front,
    Side,
    Back,
    Cloudy,
    Night,
    /// One of the other conditions, sampled for each run.
    Any,
}

/// The `[rig]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RigConfig {
    camera_mount: Mount,
    pub arm_feedback: FeedbackMode,
    /// Whether the arm runs consecutive moves without a dwell between them.
    pub arm_blends: bool,
    pub arm_size: ArmSize,
    /// The standard deviation of the disparity noise.
    pub depth_noise_px: f64,
}

impl Default for RigConfig {
    fn default() -> Self {
        Self {
            camera_mount: Mount::Wrist,
            arm_feedback: FeedbackMode::ElevenByte,
            arm_blends: true,
            arm_size: ArmSize::Long,
            depth_noise_px: DISPARITY_SIGMA_PX,
        }
    }
}

/// The configuration of a simulation: environment, rig and injected faults.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    /// The seed of the first run.
    pub seed: u64,
    pub(crate) light: Light,
    /// The peak amplitude of the branches' oscillation.
    pub(crate) wind_mm: f64,
    pub(crate) orchard: OrchardConfig,
    pub(crate) rig: RigConfig,
    pub(crate) arm: ArmParameters,
    pub(crate) fruit: Vec<FruitSpec>,
    #[serde(rename = "obstacle")]
    pub(crate) obstacles: Vec<ObstacleSpec>,
    /// The faults to inject.
    #[serde(rename = "fault")]
    pub faults: Vec<FaultSpec>,
    /// Whether the generator adds no plants.
    #[serde(skip)]
    pub(crate) omits_plants: bool,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            seed: 1,
            light: Light::default(),
            wind_mm: 0.0,
            orchard: OrchardConfig::default(),
            rig: RigConfig::default(),
            arm: ArmParameters::default(),
            fruit: Vec::new(),
            obstacles: Vec::new(),
            faults: Vec::new(),
            omits_plants: false,
        }
    }
}

impl Scenario {
    /// Parses and validates a scenario in TOML.
    pub fn parse(text: &str) -> Result<Self, ScenarioError> {
        let scenario: Self = toml::from_str(text)?;
        scenario.validate().map_err(ScenarioError::InvalidValue)?;
        Ok(scenario)
    }

    /// Returns the reference rig with `camera_mount`, in cloudy light and without plants.
    pub fn for_commissioning(camera_mount: Mount) -> Self {
        let rig = RigConfig { camera_mount, ..RigConfig::default() };
        Self { light: Light::Cloudy, rig, ..Self::default() }.without_plants()
    }

    /// Removes all plants and fruit. The rig, light, obstacles and faults are unchanged.
    pub fn without_plants(self) -> Self {
        Self { omits_plants: true, fruit: Vec::new(), ..self }
    }

    /// The kind of camera mount.
    pub fn camera_mount(&self) -> Mount {
        self.rig.camera_mount
    }

    /// The minimum and maximum stalk length, which an operator would measure for the settings.
    pub fn stalk_range_mm(&self) -> [f64; 2] {
        self.orchard.stalk_range_mm
    }

    fn validate(&self) -> Result<(), String> {
        self.arm.validate()?;
        check_count("faults", self.faults.len(), MAX_FAULT_COUNT)?;
        validate_tables("fault", &self.faults, FaultSpec::validate)?;
        self.orchard.validate()?;
        check_range("rig.depth_noise_px", self.rig.depth_noise_px, DEPTH_NOISE_RANGE_PX)?;
        check_range("wind_mm", self.wind_mm, WIND_RANGE_MM)?;
        let fruit_count = self.orchard.count_fruit().saturating_add(self.fruit.len());
        check_count("fruit", fruit_count, MAX_FRUIT_COUNT)?;
        check_count("obstacles", self.obstacles.len(), MAX_OBSTACLE_COUNT)?;
        validate_tables("fruit", &self.fruit, FruitSpec::validate)?;
        validate_tables("obstacle", &self.obstacles, ObstacleSpec::validate)
    }
}

/// Validates each table of the TOML array `key`, and prefixes an error with the table's number.
fn validate_tables<T>(
    key: &str,
    tables: &[T],
    validate: impl Fn(&T) -> Result<(), String>,
) -> Result<(), String> {
    for (table, number) in tables.iter().zip(1..) {
        validate(table).map_err(|error| format!("[[{key}]] {number}: {error}"))?;
    }
    Ok(())
}

fn check_count(item_name: &str, count: usize, max_count: usize) -> Result<(), String> {
    check_range(&format!("the number of {item_name}"), count as f64, 0.0..=max_count as f64)
}

fn check_range(key: &str, value: f64, range: RangeInclusive<f64>) -> Result<(), String> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(format!("{key} is {value}, and must be from {} to {}", range.start(), range.end()))
}

fn check_each_range(key: &str, values: &[f64], range: RangeInclusive<f64>) -> Result<(), String> {
    values.iter().try_for_each(|value| check_range(key, *value, range.clone()))
}
