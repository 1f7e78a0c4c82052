//! The robot's collision geometry: signed distance functions of a tube for the cup, a box for the
//! camera and a capsule for each link.

use std::f64::consts::{PI, TAU};

use nalgebra::Vector2;

use crate::{
    CameraPose, Cup, Mount, Point, Pose, Robot, Vector, compute_segment_distance,
    compute_signed_box_distance,
};

/// The radius of each link's capsule.
pub const LINK_RADIUS_MM: f64 = 45.0;
/// The number of samples on a circle about the tool's axis.
const CIRCLE_SAMPLE_COUNT: u32 = 20;
/// The maximum spacing of the bounding spheres along the cup and along each link.
const SPHERE_SPACING_MM: f64 = 20.0;
/// Half the ZED Mini's width, height and depth, in the optical frame.
const CAMERA_HALF_EXTENTS_MM: Vector = Vector::new(62.5, 15.5, 13.5);
/// The samples on each long edge of the camera's housing, as fractions of its half width.
const CAMERA_EDGE_FRACTIONS: [f64; 5] = [-1.0, -0.5, 0.0, 0.5, 1.0];
/// The central-difference step of [`CollisionModel::compute_surface_normal`].
const GRADIENT_STEP_MM: f64 = 0.01;
/// A smaller central difference has no reliable direction.
const MIN_GRADIENT_NORM: f64 = 1e-9;

/// A part of the robot that can collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RobotPart {
    /// The cup's wall, including the rim.
    CupWall,
    /// The solid between the flange and the bottom of the cup.
    CupBottom,
    /// The camera's housing.
    Camera,
    /// The arm's links.
    Arm,
}

impl RobotPart {
    /// All variants.
    pub const ALL: [Self; 4] = [Self::CupWall, Self::CupBottom, Self::Camera, Self::Arm];
}

/// The robot's collision geometry in one joint configuration, in the base frame.
#[derive(Clone, Debug)]
pub struct CollisionModel {
    /// The pose of the tool frame.
    pub tool_pose: Pose,
    /// The pose of the camera.
    pub camera: CameraPose,
    /// Whether the camera is on the wrist or fixed.
    pub mount: Mount,
    /// The cup's dimensions.
    pub cup: Cup,
    /// The endpoints of the link capsules, from the base to the flange.
    skeleton: [Point; 6],
}

impl CollisionModel {
    pub(crate) fn new(robot: &Robot, tool_pose: Pose, mut skeleton: [Point; 6]) -> Self {
        // Shorten the last capsule, so that its cap ends at the flange and not inside the cup.
        let [.., flange] = &mut skeleton;
        *flange -= tool_pose * Vector::x() * LINK_RADIUS_MM;
        Self {
            tool_pose,
            camera: robot.camera.compute_pose(&tool_pose, robot.cup.length_mm),
            mount: robot.camera.kind,
            cup: robot.cup,
            skeleton,
        }
    }

    /// The position of the tool centre point, which is the centre of the rim.
    pub fn tcp_position(&self) -> Point {
        self.tool_pose * Point::origin()
    }

    /// The unit vector along which the cup opens.
    pub fn tool_axis(&self) -> Vector {
        self.tool_pose * Vector::x()
    }

    /// This model, moved by `translation`.
    pub fn translated(self, translation: Vector) -> Self {
        let transform = Pose::from(translation);
        Self {
            tool_pose: transform * self.tool_pose,
            camera: CameraPose(transform * self.camera.0),
            skeleton: self.skeleton.map(|vertex| vertex + translation),
            ..self
        }
    }

    /// The endpoints of each link's capsule, from the base to the flange.
    pub fn link_segments(&self) -> impl Iterator<Item = [Point; 2]> {
        self.skeleton.array_windows().copied()
    }

    /// Samples of the parts that enter new space first: the rim's outer edge, and the edges of a
    /// wrist camera.
    pub fn list_leading_points(&self) -> impl Iterator<Item = Point> {
        self.sample_circle(0.0, self.cup.outer_diameter_mm / 2.0).chain(self.sample_camera_edges())
    }

    /// The centres and radii of spheres whose union contains the cup's wall, a wrist camera and the
    /// moving links. Each radius reaches the midpoint between neighbouring centres.
    pub fn list_bounding_spheres(&self) -> impl Iterator<Item = (Point, f64)> {
        let half_spacing_mm = SPHERE_SPACING_MM / 2.0;
        let half_arc_mm = PI * self.cup.mean_radius_mm() / f64::from(CIRCLE_SAMPLE_COUNT);
        let wall_radius_mm = half_spacing_mm.hypot(half_arc_mm) + self.cup.half_wall_thickness_mm();
        let camera_half_spacing_mm =
            CAMERA_HALF_EXTENTS_MM.x / (CAMERA_EDGE_FRACTIONS.len() - 1) as f64;
        let camera_radius_mm = CAMERA_HALF_EXTENTS_MM.yz().norm().hypot(camera_half_spacing_mm);
        let link_radius_mm = LINK_RADIUS_MM.hypot(half_spacing_mm);

        let wall = self.sample_cup_wall().map(move |centre| (centre, wall_radius_mm));
        let camera = self.sample_camera_edges().map(move |centre| (centre, camera_radius_mm));
        let links = self.sample_moving_links().map(move |centre| (centre, link_radius_mm));
        wall.chain(camera).chain(links)
    }

