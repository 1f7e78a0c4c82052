//! A planned camera view, and the history of the views at one station.

use std::time::Duration;

use geometry::Joints;

use super::NextAction;
use crate::Trajectory;

/// A move during which frames are captured, followed by a dwell at its end. The default captures
/// frames at the current pose.
#[derive(Clone, Debug, Default)]
pub struct ViewPlan {
    /// The move to the viewpoint, if any.
    pub trajectory: Option<Trajectory>,
    /// The time for which frames are captured at the viewpoint.
    pub dwell_time: Duration,
    /// The move passes several scan poses, so no frame at its end is needed.
    pub is_sweep: bool,
    /// The number of scan poses that are complete after this view; 0 if it is not part of the scan.
    pub(super) scanned_pose_count: usize,
    /// The tracks that this view is meant to improve; empty if it is part of the scan.
    pub(super) target_ids: Vec<usize>,
}

/// The views that have been planned since the tracks were last reset.
#[derive(Clone, Debug, Default)]
pub struct ViewHistory {
    scanned_pose_count: usize,
    /// The planner has returned an action that is not part of the scan.
    is_scan_complete: bool,
    /// The target tracks of each view after the scan.
    extra_views: Vec<Vec<usize>>,
    /// The end pose of each view that had a move.
    visited_poses: Vec<Joints>,
}

impl ViewHistory {
    pub(super) fn record_action(&mut self, action: &NextAction) {
        let NextAction::Observe(view) = action else {
            self.is_scan_complete = true;
            return;
        };
        self.scanned_pose_count = self.scanned_pose_count.max(view.scanned_pose_count);
        self.is_scan_complete = view.scanned_pose_count == 0;
        if let Some(trajectory) = &view.trajectory {
            self.visited_poses.push(trajectory.path().end());
        }
        if !view.target_ids.is_empty() {
            self.extra_views.push(view.target_ids.clone());
        }
    }

    /// True up to and including the request that carries the scan's last frames.
    pub(super) fn is_scanning(&self) -> bool {
        !self.is_scan_complete
    }

    pub(super) fn scanned_pose_count(&self) -> usize {
        self.scanned_pose_count
    }

    pub(super) fn extra_view_count(&self) -> usize {
        self.extra_views.len()
    }

    pub(super) fn count_views_of(&self, track_id: usize) -> usize {
        self.extra_views.iter().filter(|target_ids| target_ids.contains(&track_id)).count()
    }

    pub(super) fn has_visited(&self, pose: &Joints) -> bool {
        self.visited_poses.contains(pose)
    }
}
