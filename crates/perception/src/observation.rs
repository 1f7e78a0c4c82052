//! One processed frame: as the camera measured it, and in the base frame.

use std::sync::OnceLock;
use std::time::Duration;

use geometry::{CameraPose, CollisionModel, DepthFrame, Joints, Mount, Point, Pose};

use crate::detection::{DepthlessDetection, Detection3d};
use crate::obstacle_hypothesis::ObstacleHypothesis;
use crate::point::{
    ColoredPoint, SELF_FILTER_MARGIN_MM, WORKSPACE_RADIUS_MM, compute_axis_distance_mm,
};
use crate::posed_depth_image::PosedDepthImage;
use crate::wire_detector;
use settings::{SensorModel, can_detect_horizontal_wires};

/// A ray is marched from this far before the camera to this far past its point.
const RAY_MARGIN_MM: f64 = 100.0;

/// One frame in the base frame.
#[derive(Clone, Debug)]
pub struct Observation {
    /// The depth, with the camera's pose.
    pub depth_image: PosedDepthImage,
    /// The arm's joints at the exposure.
    pub joints: Joints,
    /// A sparse coloured point cloud.
    pub cloud: Vec<ColoredPoint>,
    /// The detections that have depth.
    pub detections: Vec<Detection3d>,
    /// The detections that have too little depth.
    pub depthless: Vec<DepthlessDetection>,
    /// The depth ridges of thin objects; `None` if the camera's roll hides a horizontal wire.
    pub ridges: Option<Vec<Point>>,
    wires: OnceLock<Vec<ObstacleHypothesis>>,
    /// The volumes of detections whose depth reads as infinitely far.
    pub depthless_obstacles: Vec<ObstacleHypothesis>,
}

impl Observation {
    /// The first call runs the wire detector.
    pub fn wires(&self) -> &[ObstacleHypothesis] {
        let ridges = self.ridges.as_deref().unwrap_or_default();
        self.wires.get_or_init(|| wire_detector::detect_wires(ridges, &self.depth_image.camera))
    }
}

/// One frame, with its points in the frame of [`create_camera_at_origin`].
#[derive(Clone, Debug)]
pub struct CameraObservation {
    /// The depth at low resolution.
    pub depth_frame: DepthFrame,
    /// A sparse coloured point cloud.
    pub cloud: Vec<ColoredPoint>,
    /// The detections that have depth.
    pub detections: Vec<Detection3d>,
    /// The detections that have too little depth.
    pub depthless: Vec<DepthlessDetection>,
    /// The depth ridges of thin objects.
    pub ridges: Vec<Point>,
    /// The volumes of detections whose depth reads as infinitely far.
    pub depthless_obstacles: Vec<ObstacleHypothesis>,
    /// The cup's silhouette is where the calibration predicts it.
    pub is_mount_intact: bool,
}

impl CameraObservation {
    /// A frame with no points and no detections.
    pub fn from_depth_frame(depth_frame: DepthFrame) -> Self {
        Self {
            depth_frame,
            cloud: Vec::new(),
            detections: Vec::new(),
            depthless: Vec::new(),
            ridges: Vec::new(),
            depthless_obstacles: Vec::new(),
            is_mount_intact: true,
        }
    }

    /// The time of the exposure.
    pub fn exposed_at(&self) -> Duration {
        self.depth_frame.exposed_at
    }

    /// Transforms it to the base frame, for `robot` at `joints`, and removes the points on the robot.
    pub fn transform_to_base(
        mut self,
        joints: Joints,
        robot: &CollisionModel,
        sensor: &SensorModel,
    ) -> Observation {
        let transform =
            robot.camera.optical_frame() * create_camera_at_origin().optical_frame().inverse();
        self.positions_mut().for_each(|position| *position = transform * *position);

        // A wrist camera has no depth on the robot, which is below its minimum range.
        let sees_robot = robot.mount == Mount::Fixed;
        let is_on_robot =
            |point: &Point| sees_robot && robot.compute_clearance(point) <= SELF_FILTER_MARGIN_MM;
        self.cloud.retain(|point| {
            compute_axis_distance_mm(&point.position) < WORKSPACE_RADIUS_MM
                && !is_on_robot(&point.position)
        });
        self.detections.retain(|detection| !is_on_robot(&detection.coarse_center));
        // A ridge on the robot's silhouette has a mixed depth, which can put it anywhere along its ray.
        self.ridges.retain(|point| !(sees_robot && is_ray_near_robot(robot, point)));
        Observation {
            depth_image: PosedDepthImage::new(self.depth_frame, robot.camera, sensor),
            joints,
            cloud: self.cloud,
            detections: self.detections,
            depthless: self.depthless,
            ridges: can_detect_horizontal_wires(robot).then_some(self.ridges),
            wires: OnceLock::new(),
            depthless_obstacles: self.depthless_obstacles,
        }
    }

    fn positions_mut(&mut self) -> impl Iterator<Item = &mut Point> {
        let cloud = self.cloud.iter_mut().map(|point| &mut point.position);
        let detections = self.detections.iter_mut().flat_map(|detection| {
            detection
                .points
                .iter_mut()
                .map(|sample| &mut sample.point.position)
                .chain([&mut detection.coarse_center])
        });
        let depthless = self.depthless.iter_mut().map(|detection| &mut detection.nominal_center);
        let obstacles = self
            .depthless_obstacles
            .iter_mut()
            .flat_map(|obstacle| obstacle.points.iter_mut().chain([&mut obstacle.center]));
        cloud.chain(detections).chain(depthless).chain(&mut self.ridges).chain(obstacles)
    }
}

/// Sphere tracing along the camera's ray through `point`, against the robot's collision model.
fn is_ray_near_robot(robot: &CollisionModel, point: &Point) -> bool {
    let origin = robot.camera.origin();
    let ray = point - origin;
    let mut distance_mm = RAY_MARGIN_MM;
    while distance_mm < ray.norm() + RAY_MARGIN_MM {
        let clearance_mm = robot.compute_clearance(&(origin + ray.normalize() * distance_mm));
        if clearance_mm <= SELF_FILTER_MARGIN_MM {
            return true;
        }
        distance_mm += clearance_mm - SELF_FILTER_MARGIN_MM / 2.0;
    }
    false
}

/// The pose in which frames are processed, before the arm's feedback gives the true one.
pub(crate) fn create_camera_at_origin() -> CameraPose {
    CameraPose::looking_along_x(&Pose::identity())
}
