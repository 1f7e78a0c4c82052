//! The world model: the single owner of the fruit tracks and the occupancy grid.
//!
//! The occupancy grid is updated with every frame, since collision monitoring cannot wait. Fitting
//! fruit is too slow for the control loop, so frames queue until the next plan request:
//!
//! 1. [`WorldModel::take_snapshot`] hands the queued frames to the planner's thread.
//! 2. [`WorldSnapshot::estimate_scene`] fuses them there, and builds the planning scene.
//! 3. [`WorldModel::apply_track_update`] stores the resulting estimates.

use std::sync::Arc;
use std::time::Duration;

use geometry::{CollisionModel, Mount, Point, Robot};
use settings::Settings;

use crate::bearing_track::BearingTrack;
use crate::observation::Observation;
use crate::track::Track;
use crate::{
    ExpectedMotion, Fruit, FruitTracker, OccupancyGrid, PlanningScene, PosedDepthImage, PosedFrame,
    ReportScope, SkipReason, SkippedFruit, TargetTracker, TrackPosition,
};

/// Bounds the memory that queued frames use while a slow arm moves for minutes between two plans.
const MAX_PENDING_FRAME_COUNT: usize = 240;
/// A branch returns to its equilibrium within this time after the rim has pressed it.
const BRANCH_SETTLE_TIME: Duration = Duration::from_millis(700);

/// A frame in the base frame, with the robot's state at the exposure.
pub struct RegisteredFrame {
    /// The frame.
    pub frame: PosedFrame,
    /// The robot at the exposure.
    pub robot: CollisionModel,
    /// The arm was slow enough, or its feedback fast enough, for `robot` to be accurate.
    pub is_arm_pose_accurate: bool,
    /// False if the cup's silhouette was tested, and is not at its calibrated position.
    pub is_mount_intact: bool,
}

impl RegisteredFrame {
    /// Whether the camera's pose is accurate enough to fit fruit. A fixed camera's always is.
    pub fn is_camera_pose_accurate(&self) -> bool {
        self.is_arm_pose_accurate || self.robot.mount == Mount::Fixed
    }
}

/// Everything that has been observed at the current station.
pub struct WorldModel {
    tracker: FruitTracker,
    /// The frames that `tracker` does not include yet, oldest first.
    pending_frames: Vec<PosedFrame>,
    occupancy_grid: Arc<OccupancyGrid>,
    /// An obstacle has appeared in free space since `occupancy_grid` was created.
    has_dynamic_obstacle: bool,
    /// The model is valid for the retreat, but not for another pick.
    is_stale: bool,
    /// The sway amplitude of a typical branch; `max_sway_mm` until it has been measured.
    sway_amplitude_mm: f64,
    /// The latest time at which the rim may have pressed a branch.
    branch_contact_at: Option<Duration>,
    clear_radius_mm: f64,
    max_sway_mm: f64,
}

impl WorldModel {
    /// Creates an empty model.
    pub fn new(settings: &Settings) -> Self {
        Self::with_tracker(settings, FruitTracker::new(settings))
    }

    /// Creates a model with the tracks of `tracker` and an empty occupancy grid.
    pub fn with_tracker(settings: &Settings, tracker: FruitTracker) -> Self {
        Self::from_parts(tracker, settings.poses.clear_radius_mm, settings.picking.max_sway_mm)
    }

    fn from_parts(tracker: FruitTracker, clear_radius_mm: f64, max_sway_mm: f64) -> Self {
        Self {
            tracker,
            pending_frames: Vec::new(),
            occupancy_grid: Arc::new(OccupancyGrid::new(clear_radius_mm)),
            has_dynamic_obstacle: false,
            is_stale: false,
            sway_amplitude_mm: max_sway_mm,
            branch_contact_at: None,
            clear_radius_mm,
            max_sway_mm,
        }
    }

    /// Discards every observation. Track IDs are not reused.
    pub fn reset(&mut self) {
        *self = Self::from_parts(self.tracker.reset(), self.clear_radius_mm, self.max_sway_mm);
    }

