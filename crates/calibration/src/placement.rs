//! The nominal pose of the target, and the instructions for the operator who mounts the target.

use std::fmt;

use geometry::{CameraPose, CollisionModel, Cup, Point, Pose};
use serde::{Deserialize, Serialize};

use crate::target::{CUT_OUT_SIZE_MM, SHEET_SIZE_MM};

/// The distance of a stationary target beyond the clear radius. At this distance the target is
/// toward the plants, and still large in the image.
const STATIONARY_STANDOFF_MM: f64 = 110.0;
/// The distance of a tool-mounted target behind the rim. A fixed camera faces the plants, so the
/// target is as far forward as the clear radius permits.
const TOOL_MOUNTED_SETBACK_MM: f64 = 20.0;
/// The number of sampling intervals on each half of an edge of a tool-mounted target.
const HALF_EDGE_STEP_COUNT: i32 = 4;

/// The nominal placement of the target. Errors of a few centimetres and degrees are tolerated.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TargetPlacement {
    /// Vertical in front of the robot, centred at this position.
    Stationary(Point),
    /// Vertical on top of this cup, facing the arm.
    ToolMounted(Cup),
}

impl TargetPlacement {
    /// A stationary target beyond `clear_radius_mm`, at the height of the TCP in `survey_model`.
    pub fn in_front_of(survey_model: &CollisionModel, clear_radius_mm: f64) -> Self {
        let x = clear_radius_mm + STATIONARY_STANDOFF_MM;
        Self::Stationary(Point::new(x, 0.0, survey_model.tcp_position().z))
    }

    /// The target's pose: in the base frame if stationary, and in the tool frame if tool-mounted.
    pub fn compute_local_pose(&self) -> Pose {
        let centre = match self {
            Self::Stationary(centre) => *centre,
            Self::ToolMounted(cup) => {
                let [_, height_mm] = CUT_OUT_SIZE_MM;
                Point::new(-TOOL_MOUNTED_SETBACK_MM, 0.0, (cup.outer_diameter_mm + height_mm) / 2.0)
            }
        };
        *CameraPose::looking_along_x(&Pose::from(centre)).optical_frame()
    }

    /// The target's pose in the base frame, with the robot at `model`.
    pub fn compute_pose_in_base(&self, model: &CollisionModel) -> Pose {
        match self {
            Self::Stationary(_) => self.compute_local_pose(),
            Self::ToolMounted(_) => model.tool_pose * self.compute_local_pose(),
        }
    }

    /// The target's width and height. A tool-mounted target is cut down, since a full sheet would
    /// restrict the wrist's motion in front of a fixed camera.
    pub fn size_mm(&self) -> [f64; 2] {
        match self {
            Self::Stationary(_) => SHEET_SIZE_MM,
            Self::ToolMounted(_) => CUT_OUT_SIZE_MM,
        }
    }

    /// Samples the edges of a tool-mounted target, in the base frame. Empty for a stationary target.
    pub(crate) fn sample_moving_edges(&self, model: &CollisionModel) -> Vec<Point> {
        let Self::ToolMounted(_) = self else { return Vec::new() };
        let target_pose = self.compute_pose_in_base(model);
        let [half_width_mm, half_height_mm] = self.size_mm().map(|size_mm| size_mm / 2.0);
        (-HALF_EDGE_STEP_COUNT..=HALF_EDGE_STEP_COUNT)
            .map(|step| f64::from(step) / f64::from(HALF_EDGE_STEP_COUNT))
            .flat_map(|offset| [(offset, -1.0), (offset, 1.0), (-1.0, offset), (1.0, offset)])
            .map(|(x, y)| target_pose * Point::new(x * half_width_mm, y * half_height_mm, 0.0))
            .collect()
    }
}

impl fmt::Display for TargetPlacement {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stationary(centre) => write!(
                formatter,
                "Fasten the target vertically in front of the robot and facing it, with its centre {:.0} mm ahead of the base's axis and {:.0} mm above the base. Remove any target from the wrist.",
                centre.x, centre.z
            ),
            Self::ToolMounted(_) => write!(
                formatter,
                "Cut the target out along its dashed line. Fasten it vertically on top of the cup, {TOOL_MOUNTED_SETBACK_MM} mm behind the rim and facing the arm."
            ),
        }
    }
}
