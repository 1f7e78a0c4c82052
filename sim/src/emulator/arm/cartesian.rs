//! The firmware's Cartesian coordinates: XYZ relative to an origin, and the wrist angles B0 and B1.
//!
//! The meaning of B0 and B1 is undocumented, so the scenario selects a convention.

use std::f64::consts::PI;

use geometry::{Arm, Joints, Point, Pose, Vector};
use nalgebra::UnitQuaternion;

use crate::scenario::arm::{ArmParameters, WristAngle};

/// A linear move is interpolated by joint moves of this length.
const SEGMENT_LENGTH_MM: f64 = 2.0;
const MIN_SEGMENT_COUNT: f64 = 20.0;
const MAX_SEGMENT_COUNT: f64 = 1000.0;
/// A larger joint step within one segment indicates a singularity.
const MAX_JOINT_STEP_DEG: f64 = 10.0;
const SLERP_EPSILON: f64 = 1e-9;
const J6_INDEX: usize = 5;

/// The coefficients that express a wrist angle as a linear function of tilt and bearing.
struct WristCoefficients {
    tilt: f64,
    bearing: f64,
}

impl From<WristAngle> for WristCoefficients {
    fn from(angle: WristAngle) -> Self {
        match angle {
            WristAngle::Tilt => Self { tilt: 1.0, bearing: 0.0 },
            WristAngle::NegativeTilt => Self { tilt: -1.0, bearing: 0.0 },
            WristAngle::Bearing => Self { tilt: 0.0, bearing: 1.0 },
            WristAngle::NegativeBearing => Self { tilt: 0.0, bearing: -1.0 },
        }
    }
}

/// The joint waypoints of a linear move, up to the last reachable one.
pub struct LinearPath {
    pub waypoints: Vec<Joints>,
    pub reaches_target: bool,
}

pub struct FirmwareKinematics {
    pub arm: Arm,
    pub origin_mm: Vector,
    /// Whether tilt is measured from the horizontal instead of from vertically down.
    pub is_wrist_horizontal: bool,
    /// For B0 and B1.
    wrist_coefficients: [WristCoefficients; 2],
}

impl FirmwareKinematics {
    pub fn new(arm: Arm, parameters: &ArmParameters) -> Self {
        Self {
            arm,
            origin_mm: parameters.origin_mm.into(),
            is_wrist_horizontal: parameters.is_wrist_horizontal,
            wrist_coefficients: parameters.wrist_angles.map(WristCoefficients::from),
        }
    }

    fn compute_tilt_offset_deg(&self) -> f64 {
        if self.is_wrist_horizontal { 90.0 } else { 0.0 }
    }

    /// Computes B0 and B1 of `flange_pose`.
    pub fn compute_wrist_angles_deg(&self, flange_pose: &Pose) -> [f64; 2] {
        let radial = flange_pose.translation.vector.xy();
        let axis = flange_pose * Vector::z();
        let tilt_deg = axis.angle(&-Vector::z()).to_degrees() - self.compute_tilt_offset_deg();
        let bearing_deg = radial.perp(&axis.xy()).atan2(radial.dot(&axis.xy())).to_degrees();
        let coefficients = self.wrist_coefficients.each_ref();
        coefficients.map(|row| row.tilt * tilt_deg + row.bearing * bearing_deg)
    }

    /// Converts a position relative to the origin, with B0 and B1, to a flange pose.
    fn compute_flange_pose(&self, relative_position: Point, b0_deg: f64, b1_deg: f64) -> Pose {
        let position = relative_position + self.origin_mm;
        let [b0, b1] = &self.wrist_coefficients;
        let tilt_deg = b0.tilt * b0_deg + b1.tilt * b1_deg;
        let bearing_deg = b0.bearing * b0_deg + b1.bearing * b1_deg;
        let pitch_rad = (180.0 - tilt_deg - self.compute_tilt_offset_deg()).to_radians();
        let yaw_rad = position.y.atan2(position.x) + bearing_deg.to_radians();
        let rotation = UnitQuaternion::from_euler_angles(0.0, pitch_rad, yaw_rad)
            * UnitQuaternion::from_euler_angles(0.0, 0.0, PI);
        Pose::from_parts(position.into(), rotation)
    }

    /// Interpolates a linear move from `start` to `target`, which holds X, Y, Z, B0, B1 and W.
    /// W is the final angle of J6.
    pub fn interpolate_line(&self, start: &Joints, target: [f64; 6]) -> LinearPath {
        let [x_mm, y_mm, z_mm, b0_deg, b1_deg, w_deg] = target;
        let start_pose = self.arm.forward_kinematics(start);
        let end_pose = self.compute_flange_pose(Point::new(x_mm, y_mm, z_mm), b0_deg, b1_deg);
        let length_mm = (end_pose.translation.vector - start_pose.translation.vector).norm();
        let segment_count =
            (length_mm / SEGMENT_LENGTH_MM).clamp(MIN_SEGMENT_COUNT, MAX_SEGMENT_COUNT) as usize;
        let waypoints: Vec<Joints> = (1..=segment_count)
            .scan(*start, |previous, segment_number| {
                let fraction = segment_number as f64 / segment_count as f64;
                let pose = start_pose.try_lerp_slerp(&end_pose, fraction, SLERP_EPSILON)?;
                let mut joints = self.arm.solve_inverse_kinematics(&pose, previous)?;
                joints.0[J6_INDEX] = start.0[J6_INDEX] + fraction * (w_deg - start.0[J6_INDEX]);
                let step_deg = previous.compute_distance_deg(&joints);
                *previous = joints;
                (step_deg <= MAX_JOINT_STEP_DEG).then_some(joints)
            })
            .collect();
        LinearPath { reaches_target: waypoints.len() == segment_count, waypoints }
    }
}
