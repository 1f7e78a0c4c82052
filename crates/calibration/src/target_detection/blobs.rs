//! Blob detection: adaptive thresholding, connected components, and an ellipse test by moments.

use std::f64::consts::PI;
use std::mem;
use std::ops::RangeInclusive;

use geometry::Frame;
use nalgebra::{Matrix2, Vector2};

/// The side of the square blocks that share one threshold.
const BLOCK_SIZE_PX: usize = 32;
/// A block's local mean covers the blocks within this radius, which contain several dots.
const WINDOW_RADIUS_BLOCKS: usize = 2;
/// The interval between the pixels that are sampled for the local mean.
const SAMPLE_STRIDE_PX: usize = 4;
/// Ink is darker than this fraction of the local mean, and shaded paper is brighter.
const THRESHOLD_FRACTION: f64 = 0.6;
/// Subtracted from the threshold, to reject sensor noise on a black background.
const THRESHOLD_OFFSET: f64 = 8.0;
/// Brightness is the green channel, which a Bayer sensor samples most densely.
const GREEN_CHANNEL: usize = 1;
const AREA_RANGE_PX2: RangeInclusive<f64> = 30.0..=20_000.0;
/// The fill ratio is a blob's area over that of the ellipse with the same second moments. It is 1
/// for a disc, and 0.6 for the target's rings.
const MIN_DISC_FILL_RATIO: f64 = 0.9;
const RING_FILL_RATIO_RANGE: RangeInclusive<f64> = 0.35..=0.82;

/// A dark, elliptical connected component.
#[derive(Clone, Copy, Debug)]
pub struct Blob {
    pub centroid_px: Vector2<f64>,
    pub area_px2: f64,
    pub is_ring: bool,
}

/// Finds the dark discs and rings of `frame` that do not touch the image's border.
pub fn find_blobs(frame: &Frame) -> Vec<Blob> {
    let width = frame.intrinsics.width;
    let height = frame.intrinsics.height;
    let dark_mask = compute_dark_mask(frame);
    let mut unvisited = dark_mask.clone();
    let mut blobs = Vec::new();
    let mut component = Vec::new();
    for seed_index in 0..dark_mask.len() {
        if !mem::take(&mut unvisited[seed_index]) {
            continue;
        }
        // A 4-connected flood fill, with `component` as its queue.
        component.clear();
        component.push([seed_index % width, seed_index / width]);
        let mut queue_index = 0;
        let mut touches_border = false;
        while let Some(&[x, y]) = component.get(queue_index) {
            queue_index += 1;
            for [x, y] in [[x.wrapping_sub(1), y], [x + 1, y], [x, y.wrapping_sub(1)], [x, y + 1]] {
                if x >= width || y >= height {
                    touches_border = true;
                } else if mem::take(&mut unvisited[y * width + x]) {
                    component.push([x, y]);
                }
            }
        }
        if !touches_border && AREA_RANGE_PX2.contains(&(component.len() as f64)) {
            blobs.extend(classify_component(&component, |x, y| dark_mask[y * width + x]));
        }
    }
    blobs
}

/// The blob of the pixels in `component`, if its fill ratio is that of a disc or a ring.
fn classify_component(
    component: &[[usize; 2]],
    is_dark: impl Fn(usize, usize) -> bool,
) -> Option<Blob> {
    let pixel_centres =
        component.iter().map(|&[x, y]| Vector2::new(x as f64 + 0.5, y as f64 + 0.5));
    let area_px2 = component.len() as f64;
    let centroid_px = pixel_centres.clone().sum::<Vector2<f64>>() / area_px2;
    let covariance: Matrix2<f64> = pixel_centres
        .map(|pixel| pixel - centroid_px)
        .map(|offset| offset * offset.transpose() / area_px2)
        .sum();
    let fill_ratio = area_px2 / (4.0 * PI * covariance.determinant().sqrt());
    let is_ring = !is_dark(centroid_px.x as usize, centroid_px.y as usize);
    let is_elliptical = if is_ring {
        RING_FILL_RATIO_RANGE.contains(&fill_ratio)
    } else {
        fill_ratio >= MIN_DISC_FILL_RATIO
    };
    is_elliptical.then_some(Blob { centroid_px, area_px2, is_ring })
}

/// For each pixel of `frame`, whether the pixel is darker than its block's threshold.
fn compute_dark_mask(frame: &Frame) -> Vec<bool> {
    let width = frame.intrinsics.width;
    let column_count = width.div_ceil(BLOCK_SIZE_PX);
    let thresholds = compute_block_thresholds(frame);
    let mut mask = Vec::with_capacity(width * frame.intrinsics.height);
    for (y, row) in frame.rgb.as_chunks::<3>().0.chunks(width).enumerate() {
        let row_thresholds = &thresholds[y / BLOCK_SIZE_PX * column_count..];
        for (pixels, threshold) in row.chunks(BLOCK_SIZE_PX).zip(row_thresholds) {
            mask.extend(pixels.iter().map(|pixel| pixel[GREEN_CHANNEL] < *threshold));
        }
    }
    mask
}

/// The brightness samples of one or more blocks.
#[derive(Clone, Copy, Default)]
struct BrightnessSum {
    total: f64,
    sample_count: f64,
}

/// The threshold of each block of `frame`, in row-major order.
fn compute_block_thresholds(frame: &Frame) -> Vec<u8> {
    let column_count = frame.intrinsics.width.div_ceil(BLOCK_SIZE_PX);
    let row_count = frame.intrinsics.height.div_ceil(BLOCK_SIZE_PX);
    let mut blocks = vec![BrightnessSum::default(); column_count * row_count];
    for y in (0..frame.intrinsics.height).step_by(SAMPLE_STRIDE_PX) {
        for x in (0..frame.intrinsics.width).step_by(SAMPLE_STRIDE_PX) {
            let block = &mut blocks[y / BLOCK_SIZE_PX * column_count + x / BLOCK_SIZE_PX];
            block.total += f64::from(frame.get_color(x, y)[GREEN_CHANNEL]);
            block.sample_count += 1.0;
        }
    }
    let window_range = |centre: usize, count: usize| {
        centre.saturating_sub(WINDOW_RADIUS_BLOCKS)..count.min(centre + WINDOW_RADIUS_BLOCKS + 1)
    };
    let compute_threshold = |block_index: usize| {
        let mut window = BrightnessSum::default();
        for row in window_range(block_index / column_count, row_count) {
            for column in window_range(block_index % column_count, column_count) {
                let block = blocks[row * column_count + column];
                window.total += block.total;
                window.sample_count += block.sample_count;
            }
        }
        (THRESHOLD_FRACTION * window.total / window.sample_count - THRESHOLD_OFFSET) as u8
    };
    (0..blocks.len()).map(compute_threshold).collect()
}
