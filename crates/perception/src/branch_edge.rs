//! Fits the edge of the rib that a fruit is attached to: the foremost point of each horizontal slice, an
//! exhaustive consensus line through those points, then a weighted parabola.

use std::ops::Range;

use geometry::{Point, Pose, Spheroid, Vector, look_along};
use nalgebra::{Matrix3, Vector3};

use crate::config::PerceptionConfig;
use crate::posed_depth_image::PosedDepthImage;

/// The branch is cut into this many horizontal slices, half of them above the fruit.
const SLICE_COUNT: usize = 28;
const SLICE_HEIGHT_MM: f64 = 10.0;
/// The edge may lie from this far inside the fitted body, whose occluded end may be too long, to this far
/// beyond the longest stalk.
const MAX_PENETRATION_MM: f64 = 20.0;
const STALK_SEARCH_MARGIN_MM: f64 = 16.0;
/// Edge points are collected this much further back, for the notches, and this far to each side.
const NOTCH_SEARCH_MARGIN_MM: f64 = 8.0;
const LATERAL_SEARCH_RANGE_MM: f64 = 25.0;
/// The space this far in front of an edge point must have been visible.
const VISIBLE_STANDOFF_MM: f64 = 14.0;

/// The inlier tolerances. An edge is scalloped, and its foremost point varies across its thickness.
const DEPTH_TOLERANCE_MM: f64 = 4.0;
const LATERAL_TOLERANCE_MM: f64 = 6.0;
/// A point in front of a line contradicts it if it is within this lateral distance.
const CONTRADICTION_RANGE_MM: f64 = 3.0 * LATERAL_TOLERANCE_MM;
/// The two points of a line hypothesis differ in height by more than this.
const MIN_PAIR_HEIGHT_MM: f64 = 3.0 * SLICE_HEIGHT_MM;
const MIN_INLIER_COUNT: usize = 6;
/// Number of extreme inliers that are ignored as possible outliers.
const TRIMMED_INLIER_COUNT: usize = 2;

const PARABOLA_ITERATION_COUNT: usize = 4;
/// The parabola's variable is the height in multiples of this.
const BOW_HEIGHT_MM: f64 = 100.0;
/// The sigma of the edge's points about the parabola.
const POINT_SIGMA_MM: f64 = 1.5;
/// The weight of a point behind the parabola, which is probably in a notch.
const NOTCH_WEIGHT: f64 = 0.25;
/// Stereo depth misses this much of a thin edge.
const EDGE_EROSION_MM: f64 = 2.0;

/// The uncertainty where the edge was observed is this distance plus this multiple of the depth's sigma.
/// It grows by this fraction of the distance from there.
const BASE_UNCERTAINTY_MM: f64 = 1.5;
const UNCERTAINTY_SIGMA_FACTOR: f64 = 2.2;
const UNCERTAINTY_SLOPE: f64 = 0.05;

/// The branch's volume starts this far in front of the edge. Its half width is this distance, and grows by
/// this fraction of the depth behind the edge, where the other two ribs spread from the branch's axis.
const BRANCH_FRONT_MARGIN_MM: f64 = 14.0;
const BRANCH_HALF_WIDTH_MM: f64 = 30.0;
const BRANCH_WIDTH_SLOPE: f64 = 0.4;

/// The edge of one rib, near one fruit.
#[derive(Clone, Copy, Debug)]
pub struct BranchEdge {
    /// A point on the edge, at the height of the fruit's base.
    pub origin: Point,
    /// The unit tangent at `origin`, pointing up.
    pub direction: Vector,
    /// The displacement from the tangent at `BOW_HEIGHT_MM` above or below `origin`.
    bow: Vector,
    /// The branch extends at most this far behind the edge.
    max_branch_width_mm: f64,
    /// The position uncertainty at the observed heights.
    observed_uncertainty_mm: f64,
    /// The heights of the inliers. Unused elements are infinite.
    observed_heights_mm: [f32; SLICE_COUNT],
}

