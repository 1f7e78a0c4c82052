//! A depth image with its camera pose, and the visibility queries on it.

use std::array::from_fn;
use std::time::Duration;

use geometry::{CameraPose, DepthFrame, Intrinsics, Point, Vector};
use nalgebra::Vector3;
use settings::{DepthNoise, SensorModel};

/// Adding 2²³ rounds a small non-negative `f32` to an integer, which its low mantissa bits then hold.
/// Unlike a cast, this vectorises.
const ROUNDING_BIAS: f32 = (1 << 23) as f32;
/// A point is occluded if a surface lies further than this in front of it.
const OCCLUSION_MARGIN_MM: f64 = 15.0;
/// A point is in free space if its ray is free for more than this beyond it.
const FREE_SPACE_MARGIN_MM: f64 = 25.0;
/// A hole may be this much wider than the stereo shadow that explains it, for pixels with no match.
const HOLE_TOLERANCE_PX: f32 = 9.0;
/// Adjacent pixels on one surface differ by less than this fraction of their depth.
const MAX_SURFACE_DEPTH_STEP: f32 = 0.03;
/// A smaller value is not a measurement.
const MIN_VALID_DEPTH_MM: f32 = 1.0;

/// A low-resolution depth image in the base frame.
#[derive(Clone, Debug)]
pub struct PosedDepthImage {
    /// The time of the exposure.
    pub exposed_at: Duration,
    /// The camera's pose at `exposed_at`.
    pub camera: CameraPose,
    pub(crate) intrinsics: Intrinsics,
    /// The noise of the full-resolution frame from which this was subsampled.
    pub(crate) noise: DepthNoise,
    depth_mm: Vec<f32>,
    /// The depth up to which each ray is known to be free: `depth_mm` with its holes filled.
    pub(crate) free_depth_mm: Vec<f32>,
}

/// One back-projected pixel.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DepthSample {
    pub position: Point,
    /// False for a flying pixel at a depth discontinuity.
    pub is_on_surface: bool,
}

impl PosedDepthImage {
    /// Attaches the pose `camera` to `frame`.
    pub fn new(frame: DepthFrame, camera: CameraPose, sensor: &SensorModel) -> Self {
        let DepthFrame { exposed_at, intrinsics, depth_mm } = frame;
        let mut free_depth_mm = depth_mm.clone();
        let disparity_scale = (intrinsics.focal_px[0] * intrinsics.baseline_mm) as f32;
        for row in free_depth_mm.chunks_mut(intrinsics.width) {
            fill_holes(row, disparity_scale, sensor.min_range_mm as f32);
        }
        let focal_px = intrinsics.focal_px.map(|px| px * DepthFrame::DOWNSAMPLE_FACTOR as f64);
        let noise = sensor.compute_depth_noise(&Intrinsics { focal_px, ..intrinsics });
        Self { exposed_at, camera, intrinsics, noise, depth_mm, free_depth_mm }
    }

    /// See [`Intrinsics::project_homogeneous`].
    pub(crate) fn project_homogeneous(&self, point: &Point) -> Vector3<f32> {
        self.intrinsics.project_homogeneous(self.camera.to_optical(point)).cast()
    }

    /// The bilinearly interpolated depth minus the depth of each of `N` points; NaN where none was measured.
    /// The points are homogeneous, in structure-of-arrays form, so that all steps but the gather vectorise.
    #[inline(always)]
    pub(crate) fn compute_depth_residuals_mm<const N: usize>(
        &self,
        [scaled_xs, scaled_ys, depths_mm]: [[f32; N]; 3],
    ) -> [f32; N] {
        let Intrinsics { width, height, .. } = self.intrinsics;
        let (columns, x_weights) = split_pixel_coordinates(scaled_xs, depths_mm, width);
        let (rows, y_weights) = split_pixel_coordinates(scaled_ys, depths_mm, height);
        let pixel_indices: [u32; N] = from_fn(|lane| {
            (rows[lane] * width as f32 + columns[lane] + ROUNDING_BIAS).to_bits()
                - ROUNDING_BIAS.to_bits()
        });
        // Top left, top right, bottom left and bottom right.
        let mut corners = [[0.0; N]; 4];
        for (lane, pixel_index) in pixel_indices.into_iter().enumerate() {
            let window = &self.depth_mm[pixel_index as usize..][..width + 2];
            corners[0][lane] = window[0];
            corners[1][lane] = window[1];
            corners[2][lane] = window[width];
            corners[3][lane] = window[width + 1];
        }
        from_fn(|lane| {
            let [top_mm, bottom_mm] = [0, 2].map(|left| {
                corners[left][lane] * (1.0 - x_weights[lane])
                    + corners[left + 1][lane] * x_weights[lane]
            });
            top_mm * (1.0 - y_weights[lane]) + bottom_mm * y_weights[lane] - depths_mm[lane]
        })
    }

