//! Joint-space paths, without timing.

use geometry::{Joints, Pose, Robot, Vector};
use nalgebra::Translation3;
use serde::{Deserialize, Serialize};

/// The waypoint spacing of a joint-space move, for the joint that moves most.
const JOINT_STEP_DEG: f64 = 0.25;
/// The waypoint spacing of a Cartesian line.
const LINE_STEP_MM: f64 = 1.0;
/// A larger joint step on a Cartesian line indicates a singularity or a change of configuration.
const MAX_LINE_JOINT_STEP_DEG: f64 = 1.5;
/// Two paths can be concatenated if their ends are within this.
const CONTINUITY_TOLERANCE_DEG: f64 = 1e-6;
/// The length of a corner's blend: about the number of steps that a joint needs to stop from full speed.
const BLEND_STEP_COUNT: usize = 40;
/// A path has at least this many steps, so that it can hold an acceleration and a deceleration.
const MIN_STEP_COUNT: usize = 4;

/// Closely and evenly spaced waypoints.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Vec<Joints>")]
pub struct Path(Vec<Joints>);

/// The error for a path with `MIN_STEP_COUNT` waypoints or fewer. It holds their number.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("a path has {0} waypoints, and needs more than {MIN_STEP_COUNT}")]
pub struct TooFewWaypoints(usize);

impl TryFrom<Vec<Joints>> for Path {
    type Error = TooFewWaypoints;

    fn try_from(waypoints: Vec<Joints>) -> Result<Self, Self::Error> {
        if waypoints.len() <= MIN_STEP_COUNT {
            return Err(TooFewWaypoints(waypoints.len()));
        }
        Ok(Self(waypoints))
    }
}

impl Path {
    /// Linear interpolation in joint space.
    pub fn between(start: &Joints, end: &Joints) -> Self {
        let step_count = ((start.compute_distance_deg(end) / JOINT_STEP_DEG).ceil() as usize)
            .max(MIN_STEP_COUNT);
        Self(
            (0..=step_count).map(|step| start.lerp(end, step as f64 / step_count as f64)).collect(),
        )
    }

    /// A joint-space path from `start` through each of `targets`, with blended corners.
    pub fn through(start: &Joints, targets: &[Joints]) -> Self {
        let starts = std::iter::once(start).chain(targets);
        let mut sections = starts.zip(targets).map(|(start, end)| Self::between(start, end));
        let mut path = sections.next().unwrap_or_else(|| Self::between(start, start));
        let mut previous_len = path.0.len();
        for section in sections {
            let blend_step_count = (previous_len.min(section.0.len()) / 2).min(BLEND_STEP_COUNT);
            let (blended, remainder) = path.blend_into(&section, blend_step_count);
            path = Self([&blended.0, &remainder.0[1..]].concat());
            previous_len = section.0.len();
        }
        path
    }

    /// A Cartesian line of `length_mm` along the tool's axis; backward if that is negative.
    pub fn along_axis(robot: &Robot, start: &Joints, length_mm: f64) -> Option<Self> {
        Self::from_translation(
            robot,
            start,
            robot.compute_tool_pose(start) * Vector::x() * length_mm,
        )
    }

    /// A Cartesian line that moves the tool by `translation`, at constant orientation.
    pub fn from_translation(robot: &Robot, start: &Joints, translation: Vector) -> Option<Self> {
        let end_pose = Translation3::from(translation) * robot.compute_tool_pose(start);
        Self::interpolate_cartesian(robot, start, &end_pose)
    }

