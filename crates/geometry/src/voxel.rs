//! Identifiers of the voxels of a regular grid.

use crate::Point;

const KEY_BITS_PER_AXIS: u32 = 20;
/// Added to each voxel coordinate to make it positive. About half of 2^[`KEY_BITS_PER_AXIS`].
const KEY_BIAS: f64 = 5e5;

/// The hash key of the voxel with edge `size_mm` that contains `point`: its three coordinates,
/// packed into one integer.
#[inline]
pub fn to_voxel_key(point: &Point, size_mm: f64) -> u64 {
    point.iter().fold(0, |key, coordinate_mm| {
        key << KEY_BITS_PER_AXIS | u64::from((coordinate_mm / size_mm + KEY_BIAS) as u32)
    })
}

/// The signed grid coordinates of the voxel with edge `size_mm` that contains `point`.
#[inline]
pub fn to_voxel_index(point: &Point, size_mm: f64) -> [i32; 3] {
    point.map(|coordinate_mm| (coordinate_mm / size_mm).floor() as i32).into()
}

/// The centre of the voxel with edge `size_mm` at the grid coordinates `index`.
#[inline]
pub fn compute_voxel_centre(index: [i32; 3], size_mm: f64) -> Point {
    Point::from(index.map(|coordinate| (f64::from(coordinate) + 0.5) * size_mm))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn points_have_equal_keys_only_within_one_voxel() {
        let key = to_voxel_key(&Point::new(-1.0, 1.0, 11.0), 10.0);
        assert_eq!(to_voxel_key(&Point::new(-9.0, 9.0, 19.0), 10.0), key);
        assert_ne!(to_voxel_key(&Point::new(1.0, 1.0, 11.0), 10.0), key);
        assert_ne!(to_voxel_key(&Point::new(1.0, -1.0, 11.0), 10.0), key);
    }

    #[test]
    fn voxel_index_rounds_negative_coordinates_down() {
        let index = to_voxel_index(&Point::new(-1.0, 1.0, 11.0), 10.0);
        assert_eq!(index, [-1, 0, 1]);
        assert_eq!(compute_voxel_centre(index, 10.0), Point::new(-5.0, 5.0, 15.0));
    }
}