    /// Samples a circle of `radius_mm` about the tool's axis, `axial_offset_mm` ahead of the rim.
    pub fn sample_circle(
        &self,
        axial_offset_mm: f64,
        radius_mm: f64,
    ) -> impl Iterator<Item = Point> {
        (0..CIRCLE_SAMPLE_COUNT).map(move |index| {
            let (sin, cos) = (TAU * f64::from(index) / f64::from(CIRCLE_SAMPLE_COUNT)).sin_cos();
            self.tool_pose * Point::new(axial_offset_mm, radius_mm * sin, radius_mm * cos)
        })
    }

    fn sample_cup_wall(&self) -> impl Iterator<Item = Point> {
        let step_count = (self.cup.length_mm / SPHERE_SPACING_MM).ceil();
        (0..=step_count as u32).flat_map(move |step| {
            let axial_offset_mm = -self.cup.length_mm * f64::from(step) / step_count;
            self.sample_circle(axial_offset_mm, self.cup.mean_radius_mm())
        })
    }

    /// Samples the centreline of every link except the base column.
    fn sample_moving_links(&self) -> impl Iterator<Item = Point> {
        self.link_segments().skip(1).flat_map(|[start, end]| {
            let step_count = ((end - start).norm() / SPHERE_SPACING_MM).ceil().max(1.0);
            (0..=step_count as u32).map(move |step| start.lerp(&end, f64::from(step) / step_count))
        })
    }

    /// Samples the four long edges of a wrist camera's housing. Empty for a fixed camera.
    fn sample_camera_edges(&self) -> impl Iterator<Item = Point> {
        let fractions = CAMERA_EDGE_FRACTIONS.into_iter().filter(|_| self.mount == Mount::Wrist);
        fractions.flat_map(move |x| {
            [[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]].map(|[y, z]| {
                let offset = Vector::new(x, y, z).component_mul(&CAMERA_HALF_EXTENTS_MM);
                self.camera.0 * Point::from(offset)
            })
        })
    }

    /// The distance from the surface of `part` to `point`. Negative inside `part`.
    pub fn signed_distance(&self, part: RobotPart, point: &Point) -> f64 {
        match part {
            RobotPart::CupWall => self.compute_cup_wall_distance(point),
            RobotPart::CupBottom => self.compute_cup_bottom_distance(point),
            RobotPart::Camera => {
                let offset = self.camera.to_optical(point).0.coords;
                compute_signed_box_distance(&offset, &CAMERA_HALF_EXTENTS_MM)
            }
            RobotPart::Arm => {
                let distances_mm = self
                    .skeleton
                    .array_windows()
                    .map(|[start, end]| compute_segment_distance(point, start, end));
                distances_mm.fold(f64::INFINITY, f64::min) - LINK_RADIUS_MM
            }
        }
    }

    /// The signed distance to a tube with rounded edges.
    fn compute_cup_wall_distance(&self, point: &Point) -> f64 {
        let local = self.tool_pose.inverse_transform_point(point);
        let half_thickness_mm = self.cup.half_wall_thickness_mm();
        let axial_mm = local.x - local.x.clamp(-self.cup.length_mm, -half_thickness_mm);
        let radial_mm = local.yz().coords.norm() - self.cup.mean_radius_mm();
        Vector2::new(axial_mm, radial_mm).norm() - half_thickness_mm
    }

    /// The signed distance to a solid cylinder.
    fn compute_cup_bottom_distance(&self, point: &Point) -> f64 {
        let local = self.tool_pose.inverse_transform_point(point);
        let axial_mm = (local.x + self.cup.depth_mm).max(-self.cup.length_mm - local.x);
        let radial_mm = local.yz().coords.norm() - self.cup.mean_radius_mm();
        Vector2::new(axial_mm.max(0.0), radial_mm.max(0.0)).norm()
            + axial_mm.max(radial_mm).min(0.0)
    }

    /// The minimum signed distance from any part to `point`.
    pub fn compute_clearance(&self, point: &Point) -> f64 {
        RobotPart::ALL
            .into_iter()
            .map(|part| self.signed_distance(part, point))
            .fold(f64::INFINITY, f64::min)
    }

