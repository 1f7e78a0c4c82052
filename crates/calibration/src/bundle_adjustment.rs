//! Bundle adjustment: the kinematic errors, camera parameters and target pose that minimise the
//! reprojection error of every detected dot, with a Gaussian prior on each parameter.

use std::f64::consts::SQRT_2;
use std::fmt;

use geometry::statistics::{compute_root_mean_square, find_max_abs};
use geometry::{CameraMount, CameraPose, Joints, Mount, Pose, Robot, Vector};
use nalgebra::DVector;

use crate::arm::KinematicErrors;
use crate::error::Limit;
use crate::joint_noise::JointNoiseModel;
use crate::observation::check_target_stationary;
use crate::park_martin::{self, PosePair};
use crate::solver::minimize_from_zero;
use crate::{CalibrationError, JointStateWithBacklash, TargetDetection, TargetObservation};

/// The standard deviations of the priors. Those of the poses are wide enough to have no effect.
const LENGTH_PRIOR_SIGMA_MM: f64 = 1.5;
const ZERO_OFFSET_PRIOR_SIGMA_DEG: f64 = 0.5;
const BACKLASH_PRIOR_SIGMA_DEG: f64 = 0.2;
const FOCAL_ERROR_PRIOR_SIGMA: f64 = 0.01;
const TRANSLATION_PRIOR_SIGMA_MM: f64 = 100.0;
const ROTATION_PRIOR_SIGMA_RAD: f64 = 0.5;

/// Three translations, then three rotations.
const POSE_DOF_COUNT: usize = 6;
/// The reprojection error of a dot that the model puts behind the camera.
const BEHIND_CAMERA_ERROR_PX: [f64; 2] = [1e4; 2];

const RMS_ERROR_LIMIT: Limit = Limit {
    quantity: "camera: RMS reprojection error",
    max: 1.5,
    unit: "px",
    remedy: "check that the target is flat and fastened, and that the camera and the joints are tight",
};
const IMAGE_ERROR_LIMIT: Limit =
    Limit { quantity: "camera: one image's reprojection error", max: 3.0, ..RMS_ERROR_LIMIT };

/// The reprojection errors after a bundle adjustment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Residuals {
    /// The number of images in which the target was detected.
    pub image_count: usize,
    /// The RMS error over all images.
    pub rms_px: f64,
    /// The maximum RMS error of a single image.
    pub max_px: f64,
}

impl fmt::Display for Residuals {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { image_count, rms_px, max_px } = self;
        write!(formatter, "{rms_px:.2} px over {image_count} images, maximum {max_px:.2} px")
    }
}

/// A scalar that the bundle adjustment estimates. The index selects a link, a joint, or a degree of
/// freedom of a pose.
#[derive(Clone, Copy, Debug)]
pub enum Parameter {
    LengthOffset(usize),
    ZeroOffset(usize),
    Backlash(usize),
    CameraPose(usize),
    TargetPose(usize),
    FocalError,
}

impl Parameter {
    /// The degrees of freedom of the target's pose.
    pub fn list_target() -> Vec<Self> {
        (0..POSE_DOF_COUNT).map(Self::TargetPose).collect()
    }

    /// The target's pose, the camera's pose and the focal length error.
    pub fn list_target_and_camera() -> Vec<Self> {
        let mut parameters = Self::list_target();
        parameters.extend((0..POSE_DOF_COUNT).map(Self::CameraPose));
        parameters.push(Self::FocalError);
        parameters
    }
}

/// The measurement model, which predicts the pixel of each dot from the joint angles.
#[derive(Clone, Debug)]
pub struct RigModel {
    pub nominal: Robot,
    pub errors: KinematicErrors,
    /// The camera's pose in its parent frame, as from [`CameraMount::to_transform`].
    pub camera_pose: Pose,
    /// The relative error of the focal length.
    pub focal_error: f64,
    /// The target's pose in the flange frame if `is_target_on_tool`, and else in the base frame.
    pub target_pose: Pose,
    pub is_target_on_tool: bool,
}

impl RigModel {
    /// The initial estimate, by the closed-form hand-eye solution. With a wrist camera the target is
    /// stationary, and with a fixed camera the target is on the tool.
    pub fn estimate_initial(
        nominal: &Robot,
        errors: KinematicErrors,
        observations: &[TargetObservation],
    ) -> Result<Self, CalibrationError> {
        check_target_stationary(observations)?;
        let robot = errors.apply_to(nominal.clone());
        let is_target_on_tool = nominal.camera.kind == Mount::Fixed;
        let to_pose_pair = |observation: &TargetObservation| {
            let flange_pose = compute_flange_pose(&robot, &observation.joint_state.joints);
            PosePair {
                mount_pose: if is_target_on_tool { flange_pose.inverse() } else { flange_pose },
                target_pose: observation.detection.compute_target_pose(),
            }
        };
        let pose_pairs: Vec<PosePair> = observations.iter().map(to_pose_pair).collect();
        let camera_pose = park_martin::solve_park_martin(&pose_pairs)?;
        Ok(Self {
            nominal: nominal.clone(),
            errors,
            camera_pose,
            focal_error: 0.0,
            target_pose: pose_pairs[0].mount_pose * camera_pose * pose_pairs[0].target_pose,
            is_target_on_tool,
        })
    }

    /// The nominal robot, with the estimated kinematic errors and camera pose.
    pub fn to_robot(&self) -> Robot {
        let camera = CameraMount::from_transform(self.nominal.camera.kind, &self.camera_pose);
        Robot { camera, ..self.errors.apply_to(self.nominal.clone()) }
    }

