//! Cuts a trajectory into short joint-space segments, each sent just before the arm needs it.

use std::time::Duration;

use safety::Segment;

use crate::speed_limits::MAX_VELOCITY_STEP_DEG_S;
use crate::{SpeedLimits, Trajectory};

/// A segment that is due, and the streamer's state after it has been sent.
#[derive(Clone, Copy, Debug)]
pub struct PendingSegment {
    /// The segment to send.
    pub segment: Segment,
    trajectory_time_s: f64,
    speed_deg_s: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum StreamMode {
    Following,
    Braking,
    /// Braking, after one additional velocity step.
    QuickStopping,
}

/// Streams one trajectory at a time, within the acceleration limit even after a queue underrun.
pub struct SegmentStreamer {
    speed_limits: SpeedLimits,
    trajectory: Option<Trajectory>,
    /// The time on the trajectory up to which segments have been sent.
    trajectory_time_s: f64,
    /// The speed of the fastest joint in the last segment.
    speed_deg_s: f64,
    mode: StreamMode,
    /// When the arm will have executed all segments that were sent.
    queue_empty_at: Duration,
}

impl SegmentStreamer {
    /// A streamer with no trajectory.
    pub fn new(speed_limits: SpeedLimits) -> Self {
        Self {
            speed_limits,
            trajectory: None,
            trajectory_time_s: 0.0,
            speed_deg_s: 0.0,
            mode: StreamMode::Following,
            queue_empty_at: Duration::ZERO,
        }
    }

    /// Starts `trajectory`, which must begin where the previous one ended, at rest.
    pub fn start_trajectory(&mut self, trajectory: Trajectory) {
        *self = Self {
            trajectory: Some(trajectory),
            queue_empty_at: self.queue_empty_at,
            ..Self::new(self.speed_limits)
        };
    }

    /// Decelerates to rest along the path, at the acceleration limit.
    pub fn brake(&mut self) {
        if self.mode == StreamMode::Following {
            self.mode = StreamMode::Braking;
        }
    }

    /// Decelerates at the highest rate that keeps each velocity step below `MAX_VELOCITY_STEP_DEG_S`: one
    /// large step, then the ramp of [`Self::brake`].
    pub fn quick_stop(&mut self) {
        if self.mode != StreamMode::QuickStopping {
            self.mode = StreamMode::QuickStopping;
            let ramp_step_deg_s = self.ramp_step_deg_s().min(MAX_VELOCITY_STEP_DEG_S / 2.0);
            self.speed_deg_s -= MAX_VELOCITY_STEP_DEG_S - 2.0 * ramp_step_deg_s;
        }
    }

    /// Sends no more segments, so the arm stops abruptly at the end of its queue.
    pub fn stop_streaming(&mut self) {
        self.trajectory = None;
    }

    /// Whether no segment remains to be sent, and the arm's queue is empty.
    pub fn is_done(&self, now: Duration) -> bool {
        now >= self.queue_empty_at && self.compute_next_segment(now).is_none()
    }

    /// The next segment, if the arm's queue has space for it.
    pub fn get_due_segment(&self, now: Duration) -> Option<PendingSegment> {
        let is_due = self.queue_empty_at + self.speed_limits.segment_period
            <= now + self.speed_limits.queue_duration();
        if is_due { self.compute_next_segment(now) } else { None }
    }

    /// Advances the stream past `pending`, which was sent at `now`.
    pub fn mark_sent(&mut self, now: Duration, pending: PendingSegment) {
        self.trajectory_time_s = pending.trajectory_time_s;
        self.speed_deg_s = pending.speed_deg_s;
        let starts_at = self.queue_empty_at.max(now + self.speed_limits.command_latency);
        self.queue_empty_at = starts_at + self.speed_limits.segment_period;
    }

    /// The change of speed over one segment at the acceleration limit.
    fn ramp_step_deg_s(&self) -> f64 {
        self.speed_limits.limits.joint_acceleration_deg_s2
            * self.speed_limits.segment_duration.as_secs_f64()
    }

