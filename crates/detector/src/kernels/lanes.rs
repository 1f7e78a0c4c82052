//! Unchecked vector loads and stores, for inner loops whose bounds were checked once.
#![allow(unsafe_code)]

use pulp::{MemMask, Simd};

/// A full SIMD vector or, if `PARTIAL`, a mask of its first lanes.
#[derive(Clone, Copy)]
pub struct Lanes<S: Simd, const PARTIAL: bool> {
    pub simd: S,
    count: usize,
    mask: MemMask<S::m32s>,
}

impl<S: Simd, const PARTIAL: bool> Lanes<S, PARTIAL> {
    /// `remaining` is the number of values left to process.
    #[inline(always)]
    pub fn new(simd: S, remaining: usize) -> Self {
        let count = if PARTIAL { remaining.min(S::F32_LANES) } else { S::F32_LANES };
        Self { simd, count, mask: simd.mask_between_m32s(0, count as u32) }
    }

    /// # Safety
    /// These lanes must lie in `values` from `offset`.
    #[inline(always)]
    pub unsafe fn load(self, values: &[f32], offset: usize) -> S::f32s {
        debug_assert!(offset + self.count <= values.len());
        // SAFETY: in bounds by the caller's precondition; any bits are a valid vector of floats.
        unsafe {
            let from = values.as_ptr().add(offset);
            if PARTIAL {
                self.simd.mask_load_ptr_f32s(self.mask, from)
            } else {
                from.cast::<S::f32s>().read_unaligned()
            }
        }
    }

    /// # Safety
    /// These lanes must lie in `values` from `offset`.
    #[inline(always)]
    pub unsafe fn store(self, values: &mut [f32], offset: usize, vector: S::f32s) {
        debug_assert!(offset + self.count <= values.len());
        // SAFETY: in bounds by the caller's precondition.
        unsafe {
            let to = values.as_mut_ptr().add(offset);
            if PARTIAL {
                self.simd.mask_store_ptr_f32s(self.mask, to, vector);
            } else {
                to.cast::<S::f32s>().write_unaligned(vector);
            }
        }
    }
}
