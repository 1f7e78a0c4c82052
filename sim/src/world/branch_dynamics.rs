//! The dynamics of one branch: a driven damped oscillator while free, and quasi-static in contact.
//!
//! A branch translates horizontally and tilts about a pivot, and each fruit deflects on its stalk.
//! Each of these degrees of freedom has a linear spring. Contacts have no friction.

use std::f64::consts::TAU;

use geometry::{Point, Pose, Vector};
use nalgebra::{Translation3, UnitQuaternion};
use rand::prelude::*;

use super::contact::{Contact, ContactKind};
use super::wind::Wind;
use crate::orchard::Branch;
use crate::reference::TIME_STEP_S;

const DAMPING_RATIO: f64 = 0.15;
/// The lever arm of a rim contact about the pivot: approximately the cup's radius.
const LEVER_ARM_MM: f64 = 60.0;
const TILT_STIFFNESS_AT_RIM_N_MM: f64 = 0.1;
const TILT_STIFFNESS_N_MM_RAD: f64 = TILT_STIFFNESS_AT_RIM_N_MM * LEVER_ARM_MM * LEVER_ARM_MM;
/// The stalk's bending stiffness. It is below the branch's, so a push mostly deflects the fruit.
const STALK_STIFFNESS_N_MM: f64 = 0.1;
const GRIP_STIFFNESS_N_MM: f64 = 3.0;
/// The time constant with which tilt and stalk deflections decay without contact.
const RECOVERY_TIME_CONSTANT_S: f64 = 0.15;
/// The contact solver runs if a gap is smaller than this.
const CONTACT_TOLERANCE_MM: f64 = 0.2;
/// Limits the motion per time step in contact, which prevents tunnelling through the cup's wall.
const MAX_STEP_MM: f64 = 1.0;
/// The pivot can be relocated while the tilt is smaller than this.
const NEGLIGIBLE_TILT_RAD: f64 = 1e-3;
/// The return speed is limited only at displacements greater than this.
const NEGLIGIBLE_DISPLACEMENT_MM: f64 = 0.5;
/// Regularises the compliance of a vertical contact normal, along which the branch cannot translate.
const COMPLIANCE_REGULARIZATION: f64 = 0.01;
const SOLVER_ITERATION_COUNT: usize = 60;

/// The stalk deflection of one attached fruit of the branch.
pub struct FruitDeflection<'a> {
    pub fruit_index: usize,
    pub deflection: &'a mut Vector,
}

/// A static equilibrium of a branch and its fruit against a set of contacts.
struct Equilibrium {
    offset: Vector,
    tilt: Vector,
    /// In the order of the branch's [`FruitDeflection`]s.
    deflections: Vec<Vector>,
    /// In the order of the contacts.
    forces_n: Vec<f64>,
}

#[derive(Clone, Debug)]
pub struct BranchDynamics {
    stiffness_n_mm: f64,
    natural_frequency_rad_s: f64,
    wind: Wind,
    time_s: f64,
    /// The horizontal translation from the rest pose.
    offset: Vector,
    velocity: Vector,
    /// A rotation vector about `pivot`.
    tilt: Vector,
    /// A point on the branch in its rest pose.
    pivot: Point,
}

impl BranchDynamics {
    pub fn new(branch: &Branch, wind_mm: f64, rng: &mut impl Rng) -> Self {
        let natural_frequency_rad_s = TAU * branch.natural_frequency_hz;
        let wind = Wind::sample(wind_mm, natural_frequency_rad_s, rng);
        Self {
            stiffness_n_mm: branch.stiffness_n_mm,
            natural_frequency_rad_s,
            time_s: 0.0,
            offset: wind.compute_initial_offset(),
            velocity: wind.compute_initial_velocity(),
            wind,
            tilt: Vector::zeros(),
            pivot: branch.anchor,
        }
    }

    /// Returns the transform from the rest pose to the current pose.
    pub fn get_transform(&self) -> Pose {
        Translation3::from(self.offset)
            * Pose::rotation_wrt_point(UnitQuaternion::new(self.tilt), self.pivot)
    }

    fn compute_wind_offset(&self) -> Vector {
        self.wind.compute_static_offset(self.time_s, DAMPING_RATIO)
    }

