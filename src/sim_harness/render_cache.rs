//! Shares rendered images between runs of one scenario, which are identical until their first fault.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};

use geometry::{DepthFrame, Frame};
use sim::SceneSnapshot;

/// About 400 MB of frames, and 120 MB of depth frames.
const MAX_FRAME_COUNT: usize = 64;
const MAX_DEPTH_FRAME_COUNT: usize = 512;

/// Rendered images by [`Exposure::get_cache_key`].
pub(super) struct ImageCache<T> {
    render: fn(&SceneSnapshot) -> T,
    max_image_count: usize,
    images: Mutex<HashMap<Vec<u64>, T>>,
}

impl<T: Clone> ImageCache<T> {
    fn new(render: fn(&SceneSnapshot) -> T, max_image_count: usize) -> Self {
        Self { render, max_image_count, images: Mutex::default() }
    }

    /// Returns the same image as rendering would. A new image is stored if `is_reusable`.
    pub fn get_or_render(&self, exposure: &SceneSnapshot, is_reusable: bool) -> T {
        let Some(key) = exposure.get_cache_key() else { return (self.render)(exposure) };
        if let Some(image) = self.lock_images().get(&key) {
            return image.clone();
        }
        let image = (self.render)(exposure);
        let mut images = self.lock_images();
        if is_reusable && images.len() < self.max_image_count {
            images.insert(key, image.clone());
        }
        image
    }

    fn lock_images(&self) -> MutexGuard<'_, HashMap<Vec<u64>, T>> {
        self.images.lock().expect("nothing panics under this lock")
    }
}

pub(super) struct RenderCache {
    pub frames: ImageCache<Frame>,
    pub depth_frames: ImageCache<DepthFrame>,
}

impl RenderCache {
    pub fn new() -> Self {
        Self::with_capacity(MAX_FRAME_COUNT, MAX_DEPTH_FRAME_COUNT)
    }

    /// A cache that stores nothing.
    pub fn disabled() -> Self {
        Self::with_capacity(0, 0)
    }

    fn with_capacity(frame_count: usize, depth_frame_count: usize) -> Self {
        Self {
            frames: ImageCache::new(SceneSnapshot::render_frame, frame_count),
            depth_frames: ImageCache::new(SceneSnapshot::render_depth_frame, depth_frame_count),
        }
    }
}
