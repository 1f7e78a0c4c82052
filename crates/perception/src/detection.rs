//! Locates the detector's boxes in depth.

use detector::Rect;
use geometry::{Intrinsics, Point, Vector};
use ripeness::{ColorClass, SkinArea};

use crate::obstacle_hypothesis::ObstacleHypothesis;
use crate::point::{ColoredPoint, PointSampler, WORKSPACE_RADIUS_MM};
use settings::CropProfile;

/// The number of samples along the longer side of a box.
const SAMPLES_PER_SIDE: f32 = 48.0;
/// Samples lie within this multiple of the ellipse that is inscribed in the box.
const MAX_ELLIPSE_RADIUS: f32 = 1.05;
/// A sample's weight falls linearly from the box's centre to zero at this multiple of that ellipse.
const ZERO_WEIGHT_RADIUS: f32 = 1.2;
/// A ripe-coloured sample is this much likelier to be on the fruit than any other.
const RIPE_COLOR_WEIGHT: f32 = 5.0;
/// A box needs this many points on one surface to be located.
const MIN_POINT_COUNT: usize = 40;
/// It also needs depth on this fraction of the samples within this multiple of the ellipse. Without,
/// the fruit is a hole in the depth, and the valid points are on what surrounds it.
pub const MIN_CORE_DEPTH_FRACTION: f64 = 0.25;
const CORE_RADIUS: f32 = 0.6;
/// The centre of a sphere is this many radii behind the median depth of its visible half: 1/√2.
const CENTER_OFFSET_RADII: f64 = std::f64::consts::FRAC_1_SQRT_2;
/// Two boxes are of different fruit if their intersection is below this fraction of the smaller.
const MAX_NEIGHBOR_OVERLAP: f32 = 0.6;
/// A box that ends within this distance of the image's border is clipped by it.
const BORDER_PX: f32 = 2.0;
/// The volume of a box with no depth spans this many sigmas of the crop's width each way.
const HYPOTHESIS_SIGMAS: f64 = 2.0;
const HYPOTHESIS_STEP_MM: f64 = 12.0;
const HYPOTHESIS_GRID_STEPS: u32 = 8;

/// One bounding box, with its class vote and its skin area.
#[derive(Clone, Debug)]
pub struct Detection2d {
    /// Left, top, right and bottom, in pixels.
    pub bbox: [f32; 4],
    /// The detector's score, negative for a class that is not to be picked.
    pub vote: f32,
    /// The skin in the whole box.
    pub skin: SkinArea,
}

impl Detection2d {
    /// `bbox` as a rectangle.
    pub fn rect(&self) -> Rect {
        let [left, top, right, bottom] = self.bbox;
        Rect::new(left, top, right, bottom)
    }
}

/// A point in a box.
#[derive(Clone, Copy, Debug)]
pub struct SurfacePoint {
    /// The position and the colour class.
    pub point: ColoredPoint,
    /// The skin around this sample.
    pub skin: SkinArea,
}

/// A box with the points in it that lie on its fruit.
#[derive(Clone, Debug)]
pub struct Detection3d {
    /// The box in the image.
    pub image: Detection2d,
    /// The body's centre, from the box and the median depth alone.
    pub coarse_center: Point,
    /// The body's radius, from the box and the median depth alone.
    pub coarse_radius_mm: f64,
    /// The mean side of the box at the range of `coarse_center`; `None` if it is clipped on both axes.
    pub outline_mm: Option<f64>,
    /// The samples on the fruit's surface.
    pub points: Vec<SurfacePoint>,
}

/// A box whose depth has too few valid points.
#[derive(Clone, Debug)]
pub struct DepthlessDetection {
    /// The box in the image.
    pub image: Detection2d,
    /// The fraction of the samples within `CORE_RADIUS` of the box's centre that have depth.
    pub core_depth_fraction: f64,
    /// Where a fruit of the crop's mean width would fill the box.
    pub nominal_center: Point,
}

/// The distance of a pixel from the centre of `rect`, in radii of its inscribed ellipse.
fn compute_ellipse_radius(rect: &Rect, x: usize, y: usize) -> f32 {
    let (center_x, center_y) = rect.centre();
    let across = (x as f32 - center_x) / rect.width();
    let down = (y as f32 - center_y) / rect.height();
    2.0 * (across * across + down * down).sqrt()
}

/// Whether two boxes of one frame are far enough apart to be of two fruit.
pub fn are_distinct(first: &Rect, second: &Rect) -> bool {
    first.intersection(second).area() < MAX_NEIGHBOR_OVERLAP * first.area().min(second.area())
}

