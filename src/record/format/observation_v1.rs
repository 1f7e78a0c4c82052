//! A processed frame in format 1, its migration, and the parts that format 2 shares with it.
//!
//! Postcard encodes these types by position, so never reorder, insert or remove a field or a variant.

use std::time::Duration;

use detector::Rect;
use geometry::{CameraPose, DepthFrame, Intrinsics, Pose};
use perception::{
    CameraObservation, ColoredPoint, Detection2d, Detection3d, ObstacleHypothesis, SurfacePoint,
};
use ripeness::{ColorClass, SkinArea};
use serde::{Deserialize, Serialize};

use crate::drivers::intrinsics_format::IntrinsicsV1;

/// X, Y and Z in millimetres.
pub(super) type PointV1 = [f64; 3];

/// Converts each element of `items`.
pub(super) fn convert_all<T, U: From<T>>(items: impl IntoIterator<Item = T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}

#[derive(Serialize, Deserialize)]
pub(crate) struct DepthFrameV1 {
    exposed_at: Duration,
    intrinsics: IntrinsicsV1,
    depth_mm: Vec<f32>,
}

impl From<&DepthFrame> for DepthFrameV1 {
    fn from(frame: &DepthFrame) -> Self {
        Self {
            exposed_at: frame.exposed_at,
            intrinsics: frame.intrinsics.into(),
            depth_mm: frame.depth_mm.clone(),
        }
    }
}

impl From<DepthFrameV1> for DepthFrame {
    fn from(DepthFrameV1 { exposed_at, intrinsics, depth_mm }: DepthFrameV1) -> Self {
        Self { exposed_at, intrinsics: intrinsics.into(), depth_mm }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ColorClass")]
enum ColorClassV1 {
    Red,
    YellowBrown,
    Green,
    Other,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ColoredPointV1 {
    position: PointV1,
    #[serde(with = "ColorClassV1")]
    color_class: ColorClass,
    depth_mm: f64,
}

impl From<&ColoredPoint> for ColoredPointV1 {
    fn from(&ColoredPoint { position, color_class, depth_mm }: &ColoredPoint) -> Self {
        Self { position: position.into(), color_class, depth_mm }
    }
}

impl From<ColoredPointV1> for ColoredPoint {
    fn from(ColoredPointV1 { position, color_class, depth_mm }: ColoredPointV1) -> Self {
        Self { position: position.into(), color_class, depth_mm }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct ObstacleHypothesisV1 {
    center: PointV1,
    points: Vec<PointV1>,
}

impl From<&ObstacleHypothesis> for ObstacleHypothesisV1 {
    fn from(ObstacleHypothesis { center, points }: &ObstacleHypothesis) -> Self {
        Self { center: (*center).into(), points: convert_all(points.iter().copied()) }
    }
}

impl From<ObstacleHypothesisV1> for ObstacleHypothesis {
    fn from(ObstacleHypothesisV1 { center, points }: ObstacleHypothesisV1) -> Self {
        Self { center: center.into(), points: convert_all(points) }
    }
}

#[derive(Serialize, Deserialize)]
struct Detection3dV1 {
    vote: f32,
    coarse_center: PointV1,
    coarse_radius_mm: f64,
    points: Vec<ColoredPointV1>,
}

impl Detection3dV1 {
    /// Format 1 has no bounding box and no skin area. The box is rebuilt as the bounds of the projected
    /// points, and the skin area from their colour classes.
    fn migrate(self, depth_intrinsics: &Intrinsics) -> Detection3d {
        let camera = CameraPose::looking_along_x(&Pose::identity());
        let to_surface_point = |stored: ColoredPointV1| SurfacePoint {
            skin: SkinArea::from_color_class(stored.color_class),
            point: stored.into(),
        };
        let points: Vec<SurfacePoint> = self.points.into_iter().map(to_surface_point).collect();
        let to_full_size = |px: f64| (px * DepthFrame::DOWNSAMPLE_FACTOR as f64) as f32;
        let pixels = points
            .iter()
            .filter_map(|sample| {
                depth_intrinsics.project(camera.to_optical(&sample.point.position))
            })
            .map(|pixel| pixel.map(to_full_size).into());
        let image = Detection2d {
            bbox: Rect::bounding(pixels).edges(),
            vote: self.vote,
            skin: points.iter().map(|sample| sample.skin).sum(),
        };
        Detection3d {
            image,
            coarse_center: self.coarse_center.into(),
            coarse_radius_mm: self.coarse_radius_mm,
            outline_mm: None,
            points,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ObservationV1 {
    depth_frame: DepthFrameV1,
    /// A quaternion and a translation. It is always the camera at the origin that looks along +X.
    camera_pose: [f64; 7],
    cloud: Vec<ColoredPointV1>,
    detections: Vec<Detection3dV1>,
    ridges: Option<Vec<PointV1>>,
    depthless_obstacles: Vec<ObstacleHypothesisV1>,
    is_mount_intact: bool,
}

impl From<ObservationV1> for CameraObservation {
    fn from(stored: ObservationV1) -> Self {
        let depth_frame = DepthFrame::from(stored.depth_frame);
        let detections = stored.detections.into_iter();
        Self {
            detections: detections.map(|stored| stored.migrate(&depth_frame.intrinsics)).collect(),
            depth_frame,
            cloud: convert_all(stored.cloud),
            depthless: Vec::new(),
            ridges: convert_all(stored.ridges.unwrap_or_default()),
            depthless_obstacles: convert_all(stored.depthless_obstacles),
            is_mount_intact: stored.is_mount_intact,
        }
    }
}
