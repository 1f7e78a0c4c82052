//! The annotations of a camera frame: detections, planned insertion lines and skip reasons.

use control::status::SkippedFruit;
use detector::{Detection, draw};
use geometry::{CameraPose, Frame, Intrinsics, Point};
use image::RgbImage;
use perception::SkipReason;
use serde::Serialize;

/// Lines are clipped at this depth in front of the camera.
const NEAR_PLANE_MM: f64 = 30.0;
/// The product of a depth and its gray level, so that depths up to 196 mm are white.
const GRAY_LEVEL_SCALE_MM: f32 = 50_000.0;
const CAPTION_SCALE: f32 = 2.0;
const APPROACH_COLOR: [u8; 3] = [0, 255, 255];
const SKIP_LABEL_COLOR: [u8; 3] = [255, 255, 255];

/// A detection with its class name.
#[derive(Clone, Debug, Serialize)]
pub struct NamedDetection {
    /// The class name.
    pub class: String,
    /// The confidence, from 0 to 1.
    pub score: f32,
    /// The bounding box: left, top, right and bottom.
    #[serde(rename = "box")]
    pub bbox: [f32; 4],
}

/// The annotations of one frame, in its pixel coordinates.
#[derive(Clone, Debug, Serialize)]
pub struct Overlay {
    #[serde(skip)]
    intrinsics: Intrinsics,
    /// The frame's width and height.
    pub size: [usize; 2],
    /// The detector's output.
    #[serde(rename = "boxes")]
    pub detections: Vec<NamedDetection>,
    /// The start and the end of each insertion line.
    pub approaches: Vec<[[f64; 2]; 2]>,
    /// The centre and the label of each skipped fruit.
    #[serde(rename = "left")]
    pub skip_labels: Vec<([f64; 2], String)>,
}

/// Maps inverse depth to a gray level. A missing depth is black.
pub fn convert_depth_to_gray(depth_mm: Option<f32>) -> u8 {
    depth_mm.map_or(0, |depth_mm| (GRAY_LEVEL_SCALE_MM / depth_mm) as u8)
}

/// Copies the colour image of `frame`.
pub fn to_rgb_image(frame: &Frame) -> RgbImage {
    let Intrinsics { width, height, .. } = frame.intrinsics;
    RgbImage::from_raw(width as u32, height as u32, frame.rgb.clone())
        .expect("a frame's buffer matches its intrinsics")
}

/// Formats the fruit's id and its skip reason, without the measured values.
fn format_skip_label(fruit: &SkippedFruit) -> String {
    match SkipReason::from_code(&fruit.reason_code) {
        Some(reason) => format!("{}: {reason}", fruit.id),
        // A status from a recording of format 1 has no code.
        None => format!("{}: {}", fruit.id, fruit.reason),
    }
}

fn to_point(position_mm: [i32; 3]) -> Point {
    Point::from(position_mm.map(f64::from))
}

impl Overlay {
    /// Creates an overlay of `detections` only.
    pub fn new(intrinsics: &Intrinsics, detections: &[Detection], class_names: &[String]) -> Self {
        let add_class_name = |detection: &Detection| NamedDetection {
            class: class_names[detection.class].clone(),
            score: detection.score,
            bbox: detection.rect.edges(),
        };
        Self {
            intrinsics: *intrinsics,
            size: [intrinsics.width, intrinsics.height],
            detections: detections.iter().map(add_class_name).collect(),
            approaches: Vec::new(),
            skip_labels: Vec::new(),
        }
    }

    /// Adds the projections of `insertion_lines_mm` and of the `skipped` fruit, as seen from `camera`.
    pub fn with_plan(
        mut self,
        camera: &CameraPose,
        insertion_lines_mm: impl Iterator<Item = [[i32; 3]; 2]>,
        skipped: &[SkippedFruit],
    ) -> Self {
        self.approaches = insertion_lines_mm
            .filter_map(|line_mm| self.project_line(camera, line_mm.map(to_point)))
            .collect();
        let project_label = |fruit: &SkippedFruit| {
            let center = camera.to_optical(&to_point(fruit.position_mm?));
            if !self.intrinsics.is_in_frustum(center) {
                return None;
            }
            Some((self.intrinsics.project(center)?, format_skip_label(fruit)))
        };
        self.skip_labels = skipped.iter().filter_map(project_label).collect();
        self
    }

    /// Projects a line segment, whose `start` is clipped to [`NEAR_PLANE_MM`].
    fn project_line(&self, camera: &CameraPose, [start, end]: [Point; 2]) -> Option<[[f64; 2]; 2]> {
        let start_depth_mm = camera.to_optical(&start).depth_mm();
        let end_depth_mm = camera.to_optical(&end).depth_mm();
        let clipped_fraction = if start_depth_mm < NEAR_PLANE_MM {
            (NEAR_PLANE_MM - start_depth_mm) / (end_depth_mm - start_depth_mm)
        } else {
            0.0
        };
        let project_point = |point: Point| self.intrinsics.project(camera.to_optical(&point));
        Some([project_point(start.lerp(&end, clipped_fraction))?, project_point(end)?])
    }

    /// Labels each `skipped` fruit that has no 3D position at the centre of its bounding box.
    /// The camera must not have moved since that detection.
    pub fn with_unlocated(mut self, skipped: &[SkippedFruit]) -> Self {
        for fruit in skipped.iter().filter(|fruit| fruit.position_mm.is_none()) {
            if let Some(bbox) = fruit.bbox {
                let [left, top, right, bottom] = bbox.map(f64::from);
                let center = [left.midpoint(right), top.midpoint(bottom)];
                self.skip_labels.push((center, format_skip_label(fruit)));
            }
        }
        self
    }

    /// Draws the numbered insertion lines and the skip labels.
    pub fn draw_plan(&self, image: &mut RgbImage) {
        let to_f32 = |[x, y]: [f64; 2]| (x as f32, y as f32);
        for (number, &[start, end]) in (1..).zip(&self.approaches) {
            draw::draw_line(image, to_f32(start), to_f32(end), APPROACH_COLOR);
            let caption = format!("pick {number}");
            draw::draw_caption(image, to_f32(end), CAPTION_SCALE, &caption, APPROACH_COLOR);
        }
        for (center, label) in &self.skip_labels {
            draw::draw_caption(image, to_f32(*center), CAPTION_SCALE, label, SKIP_LABEL_COLOR);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skip_label_is_derived_from_the_reason_code() {
        let fruit: SkippedFruit = serde_json::from_value(serde_json::json!({
            "id": 3,
            "reason": "any wording, with 40% of the skin coloured",
            "reason_code": SkipReason::NotRipe.code(),
        }))
        .unwrap();
        assert_eq!(format_skip_label(&fruit), format!("3: {}", SkipReason::NotRipe));
    }
}