    fn compute_next_segment(&self, now: Duration) -> Option<PendingSegment> {
        let trajectory = self
            .trajectory
            .as_ref()
            .filter(|trajectory| self.trajectory_time_s < trajectory.duration_s())?;
        let duration = self.speed_limits.segment_duration;
        let duration_s = duration.as_secs_f64();
        // After a queue underrun the arm is at rest.
        let has_underrun = now + self.speed_limits.command_latency > self.queue_empty_at;
        let speed_deg_s = if has_underrun { 0.0 } else { self.speed_deg_s };
        let max_speed_deg_s = match self.mode {
            StreamMode::Following => speed_deg_s + self.ramp_step_deg_s(),
            StreamMode::Braking | StreamMode::QuickStopping => speed_deg_s - self.ramp_step_deg_s(),
        };
        let max_distance_deg = duration_s * max_speed_deg_s;
        if max_distance_deg <= 0.0 {
            return None;
        }
        // Time scaling: the trajectory advances more slowly wherever it exceeds `max_speed_deg_s`.
        let start = trajectory.sample_at(self.trajectory_time_s);
        let planned_distance_deg =
            start.compute_distance_deg(&trajectory.sample_at(self.trajectory_time_s + duration_s));
        let time_scale = (max_distance_deg / planned_distance_deg).min(1.0);
        let trajectory_time_s = self.trajectory_time_s + duration_s * time_scale;
        let target = trajectory.sample_at(trajectory_time_s);
        Some(PendingSegment {
            segment: Segment { start, target, duration },
            trajectory_time_s,
            speed_deg_s: start.compute_distance_deg(&target) / duration_s,
        })
    }
}

#[cfg(test)]
mod tests {
    use geometry::Joints;
    use settings::Settings;

    use super::*;
    use crate::Path;

    const EVENT_TIME: Duration = Duration::from_millis(1600);
    /// 150 deg/s² over a segment of 20 ms.
    const MAX_RAMP_STEP_DEG_S: f64 = 150.0 * 0.02;

    /// The fastest joint's speed in each segment of an 80° move, between two zeros. `on_event` runs once,
    /// at `EVENT_TIME`, and may advance the clock.
    fn record_speeds(on_event: impl Fn(&mut SegmentStreamer, &mut Duration)) -> Vec<f64> {
        let settings = Settings::default();
        let end = Joints([10.0, -40.0, 60.0, 80.0, 120.0, -80.0]);
        let path = Path::between(&settings.poses.survey, &end);
        let robot = settings.build_calibrated_robot();
        let mut streamer = SegmentStreamer::new(SpeedLimits::new(&settings));
        streamer.start_trajectory(Trajectory::new(path, &robot, &settings.motion, |_| 162.0));
        let mut now = Duration::from_secs(1);
        let mut speeds = vec![0.0];
        while !streamer.is_done(now) {
            if now == EVENT_TIME {
                on_event(&mut streamer, &mut now);
            }
            while let Some(pending) = streamer.get_due_segment(now) {
                streamer.mark_sent(now, pending);
                speeds.push(pending.speed_deg_s);
            }
            now += Duration::from_millis(5);
        }
        speeds.push(0.0);
        speeds
    }

    #[track_caller]
    fn assert_within_limits(speeds: &[f64]) {
        for pair in speeds.windows(2) {
            assert!(pair[1] <= 49.51, "{speeds:?}");
            assert!((pair[1] - pair[0]).abs() <= MAX_RAMP_STEP_DEG_S, "{speeds:?}");
        }
    }

    #[test]
    fn move_takes_the_minimum_time_within_the_limits() {
        let speeds = record_speeds(|_, _| {});
        assert_within_limits(&speeds);
        let expected_s: f64 = 80.0 / 49.5 + 49.5 / 146.0;
        assert_eq!(speeds.len() - 2, (expected_s / 0.02).ceil() as usize);
    }

    #[test]
    fn braking_from_full_speed_stays_within_the_limits() {
        let speeds = record_speeds(|streamer, _| streamer.brake());
        assert_within_limits(&speeds);
        assert!(speeds.len() < 55, "{speeds:?}");
    }

    #[test]
    fn quick_stop_is_shorter_than_braking_by_one_bounded_step() {
        let braked = record_speeds(|streamer, _| streamer.brake());
        let stopped = record_speeds(|streamer, _| {
            streamer.quick_stop();
            streamer.brake();
            streamer.quick_stop();
        });
        let steps = stopped.windows(2).map(|pair| pair[0] - pair[1]);
        let large_steps: Vec<f64> = steps.filter(|step| *step > MAX_RAMP_STEP_DEG_S).collect();
        assert_eq!(large_steps.len(), 1, "{stopped:?}");
        assert!(large_steps[0] < 15.0, "{stopped:?}");
        assert!(stopped.len() < braked.len(), "{stopped:?}");
    }

    #[test]
    fn stream_accelerates_from_rest_after_an_underrun() {
        let speeds = record_speeds(|_, now| *now += Duration::from_millis(300));
        assert!(speeds.windows(2).any(|pair| pair[0] > 48.0 && pair[1] < 4.0), "{speeds:?}");
        assert!(speeds.windows(2).all(|pair| pair[1] - pair[0] <= MAX_RAMP_STEP_DEG_S));
    }
}
