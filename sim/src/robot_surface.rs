//! Signed distances to the robot's surface, from `parry3d`'s point queries.
//!
//! The planner uses `CollisionModel::signed_distance`. The simulator reads only the poses and the
//! cup's dimensions from that model, so that an error in the planner's distances causes a collision
//! which the evaluator reports.

use geometry::{CollisionModel, Point, RobotPart, Vector};
use parry3d_f64::bounding_volume::Aabb;
use parry3d_f64::query::PointQuery;
use parry3d_f64::shape::{Cuboid, Segment};

use crate::reference::{CAMERA_HOUSING_SIZE_MM, LINK_RADIUS_MM};

/// The `solid` argument of a point query. With false, the distance of an interior point is negative.
const IS_SOLID: bool = false;
const GRADIENT_STEP_MM: f64 = 0.01;
const MIN_GRADIENT_NORM: f64 = 1e-9;

/// Returns the distance in millimetres from `part` to `point`, which is negative inside `part`.
pub fn compute_signed_distance(robot: &CollisionModel, part: RobotPart, point: &Point) -> f64 {
    match part {
        RobotPart::CupWall => compute_wall_distance(robot, point),
        RobotPart::CupBottom => compute_bottom_distance(robot, point),
        RobotPart::Camera => {
            let housing = Cuboid::new(CAMERA_HOUSING_SIZE_MM / 2.0);
            housing.distance_to_point(robot.camera.optical_frame(), point, IS_SOLID)
        }
        RobotPart::Arm => compute_arm_distance(robot, point),
    }
}

/// Returns the unit gradient of the signed distance at `point`, by central differences. Returns the
/// tool axis where the gradient is zero.
pub fn compute_surface_normal(robot: &CollisionModel, part: RobotPart, point: &Point) -> Vector {
    let gradient = Vector::from_fn(|axis, _| {
        let step = Vector::ith(axis, GRADIENT_STEP_MM);
        compute_signed_distance(robot, part, &(point + step))
            - compute_signed_distance(robot, part, &(point - step))
    });
    gradient.try_normalize(MIN_GRADIENT_NORM).unwrap_or_else(|| robot.tool_axis())
}

/// Rotates `point` about the cup's axis into the tool frame's half-plane z = 0, y ≥ 0. The distance
/// to a solid of revolution equals the distance to its cross-section in that plane.
fn project_to_meridian(robot: &CollisionModel, point: &Point) -> Point {
    let point = robot.tool_pose.inverse_transform_point(point);
    Point::new(point.x, point.yz().coords.norm(), 0.0)
}

/// The wall's cross-section is a capsule whose rounded front end is the rim, at x = 0.
fn compute_wall_distance(robot: &CollisionModel, point: &Point) -> f64 {
    let inner_radius_mm = robot.cup.inner_diameter_mm / 2.0;
    let half_thickness_mm = (robot.cup.outer_diameter_mm / 2.0 - inner_radius_mm) / 2.0;
    let mean_radius_mm = inner_radius_mm + half_thickness_mm;
    let centre_line = Segment::new(
        Point::new(-robot.cup.length_mm, mean_radius_mm, 0.0),
        Point::new(-half_thickness_mm, mean_radius_mm, 0.0),
    );
    compute_squared_distance(&centre_line, &project_to_meridian(robot, point)).sqrt()
        - half_thickness_mm
}

/// The bottom is a disc from the flange to the cup's depth, which extends to the middle of the wall.
/// Its cross-section is a rectangle.
fn compute_bottom_distance(robot: &CollisionModel, point: &Point) -> f64 {
    let radius_mm = (robot.cup.inner_diameter_mm + robot.cup.outer_diameter_mm) / 4.0;
    let cross_section = Aabb::new(
        Point::new(-robot.cup.length_mm, -radius_mm, -radius_mm),
        Point::new(-robot.cup.depth_mm, radius_mm, radius_mm),
    );
    cross_section.distance_to_local_point(&project_to_meridian(robot, point), IS_SOLID)
}

/// The arm is a union of capsules of equal radius.
fn compute_arm_distance(robot: &CollisionModel, point: &Point) -> f64 {
    let min_squared_distance = robot
        .link_segments()
        .map(|[start, end]| compute_squared_distance(&Segment::new(start, end), point))
        .fold(f64::INFINITY, f64::min);
    min_squared_distance.sqrt() - LINK_RADIUS_MM
}

