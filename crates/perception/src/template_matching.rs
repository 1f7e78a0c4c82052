//! Measures the horizontal displacement of a known surface in a depth image, by a coarse-to-fine grid
//! search over a robust score of the depth residuals.

use std::array::from_fn;

use geometry::{Point, Vector};
use nalgebra::{Vector2, Vector3};

use crate::posed_depth_image::PosedDepthImage;

const LANE_COUNT: usize = 8;
const COARSE_STEP_MM: f32 = 4.0;
/// Each refinement multiplies the step by this, until it is below `FINAL_STEP_MM`.
const STEP_DECAY: f32 = 0.55;
const FINAL_STEP_MM: f32 = 0.1;
/// The coarse search uses about this many points.
const COARSE_POINT_COUNT: usize = 70;

/// The residual scale is this distance plus this multiple of the depth's sigma.
const BASE_SCALE_MM: f32 = 2.0;
const SCALE_SIGMA_FACTOR: f32 = 2.0;
/// In the search, a point with a surface this many scales behind it lies in free space, and costs this
/// penalty. An occluded point costs nothing.
const SEARCH_FREE_SPACE_SCALES: f32 = 2.0;
const FREE_SPACE_PENALTY: f32 = 0.4;
/// At the result, an inlier's residual is below the scale over this divisor, and a free-space point's is
/// above this many scales.
const INLIER_SCALE_DIVISOR: f32 = 1.5;
const FREE_SPACE_SCALES: f32 = 3.0;

/// A match needs this many inliers, and this many for each free-space point.
const MIN_INLIER_COUNT: usize = 24;
const MIN_INLIER_RATIO: f64 = 1.5;
/// The template is absent if this fraction of its points lies in free space at the best offset.
const ABSENT_FREE_FRACTION: f64 = 0.4;
/// It is also absent, wherever its branch is, if this many skin points lie in free space with fewer
/// inliers than this fraction of them. The count is low, since the background may have no depth.
const ABSENT_SKIN_FREE_COUNT: f64 = 12.0;
const ABSENT_SKIN_INLIER_FRACTION: f64 = 0.2;
/// A match's variance is that of the arm's pose, plus this multiple of the variance of the inliers' mean.
const POSE_VARIANCE_MM2: f64 = 0.05;
const DEPTH_CORRELATION_FACTOR: f64 = 20.0;

/// The result of a search for a template in one depth image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MatchResult {
    /// The template is displaced by the horizontal `offset`, with the inverse variance `weight`. Without
    /// `shows_skin` only the branch matched, which does not prove that the fruit is present.
    Matched { offset: Vector, weight: f64, shows_skin: bool },
    /// Too few of its points are visible.
    Occluded,
    /// Its position is visible and empty.
    Absent,
}

/// Points on a fruit and on its branch, which move as one rigid body.
#[derive(Clone, Debug, Default)]
pub struct Template {
    pub skin: Vec<Point>,
    pub branch: Vec<Point>,
}

struct PointCounts {
    inlier: f64,
    free_space: f64,
}

/// A template's points in the homogeneous image coordinates of one depth image.
struct ProjectedTemplate<'a> {
    depth_image: &'a PosedDepthImage,
    /// Batches in structure-of-arrays form. The last is padded with NaN.
    batches: Vec<[[f32; LANE_COUNT]; 3]>,
    /// The change of the homogeneous coordinates for each millimetre along the base's x and y axes.
    axis_steps: [Vector3<f32>; 2],
}

impl<'a> ProjectedTemplate<'a> {
    /// Takes every `stride`-th of `points`.
    fn new(depth_image: &'a PosedDepthImage, points: &[Vector3<f32>], stride: usize) -> Self {
        let origin = depth_image.project_homogeneous(&Point::origin());
        let axis_steps = [Vector::x(), Vector::y()]
            .map(|axis| depth_image.project_homogeneous(&axis.into()) - origin);
        let batches = points.chunks(LANE_COUNT * stride).map(|chunk| {
            from_fn(|axis| {
                from_fn(|lane| chunk.get(lane * stride).map_or(f32::NAN, |point| point[axis]))
            })
        });
        Self { depth_image, batches: batches.collect(), axis_steps }
    }

