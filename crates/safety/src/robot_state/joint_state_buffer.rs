//! The recent history of the joint angles, with outlier rejection and standstill detection.

use std::collections::VecDeque;
use std::time::Duration;

use geometry::{Joints, Point};

use super::arm_state::{ArmState, JointState};
use super::snapshot_v1::JointHistorySnapshot;

/// The arm is stationary if two feedback cycles differ by less than both tolerances.
const STATIONARY_TOLERANCE_DEG: f64 = 0.025;
const STATIONARY_TOLERANCE_MM: f64 = 0.5;
/// Feedback has no checksum. A sample is an outlier if its step from the previous sample exceeds
/// `OUTLIER_MARGIN_DEG` plus the travel at `OUTLIER_SPEED_DEG_S`. A second outlier in a row is accepted.
const OUTLIER_SPEED_DEG_S: f64 = 75.0;
const OUTLIER_MARGIN_DEG: f64 = 1.0;
/// Exceeds the maximum age of a frame plus the longest feedback period.
const HISTORY_DURATION: Duration = Duration::from_secs(3);
/// The interval of the finite difference that estimates the joint speed.
const SPEED_WINDOW: Duration = Duration::from_millis(100);

/// The timestamp and the angle in degrees of one joint.
type AngleSample = (Duration, f64);

/// The joint samples of the last three seconds.
#[derive(Clone, Debug, Default)]
pub struct JointStateBuffer {
    /// Indexed by joint, oldest first.
    samples: [VecDeque<AngleSample>; 6],
    /// The joints whose latest sample was rejected.
    is_outlier: [bool; 6],
    /// The joints and the flange position at the end of the last complete feedback cycle.
    previous_cycle: Option<(Joints, Point)>,
    is_stationary: bool,
    /// When a feedback cycle last differed from the previous cycle.
    last_motion_at: Option<Duration>,
}

impl JointStateBuffer {
    /// Adds `state`, measured at `timestamp`, and returns it with each outlier replaced by the
    /// previous sample.
    pub(super) fn add_sample(&mut self, timestamp: Duration, state: JointState) -> ArmState {
        let mut joints = state.joints;
        let mut updated_joints = state.updated_joints;
        for (index, samples) in self.samples.iter_mut().enumerate() {
            let is_expired = |(time, _): &mut AngleSample| timestamp - *time > HISTORY_DURATION;
            while samples.pop_front_if(is_expired).is_some() {}
            let sample = (timestamp, joints.0[index]);
            let previous = samples.back().copied();
            if updated_joints[index] {
                let is_jump =
                    previous.is_some_and(|previous| is_implausible_step(previous, sample));
                self.is_outlier[index] = is_jump && !self.is_outlier[index];
            }
            if let Some((_, previous_deg)) = previous
                && self.is_outlier[index]
            {
                joints.0[index] = previous_deg;
                updated_joints[index] = false;
            } else if updated_joints[index] {
                samples.push_back(sample);
            }
        }
        self.detect_standstill(timestamp, &JointState { joints, ..state });
        ArmState {
            joints,
            updated_joints,
            flange_position: state.flange_position,
            origin_mm: state.origin_mm,
            is_stationary: self.is_stationary,
        }
    }

    /// Any message can end a standstill, but only a complete cycle can begin one.
    fn detect_standstill(&mut self, timestamp: Duration, state: &JointState) {
        let is_unchanged = self.previous_cycle.is_some_and(|(joints, flange_position)| {
            joints.compute_distance_deg(&state.joints) < STATIONARY_TOLERANCE_DEG
                && (flange_position - state.flange_position).norm() < STATIONARY_TOLERANCE_MM
        });
        self.is_stationary = is_unchanged && (state.is_cycle_complete || self.is_stationary);
        if state.is_cycle_complete {
            if self.previous_cycle.is_some() && !is_unchanged {
                self.last_motion_at = Some(timestamp);
            }
            self.previous_cycle = Some((state.joints, state.flange_position));
        }
    }

    /// The arm does not count as stationary until two further feedback cycles agree.
    pub(super) fn reset_feedback_cycle(&mut self) {
        self.previous_cycle = None;
    }

