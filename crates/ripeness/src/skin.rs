//! Skin and ripe-coloured skin, by sample and summed.

use std::iter::Sum;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::color::MAX_YELLOW_BLUE;
use crate::features::{MAX_RADIUS, Planes, list_cells, select_quantile};
use crate::fit::RIPE_THRESHOLD;
use crate::image::{BoxEdges, PATCH_CELLS, PATCH_SIDE};
use crate::white_balance::Chroma;
use crate::{ColorClass, RipenessModel};

/// On a red fruit, yellow-brown is the transition from red to green, and counts as this much ripe.
const TRANSITION_WEIGHT: f32 = 0.15;
/// A fruit is red-skinned if it has at least this much red per unit of yellow-brown.
const MIN_RED_TO_YELLOW: f32 = 0.25;
/// Skin whose ln(R/G) is this far below the median of its fruit's yellow skin is unripe.
const MAX_YELLOW_HUE_DEFICIT: f32 = 0.06;

/// Whether the samples of a [`SkinArea`] include the fruit's bracts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bracts {
    /// There is no depth, or it does not resolve the bracts. They are discounted by appearance,
    /// which also discounts some green skin: a half-ripe yellow fruit is overestimated.
    Included,
    /// Depth has removed the bracts, so every green sample is unripe skin.
    Removed,
}

/// An area of skin, in samples. Add the areas of any samples of one fruit, from any frames.
/// Recordings store it by field position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SkinArea {
    /// The sums of the network's weights.
    pub skin_weight: f32,
    /// The part of `skin_weight` that has a ripe colour.
    pub ripe_weight: f32,
    /// Sample counts, indexed by [`ColorClass`].
    pub class_counts: [f32; ColorClass::ALL.len()],
}

impl SkinArea {
    /// One sample of which only the colour class is known.
    pub fn from_color_class(class: ColorClass) -> Self {
        Self {
            skin_weight: 1.0,
            ripe_weight: f32::from(matches!(class, ColorClass::Red | ColorClass::YellowBrown)),
            class_counts: ColorClass::ALL.map(|other| f32::from(other == class)),
        }
    }

    /// The ripe-coloured fraction of the skin, from 0 to 1, or `None` if the area is empty.
    pub fn compute_ripe_fraction(&self, bracts: Bracts) -> Option<f64> {
        let network_fraction =
            (self.skin_weight > 0.0).then(|| self.ripe_weight / self.skin_weight)?;
        let class_fraction = self.compute_class_fraction();
        Some(f64::from(match bracts {
            Bracts::Included => network_fraction,
            // The classes give the area. They cannot tell yellow skin from a dull brownish pink, so the
            // network must confirm a yellow area that would count as ripe.
            Bracts::Removed if self.is_red_skinned() => class_fraction,
            Bracts::Removed if f64::from(class_fraction) < RIPE_THRESHOLD => class_fraction,
            Bracts::Removed => network_fraction.min(class_fraction),
        }))
    }

    /// The number of samples that were inside the measured ellipse of their box.
    pub fn sample_count(&self) -> usize {
        self.class_counts.iter().sum::<f32>() as usize
    }

    /// The same proportions with the weight of one sample, or an empty area.
    pub fn normalized(&self) -> Self {
        let scale = (self.sample_count().max(1) as f32).recip();
        Self {
            skin_weight: scale * self.skin_weight,
            ripe_weight: scale * self.ripe_weight,
            class_counts: self.class_counts.map(|count| scale * count),
        }
    }

    fn is_red_skinned(&self) -> bool {
        let [red, yellow, ..] = self.class_counts;
        red > MIN_RED_TO_YELLOW * yellow
    }

    fn compute_class_fraction(&self) -> f32 {
        let [red, yellow, green, _] = self.class_counts;
        let yellow_weight = if self.is_red_skinned() { TRANSITION_WEIGHT } else { 1.0 };
        (red + yellow_weight * yellow) / (red + yellow + green).max(1.0)
    }
}

impl AddAssign for SkinArea {
    fn add_assign(&mut self, other: Self) {
        self.skin_weight += other.skin_weight;
        self.ripe_weight += other.ripe_weight;
        for (count, other_count) in self.class_counts.iter_mut().zip(other.class_counts) {
            *count += other_count;
        }
    }
}

impl Sum for SkinArea {
    fn sum<I: Iterator<Item = Self>>(areas: I) -> Self {
        let mut total = Self::default();
        for area in areas {
            total += area;
        }
        total
    }
}

/// The ln(R/G) below which skin in `planes` is green. An error in the white balance moves yellow and
/// green skin together across `fitted_boundary`, so the boundary follows the fruit's own yellow.
fn compute_yellow_boundary(planes: &Planes, fitted_boundary: f32) -> f32 {
    let yellow_hues: Vec<f32> = list_cells(MAX_RADIUS)
        .map(|cell| Chroma { red: planes.red[cell], blue: planes.blue[cell] })
        .filter(|chroma| chroma.blue < MAX_YELLOW_BLUE)
        .filter(|chroma| {
            ColorClass::from_chroma(*chroma, fitted_boundary) == ColorClass::YellowBrown
        })
        .map(|chroma| chroma.red)
        .collect();
    if yellow_hues.is_empty() {
        return fitted_boundary;
    }
    select_quantile(yellow_hues, 0.5) - MAX_YELLOW_HUE_DEFICIT
}

/// The skin in one fruit's box.
#[derive(Clone, Debug)]
pub struct SkinMap {
    edges_px: BoxEdges,
    cells: Vec<SkinArea>,
}

impl SkinMap {
    pub(crate) fn new(model: &RipenessModel, planes: &Planes, edges_px: BoxEdges) -> Self {
        let [left, top, right, bottom] = edges_px;
        let mut cells = vec![SkinArea::default(); PATCH_CELLS];
        if left < right && top < bottom {
            let min_yellow_red = compute_yellow_boundary(planes, model.min_yellow_red);
            for (cell, features) in list_cells(MAX_RADIUS).zip(planes.compute_features()) {
                let activations = model.network.evaluate_cell(&features);
                let chroma = Chroma { red: planes.red[cell], blue: planes.blue[cell] };
                let class = match ColorClass::from_chroma(chroma, model.min_yellow_red) {
                    ColorClass::YellowBrown if chroma.red < min_yellow_red => ColorClass::Green,
                    class => class,
                };
                cells[cell] = SkinArea {
                    skin_weight: activations.skin_weight(),
                    ripe_weight: activations.ripe_weight(),
                    ..SkinArea::from_color_class(class)
                };
            }
        }
        Self { edges_px, cells }
    }

    /// The area of one sample at the image's pixel (`x`, `y`). It is empty outside the central
    /// ellipse that spans 80% of the box.
    #[inline]
    pub fn sample_at(&self, x: usize, y: usize) -> SkinArea {
        let [left, top, right, bottom] = self.edges_px;
        // Pixels outside the box map to its border cells, which are empty.
        let find_index = |pixel: usize, start: f32, end: f32| {
            let fraction = (pixel as f32 + 0.5 - start) / (end - start);
            ((fraction * PATCH_SIDE as f32) as usize).min(PATCH_SIDE - 1)
        };
        self.cells[find_index(y, top, bottom) * PATCH_SIDE + find_index(x, left, right)]
    }

    /// The sum over the box, for a fruit that has no depth.
    pub fn sum_area(&self) -> SkinArea {
        self.cells.iter().copied().sum()
    }
}