    /// Advances by one time step. Returns the force at each of `contacts`, or an empty list if no
    /// contact is loaded.
    pub fn step(
        &mut self,
        contacts: &[Contact],
        fruit: &mut [FruitDeflection],
        tcp_z_mm: f64,
    ) -> Vec<f64> {
        self.time_s += TIME_STEP_S;
        if contacts.iter().any(|contact| contact.gap_mm < CONTACT_TOLERANCE_MM) {
            self.update_pivot(contacts, tcp_z_mm);
            let equilibrium = self.solve_equilibrium(contacts, fruit);
            if equilibrium.forces_n.iter().any(|force_n| *force_n > 0.0) {
                let is_driven = self.is_driven_toward_rest(contacts, &equilibrium.forces_n);
                self.move_toward(&equilibrium, fruit, is_driven);
                return equilibrium.forces_n;
            }
        }
        self.integrate_free_motion(contacts, fruit);
        Vec::new()
    }

    /// Moves the pivot of an untilted branch to its first contact. For a rim contact the pivot is
    /// at the height of the cup's axis, so that the branch tilts until both sides of the rim touch.
    fn update_pivot(&mut self, contacts: &[Contact], tcp_z_mm: f64) {
        let pivot = contacts.iter().find_map(|Contact { position, kind, .. }| match kind {
            ContactKind::Rim => Some(Point::new(position.x, position.y, tcp_z_mm)),
            ContactKind::Lateral => Some(*position),
            ContactKind::Fruit { .. } | ContactKind::Grasp => None,
        });
        if let Some(pivot) = pivot
            && self.tilt.norm() < NEGLIGIBLE_TILT_RAD
        {
            self.pivot = pivot - self.offset;
        }
    }

    /// Integrates the oscillator by semi-implicit Euler, and resolves penetrations inelastically.
    fn integrate_free_motion(&mut self, contacts: &[Contact], fruit: &mut [FruitDeflection]) {
        let frequency_rad_s = self.natural_frequency_rad_s;
        let acceleration_over_frequency = (self.compute_wind_offset() - self.offset)
            * frequency_rad_s
            - self.velocity * (2.0 * DAMPING_RATIO);
        self.velocity += acceleration_over_frequency * (frequency_rad_s * TIME_STEP_S);
        self.offset += self.velocity * TIME_STEP_S;
        for contact in contacts.iter().filter(|contact| contact.gap_mm < 0.0) {
            let normal = project_to_horizontal(contact.normal);
            self.offset -= normal * contact.gap_mm.max(-MAX_STEP_MM);
            self.velocity -= normal * self.velocity.dot(&normal).min(0.0);
        }
        let decay = 1.0 - TIME_STEP_S / RECOVERY_TIME_CONSTANT_S;
        self.tilt *= decay;
        for fruit in fruit {
            *fruit.deflection *= decay;
        }
    }

    /// Whether the grip has pulled the branch from its rest pose, and the rim now pushes it back.
    fn is_driven_toward_rest(&self, contacts: &[Contact], forces_n: &[f64]) -> bool {
        let displacement = self.offset - self.compute_wind_offset();
        let pushes_toward_rest = |(contact, force_n): (&Contact, &f64)| {
            matches!(contact.kind, ContactKind::Rim)
                && *force_n > 0.0
                && contact.normal.dot(&displacement) < 0.0
        };
        contacts.iter().any(|contact| matches!(contact.kind, ContactKind::Grasp))
            && contacts.iter().zip(forces_n).any(pushes_toward_rest)
    }

    /// Moves toward `target` by at most [`MAX_STEP_MM`].
    ///
    /// The return toward rest is limited to the peak speed of a free oscillation, so a fast retreat
    /// of the robot leaves the branch oscillating. The limit does not apply if `is_driven`, since
    /// the branch would then tunnel through the rim.
    fn move_toward(
        &mut self,
        target: &Equilibrium,
        fruit: &mut [FruitDeflection],
        is_driven: bool,
    ) {
        let mut offset_change = target.offset - self.offset;
        let tilt_change = target.tilt - self.tilt;
        let displacement = self.offset - self.compute_wind_offset();
        if !is_driven && let Some(outward) = displacement.try_normalize(NEGLIGIBLE_DISPLACEMENT_MM)
        {
            let max_return_mm = self.natural_frequency_rad_s * displacement.norm() * TIME_STEP_S;
            offset_change -= outward * (offset_change.dot(&outward) + max_return_mm).min(0.0);
        }
        let branch_change_mm = offset_change.norm() + LEVER_ARM_MM * tilt_change.norm();
        let max_change_mm = fruit
            .iter()
            .zip(&target.deflections)
            .map(|(fruit, target_deflection)| (target_deflection - *fruit.deflection).norm())
            .fold(branch_change_mm, f64::max);
        let fraction = (MAX_STEP_MM / max_change_mm).min(1.0);
        self.offset += offset_change * fraction;
        self.tilt += tilt_change * fraction;
        self.velocity = Vector::zeros();
        for (fruit, target_deflection) in fruit.iter_mut().zip(&target.deflections) {
            *fruit.deflection = fruit.deflection.lerp(target_deflection, fraction);
        }
    }

