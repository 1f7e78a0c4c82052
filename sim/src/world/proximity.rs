//! Proximity queries between the robot and the branches, fruit and obstacles.
//!
//! Each `find_*_contacts` method calls `on_contact` for every local minimum of distance below
//! `margin_mm`, and returns a lower bound of the distance between the object and the robot.

use geometry::{CollisionModel, RobotPart};

use super::World;
use super::contact::{Contact, ContactKind, SweptSphere};
use crate::orchard::{RIB_COUNT, RIB_EDGE_RADIUS_MM};
use crate::robot_surface::compute_signed_distance;

/// Broad phase: a branch cannot touch the robot if the horizontal distance from its anchor to the
/// tool centre point is greater than this.
const BRANCH_CULL_DISTANCE_MM: f64 = 450.0;

impl World {
    /// Finds the contacts of `parts` with the edges of a branch's ribs.
    pub(super) fn find_branch_contacts(
        &self,
        branch_index: usize,
        robot: &CollisionModel,
        parts: &[RobotPart],
        margin_mm: f64,
        on_contact: &mut impl FnMut(Contact),
    ) -> f64 {
        let branch = &self.orchard.branches[branch_index];
        let transform = self.get_branch_transform(branch_index);
        let bounding_volume = SweptSphere {
            curve: |z_mm| transform * branch.get_axis_point(z_mm),
            start_mm: branch.bottom_z_mm,
            end_mm: branch.top_z_mm,
            radius_mm: branch.rib_length_mm,
        };
        let distance_mm = bounding_volume.compute_distance_bound(robot, parts);
        if distance_mm < margin_mm {
            for rib_index in 0..RIB_COUNT {
                let inset = branch.get_rib_direction(rib_index) * RIB_EDGE_RADIUS_MM;
                let rib_edge = SweptSphere {
                    curve: |z_mm| transform * (branch.get_edge_point(rib_index, z_mm) - inset),
                    start_mm: branch.bottom_z_mm,
                    end_mm: branch.top_z_mm,
                    radius_mm: RIB_EDGE_RADIUS_MM,
                };
                rib_edge.find_contacts(robot, parts, margin_mm, on_contact);
            }
        }
        distance_mm
    }

    /// Finds the closest surface point of a fruit's body for each of `parts`. A detached fruit has
    /// no contacts, and an infinite distance.
    pub(super) fn find_fruit_contacts(
        &self,
        fruit_index: usize,
        robot: &CollisionModel,
        parts: &[RobotPart],
        margin_mm: f64,
        on_contact: &mut impl FnMut(Contact),
    ) -> f64 {
        let Some(transform) = self.get_fruit_transform(fruit_index) else { return f64::INFINITY };
        let fruit = &self.orchard.fruit[fruit_index];
        let centre = transform * fruit.body.centre;
        let mut min_distance_mm = f64::INFINITY;
        for &part in parts {
            let distance_mm =
                compute_signed_distance(robot, part, &centre) - fruit.compute_bounding_radius_mm();
            min_distance_mm = min_distance_mm.min(distance_mm);
            if distance_mm >= margin_mm {
                continue;
            }
            let closest = self.fruit_surfaces[fruit_index]
                .iter()
                .map(|point| transform * point)
                .map(|point| (compute_signed_distance(robot, part, &point), point))
                .filter(|(gap_mm, _)| *gap_mm < margin_mm)
                .min_by(|(a, _), (b, _)| a.total_cmp(b));
            if let Some((gap_mm, position)) = closest {
                let kind = ContactKind::Fruit { fruit_index, axis: transform * fruit.body.axis };
                on_contact(Contact { kind, ..Contact::new(robot, part, position, gap_mm) });
            }
        }
        min_distance_mm
    }

    /// Finds the contacts of the whole robot with an obstacle. An obstacle that is not yet present
    /// has no contacts, but has its true distance.
    pub fn find_obstacle_contacts(
        &self,
        obstacle_index: usize,
        robot: &CollisionModel,
        margin_mm: f64,
        on_contact: &mut impl FnMut(Contact),
    ) -> f64 {
        let mut min_distance_mm = f64::INFINITY;
        for capsule in &self.orchard.obstacles[obstacle_index].capsules {
            let [start, end] = capsule.ends;
            let direction = (end - start).try_normalize(0.0).unwrap_or_default();
            let shape = SweptSphere {
                curve: |offset_mm| start + direction * offset_mm,
                start_mm: 0.0,
                end_mm: (end - start).norm(),
                radius_mm: capsule.radius_mm,
            };
            let distance_mm = shape.compute_distance_bound(robot, &RobotPart::ALL);
            min_distance_mm = min_distance_mm.min(distance_mm);
            if distance_mm < margin_mm && self.is_obstacle_present[obstacle_index] {
                shape.find_contacts(robot, &RobotPart::ALL, margin_mm, on_contact);
            }
        }
        min_distance_mm
    }

    /// Whether any of `parts` is within `margin_mm` of a branch.
    pub fn is_near_branch(
        &self,
        branch_index: usize,
        robot: &CollisionModel,
        parts: &[RobotPart],
        margin_mm: f64,
    ) -> bool {
        let mut is_near = false;
        self.find_branch_contacts(branch_index, robot, parts, margin_mm, &mut |_| is_near = true);
        is_near
    }

    /// Whether any of `parts` is within `margin_mm` of an attached fruit, or of a branch other than
    /// `excluded_branch_index`.
    pub fn is_near_plants(
        &self,
        robot: &CollisionModel,
        parts: &[RobotPart],
        margin_mm: f64,
        excluded_branch_index: Option<usize>,
    ) -> bool {
        let mut is_near_fruit = false;
        for index in 0..self.fruit_locations.len() {
            self.find_fruit_contacts(index, robot, parts, margin_mm, &mut |_| is_near_fruit = true);
        }
        is_near_fruit
            || self.orchard.branches.iter().enumerate().any(|(index, branch)| {
                let anchor_distance_mm = (branch.anchor - robot.tcp_position()).xy().norm();
                Some(index) != excluded_branch_index
                    && anchor_distance_mm < BRANCH_CULL_DISTANCE_MM + margin_mm
                    && self.is_near_branch(index, robot, parts, margin_mm)
            })
    }

    /// Whether any part of `robot` is within `margin_mm` of an obstacle that is present.
    pub fn is_near_obstacles(&self, robot: &CollisionModel, margin_mm: f64) -> bool {
        let mut is_near = false;
        for index in 0..self.is_obstacle_present.len() {
            self.find_obstacle_contacts(index, robot, margin_mm, &mut |_| is_near = true);
        }
        is_near
    }
}