/// A line in the search frame, which is at the fruit's base with x horizontal toward the branch and z up.
#[derive(Clone, Copy)]
struct EdgeLine {
    origin: Point,
    /// The displacement for each unit of height.
    slope: Vector,
}

impl EdgeLine {
    fn compute_residual(&self, point: &Point) -> Vector {
        point - self.origin - self.slope * (point.z - self.origin.z)
    }

    /// The inlier count, minus the points in front of the line: an edge is the foremost part of its branch.
    fn score_support(&self, points: &[Point]) -> i32 {
        let residuals = points.iter().map(|point| self.compute_residual(point));
        let contradicts = |residual: &Vector| {
            residual.x < -DEPTH_TOLERANCE_MM && residual.y.abs() < CONTRADICTION_RANGE_MM
        };
        residuals.clone().filter(is_inlier).count() as i32
            - residuals.filter(contradicts).count() as i32
    }
}

fn is_inlier(residual: &Vector) -> bool {
    residual.x.abs() < DEPTH_TOLERANCE_MM && residual.y.abs() < LATERAL_TOLERANCE_MM
}

impl BranchEdge {
    /// Fits the edge behind `body` to `points`, using only those that one of `depth_images` shows unoccluded.
    pub(crate) fn fit(
        body: &Spheroid,
        points: &[Point],
        depth_images: &[&PosedDepthImage],
        config: &PerceptionConfig,
    ) -> Option<Self> {
        let max_slope = config.crop.max_branch_lean_deg.to_radians().tan();
        let gap_range_mm = -MAX_PENETRATION_MM..config.stalk.max + STALK_SEARCH_MARGIN_MM;
        let toward_branch = Vector::new(-body.axis.x, -body.axis.y, 0.0).try_normalize(1e-6)?;
        let frame = look_along(body.base(), &toward_branch);
        let mut edge_points = find_foremost_points(&frame, points, &gap_range_mm, max_slope);
        // Where the fruit occludes the edge, the foremost visible point is on a rib's side.
        edge_points.retain(|point| {
            let in_front = frame * (*point - Vector::x() * VISIBLE_STANDOFF_MM);
            depth_images.iter().any(|image| {
                image.is_unoccluded(&in_front) && image.is_unoccluded(&(frame * point))
            })
        });

        let min_sigma_mm = depth_images
            .iter()
            .map(|image| image.noise.sigma_mm((image.camera.origin() - body.base()).norm()))
            .fold(f64::INFINITY, f64::min);
        let to_base_frame = |line: EdgeLine| Self {
            origin: frame * line.origin,
            direction: (frame * line.slope).normalize(),
            bow: Vector::zeros(),
            max_branch_width_mm: config.crop.max_branch_width_mm,
            observed_uncertainty_mm: BASE_UNCERTAINTY_MM + UNCERTAINTY_SIGMA_FACTOR * min_sigma_mm,
            observed_heights_mm: [f32::INFINITY; _],
        };
        let line = enumerate_lines(&edge_points)
            .filter(|line| {
                line.slope.xy().norm() < max_slope
                    && gap_range_mm.contains(&to_base_frame(*line).compute_gap_mm(body))
            })
            .max_by_key(|line| line.score_support(&edge_points))?;
        let inliers: Vec<Point> = edge_points
            .iter()
            .copied()
            .filter(|point| is_inlier(&line.compute_residual(point)))
            .collect();
        if inliers.len() < MIN_INLIER_COUNT {
            return None;
        }

        let (coefficients, inliers) =
            fit_parabola(inliers, &edge_points, config.crop.branch_bow_mm)?;
        let [offset, slope, bow] = [0, 1, 2].map(|power| coefficients.column(power).into_owned());
        let origin = Point::from(offset - Vector::x() * EDGE_EROSION_MM);
        let observed_heights_mm = std::array::from_fn(|index| {
            inliers.get(index).map_or(f32::INFINITY, |point| (frame * point).z as f32)
        });
        Some(Self {
            observed_heights_mm,
            bow: frame * bow,
            ..to_base_frame(EdgeLine { origin, slope })
        })
    }