    /// Whether the feedback showed motion in the `window` before `now`.
    pub fn has_moved_within(&self, now: Duration, window: Duration) -> bool {
        self.last_motion_at.is_some_and(|moved_at| now - moved_at < window)
    }

    /// The speed of the fastest joint at `timestamp`, by a backward difference.
    pub fn estimate_speed_deg_s(&self, timestamp: Duration) -> Option<f64> {
        let start = self.interpolate_at(timestamp.checked_sub(SPEED_WINDOW)?)?;
        let end = self.interpolate_at(timestamp)?;
        Some(start.compute_distance_deg(&end) / SPEED_WINDOW.as_secs_f64())
    }

    /// Interpolates the joints linearly. `None` unless each joint has samples on both sides of
    /// `timestamp`: the buffer never extrapolates.
    pub fn interpolate_at(&self, timestamp: Duration) -> Option<Joints> {
        let mut joints = Joints::default();
        for (angle_deg, samples) in joints.0.iter_mut().zip(&self.samples) {
            let next_index = samples.partition_point(|(time, _)| *time <= timestamp);
            let (start_time, start_deg) = *samples.get(next_index.checked_sub(1)?)?;
            let (end_time, end_deg) = *samples.get(next_index)?;
            let fraction = (timestamp - start_time).div_duration_f64(end_time - start_time);
            *angle_deg = start_deg + (end_deg - start_deg) * fraction;
        }
        Some(joints)
    }

    pub(super) fn take_snapshot(&self) -> JointHistorySnapshot {
        JointHistorySnapshot {
            samples: self.samples.clone().map(Vec::from),
            is_outlier: self.is_outlier,
            previous_cycle: self.previous_cycle,
            is_stationary: self.is_stationary,
            last_motion_at: self.last_motion_at,
        }
    }

    pub(super) fn from_snapshot(snapshot: JointHistorySnapshot) -> Self {
        Self {
            samples: snapshot.samples.map(VecDeque::from),
            is_outlier: snapshot.is_outlier,
            previous_cycle: snapshot.previous_cycle,
            is_stationary: snapshot.is_stationary,
            last_motion_at: snapshot.last_motion_at,
        }
    }
}

fn is_implausible_step(
    (start_time, start_deg): AngleSample,
    (end_time, end_deg): AngleSample,
) -> bool {
    let elapsed_s = (end_time - start_time).as_secs_f64();
    (end_deg - start_deg).abs() > OUTLIER_MARGIN_DEG + OUTLIER_SPEED_DEG_S * elapsed_s
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE_PERIOD: Duration = Duration::from_millis(40);

    /// Adds `angles_deg` as samples of J1, and returns the accepted value after each.
    fn add_j1_samples(buffer: &mut JointStateBuffer, angles_deg: &[f64]) -> Vec<f64> {
        let accepted = angles_deg.iter().zip(0..).map(|(angle_deg, index)| {
            let state = JointState {
                joints: Joints([*angle_deg, 0.0, 0.0, 0.0, 0.0, 0.0]),
                updated_joints: [true; 6],
                is_cycle_complete: true,
                ..JointState::default()
            };
            buffer.add_sample(SAMPLE_PERIOD * index, state).joints.0[0]
        });
        accepted.collect()
    }

    #[test]
    fn single_outlier_is_rejected_and_second_in_a_row_is_accepted() {
        let mut buffer = JointStateBuffer::default();
        let accepted = add_j1_samples(&mut buffer, &[0.0, 2.0, 90.0, 6.0, 40.0, 42.0]);
        assert_eq!(accepted, [0.0, 2.0, 2.0, 6.0, 6.0, 42.0]);
    }

    #[test]
    fn joints_are_interpolated_and_never_extrapolated() {
        let mut buffer = JointStateBuffer::default();
        add_j1_samples(&mut buffer, &[0.0, 2.0, 4.0]);
        let get_j1_deg =
            |time_ms| Some(buffer.interpolate_at(Duration::from_millis(time_ms))?.0[0]);
        assert_eq!(get_j1_deg(50), Some(2.5));
        assert_eq!(get_j1_deg(81), None);
    }
}