    /// Finds the displacement of minimum spring energy that resolves all `contacts`, by projected
    /// Gauss-Seidel on the contact forces.
    fn solve_equilibrium(&self, contacts: &[Contact], fruit: &[FruitDeflection]) -> Equilibrium {
        let mut solution = Equilibrium {
            offset: self.compute_wind_offset(),
            tilt: Vector::zeros(),
            deflections: vec![Vector::zeros(); fruit.len()],
            forces_n: vec![0.0; contacts.len()],
        };
        for _ in 0..SOLVER_ITERATION_COUNT {
            for (contact_index, contact) in contacts.iter().enumerate() {
                self.relax_contact(contact_index, contact, fruit, &mut solution);
            }
        }
        solution
    }

    /// One Gauss-Seidel update: changes the force at `contact` so that its linearised gap is zero,
    /// subject to a non-negative force.
    fn relax_contact(
        &self,
        contact_index: usize,
        contact: &Contact,
        fruit: &[FruitDeflection],
        solution: &mut Equilibrium,
    ) {
        let force_n = solution.forces_n[contact_index];
        // Each Jacobian is the derivative of the gap with respect to one degree of freedom.
        let offset_jacobian = project_to_horizontal(contact.normal);
        let mut tilt_jacobian = Vector::zeros();
        let mut stalk_jacobian = None;
        let mut gap_mm = contact.gap_mm + offset_jacobian.dot(&(solution.offset - self.offset));
        let mut compliance_mm_n =
            (offset_jacobian.norm_squared() + COMPLIANCE_REGULARIZATION) / self.stiffness_n_mm;
        match contact.kind {
            ContactKind::Rim | ContactKind::Lateral => {
                let lever_arm = contact.position - self.pivot - self.offset;
                tilt_jacobian = project_to_horizontal(lever_arm.cross(&contact.normal));
                gap_mm += tilt_jacobian.dot(&(solution.tilt - self.tilt));
                compliance_mm_n += tilt_jacobian.norm_squared() / TILT_STIFFNESS_N_MM_RAD;
            }
            ContactKind::Fruit { fruit_index, axis } => {
                let jacobian = contact.normal - axis * contact.normal.dot(&axis);
                if let Some(index) = fruit.iter().position(|fruit| fruit.fruit_index == fruit_index)
                {
                    gap_mm +=
                        jacobian.dot(&(solution.deflections[index] - *fruit[index].deflection));
                    stalk_jacobian = Some((index, jacobian));
                }
                compliance_mm_n += jacobian.norm_squared() / STALK_STIFFNESS_N_MM;
            }
            ContactKind::Grasp => {
                gap_mm += force_n / GRIP_STIFFNESS_N_MM;
                compliance_mm_n += GRIP_STIFFNESS_N_MM.recip();
            }
        }
        let force_change_n = (-gap_mm / compliance_mm_n).max(-force_n);
        solution.forces_n[contact_index] += force_change_n;
        solution.offset += offset_jacobian * (force_change_n / self.stiffness_n_mm);
        solution.tilt += tilt_jacobian * (force_change_n / TILT_STIFFNESS_N_MM_RAD);
        if let Some((index, jacobian)) = stalk_jacobian {
            solution.deflections[index] += jacobian * (force_change_n / STALK_STIFFNESS_N_MM);
        }
    }
}

fn project_to_horizontal(vector: Vector) -> Vector {
    Vector::new(vector.x, vector.y, 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rng::RngStream;

    #[test]
    fn peak_amplitude_matches_wind_parameter() {
        const WIND_MM: f64 = 20.0;
        const STEP_COUNT: usize = 30_000;
        let rng = &mut RngStream::Wind.create_rng(1);
        for _ in 0..20 {
            let branch = Branch::sample(Point::origin(), rng);
            let mut dynamics = BranchDynamics::new(&branch, WIND_MM, rng);
            let mut peak_mm: f64 = 0.0;
            for _ in 0..STEP_COUNT {
                dynamics.step(&[], &mut [], 0.0);
                peak_mm = peak_mm.max(dynamics.offset.norm());
            }
            assert!((16.0..21.0).contains(&peak_mm), "peak amplitude is {peak_mm} mm");
        }
    }
}
