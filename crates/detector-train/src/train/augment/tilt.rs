//! Rotation by an arbitrary angle, so that keypoints are seen in every direction.

use image::RgbImage;

use super::LabeledImage;
use super::mosaic::{BACKGROUND_COLOR, crop_label};
use detector::image_io::RgbView;
use detector::{Label, Rect};

/// Rotates `labeled` about its centre by `angle_rad`, keeping its size. Each box becomes that of
/// its rotated inscribed ellipse, which fits a round fruit better than its rotated corners do.
pub fn rotate_by_angle(labeled: &LabeledImage, angle_rad: f32) -> LabeledImage {
    let source = &labeled.image;
    let bounds = RgbView::from(source).bounds();
    let (center_x, center_y) = bounds.centre();
    let (sin, cos) = angle_rad.sin_cos();
    let rotate = |[x, y]: [f32; 2], sin: f32| {
        let dx = x - center_x;
        let dy = y - center_y;
        [center_x + cos * dx - sin * dy, center_y + sin * dx + cos * dy]
    };
    let image = RgbImage::from_fn(source.width(), source.height(), |x, y| {
        let [x, y] = rotate([x as f32 + 0.5, y as f32 + 0.5], -sin);
        sample_bilinear(source, x - 0.5, y - 0.5).map_or(BACKGROUND_COLOR, Into::into)
    });
    let labels = labeled.labels.iter().filter_map(|label| {
        let [x, y] = rotate(label.rect.centre().into(), sin);
        let width = (label.rect.width() * cos).hypot(label.rect.height() * sin);
        let height = (label.rect.width() * sin).hypot(label.rect.height() * cos);
        let rect = Rect::new(-0.5, -0.5, 0.5, 0.5).scaled(width, height).shifted(x, y);
        let keypoints = label.keypoints.map(|keypoints| keypoints.map(|point| rotate(point, sin)));
        crop_label(Label { class: label.class, rect, keypoints }, bounds)
    });
    LabeledImage { image, labels: labels.collect() }
}

/// `None` outside `image`. It is several times as fast as the generic function of the `image` crate.
fn sample_bilinear(image: &RgbImage, x: f32, y: f32) -> Option<[u8; 3]> {
    if x < 0.0 || y < 0.0 || x >= image.width() as f32 - 1.0 || y >= image.height() as f32 - 1.0 {
        return None;
    }
    let column = x as usize;
    let row = y as usize;
    let row_len = 3 * image.width() as usize;
    let upper = &image.as_raw()[row * row_len + 3 * column..][..6];
    let lower = &image.as_raw()[(row + 1) * row_len + 3 * column..][..6];
    let lerp = |from: f32, to: f32, fraction: f32| from + (to - from) * fraction;
    Some(std::array::from_fn(|channel| {
        let [upper, lower] = [upper, lower]
            .map(|pair| lerp(pair[channel].into(), pair[channel + 3].into(), x - column as f32));
        (lerp(upper, lower, y - row as f32) + 0.5) as u8
    }))
}