    /// An upper bound on the displacement of any point of the robot between `other` and `self`.
    pub fn compute_max_displacement(&self, other: &Self) -> f64 {
        let camera_lever_arm_mm = match self.mount {
            Mount::Wrist => {
                (self.camera.origin() - self.tcp_position()).norm() + CAMERA_HALF_EXTENTS_MM.norm()
            }
            Mount::Fixed => 0.0,
        };
        let cup_lever_arm_mm = self.cup.length_mm + self.cup.outer_diameter_mm / 2.0;
        let rotation_rad = self.tool_pose.rotation.angle_to(&other.tool_pose.rotation);
        let tool_displacement_mm = (self.tcp_position() - other.tcp_position()).norm()
            + rotation_rad * camera_lever_arm_mm.max(cup_lever_arm_mm);
        self.skeleton
            .iter()
            .zip(&other.skeleton)
            .map(|(vertex, other_vertex)| (vertex - other_vertex).norm())
            .fold(tool_displacement_mm, f64::max)
    }

    /// The normalised gradient of [`Self::signed_distance`] at `point`, or the tool's axis where the
    /// gradient vanishes.
    pub fn compute_surface_normal(&self, part: RobotPart, point: &Point) -> Vector {
        let gradient = Vector::from_fn(|axis, _| {
            let step = Vector::ith(axis, GRADIENT_STEP_MM);
            self.signed_distance(part, &(point + step))
                - self.signed_distance(part, &(point - step))
        });
        gradient.try_normalize(MIN_GRADIENT_NORM).unwrap_or_else(|| self.tool_axis())
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;
    use crate::{Arm, ArmSize, CameraMount, Joints, OpticalPoint};

    fn build_survey_model() -> CollisionModel {
        let robot = Robot {
            arm: Arm::nominal(ArmSize::Long),
            cup: Cup {
                length_mm: 140.0,
                depth_mm: 135.0,
                inner_diameter_mm: 115.0,
                outer_diameter_mm: 127.0,
            },
            camera: CameraMount {
                kind: Mount::Wrist,
                position_mm: [60.0, 0.0, 100.0],
                roll_pitch_yaw_deg: [0.0, 10.0, 0.0],
            },
        };
        robot.build_collision_model(&Joints([0.0, -50.0, 50.0, 0.0, 100.0, 0.0]))
    }

    #[test]
    fn survey_pose_has_a_horizontal_tool_and_a_camera_pitched_down() {
        let model = build_survey_model();
        assert!((model.tcp_position() - Point::new(352.0, 0.0, 419.0)).norm() < 1.0);
        assert!((model.tool_axis() - Vector::x()).norm() < 1e-9);
        assert!((model.camera.origin() - Point::new(272.0, 0.0, 519.0)).norm() < 1.0);
        let point = model.camera.to_base(OpticalPoint(Point::new(10.0, 0.0, 100.0)));
        assert!((point - model.camera.origin() - Vector::new(98.48, -10.0, -17.36)).norm() < 0.01);
    }

    #[test]
    fn bounding_spheres_contain_every_point_of_the_moving_parts() {
        let model = build_survey_model();
        let sample_range = |range_mm: Range<i32>| range_mm.step_by(7).map(f64::from);
        let grid = sample_range(-300..400).flat_map(|x| {
            sample_range(-80..80)
                .flat_map(move |y| sample_range(250..650).map(move |z| Point::new(x, y, z)))
        });
        let parts = [RobotPart::CupWall, RobotPart::Camera, RobotPart::Arm];
        let interior_points: Vec<Point> = grid
            .filter(|point| parts.iter().any(|part| model.signed_distance(*part, point) <= 0.0))
            .collect();
        assert!(interior_points.len() > 1000);
        let spheres: Vec<(Point, f64)> = model.list_bounding_spheres().collect();
        for point in interior_points {
            let is_covered =
                spheres.iter().any(|(centre, radius_mm)| (point - centre).norm() <= *radius_mm);
            assert!(is_covered, "{point} is outside every bounding sphere");
        }
    }

    #[test]
    fn cup_is_hollow_and_the_rim_normal_is_the_tool_axis() {
        let model = build_survey_model();
        let on_axis = model.tool_pose * Point::new(-50.0, 0.0, 0.0);
        assert!((model.compute_clearance(&on_axis) - 57.5).abs() < 1e-6);
        let ahead_of_rim = model.tool_pose * Point::new(4.0, 0.0, -60.5);
        assert!((model.compute_clearance(&ahead_of_rim) - 4.0).abs() < 1e-6);
        let normal = model.compute_surface_normal(RobotPart::CupWall, &ahead_of_rim);
        assert!((normal - model.tool_axis()).norm() < 1e-6);
    }
}
