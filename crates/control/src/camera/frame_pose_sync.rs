//! Synchronizes frames with the arm's feedback: a frame is queued until the joints at its exposure
//! can be interpolated, and is then transformed to the base frame.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use geometry::DepthFrame;
use perception::{CameraObservation, PosedDepthImage, PosedFrame, RegisteredFrame};
use planning::MotionPlanner;
use safety::robot_state::JointStateBuffer;

/// With slow feedback, the interpolated pose is accurate only below this joint speed.
const MAX_ACCURATE_SPEED_DEG_S: f64 = 4.0;
/// When a frame arrives, the queue is first truncated to this many of the newest frames.
const MAX_QUEUED_FRAME_COUNT: usize = 10;

/// A frame in camera coordinates.
#[derive(Debug)]
pub enum CapturedFrame {
    Depth(DepthFrame),
    Color(Box<CameraObservation>),
}

impl CapturedFrame {
    fn exposed_at(&self) -> Duration {
        match self {
            Self::Depth(frame) => frame.exposed_at,
            Self::Color(observation) => observation.exposed_at(),
        }
    }
}

pub struct FramePoseSync {
    /// Earlier frames are discarded, since they may show another station.
    min_exposure_time: Duration,
    queue: VecDeque<CapturedFrame>,
    /// The number of color frames that have been registered with an accurate pose.
    color_frame_count: usize,
    /// The exposure time of the latest of those frames.
    latest_color_frame_at: Duration,
}

impl FramePoseSync {
    pub fn new(min_exposure_time: Duration) -> Self {
        Self {
            min_exposure_time,
            queue: VecDeque::new(),
            color_frame_count: 0,
            latest_color_frame_at: Duration::ZERO,
        }
    }

    pub fn min_exposure_time(&self) -> Duration {
        self.min_exposure_time
    }

    pub fn color_frame_count(&self) -> usize {
        self.color_frame_count
    }

    pub fn latest_color_frame_at(&self) -> Duration {
        self.latest_color_frame_at
    }

    pub fn is_queue_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn clear_queue(&mut self) {
        self.queue.clear();
    }

    pub fn push_frame(&mut self, frame: CapturedFrame) {
        let excess_count = self.queue.len().saturating_sub(MAX_QUEUED_FRAME_COUNT);
        self.queue.drain(..excess_count);
        if frame.exposed_at() >= self.min_exposure_time {
            self.queue.push_back(frame);
        }
    }

    /// Registers the oldest frame whose joints can be interpolated, and discards older frames.
    pub fn register_next_frame(
        &mut self,
        planner: &MotionPlanner,
        joint_history: &JointStateBuffer,
    ) -> Option<RegisteredFrame> {
        let (index, joints) = self.queue.iter().enumerate().find_map(|(index, frame)| {
            Some((index, joint_history.interpolate_at(frame.exposed_at())?))
        })?;
        let captured = self.queue.drain(..=index).next_back()?;
        let robot = planner.robot.build_collision_model(&joints);
        let is_slow = joint_history
            .estimate_speed_deg_s(captured.exposed_at())
            .is_some_and(|speed_deg_s| speed_deg_s < MAX_ACCURATE_SPEED_DEG_S);
        let is_arm_pose_accurate = is_slow || planner.speed_limits.is_pose_accurate_in_motion();
        let mut is_mount_intact = true;
        let frame = match captured {
            CapturedFrame::Depth(frame) => {
                let depth_image = PosedDepthImage::new(frame, robot.camera, &planner.sensor);
                PosedFrame::DepthOnly(Arc::new(depth_image))
            }
            CapturedFrame::Color(observation) => {
                is_mount_intact = observation.is_mount_intact;
                let observation = observation.transform_to_base(joints, &robot, &planner.sensor);
                if is_arm_pose_accurate {
                    self.color_frame_count += 1;
                    self.latest_color_frame_at = observation.depth_image.exposed_at;
                }
                PosedFrame::Processed(Arc::new(observation))
            }
        };
        Some(RegisteredFrame { frame, robot, is_arm_pose_accurate, is_mount_intact })
    }
}
