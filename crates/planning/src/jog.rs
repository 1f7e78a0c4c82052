//! Jogs: single slow moves that the operator requests.

use geometry::{Joints, Vector};
use serde::{Deserialize, Serialize};
use settings::MotionLimits;
use strum::{Display, EnumString};

use crate::{MotionPlanner, Path, Trajectory};

const MAX_JOINT_SPEED_DEG_S: f64 = 10.0;
const MAX_TOOL_SPEED_MM_S: f64 = 25.0;
const MAX_DISTANCE_DEG: f64 = 30.0;
const MAX_DISTANCE_MM: f64 = 100.0;

/// The joint or Cartesian axis that a jog moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[expect(
    missing_docs,
    reason = "the variants are the names of the joints and the base frame's axes"
)]
pub enum Axis {
    J1,
    J2,
    J3,
    J4,
    J5,
    J6,
    X,
    Y,
    Z,
    /// The tool's axis; positive is forward.
    Tool,
}

impl Axis {
    /// The 0-based joint index, or `None` for a Cartesian axis.
    pub fn joint_index(self) -> Option<usize> {
        (self as usize <= Self::J6 as usize).then_some(self as usize)
    }
}

/// One relative move along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Jog {
    /// The axis to move.
    pub axis: Axis,
    /// Degrees for a joint, and otherwise millimetres.
    #[serde(rename = "by")]
    pub distance: f64,
}

/// Why a jog is refused.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant and fields")]
pub enum JogError {
    #[error("a step of {axis} is at most {limit}{unit}, and {distance}{unit} was requested")]
    DistanceLimit { axis: Axis, distance: f64, limit: f64, unit: &'static str },
    #[error("J{joint} would pass its limit: the target is {target_deg:.1}°")]
    JointLimit { joint: usize, target_deg: f64 },
    #[error("the straight line is out of reach or passes a singularity; jog a joint")]
    UnreachableLine,
    #[error("the move would enter the keep-out volume \"{0}\"")]
    KeepOut(String),
}

impl Jog {
    /// Fails if the distance exceeds the limit for one jog, or is NaN.
    pub fn check_distance(self) -> Result<(), JogError> {
        let (limit, unit) = match self.axis.joint_index() {
            Some(_) => (MAX_DISTANCE_DEG, "°"),
            None => (MAX_DISTANCE_MM, " mm"),
        };
        if self.distance.abs() <= limit {
            return Ok(());
        }
        Err(JogError::DistanceLimit { axis: self.axis, distance: self.distance, limit, unit })
    }
}

impl MotionPlanner {
    /// Plans `jog` from `start`. The robot may leave a keep-out volume, but not move deeper into one.
    pub fn plan_jog(&self, start: &Joints, jog: Jog) -> Result<Trajectory, JogError> {
        let path = self.build_jog_path(start, jog)?;
        let start_model = self.robot.build_collision_model(start);
        for volume in &self.keep_out {
            let min_clearance_mm = volume.compute_clearance_mm(&start_model).min(0.0);
            let mut models =
                path.waypoints().iter().map(|joints| self.robot.build_collision_model(joints));
            if models.any(|model| volume.compute_clearance_mm(&model) < min_clearance_mm) {
                return Err(JogError::KeepOut(volume.name.clone()));
            }
        }
        let configured = self.speed_limits.limits;
        let limits = MotionLimits {
            joint_speed_deg_s: configured.joint_speed_deg_s.min(MAX_JOINT_SPEED_DEG_S),
            ..configured
        };
        let tool_speed_mm_s = self.speed_limits.creep_speed_mm_s().min(MAX_TOOL_SPEED_MM_S);
        Ok(Trajectory::new(path, &self.robot, &limits, |_| tool_speed_mm_s))
    }

    fn build_jog_path(&self, start: &Joints, jog: Jog) -> Result<Path, JogError> {
        if let Some(index) = jog.axis.joint_index() {
            let mut end = *start;
            end.0[index] += jog.distance;
            return match self.robot.arm.find_joint_out_of_range(&end) {
                Some(joint) => Err(JogError::JointLimit { joint, target_deg: end.0[joint - 1] }),
                None => Ok(Path::between(start, &end)),
            };
        }
        let direction = match jog.axis {
            Axis::X => Vector::x(),
            Axis::Y => Vector::y(),
            Axis::Z => Vector::z(),
            _ => self.robot.build_collision_model(start).tool_axis(),
        };
        Path::from_translation(&self.robot, start, direction * jog.distance)
            .ok_or(JogError::UnreachableLine)
    }
}
