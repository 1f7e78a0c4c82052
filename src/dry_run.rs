//! Plans picks from frames alone, with the controller's perception and planner and without a robot.

use std::sync::Arc;
use std::time::Duration;

use control::status::{Attempt, SkippedFruit};
use detector::{Detection, draw};
use geometry::{CameraPose, Frame, Joints};
use image::RgbImage;
use perception::{CameraObservation, FruitTracker, PosedFrame, ReportScope, WorldModel};
use planning::MotionPlanner;
use planning::task_planner::{NextAction, PlanRequest, PlannedAttempt, ViewHistory};
use serde::Serialize;
use settings::Settings;

use crate::overlay::{self, Overlay};

/// A pick that the controller would attempt.
#[derive(Debug, Serialize)]
pub struct PlannedPick {
    /// The fruit's track id.
    pub id: usize,
    /// The bounding box of the last detection: left, top, right and bottom.
    #[serde(rename = "box")]
    pub bbox: [f32; 4],
    /// Always true, since only ripe fruit is picked.
    pub ripe: bool,
    /// The fruit's centre, in the base frame.
    #[serde(rename = "at_mm")]
    pub position_mm: [i32; 3],
    /// The width of the fruit's body.
    pub width_mm: u32,
    /// The tool's position at the start of the insertion, and at its end if no branch is contacted.
    #[serde(rename = "line_mm")]
    pub insertion_line_mm: [[i32; 3]; 2],
    /// The insertion direction: yaw to the left of the x axis, and pitch above the horizontal.
    pub yaw_pitch_deg: [i32; 2],
    /// The joint angles at the end of the insertion.
    pub joints: Joints,
    /// The duration of the approach from the survey pose.
    pub approach_s: f64,
}

impl PlannedPick {
    fn new(attempt: &PlannedAttempt) -> Self {
        let status = Attempt::from_plan(attempt, 0);
        let trajectory = &attempt.plan.approach;
        let direction = attempt.plan.zones.insertion.direction;
        let yaw_rad = direction.y.atan2(direction.x);
        let pitch_rad = direction.z.asin();
        let final_joints = trajectory.path().end();
        Self {
            id: status.fruit_number,
            bbox: perception::round_bbox(attempt.bbox),
            ripe: true,
            position_mm: status.position_mm,
            width_mm: status.width_mm,
            insertion_line_mm: status.insertion_line_mm,
            yaw_pitch_deg: [yaw_rad, pitch_rad].map(|angle| angle.to_degrees().round() as i32),
            joints: Joints(final_joints.0.map(|angle_deg| round_to_decimals(angle_deg, 1))),
            approach_s: round_to_decimals(trajectory.duration_s(), 2),
        }
    }
}

fn round_to_decimals(value: f64, decimal_count: u32) -> f64 {
    let scale = f64::from(10_u32.pow(decimal_count));
    (value * scale).round() / scale
}

/// The result of a dry run. Every detected fruit is in exactly one of the two lists.
#[derive(Debug, Default, Serialize)]
pub struct Plan {
    /// The picks, in execution order.
    pub picks: Vec<PlannedPick>,
    /// The fruit that would not be picked, with the reasons.
    #[serde(rename = "left")]
    pub skipped: Vec<SkippedFruit>,
}

impl Plan {
    /// Draws `detections` and this plan on a copy of `frame`, which was captured from `camera`.
    pub fn annotate_frame(
        &self,
        frame: &Frame,
        detections: &[Detection],
        class_names: &[String],
        camera: &CameraPose,
    ) -> RgbImage {
        let mut image = overlay::to_rgb_image(frame);
        draw::draw_detections(&mut image, detections, class_names);
        Overlay::new(&frame.intrinsics, detections, class_names)
            .with_plan(camera, self.picks.iter().map(|pick| pick.insertion_line_mm), &self.skipped)
            .with_unlocated(&self.skipped)
            .draw_plan(&mut image);
        image
    }
}

/// Tracks fruit through a sequence of frames, and then plans all picks.
pub struct DryRun {
    settings: Settings,
    planner: Arc<MotionPlanner>,
    tracker: FruitTracker,
    frame_count: usize,
}

impl DryRun {
    /// The camera cannot move to further viewpoints, so unobserved space is treated as free.
    pub fn new(settings: &Settings) -> Self {
        let mut settings = settings.clone();
        settings.poses.scan.clear();
        settings.poses.max_extra_viewpoints = 0;
        settings.picking.require_observed_space = false;
        Self {
            planner: Arc::new(MotionPlanner::new(&settings)),
            tracker: FruitTracker::new(&settings),
            frame_count: 0,
            settings,
        }
    }

    /// Integrates the observation of a frame that was exposed with the arm at `joints`.
    pub fn add_frame(&mut self, camera_observation: CameraObservation, joints: Joints) {
        let collision_model = self.planner.robot.build_collision_model(&joints);
        let observation =
            camera_observation.transform_to_base(joints, &collision_model, &self.planner.sensor);
        self.tracker.update_tracks(&PosedFrame::Processed(Arc::new(observation)));
        self.frame_count += 1;
    }

    /// Plans picks in sequence, assuming that each succeeds, until no fruit can be picked.
    pub fn plan_picks(self) -> Plan {
        let Self { settings, planner, mut tracker, frame_count } = self;
        tracker.limit_required_detections(frame_count);
        let mut world = WorldModel::with_tracker(&settings, tracker);
        let mut picks = Vec::new();
        loop {
            let request = PlanRequest {
                planner: planner.clone(),
                picking: settings.picking,
                world: world.take_snapshot(),
                view_history: ViewHistory::default(),
                failed_attempts: Vec::new(),
                start_joints: planner.poses.survey,
            };
            let response = request.plan_next_action();
            world.apply_track_update(response.track_update);
            let NextAction::Pick(attempt) = &response.action else {
                let skipped = world.list_skipped(&response.skipped, ReportScope::AllDetections);
                return Plan { picks, skipped };
            };
            picks.push(PlannedPick::new(attempt));
            world.mark_picked(attempt.track_id, Duration::ZERO);
        }
    }
}