fn compute_squared_distance(segment: &Segment, point: &Point) -> f64 {
    (segment.project_local_point(point, IS_SOLID).point - point).norm_squared()
}

#[cfg(test)]
mod tests {
    use std::array;

    use geometry::{ArmSize, Joints, Mount};
    use rand::prelude::*;
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::reference::{SURVEY_JOINTS, build_nominal_robot};

    const ROBOT_COUNT: usize = 100;
    const POINTS_PER_ROBOT: usize = 200;
    const DISTANCE_TOLERANCE_MM: f64 = 1e-9;
    const NORMAL_TOLERANCE: f64 = 1e-6;
    /// The number of interior points that each part must have, so that negative distances are tested.
    const MIN_INTERIOR_POINT_COUNT: usize = 100;

    /// Samples an arm size, a camera mount, cup dimensions, joint angles and a base position.
    fn sample_robot(rng: &mut impl Rng) -> CollisionModel {
        let arm_size = if rng.random() { ArmSize::Long } else { ArmSize::Short };
        let mount = if rng.random() { Mount::Wrist } else { Mount::Fixed };
        let mut robot = build_nominal_robot(arm_size, mount);
        robot.cup.depth_mm = rng.random_range(80.0..160.0);
        robot.cup.length_mm = robot.cup.depth_mm + rng.random_range(5.0..30.0);
        robot.cup.inner_diameter_mm = rng.random_range(80.0..140.0);
        robot.cup.outer_diameter_mm = robot.cup.inner_diameter_mm + rng.random_range(6.0..20.0);
        let joints = Joints(SURVEY_JOINTS.0.map(|angle| angle + rng.random_range(-90.0..90.0)));
        robot
            .build_collision_model(&joints)
            .translated(Vector::y() * rng.random_range(-200.0..200.0))
    }

    /// Samples a cube that is centred on `part` and about as large.
    fn sample_point_near(robot: &CollisionModel, part: RobotPart, rng: &mut impl Rng) -> Point {
        let get_axis_point = |depth_mm: f64| robot.tool_pose * Point::new(-depth_mm, 0.0, 0.0);
        let (centre, half_size_mm) = match part {
            RobotPart::CupWall => (get_axis_point(robot.cup.length_mm / 2.0), 110.0),
            RobotPart::CupBottom => (get_axis_point(robot.cup.depth_mm), 90.0),
            RobotPart::Camera => (robot.camera.origin(), 80.0),
            RobotPart::Arm => {
                let [start, end] = robot.link_segments().choose(rng).unwrap();
                (start.lerp(&end, rng.random()), 120.0)
            }
        };
        let offset: [f64; 3] = array::from_fn(|_| rng.random_range(-half_size_mm..half_size_mm));
        centre + Vector::from(offset)
    }

    #[test]
    fn distances_and_normals_match_planner_collision_model() {
        let rng = &mut ChaCha8Rng::seed_from_u64(1);
        for part in RobotPart::ALL {
            let mut interior_point_count = 0;
            for _ in 0..ROBOT_COUNT {
                let robot = sample_robot(rng);
                for _ in 0..POINTS_PER_ROBOT {
                    let point = sample_point_near(&robot, part, rng);
                    let distance_mm = compute_signed_distance(&robot, part, &point);
                    let planner_distance_mm = robot.signed_distance(part, &point);
                    assert!(
                        (distance_mm - planner_distance_mm).abs() < DISTANCE_TOLERANCE_MM,
                        "{part:?} at {point}: {distance_mm} mm, planner {planner_distance_mm} mm"
                    );
                    let normal = compute_surface_normal(&robot, part, &point);
                    let normal_error = (normal - robot.compute_surface_normal(part, &point)).norm();
                    assert!(
                        normal_error < NORMAL_TOLERANCE,
                        "{part:?} at {point}: the normals differ by {normal_error}"
                    );
                    interior_point_count += usize::from(distance_mm < 0.0);
                }
            }
            assert!(
                interior_point_count >= MIN_INTERIOR_POINT_COUNT,
                "{part:?} has only {interior_point_count} interior points"
            );
        }
    }
}
