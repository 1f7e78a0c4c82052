//! Detects the target in an RGB image, without a prior on its pose.
//!
//! Each triple of ring-shaped blobs gives an affine hypothesis. The grid is grown outward from each
//! hypothesis, with the homography refitted at each stage, and the largest grid is kept.

mod blobs;
mod homography;

use geometry::statistics::find_max_abs;
use geometry::{CameraPose, Frame, Intrinsics, Point, Pose};
use nalgebra::Vector2;

use self::blobs::{Blob, find_blobs};
use self::homography::Homography;
use crate::target::{self, Dot, PITCH_MM};

/// Only this many of the largest ring-shaped blobs are used for hypotheses.
const MAX_RING_CANDIDATES: usize = 10;
/// The minimum number of dots in a detection.
const MIN_DOT_COUNT: usize = 20;
const GROWTH_STAGES: [GrowthStage; 4] = [
    GrowthStage { radius_pitches: 1.5, min_dot_count: 7 },
    GrowthStage { radius_pitches: 2.5, min_dot_count: 14 },
    GrowthStage { radius_pitches: 4.0, min_dot_count: MIN_DOT_COUNT },
    GrowthStage { radius_pitches: f64::MAX, min_dot_count: MIN_DOT_COUNT },
];
/// A blob matches a dot only within this distance of the dot's predicted position.
const MATCH_RADIUS_PITCHES: f64 = 0.25;
/// A blob matches a dot only if their areas agree within this ratio.
const MAX_AREA_RATIO: f64 = 1.5;
/// A dot with a larger transfer error is an outlier, typically because it is partly occluded.
const OUTLIER_THRESHOLD_PX: f64 = 0.75;

/// One stage of growing the grid.
struct GrowthStage {
    /// The dots within this distance of the target's centre are matched.
    radius_pitches: f64,
    /// With fewer matches, the hypothesis is rejected.
    min_dot_count: usize,
}

/// A correspondence between a dot of the target and a blob.
struct DotMatch {
    dot: Dot,
    centroid_px: Vector2<f64>,
}

/// One dot of the target, as detected in one frame.
#[derive(Clone, Copy, Debug)]
pub struct DetectedDot {
    /// The dot's centre, in the target frame.
    pub position: Point,
    /// The pixel coordinates of the dot's centre.
    pub pixel: Vector2<f64>,
    /// The measured depth at `pixel`.
    pub depth_mm: Option<f64>,
}

/// The target, as detected in one frame.
#[derive(Clone, Debug)]
pub struct TargetDetection {
    pub(crate) intrinsics: Intrinsics,
    pub(crate) dots: Vec<DetectedDot>,
    homography: Homography,
}

impl TargetDetection {
    /// Detects the target in `frame`. All three rings and at least 20 dots must be visible.
    pub fn detect(frame: &Frame) -> Option<Self> {
        let blobs = find_blobs(frame);
        let (homography, matches) = generate_hypotheses(&blobs)
            .filter_map(|hypothesis| grow_grid(hypothesis, &blobs))
            .max_by_key(|(_, matches)| matches.len())?;
        let dots = matches.iter().map(|DotMatch { dot, centroid_px }| {
            let pixel = centroid_px - homography.compute_centroid_bias_px(dot);
            let depth_mm = frame.get_depth_mm(pixel.x as usize, pixel.y as usize).map(f64::from);
            DetectedDot { position: dot.centre, pixel, depth_mm }
        });
        Self::from_dots(frame.intrinsics, dots.collect())?.remove_outliers()
    }

    /// Builds a detection from identified `dots`. `None` if there are fewer than 20.
    pub fn from_dots(intrinsics: Intrinsics, dots: Vec<DetectedDot>) -> Option<Self> {
        let homography = Homography::fit(dots.iter().map(|dot| (dot.position, dot.pixel)))?;
        (dots.len() >= MIN_DOT_COUNT).then_some(Self { intrinsics, dots, homography })
    }

