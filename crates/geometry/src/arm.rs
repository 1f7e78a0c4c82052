//! Forward and inverse kinematics of a six-joint arm with a spherical wrist.

use std::array;

use nalgebra::{Rotation3, UnitQuaternion};

use crate::dh_table::DhRow;
use crate::{ArmSize, JOINT_COUNT, Joints, Point, Pose, Vector};

const FULL_TURN_DEG: f64 = 360.0;
/// J1 to J3 position the wrist centre. The joints from this index on orient the flange.
const FIRST_WRIST_JOINT: usize = 3;
/// Below this angle between the axes of J4 and J6, the wrist is singular.
const SINGULAR_WRIST_TILT_RAD: f64 = 1e-7;

/// A row of the DH table, with its twist precomputed as a rotation.
#[derive(Clone, Debug)]
struct Link {
    dh: DhRow,
    twist: UnitQuaternion<f64>,
}

impl Link {
    fn new(dh: DhRow) -> Self {
        let twist = UnitQuaternion::from_axis_angle(&Vector::x_axis(), dh.alpha_deg.to_radians());
        Self { dh, twist }
    }

    /// The pose of this link's frame in the previous link's frame.
    fn compute_transform(&self, joint_deg: f64) -> Pose {
        let rotation = UnitQuaternion::from_axis_angle(&Vector::z_axis(), self.to_theta(joint_deg));
        let translation = self.twist * Vector::new(self.dh.a_mm, 0.0, self.dh.d_mm);
        Pose::from_parts(translation.into(), self.twist * rotation)
    }

    /// The DH angle θ, in radians, at `joint_deg`.
    fn to_theta(&self, joint_deg: f64) -> f64 {
        (self.dh.theta_offset_deg + self.dh.sign * joint_deg).to_radians()
    }

    /// The joint angle at the DH angle `theta`, wrapped to within 180° of `seed_deg`.
    fn to_joint_deg(&self, theta: f64, seed_deg: f64) -> f64 {
        let joint_deg = (theta.to_degrees() - self.dh.theta_offset_deg) * self.dh.sign;
        joint_deg - FULL_TURN_DEG * ((joint_deg - seed_deg) / FULL_TURN_DEG).round()
    }
}

/// The kinematic model of an arm, with its joint limits.
#[derive(Clone, Debug)]
pub struct Arm {
    links: [Link; JOINT_COUNT],
}

impl Arm {
    /// The arm with the published DH table of `size`.
    pub fn nominal(size: ArmSize) -> Self {
        Self { links: size.dh_table().map(Link::new) }
    }

    /// Adds `offsets_mm` to the link lengths, in the order of [`Self::link_lengths_mm`].
    pub fn with_length_offsets(mut self, offsets_mm: [f64; 6]) -> Self {
        for (length_mm, offset_mm) in self.link_lengths_mut().into_iter().zip(offsets_mm) {
            *length_mm += offset_mm;
        }
        self
    }

    /// The base height, shoulder offset, upper arm, elbow offset, forearm and hand lengths.
    pub fn link_lengths_mm(&self) -> [f64; 6] {
        self.clone().link_lengths_mut().map(|length_mm| *length_mm)
    }

    fn link_lengths_mut(&mut self) -> [&mut f64; 6] {
        let [base, shoulder, elbow, forearm, _, hand] = &mut self.links;
        [
            &mut base.dh.d_mm,
            &mut shoulder.dh.a_mm,
            &mut elbow.dh.a_mm,
            &mut forearm.dh.a_mm,
            &mut forearm.dh.d_mm,
            &mut hand.dh.d_mm,
        ]
    }

    /// Shifts the joint zeros: each true angle is the reported angle plus `offsets_deg`.
    pub fn with_zero_offsets(mut self, offsets_deg: [f64; JOINT_COUNT]) -> Self {
        for (link, offset_deg) in self.links.iter_mut().zip(offsets_deg) {
            link.dh.theta_offset_deg += link.dh.sign * offset_deg;
        }
        self
    }

    /// Reverses the direction of the joint with the 1-based `joint_number`.
    pub fn with_reversed_joint(mut self, joint_number: usize) -> Self {
        self.links[joint_number - 1].dh.sign *= -1.0;
        self
    }

    /// Clamps each of `joints` to at least `margin_deg` inside its limits.
    pub fn clamp_to_limits(&self, joints: &Joints, margin_deg: f64) -> Joints {
        Joints(array::from_fn(|joint| {
            let limits_deg = &self.links[joint].dh.limits_deg;
            joints.0[joint].clamp(limits_deg.start() + margin_deg, limits_deg.end() - margin_deg)
        }))
    }

