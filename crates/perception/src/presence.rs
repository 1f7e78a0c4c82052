//! Tests whether a depth frame shows a fruit at the position of its fitted body.

use geometry::{Point, Spheroid};

use crate::posed_depth_image::PosedDepthImage;

/// Number of surface points that are projected into the frame.
const SURFACE_SAMPLE_COUNT: usize = 400;
/// Nearer to the silhouette than this cosine of incidence, a small position error makes a ray miss the fruit.
const MIN_INCIDENCE_COSINE: f64 = 0.25;
/// A measured point within this distance of the body is on the fruit.
const MATCH_TOLERANCE_MM: f64 = 5.0;
/// A measured point further than this behind the body shows free space inside it.
const FREE_SPACE_MARGIN_MM: f64 = 10.0;
/// A verdict needs this many samples.
const MIN_SAMPLE_COUNT: usize = 8;
/// The fruit is absent if free-space samples outnumber matches by this factor.
const ABSENCE_RATIO: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Present,
    Absent,
    /// The fruit's position is occluded, out of view, or has no depth.
    Unknown,
}

/// Classifies `depth_image` by the samples on the side of `body` that faces the camera.
pub fn detect_presence(depth_image: &PosedDepthImage, body: &Spheroid) -> Presence {
    let samples = body.sample_surface(SURFACE_SAMPLE_COUNT);
    let verdicts =
        Vec::from_iter(samples.iter().map(|point| classify_sample(depth_image, body, point)));
    let count = |expected| verdicts.iter().filter(|verdict| **verdict == expected).count();
    let match_count = count(Presence::Present);
    let free_count = count(Presence::Absent);
    if match_count >= MIN_SAMPLE_COUNT.max(free_count) {
        Presence::Present
    } else if free_count >= MIN_SAMPLE_COUNT.max(ABSENCE_RATIO * match_count) {
        Presence::Absent
    } else {
        Presence::Unknown
    }
}

fn classify_sample(depth_image: &PosedDepthImage, body: &Spheroid, point: &Point) -> Presence {
    let ray = point - depth_image.camera.origin();
    if (body.centre - point).angle(&ray).cos() < MIN_INCIDENCE_COSINE
        || !depth_image.is_in_frustum(point)
    {
        return Presence::Unknown;
    }
    let residual_mm = depth_image.compute_depth_residual_mm(point);
    if !residual_mm.is_finite() {
        return Presence::Unknown;
    }
    let depth_mm = depth_image.project_homogeneous(point).z;
    let distance_mm = body.signed_distance(&(point + ray * f64::from(residual_mm / depth_mm)));
    if distance_mm.abs() < MATCH_TOLERANCE_MM {
        Presence::Present
    } else if residual_mm > 0.0 && distance_mm > FREE_SPACE_MARGIN_MM {
        Presence::Absent
    } else {
        Presence::Unknown
    }
}
