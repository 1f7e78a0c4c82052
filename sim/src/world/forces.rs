//! Accumulates the contact forces of one time step.

use geometry::{CollisionModel, RobotPart, Vector};
use serde::Serialize;
use strum::Display;

use super::contact::{Contact, ContactKind};

const OBSTACLE_STIFFNESS_N_MM: f64 = 10.0;
/// The rim presses a branch if their contact force is greater than this.
const MIN_RIM_FORCE_N: f64 = 0.05;

/// A component of the robot that can apply a force.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RobotComponent {
    /// The cup's wall, rim or bottom.
    #[default]
    Cup,
    /// The camera's housing.
    Camera,
    /// The arm's links and joints.
    Arm,
    /// The blade.
    Blade,
    /// The grip.
    Grip,
}

impl From<RobotPart> for RobotComponent {
    fn from(part: RobotPart) -> Self {
        match part {
            RobotPart::CupWall | RobotPart::CupBottom => Self::Cup,
            RobotPart::Camera => Self::Camera,
            RobotPart::Arm => Self::Arm,
        }
    }
}

/// A contact force, and the component that applies it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub component: RobotComponent,
    pub force_n: f64,
}

/// The forces between the robot and the orchard in one time step.
#[derive(Clone, Debug, Default)]
pub struct ContactForces {
    /// The force on the cup along its axis: positive for a push, negative for a pull.
    pub axial_force_n: f64,
    /// The branches that the rim presses.
    pub rim_branch_indices: Vec<usize>,
    /// The largest resultant force on one branch and its fruit.
    pub max_branch_force_n: f64,
    /// The component with the largest contact force in `max_branch_force_n`.
    pub max_branch_force_component: RobotComponent,
    /// The grip's tension on an attached fruit.
    pub grip_pull_n: f64,
    /// The highest index of an obstacle in contact.
    pub obstacle_index: Option<usize>,
    /// The largest load on an obstacle.
    pub obstacle_load: Load,
    /// Each load on an attached fruit, with the fruit's index.
    fruit_loads: Vec<(usize, Load)>,
}

impl ContactForces {
    pub fn has_contact(&self) -> bool {
        self.max_branch_force_n > 0.0 || self.obstacle_index.is_some()
    }

    /// Returns the largest load on fruit `fruit_index`.
    pub fn get_fruit_load(&self, fruit_index: usize) -> Load {
        self.fruit_loads
            .iter()
            .filter(|(index, _)| *index == fruit_index)
            .map(|(_, load)| *load)
            .max_by(|a, b| a.force_n.total_cmp(&b.force_n))
            .unwrap_or_default()
    }

    /// Adds the `contacts` of one branch and its fruit. `forces_n` holds the force at each contact.
    pub(super) fn add_branch_contacts(
        &mut self,
        branch_index: usize,
        robot: &CollisionModel,
        contacts: &[Contact],
        forces_n: &[f64],
    ) {
        let mut resultant_n = Vector::zeros();
        let mut max_load = Load::default();
        for (contact, &force_n) in contacts.iter().zip(forces_n) {
            let component = match contact.kind {
                ContactKind::Grasp => RobotComponent::Grip,
                _ => contact.part.into(),
            };
            let load = Load { component, force_n };
            if force_n > max_load.force_n {
                max_load = load;
            }
            resultant_n += contact.normal * force_n;
            self.axial_force_n += contact.compute_axial_fraction(robot) * force_n;
            match contact.kind {
                ContactKind::Grasp => self.grip_pull_n += force_n,
                ContactKind::Fruit { fruit_index, .. } => {
                    self.fruit_loads.push((fruit_index, load))
                }
                ContactKind::Rim => {
                    if force_n > MIN_RIM_FORCE_N && !self.rim_branch_indices.contains(&branch_index)
                    {
                        self.rim_branch_indices.push(branch_index);
                    }
                }
                ContactKind::Lateral => {}
            }
        }
        if resultant_n.norm() > self.max_branch_force_n {
            self.max_branch_force_n = resultant_n.norm();
            self.max_branch_force_component = max_load.component;
        }
    }

    /// Adds a contact with an obstacle, whose force is proportional to the penetration.
    pub(super) fn add_obstacle_contact(
        &mut self,
        obstacle_index: usize,
        robot: &CollisionModel,
        contact: &Contact,
    ) {
        self.obstacle_index = Some(obstacle_index);
        let penetration_mm = -contact.gap_mm;
        let force_n = penetration_mm * OBSTACLE_STIFFNESS_N_MM;
        if force_n >= self.obstacle_load.force_n {
            self.obstacle_load = Load { component: contact.part.into(), force_n };
        }
        self.axial_force_n +=
            contact.compute_axial_fraction(robot) * penetration_mm * OBSTACLE_STIFFNESS_N_MM;
    }
}
