//! A GEMM whose left operand is read in place through strides.
//!
//! A convolution and both of its gradients map to it without an im2col copy.
#![allow(unsafe_code)]

use pulp::{Arch, Simd, WithSimd};

use super::lanes::Lanes;
use super::packing::{PackedMatrix, count_panel_vectors};

/// A loop of `count` steps. Each advances `left` values in the left operand, and `rows` rows in the
/// result or in the right operand.
#[derive(Clone, Copy)]
pub struct LoopAxis {
    pub count: usize,
    pub left: usize,
    pub rows: usize,
}

/// The maximum left-operand offset and the maximum row index over both `axes`.
fn compute_max_offsets(axes: [LoopAxis; 2]) -> (usize, usize) {
    let last = |axis: LoopAxis| ((axis.count - 1) * axis.left, (axis.count - 1) * axis.rows);
    let [outer, inner] = axes.map(last);
    (outer.0 + inner.0, outer.1 + inner.1)
}

/// The initial value of each row's accumulators.
#[derive(Clone, Copy)]
pub enum AccumulatorInit<'a> {
    Zero,
    Bias(&'a [f32]),
    /// The current contents of the result.
    Result,
}

pub struct Gemm<'a> {
    /// Packed as bf16 pairs if `right` is.
    pub left: &'a [f32],
    pub right: &'a PackedMatrix,
    /// The right operand's row for the first term.
    pub first_term: usize,
    pub result: &'a mut [f32],
    /// The result's rows, outer axis first.
    pub rows: [LoopAxis; 2],
    /// The reduction axes, outer first. The inner one steps through consecutive rows of the right
    /// operand.
    pub terms: [LoopAxis; 2],
    pub init: AccumulatorInit<'a>,
    /// Applies ReLU to the result.
    pub apply_relu: bool,
}

impl Gemm<'_> {
    /// Runs on the calling thread. No axis may be empty.
    pub fn run(self) {
        assert!(self.rows.iter().chain(&self.terms).all(|axis| axis.count > 0));
        let rows = compute_max_offsets(self.rows);
        let terms = compute_max_offsets(self.terms);
        let columns = self.right.columns();
        assert!(rows.0 + terms.0 < self.left.len());
        assert!(self.terms[1].rows == 1);
        assert!(self.first_term + terms.1 < self.right.rows());
        assert!((rows.1 + 1) * columns <= self.result.len());
        assert!(!matches!(self.init, AccumulatorInit::Bias(bias) if bias.len() != columns));
        #[cfg(target_arch = "x86_64")]
        if self.right.is_bf16() {
            // SAFETY: `right` holds bf16 pairs only on a CPU that supports these instructions.
            return unsafe { BoundsCheckedGemm(self).run_bf16() };
        }
        Arch::new().dispatch(BoundsCheckedGemm(self));
    }
}

/// A GEMM whose offsets have all been checked against its slices.
struct BoundsCheckedGemm<'a>(Gemm<'a>);

impl WithSimd for BoundsCheckedGemm<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        self.compute_panels(
            simd,
            #[inline(always)]
            |left, right, sum| simd.mul_add_e_f32s(left, right, sum),
        );
    }
}

/// Fused multiply-add of SIMD vectors.
trait MulAdd<S: Simd>: Fn(S::f32s, S::f32s, S::f32s) -> S::f32s + Copy {}
impl<S: Simd, F: Fn(S::f32s, S::f32s, S::f32s) -> S::f32s + Copy> MulAdd<S> for F {}

