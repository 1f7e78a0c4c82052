//! Predicts how much of a fruit the camera would measure from a given robot pose.

use geometry::{CollisionModel, Mount, Point, RobotPart, Spheroid};

use crate::posed_depth_image::PosedDepthImage;

/// Number of surface points that represent the fruit.
const SURFACE_SAMPLE_COUNT: usize = 64;
/// Stereo matching fails where the cosine of the incidence angle is below this.
const MIN_INCIDENCE_COSINE: f64 = 0.15;
/// Step of the occlusion test along a ray.
const RAY_STEP_MM: f64 = 8.0;

impl PosedDepthImage {
    /// The fraction of the surface of `fruit` that both eyes of this camera would see with the robot
    /// at `robot`. Occlusion by the robot is modelled; occlusion by plants is not.
    pub fn predict_visible_fraction(&self, robot: &CollisionModel, fruit: &Spheroid) -> f64 {
        let left_origin = robot.camera.origin();
        let right_origin =
            left_origin + robot.camera.baseline_direction() * self.intrinsics.baseline_mm;
        let is_visible = |point: &Point| {
            (point - fruit.centre).angle(&(left_origin - point)).cos() > MIN_INCIDENCE_COSINE
                && self.intrinsics.is_in_stereo_frustum(robot.camera.to_optical(point))
                && !is_occluded_by_robot(robot, &left_origin, point)
                && !is_occluded_by_robot(robot, &right_origin, point)
        };
        let visible_count =
            fruit.sample_surface(SURFACE_SAMPLE_COUNT).into_iter().filter(is_visible).count();
        visible_count as f64 / SURFACE_SAMPLE_COUNT as f64
    }
}

/// Whether the ray from `origin` to `point` crosses the cup, taken as a solid cylinder, or a link.
fn is_occluded_by_robot(robot: &CollisionModel, origin: &Point, point: &Point) -> bool {
    let step_count = ((point - origin).norm() / RAY_STEP_MM).ceil() as u32;
    let origin_in_tool = robot.tool_pose.inverse_transform_point(origin);
    let point_in_tool = robot.tool_pose.inverse_transform_point(point);
    (1..=step_count).any(|step| {
        let fraction = f64::from(step) / f64::from(step_count);
        let sample = origin.lerp(point, fraction);
        let in_tool = origin_in_tool.lerp(&point_in_tool, fraction);
        let is_in_cup = (-robot.cup.length_mm..0.0).contains(&in_tool.x)
            && in_tool.yz().coords.norm() < robot.cup.outer_diameter_mm / 2.0;
        is_in_cup
            || (robot.mount == Mount::Fixed && robot.signed_distance(RobotPart::Arm, &sample) < 0.0)
    })
}