    /// The camera's pose in the target frame, at `joint_state`.
    pub fn compute_camera_in_target(&self, joint_state: &JointStateWithBacklash) -> CameraPose {
        let robot = self.errors.apply_to(self.nominal.clone());
        let joints = joint_state.apply_backlash(&self.errors.backlash_deg);
        let flange_pose = compute_flange_pose(&robot, &joints);
        let to_base =
            |pose: Pose, is_on_flange| if is_on_flange { flange_pose * pose } else { pose };
        let camera_pose = to_base(self.camera_pose, robot.camera.kind == Mount::Wrist);
        let target_pose = to_base(self.target_pose, self.is_target_on_tool);
        CameraPose::looking_along_x(&target_pose.inv_mul(&camera_pose))
    }

    /// The predicted minus the detected pixel coordinates: x, then y, for each dot of `detection`.
    pub fn compute_reprojection_errors_px(
        &self,
        joint_state: &JointStateWithBacklash,
        detection: &TargetDetection,
    ) -> Vec<f64> {
        let camera = self.compute_camera_in_target(joint_state);
        let mut intrinsics = detection.intrinsics;
        intrinsics.focal_px =
            intrinsics.focal_px.map(|focal_px| focal_px * (1.0 + self.focal_error));
        let errors_px = detection.dots.iter().flat_map(|dot| {
            let predicted = intrinsics.project(camera.to_optical(&dot.position));
            predicted.map_or(BEHIND_CAMERA_ERROR_PX, |[x, y]| [x - dot.pixel.x, y - dot.pixel.y])
        });
        errors_px.collect()
    }

    /// Fits `parameters` to `observations`. Fails if the reprojection errors exceed their limits.
    pub fn optimize(
        &mut self,
        parameters: &[Parameter],
        observations: &[TargetObservation],
    ) -> Result<Residuals, CalibrationError> {
        let noise_models: Vec<JointNoiseModel> = observations
            .iter()
            .map(|observation| JointNoiseModel::new(self, observation))
            .collect();
        let z_scores = minimize_from_zero(parameters.len(), &|z_scores| {
            let model = self.with_increments(parameters, z_scores);
            let mut residuals = Vec::new();
            for (observation, noise_model) in observations.iter().zip(&noise_models) {
                let TargetObservation { joint_state, detection } = observation;
                let errors_px = model.compute_reprojection_errors_px(joint_state, detection);
                residuals.extend(noise_model.whiten_errors(errors_px));
            }
            // Each parameter is in standard deviations of its prior, so is its own prior residual.
            residuals.extend(z_scores);
            residuals.into()
        });
        *self = self.with_increments(parameters, &z_scores);

        let residuals = self.compute_residuals(observations);
        RMS_ERROR_LIMIT.check(residuals.rms_px)?;
        IMAGE_ERROR_LIMIT.check(residuals.max_px)?;
        Ok(residuals)
    }

    fn compute_residuals(&self, observations: &[TargetObservation]) -> Residuals {
        let compute_image_rms_px = |TargetObservation { joint_state, detection }: &_| {
            // √2 converts the RMS of the coordinates to the RMS of the distances.
            compute_root_mean_square(self.compute_reprojection_errors_px(joint_state, detection))
                * SQRT_2
        };
        Residuals {
            image_count: observations.len(),
            rms_px: compute_root_mean_square(observations.iter().map(compute_image_rms_px)),
            max_px: find_max_abs(observations.iter().map(compute_image_rms_px)),
        }
    }

    /// A copy with each of `parameters` incremented by `z_scores` standard deviations of its prior.
    fn with_increments(&self, parameters: &[Parameter], z_scores: &DVector<f64>) -> Self {
        let mut model = self.clone();
        for (parameter, &z_score) in parameters.iter().zip(z_scores) {
            let errors = &mut model.errors;
            match *parameter {
                Parameter::LengthOffset(link) => {
                    errors.length_offsets_mm[link] += LENGTH_PRIOR_SIGMA_MM * z_score;
                }
                Parameter::ZeroOffset(joint) => {
                    errors.zero_offsets_deg[joint] += ZERO_OFFSET_PRIOR_SIGMA_DEG * z_score;
                }
                Parameter::Backlash(joint) => {
                    errors.backlash_deg[joint] += BACKLASH_PRIOR_SIGMA_DEG * z_score;
                }
                Parameter::CameraPose(dof) => model.camera_pose *= to_pose_increment(dof, z_score),
                Parameter::TargetPose(dof) => model.target_pose *= to_pose_increment(dof, z_score),
                Parameter::FocalError => model.focal_error += FOCAL_ERROR_PRIOR_SIGMA * z_score,
            }
        }
        model
    }
}

/// The transform by `z_score` prior standard deviations along the degree of freedom `dof`.
fn to_pose_increment(dof: usize, z_score: f64) -> Pose {
    match dof {
        0..3 => Pose::from(Vector::ith(dof, TRANSLATION_PRIOR_SIGMA_MM * z_score)),
        _ => Pose::rotation(Vector::ith(dof - 3, ROTATION_PRIOR_SIGMA_RAD * z_score)),
    }
}

/// The pose with the tool frame's axes and its origin at the centre of the flange.
fn compute_flange_pose(robot: &Robot, joints: &Joints) -> Pose {
    robot.compute_tool_pose(joints) * Pose::translation(-robot.cup.length_mm, 0.0, 0.0)
}
