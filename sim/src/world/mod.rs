//! The orchard's dynamics: wind, and contact with the robot.

mod branch_dynamics;
mod contact;
mod cutter;
mod forces;
mod proximity;
mod wind;

use std::sync::Arc;

use geometry::{CollisionModel, Point, Pose, RobotPart, Vector};
use nalgebra::Translation3;

use self::branch_dynamics::{BranchDynamics, FruitDeflection};
use self::contact::{Contact, ContactKind};
pub use self::cutter::{Cutter, CutterEvent};
pub use self::forces::{ContactForces, Load, RobotComponent};
use crate::orchard::{Fruit, Obstacle, Orchard};
use crate::reference::TIME_STEP_S;
use crate::rng::RngStream;

/// Contacts with plants are generated within this distance.
const CONTACT_MARGIN_MM: f64 = 4.0;
/// The upper bound of the relative motion of any two objects in one time step.
const MAX_CLOSING_PER_STEP_MM: f64 = 1.5;
/// The time constant of a low-pass filter on plant forces, which models the crushing of tissue.
const PLANT_FORCE_TIME_CONSTANT_S: f64 = 0.025;
/// A target position identifies a fruit whose centre is within this distance.
const TARGET_TOLERANCE_MM: f64 = 45.0;

#[derive(Clone, Copy, Debug)]
pub enum FruitLocation {
    /// On its branch. `deflection` is the translation by the bending of its stalk.
    Attached { deflection: Vector },
    /// Held in the cup, released or fallen.
    Detached,
}

/// The grip's hold on an attached fruit.
#[derive(Clone, Copy, Debug)]
pub struct Grasp {
    pub fruit_index: usize,
    /// The x coordinate of the fruit's centre in the tool frame when the grip closed.
    pub axial_offset_mm: f64,
}

#[derive(Clone)]
pub struct World {
    pub orchard: Arc<Orchard>,
    pub fruit_locations: Vec<FruitLocation>,
    /// Indexed by obstacle.
    pub is_obstacle_present: Vec<bool>,
    /// The surface points of each fruit at rest.
    fruit_surfaces: Arc<Vec<Vec<Point>>>,
    branch_dynamics: Vec<BranchDynamics>,
    filtered_plant_force_n: f64,
    /// For each branch, the number of time steps in which the robot cannot come within
    /// [`CONTACT_MARGIN_MM`]. Collision detection skips these steps (conservative advancement).
    branch_skip_counts: Vec<u32>,
    /// The equivalent of `branch_skip_counts` for each obstacle.
    obstacle_skip_counts: Vec<u32>,
}

impl World {
    /// `wind_mm` is the peak amplitude of the branches' oscillation.
    pub fn new(orchard: Arc<Orchard>, wind_mm: f64, seed: u64) -> Self {
        let rng = &mut RngStream::Wind.create_rng(seed);
        let rest_location = FruitLocation::Attached { deflection: Vector::zeros() };
        let branch_dynamics =
            orchard.branches.iter().map(|branch| BranchDynamics::new(branch, wind_mm, rng));
        Self {
            fruit_locations: vec![rest_location; orchard.fruit.len()],
            is_obstacle_present: orchard
                .obstacles
                .iter()
                .map(Obstacle::is_present_at_start)
                .collect(),
            fruit_surfaces: Arc::new(orchard.fruit.iter().map(Fruit::sample_surface).collect()),
            branch_dynamics: branch_dynamics.collect(),
            filtered_plant_force_n: 0.0,
            branch_skip_counts: vec![0; orchard.branches.len()],
            obstacle_skip_counts: vec![0; orchard.obstacles.len()],
            orchard,
        }
    }

    pub fn without_wind(orchard: Arc<Orchard>, seed: u64) -> Self {
        Self::new(orchard, 0.0, seed)
    }

    /// Returns the transform from the branch's rest pose to its current pose.
    pub fn get_branch_transform(&self, branch_index: usize) -> Pose {
        self.branch_dynamics[branch_index].get_transform()
    }

    /// Returns the transform from the fruit's rest pose to its current pose; `None` if it is detached.
    pub fn get_fruit_transform(&self, fruit_index: usize) -> Option<Pose> {
        let FruitLocation::Attached { deflection } = self.fruit_locations[fruit_index] else {
            return None;
        };
        let branch_index = self.orchard.fruit[fruit_index].branch_index;
        Some(Translation3::from(deflection) * self.get_branch_transform(branch_index))
    }

    /// Returns the current centre of the fruit's body; `None` if it is detached.
    fn get_fruit_centre(&self, fruit_index: usize) -> Option<Point> {
        Some(self.get_fruit_transform(fruit_index)? * self.orchard.fruit[fruit_index].body.centre)
    }

    /// Yields the index and the current centre of each attached fruit.
    pub fn iter_fruit_centres(&self) -> impl Iterator<Item = (usize, Point)> {
        let indices = 0..self.fruit_locations.len();
        indices.filter_map(|index| Some((index, self.get_fruit_centre(index)?)))
    }

    /// Yields the fruit's surface points in the frame `tool_pose`; nothing if it is detached.
    pub fn iter_surface_points(
        &self,
        fruit_index: usize,
        tool_pose: &Pose,
    ) -> impl Iterator<Item = Point> {
        let rest_to_tool =
            self.get_fruit_transform(fruit_index).map(|transform| tool_pose.inverse() * transform);
        rest_to_tool.into_iter().flat_map(move |transform| {
            self.fruit_surfaces[fruit_index].iter().map(move |point| transform * point)
        })
    }