    /// A Cartesian line to `end_pose`, with spherical interpolation of the orientation. Returns `None` if
    /// a waypoint is unreachable, or a joint step exceeds `MAX_LINE_JOINT_STEP_DEG`.
    pub fn interpolate_cartesian(robot: &Robot, start: &Joints, end_pose: &Pose) -> Option<Self> {
        let start_pose = robot.compute_tool_pose(start);
        let length_mm = (end_pose.translation.vector - start_pose.translation.vector).norm();
        let step_count = ((length_mm / LINE_STEP_MM).round() as usize).max(MIN_STEP_COUNT);
        let mut waypoints = vec![*start];
        for step in 1..=step_count {
            let pose = start_pose.lerp_slerp(end_pose, step as f64 / step_count as f64);
            let previous = waypoints[step - 1];
            let joints = robot.solve_inverse_kinematics(&pose, &previous).filter(|joints| {
                joints.compute_distance_deg(&previous) <= MAX_LINE_JOINT_STEP_DEG
            })?;
            waypoints.push(joints);
        }
        Some(Self(waypoints))
    }

    /// The waypoints, from start to end.
    pub fn waypoints(&self) -> &[Joints] {
        &self.0
    }

    /// The last waypoint.
    pub fn end(&self) -> Joints {
        self.0[self.0.len() - 1]
    }

    /// The same waypoints, from end to start.
    pub fn reversed(&self) -> Self {
        Self(self.0.iter().rev().copied().collect())
    }

    /// Replaces up to `step_count` steps on each side of the corner with `next` by a quadratic Bézier
    /// curve. Returns this path including the curve, and the remainder of `next`.
    pub fn blend_into(&self, next: &Self, step_count: usize) -> (Self, Self) {
        let step_count = step_count.min(next.0.len() - 1 - MIN_STEP_COUNT);
        let start_index = (self.0.len() - 1).saturating_sub(step_count);
        let corner = self.end();
        // Twice the step count keeps the waypoint spacing continuous at both ends of the curve.
        let curve = (1..=2 * step_count).map(|step| {
            let fraction = step as f64 / (2 * step_count) as f64;
            let incoming = self.0[start_index].lerp(&corner, fraction);
            let outgoing = corner.lerp(&next.0[step_count], fraction);
            incoming.lerp(&outgoing, fraction)
        });
        let blended = self.0[..=start_index].iter().copied().chain(curve).collect();
        (Self(blended), Self(next.0[step_count..].to_vec()))
    }

    /// This path followed by `next`. Returns `None` unless `next` starts where this path ends.
    pub fn concatenate(&self, next: &Self) -> Option<Self> {
        let is_continuous = self.end().compute_distance_deg(&next.0[0]) < CONTINUITY_TOLERANCE_DEG;
        is_continuous.then(|| Self([&self.0, &next.0[1..]].concat()))
    }

    /// The index of the waypoint that is nearest to `joints`; the first, if several are.
    pub fn find_nearest_waypoint(&self, joints: &Joints) -> usize {
        let distances_deg =
            self.0.iter().map(|waypoint| waypoint.compute_distance_deg(joints)).enumerate();
        let nearest = distances_deg.min_by(|(_, first), (_, second)| first.total_cmp(second));
        nearest.map_or(0, |(index, _)| index)
    }

    /// The joint distance from `joints` to the nearest waypoint.
    pub fn compute_distance_deg(&self, joints: &Joints) -> f64 {
        self.0[self.find_nearest_waypoint(joints)].compute_distance_deg(joints)
    }

    /// The two paths that share the waypoint at `index`. Returns `None` if either is too short.
    pub fn split_at(&self, index: usize) -> Option<(Self, Self)> {
        let head = self.0.get(..=index)?.to_vec().try_into().ok()?;
        let tail = self.0[index..].to_vec().try_into().ok()?;
        Some((head, tail))
    }

    /// The path up to the waypoint that is nearest to `joints`, with at least `min_len` waypoints.
    pub fn truncate_at(&self, joints: &Joints, min_len: usize) -> Self {
        Self(self.0[..min_len.max(self.find_nearest_waypoint(joints) + 1)].to_vec())
    }

    /// The path from `joints`, which must be on or very near this path, to its end.
    pub fn compute_remainder_from(&self, joints: &Joints) -> Self {
        let remainder = &self.0[self.find_nearest_waypoint(joints) + 1..];
        Self::try_from([&[*joints], remainder].concat())
            .unwrap_or_else(|_| Self::between(joints, &self.end()))
    }
}
