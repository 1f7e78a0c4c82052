//! Copies a band of rows with zero padding, so that a gradient's inner loops need no bounds tests.

use std::cell::RefCell;
use std::ops::Range;

use super::Shape;
use super::aligned::AlignedBuffer;

/// Calls `callback` with `len` values of thread-local scratch memory. `callback` must not call
/// rayon.
pub fn with_scratch<R>(len: usize, callback: impl FnOnce(&mut [f32]) -> R) -> R {
    thread_local!(static SCRATCH: RefCell<AlignedBuffer> = RefCell::default());
    SCRATCH.with_borrow_mut(|scratch| callback(scratch.prefix_mut(len)))
}

/// One image's feature map, with zero padding of `border` pixels.
#[derive(Clone, Copy)]
pub struct PaddedMap<'a> {
    pub values: &'a [f32],
    pub shape: Shape,
    pub border: usize,
    /// In pixels, including the padding.
    pub width: usize,
}

impl PaddedMap<'_> {
    pub fn row_len(&self) -> usize {
        self.width * self.shape.channels
    }

    /// Calls `callback` with `rows`, which count from the top of the padding. `callback` must not
    /// call rayon.
    pub fn with_rows<R>(&self, rows: Range<usize>, callback: impl FnOnce(&[f32]) -> R) -> R {
        let row_len = self.shape.row_len();
        let len = rows.len() * self.row_len();
        if self.width == self.shape.width && self.border == 0 && rows.end <= self.shape.height {
            return callback(&self.values[rows.start * row_len..][..len]);
        }
        with_scratch(len, |padded| {
            for (row, to) in rows.zip(padded.chunks_exact_mut(self.row_len())) {
                let Some(y) = row.checked_sub(self.border).filter(|y| *y < self.shape.height)
                else {
                    to.fill(0.0);
                    continue;
                };
                let (left, rest) = to.split_at_mut(self.border * self.shape.channels);
                left.fill(0.0);
                rest[..row_len].copy_from_slice(&self.values[y * row_len..][..row_len]);
                rest[row_len..].fill(0.0);
            }
            callback(padded)
        })
    }
}
