//! A scanline rasteriser with a reversed-Z depth buffer and hierarchical-Z occlusion culling.
//!
//! A reversed-Z value is greater for a nearer surface, and is linear in screen space. It is the
//! inverse depth in a perspective view. Zero means that no surface covers the pixel.

use std::array::from_fn;
use std::ops::Range;
use std::sync::Mutex;

/// The face ID of a pixel that no triangle covers.
pub const NO_FACE: u32 = u32::MAX;
/// The number of pixels of a scanline that are filled together, without branches.
const LANE_COUNT: usize = 8;
// The size of a tile of the hierarchical-Z buffer.
const TILE_WIDTH_PX: usize = 8;
const TILE_HEIGHT_PX: usize = 4;
/// 1.5 × 2²³. Adding this to an `f32` leaves the rounded value in the low mantissa bits, which is
/// faster than a saturating cast.
pub const ROUNDING_BIAS: f32 = (3 << 22) as f32;
// These bound the divisors of the gradients of a degenerate triangle.
const MIN_EDGE_HEIGHT_PX: f32 = 1e-6;
const MIN_TRIANGLE_WIDTH_PX: f32 = 1e-3;

/// The buffers of dropped framebuffers. Reusing them avoids the page faults of a new allocation.
static BUFFER_POOL: Mutex<Vec<(Vec<f32>, Vec<u32>)>> = Mutex::new(Vec::new());

/// A projected point, indexed by [`X`], [`Y`] and [`Z`]: pixel coordinates, and reversed-Z.
pub type ScreenPoint = [f32; 3];
pub const X: usize = 0;
pub const Y: usize = 1;
pub const Z: usize = 2;

/// `f32::min` without its NaN handling, which is several times slower.
#[inline(always)]
pub fn fast_min(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

/// `f32::max` without its NaN handling, which is several times slower.
#[inline(always)]
pub fn fast_max(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

/// Rounds `coordinate` to the nearest integer, with ties to even, and clamps it to `0..=limit`.
#[inline(always)]
fn round_to_pixel(coordinate: f32, limit: usize) -> usize {
    let bias_bits = ROUNDING_BIAS.to_bits() as i32;
    let biased_bits = (coordinate + ROUNDING_BIAS).to_bits() as i32;
    (biased_bits.max(bias_bits).min(bias_bits + limit as i32) - bias_bits) as usize
}

/// Returns the pixel indices below `limit` whose centres are between `min` and `max`.
#[inline(always)]
fn get_pixel_range(min: f32, max: f32, limit: usize) -> Range<usize> {
    round_to_pixel(min, limit)..round_to_pixel(max, limit)
}

/// Returns `a` and `b` in order of increasing y.
#[inline(always)]
fn sort_by_y<'a>(a: &'a ScreenPoint, b: &'a ScreenPoint) -> (&'a ScreenPoint, &'a ScreenPoint) {
    std::hint::select_unpredictable(a[Y] > b[Y], (b, a), (a, b))
}

/// A depth buffer, with an optional visibility buffer.
pub struct Framebuffer {
    pub width: usize,
    pub reversed_z: Vec<f32>,
    /// The ID of the nearest triangle at each pixel. Empty for a depth-only framebuffer.
    pub face_ids: Vec<u32>,
}

impl Framebuffer {
    pub fn depth_only(width: usize, height: usize) -> Self {
        assert!(
            width.is_multiple_of(TILE_WIDTH_PX),
            "framebuffer width {width} is not a multiple of {TILE_WIDTH_PX}"
        );
        let pooled_buffers = BUFFER_POOL.lock().ok().and_then(|mut pool| pool.pop());
        let (mut reversed_z, face_ids) = pooled_buffers.unwrap_or_default();
        reversed_z.resize(width * height, 0.0);
        Self { width, reversed_z, face_ids }
    }

    pub fn with_face_ids(width: usize, height: usize) -> Self {
        let mut framebuffer = Self::depth_only(width, height);
        framebuffer.face_ids.resize(width * height, NO_FACE);
        framebuffer
    }

    /// Splits the rows into one band per thread, at tile boundaries.
    pub fn split_into_bands(&mut self) -> Vec<Band<'_>> {
        let width = self.width;
        let height = self.reversed_z.len() / width;
        let band_height =
            height.div_ceil(rayon::current_num_threads()).next_multiple_of(TILE_HEIGHT_PX);
        let mut face_id_chunks = self.face_ids.chunks_mut(width * band_height);
        let depth_chunks = self.reversed_z.chunks_mut(width * band_height);
        let bands = depth_chunks.enumerate().map(|(index, reversed_z)| {
            let first_row = index * band_height;
            let row_count = reversed_z.len() / width;
            let tile_count = width / TILE_WIDTH_PX * row_count.div_ceil(TILE_HEIGHT_PX);
            Band {
                width,
                rows: first_row..first_row + row_count,
                reversed_z,
                face_ids: face_id_chunks.next().unwrap_or_default(),
                tile_min_z: vec![0.0; tile_count],
            }
        });
        bands.collect()
    }
}