/// The sampled pixels of `rect` with their ellipse radii, except those nearer to the centre of one
/// of the frame's other `boxes`, so that touching fruit do not share points.
fn sample_pixels(rect: &Rect, boxes: &[Rect]) -> Vec<(usize, usize, f32)> {
    let neighbors: Vec<&Rect> = boxes
        .iter()
        .filter(|other| rect.intersection(other).area() > 0.0 && are_distinct(rect, other))
        .collect();
    let stride = ((rect.width().max(rect.height()) / SAMPLES_PER_SIDE) as usize).max(1);
    let span = |from: f32, to: f32| (from as usize..to as usize).step_by(stride);
    span(rect.top, rect.bottom)
        .flat_map(|y| {
            span(rect.left, rect.right).map(move |x| (x, y, compute_ellipse_radius(rect, x, y)))
        })
        .filter(|(x, y, radius)| {
            *radius < MAX_ELLIPSE_RADIUS
                && neighbors.iter().all(|other| compute_ellipse_radius(other, *x, *y) >= *radius)
        })
        .collect()
}

/// The points in the depth interval of `thickness_mm` that has the most weight, nearest first. A
/// box also contains what is before and behind its fruit.
fn select_depth_layer(
    mut samples: Vec<(SurfacePoint, f32)>,
    thickness_mm: f64,
) -> Vec<SurfacePoint> {
    // Positive floats are ordered as their bits.
    samples.sort_by_cached_key(|(sample, _)| (sample.point.depth_mm as f32).to_bits());
    let mut best = 0..0;
    let mut best_weight = 0.0;
    let mut end = 0;
    let mut weight = 0.0;
    for (start, (nearest, nearest_weight)) in samples.iter().enumerate() {
        while samples.get(end).is_some_and(|(sample, _)| {
            sample.point.depth_mm < nearest.point.depth_mm + thickness_mm
        }) {
            weight += samples[end].1;
            end += 1;
        }
        if weight > best_weight {
            best = start..end;
            best_weight = weight;
        }
        weight -= nearest_weight;
    }
    samples[best].iter().map(|(sample, _)| *sample).collect()
}

fn measure_core_depth_fraction(sampler: &PointSampler, pixels: &[(usize, usize, f32)]) -> f64 {
    let core = pixels.iter().filter(|(.., radius)| *radius < CORE_RADIUS);
    let valid_count =
        core.clone().filter(|(x, y, _)| sampler.frame.get_depth_mm(*x, *y).is_some()).count();
    valid_count as f64 / core.count().max(1) as f64
}

/// The size of a box on one image axis, per millimetre of depth.
struct BoxSide {
    size_per_depth: f64,
    is_clipped: bool,
}

/// The diameter of the sphere that is tangent to each pair of opposite sides. Away from the optical
/// axis this is less than the side in pixels times depth over focal length.
fn measure_sides(rect: &Rect, intrinsics: &Intrinsics) -> [BoxSide; 2] {
    let measure = |axis: usize, from: f32, to: f32, image_size: usize| {
        let angle = |px: f32| {
            ((f64::from(px) - intrinsics.centre_px[axis]) / intrinsics.focal_px[axis]).atan()
        };
        let half_angle = (angle(to) - angle(from)) / 2.0;
        BoxSide {
            size_per_depth: 2.0 * half_angle.sin() / angle(from).midpoint(angle(to)).cos(),
            is_clipped: from < BORDER_PX || to > image_size as f32 - BORDER_PX,
        }
    };
    [
        measure(0, rect.left, rect.right, intrinsics.width),
        measure(1, rect.top, rect.bottom, intrinsics.height),
    ]
}

/// The mean of the unclipped sides, or else the longer of the two.
fn combine_sides([across, down]: [BoxSide; 2]) -> BoxSide {
    match (across.is_clipped, down.is_clipped) {
        (false, false) => BoxSide {
            size_per_depth: across.size_per_depth.midpoint(down.size_per_depth),
            is_clipped: false,
        },
        (false, true) => across,
        (true, false) => down,
        (true, true) => BoxSide {
            size_per_depth: across.size_per_depth.max(down.size_per_depth),
            is_clipped: true,
        },
    }
}