    /// Returns the index of the first attached fruit whose centre is inside the cup.
    pub fn find_fruit_in_cup(&self, robot: &CollisionModel) -> Option<usize> {
        self.iter_fruit_centres().find_map(|(index, centre)| {
            let centre = robot.tool_pose.inverse_transform_point(&centre);
            let is_inside =
                (-robot.cup.depth_mm..0.0).contains(&centre.x) && is_within_bore(robot, &centre);
            is_inside.then_some(index)
        })
    }

    /// Detaches the fruit whose centre is nearest to `position`, if it is within
    /// [`TARGET_TOLERANCE_MM`]. Returns whether a fruit was detached.
    pub fn detach_fruit_near(&mut self, position: &Point) -> bool {
        let nearest = self
            .iter_fruit_centres()
            .map(|(index, centre)| (index, (centre - position).norm()))
            .filter(|(_, distance_mm)| *distance_mm < TARGET_TOLERANCE_MM)
            .min_by(|(_, a), (_, b)| a.total_cmp(b));
        let Some((index, _)) = nearest else { return false };
        self.fruit_locations[index] = FruitLocation::Detached;
        true
    }

    /// Advances by one time step, in contact with `robot`.
    pub fn step(&mut self, robot: &CollisionModel, grasp: Option<Grasp>) -> ContactForces {
        let mut forces = ContactForces::default();
        for branch_index in 0..self.branch_dynamics.len() {
            self.step_branch(branch_index, robot, grasp, &mut forces);
        }
        self.filtered_plant_force_n += (forces.axial_force_n - self.filtered_plant_force_n)
            * TIME_STEP_S
            / PLANT_FORCE_TIME_CONSTANT_S;
        forces.axial_force_n = self.filtered_plant_force_n;
        for obstacle_index in 0..self.is_obstacle_present.len() {
            self.step_obstacle(obstacle_index, robot, &mut forces);
        }
        forces
    }

    fn step_branch(
        &mut self,
        branch_index: usize,
        robot: &CollisionModel,
        grasp: Option<Grasp>,
        forces: &mut ContactForces,
    ) {
        let mut contacts = Vec::new();
        if self.branch_skip_counts[branch_index] > 0 {
            self.branch_skip_counts[branch_index] -= 1;
        } else {
            let distance_mm =
                self.collect_plant_contacts(branch_index, robot, grasp, &mut contacts);
            self.branch_skip_counts[branch_index] = count_contact_free_steps(distance_mm);
        }
        let mut deflections = Vec::new();
        for (fruit_index, location) in self.fruit_locations.iter_mut().enumerate() {
            if let FruitLocation::Attached { deflection } = location
                && self.orchard.fruit[fruit_index].branch_index == branch_index
            {
                deflections.push(FruitDeflection { fruit_index, deflection });
            }
        }
        let dynamics = &mut self.branch_dynamics[branch_index];
        let forces_n = dynamics.step(&contacts, &mut deflections, robot.tcp_position().z);
        forces.add_branch_contacts(branch_index, robot, &contacts, &forces_n);
    }

    fn step_obstacle(&mut self, index: usize, robot: &CollisionModel, forces: &mut ContactForces) {
        if self.obstacle_skip_counts[index] > 0 {
            self.obstacle_skip_counts[index] -= 1;
            return;
        }
        let distance_mm = self.find_obstacle_contacts(index, robot, 0.0, &mut |contact| {
            forces.add_obstacle_contact(index, robot, &contact);
        });
        self.obstacle_skip_counts[index] = count_contact_free_steps(distance_mm);
    }

    /// Appends the contacts with a branch and with its attached fruit to `contacts`. Returns a lower
    /// bound of their distance from `robot`.
    fn collect_plant_contacts(
        &self,
        branch_index: usize,
        robot: &CollisionModel,
        grasp: Option<Grasp>,
        contacts: &mut Vec<Contact>,
    ) -> f64 {
        let parts = &RobotPart::ALL;
        let on_contact = &mut |contact| contacts.push(contact);
        let mut distance_mm =
            self.find_branch_contacts(branch_index, robot, parts, CONTACT_MARGIN_MM, on_contact);
        for (fruit_index, centre) in self.iter_fruit_centres() {
            if self.orchard.fruit[fruit_index].branch_index != branch_index {
                continue;
            }
            let fruit_distance_mm =
                self.find_fruit_contacts(fruit_index, robot, parts, CONTACT_MARGIN_MM, on_contact);
            distance_mm = distance_mm.min(fruit_distance_mm);
            if let Some(grasp) = grasp.filter(|grasp| grasp.fruit_index == fruit_index) {
                on_contact(Contact {
                    part: RobotPart::CupBottom,
                    kind: ContactKind::Grasp,
                    position: centre,
                    normal: -robot.tool_axis(),
                    gap_mm: grasp.axial_offset_mm
                        - robot.tool_pose.inverse_transform_point(&centre).x,
                });
                distance_mm = 0.0;
            }
        }
        distance_mm
    }
}

fn count_contact_free_steps(distance_mm: f64) -> u32 {
    ((distance_mm - CONTACT_MARGIN_MM) / MAX_CLOSING_PER_STEP_MM) as u32
}

/// Whether `point`, in the tool frame, is closer to the cup's axis than the cup's inner wall.
fn is_within_bore(robot: &CollisionModel, point: &Point) -> bool {
    point.yz().coords.norm() < robot.cup.inner_diameter_mm / 2.0
}
