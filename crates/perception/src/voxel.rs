//! Filters that downsample points.

use geometry::{Point, to_voxel_key};
use rustc_hash::FxHashSet;

/// A predicate that accepts the first point in each voxel with edge `size_mm`.
pub fn create_voxel_filter(size_mm: f64) -> impl FnMut(&Point) -> bool {
    let mut occupied = FxHashSet::default();
    let mut previous_key = None;
    move |point| {
        // Consecutive points often share a voxel, which saves the hash look-up.
        let key = to_voxel_key(point, size_mm);
        previous_key.replace(key) != Some(key) && occupied.insert(key)
    }
}

/// At most `max_count` of `items`, at equal index intervals.
pub fn subsample<T: Copy>(items: &[T], max_count: usize) -> impl Iterator<Item = T> {
    let count = max_count.min(items.len());
    (0..count).map(move |index| items[index * items.len() / count])
}