impl Drop for Framebuffer {
    fn drop(&mut self) {
        self.reversed_z.clear();
        self.face_ids.clear();
        if let Ok(mut pool) = BUFFER_POOL.lock() {
            pool.push((std::mem::take(&mut self.reversed_z), std::mem::take(&mut self.face_ids)));
        }
    }
}

/// Consecutive rows of a [`Framebuffer`], which one thread rasterises.
pub struct Band<'a> {
    width: usize,
    rows: Range<usize>,
    reversed_z: &'a mut [f32],
    face_ids: &'a mut [u32],
    /// The hierarchical-Z buffer: each tile's minimum of `reversed_z` at the last update.
    tile_min_z: Vec<f32>,
}

impl Band<'_> {
    /// Returns the rows whose centres are between `min_y` and `max_y`, relative to the band's first row.
    #[inline(always)]
    fn get_row_range(&self, min_y: f32, max_y: f32) -> Range<usize> {
        let Range { start, end } = get_pixel_range(min_y, max_y, self.rows.end);
        start.saturating_sub(self.rows.start)..end.saturating_sub(self.rows.start)
    }

    /// Conservative visibility test of the box from `min` to `max` against the hierarchical-Z buffer.
    #[inline(always)]
    pub fn is_potentially_visible(&self, min: ScreenPoint, max: ScreenPoint) -> bool {
        let columns = get_pixel_range(min[X], max[X], self.width);
        let rows = self.get_row_range(min[Y], max[Y]);
        if columns.is_empty() | rows.is_empty() {
            return false;
        }
        let tile_columns = columns.start / TILE_WIDTH_PX..columns.end.div_ceil(TILE_WIDTH_PX);
        (rows.start / TILE_HEIGHT_PX..rows.end.div_ceil(TILE_HEIGHT_PX)).any(|tile_row| {
            let tiles = &self.tile_min_z[tile_row * (self.width / TILE_WIDTH_PX)..];
            tiles[tile_columns.clone()].iter().any(|tile_min_z| *tile_min_z <= max[Z])
        })
    }

    /// Rebuilds the hierarchical-Z buffer from the depth buffer.
    #[inline(always)]
    pub fn update_tile_depths(&mut self) {
        let strips = self.reversed_z.chunks(TILE_HEIGHT_PX * self.width);
        let tile_rows = self.tile_min_z.chunks_mut(self.width / TILE_WIDTH_PX);
        let mut column_minima = vec![0.0; self.width];
        for (strip, tiles) in strips.zip(tile_rows) {
            column_minima.copy_from_slice(&strip[..self.width]);
            for row in strip.chunks(self.width).skip(1) {
                for (min_z, z) in column_minima.iter_mut().zip(row) {
                    *min_z = fast_min(*min_z, *z);
                }
            }
            let (tile_columns, _) = column_minima.as_chunks::<TILE_WIDTH_PX>();
            for (tile_min_z, columns) in tiles.iter_mut().zip(tile_columns) {
                *tile_min_z = columns.iter().copied().fold(f32::MAX, fast_min);
            }
        }
    }

    /// Rasterises a triangle. There is no clipping: a triangle that crosses the near plane is discarded.
    #[inline(always)]
    pub fn draw_triangle(&mut self, face_id: u32, [a, b, c]: [&ScreenPoint; 3]) {
        let min: ScreenPoint = from_fn(|axis| fast_min(fast_min(a[axis], b[axis]), c[axis]));
        let max: ScreenPoint = from_fn(|axis| fast_max(fast_max(a[axis], b[axis]), c[axis]));
        if min[Z] > 0.0 && self.is_potentially_visible(min, max) {
            let (a, b) = sort_by_y(a, b);
            let (b, bottom) = sort_by_y(b, c);
            let (top, middle) = sort_by_y(a, b);
            self.fill_triangle(face_id, *top, *middle, *bottom);
        }
    }

    /// Fills each scanline between the long edge, from `top` to `bottom`, and one of the short edges.
    #[inline(always)]
    fn fill_triangle(
        &mut self,
        face_id: u32,
        top: ScreenPoint,
        middle: ScreenPoint,
        bottom: ScreenPoint,
    ) {
        let compute_slope = |from: ScreenPoint, to: ScreenPoint, axis: usize| {
            (to[axis] - from[axis]) / fast_max(to[Y] - from[Y], MIN_EDGE_HEIGHT_PX)
        };
        let long_dx_dy = compute_slope(top, bottom, X);
        let long_dz_dy = compute_slope(top, bottom, Z);
        let short_edges =
            [(top, compute_slope(top, middle, X)), (middle, compute_slope(middle, bottom, X))];
        // The horizontal gradient of z is measured on the widest scanline, through `middle`.
        let delta_x = middle[X] - (top[X] + long_dx_dy * (middle[Y] - top[Y]));
        let delta_z = middle[Z] - (top[Z] + long_dz_dy * (middle[Y] - top[Y]));
        let dz_dx = if delta_x.abs() > MIN_TRIANGLE_WIDTH_PX { delta_z / delta_x } else { 0.0 };

        let rows = self.get_row_range(top[Y], bottom[Y]);
        let (depth_blocks, _) = self.reversed_z.as_chunks_mut::<LANE_COUNT>();
        let (face_id_blocks, _) = self.face_ids.as_chunks_mut::<LANE_COUNT>();
        for row in rows {
            // Adjacent triangles evaluate their shared edge identically, which prevents cracks.
            let y = (self.rows.start + row) as i32 as f32 + 0.5;
            let long_x = top[X] + long_dx_dy * (y - top[Y]);
            let (short_start, short_dx_dy) = &short_edges[usize::from(y >= middle[Y])];
            let short_x = short_start[X] + short_dx_dy * (y - short_start[Y]);
            let span = Span {
                min_x: fast_min(long_x, short_x),
                max_x: fast_max(long_x, short_x),
                origin_x: long_x,
                origin_z: top[Z] + long_dz_dy * (y - top[Y]),
                dz_dx,
            };
            let columns = get_pixel_range(span.min_x, span.max_x, self.width);
            let row_offset = row * (self.width / LANE_COUNT);
            for block in columns.start / LANE_COUNT..columns.end.div_ceil(LANE_COUNT) {
                let block_x = (block * LANE_COUNT) as i32 as f32;
                let x: [f32; LANE_COUNT] = from_fn(|lane| block_x + (lane as f32 + 0.5));
                let pass_mask = span.update_depths(x, &mut depth_blocks[row_offset + block]);
                if let Some(ids) = face_id_blocks.get_mut(row_offset + block) {
                    *ids = from_fn(|lane| face_id & pass_mask[lane] | ids[lane] & !pass_mask[lane]);
                }
            }
        }
    }
}

