//! Synthetic depth images for unit tests, from the default robot at its survey pose.

use std::time::Duration;

use geometry::{CollisionModel, DepthFrame, Intrinsics, Spheroid};
use settings::Settings;

use crate::PosedDepthImage;

pub const INTRINSICS: Intrinsics = Intrinsics {
    width: 320,
    height: 180,
    focal_px: [175.0; 2],
    centre_px: [160.0, 90.0],
    baseline_mm: 63.0,
};
const BACKGROUND_DEPTH_MM: f64 = 900.0;

pub fn create_survey_robot() -> CollisionModel {
    let settings = Settings::default();
    settings.build_calibrated_robot().build_collision_model(&settings.poses.survey)
}

/// An image with the depth `get_depth_mm(x, y)` at each pixel.
pub fn create_depth_image(get_depth_mm: impl Fn(usize, usize) -> f32) -> PosedDepthImage {
    let Intrinsics { width, height, .. } = INTRINSICS;
    let depth_mm =
        (0..width * height).map(|index| get_depth_mm(index % width, index / width)).collect();
    let frame = DepthFrame { exposed_at: Duration::ZERO, intrinsics: INTRINSICS, depth_mm };
    PosedDepthImage::new(frame, create_survey_robot().camera, &Settings::default().sensor)
}

/// Renders `body` in front of a distant wall, by sphere tracing.
pub fn render_spheroid(body: &Spheroid) -> PosedDepthImage {
    let camera = create_survey_robot().camera;
    create_depth_image(|x, y| {
        let pixel = [x as f64 + 0.5, y as f64 + 0.5];
        let mut depth_mm = 150.0;
        for _ in 0..40 {
            let point = camera.to_base(INTRINSICS.back_project(pixel, depth_mm));
            depth_mm += 0.7 * body.signed_distance(&point);
            if depth_mm >= BACKGROUND_DEPTH_MM {
                return BACKGROUND_DEPTH_MM as f32;
            }
        }
        depth_mm as f32
    })
}
