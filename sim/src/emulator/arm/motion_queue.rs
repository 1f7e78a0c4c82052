//! A FIFO of constant-velocity joint moves, which run consecutively with no acceleration ramp.

use std::collections::VecDeque;

use geometry::Joints;

use crate::reference::TIME_STEP_S;

/// The lower bound of a computed speed, which keeps the duration of a zero-length move defined.
pub const MIN_SPEED_DEG_S: f64 = 0.01;

#[derive(Clone, Copy, Debug)]
pub enum QueueEntry {
    Move {
        target: Joints,
        speed_deg_s: f64,
    },
    Dwell {
        remaining_s: f64,
    },
    /// Blocks the queue until this entry is removed.
    Pause,
    /// Discards all later entries.
    Abort,
}

#[derive(Default)]
pub struct MotionQueue {
    pub entries: VecDeque<QueueEntry>,
}

impl MotionQueue {
    /// Appends a move from `start` to `target` that takes `duration_s`.
    pub fn push_timed_move(&mut self, start: &Joints, target: Joints, duration_s: f64) {
        let speed_deg_s = (start.compute_distance_deg(&target) / duration_s).max(MIN_SPEED_DEG_S);
        self.entries.push_back(QueueEntry::Move { target, speed_deg_s });
    }

    pub fn iter_targets(&self) -> impl Iterator<Item = Joints> {
        self.entries.iter().filter_map(|entry| match entry {
            QueueEntry::Move { target, .. } => Some(*target),
            _ => None,
        })
    }

    /// Counts the queued host commands. The entries of each command end with one dwell.
    pub fn count_commands(&self) -> usize {
        self.entries.iter().filter(|entry| matches!(entry, QueueEntry::Dwell { .. })).count()
    }

    /// Advances `setpoint` by one time step. Returns the joint velocities at the end of the step.
    pub fn advance_setpoint(&mut self, setpoint: &mut Joints) -> [f64; 6] {
        let mut available_s = TIME_STEP_S;
        while let Some(entry) = self.entries.front_mut() {
            match entry {
                QueueEntry::Pause => break,
                QueueEntry::Abort => self.entries.clear(),
                QueueEntry::Dwell { remaining_s } => {
                    if *remaining_s >= available_s {
                        *remaining_s -= available_s;
                        break;
                    }
                    available_s -= *remaining_s;
                }
                QueueEntry::Move { target, speed_deg_s } => {
                    let remaining_s = setpoint.compute_distance_deg(target) / *speed_deg_s;
                    if remaining_s > available_s {
                        let deltas_deg = setpoint.compute_delta_to(target);
                        *setpoint = setpoint.lerp(target, available_s / remaining_s);
                        return deltas_deg.map(|delta_deg| delta_deg / remaining_s);
                    }
                    *setpoint = *target;
                    available_s -= remaining_s;
                }
            }
            self.entries.pop_front();
        }
        [0.0; 6]
    }
}