    /// A straight vertical edge through `origin` that was observed in every slice, for synthetic fruit.
    pub(crate) fn vertical(origin: Point) -> Self {
        const BRANCH_WIDTH_MM: f64 = 60.0;
        let lowest_mm = origin.z - SLICE_HEIGHT_MM * (SLICE_COUNT - 1) as f64 / 2.0;
        let get_height_mm = |index: usize| (lowest_mm + SLICE_HEIGHT_MM * index as f64) as f32;
        Self {
            origin,
            direction: Vector::z(),
            bow: Vector::zeros(),
            max_branch_width_mm: BRANCH_WIDTH_MM,
            observed_uncertainty_mm: BASE_UNCERTAINTY_MM,
            observed_heights_mm: std::array::from_fn(get_height_mm),
        }
    }

    /// The edge's point at the height `z_mm`.
    pub fn evaluate_at_height(&self, z_mm: f64) -> Point {
        let rise_mm = z_mm - self.origin.z;
        self.origin
            + self.direction * (rise_mm / self.direction.z)
            + self.bow * (rise_mm / BOW_HEIGHT_MM).powi(2)
    }

    /// The edge's point at `z_mm` if it is vertical beyond its observed part. Inliers on a rib's side give a
    /// false lean, which extrapolates to far behind the true edge.
    pub fn extrapolate_vertically(&self, z_mm: f64) -> Point {
        let mut heights_mm =
            Vec::from_iter(self.observed_heights_mm.into_iter().filter(|z| z.is_finite()));
        heights_mm.sort_by(f32::total_cmp);
        let min_z_mm = f64::from(heights_mm[TRIMMED_INLIER_COUNT]);
        let max_z_mm = f64::from(heights_mm[heights_mm.len() - 1 - TRIMMED_INLIER_COUNT]);
        let last_observed = self.evaluate_at_height(z_mm.clamp(min_z_mm, max_z_mm));
        Point::new(last_observed.x, last_observed.y, z_mm)
    }

    /// The same edge, with `uncertainty_mm` added at every height.
    pub fn with_added_uncertainty(self, uncertainty_mm: f64) -> Self {
        Self { observed_uncertainty_mm: self.observed_uncertainty_mm + uncertainty_mm, ..self }
    }

    pub(crate) fn translated(self, offset: Vector) -> Self {
        Self { origin: self.origin + offset, ..self }
    }

    /// The position uncertainty at the height `z_mm`.
    pub fn compute_uncertainty_mm(&self, z_mm: f64) -> f64 {
        let mut distances_mm =
            self.observed_heights_mm.map(|height_mm| (f64::from(height_mm) - z_mm).abs());
        distances_mm.sort_by(f64::total_cmp);
        self.observed_uncertainty_mm + UNCERTAINTY_SLOPE * distances_mm[TRIMMED_INLIER_COUNT]
    }

    /// The projection of `point` onto the tangent at `origin`.
    pub fn find_nearest_point(&self, point: &Point) -> Point {
        self.origin + self.direction * (point - self.origin).dot(&self.direction)
    }

    /// The distance between the edge and the surface of `body`.
    pub fn compute_gap_mm(&self, body: &Spheroid) -> f64 {
        let to_edge = self.find_nearest_point(&body.centre) - body.centre;
        to_edge.norm() - body.compute_extent_along(&to_edge.normalize())
    }

    /// The point at which the axis of `body` meets the edge.
    pub fn locate_attachment(&self, body: &Spheroid) -> Point {
        let to_edge = self.find_nearest_point(&body.centre) - body.centre;
        let along_axis_mm = to_edge.norm_squared() / to_edge.dot(&body.axis);
        self.find_nearest_point(&(body.centre + body.axis * along_axis_mm))
    }

    /// The signed distance at which the axis of `body` passes the edge.
    pub fn compute_attachment_residual_mm(&self, body: &Spheroid) -> f64 {
        (self.origin - body.centre).dot(&self.direction.cross(&body.axis).normalize())
    }

