//! The colour and texture features of each cell of a fruit's patch.

use crate::image::{PATCH_CELLS, PATCH_SIDE, Rgb};
use crate::white_balance::LogTable;

pub const FEATURE_COUNT: usize = 15;
/// Cells beyond this radius are mostly background, and are ignored. The box's half side is 1.
pub const MAX_RADIUS: f32 = 0.8;
/// Cells within this radius are on the fruit.
pub const CORE_RADIUS: f32 = 0.55;
/// The quantile of ln(R/G) in the core that represents the ripest skin.
pub const RIPEST_QUANTILE: f32 = 0.85;
/// The range of ln(R/G) from green to yellow.
const MIN_HUE: f32 = -0.6;
const MAX_HUE: f32 = 0.15;
/// The radii of the box filters, in cells.
const LOCAL_RADIUS: usize = 2;
const SHADING_RADIUS: usize = 3;
const CONTEXT_RADIUS: usize = 5;

pub type Features = [f32; FEATURE_COUNT];
pub type Plane = [f32; PATCH_CELLS];

/// A white-balanced patch.
#[derive(Clone)]
pub struct Planes {
    /// ln(R / G).
    pub red: Plane,
    /// ln(B / G).
    pub blue: Plane,
    pub log_brightness: Plane,
}

impl Planes {
    pub fn new(patch: &[Rgb], table: &LogTable) -> Self {
        Self {
            red: std::array::from_fn(|cell| table.get_chroma(patch[cell]).red),
            blue: std::array::from_fn(|cell| table.get_chroma(patch[cell]).blue),
            log_brightness: std::array::from_fn(|cell| table.get_log_brightness(patch[cell])),
        }
    }

    /// The features of the cells within [`MAX_RADIUS`], in the order of [`list_cells`]. The scales
    /// and offsets bring each to about unit range; they are part of the model file's format.
    pub fn compute_features(&self) -> Vec<Features> {
        let hue = self.red.map(|red| red.clamp(MIN_HUE, MAX_HUE));
        let local_hue = blur_plane(&hue, LOCAL_RADIUS);
        let context_hue = blur_plane(&hue, CONTEXT_RADIUS);
        let hue_gradient = compute_gradient(&hue);
        let hue_texture = blur_plane(&hue_gradient, LOCAL_RADIUS);
        let brightness_gradient = compute_gradient(&self.log_brightness);
        let brightness_texture = blur_plane(&brightness_gradient, LOCAL_RADIUS);
        let shading = blur_plane(&self.log_brightness, SHADING_RADIUS);
        let ripest_hue = find_core_quantile(&hue, RIPEST_QUANTILE);
        let hue_spread = ripest_hue - find_core_quantile(&hue, 1.0 - RIPEST_QUANTILE);
        let features = list_cells(MAX_RADIUS).map(|cell| {
            [
                5.0 * hue[cell] + 1.0,
                3.0 * self.red[cell].clamp(0.0, 1.0),
                2.0 * self.blue[cell].clamp(-1.5, 0.5) + 2.0,
                10.0 * (local_hue[cell] - hue[cell]),
                5.0 * context_hue[cell] + 1.0,
                6.0 * brightness_gradient[cell].sqrt() - 2.0,
                8.0 * brightness_texture[cell].sqrt() - 2.5,
                10.0 * hue_gradient[cell].sqrt() - 2.0,
                12.0 * hue_texture[cell].sqrt() - 2.5,
                4.0 * (self.log_brightness[cell] - shading[cell]),
                3.0 * (self.log_brightness[cell].max(4.5) - 5.0),
                3.0 * compute_radius(cell) - 1.5,
                8.0 * ripest_hue + 0.5,
                10.0 * hue_spread - 2.0,
                1.0,
            ]
        });
        features.collect()
    }
}

/// The distance of `cell` from the patch's centre. The half side is 1.
fn compute_radius(cell: usize) -> f32 {
    let to_offset = |index: usize| (2 * index + 1) as f32 / PATCH_SIDE as f32 - 1.0;
    (to_offset(cell % PATCH_SIDE).powi(2) + to_offset(cell / PATCH_SIDE).powi(2)).sqrt()
}

/// The indices of the cells within `max_radius` of the patch's centre.
pub fn list_cells(max_radius: f32) -> impl Iterator<Item = usize> {
    (0..PATCH_CELLS).filter(move |&cell| compute_radius(cell) < max_radius)
}

/// The `quantile` of the cells within [`CORE_RADIUS`].
pub fn find_core_quantile(plane: &Plane, quantile: f32) -> f32 {
    select_quantile(list_cells(CORE_RADIUS).map(|cell| plane[cell]).collect(), quantile)
}

/// `values` is not empty.
pub fn select_quantile(mut values: Vec<f32>, quantile: f32) -> f32 {
    let rank = ((values.len() as f32 * quantile) as usize).min(values.len() - 1);
    *values.select_nth_unstable_by(rank, f32::total_cmp).1
}

/// A separable box filter, truncated at the patch's border.
pub fn blur_plane(plane: &Plane, radius: usize) -> Plane {
    // Each pass filters the columns and transposes.
    let filter_columns = |input: &Plane| {
        let rows = input.as_chunks::<PATCH_SIDE>().0;
        let mut output = [0.0; PATCH_CELLS];
        for row in 0..PATCH_SIDE {
            let window = &rows[row.saturating_sub(radius)..(row + radius + 1).min(PATCH_SIDE)];
            let mut sums = [0.0; PATCH_SIDE];
            for values in window {
                sums = std::array::from_fn(|column| sums[column] + values[column]);
            }
            for (column, sum) in sums.into_iter().enumerate() {
                output[column * PATCH_SIDE + row] = sum / window.len() as f32;
            }
        }
        output
    };
    filter_columns(&filter_columns(plane))
}

/// The gradient magnitude by central differences; zero on the patch's border.
fn compute_gradient(plane: &Plane) -> Plane {
    let mut gradient = [0.0; PATCH_CELLS];
    for row in 1..PATCH_SIDE - 1 {
        for cell in row * PATCH_SIDE + 1..(row + 1) * PATCH_SIDE - 1 {
            let horizontal = plane[cell + 1] - plane[cell - 1];
            let vertical = plane[cell + PATCH_SIDE] - plane[cell - PATCH_SIDE];
            gradient[cell] = 0.5 * (horizontal * horizontal + vertical * vertical).sqrt();
        }
    }
    gradient
}
