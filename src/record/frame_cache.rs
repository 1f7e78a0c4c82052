//! The most recent camera frames, shared by the recorder, the history and the dashboard.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use control::status::Status;
use detector::{Detection, image_io};
use geometry::{CameraPose, Frame, Joints, Robot};
use image::RgbImage;

use crate::drivers::FrameCallback;
use crate::overlay::{self, Overlay};
use crate::runtime::{LoopIteration, LoopObserver};

const MAX_FRAME_COUNT: usize = 6;
/// This many of the newest frames are never evicted. Of the others, those without detections are
/// evicted first, because the cup occludes the fruit for the last seconds of a pick.
const PROTECTED_FRAME_COUNT: usize = 3;
/// A dashboard client counts as a viewer for this long after its last request.
const VIEWER_TIMEOUT: Duration = Duration::from_secs(2);
const PREVIEW_JPEG_QUALITY: u8 = 70;

/// Encodes `image` as a JPEG with a `quality` from 1 to 100. The result is empty on failure.
pub(crate) fn encode_jpeg(image: &RgbImage, quality: u8) -> Vec<u8> {
    image_io::encode_jpeg(image, quality).unwrap_or_default()
}

/// A frame with its detections. Each preview JPEG is encoded once, on first use.
pub struct CachedFrame {
    /// The calibrated RGB-D frame.
    pub frame: Arc<Frame>,
    /// The detector's output for `frame`.
    pub detections: Vec<Detection>,
    /// The arm's joint angles at the exposure, once its feedback covers that time.
    joints: OnceLock<Joints>,
    color_jpeg: OnceLock<Vec<u8>>,
    depth_jpeg: OnceLock<Vec<u8>>,
}

impl CachedFrame {
    /// The previews are smaller than the frame by this factor on each axis.
    pub const DOWNSCALE_FACTOR: usize = 2;

    /// Returns the colour preview.
    pub fn get_color_jpeg(&self) -> &[u8] {
        self.color_jpeg.get_or_init(|| self.encode_preview(|x, y| self.frame.get_color(x, y)))
    }

    /// Returns the depth preview, in greyscale.
    pub fn get_depth_jpeg(&self) -> &[u8] {
        let get_pixel = |x, y| [overlay::convert_depth_to_gray(self.frame.get_depth_mm(x, y)); 3];
        self.depth_jpeg.get_or_init(|| self.encode_preview(get_pixel))
    }

    /// Downscales by nearest-neighbour sampling. `get_pixel` takes full-size coordinates.
    fn encode_preview(&self, get_pixel: impl Fn(usize, usize) -> [u8; 3]) -> Vec<u8> {
        let intrinsics = self.frame.intrinsics.downsampled(Self::DOWNSCALE_FACTOR);
        let image = RgbImage::from_fn(intrinsics.width as u32, intrinsics.height as u32, |x, y| {
            get_pixel(x as usize * Self::DOWNSCALE_FACTOR, y as usize * Self::DOWNSCALE_FACTOR)
                .into()
        });
        encode_jpeg(&image, PREVIEW_JPEG_QUALITY)
    }
}

#[derive(Default)]
struct CacheState {
    /// Oldest first.
    frames: VecDeque<Arc<CachedFrame>>,
    last_viewed_at: Option<Instant>,
    /// While this is set the controller needs the camera, so no preview frames are captured.
    is_motion_expected: bool,
}

impl CacheState {
    fn evict_excess_frame(&mut self) -> Option<Arc<CachedFrame>> {
        if self.frames.len() <= MAX_FRAME_COUNT {
            return None;
        }
        // The newest frame, which has just been pushed, is one of the protected ones.
        let mut candidates = self.frames.iter().take(self.frames.len() - PROTECTED_FRAME_COUNT);
        let index = candidates.position(|frame| frame.detections.is_empty()).unwrap_or(0);
        self.frames.remove(index)
    }
}

/// A bounded cache of recent frames. Clones share their contents.
#[derive(Clone)]
pub struct FrameCache {
    state: Arc<Mutex<CacheState>>,
    /// The detector's class names, indexed by [`Detection::class`].
    pub class_names: Arc<[String]>,
    pub(crate) robot: Arc<Robot>,
}

