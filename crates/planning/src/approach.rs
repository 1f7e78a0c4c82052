//! Evaluates straight insertion lines, along which the cup passes over a fruit and seats on its branch.

use geometry::{Cup, Point, Pose, Spheroid, Vector, look_along};
use nalgebra::{Translation3, UnitQuaternion, Vector2};
use perception::{Fruit, PickTarget, PlanningScene};

use crate::cup_clearance::{CupCrossSection, PolarProfile, SUFFICIENT_CLEARANCE_MM};

/// The blade cuts only if the angle between the fruit's axis and the cup's axis is below this.
const AXIS_ANGLE_LIMIT_DEG: f64 = 35.0;
/// The scale of the logistic failure probability about `AXIS_ANGLE_LIMIT_DEG`.
const AXIS_ANGLE_SCALE_DEG: f64 = 3.0;
/// A line with a larger estimated axis angle is rejected.
const MAX_AXIS_ANGLE_DEG: f64 = 36.5;
/// Maximum rotation of the branch under the rim before the rim seats on both sides.
const MAX_TILT_DEG: f64 = 17.0;
/// The branch's deflection when the control box fires, including the arm's overrun.
const BRANCH_DEFLECTION_MM: f64 = 14.0;
/// Neighbouring fruit is checked this much further than `BRANCH_DEFLECTION_MM`.
const NEIGHBOUR_DEPTH_MARGIN_MM: f64 = 4.0;
/// The arm must be able to reach this far past the seated position.
pub(crate) const MIN_OVERTRAVEL_MM: f64 = 9.0;

/// The creep starts before the branch by `CREEP_MARGIN_MM`, plus the edge's uncertainty, plus
/// `CREEP_SWAY_FACTOR` times the sway amplitude.
const CREEP_MARGIN_MM: f64 = 10.0;
const CREEP_SWAY_FACTOR: f64 = 1.15;
/// The permit is requested before first contact by `PERMIT_MARGIN_MM`, plus the edge's uncertainty, plus
/// `PERMIT_SWAY_FACTOR` times the sway amplitude. The rim damps the sway before the force rises.
const PERMIT_MARGIN_MM: f64 = 5.0;
const PERMIT_SWAY_FACTOR: f64 = 0.3;
/// Minimum tool travel from the permit's request to the earliest possible firing.
const PERMIT_LATENCY_MM: f64 = 3.0;
/// A larger branch deflection preloads the force sensor, and the control box then refuses the permit.
const MAX_PRELOAD_DEFLECTION_MM: f64 = 2.5;
/// A false lean displaces the edge at the rim by at most this multiple of its position uncertainty.
const MAX_LEAN_ERROR_RATIO: f64 = 1.5;
/// The position uncertainty of a measured point on the branch.
const POINT_UNCERTAINTY_MM: f64 = 1.5;
/// Another rib of the branch may contact the rim at most this far before the fruit's own rib.
const MAX_EARLY_CONTACT_MM: f64 = 8.0;

/// Points further from the fruit's centre cannot obstruct the cup.
const LOCAL_SCENE_RADIUS_MM: f64 = 240.0;
/// The branch's volume is widened by this multiple of the sway amplitude.
const BRANCH_SWAY_FACTOR: f64 = 1.2;
const SKIN_SAMPLE_COUNT: usize = 200;
const NEIGHBOUR_SAMPLE_COUNT: usize = 300;

/// The time that a failed attempt costs.
const FAILURE_COST_S: f64 = 8.0;
/// The failure probability that each term adds when its quantity is at its limit.
const CLEARANCE_RISK_WEIGHT: f64 = 0.5;
const TILT_RISK_WEIGHT: f64 = 0.03;
const BLADE_RISK_WEIGHT: f64 = 0.5;
const EARLY_CONTACT_RISK_WEIGHT: f64 = 0.3;

