//! A processed frame in format 2.
//!
//! Postcard encodes these types by position, so never reorder, insert or remove a field.

use perception::{CameraObservation, DepthlessDetection, Detection2d, Detection3d, SurfacePoint};
use ripeness::SkinArea;
use serde::{Deserialize, Serialize};

use super::observation_v1::{
    ColoredPointV1, DepthFrameV1, ObstacleHypothesisV1, PointV1, convert_all,
};

#[derive(Serialize, Deserialize)]
#[serde(remote = "SkinArea")]
struct SkinAreaV2 {
    skin_weight: f32,
    ripe_weight: f32,
    /// Red, yellow-brown, green and other.
    class_counts: [f32; 4],
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Detection2d")]
struct Detection2dV2 {
    bbox: [f32; 4],
    vote: f32,
    #[serde(with = "SkinAreaV2")]
    skin: SkinArea,
}

#[derive(Serialize, Deserialize)]
struct SurfacePointV2 {
    point: ColoredPointV1,
    #[serde(with = "SkinAreaV2")]
    skin: SkinArea,
}

impl From<&SurfacePoint> for SurfacePointV2 {
    fn from(SurfacePoint { point, skin }: &SurfacePoint) -> Self {
        Self { point: point.into(), skin: *skin }
    }
}

impl From<SurfacePointV2> for SurfacePoint {
    fn from(SurfacePointV2 { point, skin }: SurfacePointV2) -> Self {
        Self { point: point.into(), skin }
    }
}

#[derive(Serialize, Deserialize)]
struct Detection3dV2 {
    #[serde(with = "Detection2dV2")]
    image: Detection2d,
    coarse_center: PointV1,
    coarse_radius_mm: f64,
    outline_mm: Option<f64>,
    points: Vec<SurfacePointV2>,
}

impl From<&Detection3d> for Detection3dV2 {
    fn from(detection: &Detection3d) -> Self {
        Self {
            image: detection.image.clone(),
            coarse_center: detection.coarse_center.into(),
            coarse_radius_mm: detection.coarse_radius_mm,
            outline_mm: detection.outline_mm,
            points: convert_all(&detection.points),
        }
    }
}

impl From<Detection3dV2> for Detection3d {
    fn from(stored: Detection3dV2) -> Self {
        Self {
            image: stored.image,
            coarse_center: stored.coarse_center.into(),
            coarse_radius_mm: stored.coarse_radius_mm,
            outline_mm: stored.outline_mm,
            points: convert_all(stored.points),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct DepthlessDetectionV2 {
    #[serde(with = "Detection2dV2")]
    image: Detection2d,
    core_depth_fraction: f64,
    nominal_center: PointV1,
}

impl From<&DepthlessDetection> for DepthlessDetectionV2 {
    fn from(detection: &DepthlessDetection) -> Self {
        Self {
            image: detection.image.clone(),
            core_depth_fraction: detection.core_depth_fraction,
            nominal_center: detection.nominal_center.into(),
        }
    }
}

impl From<DepthlessDetectionV2> for DepthlessDetection {
    fn from(stored: DepthlessDetectionV2) -> Self {
        Self {
            image: stored.image,
            core_depth_fraction: stored.core_depth_fraction,
            nominal_center: stored.nominal_center.into(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ObservationV2 {
    depth_frame: DepthFrameV1,
    cloud: Vec<ColoredPointV1>,
    detections: Vec<Detection3dV2>,
    depthless: Vec<DepthlessDetectionV2>,
    ridges: Vec<PointV1>,
    depthless_obstacles: Vec<ObstacleHypothesisV1>,
    is_mount_intact: bool,
}

impl From<&CameraObservation> for ObservationV2 {
    fn from(observation: &CameraObservation) -> Self {
        Self {
            depth_frame: (&observation.depth_frame).into(),
            cloud: convert_all(&observation.cloud),
            detections: convert_all(&observation.detections),
            depthless: convert_all(&observation.depthless),
            ridges: convert_all(observation.ridges.iter().copied()),
            depthless_obstacles: convert_all(&observation.depthless_obstacles),
            is_mount_intact: observation.is_mount_intact,
        }
    }
}

impl From<ObservationV2> for CameraObservation {
    fn from(stored: ObservationV2) -> Self {
        Self {
            depth_frame: stored.depth_frame.into(),
            cloud: convert_all(stored.cloud),
            detections: convert_all(stored.detections),
            depthless: convert_all(stored.depthless),
            ridges: convert_all(stored.ridges),
            depthless_obstacles: convert_all(stored.depthless_obstacles),
            is_mount_intact: stored.is_mount_intact,
        }
    }
}