    /// Whether `point` is within `margin_mm` of the branch whose edge faces `fruit_centre`.
    pub fn contains_point(&self, point: &Point, fruit_centre: &Point, margin_mm: f64) -> bool {
        let toward_branch = (self.find_nearest_point(fruit_centre) - fruit_centre).normalize();
        let offset = point - self.evaluate_at_height(point.z);
        let depth_mm = offset.dot(&toward_branch);
        let half_width_mm =
            BRANCH_HALF_WIDTH_MM + margin_mm + BRANCH_WIDTH_SLOPE * depth_mm.max(0.0);
        (-BRANCH_FRONT_MARGIN_MM - margin_mm..self.max_branch_width_mm).contains(&depth_mm)
            && (offset - toward_branch * depth_mm).norm() < half_width_mm
    }
}

/// The point of each slice with the smallest x in `frame`, within the search region, from bottom to top.
fn find_foremost_points(
    frame: &Pose,
    points: &[Point],
    gap_range_mm: &Range<f64>,
    max_slope: f64,
) -> Vec<Point> {
    let mut slices: [Option<Point>; SLICE_COUNT] = [None; _];
    for point in points.iter().map(|point| frame.inverse_transform_point(point)) {
        let lean_margin_mm = max_slope * point.z.abs();
        let x_range_mm = gap_range_mm.start - lean_margin_mm
            ..gap_range_mm.end + NOTCH_SEARCH_MARGIN_MM + lean_margin_mm;
        let is_in_region = x_range_mm.contains(&point.x)
            && point.y.abs() < LATERAL_SEARCH_RANGE_MM + lean_margin_mm;
        let index = (point.z / SLICE_HEIGHT_MM).floor() as i32 + SLICE_COUNT as i32 / 2;
        if is_in_region
            && let Some(foremost) =
                usize::try_from(index).ok().and_then(|index| slices.get_mut(index))
            && foremost.is_none_or(|foremost| point.x <= foremost.x)
        {
            *foremost = Some(point);
        }
    }
    slices.into_iter().flatten().collect()
}

/// The line through each pair of `points`, which are sorted by height.
fn enumerate_lines(points: &[Point]) -> impl Iterator<Item = EdgeLine> {
    points
        .iter()
        .enumerate()
        .flat_map(|(index, lower)| points[index + 1..].iter().map(move |upper| (lower, upper)))
        .filter(|(lower, upper)| upper.z - lower.z > MIN_PAIR_HEIGHT_MM)
        .map(|(lower, upper)| EdgeLine {
            origin: *lower,
            slope: (upper - lower) / (upper.z - lower.z),
        })
}

/// Fits a parabola along the crests of `inliers` by iteratively reweighted least squares, and reselects them
/// from `edge_points`. Column n of the result multiplies the n-th power of the height over `BOW_HEIGHT_MM`.
fn fit_parabola(
    mut inliers: Vec<Point>,
    edge_points: &[Point],
    bow_sigma_mm: f64,
) -> Option<(Matrix3<f64>, Vec<Point>)> {
    let evaluate_basis = |point: &Point| {
        let height = point.z / BOW_HEIGHT_MM;
        Vector3::new(1.0, height, height.powi(2))
    };
    let bow_prior =
        Matrix3::from_diagonal(&Vector3::new(0.0, 0.0, (POINT_SIGMA_MM / bow_sigma_mm).powi(2)));
    let mut parabola: Option<Matrix3<f64>> = None;
    for _ in 0..PARABOLA_ITERATION_COUNT {
        let mut normal_matrix = bow_prior;
        let mut moments = Matrix3::zeros();
        for point in &inliers {
            let basis = evaluate_basis(point);
            let is_behind = parabola.is_some_and(|coefficients| point.x > (coefficients * basis).x);
            let weight = if is_behind { NOTCH_WEIGHT } else { 1.0 };
            normal_matrix += basis * basis.transpose() * weight;
            moments += point.coords * basis.transpose() * weight;
        }
        let coefficients = *parabola.insert(moments * normal_matrix.try_inverse()?);
        let fits_parabola =
            |point: &Point| is_inlier(&(point.coords - coefficients * evaluate_basis(point)));
        inliers = edge_points.iter().copied().filter(fits_parabola).collect();
    }
    // Reselection may drop one of the line's inliers.
    parabola
        .filter(|_| inliers.len() >= MIN_INLIER_COUNT - 1)
        .map(|coefficients| (coefficients, inliers))
}