    /// Removes the worst outlier and refits the homography, until no outlier remains.
    fn remove_outliers(mut self) -> Option<Self> {
        loop {
            let errors_px = self.dots.iter().map(|dot| self.compute_transfer_error_px(dot));
            let (worst_index, max_error_px) =
                errors_px.enumerate().max_by(|(_, a), (_, b)| a.total_cmp(b))?;
            if max_error_px <= OUTLIER_THRESHOLD_PX {
                return Some(self);
            }
            self.dots.remove(worst_index);
            self = Self::from_dots(self.intrinsics, self.dots)?;
        }
    }

    /// The distance from the pixel of `dot` to the pixel that this detection's homography predicts.
    fn compute_transfer_error_px(&self, dot: &DetectedDot) -> f64 {
        (self.homography.project(&dot.position) - dot.pixel).norm()
    }

    /// The detected dots.
    pub fn dots(&self) -> &[DetectedDot] {
        &self.dots
    }

    /// The target's pose in the camera frame, with x along the optical axis and z up.
    pub fn compute_target_pose(&self) -> Pose {
        CameraPose::looking_along_x(&Pose::identity()).optical_frame()
            * self.compute_target_pose_in_optical_frame()
    }

    pub(crate) fn compute_target_pose_in_optical_frame(&self) -> Pose {
        self.homography.to_pose(&self.intrinsics)
    }

    /// The maximum distance from a dot of this detection to the same dot in `other`.
    pub(crate) fn measure_max_shift_px(&self, other: &Self) -> f64 {
        find_max_abs(self.dots.iter().map(|dot| other.compute_transfer_error_px(dot)))
    }
}

/// An affine transform for each ordered triple of the largest ring-shaped `blobs`.
fn generate_hypotheses(blobs: &[Blob]) -> impl Iterator<Item = Homography> {
    let mut rings: Vec<&Blob> = blobs.iter().filter(|blob| blob.is_ring).collect();
    rings.sort_by(|a, b| b.area_px2.total_cmp(&a.area_px2));
    rings.truncate(MAX_RING_CANDIDATES);

    let count = rings.len();
    (0..count.pow(3))
        .map(move |index| [index / count / count, index / count % count, index % count])
        .filter(|[first, second, third]| first != second && second != third && third != first)
        .filter_map(move |indices| {
            let pixels = indices.map(|index| rings[index].centroid_px);
            Homography::fit_affine(target::list_ring_centres(), pixels)
        })
}

/// Matches dots to `blobs` in each of [`GROWTH_STAGES`], starting from `homography`.
fn grow_grid(mut homography: Homography, blobs: &[Blob]) -> Option<(Homography, Vec<DotMatch>)> {
    let mut matches = Vec::new();
    for stage in GROWTH_STAGES {
        matches = target::iter_dots()
            .filter(|dot| dot.centre.coords.norm() / PITCH_MM <= stage.radius_pitches)
            .filter_map(|dot| match_dot(dot, &homography, blobs))
            .collect();
        if matches.len() < stage.min_dot_count {
            return None;
        }
        homography = Homography::fit(
            matches.iter().map(|DotMatch { dot, centroid_px }| (dot.centre, *centroid_px)),
        )?;
    }
    Some((homography, matches))
}

/// The first of `blobs` with the position, shape and area that `homography` predicts for `dot`.
fn match_dot(dot: Dot, homography: &Homography, blobs: &[Blob]) -> Option<DotMatch> {
    let expected_px = homography.project(&dot.centre);
    let area_scale = homography.compute_area_scale(&dot.centre);
    let squared_radius_px2 = (MATCH_RADIUS_PITCHES * PITCH_MM).powi(2) * area_scale;
    let blob = blobs.iter().find(|blob| {
        let area_ratio = blob.area_px2 / (dot.area_mm2() * area_scale);
        (blob.centroid_px - expected_px).norm_squared() <= squared_radius_px2
            && blob.is_ring == dot.is_ring()
            && area_ratio.max(area_ratio.recip()) <= MAX_AREA_RATIO
    })?;
    Some(DotMatch { dot, centroid_px: blob.centroid_px })
}
