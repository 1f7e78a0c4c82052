//! Estimates the global translation between consecutive images by coarse-to-fine block matching.

use image::RgbImage;
use nalgebra::Vector2;

const FINE_WIDTH_PX: usize = 256;
const MIN_FINE_HEIGHT_PX: usize = 16;
const MAX_FINE_HEIGHT_PX: usize = 4 * FINE_WIDTH_PX;
/// Each pixel of the fine level averages this many samples per axis of the source image.
const SAMPLES_PER_AXIS: usize = 2;
/// The ratio of the fine level's size to the coarse level's.
const PYRAMID_FACTOR: usize = 4;
/// The search radius in the fine level, around the coarse result.
const REFINEMENT_RADIUS_PX: isize = 3;
/// The cost per pixel of L1 distance from the search centre. It only breaks ties.
const TIE_BREAK_COST: f32 = 1e-3;
/// The green channel approximates the luminance.
const GREEN_CHANNEL: usize = 1;

/// A translation in whole pixels: right and down.
type Shift = [isize; 2];

struct GrayImage {
    width: usize,
    /// Row-major.
    pixels: Vec<u8>,
}

impl GrayImage {
    /// Downsamples by a box filter: each pixel is the mean of a square of `block_size` samples per side.
    fn from_block_means(
        width: usize,
        height: usize,
        block_size: usize,
        get_sample: impl Fn(usize, usize) -> u8,
    ) -> Self {
        let block_area = block_size * block_size;
        let compute_mean = |pixel_index: usize| {
            let left = pixel_index % width * block_size;
            let top = pixel_index / width * block_size;
            let samples = (0..block_area)
                .map(|index| get_sample(left + index % block_size, top + index / block_size));
            (samples.map(u16::from).sum::<u16>() / block_area as u16) as u8
        };
        Self { width, pixels: (0..width * height).map(compute_mean).collect() }
    }

    fn height(&self) -> usize {
        self.pixels.len() / self.width
    }

    /// Returns the mean absolute difference from `previous` in their overlap, for a camera `shift`.
    fn compute_matching_cost(&self, previous: &Self, [shift_x, shift_y]: Shift) -> f32 {
        let to_margin = |shift: isize| shift.max(0) as usize;
        let rows = self.pixels.chunks(self.width).skip(to_margin(-shift_y));
        let previous_rows = previous.pixels.chunks(self.width).skip(to_margin(shift_y));
        let mut difference_sum = 0;
        let mut pixel_count = 0;
        for (row, previous_row) in rows.zip(previous_rows) {
            let pairs = row[to_margin(-shift_x)..].iter().zip(&previous_row[to_margin(shift_x)..]);
            difference_sum +=
                pairs.map(|(first, second)| u32::from(first.abs_diff(*second))).sum::<u32>();
            pixel_count += self.width - shift_x.unsigned_abs();
        }
        difference_sum as f32 / pixel_count as f32
    }

    /// Searches exhaustively within `radius` of `center` for the shift of minimum cost.
    fn find_best_shift(&self, previous: &Self, center: Shift, radius: Shift) -> Shift {
        let [center_x, center_y] = center;
        let [radius_x, radius_y] = radius;
        let offsets =
            (-radius_y..=radius_y).flat_map(|y| (-radius_x..=radius_x).map(move |x| [x, y]));
        let candidates = offsets.map(|[offset_x, offset_y]| {
            let shift = [center_x + offset_x, center_y + offset_y];
            let tie_break = TIE_BREAK_COST * (offset_x.abs() + offset_y.abs()) as f32;
            (self.compute_matching_cost(previous, shift) + tie_break, shift)
        });
        let best = candidates.min_by(|(first, _), (second, _)| first.total_cmp(second));
        best.map_or(center, |(_, shift)| shift)
    }
}

struct ImagePyramid {
    coarse: GrayImage,
    fine: GrayImage,
}

impl ImagePyramid {
    fn new(image: &RgbImage) -> Self {
        let source_width = image.width() as usize;
        let source_height = image.height() as usize;
        let scaled_height = (source_height * FINE_WIDTH_PX / source_width)
            .clamp(MIN_FINE_HEIGHT_PX, MAX_FINE_HEIGHT_PX);
        let coarse_height = scaled_height / PYRAMID_FACTOR;
        let fine_height = coarse_height * PYRAMID_FACTOR;
        let sample_source = |x: usize, y: usize| {
            let source_x = x * source_width / (SAMPLES_PER_AXIS * FINE_WIDTH_PX);
            let source_y = y * source_height / (SAMPLES_PER_AXIS * fine_height);
            image[(source_x as u32, source_y as u32)][GREEN_CHANNEL]
        };
        let fine = GrayImage::from_block_means(
            FINE_WIDTH_PX,
            fine_height,
            SAMPLES_PER_AXIS,
            sample_source,
        );
        let coarse = GrayImage::from_block_means(
            FINE_WIDTH_PX / PYRAMID_FACTOR,
            coarse_height,
            PYRAMID_FACTOR,
            |x, y| fine.pixels[y * FINE_WIDTH_PX + x],
        );
        Self { coarse, fine }
    }
}

/// Holds the previous image's pyramid.
#[derive(Default)]
pub(super) struct ShiftEstimator {
    previous: Option<ImagePyramid>,
}

impl ShiftEstimator {
    /// Returns the camera's translation since the previous image, in pixels of `image`: up to half
    /// the width and a quarter of the height. It is zero for the first image, or if the aspect ratio
    /// has changed.
    pub fn estimate_shift(&mut self, image: &RgbImage) -> Vector2<f32> {
        let previous = self.previous.take();
        let ImagePyramid { coarse, fine } = self.previous.insert(ImagePyramid::new(image));
        let Some(previous) = previous.filter(|previous| previous.fine.height() == fine.height())
        else {
            return Vector2::zeros();
        };
        let coarse_radius = [coarse.width as isize / 2, coarse.height() as isize / 4];
        let coarse_shift = coarse.find_best_shift(&previous.coarse, [0, 0], coarse_radius);
        let initial_shift = coarse_shift.map(|shift_px| PYRAMID_FACTOR as isize * shift_px);
        let shift = fine.find_best_shift(&previous.fine, initial_shift, [REFINEMENT_RADIUS_PX; 2]);
        let scale = image.width() as f32 / fine.width as f32;
        Vector2::from(shift.map(|shift_px| shift_px as f32)) * scale
    }
}
