//! Detects horizontal wires in a rolled view: ridge detection in the depth image, then RANSAC line fits.
//!
//! A wire is a few pixels wide, so the filter for flying pixels removes it from the point cloud. Beyond
//! its observed ends it is extended along the row, since a short segment's direction is too uncertain.

use geometry::{CameraPose, CollisionModel, Frame, Mount, Point, Vector};
use nalgebra::Matrix3;
use settings::can_detect_horizontal_wires;

use crate::obstacle_hypothesis::ObstacleHypothesis;

/// Beyond this depth, a 3 mm wire is much narrower than the stereo matching window.
const WRIST_CAMERA_MAX_DEPTH_MM: f64 = 530.0;
/// A fixed camera cannot move closer, so it accepts a larger error.
const FIXED_CAMERA_MAX_DEPTH_MM: f64 = 720.0;
/// Beyond this depth, the matching window mixes the background into a wire's depth.
const MAX_UNMIXED_DEPTH_MM: f64 = 300.0;
const MIN_WIRE_DIAMETER_MM: f64 = 3.0;
const MATCHING_WINDOW_PX: f64 = 5.0;
/// The relative error of a wire's corrected depth at `WRIST_CAMERA_MAX_DEPTH_MM`.
const MAX_RELATIVE_DEPTH_ERROR: f64 = 0.07;

const COLUMN_STRIDE_PX: usize = 4;
/// A ridge's half width is at most this size plus this blur.
const MAX_RIDGE_HALF_WIDTH_MM: f64 = 3.0;
const BLUR_PX: usize = 3;
/// Both sides of a ridge lie behind it by at least this fraction of its depth.
const MIN_RIDGE_PROMINENCE: f32 = 0.06;
/// A smaller value is not a measurement.
const MIN_VALID_DEPTH_MM: f64 = 1.0;

const RANSAC_ITERATION_COUNT: usize = 400;
/// Two primes, whose multiples index point pairs from the whole image, deterministically.
const SAMPLING_STRIDES: [usize; 2] = [7919, 104_729];
const MIN_PAIR_DISTANCE_MM: f64 = 45.0;
/// Maximum z component of a line's unit direction.
const MAX_SLOPE: f64 = 0.3;
const INLIER_TOLERANCE_MM: f64 = 2.5;
/// Along the ray, the tolerance grows by this fraction of the range beyond `MAX_UNMIXED_DEPTH_MM`.
const DEPTH_TOLERANCE_GROWTH: f64 = 0.1;
const MIN_INLIER_COUNT: usize = 20;
const MAX_WIRE_COUNT: usize = 8;

/// A wire's hypothesis extends this far in each direction, with points at this spacing.
const WIRE_HALF_LENGTH_MM: f64 = 1000.0;
const POINT_SPACING_MM: f64 = 4.0;
/// Copies of the wire at this spacing along the ray cover its depth error.
const LAYER_SPACING_MM: f64 = 6.0;

/// Whether a frame from `robot`'s camera that has `point` in view would show a wire through it.
pub fn can_detect_wire(robot: &CollisionModel, point: &Point) -> bool {
    can_detect_horizontal_wires(robot) && is_in_detection_range(&robot.camera, robot.mount, point)
}

pub fn is_in_detection_range(camera: &CameraPose, mount: Mount, point: &Point) -> bool {
    camera.to_optical(point).depth_mm()
        < (1.0 - MAX_RELATIVE_DEPTH_ERROR) * get_max_detection_depth_mm(mount)
}

/// The depth up to which wires are detected.
pub fn get_max_detection_depth_mm(mount: Mount) -> f64 {
    match mount {
        Mount::Wrist => WRIST_CAMERA_MAX_DEPTH_MM,
        Mount::Fixed => FIXED_CAMERA_MAX_DEPTH_MM,
    }
}

/// Fits up to `MAX_WIRE_COUNT` wires to `ridges`, which were observed from `camera`, by sequential RANSAC.
pub fn detect_wires(ridges: &[Point], camera: &CameraPose) -> Vec<ObstacleHypothesis> {
    let mut remaining = ridges.to_vec();
    let mut wires = Vec::new();
    while wires.len() < MAX_WIRE_COUNT
        && let Some(line) = fit_line_ransac(&remaining, camera)
    {
        let inliers: Vec<Point> =
            remaining.extract_if(.., |point| line.is_inlier(point, camera)).collect();
        wires.push(build_hypothesis(&line, &inliers, camera));
    }
    wires
}

