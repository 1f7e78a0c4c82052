//! Speed limits that follow from the settings, the latency of the arm's link and the camera's frame rate.

use std::time::Duration;

use geometry::Joints;
use safety::{MAX_UNCONFIRMED_CREEP_MM, MAX_UNCONFIRMED_TRAVEL_MM};
use settings::{MotionLimits, Settings};

/// With this many segments queued, the host may be two segments late before the queue underruns.
const QUEUED_SEGMENT_COUNT: u32 = 3;
/// Plans use this fraction of the unconfirmed travel that the gate allows, so that it rarely withholds.
const UNCONFIRMED_TRAVEL_FRACTION: f64 = 0.96;
/// The largest planned step in a joint's velocity, below the gate's limit of 15 deg/s. An arm that dwells
/// between segments makes such a step at both ends of each.
pub(crate) const MAX_VELOCITY_STEP_DEG_S: f64 = 14.5;
/// The period at which depth frames are requested while the arm moves.
pub const DEPTH_FRAME_PERIOD: Duration = Duration::from_millis(130);
/// The time from a capture request to the exposure.
const EXPOSURE_DELAY: Duration = Duration::from_millis(35);
/// The time from the exposure to the frame's delivery.
const FRAME_LATENCY: Duration = Duration::from_millis(80);
/// The arm must stop within 100 mm of travel for a new obstacle. This part of it is reaction distance.
const REACTION_DISTANCE_MM: f64 = 70.0;
/// With a longer feedback period, a moving arm's interpolated pose is too uncertain for fitting fruit.
const MAX_ACCURATE_FEEDBACK_PERIOD: Duration = Duration::from_millis(60);
/// The exponent of the p-norm that serves as a smooth maximum of move times.
const SMOOTH_MAX_EXPONENT: i32 = 8;

/// The limits and link timing that trajectories are planned for.
#[derive(Clone, Copy, Debug)]
pub struct SpeedLimits {
    /// The configured limits, reduced so that no velocity step exceeds `MAX_VELOCITY_STEP_DEG_S`.
    pub limits: MotionLimits,
    /// The commanded duration of one segment.
    pub segment_duration: Duration,
    /// The time that the arm spends on one segment, including any dwell after it.
    pub segment_period: Duration,
    /// The time from sending a command to its reception by the arm.
    pub command_latency: Duration,
    feedback_period: Duration,
}

impl SpeedLimits {
    /// The limits for the arm that `settings` describe.
    pub fn new(settings: &Settings) -> Self {
        let arm = &settings.arm;
        let mut limits = settings.motion;
        let max_acceleration_deg_s2 =
            MAX_VELOCITY_STEP_DEG_S / arm.segment_duration().as_secs_f64();
        limits.joint_acceleration_deg_s2 =
            limits.joint_acceleration_deg_s2.min(max_acceleration_deg_s2);
        if arm.dwell_ms > 0 {
            limits.joint_speed_deg_s = limits.joint_speed_deg_s.min(MAX_VELOCITY_STEP_DEG_S);
        }
        Self {
            limits,
            segment_duration: arm.segment_duration(),
            segment_period: arm.segment_period(),
            command_latency: arm.compute_command_transmit_time(),
            feedback_period: arm.feedback_period(),
        }
    }

    /// How far ahead of the clock segments are sent. An underrun costs an arm that dwells nothing, so its
    /// queue is one segment shorter.
    pub fn queue_duration(&self) -> Duration {
        let has_dwell = self.segment_period > self.segment_duration;
        let segment_count = if has_dwell { QUEUED_SEGMENT_COUNT - 1 } else { QUEUED_SEGMENT_COUNT };
        self.segment_period * segment_count + self.command_latency
    }

    /// The tool's speed limit at `distance_mm` before the contact zone.
    pub fn compute_max_tool_speed_mm_s(&self, distance_mm: f64) -> f64 {
        let max_unconfirmed_mm =
            (MAX_UNCONFIRMED_CREEP_MM + distance_mm.max(0.0)).min(MAX_UNCONFIRMED_TRAVEL_MM);
        // From the oldest pose that feedback may report to the end of the queue.
        let unconfirmed_time = self.feedback_period + self.queue_duration();
        // A depth frame gets its pose only after feedback from later than its exposure has arrived.
        let reaction_time = DEPTH_FRAME_PERIOD
            + EXPOSURE_DELAY
            + FRAME_LATENCY.max(self.feedback_period)
            + self.queue_duration();
        (UNCONFIRMED_TRAVEL_FRACTION * max_unconfirmed_mm / unconfirmed_time.as_secs_f64())
            .min(REACTION_DISTANCE_MM / reaction_time.as_secs_f64())
            .min(self.limits.tool_speed_mm_s)
    }

    /// The tool's speed limit in free space.
    pub fn compute_full_speed_mm_s(&self) -> f64 {
        self.compute_max_tool_speed_mm_s(f64::MAX)
    }

    /// The tool's speed limit inside the contact zone.
    pub fn creep_speed_mm_s(&self) -> f64 {
        self.compute_max_tool_speed_mm_s(0.0)
    }

    /// Whether the arm's pose can be interpolated accurately at any time during a move.
    pub fn is_pose_accurate_in_motion(&self) -> bool {
        self.feedback_period <= MAX_ACCURATE_FEEDBACK_PERIOD
            && self.segment_period == self.segment_duration
    }

    /// A smooth maximum of the times that each joint and the tool need at full speed, for a move in which
    /// the tool travels `length_mm`.
    pub fn compute_min_move_time_s(&self, start: &Joints, end: &Joints, length_mm: f64) -> f64 {
        let joint_times_s =
            start.compute_delta_to(end).map(|delta_deg| delta_deg / self.limits.joint_speed_deg_s);
        let times_s = joint_times_s.into_iter().chain([length_mm / self.compute_full_speed_mm_s()]);
        let power_sum: f64 = times_s.map(|time_s| time_s.powi(SMOOTH_MAX_EXPONENT)).sum();
        power_sum.powf(f64::from(SMOOTH_MAX_EXPONENT).recip())
    }
}