    /// [`Self::compute_depth_residuals_mm`] for one point in the base frame.
    pub(crate) fn compute_depth_residual_mm(&self, point: &Point) -> f32 {
        let homogeneous = self.project_homogeneous(point);
        self.compute_depth_residuals_mm([[homogeneous.x], [homogeneous.y], [homogeneous.z]])[0]
    }

    /// Whether `point` is in the frustum of both stereo cameras, and not behind the cup.
    pub fn is_in_frustum(&self, point: &Point) -> bool {
        self.is_in_frustum_from(&self.camera, point)
    }

    /// [`Self::is_in_frustum`] for the same camera at the pose `camera`.
    pub fn is_in_frustum_from(&self, camera: &CameraPose, point: &Point) -> bool {
        self.intrinsics.is_in_stereo_frustum(camera.to_optical(point))
            && self
                .project_to_pixel(camera, point)
                .is_some_and(|(index, _)| self.free_depth_mm[index] >= 0.0)
    }

    /// The index of the pixel onto which `point` projects from `camera`, and the point's depth.
    fn project_to_pixel(&self, camera: &CameraPose, point: &Point) -> Option<(usize, f64)> {
        let optical = camera.to_optical(point);
        let [x, y] =
            self.intrinsics.project(optical).filter(|_| self.intrinsics.is_in_frustum(optical))?;
        Some((y as usize * self.intrinsics.width + x as usize, optical.depth_mm()))
    }

    /// How far beyond `point` its ray is free. Negative if a surface lies in front of it.
    pub(crate) fn measure_free_distance_mm(&self, point: &Point) -> Option<f64> {
        let (index, depth_mm) = self.project_to_pixel(&self.camera, point)?;
        Some(f64::from(self.free_depth_mm[index]) - depth_mm)
    }

    /// For the points `start + i * step`: the depth of each whose ray is free, in both stereo cameras, to
    /// within `tolerance_mm` of it.
    pub(crate) fn trace_visible_depths(
        &self,
        start: Point,
        step: Vector,
        tolerance_mm: f32,
    ) -> impl Iterator<Item = Option<f32>> {
        let Intrinsics { width, height, focal_px, baseline_mm, .. } = self.intrinsics;
        let first = self.project_homogeneous(&start);
        let increment = self.project_homogeneous(&(start + step)) - first;
        // A homogeneous x below this is outside the right camera's image.
        let min_x = (focal_px[0] * baseline_mm) as f32;
        (0_u16..).map(move |index| {
            let [x, y, depth_mm] = (first + increment * f32::from(index)).into();
            let is_inside = x >= min_x
                && y >= 0.0
                && x < width as f32 * depth_mm
                && y < height as f32 * depth_mm;
            let pixel_index = is_inside
                .then(|| (y / depth_mm) as u32 as usize * width + (x / depth_mm) as u32 as usize)?;
            (*self.free_depth_mm.get(pixel_index)? > depth_mm - tolerance_mm).then_some(depth_mm)
        })
    }

    /// Whether no surface lies more than `OCCLUSION_MARGIN_MM` in front of `point`.
    pub fn is_unoccluded(&self, point: &Point) -> bool {
        self.measure_free_distance_mm(point)
            .is_some_and(|distance_mm| distance_mm > -OCCLUSION_MARGIN_MM)
    }

    /// Whether `point` is in both cameras' frustums and is not occluded.
    pub fn is_visible(&self, point: &Point) -> bool {
        self.is_in_frustum(point) && self.is_unoccluded(point)
    }

    /// Whether `point` is in the frustum, behind a measured surface.
    pub fn is_hidden(&self, point: &Point) -> bool {
        self.is_in_frustum(point)
            && self.measure_free_distance_mm(point).is_some_and(|distance_mm| distance_mm < 0.0)
    }

    /// Whether the ray through `point` is free for more than `FREE_SPACE_MARGIN_MM` beyond it.
    pub fn is_free_space(&self, point: &Point) -> bool {
        self.measure_free_distance_mm(point)
            .is_some_and(|distance_mm| distance_mm > FREE_SPACE_MARGIN_MM)
    }

