//! Arm faults, and arm motion that no move command requested.

use geometry::{Joints, Pose, Vector};
use rand::prelude::*;

use super::motion_queue::QueueEntry;
use super::{ArmEmulator, MotionSource};
use crate::fault_injector::FaultInjector;
use crate::rng::sample_direction;
use crate::scenario::FaultKind;

/// The tool's drop when the emergency stop removes power.
const SAG_DISTANCE_MM: f64 = 30.0;
const SAG_DURATION_S: f64 = 0.3;
const MANUAL_MOVE_DISTANCE_MM: f64 = 30.0;
const MANUAL_MOVE_DURATION_S: f64 = 1.0;
/// The rotation of J1 by a move that is left from a previous session.
const STALE_MOVE_ANGLE_DEG: f64 = 12.0;
const STALE_MOVE_DURATION_S: f64 = 1.5;
/// The dwell at each home switch when the arm homes joint by joint.
const HOME_SWITCH_DWELL_S: f64 = 0.3;
/// J1, J2, J3 and J5: the joints whose stall displaces the tool.
const STALLABLE_JOINT_INDICES: [usize; 4] = [0, 1, 2, 4];
/// The number of fractions of a displacement that are tried, from the largest to the smallest.
const DISPLACEMENT_STEP_COUNT: i32 = 10;
/// Rejects solutions near the wrist singularity, where a small translation spins J4 and J6.
const MAX_DISPLACEMENT_ANGLE_DEG: f64 = 20.0;

impl ArmEmulator {
    /// Starts the motion, if any, that opening the serial port causes.
    pub fn handle_port_open(&mut self) {
        if self.parameters.homes_on_open {
            self.start_homing(MotionSource::Firmware);
        } else if std::mem::take(&mut self.has_stale_moves) {
            let mut target = self.mechanics.setpoint;
            target.0[0] += STALE_MOVE_ANGLE_DEG;
            self.start_disturbance(MotionSource::Firmware, target, STALE_MOVE_DURATION_S);
        }
    }

    /// Translates the tool in a random direction, for an `arm-moved` fault.
    pub fn start_manual_move(&mut self) {
        let translation = sample_direction(&mut self.rng) * MANUAL_MOVE_DISTANCE_MM;
        let target = self.solve_translation(translation);
        let source = MotionSource::Fault(FaultKind::ArmMoved);
        self.start_disturbance(source, target, MANUAL_MOVE_DURATION_S);
    }

    pub(super) fn apply_faults(&mut self, faults: &FaultInjector) {
        if faults.is_starting(FaultKind::Estop) {
            self.disturbance_queue.entries.clear();
            let target = self.solve_translation(-Vector::z() * SAG_DISTANCE_MM);
            self.start_disturbance(MotionSource::Fault(FaultKind::Estop), target, SAG_DURATION_S);
        }

        if faults.is_starting(FaultKind::ArmReboot) {
            self.command_queue.entries.clear();
            self.disturbance_queue.entries.clear();
        }
        let was_rebooting = self.is_rebooting;
        self.is_rebooting = faults.is_active(FaultKind::ArmReboot);
        if was_rebooting && !self.is_rebooting {
            self.start_homing(MotionSource::Fault(FaultKind::ArmReboot));
        }

        self.is_byte_loss_pending = faults.is_active(FaultKind::ArmLostByte)
            && (self.is_byte_loss_pending || faults.is_starting(FaultKind::ArmLostByte));

        if faults.is_starting(FaultKind::ArmStall) {
            self.mechanics.stalled_joint_index =
                STALLABLE_JOINT_INDICES.choose(&mut self.rng).copied();
        } else if !faults.is_active(FaultKind::ArmStall) {
            self.mechanics.clear_stall();
        }

        // Moves that survive an emergency stop are attributed to it only if no command can clear them.
        let is_unclearable =
            faults.is_active(FaultKind::Estop) && !self.parameters.reset_empties_queue;
        self.has_unclearable_moves = !self.command_queue.entries.is_empty()
            && (self.has_unclearable_moves || is_unclearable);
    }

    pub fn get_motion_source(&self) -> MotionSource {
        if let Some(source) = self.disturbance_source {
            source
        } else if self.has_unclearable_moves {
            MotionSource::Fault(FaultKind::Estop)
        } else if self.mechanics.has_stall_error() {
            MotionSource::Fault(FaultKind::ArmStall)
        } else {
            MotionSource::Host
        }
    }

    pub(super) fn start_homing(&mut self, source: MotionSource) {
        let home = self.parameters.home_joints;
        let duration_s = self.parameters.homing_duration_s;
        self.disturbance_queue.entries.clear();
        if !self.parameters.homes_joint_by_joint {
            self.start_disturbance(source, home, duration_s);
            return;
        }
        self.disturbance_source = Some(source);
        let joint_duration_s = duration_s / home.0.len() as f64;
        let mut target = self.mechanics.setpoint;
        for (index, home_deg) in home.0.into_iter().enumerate() {
            let start = target;
            target.0[index] = home_deg;
            self.disturbance_queue.push_timed_move(&start, target, joint_duration_s);
            let dwell = QueueEntry::Dwell { remaining_s: HOME_SWITCH_DWELL_S };
            self.disturbance_queue.entries.push_back(dwell);
        }
    }

    fn start_disturbance(&mut self, source: MotionSource, target: Joints, duration_s: f64) {
        self.disturbance_source = Some(source);
        self.disturbance_queue.push_timed_move(&self.mechanics.setpoint, target, duration_s);
    }

    /// Returns the joints that move the tool by the largest reachable fraction of `translation`.
    fn solve_translation(&self, translation: Vector) -> Joints {
        let arm = &self.kinematics.arm;
        let start = self.mechanics.setpoint;
        let start_pose = arm.forward_kinematics(&start);
        (1..=DISPLACEMENT_STEP_COUNT)
            .rev()
            .map(|step| translation * f64::from(step) / f64::from(DISPLACEMENT_STEP_COUNT))
            .filter_map(|offset| {
                arm.solve_inverse_kinematics(&(Pose::from(offset) * start_pose), &start)
            })
            .find(|joints| joints.compute_distance_deg(&start) < MAX_DISPLACEMENT_ANGLE_DEG)
            .unwrap_or(start)
    }
}
