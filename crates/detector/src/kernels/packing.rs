//! Packs a GEMM's right operand in the order in which this CPU's micro-kernel reads it.

use pulp::{Arch, Simd, WithSimd};

use super::aligned::AlignedBuffer;
use super::bf16;

/// The width of the next panel in SIMD vectors, when `columns` columns remain.
#[inline(always)]
pub fn count_panel_vectors<S: Simd>(columns: usize) -> usize {
    match (columns / S::F32_LANES, S::REGISTER_COUNT >= 32) {
        (3 | 5 | 6, true) => 3,
        (4.., true) => 4,
        (2.., _) => 2,
        _ => 1,
    }
}

/// A matrix split into column panels a few SIMD vectors wide. Each panel is contiguous and
/// row-major.
#[derive(Clone, Default)]
pub struct PackedMatrix {
    values: AlignedBuffer,
    rows: usize,
    columns: usize,
    paired: bool,
}

impl PackedMatrix {
    /// Packs the row-major `matrix`.
    pub fn new(matrix: &[f32], columns: usize) -> Self {
        let mut panels = Self::default();
        panels.repack(matrix, columns);
        panels
    }

    /// Packs each two rows as one row of [`bf16`] pairs. `None` if the CPU does not support bf16.
    pub fn new_bf16(matrix: &[f32], columns: usize) -> Option<Self> {
        bf16::is_available().then(|| Self {
            paired: true,
            ..Self::new(&bf16::pack_row_pairs(matrix, columns), columns)
        })
    }

    pub fn is_bf16(&self) -> bool {
        self.paired
    }

    /// As [`Self::new`], reusing this allocation.
    pub fn repack(&mut self, matrix: &[f32], columns: usize) {
        self.rows = matrix.len() / columns;
        self.columns = columns;
        self.paired = false;
        Arch::new().dispatch(PackingJob { panels: self, matrix });
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The panel of this `width` that starts at `column`.
    #[inline(always)]
    pub fn get_panel(&self, column: usize, width: usize) -> &[f32] {
        &self.values[column * self.rows..][..width * self.rows]
    }
}

struct PackingJob<'a> {
    panels: &'a mut PackedMatrix,
    matrix: &'a [f32],
}

impl WithSimd for PackingJob<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let PackedMatrix { values, rows, columns, .. } = self.panels;
        let values = values.prefix_mut(*rows * columns.next_multiple_of(S::F32_LANES));
        let mut column = 0;
        while column < *columns {
            let width = count_panel_vectors::<S>(*columns - column) * S::F32_LANES;
            let panel = values[column * *rows..].chunks_exact_mut(width);
            for (to, from) in panel.zip(self.matrix.chunks_exact(*columns)) {
                let Some(from) = from.get(column..column + width) else {
                    to.fill(0.0);
                    to[..*columns - column].copy_from_slice(&from[column..]);
                    continue;
                };
                // A fixed-length copy compiles to a register move instead of a `memcpy` call.
                for (to, from) in
                    to.chunks_exact_mut(S::F32_LANES).zip(from.chunks_exact(S::F32_LANES))
                {
                    to.copy_from_slice(from);
                }
            }
            column += width;
        }
    }
}
