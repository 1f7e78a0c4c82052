//! The arm's mechanics: a first-order servo lag with a deadband, backlash, and slow joint drift.

use std::array;
use std::f64::consts::TAU;
use std::time::Duration;

use geometry::Joints;
use rand::prelude::*;

use crate::reference::{SURVEY_JOINTS, TIME_STEP_S};
use crate::scenario::arm::ArmParameters;

const BACKLASH_DEG: f64 = 0.1;
/// The amplitude of each joint's sinusoidal drift, which gives 0.3 mm at full reach.
const DRIFT_AMPLITUDE_DEG: f64 = 0.015;
const DRIFT_FREQUENCY_RAD_S: f64 = 0.3;
/// A first-order lag settles to 5% in three time constants.
const TIME_CONSTANTS_PER_SETTLING_TIME: f64 = 3.0;
/// A lagging motor stops when it is this close to its deadband.
const SETTLED_TOLERANCE_DEG: f64 = 1e-3;
/// A stalled motor that is further from its setpoint is off its path.
const STALL_TOLERANCE_DEG: f64 = 0.01;

pub struct ArmMechanics {
    /// The firmware's position setpoint.
    pub setpoint: Joints,
    /// The angles on the motor side of the backlash, which the encoders measure.
    pub motor_angles: Joints,
    /// The motors' velocities at the end of the last time step.
    pub velocities_deg_s: [f64; 6],
    pub stalled_joint_index: Option<usize>,
    setpoint_velocities_deg_s: [f64; 6],
    /// The angles on the link side of the backlash.
    link_angles: Joints,
    drift_phases_rad: [f64; 6],
    /// The fraction of its position error that a motor removes per time step.
    gain: f64,
    deadband_deg: f64,
}

impl ArmMechanics {
    pub fn new(parameters: &ArmParameters, rng: &mut impl Rng) -> Self {
        let gain =
            TIME_CONSTANTS_PER_SETTLING_TIME * 1e3 * TIME_STEP_S / parameters.settling_time_ms;
        Self {
            setpoint: SURVEY_JOINTS,
            motor_angles: SURVEY_JOINTS,
            velocities_deg_s: [0.0; 6],
            stalled_joint_index: None,
            setpoint_velocities_deg_s: [0.0; 6],
            link_angles: SURVEY_JOINTS,
            drift_phases_rad: array::from_fn(|_| rng.random_range(0.0..TAU)),
            gain: gain.min(1.0),
            deadband_deg: parameters.deadband_deg,
        }
    }

    /// Returns the joint angles including backlash and drift.
    pub fn get_true_joints(&self, now: Duration) -> Joints {
        Joints(array::from_fn(|index| {
            let phase_rad =
                DRIFT_FREQUENCY_RAD_S * now.as_secs_f64() + self.drift_phases_rad[index];
            self.link_angles.0[index] + DRIFT_AMPLITUDE_DEG * phase_rad.sin()
        }))
    }

    pub fn is_moving(&self) -> bool {
        self.velocities_deg_s != [0.0; 6]
    }

    /// Whether a stalled joint deviates from its setpoint in position or velocity.
    pub fn has_stall_error(&self) -> bool {
        self.stalled_joint_index.is_some_and(|index| {
            let error_deg = self.setpoint.0[index] - self.motor_angles.0[index];
            error_deg.abs() > STALL_TOLERANCE_DEG || self.setpoint_velocities_deg_s[index] != 0.0
        })
    }

    /// Ends a stall. The joint's setpoint is reset to its current angle, so the lost travel remains.
    pub fn clear_stall(&mut self) {
        if let Some(index) = self.stalled_joint_index.take() {
            self.setpoint.0[index] = self.motor_angles.0[index];
        }
    }

    /// Moves the motors toward the setpoint for one time step.
    pub fn track_setpoint(&mut self, setpoint_velocities_deg_s: [f64; 6]) {
        self.setpoint_velocities_deg_s = setpoint_velocities_deg_s;
        let is_ideal_servo = self.gain == 1.0 && self.deadband_deg == 0.0;
        let errors_deg = self.motor_angles.compute_delta_to(&self.setpoint);
        for (index, error_deg) in errors_deg.into_iter().enumerate() {
            let excess_deg = error_deg - error_deg.clamp(-self.deadband_deg, self.deadband_deg);
            let (step_deg, velocity_deg_s) = if self.stalled_joint_index == Some(index) {
                (0.0, 0.0)
            } else if is_ideal_servo {
                (excess_deg, setpoint_velocities_deg_s[index])
            } else if (-SETTLED_TOLERANCE_DEG..SETTLED_TOLERANCE_DEG).contains(&excess_deg) {
                (0.0, 0.0)
            } else {
                (excess_deg * self.gain, excess_deg * self.gain / TIME_STEP_S)
            };
            let motor_deg = self.motor_angles.0[index] + step_deg;
            self.motor_angles.0[index] = motor_deg;
            self.velocities_deg_s[index] = velocity_deg_s;
            self.link_angles.0[index] = self.link_angles.0[index]
                .clamp(motor_deg - BACKLASH_DEG / 2.0, motor_deg + BACKLASH_DEG / 2.0);
        }
    }
}
