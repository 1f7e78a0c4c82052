//! The blade and grip actuators, and their effect on fruit.

use std::ops::Range;

use firmware_protocol::control_box::Outputs;
use geometry::{CollisionModel, Point};

use super::{ContactForces, FruitLocation, Grasp, World, is_within_bore};
use crate::reference::TIME_STEP_S;

const BLADE_STROKE_S: f64 = 0.4;
const GRIP_STROKE_S: f64 = 0.3;
const BLADE_STEP_COUNT: u32 = (BLADE_STROKE_S / TIME_STEP_S).round() as u32;
const GRIP_STEP_COUNT: u32 = (GRIP_STROKE_S / TIME_STEP_S).round() as u32;
const BLADE_HALF_THICKNESS_MM: f64 = 1.0;
/// The maximum angle between the cup's axis and the fruit's axis in a valid cut.
const MAX_MISALIGNMENT_DEG: f64 = 35.0;
const STALK_TENSILE_STRENGTH_N: f64 = 20.0;
/// A stalk is under the blade if the x coordinate of its root in the tool frame is in this range.
const STALK_ROOT_RANGE_MM: Range<f64> = -8.0..25.0;

/// An event that the evaluator scores. Each value is a fruit index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CutterEvent {
    /// The blade started its stroke, with this fruit's stalk under it or with none.
    Fired(Option<usize>),
    BladeHitFruit(usize),
    StalkTorn(usize),
    Released(usize),
}

#[derive(Clone, Debug, Default)]
pub struct Cutter {
    /// The blade's travel from its open position, in time steps.
    blade_position: u32,
    /// The grip's travel from its open position, in time steps.
    grip_position: u32,
    was_blade_driven: bool,
    /// The fruit for which the cut has been valid throughout the current stroke.
    cut_fruit_index: Option<usize>,
    /// The detached fruit in the grip.
    held_fruit_index: Option<usize>,
    pub grasp: Option<Grasp>,
    /// The blade stops at half of its stroke, in either direction.
    pub is_jammed: bool,
    /// A full stroke does not sever the stalk.
    pub is_blunt: bool,
    /// A ball is in the cup, until the grip has closed on it and opened again.
    pub has_test_ball: bool,
}

impl Cutter {
    pub fn is_blade_open(&self) -> bool {
        self.blade_position == 0
    }

    pub fn is_blade_closed(&self) -> bool {
        self.blade_position == BLADE_STEP_COUNT
    }

    pub fn is_holding_fruit(&self) -> bool {
        let is_holding_ball = self.has_test_ball && self.grip_position == GRIP_STEP_COUNT;
        self.grasp.is_some() || self.held_fruit_index.is_some() || is_holding_ball
    }

    pub fn step(
        &mut self,
        outputs: Outputs,
        robot: &CollisionModel,
        world: &mut World,
        forces: &ContactForces,
    ) -> Vec<CutterEvent> {
        if !(self.is_jammed && self.blade_position == BLADE_STEP_COUNT / 2) {
            self.blade_position =
                move_actuator(self.blade_position, outputs.blade, BLADE_STEP_COUNT);
        }
        if self.grip_position == GRIP_STEP_COUNT && !outputs.grip {
            self.has_test_ball = false;
        }
        self.grip_position = move_actuator(self.grip_position, outputs.grip, GRIP_STEP_COUNT);

        let mut events = self.update_stroke(outputs.blade, robot, world, forces);
        if self.grip_position == GRIP_STEP_COUNT && !self.is_holding_fruit() {
            self.grasp = world.find_grasp(robot);
        }

        let is_overloaded = forces.grip_pull_n > STALK_TENSILE_STRENGTH_N;
        let torn_index = self.grasp.filter(|_| is_overloaded).map(|grasp| grasp.fruit_index);
        events.extend(torn_index.map(CutterEvent::StalkTorn));
        let severs_stalk = self.is_blade_closed() && !self.is_blunt;
        let severed_index = self.cut_fruit_index.take_if(|_| severs_stalk);
        if let Some(index) = torn_index.or(severed_index) {
            world.fruit_locations[index] = FruitLocation::Detached;
            self.held_fruit_index = Some(index);
            self.grasp = None;
        }

        if self.grip_position < GRIP_STEP_COUNT / 2 {
            self.grasp = None;
            events.extend(self.held_fruit_index.take().map(CutterEvent::Released));
        }
        events
    }