#[cfg(test)]
mod tests {
    use settings::Settings;

    use super::*;
    use crate::test_scenes::create_depth_image;

    const FRUIT: Spheroid = Spheroid {
        centre: Point::new(540.0, 0.0, 480.0),
        axis: Vector::new(-1.0, 0.0, 0.0),
        half_length_mm: 45.0,
        radius_mm: 35.0,
    };
    const EDGE_X_MM: f64 = 597.0;

    /// Points on a rib that extends 20 mm behind an edge at `EDGE_X_MM + get_offset_mm(height)`.
    fn sample_rib(get_offset_mm: impl Fn(f64) -> f64) -> Vec<Point> {
        let heights_mm = (-60..=60).map(|index| 2.0 * f64::from(index));
        heights_mm
            .flat_map(|height_mm| {
                let edge = Point::new(
                    EDGE_X_MM + get_offset_mm(height_mm),
                    0.0,
                    FRUIT.centre.z + height_mm,
                );
                [0.0, 10.0, 20.0].map(|depth_mm| edge + Vector::x() * depth_mm)
            })
            .collect()
    }

    /// Fits `points` with one depth image of a wall at `wall_depth_mm`.
    fn fit_edge(points: &[Point], wall_depth_mm: f32) -> Option<BranchEdge> {
        let depth_image = create_depth_image(|_, _| wall_depth_mm);
        BranchEdge::fit(
            &FRUIT,
            points,
            &[&depth_image],
            &PerceptionConfig::new(&Settings::default()),
        )
    }

    #[test]
    fn leaning_edge_is_recovered() {
        let edge = fit_edge(&sample_rib(|height_mm| 0.15 * height_mm), 900.0).unwrap();
        for height_mm in [-60.0, 0.0, 60.0] {
            let expected_mm = EDGE_X_MM + 0.15 * height_mm - EDGE_EROSION_MM;
            let x_mm = edge.evaluate_at_height(FRUIT.centre.z + height_mm).x;
            assert!((x_mm - expected_mm).abs() < 0.2, "{x_mm} mm, expected {expected_mm} mm");
        }
    }

    #[test]
    fn fit_follows_the_crests_of_a_notched_edge() {
        let is_in_notch = |height_mm: f64| height_mm.rem_euclid(40.0) < 10.0;
        let points = sample_rib(|height_mm| if is_in_notch(height_mm) { 3.5 } else { 0.0 });
        let error_mm = fit_edge(&points, 900.0).unwrap().origin.x - (EDGE_X_MM - EDGE_EROSION_MM);
        assert!(error_mm.abs() < 0.5, "{error_mm} mm");
    }

    #[test]
    fn uncertainty_grows_beyond_the_observed_heights() {
        let mut points = sample_rib(|_| 0.0);
        points.retain(|point| point.z > FRUIT.centre.z + 30.0);
        let edge = fit_edge(&points, 900.0).unwrap();
        let observed_mm = edge.compute_uncertainty_mm(FRUIT.centre.z + 60.0);
        assert!(edge.compute_uncertainty_mm(FRUIT.centre.z - 60.0) > observed_mm + 4.0);
    }

    #[test]
    fn occluded_edge_is_rejected() {
        assert!(fit_edge(&sample_rib(|_| 0.0), 200.0).is_none());
    }

    #[test]
    fn edge_beyond_the_longest_stalk_is_rejected() {
        assert!(fit_edge(&sample_rib(|_| 60.0), 900.0).is_none());
    }
}