    /// The depth residuals of each batch, with the points moved by `shift_mm`.
    #[inline(always)]
    fn compute_residuals_mm(
        &self,
        shift_mm: Vector2<f32>,
    ) -> impl Iterator<Item = [f32; LANE_COUNT]> {
        let shift = self.axis_steps[0] * shift_mm.x + self.axis_steps[1] * shift_mm.y;
        self.batches.iter().map(move |batch| {
            let shifted = from_fn(|axis| from_fn(|lane| batch[axis][lane] + shift[axis]));
            self.depth_image.compute_depth_residuals_mm(shifted)
        })
    }

    /// The sum of Tukey biweights, minus the free-space penalties.
    fn score_shift(&self, shift_mm: Vector2<f32>, scale_mm: f32) -> f32 {
        let mut sums = [0.0; LANE_COUNT];
        for residuals_mm in self.compute_residuals_mm(shift_mm) {
            sums = from_fn(|lane| {
                let residual = residuals_mm[lane] / scale_mm;
                let biweight =
                    if residual.abs() <= 1.0 { (1.0 - residual * residual).powi(2) } else { 0.0 };
                let penalty =
                    if residual > SEARCH_FREE_SPACE_SCALES { FREE_SPACE_PENALTY } else { 0.0 };
                sums[lane] + biweight - penalty
            });
        }
        sums.iter().sum()
    }

    fn count_points(&self, shift_mm: Vector2<f32>, scale_mm: f32) -> PointCounts {
        let mut counts = PointCounts { inlier: 0.0, free_space: 0.0 };
        for residual_mm in self.compute_residuals_mm(shift_mm).flatten() {
            counts.inlier += f64::from(residual_mm.abs() < scale_mm / INLIER_SCALE_DIVISOR);
            counts.free_space += f64::from(residual_mm > FREE_SPACE_SCALES * scale_mm);
        }
        counts
    }

    /// The best shift on a square grid of ±`step_count` steps. A tie prefers `centre_mm`.
    fn search_grid(
        &self,
        centre_mm: Vector2<f32>,
        step_mm: f32,
        step_count: i8,
        scale_mm: f32,
    ) -> Vector2<f32> {
        let offsets_mm = (-step_count..=step_count).map(|step| f32::from(step) * step_mm);
        let mut best_shift_mm = centre_mm;
        let mut best_score = self.score_shift(centre_mm, scale_mm);
        for x_mm in offsets_mm.clone() {
            for y_mm in offsets_mm.clone() {
                let shift_mm = centre_mm + Vector2::new(x_mm, y_mm);
                let score = self.score_shift(shift_mm, scale_mm);
                if score > best_score {
                    best_shift_mm = shift_mm;
                    best_score = score;
                }
            }
        }
        best_shift_mm
    }
}

