//! Float buffers aligned to a cache line. A vector load that crosses two lines has half the
//! throughput.

use std::ops::{Deref, Range};

use bytemuck::{Pod, Zeroable};

const FLOATS_PER_LINE: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([f32; FLOATS_PER_LINE]);

/// A buffer that only grows.
#[derive(Clone, Default)]
pub struct AlignedBuffer(Vec<CacheLine>);

impl AlignedBuffer {
    /// The first `len` values, after growing the buffer if needed. Existing contents are kept.
    pub fn prefix_mut(&mut self, len: usize) -> &mut [f32] {
        self.0.resize(self.0.len().max(len.div_ceil(FLOATS_PER_LINE)), CacheLine::zeroed());
        &mut bytemuck::cast_slice_mut(&mut self.0)[..len]
    }

    /// The index range of `len` values centred in the buffer.
    fn compute_centered_range(&self, len: usize) -> Range<usize> {
        let start = (self.0.len() - len.div_ceil(FLOATS_PER_LINE)) / 2 * FLOATS_PER_LINE;
        start..start + len
    }

    /// The central `len` values. When feature maps of any size are centred, their upper halves
    /// reuse one core's cache lines and their lower halves another's.
    pub fn centered(&self, len: usize) -> &[f32] {
        &self[self.compute_centered_range(len)]
    }

    pub fn centered_mut(&mut self, len: usize) -> &mut [f32] {
        self.prefix_mut(len);
        let range = self.compute_centered_range(len);
        &mut bytemuck::cast_slice_mut(&mut self.0)[range]
    }
}

impl Deref for AlignedBuffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        bytemuck::cast_slice(&self.0)
    }
}
