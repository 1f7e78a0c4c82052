//! The topics that have Foxglove's schemas: images, camera calibrations, annotations and transforms.

use std::time::Duration;

use foxglove::messages::points_annotation::Type as PointsType;
use foxglove::messages::{
    CameraCalibration, Color, CompressedImage, FrameTransform, FrameTransforms, ImageAnnotations,
    Point2, PointsAnnotation, Quaternion, RawImage, TextAnnotation, Timestamp, Vector3,
};
use geometry::{Frame, Intrinsics, Joints, Pose, Robot};

use super::mcap_writer::McapWriter;
use crate::overlay::{self, Overlay};
use crate::record::format::INCIDENT_IMAGE_TOPIC;
use crate::record::frame_cache::{CachedFrame, encode_jpeg};

const BASE_FRAME_ID: &str = "base";
const TOOL_FRAME_ID: &str = "rim";
const CAMERA_FRAME_ID: &str = "camera";
const MM_PER_M: f64 = 1e3;
/// Foxglove and ROS put a pixel's centre at integer coordinates, and [`Intrinsics`] at half-integers.
const PIXEL_CENTER_OFFSET_PX: f64 = 0.5;
const PLUMB_BOB_COEFFICIENT_COUNT: usize = 5;

const INCIDENT_JPEG_QUALITY: u8 = 92;
/// The unit of the `16UC1` encoding.
const INCIDENT_DEPTH_UNIT_MM: f32 = 1.0;

const ANNOTATION_COLOR: Color = Color { r: 0.0, g: 1.0, b: 1.0, a: 1.0 };
const TEXT_BACKGROUND_COLOR: Color = Color { r: 0.0, g: 0.0, b: 0.0, a: 0.7 };
const LINE_THICKNESS_PX: f64 = 2.0;
const FONT_SIZE_PX: f64 = 12.0;

/// Writes the poses of the tool and the camera at `joints`.
pub fn write_transforms(
    file: &mut McapWriter,
    timestamp: Duration,
    robot: &Robot,
    joints: &Joints,
) -> anyhow::Result<()> {
    let builder = MessageBuilder::new(file, timestamp);
    let model = robot.build_collision_model(joints);
    let transforms = vec![
        builder.build_transform(TOOL_FRAME_ID, &model.tool_pose),
        builder.build_transform(CAMERA_FRAME_ID, model.camera.optical_frame()),
    ];
    file.write_protobuf("/tf", timestamp, &FrameTransforms { transforms })
}

/// Writes the downscaled colour image of `cached`, annotated with `overlay`.
pub fn write_preview(
    file: &mut McapWriter,
    cached: &CachedFrame,
    overlay: &Overlay,
) -> anyhow::Result<()> {
    let timestamp = cached.frame.exposed_at;
    let builder = MessageBuilder::new(file, timestamp);
    let intrinsics = cached.frame.intrinsics.downsampled(CachedFrame::DOWNSCALE_FACTOR);
    file.write_protobuf("/camera/calibration", timestamp, &builder.build_calibration(&intrinsics))?;
    let image = builder.build_color_image(cached.get_color_jpeg().to_vec());
    file.write_protobuf("/camera/image", timestamp, &image)?;
    file.write_protobuf("/camera/annotations", timestamp, &builder.build_annotations(overlay))
}

/// Writes the colour and the depth of `frame` at full resolution.
pub fn write_incident_frame(file: &mut McapWriter, frame: &Frame) -> anyhow::Result<()> {
    let timestamp = frame.exposed_at;
    let builder = MessageBuilder::new(file, timestamp);
    let calibration = builder.build_calibration(&frame.intrinsics);
    file.write_protobuf("/incident/calibration", timestamp, &calibration)?;
    let jpeg = encode_jpeg(&overlay::to_rgb_image(frame), INCIDENT_JPEG_QUALITY);
    file.write_protobuf(INCIDENT_IMAGE_TOPIC, timestamp, &builder.build_color_image(jpeg))?;
    file.write_protobuf("/incident/depth", timestamp, &builder.build_depth_image(frame))
}

/// Builds Foxglove messages that share one timestamp.
struct MessageBuilder {
    timestamp: Option<Timestamp>,
}

impl MessageBuilder {
    fn new(file: &McapWriter, controller_time: Duration) -> Self {
        let unix_time = file.to_unix_time(controller_time);
        let timestamp = Timestamp::new(unix_time.as_secs() as u32, unix_time.subsec_nanos());
        Self { timestamp: Some(timestamp) }
    }

