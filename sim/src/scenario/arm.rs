//! The `[arm]` table: one parameter for each undocumented behaviour of the real arm. The defaults
//! define the reference rig.

use std::time::Duration;

use firmware_protocol::arm::FeedbackFormat;
use geometry::{Arm, Joints};
use serde::Deserialize;

use super::{Scenario, check_each_range, check_range};

/// The dwell after each move of an arm that does not blend.
const UNBLENDED_DWELL: Duration = Duration::from_millis(50);
const LOW_BAUD: u32 = 9600;
const HIGH_BAUD: u32 = 115_200;
const NINE_BYTE_FEEDBACK_PERIOD_MS: u32 = 270;
const ELEVEN_BYTE_FEEDBACK_PERIOD_MS: u32 = 40;
/// The transmission time of one feedback cycle, including a foreign frame, at [`LOW_BAUD`].
const MIN_LOW_BAUD_FEEDBACK_PERIOD_MS: u32 = 110;

/// The feedback that the arm's firmware sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum FeedbackMode {
    #[default]
    #[serde(rename = "11-byte")]
    ElevenByte,
    #[serde(rename = "9-byte")]
    NineByte,
    /// An unsupported protocol, whose commands also differ.
    #[serde(rename = "36-byte")]
    ThirtySixByte,
    #[serde(rename = "silent")]
    Disabled,
}

/// The joint angles that feedback reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FeedbackSource {
    Measured,
    Commanded,
}

/// The firmware's response to the pause command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PauseBehavior {
    Immediate,
    /// The pause takes effect after the moves that are already queued.
    Queued,
    Ignored,
}

/// The firmware's response to an unreachable target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum UnreachableBehavior {
    Ignored,
    Clamped,
    /// The arm stops at the last reachable pose and clears its queue.
    #[serde(rename = "midway")]
    Aborted,
}

/// The firmware's response to a lost command byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum LostByteBehavior {
    #[serde(rename = "drops")]
    DropFrame,
    /// Later frames are misaligned until the fault ends.
    #[serde(rename = "misaligns")]
    MisalignFrames,
}

/// The meaning of the wrist angle B0 or B1. Tilt is the tool axis's angle from vertically down, and
/// bearing is its azimuth relative to the arm's vertical plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WristAngle {
    Tilt,
    Bearing,
    #[serde(rename = "-tilt")]
    NegativeTilt,
    #[serde(rename = "-bearing")]
    NegativeBearing,
}

/// The `[arm]` table. `docs/faults.md` describes each key.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ArmParameters {
    baud: Option<u32>,
    #[serde(rename = "foreign_frames")]
    pub sends_foreign_frames: bool,
    #[serde(rename = "feedback_round_ms")]
    feedback_period_ms: Option<u32>,
    pub feedback_source: FeedbackSource,
    #[serde(rename = "offsets_mm", deserialize_with = "geometry::deserialize_exact_array")]
    link_length_offsets_mm: [f64; 6],
    /// The firmware's joint limits are this far inside the published limits.
    pub limits_inset_deg: f64,
    /// Joint numbers, counted from 1.
    reversed_joints: Vec<usize>,
    pub wrist_angles: [WristAngle; 2],
    #[serde(rename = "wrist_horizontal")]
    pub is_wrist_horizontal: bool,
    #[serde(rename = "pause")]
    pub pause_behavior: PauseBehavior,
    #[serde(rename = "paused")]
    pub starts_paused: bool,
    pub reset_empties_queue: bool,
    /// Whether a move from a previous session runs when the port is first opened.
    #[serde(rename = "old_moves")]
    pub has_stale_moves: bool,
    #[serde(rename = "unreachable")]
    pub unreachable_behavior: UnreachableBehavior,
    #[serde(rename = "top_speed_deg_s")]
    pub max_speed_deg_s: f64,
    #[serde(rename = "settling_ms")]
    pub settling_time_ms: f64,
    #[serde(rename = "residual_deg")]
    pub deadband_deg: f64,
    #[serde(rename = "lost_byte")]
    pub lost_byte_behavior: LostByteBehavior,
    #[serde(deserialize_with = "geometry::deserialize_exact_array")]
    pub origin_mm: [f64; 3],
    pub origin_unit_mm: f64,
    #[serde(rename = "origin_in_feedback")]
    pub is_feedback_origin_relative: bool,
    pub homes_on_open: bool,
    #[serde(rename = "home")]
    pub home_joints: Joints,
    #[serde(rename = "homing_s")]
    pub homing_duration_s: f64,
    pub homes_joint_by_joint: bool,
}