    /// Back-projects every `stride`-th pixel of every `stride`-th row from the pose `camera`, up to
    /// `max_depth_mm`.
    pub(crate) fn sample_points(
        &self,
        camera: CameraPose,
        stride: usize,
        max_depth_mm: f32,
    ) -> impl Iterator<Item = DepthSample> {
        let Intrinsics { width, height, .. } = self.intrinsics;
        let interior = move |size: usize| (1..size.saturating_sub(1)).step_by(stride);
        let pixels = interior(height).flat_map(move |y| interior(width).map(move |x| (x, y)));
        pixels.filter_map(move |(x, y)| {
            let index = y * width + x;
            let depth_mm = self.depth_mm[index];
            if !(MIN_VALID_DEPTH_MM..=max_depth_mm).contains(&depth_mm) {
                return None;
            }
            let is_on_surface =
                [index - 1, index + 1, index - width, index + width].iter().all(|neighbour| {
                    (self.depth_mm[*neighbour] - depth_mm).abs() < MAX_SURFACE_DEPTH_STEP * depth_mm
                });
            let optical =
                self.intrinsics.back_project([x as f64 + 0.5, y as f64 + 0.5], depth_mm.into());
            Some(DepthSample { position: camera.to_base(optical), is_on_surface })
        })
    }
}

/// Divides homogeneous coordinates by `depths_mm`, and splits each into its integer and fractional parts.
/// Outside an axis of `size_px`, the integer part is 0 and the fractional part is NaN.
#[inline(always)]
fn split_pixel_coordinates<const N: usize>(
    scaled: [f32; N],
    depths_mm: [f32; N],
    size_px: usize,
) -> ([f32; N], [f32; N]) {
    let pixels: [f32; N] = from_fn(|lane| scaled[lane] / depths_mm[lane] - 0.5);
    let is_inside: [bool; N] =
        from_fn(|lane| (pixels[lane] >= 0.0) & (pixels[lane] < (size_px - 1) as f32));
    let pixels: [f32; N] = from_fn(|lane| if is_inside[lane] { pixels[lane] } else { 0.0 });
    let rounded: [f32; N] = from_fn(|lane| pixels[lane] + ROUNDING_BIAS - ROUNDING_BIAS);
    let floors: [f32; N] = from_fn(|lane| rounded[lane] - f32::from(rounded[lane] > pixels[lane]));
    let fractions =
        from_fn(|lane| if is_inside[lane] { pixels[lane] - floors[lane] } else { f32::NAN });
    (floors, fractions)
}

/// Fills each run of NaN in `row`, from right to left. A small hole, or the stereo shadow of a nearer
/// surface, is free up to the nearest adjacent depth. Any other hole gets no free depth.
/// The disparity of a pixel is `disparity_scale` over its depth.
fn fill_holes(row: &mut [f32], disparity_scale: f32, min_range_mm: f32) {
    // Over the pixels to the right: the minimum column in the right camera's image, and its depth.
    let mut occluder_column_px = f32::INFINITY;
    let mut occluder_depth_mm = f32::INFINITY;
    let mut end = row.len();
    while let Some(last) = end.checked_sub(1) {
        let start = end - row[..end].iter().rev().take_while(|depth_mm| depth_mm.is_nan()).count();
        if start == end {
            let right_column_px = last as f32 - disparity_scale / row[last].max(min_range_mm);
            if right_column_px <= occluder_column_px {
                occluder_column_px = right_column_px;
                occluder_depth_mm = row[last];
            }
            end = last;
            continue;
        }
        let (left_depth_mm, shadow_start_px) = match start.checked_sub(1) {
            Some(left) => (row[left], occluder_column_px + disparity_scale / row[left]),
            // A hole at the left border is outside the right camera's image.
            None if occluder_column_px <= HOLE_TOLERANCE_PX => (f32::INFINITY, 0.0),
            None => (f32::INFINITY, f32::INFINITY),
        };
        let is_explained = shadow_start_px.min(end as f32) - start as f32 <= HOLE_TOLERANCE_PX;
        let nearest_mm = left_depth_mm.min(occluder_depth_mm);
        row[start..end].fill(if is_explained { nearest_mm } else { nearest_mm.min(0.0) });
        end = start;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The free depth in a hole of `width_px` between a background at 500 mm and an occluder at 250 mm.
    fn fill_hole(width_px: usize) -> f32 {
        let mut row =
            [vec![500.0; 3], vec![f32::NAN; width_px], vec![400.0, 250.0, 250.0]].concat();
        fill_holes(&mut row, 10_000.0, 100.0);
        row[3]
    }

    #[test]
    fn stereo_shadow_is_free_up_to_its_occluder() {
        assert_eq!(fill_hole(25), 250.0);
    }

    #[test]
    fn hole_wider_than_the_shadow_has_no_free_depth() {
        assert_eq!(fill_hole(35), 0.0);
    }
}