/// Samples the volume in which the wire through `inliers` may lie.
fn build_hypothesis(line: &WireLine, inliers: &[Point], camera: &CameraPose) -> ObstacleHypothesis {
    let positions_mm = inliers.iter().map(|point| (point - line.origin).dot(&line.direction));
    let min_mm = positions_mm.clone().fold(0.0, f64::min);
    let max_mm = positions_mm.fold(0.0, f64::max);
    let depth_mm = camera.to_optical(&line.origin).depth_mm();
    let mixing =
        (depth_mm - MAX_UNMIXED_DEPTH_MM) / (WRIST_CAMERA_MAX_DEPTH_MM - MAX_UNMIXED_DEPTH_MM);
    let relative_error = MAX_RELATIVE_DEPTH_ERROR * mixing.clamp(0.0, 1.0);
    let layer_count = (relative_error * depth_mm / LAYER_SPACING_MM) as i32;
    let step_count = (WIRE_HALF_LENGTH_MM / POINT_SPACING_MM) as i32;
    let mut points = Vec::new();
    for layer in -layer_count..=layer_count {
        let layer_origin = line.origin
            + (camera.origin() - line.origin) * f64::from(layer) * LAYER_SPACING_MM / depth_mm;
        points.extend((-step_count..=step_count).map(|step| {
            let position_mm = f64::from(step) * POINT_SPACING_MM;
            let observed_mm = position_mm.clamp(min_mm, max_mm);
            layer_origin
                + line.direction * observed_mm
                + Vector::y() * (position_mm - observed_mm) * line.direction.y.signum()
        }));
    }
    ObstacleHypothesis { center: line.origin, points }
}

#[derive(Clone, Default)]
struct ColumnScan {
    /// Rows above this belong to the column's last ridge.
    next_row: usize,
    ridges: Vec<Point>,
}

/// The crests of thin objects that cross the image's columns.
pub fn detect_ridges(frame: &Frame, camera: &CameraPose, mount: Mount) -> Vec<Point> {
    let intrinsics = &frame.intrinsics;
    let focal_px = intrinsics.focal_px[1];
    let max_depth_mm = get_max_detection_depth_mm(mount);
    // Against the sky, a wire at `max_depth_mm` has this mixed depth.
    let max_measured_mm =
        max_depth_mm * max_depth_mm * MATCHING_WINDOW_PX / MIN_WIRE_DIAMETER_MM / focal_px;
    // All columns advance together, so that the image is read in memory order.
    let mut columns = vec![ColumnScan::default(); intrinsics.width.div_ceil(COLUMN_STRIDE_PX)];
    for (y, row) in frame.depth_mm.chunks_exact(intrinsics.width).enumerate() {
        let samples = row.iter().copied().enumerate().step_by(COLUMN_STRIDE_PX);
        for ((x, depth_mm), column) in samples.zip(&mut columns) {
            if y < column.next_row
                || !(MIN_VALID_DEPTH_MM..max_measured_mm).contains(&depth_mm.into())
            {
                continue;
            }
            let get_depth_mm = |y: usize| {
                frame.depth_mm.get(y * intrinsics.width + x).copied().unwrap_or(f32::NAN)
            };
            let half_width_px = BLUR_PX
                + (MAX_RIDGE_HALF_WIDTH_MM * focal_px / f64::from(depth_mm)) as u32 as usize;
            let top = y.saturating_sub(half_width_px);
            let bottom = y + half_width_px;
            // One side may be the wire's stereo shadow. `min` ignores its NaN.
            let background_mm = get_depth_mm(top).min(get_depth_mm(bottom));
            let is_crest = background_mm > depth_mm * (1.0 + MIN_RIDGE_PROMINENCE)
                && !(top..bottom).any(|other_y| get_depth_mm(other_y) < depth_mm);
            if !is_crest {
                continue;
            }
            let corrected_mm =
                correct_mixed_pixel_depth(depth_mm.into(), background_mm.into(), focal_px);
            if corrected_mm < max_depth_mm {
                let crest = intrinsics.back_project([x as f64 + 0.5, y as f64 + 0.5], corrected_mm);
                column.ridges.push(camera.to_base(crest));
            }
            column.next_row = bottom;
        }
    }
    columns.into_iter().flat_map(|column| column.ridges).collect()
}

/// The depth at which a wire of `MIN_WIRE_DIAMETER_MM`, mixed with `background_mm`, reads `measured_mm`.
fn correct_mixed_pixel_depth(measured_mm: f64, background_mm: f64, focal_px: f64) -> f64 {
    // The wire fills the matching window up to this depth, and a fraction of it beyond. Inverse depths
    // mix linearly, which gives a quadratic equation for the wire's inverse depth.
    let filling_depth_mm = MIN_WIRE_DIAMETER_MM * focal_px / MATCHING_WINDOW_PX;
    let background = background_mm.recip();
    let discriminant =
        background * background + 4.0 * (measured_mm.recip() - background) / filling_depth_mm;
    let inverse_depth = (background + discriminant.sqrt()) / 2.0;
    inverse_depth.recip().min(measured_mm)
}

struct WireLine {
    origin: Point,
    direction: Vector,
}