impl Template {
    /// Searches `depth_image` within `range_mm` of `expected_offset`.
    pub fn find_match(
        &self,
        depth_image: &PosedDepthImage,
        expected_offset: &Vector,
        range_mm: f64,
    ) -> MatchResult {
        let project_visible = |points: &[Point]| -> Vec<Vector3<f32>> {
            points
                .iter()
                .map(|point| point + expected_offset)
                .filter(|point| depth_image.is_in_frustum(point))
                .map(|point| depth_image.project_homogeneous(&point))
                .collect()
        };
        let skin_points = project_visible(&self.skin);
        let points = [&skin_points[..], &project_visible(&self.branch)].concat();
        if points.len() < MIN_INLIER_COUNT {
            return MatchResult::Occluded;
        }
        let sigma_mm = depth_image.noise.sigma_mm(points[0].z.into());
        let scale_mm = BASE_SCALE_MM + SCALE_SIGMA_FACTOR * sigma_mm as f32;
        let coarse =
            ProjectedTemplate::new(depth_image, &points, points.len().div_ceil(COARSE_POINT_COUNT));
        let fine = ProjectedTemplate::new(depth_image, &points, 1);

        let mut step_mm = COARSE_STEP_MM;
        let step_count = (range_mm as f32 / COARSE_STEP_MM).ceil() as i8;
        let mut shift_mm =
            coarse.search_grid(Vector2::zeros(), step_mm, step_count, scale_mm + step_mm);
        while step_mm > FINAL_STEP_MM {
            step_mm *= STEP_DECAY;
            shift_mm = fine.search_grid(shift_mm, step_mm, 1, scale_mm + step_mm);
        }

        let counts = fine.count_points(shift_mm, scale_mm);
        let skin =
            ProjectedTemplate::new(depth_image, &skin_points, 1).count_points(shift_mm, scale_mm);
        let min_count = MIN_INLIER_COUNT as f64;
        let total_count = (self.skin.len() + self.branch.len()) as f64;
        if skin.free_space >= ABSENT_SKIN_FREE_COUNT
            && skin.inlier < ABSENT_SKIN_INLIER_FRACTION * skin.free_space
        {
            MatchResult::Absent
        } else if counts.inlier >= min_count.max(MIN_INLIER_RATIO * counts.free_space) {
            let variance_mm2 =
                POSE_VARIANCE_MM2 + DEPTH_CORRELATION_FACTOR * sigma_mm.powi(2) / counts.inlier;
            MatchResult::Matched {
                offset: expected_offset + Vector::new(shift_mm.x.into(), shift_mm.y.into(), 0.0),
                weight: 1.0 / variance_mm2,
                shows_skin: skin.inlier >= min_count,
            }
        } else if counts.free_space >= min_count.max(ABSENT_FREE_FRACTION * total_count) {
            MatchResult::Absent
        } else {
            MatchResult::Occluded
        }
    }
}

#[cfg(test)]
mod tests {
    use geometry::Spheroid;

    use super::*;
    use crate::test_scenes::render_spheroid;

    const FRUIT: Spheroid = Spheroid {
        centre: Point::new(560.0, 20.0, 490.0),
        axis: Vector::new(-1.0, 0.0, 0.0),
        half_length_mm: 42.0,
        radius_mm: 30.0,
    };

    fn match_displaced_fruit(offset: Vector) -> MatchResult {
        let depth_image = render_spheroid(&Spheroid { centre: FRUIT.centre + offset, ..FRUIT });
        let template = Template { skin: FRUIT.sample_surface(300), branch: Vec::new() };
        template.find_match(&depth_image, &Vector::zeros(), 24.0)
    }

    #[test]
    fn displacement_is_measured_to_0_3_mm() {
        let expected = Vector::new(-13.3, 17.6, 0.0);
        let result = match_displaced_fruit(expected);
        let MatchResult::Matched { offset, .. } = result else {
            panic!("expected a match, got {result:?}")
        };
        assert!((offset - expected).norm() < 0.3, "{offset}");
    }

    #[test]
    fn removed_fruit_is_absent() {
        assert_eq!(match_displaced_fruit(Vector::new(0.0, -150.0, 0.0)), MatchResult::Absent);
    }

    #[test]
    fn matching_branch_does_not_confirm_its_fruit() {
        let centre = FRUIT.centre + Vector::x() * 80.0;
        let branch = Spheroid { centre, axis: Vector::z(), half_length_mm: 120.0, radius_mm: 25.0 };
        let depth_image = render_spheroid(&branch);
        let match_with_skin = |skin| {
            let template = Template { skin, branch: branch.sample_surface(900) };
            template.find_match(&depth_image, &Vector::zeros(), 12.0)
        };
        assert!(matches!(
            match_with_skin(Vec::new()),
            MatchResult::Matched { shows_skin: false, .. }
        ));
        assert_eq!(match_with_skin(FRUIT.sample_surface(40)), MatchResult::Absent);
    }
}