/// One insertion line. Positions are distances along the tool's axis from `origin_pose`.
#[derive(Clone, Copy, Debug)]
pub struct Approach {
    /// The tool's pose when the rim's plane contains the fruit's centre.
    pub origin_pose: Pose,
    /// The fruit's body at equilibrium.
    pub fruit: Spheroid,
    /// The position at which the rim reaches the fruit's tip.
    pub tip_mm: f64,
    /// The position at which the tool slows to creep speed.
    pub creep_mm: f64,
    /// The position from which a blade permit may be requested.
    pub permit_mm: f64,
    /// The position at which the rim first contacts the branch at equilibrium.
    pub contact_mm: f64,
    /// The position at which the rim seats on the branch on both sides.
    pub seat_mm: f64,
    /// The branch's sway requires a timed final approach.
    pub is_swaying: bool,
    /// The radial distance between the fruit and the cup's wall.
    pub radial_clearance_mm: f64,
    /// The expected time lost to a failed pick.
    pub risk_s: f64,
}

impl Approach {
    /// The tool's pose at `position_mm` along the line.
    pub fn compute_tool_pose_at(&self, position_mm: f64) -> Pose {
        self.origin_pose * Translation3::new(position_mm, 0.0, 0.0)
    }

    /// The unit direction of insertion.
    pub fn direction(&self) -> Vector {
        self.origin_pose * Vector::x()
    }
}

/// A frame at the fruit's centre, with x along the direction of insertion, and the branch's edge in it.
struct InsertionFrame {
    direction: Vector,
    pose: Pose,
    base_to_local: nalgebra::Matrix4<f64>,
    /// The edge's point that is nearest to the fruit, in the base frame.
    edge_midpoint: Point,
    /// The unit direction of the edge's chord across the rim, in this frame.
    edge_direction: Vector,
    /// The chord's intersection with this frame's xy plane.
    pivot: Point,
}

impl InsertionFrame {
    fn to_local(&self, point: &Point) -> Point {
        transform_point(&self.base_to_local, point)
    }

    /// The position at which the rim seats, for a cup that is offset by `offset` in y and z.
    fn compute_seat_mm(&self, offset: Vector2<f64>) -> f64 {
        self.pivot.x + offset.y * self.edge_direction.x / self.edge_direction.z
    }

    /// The tool's pose at the fruit's centre, for a cup that is offset by `offset` in y and z.
    fn compute_offset_pose(&self, offset: Vector2<f64>) -> Pose {
        self.pose * Translation3::new(0.0, offset.x, offset.y)
    }
}

fn transform_point(transform: &nalgebra::Matrix4<f64>, point: &Point) -> Point {
    Point::from((transform * point.to_homogeneous()).xyz())
}

/// The predicted state after the branch, with its fruit, has rotated until it is parallel to the rim.
struct SeatedState {
    /// The rotation about the pivot, in the insertion frame.
    transform: Pose,
    tilt_deg: f64,
    axis_angle_deg: f64,
    blade_clearance_mm: f64,
}

/// Positions along the line that follow from the branch's geometry.
struct ContactPositions {
    /// First contact with the fruit's own rib.
    contact_mm: f64,
    /// First contact with any part of the branch.
    first_contact_mm: f64,
    creep_mm: f64,
    permit_mm: f64,
}

/// The part of a planning scene that surrounds one fruit.
pub(crate) struct LocalScene<'a> {
    cup: Cup,
    ambient_sway_mm: f64,
    fruit: &'a Fruit,
    target: &'a PickTarget,
    skin: Vec<Point>,
    neighbours: Vec<Point>,
    plants: Vec<Point>,
    solids: Vec<Point>,
    foreign_objects: Vec<Point>,
}