    /// Tracks the validity of the cut. Returns the blade's events of this time step.
    fn update_stroke(
        &mut self,
        is_driven: bool,
        robot: &CollisionModel,
        world: &World,
        forces: &ContactForces,
    ) -> Vec<CutterEvent> {
        let mut events = Vec::new();
        if is_driven && !self.was_blade_driven {
            self.cut_fruit_index = world.find_stalk_under_blade(robot);
            events.push(CutterEvent::Fired(self.cut_fruit_index));
        }
        self.was_blade_driven = is_driven;
        self.cut_fruit_index = self
            .cut_fruit_index
            .filter(|index| is_driven && world.is_valid_cut(*index, robot, forces));
        if is_driven {
            let hit_indices = (0..world.fruit_locations.len())
                .filter(|index| world.intersects_blade_plane(*index, robot));
            events.extend(hit_indices.map(CutterEvent::BladeHitFruit));
        }
        events
    }
}

/// Returns an actuator's position after one time step. An actuator that is not driven opens.
fn move_actuator(position: u32, is_driven: bool, closed_position: u32) -> u32 {
    if is_driven { (position + 1).min(closed_position) } else { position.saturating_sub(1) }
}

impl World {
    fn find_grasp(&self, robot: &CollisionModel) -> Option<Grasp> {
        let fruit_index = self.find_fruit_in_cup(robot)?;
        let centre = robot.tool_pose.inverse_transform_point(&self.get_fruit_centre(fruit_index)?);
        Some(Grasp { fruit_index, axial_offset_mm: centre.x })
    }

    /// Returns the index of the fruit in the cup, if its stalk is under the blade.
    fn find_stalk_under_blade(&self, robot: &CollisionModel) -> Option<usize> {
        self.find_fruit_in_cup(robot).filter(|&index| {
            let fruit = &self.orchard.fruit[index];
            let root = self.get_branch_transform(fruit.branch_index) * fruit.stalk_root;
            let root = robot.tool_pose.inverse_transform_point(&root);
            STALK_ROOT_RANGE_MM.contains(&root.x) && is_within_bore(robot, &root)
        })
    }

    /// Whether the blade's swept volume intersects the body of an attached fruit.
    fn intersects_blade_plane(&self, fruit_index: usize, robot: &CollisionModel) -> bool {
        let mut min_x_mm = f64::MAX;
        let mut max_x_mm = f64::MIN;
        let points = self.iter_surface_points(fruit_index, &robot.tool_pose);
        for point in points.filter(|point| is_within_bore(robot, point)) {
            min_x_mm = min_x_mm.min(point.x);
            max_x_mm = max_x_mm.max(point.x);
        }
        min_x_mm < BLADE_HALF_THICKNESS_MM && max_x_mm > -BLADE_HALF_THICKNESS_MM
    }

    /// Whether the rim presses the fruit's own branch, the axes are aligned, the stalk is under the
    /// blade, and the whole body is inside the cup.
    pub fn is_valid_cut(
        &self,
        fruit_index: usize,
        robot: &CollisionModel,
        forces: &ContactForces,
    ) -> bool {
        let Some(transform) = self.get_fruit_transform(fruit_index) else { return false };
        let fruit = &self.orchard.fruit[fruit_index];
        let misalignment_deg =
            (transform * -fruit.body.axis).angle(&robot.tool_axis()).to_degrees();
        // The mean radius allows for the penetration of a fruit that is in contact with the wall.
        let is_inside_cup = |point: Point| {
            point.x < -BLADE_HALF_THICKNESS_MM
                && point.yz().coords.norm() < robot.cup.mean_radius_mm()
        };
        forces.rim_branch_indices.contains(&fruit.branch_index)
            && misalignment_deg <= MAX_MISALIGNMENT_DEG
            && self.find_stalk_under_blade(robot) == Some(fruit_index)
            && self.iter_surface_points(fruit_index, &robot.tool_pose).all(is_inside_cup)
    }
}
