//! bf16 operands, for CPUs that multiply them at twice the f32 rate. Accumulation stays in f32.
//!
//! Two adjacent values are packed into the bits of one `f32`, so the GEMM sees half as many
//! channels.

use std::cell::RefCell;

use super::aligned::AlignedBuffer;
use super::vectorize;

/// Whether this CPU supports the AVX-512 BF16 dot product.
pub fn is_available() -> bool {
    #[cfg(target_arch = "x86_64")]
    return pulp::x86::V4::is_available() && is_x86_feature_detected!("avx512bf16");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

#[inline(always)]
fn pack_pair(terms: [f32; 2]) -> f32 {
    let [first, second] = terms.map(|term| term.to_bits().wrapping_add(0x8000));
    f32::from_bits(first >> 16 | second & 0xFFFF_0000)
}

/// Packs each even row of `matrix` with the next row.
pub fn pack_row_pairs(matrix: &[f32], columns: usize) -> Vec<f32> {
    let rows = matrix.chunks_exact(2 * columns);
    rows.flat_map(|row_pair| {
        (0..columns).map(|index| pack_pair([row_pair[index], row_pair[columns + index]]))
    })
    .collect()
}

/// Calls `callback` with `values` packed as bf16 pairs, in a thread-local buffer.
pub fn with_packed_pairs(values: &[f32], callback: impl FnOnce(&[f32])) {
    thread_local!(static PAIRS: RefCell<AlignedBuffer> = RefCell::default());
    PAIRS.with_borrow_mut(|pairs| {
        let pairs = pairs.prefix_mut(values.len() / 2);
        let terms = values.as_chunks().0;
        vectorize(
            #[inline(always)]
            || pairs.iter_mut().zip(terms).for_each(|(to, terms)| *to = pack_pair(*terms)),
        );
        callback(pairs);
    });
}
