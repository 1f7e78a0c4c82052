//! Points from many frames, averaged in a sparse voxel grid.

use std::ops::AddAssign;

use geometry::{Point, Vector, to_voxel_key};
use ripeness::ColorClass;
use rustc_hash::FxHashMap;

use crate::point::ColoredPoint;
use settings::DepthNoise;

/// The inverse-variance weighted mean of the points in one voxel, their colour histogram, and the sum
/// of their `Attribute`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Voxel<Attribute> {
    pub attribute: Attribute,
    weighted_sum: Vector,
    weight: f64,
    point_count: u16,
    color_counts: [u16; ColorClass::ALL.len()],
}

impl<Attribute> Voxel<Attribute> {
    pub fn position(&self) -> Point {
        (self.weighted_sum / self.weight).into()
    }

    /// The fraction of its points that are of `color_class`.
    pub fn compute_color_fraction(&self, color_class: ColorClass) -> f64 {
        f64::from(self.color_counts[color_class as usize]) / f64::from(self.point_count)
    }
}

/// For a cloud that needs only positions and colours.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoAttribute;

impl AddAssign for NoAttribute {
    fn add_assign(&mut self, _: Self) {}
}

#[derive(Clone, Debug)]
pub struct VoxelCloud<Attribute = NoAttribute> {
    voxel_size_mm: f64,
    voxels: FxHashMap<u64, Voxel<Attribute>>,
}

impl<Attribute: AddAssign + Default> VoxelCloud<Attribute> {
    pub fn new(voxel_size_mm: f64) -> Self {
        Self { voxel_size_mm, voxels: FxHashMap::default() }
    }

    /// Adds a point of an object that was displaced by `offset` in that frame.
    pub fn insert(
        &mut self,
        point: &ColoredPoint,
        attribute: Attribute,
        offset: &Vector,
        noise: DepthNoise,
    ) {
        let position = point.position - offset;
        let weight = noise.sigma_mm(point.depth_mm).powi(-2);
        let voxel = self.voxels.entry(to_voxel_key(&position, self.voxel_size_mm)).or_default();
        if let Some(point_count) = voxel.point_count.checked_add(1) {
            voxel.weighted_sum += position.coords * weight;
            voxel.weight += weight;
            voxel.attribute += attribute;
            voxel.point_count = point_count;
            voxel.color_counts[point.color_class as usize] += 1;
        }
    }

    pub fn len(&self) -> usize {
        self.voxels.len()
    }

    pub fn voxels(&self) -> impl Iterator<Item = &Voxel<Attribute>> + Clone {
        self.voxels.values()
    }
}