impl<'a> LocalScene<'a> {
    pub fn new(cup: Cup, scene: &PlanningScene, fruit: &'a Fruit, target: &'a PickTarget) -> Self {
        let centre = fruit.body.centre;
        let is_near = |point: &Point| {
            (point - centre).norm_squared() < LOCAL_SCENE_RADIUS_MM * LOCAL_SCENE_RADIUS_MM
        };
        let branch_margin_mm = BRANCH_SWAY_FACTOR * fruit.sway_amplitude_mm;
        let is_obstacle = |point: &Point| {
            fruit.body.signed_distance(point) > 0.0
                && !target.edge.contains_point(point, &centre, branch_margin_mm)
        };
        let select_obstacles =
            |points: &[Point]| points.iter().copied().filter(is_near).filter(is_obstacle).collect();
        let neighbours = scene
            .fruit
            .iter()
            .filter(|other| other.is_fitted && other.id != fruit.id)
            .flat_map(|other| other.body.sample_surface(NEIGHBOUR_SAMPLE_COUNT));
        Self {
            cup,
            ambient_sway_mm: scene.ambient_sway_mm,
            fruit,
            target,
            skin: fruit.body.sample_surface(SKIN_SAMPLE_COUNT),
            neighbours: neighbours.filter(is_near).collect(),
            plants: select_obstacles(&scene.plants),
            solids: select_obstacles(&scene.solids),
            foreign_objects: scene.foreign_objects.iter().copied().filter(is_near).collect(),
        }
    }

    /// The unit vector from the fruit's centre to the nearest point of its branch's edge.
    pub fn compute_branch_normal(&self) -> Vector {
        let centre = self.fruit.body.centre;
        (self.target.edge.find_nearest_point(&centre) - centre).normalize()
    }

    /// The line along `direction` with the most clearance, among those whose final pose `is_reachable`.
    /// With `is_vertical_only` the line is offset from the fruit's centre only vertically.
    pub fn evaluate_direction(
        &self,
        direction: &Vector,
        is_vertical_only: bool,
        is_reachable: impl Fn(&Pose) -> bool,
    ) -> Option<Approach> {
        let frame = self.build_insertion_frame(direction);
        let seated = self.predict_seated_state(&frame)?;
        if seated.tilt_deg > MAX_TILT_DEG
            || seated.axis_angle_deg > MAX_AXIS_ANGLE_DEG
            || seated.blade_clearance_mm < self.target.min_blade_clearance_mm
        {
            return None;
        }

        let cross_section = self.project_cross_section(&frame, &seated);
        let best = cross_section.find_best_offset(is_vertical_only, |offset| {
            let end =
                Translation3::new(frame.compute_seat_mm(offset) + MIN_OVERTRAVEL_MM, 0.0, 0.0);
            is_reachable(&(frame.compute_offset_pose(offset) * end))
        })?;

        let positions = self.locate_contact(&frame, best.offset);
        let seat_mm = frame.compute_seat_mm(best.offset);
        let is_feasible = positions.first_contact_mm > positions.contact_mm - MAX_EARLY_CONTACT_MM
            && positions.permit_mm < positions.first_contact_mm + MAX_PRELOAD_DEFLECTION_MM
            && positions.permit_mm < seat_mm - PERMIT_MARGIN_MM;
        is_feasible.then(|| Approach {
            origin_pose: frame.compute_offset_pose(best.offset),
            fruit: self.fruit.body,
            tip_mm: -self.fruit.body.compute_extent_along(direction),
            creep_mm: positions.creep_mm,
            permit_mm: positions.permit_mm.max(positions.creep_mm),
            contact_mm: positions.contact_mm,
            seat_mm,
            is_swaying: self.fruit.is_swaying(),
            radial_clearance_mm: cross_section.compute_radial_clearance_mm(best.offset),
            risk_s: FAILURE_COST_S
                * self.estimate_failure_probability(&seated, best.clearance_mm, &positions),
        })
    }

