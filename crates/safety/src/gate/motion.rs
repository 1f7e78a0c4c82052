//! The gate's checks on arm motion.

use std::time::Duration;

use firmware_protocol::control_box::Cutter;
use geometry::Vector;

use super::{Authorized, CarrierInterlock, SafetyGate, require};
use crate::fault::Fault;
use crate::robot_state::RobotState;
use crate::{Segment, Violation};

/// Maximum commanded tool travel that feedback has not confirmed. It bounds the motion that remains
/// if the daemon is killed.
pub const MAX_UNCONFIRMED_TRAVEL_MM: f64 = 60.0;
/// The part of [`MAX_UNCONFIRMED_TRAVEL_MM`] that may lie inside the contact zone.
pub const MAX_UNCONFIRMED_CREEP_MM: f64 = 5.0;

const MAX_JOINT_SPEED_DEG_S: f64 = 50.0;
const MAX_TOOL_SPEED_MM_S: f64 = 167.0;
/// Maximum change of a joint's velocity from one segment to the next.
const MAX_VELOCITY_STEP_DEG_S: f64 = 15.0;
/// With an older control box status the force is not monitored, so segments are withheld.
const MAX_BOX_STATUS_AGE: Duration = Duration::from_millis(100);
/// Tolerance past the end of the contact zone, for the curvature of a joint-space segment.
const OVERTRAVEL_TOLERANCE_MM: f64 = 0.5;
/// Maximum joint distance between a segment's start and the previous segment's target.
const CONTINUITY_TOLERANCE_DEG: f64 = 1e-6;

/// Requests that the arm drop its queued segments. Not every arm does, so no guarantee depends on it.
#[derive(Debug)]
pub struct Flush;

impl SafetyGate {
    /// Returns a flush only if the arm may have queued segments, so an unknown device never gets one.
    pub fn authorize_flush(&self, now: Duration) -> Option<Authorized<Flush>> {
        (!self.tracking.is_queue_drained(now)).then_some(Authorized(Flush))
    }

    /// Authorizes or refuses `segment`. Returns `Ok(None)` if it must wait for device feedback.
    pub fn authorize_segment(
        &mut self,
        now: Duration,
        segment: Segment,
        robot_state: &RobotState,
    ) -> Result<Option<Authorized<Segment>>, Fault> {
        // With `Authorization::None` the tracking monitor has no waypoints.
        let previous = self
            .tracking
            .last_waypoint()
            .ok_or(Fault::SafetyViolation(Violation::UnauthorizedMotion))?;
        let (box_status, _) = robot_state.check_motion_devices(now)?;
        let gap_deg = segment.start.compute_distance_deg(&previous.joints);
        require(gap_deg <= CONTINUITY_TOLERANCE_DEG, Violation::DiscontinuousSegment { gap_deg })?;

        let tcp_position = self.robot.tcp_position(&segment.target);
        let displacement = tcp_position - previous.tcp_position;
        let velocities_deg_s = self.check_limits(&segment, displacement)?;
        self.check_keep_out(&segment)?;

        // The contact zone constrains only motion toward the branch.
        let mut progress_mm = 0.0;
        if let Some(active) = self.active_zone
            && displacement.dot(&active.zone.direction) > 0.0
        {
            progress_mm = active.zone.compute_progress_mm(&tcp_position);
            let length_mm = active.zone.length_mm;
            require(
                progress_mm <= length_mm + OVERTRAVEL_TOLERANCE_MM,
                Violation::Overtravel { progress_mm, length_mm },
            )?;
        }
        require(
            box_status.cutter != Cutter::Cutting || progress_mm > 0.0,
            Violation::MotionWhileCutting,
        )?;

        let unconfirmed_mm = self.tracking.compute_unconfirmed_travel_mm() + displacement.norm();
        let is_travel_bounded = unconfirmed_mm <= MAX_UNCONFIRMED_TRAVEL_MM
            && unconfirmed_mm.min(progress_mm) <= MAX_UNCONFIRMED_CREEP_MM
            && !self.tracking.is_backlogged();
        let is_force_monitored =
            robot_state.control_box.get_if_fresh(now, MAX_BOX_STATUS_AGE).is_some();
        if !(is_travel_bounded && is_force_monitored && self.carrier == CarrierInterlock::Locked) {
            return Ok(None);
        }
        self.tracking.push_waypoint(now, segment.target, tcp_position);
        self.last_velocities_deg_s = velocities_deg_s;
        Ok(Some(Authorized(segment)))
    }

    /// Checks joint ranges, joint speeds, velocity steps and the speed of the tool, which moves by
    /// `displacement`. Returns the joint velocities.
    fn check_limits(&self, segment: &Segment, displacement: Vector) -> Result<[f64; 6], Fault> {
        if let Some(joint) = self.robot.arm.find_joint_out_of_range(&segment.target) {
            let target_deg = segment.target.0[joint - 1];
            return Err(Fault::SafetyViolation(Violation::JointRange { joint, target_deg }));
        }
        let duration_s = segment.duration.as_secs_f64();
        let velocities_deg_s =
            segment.start.compute_delta_to(&segment.target).map(|delta_deg| delta_deg / duration_s);
        for (joint, speed_deg_s) in (1..).zip(velocities_deg_s.map(f64::abs)) {
            let limit_deg_s = MAX_JOINT_SPEED_DEG_S;
            require(
                speed_deg_s <= limit_deg_s,
                Violation::JointSpeed { joint, speed_deg_s, limit_deg_s },
            )?;
        }
        let velocity_pairs = velocities_deg_s.into_iter().zip(self.last_velocities_deg_s);
        for (joint, (velocity, last_velocity)) in (1..).zip(velocity_pairs) {
            // After a queue underrun the arm starts from rest, so the step from zero is also accepted.
            let step_deg_s = (velocity - last_velocity).abs().min(velocity.abs());
            let limit_deg_s = MAX_VELOCITY_STEP_DEG_S;
            require(
                step_deg_s <= limit_deg_s,
                Violation::VelocityStep { joint, step_deg_s, limit_deg_s },
            )?;
        }
        let speed_mm_s = displacement.norm() / duration_s;
        let limit_mm_s = MAX_TOOL_SPEED_MM_S;
        require(speed_mm_s <= limit_mm_s, Violation::ToolSpeed { speed_mm_s, limit_mm_s })?;
        Ok(velocities_deg_s)
    }

    /// Refuses a segment that enters a keep-out volume, or that deepens an existing penetration.
    fn check_keep_out(&self, segment: &Segment) -> Result<(), Fault> {
        for volume in &self.keep_out {
            let start_clearance_mm =
                volume.compute_clearance_mm(&self.robot.build_collision_model(&segment.start));
            let end_clearance_mm =
                volume.compute_clearance_mm(&self.robot.build_collision_model(&segment.target));
            if end_clearance_mm < start_clearance_mm.min(0.0) {
                return Err(Fault::KeepOutViolation(volume.name.clone()));
            }
        }
        Ok(())
    }
}