impl FrameCache {
    /// Creates an empty cache. `robot` gives the camera pose of each frame.
    pub fn new(class_names: &[String], robot: Robot) -> Self {
        Self { state: Arc::default(), class_names: class_names.into(), robot: Arc::new(robot) }
    }

    fn lock_state(&self) -> MutexGuard<'_, CacheState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds `frame`, and evicts an older one if the cache is full.
    pub fn push_frame(&self, frame: &Arc<Frame>, detections: &[Detection]) {
        let cached_frame = Arc::new(CachedFrame {
            frame: frame.clone(),
            detections: detections.to_vec(),
            joints: OnceLock::new(),
            color_jpeg: OnceLock::new(),
            depth_jpeg: OnceLock::new(),
        });
        let mut state = self.lock_state();
        state.frames.push_back(cached_frame);
        let evicted_frame = state.evict_excess_frame();
        // Deallocating a frame is too slow to do under the lock.
        drop(state);
        drop(evicted_frame);
    }

    /// Returns a callback that adds each frame to this cache.
    pub fn create_frame_callback(&self) -> FrameCallback {
        let cache = self.clone();
        Arc::new(Mutex::new(move |frame: &Arc<Frame>, detections: &[Detection]| {
            cache.push_frame(frame, detections);
        }))
    }

    /// Returns the cached frames, oldest first.
    pub fn get_frames(&self) -> Vec<Arc<CachedFrame>> {
        self.lock_state().frames.iter().cloned().collect()
    }

    /// Returns the frames that were exposed at or after `start`, or `None` if the cache is locked.
    pub(super) fn try_get_frames_since(&self, start: Duration) -> Option<Vec<Arc<CachedFrame>>> {
        let state = self.state.try_lock().ok()?;
        let frames = state.frames.iter().filter(|cached| cached.frame.exposed_at >= start);
        Some(frames.cloned().collect())
    }

    /// Records a dashboard request, so that the camera captures preview frames while the robot is idle.
    pub fn register_viewer(&self) {
        self.lock_state().last_viewed_at = Some(Instant::now());
    }

    /// Whether preview frames should be captured. This never blocks.
    pub fn has_viewers(&self) -> bool {
        let Ok(state) = self.state.try_lock() else { return false };
        !state.is_motion_expected
            && state.last_viewed_at.is_some_and(|viewed_at| viewed_at.elapsed() < VIEWER_TIMEOUT)
    }

    /// Returns the camera pose at the exposure of `cached`, if the arm's feedback covered that time.
    pub fn get_camera_pose(&self, cached: &CachedFrame) -> Option<CameraPose> {
        cached.joints.get().map(|joints| self.robot.build_collision_model(joints).camera)
    }

    /// Returns the detections of `cached`, with the current approach and the skipped fruit of `status`.
    pub fn build_overlay(&self, cached: &CachedFrame, status: &Status) -> Overlay {
        let overlay = Overlay::new(&cached.frame.intrinsics, &cached.detections, &self.class_names);
        let Some(camera) = self.get_camera_pose(cached) else { return overlay };
        let open_attempt = status.attempt.iter().filter(|attempt| attempt.outcome.is_none());
        let insertion_lines = open_attempt.map(|attempt| attempt.insertion_line_mm);
        overlay.with_plan(&camera, insertion_lines, &status.skipped)
    }
}

/// Interpolates the joint angles of the newest frame, as soon as the arm's feedback allows.
impl LoopObserver for FrameCache {
    fn on_iteration(&mut self, iteration: &LoopIteration) {
        let Ok(mut state) = self.state.try_lock() else { return };
        state.is_motion_expected = iteration.status.is_motion_expected();
        let joint_history = &iteration.robot_state().joint_history;
        if let Some(newest) = state.frames.back()
            && newest.joints.get().is_none()
            && let Some(joints) = joint_history.interpolate_at(newest.frame.exposed_at)
        {
            _ = newest.joints.set(joints);
        }
    }
}