    fn build_insertion_frame(&self, direction: &Vector) -> InsertionFrame {
        let edge = &self.target.edge;
        let pose = look_along(self.fruit.body.centre, direction);
        let base_to_local = pose.inverse().to_homogeneous();
        let edge_midpoint = edge.find_nearest_point(&self.fruit.body.centre);
        // The rim contacts the edge at two points, one cup radius below and above its midpoint.
        let [lower, upper] = [-1.0, 1.0].map(|side| {
            let z_mm = edge_midpoint.z + side * self.cup.mean_radius_mm();
            transform_point(&base_to_local, &edge.evaluate_at_height(z_mm))
        });
        let edge_direction = (upper - lower).normalize();
        let pivot = lower - edge_direction * (lower.z / edge_direction.z);
        InsertionFrame {
            direction: *direction,
            pose,
            base_to_local,
            edge_midpoint,
            edge_direction,
            pivot,
        }
    }

    fn predict_seated_state(&self, frame: &InsertionFrame) -> Option<SeatedState> {
        let body = &self.fruit.body;
        let edge_direction = frame.edge_direction;
        let in_rim_plane = Vector::new(0.0, edge_direction.y, edge_direction.z);
        let rotation = UnitQuaternion::rotation_between(&edge_direction, &in_rim_plane)?;
        let transform = Pose::rotation_wrt_point(rotation, frame.pivot);
        let axis = transform * frame.pose.inverse_transform_vector(&body.axis);
        let seated_body = Spheroid { centre: transform * Point::origin(), axis, ..*body };
        Some(SeatedState {
            transform,
            tilt_deg: rotation.angle().to_degrees(),
            axis_angle_deg: axis.angle(&-Vector::x()).to_degrees(),
            blade_clearance_mm: frame.pivot.x
                - seated_body.centre.x
                - seated_body.compute_extent_along(&Vector::x()),
        })
    }

    /// Projects the fruit, before and after seating, and the obstacles onto the rim's plane.
    fn project_cross_section(
        &self,
        frame: &InsertionFrame,
        seated: &SeatedState,
    ) -> CupCrossSection {
        let project_obstacles = |points: &[Point], depth_past_branch_mm: f64| {
            let local_points = points.iter().map(|point| frame.to_local(point));
            PolarProfile::from_nearest_points(
                local_points.filter(|point| point.x < frame.pivot.x + depth_past_branch_mm),
            )
        };
        let skin = self.skin.iter().map(|point| frame.to_local(point));
        let attachment = frame.to_local(&self.target.edge.locate_attachment(&self.fruit.body));
        CupCrossSection {
            cup: self.cup,
            ambient_sway_mm: self.ambient_sway_mm,
            skin: PolarProfile::from_furthest_points(
                skin.flat_map(|point| [point, seated.transform * point]),
            ),
            stalk: (seated.transform * attachment).yz().coords,
            neighbours: project_obstacles(
                &self.neighbours,
                BRANCH_DEFLECTION_MM + NEIGHBOUR_DEPTH_MARGIN_MM,
            ),
            plants: project_obstacles(&self.plants, BRANCH_DEFLECTION_MM - self.ambient_sway_mm),
            solids: project_obstacles(&self.solids, BRANCH_DEFLECTION_MM),
            foreign_objects: project_obstacles(&self.foreign_objects, BRANCH_DEFLECTION_MM),
        }
    }

