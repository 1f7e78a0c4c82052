//! The section `[poses]`, and the requirements on the survey and scan poses.

use std::iter;

use anyhow::{bail, ensure};
use geometry::{CollisionModel, Joints, Mount, Robot};
use serde::{Deserialize, Serialize};

use crate::Settings;

/// The minimum angle between the stereo baseline and a wire. Stereo matching fails within 15°.
const MIN_BASELINE_TO_WIRE_DEG: f64 = 19.0;
/// The minimum angle of a wrist joint at which a frame reveals the joint's direction.
const MIN_WRIST_EXCITATION_DEG: f64 = 5.0;

/// The section `[poses]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PoseConfig {
    /// The pose in which the arm rests, starts each scan and releases fruit.
    pub survey: Joints,
    /// The maximum distance from the TCP's survey position at which a fruit lands in the basket.
    pub release_radius_mm: f64,
    /// The viewpoints of the scan at each stop.
    pub scan: Vec<Joints>,
    /// The maximum number of next-best views after the scan.
    pub max_extra_viewpoints: usize,
    /// The radius of the obstacle-free cylinder about the base's axis.
    pub clear_radius_mm: f64,
}

/// Whether the stereo baseline in `model` is inclined enough to a horizontal wire to measure the
/// wire's depth. A wrist camera must be rolled, and a fixed camera must be oblique to the row.
pub fn can_detect_horizontal_wires(model: &CollisionModel) -> bool {
    let baseline = model.camera.baseline_direction();
    let angle_sin = match model.mount {
        Mount::Wrist => baseline.z.abs(),
        Mount::Fixed => baseline.xz().norm(),
    };
    angle_sin >= MIN_BASELINE_TO_WIRE_DEG.to_radians().sin()
}

/// Whether J4 and J6 are both far enough from zero for a frame to reveal their directions.
pub fn excites_wrist_joints(Joints([.., j4, _, j6]): &Joints) -> bool {
    j4.abs().min(j6.abs()) >= MIN_WRIST_EXCITATION_DEG
}

impl Settings {
    /// Fails if a pose is invalid, or if the poses cannot reveal wires and reversed wrist joints.
    pub(crate) fn check_poses(&self) -> anyhow::Result<()> {
        let robot = self.build_calibrated_robot();
        let PoseConfig { survey, scan, .. } = &self.poses;
        self.check_pose(&robot, survey, "poses.survey")?;
        for (index, pose) in scan.iter().enumerate() {
            self.check_pose(&robot, pose, &format!("pose {} of poses.scan", index + 1))?;
        }
        ensure!(
            scan.is_empty() || scan.iter().any(excites_wrist_joints),
            "poses.scan: one pose must turn both J4 and J6 by {MIN_WRIST_EXCITATION_DEG}° or more, to verify their directions"
        );
        let remedy = match robot.camera.kind {
            Mount::Wrist => "poses.scan: one pose must roll the camera",
            Mount::Fixed => "camera.fixed: the camera must be oblique to the row",
        };
        let mut models =
            iter::once(survey).chain(scan).map(|pose| robot.build_collision_model(pose));
        ensure!(
            !self.picking.require_observed_space
                || models.any(|model| can_detect_horizontal_wires(&model)),
            "{remedy} by 20° or more, since stereo cannot measure a horizontal wire along its baseline"
        );
        Ok(())
    }

    /// Fails if `pose` violates a joint limit, the clear radius or a keep-out volume. `label` names the pose.
    fn check_pose(&self, robot: &Robot, pose: &Joints, label: &str) -> anyhow::Result<()> {
        if let Some(joint_number) = robot.arm.find_joint_out_of_range(pose) {
            let angle_deg = pose.0[joint_number - 1];
            bail!("{label}: J{joint_number} is {angle_deg}°, which is outside the arm's limits");
        }
        let radius_mm = robot.tcp_position(pose).xy().coords.norm();
        let max_radius_mm = self.poses.clear_radius_mm;
        ensure!(
            radius_mm <= max_radius_mm,
            "{label}: the rim is {radius_mm:.0} mm from the base's axis, beyond poses.clear_radius_mm of {max_radius_mm}"
        );
        let model = robot.build_collision_model(pose);
        if let Some(volume) =
            self.keep_out.iter().find(|volume| volume.compute_clearance_mm(&model) <= 0.0)
        {
            bail!("{label}: the robot is in the keep-out volume \"{}\"", volume.name);
        }
        Ok(())
    }
}