    /// Discards the tracks and the occupancy grid, but keeps the dynamic obstacles and the sway.
    /// Part of a dynamic obstacle may lie in space that was never observed as free, where it was
    /// mapped as static.
    pub fn reset_static_scene(&mut self) {
        self.occupancy_grid = Arc::new(self.occupancy_grid.with_only_dynamic_obstacles());
        self.has_dynamic_obstacle = false;
        self.tracker = self.tracker.reset();
        self.pending_frames.clear();
    }

    /// Records that the scene or the robot's base may have moved unobserved.
    pub fn mark_stale(&mut self) {
        self.is_stale = true;
    }

    /// Whether the model needs a [`Self::reset`] before the next pick.
    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    /// Whether the model needs a [`Self::reset_static_scene`] before the next pick.
    pub fn has_dynamic_obstacle(&self) -> bool {
        self.has_dynamic_obstacle
    }

    /// Whether no frame has been integrated into the occupancy grid since the last reset.
    pub fn is_empty(&self) -> bool {
        self.occupancy_grid.is_empty()
    }

    /// The sway amplitude of a typical branch.
    pub fn sway_amplitude_mm(&self) -> f64 {
        self.sway_amplitude_mm
    }

    /// Stores the amplitude that the planner has measured.
    pub fn set_sway_amplitude_mm(&mut self, amplitude_mm: f64) {
        self.sway_amplitude_mm = amplitude_mm;
    }

    /// Records that the rim may be pressing a branch at `now`.
    pub fn record_branch_contact(&mut self, now: Duration) {
        self.branch_contact_at = Some(now);
    }

    /// Updates the occupancy grid, and queues the frame for the tracker. Returns the points that the
    /// frame shows in space that was free.
    pub fn integrate_frame(&mut self, registered: &RegisteredFrame) -> Vec<Point> {
        let depth_image = registered.frame.depth_image();
        // A pressed branch is not at its equilibrium, so such a frame must not be fitted.
        let is_pressing_branch = self
            .branch_contact_at
            .is_some_and(|contact_at| depth_image.exposed_at < contact_at + BRANCH_SETTLE_TIME);
        if registered.is_camera_pose_accurate() && !is_pressing_branch {
            self.queue_frame(registered.frame.clone());
        }
        let has_ridges = match &registered.frame {
            PosedFrame::Processed(observation) => observation.ridges.is_some(),
            PosedFrame::DepthOnly(_) => false,
        };
        let is_searched_for_wires =
            has_ridges && registered.is_arm_pose_accurate && !is_pressing_branch;
        let expected_motion =
            ExpectedMotion { ambient_sway_mm: self.sway_amplitude_mm, is_pressing_branch };
        let obstacle_points = Arc::make_mut(&mut self.occupancy_grid).integrate(
            depth_image,
            &registered.robot,
            is_searched_for_wires,
            expected_motion,
        );
        self.has_dynamic_obstacle |= !obstacle_points.is_empty();
        obstacle_points
    }

    fn queue_frame(&mut self, frame: PosedFrame) {
        self.pending_frames.push(frame);
        if self.pending_frames.len() > MAX_PENDING_FRAME_COUNT {
            // Depth frames are dropped first: the grid already counts the space in a color frame as
            // searched for wires.
            let depth_frame_index = self
                .pending_frames
                .iter()
                .position(|frame| matches!(frame, PosedFrame::DepthOnly(_)));
            self.pending_frames.remove(depth_frame_index.unwrap_or(MAX_PENDING_FRAME_COUNT / 2));
        }
    }

    /// The frames that have been queued since the last snapshot, oldest first.
    pub fn pending_frames(&self) -> &[PosedFrame] {
        &self.pending_frames
    }

    /// Creates the planner's input, and moves the queued frames into it.
    pub fn take_snapshot(&mut self) -> WorldSnapshot {
        WorldSnapshot {
            tracker: self.tracker.clone(),
            pending_frames: std::mem::take(&mut self.pending_frames),
            occupancy_grid: self.occupancy_grid.clone(),
        }
    }