    /// The 1-based number of the first joint that is outside its limits or is NaN.
    pub fn find_joint_out_of_range(&self, joints: &Joints) -> Option<usize> {
        (0..JOINT_COUNT)
            .find(|&index| !self.links[index].dh.limits_deg.contains(&joints.0[index]))
            .map(|index| index + 1)
    }

    /// The pose of each link's frame in the base frame.
    fn compute_link_poses(&self, joints: &Joints) -> [Pose; JOINT_COUNT] {
        let mut pose = Pose::identity();
        array::from_fn(|joint| {
            pose *= self.links[joint].compute_transform(joints.0[joint]);
            pose
        })
    }

    /// The flange's pose in the base frame. The z axis points out of the flange.
    pub fn forward_kinematics(&self, joints: &Joints) -> Pose {
        let [.., flange] = self.compute_link_poses(joints);
        flange
    }

    /// The flange's pose, and the vertices of the links' centreline: base, shoulder, elbow, forearm
    /// bend, wrist centre and flange.
    pub(crate) fn compute_skeleton(&self, joints: &Joints) -> (Pose, [Point; 6]) {
        let [_, shoulder, elbow, wrist, _, flange] = self.compute_link_poses(joints);
        let [_, _, _, forearm, _, _] = &self.links;
        let vertices = [
            Point::origin(),
            shoulder * Point::origin(),
            elbow * Point::origin(),
            elbow * Point::new(forearm.dh.a_mm, 0.0, 0.0),
            wrist * Point::origin(),
            flange * Point::origin(),
        ];
        (flange, vertices)
    }

    /// Closed-form inverse kinematics: the elbow-up solution for `flange_pose` that is within the
    /// joint limits and nearest to `seed`.
    pub fn solve_inverse_kinematics(&self, flange_pose: &Pose, seed: &Joints) -> Option<Joints> {
        let positioned = self.with_thetas(*seed, 0, self.solve_position(flange_pose));
        let solutions = self
            .solve_orientation(flange_pose, &positioned)
            .map(|thetas| self.with_thetas(positioned, FIRST_WRIST_JOINT, thetas));
        let squared_distance = |joints: &Joints| {
            seed.compute_delta_to(joints).iter().map(|delta_deg| delta_deg * delta_deg).sum::<f64>()
        };
        solutions
            .into_iter()
            .filter(|joints| self.find_joint_out_of_range(joints).is_none())
            .min_by(|a, b| squared_distance(a).total_cmp(&squared_distance(b)))
    }

    /// θ1 to θ3 for the wrist centre of `flange_pose`, by the law of cosines. Out of reach, θ2 and
    /// θ3 are NaN, which the joint limit check rejects.
    fn solve_position(&self, flange_pose: &Pose) -> [f64; 3] {
        let [base, shoulder, elbow, forearm, _, hand] = self.links.each_ref().map(|link| &link.dh);
        let wrist = flange_pose * Point::new(0.0, 0.0, -hand.d_mm);
        // The wrist centre relative to the shoulder, in the arm's vertical plane.
        let radial_mm = wrist.xy().coords.norm() - shoulder.a_mm;
        let downward_mm = base.d_mm - wrist.z;
        let upper_arm_mm = elbow.a_mm;
        let forearm_mm = forearm.a_mm.hypot(forearm.d_mm);
        let elbow_cos = (radial_mm * radial_mm + downward_mm * downward_mm
            - upper_arm_mm * upper_arm_mm
            - forearm_mm * forearm_mm)
            / (2.0 * upper_arm_mm * forearm_mm);
        let elbow_angle = elbow_cos.acos();
        let shoulder_to_wrist_angle =
            (forearm_mm * elbow_angle.sin()).atan2(upper_arm_mm + forearm_mm * elbow_cos);
        [
            wrist.y.atan2(wrist.x),
            downward_mm.atan2(radial_mm) - shoulder_to_wrist_angle,
            elbow_angle - forearm.d_mm.atan2(forearm.a_mm),
        ]
    }

