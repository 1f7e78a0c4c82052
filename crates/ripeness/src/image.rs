//! Samples an RGB image.

/// The side of a fruit's resampled patch, in cells.
pub const PATCH_SIDE: usize = 32;
pub const PATCH_CELLS: usize = PATCH_SIDE * PATCH_SIDE;
/// A cell is the mean of a square grid of pixels with this side.
const CELL_SAMPLES: usize = 3;
/// A pixel equal to those at this offset, right and below, is padding or a plain background.
const UNIFORM_OFFSET_PX: usize = 5;
/// Uniform pixels with at least this green value are clipped highlights, and are kept.
const CLIPPED_LEVEL: u8 = 250;

pub type Rgb = [u8; 3];
/// Left, top, right and bottom, in pixels.
pub type BoxEdges = [f32; 4];

/// A borrowed, row-major, 8-bit RGB image.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    pub pixels: &'a [Rgb],
    pub width: usize,
    pub height: usize,
}

impl<'a> Image<'a> {
    pub fn new(rgb: &'a [u8], width: usize, height: usize) -> Self {
        assert_eq!(rgb.len(), 3 * width * height, "byte count of a {width}x{height} RGB image");
        Self { pixels: rgb.as_chunks().0, width, height }
    }

    pub fn bounds(&self) -> BoxEdges {
        [0.0, 0.0, self.width as f32, self.height as f32]
    }

    /// Coordinates are clamped to the image. An empty image is black.
    fn get_pixel(&self, x: usize, y: usize) -> Rgb {
        let column = x.min(self.width.saturating_sub(1));
        let row = y.min(self.height.saturating_sub(1));
        self.pixels.get(row * self.width + column).copied().unwrap_or_default()
    }

    /// A `grid_side` by `grid_side` grid of the pixels of `region`, without uniform areas.
    pub fn sample_scene(&self, region: BoxEdges, grid_side: usize) -> Vec<Rgb> {
        let [left, top, right, bottom] = region;
        let columns = space_evenly(left, right, grid_side);
        let mut samples = Vec::with_capacity(grid_side * grid_side);
        for y in space_evenly(top, bottom, grid_side) {
            for &x in &columns {
                let pixel = self.get_pixel(x, y);
                let is_uniform = pixel == self.get_pixel(x + UNIFORM_OFFSET_PX, y)
                    && pixel == self.get_pixel(x, y + UNIFORM_OFFSET_PX);
                if !is_uniform || pixel[1] >= CLIPPED_LEVEL {
                    samples.push(pixel);
                }
            }
        }
        samples
    }

    /// Resamples `region` to [`PATCH_CELLS`] row-major cells.
    pub fn sample_patch(&self, region: BoxEdges) -> Vec<Rgb> {
        let [left, top, right, bottom] = region;
        let columns = space_evenly(left, right, PATCH_SIDE * CELL_SAMPLES);
        let rows = space_evenly(top, bottom, PATCH_SIDE * CELL_SAMPLES);
        let mut sums = vec![[0_u16; 3]; PATCH_CELLS];
        for (row, &y) in rows.iter().enumerate() {
            for (column, &x) in columns.iter().enumerate() {
                let sum = &mut sums[row / CELL_SAMPLES * PATCH_SIDE + column / CELL_SAMPLES];
                for (total, value) in sum.iter_mut().zip(self.get_pixel(x, y)) {
                    *total += u16::from(value);
                }
            }
        }
        let count = (CELL_SAMPLES * CELL_SAMPLES) as u16;
        sums.into_iter().map(|sum| sum.map(|total| ((total + count / 2) / count) as u8)).collect()
    }
}

/// The pixel indices at the centres of `count` equal intervals from `start` to `end`.
fn space_evenly(start: f32, end: f32, count: usize) -> Vec<usize> {
    let step = (end - start) / count as f32;
    (0..count).map(|index| (start + (index as f32 + 0.5) * step) as u32 as usize).collect()
}