impl Default for ArmParameters {
    fn default() -> Self {
        Self {
            baud: None,
            sends_foreign_frames: false,
            feedback_period_ms: None,
            feedback_source: FeedbackSource::Measured,
            link_length_offsets_mm: [0.0; 6],
            limits_inset_deg: 0.0,
            reversed_joints: Vec::new(),
            wrist_angles: [WristAngle::Bearing, WristAngle::Tilt],
            is_wrist_horizontal: false,
            pause_behavior: PauseBehavior::Immediate,
            starts_paused: false,
            reset_empties_queue: true,
            has_stale_moves: false,
            unreachable_behavior: UnreachableBehavior::Ignored,
            max_speed_deg_s: 50.0,
            settling_time_ms: 0.0,
            deadband_deg: 0.0,
            lost_byte_behavior: LostByteBehavior::MisalignFrames,
            origin_mm: [0.0; 3],
            origin_unit_mm: 1.0,
            is_feedback_origin_relative: false,
            homes_on_open: false,
            home_joints: Joints([0.0, -55.0, 40.0, 0.0, 90.0, 0.0]),
            homing_duration_s: 6.0,
            homes_joint_by_joint: false,
        }
    }
}

impl ArmParameters {
    pub(super) fn validate(&self) -> Result<(), String> {
        if let Some(baud) = self.baud.filter(|baud| ![LOW_BAUD, HIGH_BAUD].contains(baud)) {
            return Err(format!("arm.baud is {baud}, and must be {LOW_BAUD} or {HIGH_BAUD}"));
        }
        if let Some(period_ms) = self.feedback_period_ms {
            check_range("arm.feedback_round_ms", period_ms.into(), 30.0..=1000.0)?;
        }
        check_range("arm.limits_inset_deg", self.limits_inset_deg, 0.0..=15.0)?;
        check_range("arm.top_speed_deg_s", self.max_speed_deg_s, 5.0..=50.0)?;
        check_range("arm.settling_ms", self.settling_time_ms, 0.0..=500.0)?;
        check_range("arm.residual_deg", self.deadband_deg, 0.0..=2.0)?;
        check_range("arm.origin_unit_mm", self.origin_unit_mm, 0.01..=10.0)?;
        check_range("arm.homing_s", self.homing_duration_s, 1.0..=120.0)?;
        check_each_range("arm.offsets_mm", &self.link_length_offsets_mm, -50.0..=50.0)?;
        check_each_range("arm.origin_mm", &self.origin_mm, -1000.0..=1000.0)?;
        check_each_range("arm.home", &self.home_joints.0, -210.0..=210.0)?;
        for joint_number in &self.reversed_joints {
            check_range("arm.reversed_joints", *joint_number as f64, 1.0..=6.0)?;
        }
        Ok(())
    }
}

/// The arm's serial link and timing, as commissioning would measure them. Excludes its geometry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ArmLinkParameters {
    /// The feedback format; `ElevenByte` if the arm sends neither supported format.
    pub feedback_format: FeedbackFormat,
    /// The baud rate.
    pub baud: u32,
    /// The duration of one cycle through all feedback packets.
    pub feedback_period: Duration,
    /// The time for which the arm is stationary after each move.
    pub dwell: Duration,
    /// The maximum joint speed.
    pub max_speed_deg_s: f64,
    /// Whether opening the serial port causes no motion.
    pub is_stationary_on_open: bool,
}

impl Scenario {
    /// Returns the parameters of the arm's link.
    pub fn get_arm_link_parameters(&self) -> ArmLinkParameters {
        let (feedback_format, default_period_ms) = match self.rig.arm_feedback {
            FeedbackMode::NineByte => (FeedbackFormat::NineByte, NINE_BYTE_FEEDBACK_PERIOD_MS),
            _ => (FeedbackFormat::ElevenByte, ELEVEN_BYTE_FEEDBACK_PERIOD_MS),
        };
        let baud = self.arm.baud.unwrap_or(feedback_format.default_baud());
        let min_period_ms = if baud == LOW_BAUD { MIN_LOW_BAUD_FEEDBACK_PERIOD_MS } else { 0 };
        let period_ms = self.arm.feedback_period_ms.unwrap_or(default_period_ms).max(min_period_ms);
        ArmLinkParameters {
            feedback_format,
            baud,
            feedback_period: Duration::from_millis(period_ms.into()),
            dwell: if self.rig.arm_blends { Duration::ZERO } else { UNBLENDED_DWELL },
            max_speed_deg_s: self.arm.max_speed_deg_s,
            is_stationary_on_open: !(self.arm.homes_on_open || self.arm.has_stale_moves),
        }
    }

    /// Builds the firmware's kinematic model, which excludes the calibration errors.
    pub(crate) fn build_firmware_arm(&self) -> Arm {
        let arm =
            Arm::nominal(self.rig.arm_size).with_length_offsets(self.arm.link_length_offsets_mm);
        let joint_numbers = self.arm.reversed_joints.iter();
        joint_numbers.fold(arm, |arm, joint_number| arm.with_reversed_joint(*joint_number))
    }
}
