//! Detects a camera that has moved on its mount, from the cup's position in its frames.

use geometry::Mount;
use perception::{MountMonitor, PosedFrame, RegisteredFrame, verify_cup_pose};
use safety::fault::Fault;

/// Frames are tested only with the rim at most this far beyond the clear radius. Further into the
/// canopy, a plant can be as near to the camera as the rim.
const CLEAR_RADIUS_MARGIN_MM: f64 = 50.0;

pub struct MountCheck {
    max_radius_mm: f64,
    rotation_monitor: MountMonitor,
    has_moved: bool,
}

impl MountCheck {
    pub fn new(clear_radius_mm: f64) -> Self {
        Self {
            max_radius_mm: clear_radius_mm + CLEAR_RADIUS_MARGIN_MM,
            rotation_monitor: MountMonitor::default(),
            has_moved: false,
        }
    }

    pub fn reset(&mut self) {
        self.rotation_monitor = MountMonitor::default();
        self.has_moved = false;
    }

    pub fn add_frame(&mut self, registered: &RegisteredFrame) {
        let robot = &registered.robot;
        let is_outside_canopy = robot.tcp_position().xy().coords.norm() < self.max_radius_mm;
        if !is_outside_canopy {
            return;
        }
        self.has_moved |= !registered.is_mount_intact;
        // A fixed camera is compared with the cup's pose from the arm's feedback.
        if robot.mount == Mount::Fixed && registered.is_arm_pose_accurate {
            let depth_image = registered.frame.depth_image();
            if matches!(registered.frame, PosedFrame::Processed(_)) {
                self.has_moved |= !verify_cup_pose(depth_image, robot);
            }
            self.rotation_monitor.add_frame(depth_image, robot);
            self.has_moved |= self.rotation_monitor.has_rotated();
        }
    }

    /// The fault, if a frame since the last call has shown that the camera has moved.
    pub fn take_fault(&mut self) -> Option<Fault> {
        std::mem::take(&mut self.has_moved).then_some(Fault::CameraMountMoved)
    }
}
