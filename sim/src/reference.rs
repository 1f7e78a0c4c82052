//! Nominal parameters of the reference rig.

use std::time::Duration;

use geometry::{
    Arm, ArmSize, CameraMount, CollisionModel, Cup, Intrinsics, Joints, Mount, Point, Robot,
    Vector, look_along,
};

/// The survey pose, at which the arm stows, takes its first frame and releases fruit.
pub const SURVEY_JOINTS: Joints = Joints([0.0, -50.0, 50.0, 0.0, 100.0, 0.0]);

/// The intrinsics that the camera reports.
pub const INTRINSICS: Intrinsics = Intrinsics {
    width: 1280,
    height: 720,
    focal_px: [700.0; 2],
    centre_px: [640.0, 360.0],
    baseline_mm: 63.0,
};
/// The interval between exposures, at 30 frames per second.
pub const FRAME_PERIOD: Duration = Duration::from_nanos(33_333_333);
/// The delay from a frame's exposure to its delivery.
pub const FRAME_LATENCY: Duration = Duration::from_millis(60);
/// The processing time that the simulated clock adds for each frame.
pub const PERCEPTION_TIME: Duration = Duration::from_millis(20);
/// The standard deviation of the disparity noise.
pub(crate) const DISPARITY_SIGMA_PX: f64 = 0.25;

/// The integration step, which is also the force sensor's sample period.
pub(crate) const TIME_STEP: Duration = Duration::from_millis(2);
pub(crate) const TIME_STEP_S: f64 = TIME_STEP.as_secs_f64();
pub(crate) const MAX_JOINT_SPEED_DEG_S: f64 = 50.0;

/// The radius of the capsule around each link of the arm.
pub(crate) const LINK_RADIUS_MM: f64 = 45.0;
/// The width, height and depth of the camera's housing, which is centred on the optical frame.
pub(crate) const CAMERA_HOUSING_SIZE_MM: Vector = Vector::new(125.0, 31.0, 27.0);

const CUP: Cup =
    Cup { length_mm: 140.0, depth_mm: 135.0, inner_diameter_mm: 115.0, outer_diameter_mm: 127.0 };
const WRIST_CAMERA: CameraMount = CameraMount {
    kind: Mount::Wrist,
    position_mm: [60.0, 0.0, 100.0],
    roll_pitch_yaw_deg: [0.0, 10.0, 0.0],
};
const FIXED_CAMERA_POSITION: Point = Point::new(150.0, -300.0, 750.0);
/// A point on the fixed camera's optical axis.
const FIXED_CAMERA_TARGET: Point = Point::new(620.0, 0.0, 470.0);

/// Builds the arm, cup and camera without [`crate::CalibrationErrors`].
pub fn build_nominal_robot(arm_size: ArmSize, mount: Mount) -> Robot {
    let camera = match mount {
        Mount::Wrist => WRIST_CAMERA,
        Mount::Fixed => {
            let direction = FIXED_CAMERA_TARGET - FIXED_CAMERA_POSITION;
            CameraMount::from_transform(mount, &look_along(FIXED_CAMERA_POSITION, &direction))
        }
    };
    Robot { arm: Arm::nominal(arm_size), cup: CUP, camera }
}

/// Builds the collision model of the long arm with a wrist camera, at the survey pose.
pub(crate) fn build_survey_model() -> CollisionModel {
    build_nominal_robot(ArmSize::Long, Mount::Wrist).build_collision_model(&SURVEY_JOINTS)
}