    fn build_transform(&self, child_frame_id: &str, pose: &Pose) -> FrameTransform {
        let [x, y, z] = (pose.translation.vector / MM_PER_M).into();
        let rotation = pose.rotation;
        FrameTransform {
            timestamp: self.timestamp,
            parent_frame_id: BASE_FRAME_ID.into(),
            child_frame_id: child_frame_id.into(),
            translation: Some(Vector3 { x, y, z }),
            rotation: Some(Quaternion {
                x: rotation.i,
                y: rotation.j,
                z: rotation.k,
                w: rotation.w,
            }),
        }
    }

    fn build_color_image(&self, jpeg: Vec<u8>) -> CompressedImage {
        CompressedImage {
            timestamp: self.timestamp,
            frame_id: CAMERA_FRAME_ID.into(),
            data: jpeg.into(),
            format: "jpeg".into(),
        }
    }

    fn build_depth_image(&self, frame: &Frame) -> RawImage {
        let Intrinsics { width, height, .. } = frame.intrinsics;
        RawImage {
            timestamp: self.timestamp,
            frame_id: CAMERA_FRAME_ID.into(),
            width: width as u32,
            height: height as u32,
            encoding: "16UC1".into(),
            step: (width * size_of::<u16>()) as u32,
            data: frame.quantize_depth(INCIDENT_DEPTH_UNIT_MM).flat_map(u16::to_le_bytes).collect(),
        }
    }

    /// Describes a rectified pinhole camera: no distortion, and an identity rectification matrix.
    fn build_calibration(&self, intrinsics: &Intrinsics) -> CameraCalibration {
        let [fx, fy] = intrinsics.focal_px;
        let [cx, cy] = intrinsics.centre_px.map(|px| px - PIXEL_CENTER_OFFSET_PX);
        CameraCalibration {
            timestamp: self.timestamp,
            frame_id: CAMERA_FRAME_ID.into(),
            width: intrinsics.width as u32,
            height: intrinsics.height as u32,
            distortion_model: "plumb_bob".into(),
            d: vec![0.0; PLUMB_BOB_COEFFICIENT_COUNT],
            k: [[fx, 0.0, cx], [0.0, fy, cy], [0.0, 0.0, 1.0]].concat(),
            r: [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]].concat(),
            p: [[fx, 0.0, cx, 0.0], [0.0, fy, cy, 0.0], [0.0, 0.0, 1.0, 0.0]].concat(),
        }
    }

    fn build_annotations(&self, overlay: &Overlay) -> ImageAnnotations {
        let mut points = Vec::new();
        let mut texts = Vec::new();
        for detection in &overlay.detections {
            let [left, top, right, bottom] = detection.bbox.map(f64::from);
            let corners = [[left, top], [right, top], [right, bottom], [left, bottom]];
            points.push(self.build_polyline(PointsType::LineLoop, &corners));
            let label = format!("{} {:.2}", detection.class, detection.score);
            texts.push(self.build_text([left, top], label));
        }
        for endpoints in &overlay.approaches {
            points.push(self.build_polyline(PointsType::LineStrip, endpoints));
        }
        for (pixel, skip_reason) in &overlay.skip_labels {
            texts.push(self.build_text(*pixel, skip_reason.clone()));
        }
        ImageAnnotations { points, texts, ..ImageAnnotations::default() }
    }

    fn build_polyline(&self, points_type: PointsType, pixels: &[[f64; 2]]) -> PointsAnnotation {
        PointsAnnotation {
            timestamp: self.timestamp,
            r#type: points_type.into(),
            points: pixels.iter().copied().map(to_preview_point).collect(),
            outline_color: Some(ANNOTATION_COLOR),
            thickness: LINE_THICKNESS_PX,
            ..PointsAnnotation::default()
        }
    }

    fn build_text(&self, pixel: [f64; 2], text: String) -> TextAnnotation {
        TextAnnotation {
            timestamp: self.timestamp,
            position: Some(to_preview_point(pixel)),
            text,
            font_size: FONT_SIZE_PX,
            text_color: Some(ANNOTATION_COLOR),
            background_color: Some(TEXT_BACKGROUND_COLOR),
            ..TextAnnotation::default()
        }
    }
}

/// Converts a pixel of the full-size frame to the preview's coordinates.
fn to_preview_point([x, y]: [f64; 2]) -> Point2 {
    let scale = CachedFrame::DOWNSCALE_FACTOR as f64;
    Point2 { x: x / scale, y: y / scale }
}