    /// Both solutions for θ4 to θ6, given J1 to J3 of `joints`: the Euler angles of the wrist's
    /// rotation Rz(θ4) Ry(−θ5) Rz(θ6).
    fn solve_orientation(&self, flange_pose: &Pose, joints: &Joints) -> [[f64; 3]; 2] {
        let elbow_pose = (0..FIRST_WRIST_JOINT).fold(Pose::identity(), |pose, joint| {
            pose * self.links[joint].compute_transform(joints.0[joint])
        });
        let forearm = &self.links[FIRST_WRIST_JOINT];
        let forearm_rotation = elbow_pose.rotation * forearm.twist;
        let wrist: Rotation3<f64> =
            (forearm_rotation.inverse() * flange_pose.rotation).to_rotation_matrix();
        let tilt = wrist[(0, 2)].hypot(wrist[(1, 2)]).atan2(wrist[(2, 2)]);
        if tilt < SINGULAR_WRIST_TILT_RAD {
            // At the singularity only θ4 + θ6 is determined, so J4 keeps its angle.
            let theta4 = forearm.to_theta(joints.0[FIRST_WRIST_JOINT]);
            let theta6 = wrist[(1, 0)].atan2(wrist[(0, 0)]) - theta4;
            return [[theta4, 0.0, theta6]; 2];
        }
        [1.0, -1.0].map(|sign: f64| {
            let theta4 = (sign * wrist[(1, 2)]).atan2(sign * wrist[(0, 2)]);
            let theta6 = (sign * wrist[(2, 1)]).atan2(sign * -wrist[(2, 0)]);
            [theta4, -sign * tilt, theta6]
        })
    }

    /// `joints`, with the three joints from `first_index` on set to the DH angles `thetas`.
    fn with_thetas(&self, mut joints: Joints, first_index: usize, thetas: [f64; 3]) -> Joints {
        for (index, theta) in (first_index..).zip(thetas) {
            joints.0[index] = self.links[index].to_joint_deg(theta, joints.0[index]);
        }
        joints
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Joint angles and flange positions that a real arm reported (Lu-fm/Stereo_Vision,
    /// `kinematics.cpp`).
    const RECORDED_POSES: [([f64; 6], [f64; 3]); 4] = [
        ([-2.9, 30.33, 100.44, -0.5, 40.94, 0.0], [446.7, -15.5, 239.8]),
        ([28.24, 65.55, 108.7, 0.49, 66.55, -5.73], [428.3, 227.7, 10.9]),
        ([28.24, 68.35, 110.39, 0.0, 67.24, -5.74], [430.2, 228.7, -5.5]),
        ([-23.26, 67.59, 111.11, 0.0, 67.01, -5.74], [458.4, -194.6, 5.4]),
    ];

    #[test]
    fn only_the_long_arm_matches_the_recorded_positions() {
        for (joints, position) in RECORDED_POSES {
            let compute_error_mm = |size| {
                let flange_pose = Arm::nominal(size).forward_kinematics(&Joints(joints));
                (flange_pose.translation.vector - Vector::from(position)).norm()
            };
            let long_error_mm = compute_error_mm(ArmSize::Long);
            assert!(long_error_mm < 10.0, "{long_error_mm} mm");
            assert!(compute_error_mm(ArmSize::Short) > 160.0);
        }
    }

    #[test]
    fn inverse_kinematics_inverts_forward_kinematics() {
        let arm = Arm::nominal(ArmSize::Long);
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let ranges_deg =
            [-140.0..140.0, -30.0..80.0, 40.0..130.0, -160.0..160.0, 0.0..180.0, -170.0..170.0];
        for iteration in 0..2000 {
            let mut joints = Joints(ranges_deg.clone().map(|range| rng.random_range(range)));
            let mut seed = Joints(joints.0.map(|angle| angle + rng.random_range(-5.0..5.0)));
            if iteration % 10 == 0 {
                // The wrist singularity, at which the solver keeps the seed's J4.
                joints.0[4] = 90.0;
                seed.0[3] = joints.0[3];
            }
            let (flange_pose, [.., wrist, _]) = arm.compute_skeleton(&joints);
            let (sin, cos) = joints.0[0].to_radians().sin_cos();
            // The solver has no solution with the wrist centre behind the base's axis.
            if wrist.x * cos + wrist.y * sin > 1.0 {
                let solution = arm.solve_inverse_kinematics(&flange_pose, &seed).unwrap();
                assert!(
                    solution.compute_distance_deg(&joints) < 1e-4,
                    "{solution:?} for {joints:?}"
                );
            }
        }
    }

    #[test]
    fn unreachable_pose_has_no_solution() {
        let flange_pose = Pose::translation(800.0, 0.0, 400.0);
        let arm = Arm::nominal(ArmSize::Long);
        assert_eq!(arm.solve_inverse_kinematics(&flange_pose, &Joints::default()), None);
    }
}
