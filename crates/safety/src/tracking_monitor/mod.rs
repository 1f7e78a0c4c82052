//! Compares the arm's feedback with the waypoints that were commanded, to bound the unconfirmed travel
//! and to detect tracking errors and stalls.

mod snapshot;

use std::collections::VecDeque;
use std::time::Duration;

use geometry::{Joints, Point, Robot};

pub(crate) use self::snapshot::TrackingSnapshot;
use crate::fault::Fault;
use crate::robot_state::ArmState;

const JOINT_COUNT: usize = 6;
/// Maximum distance of a joint angle from the range of its recent commanded angles.
const MAX_TRACKING_ERROR_DEG: f64 = 1.5;
/// The arm has arrived when every joint is within this of the last waypoint.
const ARRIVAL_TOLERANCE_DEG: f64 = 0.3;
/// Number of unconfirmed segments that is allowed beyond those of one feedback period.
const SPARE_SEGMENT_COUNT: usize = 8;
/// An arm with queued segments that makes no progress for this long has stalled.
const STALL_TIMEOUT: Duration = Duration::from_millis(1000);
/// The arm's queue counts as empty after this many multiples of `max_feedback_age` with no command.
const DRAIN_AGE_FACTOR: u32 = 3;

/// The target of one commanded segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Waypoint {
    pub joints: Joints,
    pub tcp_position: Point,
    /// The tool's path length since the last reset.
    travel_mm: f64,
    /// When feedback first showed the arm past this waypoint.
    passed_at: Option<Duration>,
}

/// The projection of the measured joint angles onto one commanded segment.
struct Projection {
    squared_error_deg2: f64,
    /// The index of the segment's first waypoint.
    start_index: usize,
    travel_mm: f64,
}

#[derive(Clone, Debug)]
pub(crate) struct TrackingMonitor {
    /// A feedback packet may hold any pose from up to this long ago.
    max_feedback_age: Duration,
    max_unconfirmed_count: usize,
    /// Whether each joint's last sample exceeded `MAX_TRACKING_ERROR_DEG`. One such sample may be noise.
    is_deviating: [bool; JOINT_COUNT],
    waypoints: VecDeque<Waypoint>,
    confirmed_travel_mm: f64,
    measured_joints: Joints,
    last_progress_at: Duration,
    last_command_at: Option<Duration>,
}

impl TrackingMonitor {
    /// `segment_period` is the time that the arm spends on each segment.
    pub fn new(feedback_period: Duration, segment_period: Duration) -> Self {
        let segments_per_feedback =
            feedback_period.div_duration_f64(segment_period).ceil() as usize;
        Self {
            max_feedback_age: 2 * feedback_period + segment_period,
            max_unconfirmed_count: SPARE_SEGMENT_COUNT + segments_per_feedback,
            is_deviating: [false; JOINT_COUNT],
            waypoints: VecDeque::new(),
            confirmed_travel_mm: 0.0,
            measured_joints: Joints::default(),
            last_progress_at: Duration::ZERO,
            last_command_at: None,
        }
    }

    /// Drops all waypoints. Tracking restarts from the next pose at which the arm is stationary.
    pub fn reset(&mut self) {
        self.waypoints.clear();
        self.is_deviating = [false; JOINT_COUNT];
    }

    pub fn last_waypoint(&self) -> Option<Waypoint> {
        self.waypoints.back().copied()
    }

    /// The tool travel that was commanded and that feedback has not confirmed.
    pub fn compute_unconfirmed_travel_mm(&self) -> f64 {
        self.last_waypoint().map_or(0.0, |last| last.travel_mm - self.confirmed_travel_mm)
    }

    /// Whether more segments are unconfirmed than the link's latency explains, as with an arm that
    /// dwells between segments. Further commands would overflow its queue.
    pub fn is_backlogged(&self) -> bool {
        let unconfirmed = self.waypoints.iter().filter(|waypoint| waypoint.passed_at.is_none());
        unconfirmed.count() >= self.max_unconfirmed_count && !self.has_arrived()
    }

    pub fn has_arrived(&self) -> bool {
        self.last_waypoint().is_some_and(|last| {
            last.joints.compute_distance_deg(&self.measured_joints) <= ARRIVAL_TOLERANCE_DEG
        })
    }

    /// Whether the arm's queue must be empty. A stationary arm may not have begun its last segment.
    pub fn is_queue_drained(&self, now: Duration) -> bool {
        let drain_time = DRAIN_AGE_FACTOR * self.max_feedback_age;
        (self.waypoints.is_empty() || self.has_arrived())
            && self.last_command_at.is_none_or(|sent_at| now - sent_at >= drain_time)
    }

    /// Records a commanded segment that ends at `joints`.
    pub fn push_waypoint(&mut self, now: Duration, joints: Joints, tcp_position: Point) {
        self.last_command_at = Some(now);
        let travel_mm = self
            .last_waypoint()
            .map_or(0.0, |last| last.travel_mm + (tcp_position - last.tcp_position).norm());
        self.waypoints.push_back(Waypoint { joints, tcp_position, travel_mm, passed_at: None });
    }