    /// Stores the estimates from the latest snapshot. The caller must discard the `update` instead if
    /// the model has been reset, or a fruit marked as picked, since that snapshot.
    pub fn apply_track_update(&mut self, update: TrackUpdate) {
        self.tracker.observations = update.observations;
        self.tracker.tracks = update.tracks;
        self.tracker.retired_tracks = update.retired_tracks;
        self.tracker.bearing_tracks = update.bearing_tracks;
        self.tracker.retained_obstacles = update.retained_obstacles;
        self.tracker.last_id = update.last_id;
    }

    /// Records that the fruit of `track_id` is absent from frames exposed at `cut_at` or later.
    pub fn mark_picked(&mut self, track_id: usize, cut_at: Duration) {
        self.tracker.mark_picked(track_id, cut_at);
    }

    /// The position of each track whose fruit has not been picked.
    pub fn list_track_positions(&self) -> impl Iterator<Item = TrackPosition> {
        self.tracker.list_track_positions()
    }

    /// Reports the fruit that the planner `rejected`, and the tracks that never reached the planner.
    pub fn list_skipped(
        &self,
        rejected: &[(Fruit, SkipReason)],
        scope: ReportScope,
    ) -> Vec<SkippedFruit> {
        self.tracker.list_skipped(rejected, scope)
    }

    /// The highest track ID that has been assigned.
    pub fn last_track_id(&self) -> usize {
        self.tracker.last_id
    }

    /// Continues the track IDs of a recorded controller.
    pub fn set_last_track_id(&mut self, track_id: usize) {
        self.tracker.last_id = track_id;
    }
}

/// A copy of the world model for one plan request. It shares the tracks and the grid by reference
/// counting, so later frames do not change it.
#[derive(Debug)]
pub struct WorldSnapshot {
    tracker: FruitTracker,
    pending_frames: Vec<PosedFrame>,
    occupancy_grid: Arc<OccupancyGrid>,
}

impl WorldSnapshot {
    /// The numbers of the wrist joints that the queued frames show to be reversed, if any.
    pub fn detect_reversed_wrist(&self, robot: &Robot) -> Option<&'static [usize]> {
        self.tracker.detect_reversed_wrist(&self.pending_frames, robot)
    }

    /// Fuses the queued frames, fits the fruit and builds the planning scene. This takes up to seconds.
    pub fn estimate_scene(self) -> SceneEstimate {
        let Self { mut tracker, pending_frames, occupancy_grid } = self;
        tracker.integrate(&pending_frames);
        SceneEstimate { scene: PlanningScene::new(&tracker, occupancy_grid), tracker }
    }
}

/// A planning scene, with read-only access to the tracks and keyframes behind it.
pub struct SceneEstimate {
    /// The fruit and the obstacles.
    pub scene: PlanningScene,
    tracker: FruitTracker,
}

impl SceneEstimate {
    /// The depth image of each keyframe, oldest first.
    pub fn iter_depth_images(&self) -> impl Iterator<Item = &PosedDepthImage> {
        self.tracker.iter_depth_images()
    }

    /// Creates the tracker that follows `fruit` during an approach.
    pub fn create_target_tracker(&self, fruit: &Fruit) -> Option<TargetTracker> {
        self.tracker.create_target_tracker(fruit.id, fruit.sway_amplitude_mm)
    }

    /// Extracts the results for [`WorldModel::apply_track_update`].
    pub fn into_track_update(self) -> TrackUpdate {
        let FruitTracker {
            config: _,
            observations,
            tracks,
            retired_tracks,
            bearing_tracks,
            retained_obstacles,
            last_id,
        } = self.tracker;
        TrackUpdate {
            observations,
            tracks,
            retired_tracks,
            bearing_tracks,
            retained_obstacles,
            last_id,
        }
    }
}

/// The keyframes and track estimates after a snapshot's frames have been fused. Only the
/// [`WorldModel`] can read them.
#[derive(Debug)]
pub struct TrackUpdate {
    observations: Vec<Arc<Observation>>,
    tracks: Vec<Arc<Track>>,
    retired_tracks: Vec<(Arc<Track>, SkipReason)>,
    bearing_tracks: Vec<BearingTrack>,
    retained_obstacles: Vec<Point>,
    last_id: usize,
}