    /// Finds where the rim contacts the branch, and where the creep and the permit must start.
    fn locate_contact(&self, frame: &InsertionFrame, offset: Vector2<f64>) -> ContactPositions {
        let edge = &self.target.edge;
        let cup_radius_mm = self.cup.mean_radius_mm();
        let sway_mm = self.fruit.sway_amplitude_mm;
        let [lower, upper] = [-1.0, 1.0].map(|side| {
            let along_edge_mm = (offset.y + side * cup_radius_mm) / frame.edge_direction.z;
            frame.pivot + frame.edge_direction * along_edge_mm
        });
        let contact_mm = lower.x.min(upper.x);

        // The earliest contact within the edge's uncertainty, without and with an error in its lean.
        let mut earliest_mm = f64::MAX;
        let mut earliest_if_vertical_mm = f64::MAX;
        for rim_point in [lower, upper] {
            let z_mm = (frame.pose * rim_point).z;
            let uncertainty_mm = edge.compute_uncertainty_mm(z_mm);
            let on_edge = edge.evaluate_at_height(z_mm);
            let extrapolation_error = edge.extrapolate_vertically(z_mm) - on_edge;
            // If the whole estimated lean is false, the edge is vertical through its midpoint.
            let lean = Point::new(frame.edge_midpoint.x, frame.edge_midpoint.y, z_mm) - on_edge;
            let lean_error_mm =
                lean.dot(&frame.direction).max(-MAX_LEAN_ERROR_RATIO * uncertainty_mm);
            let shift_mm = extrapolation_error.dot(&frame.direction).min(lean_error_mm);
            earliest_mm = earliest_mm.min(rim_point.x - uncertainty_mm);
            earliest_if_vertical_mm =
                earliest_if_vertical_mm.min(rim_point.x - uncertainty_mm + shift_mm);
        }

        // Other ribs of the branch may come near the rim earlier than the fruit's own.
        let mut creep_mm = earliest_mm.min(earliest_if_vertical_mm) - CREEP_MARGIN_MM;
        let mut first_contact_mm = contact_mm;
        let creep_radius_mm = CREEP_MARGIN_MM + POINT_UNCERTAINTY_MM;
        for point in self.fruit.branch.iter().map(|point| frame.to_local(point)) {
            let wall_distance_mm = ((point.yz().coords - offset).norm() - cup_radius_mm).abs()
                - self.cup.half_wall_thickness_mm();
            let lateral_mm = (wall_distance_mm - sway_mm).max(0.0);
            if lateral_mm < creep_radius_mm {
                let axial_mm = (creep_radius_mm.powi(2) - lateral_mm.powi(2)).sqrt();
                creep_mm = creep_mm.min(point.x - axial_mm);
            }
            if wall_distance_mm < 0.0 {
                first_contact_mm = first_contact_mm.min(point.x);
            }
        }

        let permit_mm =
            earliest_mm.min(first_contact_mm) - PERMIT_MARGIN_MM - PERMIT_SWAY_FACTOR * sway_mm;
        // Any contact can fire the blade, so the rim must be past the body by the earliest firing.
        let min_permit_mm =
            self.fruit.body.compute_extent_along(&frame.direction) - PERMIT_LATENCY_MM;
        ContactPositions {
            contact_mm,
            first_contact_mm,
            creep_mm: creep_mm - CREEP_SWAY_FACTOR * sway_mm,
            permit_mm: permit_mm.max(min_permit_mm),
        }
    }

    /// A heuristic sum of one term for each way in which a pick can fail.
    fn estimate_failure_probability(
        &self,
        seated: &SeatedState,
        clearance_mm: f64,
        positions: &ContactPositions,
    ) -> f64 {
        let axis_margin = (AXIS_ANGLE_LIMIT_DEG - seated.axis_angle_deg) / AXIS_ANGLE_SCALE_DEG;
        let blade_ratio = self.target.min_blade_clearance_mm / seated.blade_clearance_mm;
        let early_contact_mm = positions.contact_mm - positions.first_contact_mm;
        1.0 / (1.0 + axis_margin.exp())
            + CLEARANCE_RISK_WEIGHT * (1.0 - clearance_mm / SUFFICIENT_CLEARANCE_MM).powi(3)
            + TILT_RISK_WEIGHT * (seated.tilt_deg / MAX_TILT_DEG).powi(2)
            + BLADE_RISK_WEIGHT * blade_ratio.powi(3)
            + EARLY_CONTACT_RISK_WEIGHT * (early_contact_mm / MAX_EARLY_CONTACT_MM).powi(3)
    }
}