    /// Processes one feedback sample. Fails on a tracking error or a stall.
    pub fn check_feedback(
        &mut self,
        now: Duration,
        arm: &ArmState,
        robot: &Robot,
    ) -> Result<(), Fault> {
        if self.waypoints.is_empty() {
            self.restart_tracking(now, arm, robot);
            return Ok(());
        }
        self.check_deviation(arm)?;
        if !self.is_deviating.contains(&true) {
            self.measured_joints = arm.joints;
            self.confirm_progress(now);
            self.prune_waypoints(now);
        }
        if self.has_arrived() {
            self.last_progress_at = now;
        }
        self.check_stall(now, &arm.joints)
    }

    /// Takes the measured pose as the first waypoint, if the arm is stationary with an empty queue.
    fn restart_tracking(&mut self, now: Duration, arm: &ArmState, robot: &Robot) {
        if arm.is_stationary && self.is_queue_drained(now) {
            self.waypoints.push_back(Waypoint {
                joints: arm.joints,
                tcp_position: robot.tcp_position(&arm.joints),
                travel_mm: 0.0,
                passed_at: Some(now),
            });
        }
        self.confirmed_travel_mm = 0.0;
        self.measured_joints = arm.joints;
        self.last_progress_at = now;
    }

    /// Fails when two consecutive samples of one joint exceed `MAX_TRACKING_ERROR_DEG`.
    fn check_deviation(&mut self, arm: &ArmState) -> Result<(), Fault> {
        for index in (0..JOINT_COUNT).filter(|index| arm.updated_joints[*index]) {
            let measured_deg = arm.joints.0[index];
            let commanded_deg = self.waypoints.iter().map(|waypoint| waypoint.joints.0[index]);
            let min_deg = commanded_deg.clone().fold(f64::INFINITY, f64::min);
            let max_deg = commanded_deg.fold(f64::NEG_INFINITY, f64::max);
            let error_deg = (measured_deg - max_deg).max(min_deg - measured_deg);
            let is_deviating = error_deg > MAX_TRACKING_ERROR_DEG;
            let was_deviating = std::mem::replace(&mut self.is_deviating[index], is_deviating);
            if was_deviating && is_deviating {
                return Err(Fault::TrackingError {
                    joint: index + 1,
                    error_deg,
                    limit_deg: MAX_TRACKING_ERROR_DEG,
                });
            }
        }
        Ok(())
    }

    /// Fails after `STALL_TIMEOUT` without progress, naming the joint that is furthest from its target.
    fn check_stall(&self, now: Duration, measured: &Joints) -> Result<(), Fault> {
        let timeout = STALL_TIMEOUT + self.max_feedback_age;
        let Some(last) = self.last_waypoint().filter(|_| now - self.last_progress_at > timeout)
        else {
            return Ok(());
        };
        let errors_deg = measured.compute_delta_to(&last.joints).map(f64::abs);
        let (index, error_deg) = errors_deg
            .into_iter()
            .enumerate()
            .max_by(|(_, first), (_, second)| first.total_cmp(second))
            .expect("the arm has six joints");
        Err(Fault::JointStalled { joint: index + 1, error_deg, timeout })
    }

    /// Advances the confirmed travel to the point of the commanded path that is nearest to the feedback.
    fn confirm_progress(&mut self, now: Duration) {
        let last_passed_index =
            self.waypoints.iter().rposition(|waypoint| waypoint.passed_at.is_some()).unwrap_or(0);
        let nearest = (last_passed_index + 1..self.waypoints.len())
            .map(|end_index| self.project_onto_segment(end_index - 1))
            .min_by(|first, second| first.squared_error_deg2.total_cmp(&second.squared_error_deg2));
        let Some(nearest) = nearest else { return };
        if nearest.travel_mm > self.confirmed_travel_mm || nearest.start_index > last_passed_index {
            self.confirmed_travel_mm = nearest.travel_mm.max(self.confirmed_travel_mm);
            self.last_progress_at = now;
        }
        for waypoint in self.waypoints.range_mut(last_passed_index..=nearest.start_index) {
            waypoint.passed_at.get_or_insert(now);
        }
    }

    fn project_onto_segment(&self, start_index: usize) -> Projection {
        let start = &self.waypoints[start_index];
        let end = &self.waypoints[start_index + 1];
        let fraction = self.measured_joints.project_onto_segment(&start.joints, &end.joints);
        let errors_deg =
            start.joints.lerp(&end.joints, fraction).compute_delta_to(&self.measured_joints);
        Projection {
            squared_error_deg2: errors_deg.iter().map(|error| error * error).sum(),
            start_index,
            travel_mm: start.travel_mm + fraction * (end.travel_mm - start.travel_mm),
        }
    }

    /// Drops each waypoint whose successor was passed more than `max_feedback_age` ago.
    fn prune_waypoints(&mut self, now: Duration) {
        while let Some(Waypoint { passed_at: Some(passed_at), .. }) = self.waypoints.get(1)
            && now - *passed_at > self.max_feedback_age
        {
            self.waypoints.pop_front();
        }
    }
}
