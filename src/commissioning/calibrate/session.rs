//! The state that the calibration routines share: target placement, backlash and observations.

use std::time::Duration;

use calibration::pose_selection::Workspace;
use calibration::{Calibration, JointStateWithBacklash, TargetObservation, TargetPlacement};
use geometry::{CollisionModel, Joints, Mount, Point};
use settings::{KeepOut, Settings};

use crate::commissioning::check::CheckError;
use crate::commissioning::moves::{self, FULL_SPEED, NO_TIMEOUT};
use crate::commissioning::session::CommissioningSession;
use crate::commissioning::{Device, OperatorAction};

/// The decay time of the arm's structural vibration, which the joint feedback does not show.
const VIBRATION_SETTLE_TIME: Duration = Duration::from_millis(300);
/// The clearance between a tool-mounted target and a keep-out volume. It includes the placement error.
const TARGET_CLEARANCE_MM: f64 = 30.0;

pub(super) struct CalibrationSession<'a> {
    pub commissioning: CommissioningSession<'a>,
    /// The last settled pose, with each joint's last direction of travel.
    pub joint_state: JointStateWithBacklash,
    /// The static observations since the target was last placed.
    pub observations: Vec<TargetObservation>,
    target_placement: Option<TargetPlacement>,
}

impl<'a> CalibrationSession<'a> {
    pub fn new(commissioning: CommissioningSession<'a>) -> Self {
        Self {
            commissioning,
            joint_state: JointStateWithBacklash::default(),
            observations: Vec::new(),
            target_placement: None,
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.commissioning.settings
    }

    pub fn calibration_mut(&mut self) -> &mut Calibration {
        &mut self.commissioning.settings.calibration
    }

    pub fn survey_pose(&self) -> Joints {
        self.settings().poses.survey
    }

    /// Returns the placement of a stationary target in front of the survey pose.
    pub fn get_stationary_placement(&self) -> TargetPlacement {
        let settings = self.settings();
        let survey_model =
            settings.build_nominal_robot().build_collision_model(&self.survey_pose());
        TargetPlacement::in_front_of(&survey_model, settings.poses.clear_radius_mm)
    }

    /// Returns the placement in which arm motion moves the target relative to the camera.
    pub fn select_hand_eye_placement(&self) -> TargetPlacement {
        let robot = self.settings().build_nominal_robot();
        match robot.camera.kind {
            Mount::Wrist => self.get_stationary_placement(),
            Mount::Fixed => TargetPlacement::ToolMounted(robot.cup),
        }
    }

    /// Asks the operator to place the target, or for `None` to remove it, unless nothing changes.
    pub async fn place_target(
        &mut self,
        placement: Option<TargetPlacement>,
    ) -> Result<(), CheckError> {
        if placement == self.target_placement {
            return Ok(());
        }
        let instruction = match placement {
            Some(placement) => placement.to_string(),
            None => "Remove the target.".to_owned(),
        };
        let action = OperatorAction::PlaceTarget(placement);
        self.commissioning.request_action(Device::Camera, action, &instruction).await?;
        self.target_placement = placement;
        self.observations.clear();
        Ok(())
    }

    /// Evaluates `query` on the workspace that the clear radius and the keep-out volumes permit.
    pub fn query_workspace<T>(&self, query: impl FnOnce(&Workspace) -> T) -> T {
        let settings = self.settings();
        let is_forbidden = |model: &CollisionModel, target_points: &[Point]| {
            settings.keep_out.iter().any(|volume| {
                volume.compute_clearance_mm(model) <= 0.0
                    || target_points.iter().any(|point| violates_target_clearance(volume, point))
            })
        };
        query(&Workspace {
            robot: settings.build_calibrated_robot(),
            survey_pose: self.survey_pose(),
            clear_radius_mm: settings.poses.clear_radius_mm,
            is_forbidden: &is_forbidden,
            placement: self.target_placement.unwrap_or_else(|| self.get_stationary_placement()),
        })
    }

    /// Asks the operator to authorize the motion in `description`.
    pub async fn authorize_motion(&mut self, description: &str) -> Result<(), CheckError> {
        self.joint_state.joints =
            moves::authorize_motion(&mut self.commissioning, description).await?;
        Ok(())
    }

    /// Moves to `target`: directly if that path is valid, and otherwise through the survey pose.
    /// The path from the survey pose to `target` must be valid.
    pub async fn move_to_joints(&mut self, target: &Joints) -> Result<(), CheckError> {
        let start = moves::get_commanded_joints(&self.commissioning)?;
        if !self.query_workspace(|workspace| workspace.is_path_valid(&start, target)) {
            self.move_directly(&self.survey_pose()).await?;
        }
        self.move_directly(target).await
    }

    async fn move_directly(&mut self, target: &Joints) -> Result<(), CheckError> {
        moves::start_joint_move(&mut self.commissioning, target, FULL_SPEED)?;
        self.finish_move().await
    }

    /// Monitors the current move for contact until the arm has arrived and settled.
    pub async fn finish_move(&mut self) -> Result<(), CheckError> {
        moves::monitor_guarded_move(&mut self.commissioning, NO_TIMEOUT, |_| {}).await?;
        self.wait_until_settled().await
    }

    /// Waits until the arm is stationary, and updates `joint_state`.
    pub async fn wait_until_settled(&mut self) -> Result<(), CheckError> {
        self.commissioning.wait_for(VIBRATION_SETTLE_TIME).await?;
        let joints = moves::wait_until_settled(&mut self.commissioning).await?;
        self.joint_state = self.joint_state.after_move_to(joints);
        Ok(())
    }
}

/// Whether `point` is inside `volume` inflated by [`TARGET_CLEARANCE_MM`].
fn violates_target_clearance(volume: &KeepOut, point: &Point) -> bool {
    (0..3).all(|axis| {
        let min_mm = volume.min_corner_mm[axis];
        let max_mm = volume.max_corner_mm[axis];
        let half_extent_mm = (max_mm - min_mm).abs() / 2.0;
        (point[axis] - min_mm.midpoint(max_mm)).abs() <= half_extent_mm + TARGET_CLEARANCE_MM
    })
}