impl BoundsCheckedGemm<'_> {
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512bf16,avx512cd,avx512dq,avx512vl")]
    fn run_bf16(self) {
        use std::arch::x86_64::{__m512bh, _mm512_dpbf16_ps};

        use pulp::{cast, f32x16, x86::V4};

        // SAFETY: both types are 512 bits wide, and every bit pattern is valid for both.
        let pairs = |vector| unsafe { std::mem::transmute::<f32x16, __m512bh>(vector) };
        let simd = V4::try_new().expect("AVX-512 BF16 implies x86-64-v4");
        self.compute_panels(simd, |left, right, sum| {
            cast(_mm512_dpbf16_ps(cast(sum), pairs(left), pairs(right)))
        });
    }

    #[inline(always)]
    fn compute_panels<S: Simd>(mut self, simd: S, mul_add: impl MulAdd<S>) {
        let mut column = 0;
        let columns = self.0.right.columns();
        while column < columns {
            // Each tile uses as many accumulators as there are free registers.
            let vectors = count_panel_vectors::<S>(columns - column);
            match (vectors, S::REGISTER_COUNT >= 32) {
                (4, true) => self.compute_panel::<S, 6, 3, 4, false>(simd, mul_add, column),
                (3, true) => self.compute_panel::<S, 8, 4, 3, false>(simd, mul_add, column),
                (2, true) => self.compute_panel::<S, 8, 4, 2, false>(simd, mul_add, column),
                (2, false) => self.compute_panel::<S, 6, 4, 2, false>(simd, mul_add, column),
                _ if columns - column < S::F32_LANES => {
                    self.compute_panel::<S, 8, 4, 1, true>(simd, mul_add, column)
                }
                _ => self.compute_panel::<S, 8, 4, 1, false>(simd, mul_add, column),
            }
            column += vectors * S::F32_LANES;
        }
    }

    /// Computes the panel of `VECTORS` vectors at `column`, in tiles of `ROWS` rows, or `TAIL_ROWS`
    /// for the last.
    #[inline(always)]
    fn compute_panel<
        S: Simd,
        const ROWS: usize,
        const TAIL_ROWS: usize,
        const VECTORS: usize,
        const PARTIAL: bool,
    >(
        &mut self,
        simd: S,
        mul_add: impl MulAdd<S>,
        column: usize,
    ) {
        let columns = self.0.right.columns();
        let lanes = Lanes::<S, PARTIAL>::new(simd, columns - column);
        let [outer, inner] = self.0.rows;
        let mut y = 0;
        let mut x = 0;
        let mut remaining_rows = outer.count * inner.count;
        let mut next = |_| {
            let offset =
                (y * outer.left + x * inner.left, (y * outer.rows + x * inner.rows) * columns);
            // The last tile repeats the last row.
            if x + 1 < inner.count {
                x += 1;
            } else if y + 1 < outer.count {
                y += 1;
                x = 0;
            }
            offset
        };
        while remaining_rows > TAIL_ROWS {
            let mut offsets = [(0, 0); ROWS];
            for offset in &mut offsets {
                *offset = next(());
            }
            self.compute_tile::<S, ROWS, VECTORS, PARTIAL>(lanes, mul_add, offsets, column);
            remaining_rows = remaining_rows.saturating_sub(ROWS);
        }
        if remaining_rows > 0 {
            self.compute_tile::<S, TAIL_ROWS, VECTORS, PARTIAL>(
                lanes,
                mul_add,
                [(); TAIL_ROWS].map(next),
                column,
            );
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices are registers, once unrolled")]
    fn compute_tile<S: Simd, const ROWS: usize, const VECTORS: usize, const PARTIAL: bool>(
        &mut self,
        lanes: Lanes<S, PARTIAL>,
        mul_add: impl MulAdd<S>,
        offsets: [(usize, usize); ROWS],
        column: usize,
    ) {
        let Gemm { left, right, first_term, terms: [outer, inner], init, apply_relu, .. } = self.0;
        let simd = lanes.simd;
        let result = &mut *self.0.result;
        let zero = simd.splat_f32s(0.0);
        let panel =
            right.get_panel(column, VECTORS * S::F32_LANES).as_ptr().cast::<[S::f32s; VECTORS]>();
        let mut sums = [[zero; VECTORS]; ROWS];
        // SAFETY: `Gemm::run` checked the maximum offset of every axis against each slice and the
        // panel's rows, and the lanes cover only columns that exist. Every bit pattern is a valid
        // vector of floats.
        unsafe {
            for vector in 0..VECTORS {
                let offset = column + vector * S::F32_LANES;
                let bias = if let AccumulatorInit::Bias(bias) = init {
                    lanes.load(bias, offset)
                } else {
                    zero
                };
                for row in 0..ROWS {
                    sums[row][vector] = match init {
                        AccumulatorInit::Result => lanes.load(result, offsets[row].1 + offset),
                        _ => bias,
                    };
                }
            }
            let left_rows = offsets.map(|offset| left.as_ptr().add(offset.0));
            for outer_step in 0..outer.count {
                let mut left_offset = outer_step * outer.left;
                let terms = panel.add(first_term + outer_step * outer.rows);
                for term in 0..inner.count {
                    let factors = terms.add(term).read_unaligned();
                    for row in 0..ROWS {
                        let value = simd.splat_f32s(*left_rows[row].add(left_offset));
                        for vector in 0..VECTORS {
                            sums[row][vector] = mul_add(value, factors[vector], sums[row][vector]);
                        }
                    }
                    left_offset += inner.left;
                }
            }
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    let offset = offsets[row].1 + column + vector * S::F32_LANES;
                    let sum = sums[row][vector];
                    lanes.store(
                        result,
                        offset,
                        if apply_relu { simd.max_f32s(sum, zero) } else { sum },
                    );
                }
            }
        }
    }
}
