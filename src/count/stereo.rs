//! Recognises side-by-side stereo frames, in which every fruit would be counted twice.

use image::{RgbImage, imageops};
use nalgebra::DMatrix;

/// Two 4:3 images side by side have an aspect ratio of 2.67, and the widest common video has 2.39.
const MIN_ASPECT_RATIO: f32 = 2.5;
/// Each half is reduced to this size, at which the disparity varies by only a few pixels.
const THUMBNAIL_WIDTH_PX: usize = 32;
const THUMBNAIL_HEIGHT_PX: usize = 18;
const MAX_DISPARITY_PX: usize = 6;
/// The normalised cross-correlation above which the halves show one scene.
const MIN_CORRELATION: f32 = 0.5;

/// Whether the right half of `image` is its left half, shifted by a stereo disparity.
pub fn is_side_by_side(image: &RgbImage) -> bool {
    if (image.width() as f32) < MIN_ASPECT_RATIO * image.height() as f32 {
        return false;
    }
    let thumbnail =
        imageops::thumbnail(image, 2 * THUMBNAIL_WIDTH_PX as u32, THUMBNAIL_HEIGHT_PX as u32);
    // Subtracting each row's mean removes the sky and the ground, which the halves of a panorama share.
    let extract_window = |left_px: usize| {
        let mut window =
            DMatrix::from_fn(THUMBNAIL_HEIGHT_PX, THUMBNAIL_WIDTH_PX - MAX_DISPARITY_PX, |y, x| {
                thumbnail[((left_px + x) as u32, y as u32)]
                    .0
                    .into_iter()
                    .map(f32::from)
                    .sum::<f32>()
            });
        for mut row in window.row_iter_mut() {
            row.add_scalar_mut(-row.mean());
        }
        window
    };
    let right = extract_window(THUMBNAIL_WIDTH_PX);
    (0..=MAX_DISPARITY_PX)
        .map(extract_window)
        .any(|left| left.dot(&right) > MIN_CORRELATION * left.norm() * right.norm())
}