/// One scanline of a triangle, on which z is `origin_z + dz_dx * (x - origin_x)`.
struct Span {
    min_x: f32,
    max_x: f32,
    origin_x: f32,
    origin_z: f32,
    dz_dx: f32,
}

impl Span {
    /// Depth-tests the pixels whose centres are at `x`, and updates `depths`. Returns a mask in
    /// which all bits are set for each pixel that passes.
    #[inline(always)]
    fn update_depths(
        &self,
        x: [f32; LANE_COUNT],
        depths: &mut [f32; LANE_COUNT],
    ) -> [u32; LANE_COUNT] {
        let new_depths: [f32; LANE_COUNT] = from_fn(|lane| {
            let z = self.origin_z + self.dz_dx * (x[lane] - self.origin_x);
            let is_covered = (x[lane] >= self.min_x) & (x[lane] <= self.max_x);
            f32::from_bits(z.to_bits() & to_bit_mask(is_covered))
        });
        let old_depths = *depths;
        *depths = from_fn(|lane| fast_max(new_depths[lane], old_depths[lane]));
        from_fn(|lane| to_bit_mask(new_depths[lane] > old_depths[lane]))
    }
}

/// Returns all ones if `condition` is true, and zero otherwise.
#[inline(always)]
pub fn to_bit_mask(condition: bool) -> u32 {
    u32::from(condition).wrapping_neg()
}
