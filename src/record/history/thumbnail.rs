//! Crops the image of an attempt's fruit from the cached frames.

use detector::Rect;
use geometry::Point;
use image::{RgbImage, imageops};

use crate::overlay;
use crate::record::frame_cache::{FrameCache, encode_jpeg};

const THUMBNAIL_SIZE_PX: u32 = 128;
const JPEG_QUALITY: u8 = 80;
/// The side of the square crop, relative to the longer side of the bounding box.
const CROP_SCALE: f32 = 1.3;

pub struct Thumbnail {
    /// The detector's class for the fruit.
    pub class_name: String,
    pub jpeg: Vec<u8>,
}

/// Uses the newest frame in which a detection contains the projection of `position_mm`.
pub fn create_thumbnail(frame_cache: &FrameCache, position_mm: [i32; 3]) -> Option<Thumbnail> {
    let position = Point::from(position_mm.map(f64::from));
    frame_cache.get_frames().into_iter().rev().find_map(|cached| {
        let camera = frame_cache.get_camera_pose(&cached)?;
        let [x, y] = cached.frame.intrinsics.project(camera.to_optical(&position))?;
        let detection = cached
            .detections
            .iter()
            .find(|detection| detection.rect.contains(x as f32, y as f32))?;
        let crop = crop_square(&overlay::to_rgb_image(&cached.frame), &detection.rect);
        let resized =
            imageops::resize(&crop, THUMBNAIL_SIZE_PX, THUMBNAIL_SIZE_PX, imageops::Triangle);
        Some(Thumbnail {
            class_name: frame_cache.class_names[detection.class].clone(),
            jpeg: encode_jpeg(&resized, JPEG_QUALITY),
        })
    })
}

/// Crops a square around `bbox`, shifted where necessary to lie within `image`.
fn crop_square(image: &RgbImage, bbox: &Rect) -> RgbImage {
    let max_side_px = image.height().min(image.width());
    let side_px = ((CROP_SCALE * bbox.width().max(bbox.height())) as u32).clamp(1, max_side_px);
    let compute_start = |center_px: f32, image_size_px: u32| {
        (center_px as u32).saturating_sub(side_px / 2).min(image_size_px - side_px)
    };
    let (center_x, center_y) = bbox.centre();
    let left = compute_start(center_x, image.width());
    let top = compute_start(center_y, image.height());
    imageops::crop_imm(image, left, top, side_px, side_px).to_image()
}