/// Locates `rect`, which is one of the frame's `boxes`.
pub fn locate_box(
    sampler: &PointSampler,
    crop: &CropProfile,
    rect: &Rect,
    vote: f32,
    boxes: &[Rect],
) -> Result<Detection3d, DepthlessDetection> {
    let pixels = sample_pixels(rect, boxes);
    let skin_map = sampler.classifier.measure_box(rect.edges());
    let image = Detection2d { bbox: rect.edges(), vote, skin: skin_map.sum_area() };
    let samples = pixels.iter().filter_map(|(x, y, radius)| {
        let point = sampler.sample_point(*x, *y)?;
        let is_ripe_color = matches!(point.color_class, ColorClass::Red | ColorClass::YellowBrown);
        let color_weight = if is_ripe_color { RIPE_COLOR_WEIGHT } else { 1.0 };
        Some((
            SurfacePoint { point, skin: skin_map.sample_at(*x, *y) },
            (ZERO_WEIGHT_RADIUS - radius) * color_weight,
        ))
    });
    let points = select_depth_layer(samples.collect(), crop.width_mm.mean);

    let intrinsics = &sampler.frame.intrinsics;
    let side = combine_sides(measure_sides(rect, intrinsics));
    let radius_per_depth = side.size_per_depth / crop.outline_ratio.mean / 2.0;
    let (center_x, center_y) = rect.centre();
    let center_at = |depth_mm: f64| {
        sampler
            .camera
            .to_base(intrinsics.back_project([center_x.into(), center_y.into()], depth_mm))
    };
    let core_depth_fraction = measure_core_depth_fraction(sampler, &pixels);
    if points.len() < MIN_POINT_COUNT || core_depth_fraction < MIN_CORE_DEPTH_FRACTION {
        let nominal_center = center_at(crop.width_mm.mean / 2.0 / radius_per_depth);
        return Err(DepthlessDetection { image, core_depth_fraction, nominal_center });
    }
    let surface_depth_mm = points[points.len() / 2].point.depth_mm;
    let center_depth_mm = surface_depth_mm * (1.0 + CENTER_OFFSET_RADII * radius_per_depth);
    Ok(Detection3d {
        image,
        coarse_center: center_at(center_depth_mm),
        coarse_radius_mm: radius_per_depth * center_depth_mm,
        outline_mm: (!side.is_clipped).then_some(side.size_per_depth * center_depth_mm),
        points,
    })
}

/// The volume that the fruit in `rect` could occupy, if the depth there reads as infinitely far.
pub fn bound_depthless_detection(
    sampler: &PointSampler,
    crop: &CropProfile,
    rect: &Rect,
) -> Option<ObstacleHypothesis> {
    let frame = sampler.frame;
    let Intrinsics { width, height, focal_px, .. } = frame.intrinsics;
    let span = |from: f32, to: f32| {
        (0..=HYPOTHESIS_GRID_STEPS).map(move |step| {
            f64::from(from + (to - from) * step as f32 / HYPOTHESIS_GRID_STEPS as f32)
        })
    };
    let grid = || {
        span(rect.top, rect.bottom)
            .flat_map(move |y| span(rect.left, rect.right).map(move |x| [x, y]))
    };
    let is_far = |[x, y]: &[f64; 2]| {
        frame.depth_mm[(*y as usize).min(height - 1) * width + (*x as usize).min(width - 1)]
            == f32::INFINITY
    };
    let (center_x, center_y) = rect.centre();
    let center = [f64::from(center_x), f64::from(center_y)];
    // The corners of a box may be sky around any fruit, so only its central half is tested.
    let central_grid = || grid().map(|[x, y]| [x.midpoint(center[0]), y.midpoint(center[1])]);
    if 3 * central_grid().filter(is_far).count() < central_grid().count() {
        return None;
    }

    let side_px = f64::from(rect.width().max(rect.height()));
    let depth_for_width = |sigmas: f64| {
        let width_mm = crop.width_mm.mean + sigmas * crop.width_mm.sigma;
        (width_mm * crop.outline_ratio.mean * focal_px[0] / side_px).max(0.0)
    };
    let min_depth_mm = depth_for_width(-HYPOTHESIS_SIGMAS);
    let max_depth_mm = depth_for_width(HYPOTHESIS_SIGMAS).min(WORKSPACE_RADIUS_MM);
    let depths_mm = (0..)
        .map(|step| min_depth_mm + f64::from(step) * HYPOTHESIS_STEP_MM)
        .take_while(|depth_mm| *depth_mm < max_depth_mm);
    let back_project =
        |pixel, depth_mm| sampler.camera.to_base(frame.intrinsics.back_project(pixel, depth_mm));
    Some(ObstacleHypothesis {
        center: back_project(center, min_depth_mm.midpoint(max_depth_mm)),
        points: depths_mm
            .flat_map(|depth_mm| grid().map(move |pixel| back_project(pixel, depth_mm)))
            .collect(),
    })
}

/// The size of one box, as evidence of the size of the body in it.
#[derive(Clone, Copy, Debug)]
pub struct OutlineMeasurement {
    pub size_mm: f64,
    /// The unit vector from the camera to the fruit.
    pub view_direction: Vector,
}