impl WireLine {
    /// Tests the residuals along and across the camera's ray separately, since depth is much less accurate.
    fn is_inlier(&self, point: &Point, camera: &CameraPose) -> bool {
        let residual = (point - self.origin).cross(&self.direction);
        let ray = (point - camera.origin()).cross(&self.direction);
        let along_ray_mm = residual.dot(&ray) / ray.norm();
        let across_ray_mm = (residual.norm_squared() - along_ray_mm.powi(2)).max(0.0).sqrt();
        let mixed_range_mm = (ray.norm() - MAX_UNMIXED_DEPTH_MM).max(0.0);
        across_ray_mm < INLIER_TOLERANCE_MM
            && along_ray_mm.abs() < INLIER_TOLERANCE_MM + DEPTH_TOLERANCE_GROWTH * mixed_range_mm
    }
}

/// The near-horizontal line with the most inliers among `points`, refined by total least squares.
fn fit_line_ransac(points: &[Point], camera: &CameraPose) -> Option<WireLine> {
    if points.is_empty() {
        return None;
    }
    let candidates = (0..RANSAC_ITERATION_COUNT).filter_map(|iteration| {
        let [first, second] =
            SAMPLING_STRIDES.map(|stride| points[iteration * stride % points.len()]);
        let direction = (second - first).try_normalize(MIN_PAIR_DISTANCE_MM)?;
        (direction.z.abs() <= MAX_SLOPE).then_some(WireLine { origin: first, direction })
    });
    let inliers = candidates
        .map(|line| {
            Vec::from_iter(points.iter().copied().filter(|point| line.is_inlier(point, camera)))
        })
        .max_by_key(Vec::len)
        .filter(|inliers| inliers.len() >= MIN_INLIER_COUNT)?;
    let mean = inliers.iter().map(|point| point.coords).sum::<Vector>() / inliers.len() as f64;
    let scatter: Matrix3<f64> =
        inliers.iter().map(|point| (point.coords - mean) * (point.coords - mean).transpose()).sum();
    let eigen = scatter.symmetric_eigen();
    Some(WireLine {
        origin: mean.into(),
        direction: eigen.eigenvectors.column(eigen.eigenvalues.imax()).into(),
    })
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::time::Duration;

    use geometry::Intrinsics;

    use super::*;
    use crate::observation::create_camera_at_origin;

    const INTRINSICS: Intrinsics = Intrinsics {
        width: 640,
        height: 120,
        focal_px: [700.0; 2],
        centre_px: [320.0, 60.0],
        baseline_mm: 63.0,
    };
    const BACKGROUND_MM: f32 = 900.0;

    /// Runs the detector on a wall with a band at `depth_mm` that covers `rows` and `columns`.
    fn detect_band(
        depth_mm: f32,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Vec<ObstacleHypothesis> {
        let Intrinsics { width, height, .. } = INTRINSICS;
        let get_depth_mm = |index: usize| {
            let is_on_band = rows.contains(&(index / width)) && columns.contains(&(index % width));
            if is_on_band { depth_mm } else { BACKGROUND_MM }
        };
        let frame = Frame {
            exposed_at: Duration::ZERO,
            intrinsics: INTRINSICS,
            rgb: Vec::new(),
            depth_mm: (0..width * height).map(get_depth_mm).collect(),
        };
        let camera = create_camera_at_origin();
        detect_wires(&detect_ridges(&frame, &camera, Mount::Wrist), &camera)
    }

    fn measure_distance_mm(wire: &ObstacleHypothesis, position: Point) -> f64 {
        wire.points.iter().map(|point| (point - position).norm()).fold(f64::MAX, f64::min)
    }

    #[test]
    fn wire_is_located_and_extended_beyond_the_image() {
        let wires = detect_band(280.0, 57..64, 0..640);
        assert_eq!(wires.len(), 1);
        for y_mm in [0.0, -800.0, 800.0] {
            let distance_mm = measure_distance_mm(&wires[0], Point::new(280.0, y_mm, 0.0));
            assert!(distance_mm < 3.0, "{distance_mm} mm at y = {y_mm} mm");
        }
    }

    #[test]
    fn mixed_depth_of_a_distant_wire_is_corrected() {
        // At 500 mm a 3 mm wire is 4.2 px wide, and fills that fraction of the 5 px window.
        let fraction = 4.2 / 5.0;
        let measured_mm = 1.0 / (fraction / 500.0 + (1.0 - fraction) / BACKGROUND_MM);
        let wires = detect_band(measured_mm, 58..63, 0..640);
        assert_eq!(wires.len(), 1);
        assert!((wires[0].center.x - 500.0).abs() < 1.0, "{}", wires[0].center);
    }

    #[test]
    fn wide_band_is_not_a_wire() {
        assert!(detect_band(280.0, 30..90, 0..640).is_empty());
    }

    #[test]
    fn short_ridge_is_not_a_wire() {
        assert!(detect_band(280.0, 57..64, 280..360).is_empty());
    }
}
