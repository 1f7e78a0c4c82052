//! A difference hash (dHash) that detects near-duplicate images, such as burst shots or mirrored
//! copies.

use image::{RgbImage, imageops};

use detector::image_io::RgbView;

const GRID_SIDE: u32 = 16;
/// The maximum Hamming distance of near-duplicates, out of 256 bits. Unrelated images differ in
/// about half.
const MAX_HAMMING_DISTANCE: u32 = 48;

/// The sign of the horizontal brightness gradient on a coarse grid, for the mirrored and the
/// original image.
#[derive(Clone, Copy)]
pub struct DifferenceHash([[u64; 4]; 2]);

impl DifferenceHash {
    pub fn compute(image: &RgbImage) -> Self {
        let grid = imageops::grayscale(&RgbView::from(image).resized((GRID_SIDE + 1, GRID_SIDE)));
        Self([imageops::flip_horizontal(&grid), grid].map(|grid| {
            let mut bits = [0; 4];
            for cell in 0..GRID_SIDE * GRID_SIDE {
                let x = cell % GRID_SIDE;
                let y = cell / GRID_SIDE;
                bits[cell as usize / 64] |=
                    u64::from(grid[(x, y)][0] < grid[(x + 1, y)][0]) << (cell % 64);
            }
            bits
        }))
    }

    pub fn is_near_duplicate(&self, other: &Self) -> bool {
        let hamming_distance = |hash: &[u64; 4]| {
            hash.iter().zip(other.0[0]).map(|(a, b)| (a ^ b).count_ones()).sum::<u32>()
        };
        self.0.iter().any(|hash| hamming_distance(hash) <= MAX_HAMMING_DISTANCE)
    }
}
