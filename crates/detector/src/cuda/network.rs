//! Half-precision inference as one CUDA graph, from RGB bytes to the cells that can yield boxes.

use std::sync::Arc;

use super::driver::{Gpu, LoadedProgram};
use super::program::{Bank, DeviceSlice, Launch, Precision, Program, args};
use crate::Result;
use crate::decode::{Cell, compute_min_logit};
use crate::fused::{ExecutionPlan, FusedNetwork};
use crate::head::Head;
use crate::kernels::Shape;
use crate::kernels::preprocess::Preprocessor;

/// The first copy fetches this many records with the count, so most frames need no second copy.
const PREFETCH_CELL_COUNT: usize = 256;
/// A record starts with its level and its cell index.
const RECORD_HEADER_LEN: usize = 2;

pub struct GpuNetwork {
    gpu: Gpu,
    plan: Arc<ExecutionPlan>,
    head: Head,
    confidence: f32,
    /// Compiled for the most recent image size.
    compiled: Option<CompiledNetwork>,
    records: Vec<f32>,
    order: Vec<usize>,
}

struct CompiledNetwork {
    sizes: [(u32, u32); 2],
    loaded: LoadedProgram,
    rgb: DeviceSlice,
    records: DeviceSlice,
    input_width: usize,
    levels: Vec<Shape>,
}

impl GpuNetwork {
    pub fn new(gpu: Gpu, fused: &FusedNetwork, head: Head, confidence: f32) -> Self {
        let (records, order) = Default::default();
        Self { gpu, plan: fused.plan.clone(), head, confidence, compiled: None, records, order }
    }

    pub fn head(&self) -> Head {
        self.head
    }

    pub fn with_confidence(&self, confidence: f32) -> Self {
        let gpu = self.gpu.clone();
        let plan = self.plan.clone();
        let (records, order) = Default::default();
        Self { gpu, plan, head: self.head, confidence, compiled: None, records, order }
    }

    fn compile_network(&self, preprocessor: &Preprocessor) -> Result<CompiledNetwork> {
        let mut program = Program::new(Precision::Half);
        let (rgb, input) = program.add_preprocessing(preprocessor, 1);
        let maps = program.add_folded_graph(&self.plan.graph, &self.plan.folded, input);
        let cells: usize = maps.iter().map(|map| map.shape.pixels()).sum();
        let records = program
            .allocate_floats(Bank::Zeroed, 1 + cells * (RECORD_HEADER_LEN + self.head.channels()));
        let gate = self.head.gate_channels();
        let threshold_logit = compute_min_logit(self.confidence);
        for (level, &map) in maps.iter().enumerate() {
            let args = args![map, level, gate.start, gate.len(), threshold_logit, records];
            program.launch(Launch::elementwise("select", map.shape.pixels(), args));
        }
        let loaded = self.gpu.load(&program)?;
        let levels = maps.iter().map(|map| map.shape).collect();
        Ok(CompiledNetwork {
            sizes: preprocessor.sizes,
            loaded,
            rgb,
            records,
            input_width: input.shape.width,
            levels,
        })
    }

    /// Returns the cells that pass [`Head::gate_channels`], ordered by level and cell index.
    pub fn run(
        &mut self,
        rgb: &[u8],
        preprocessor: &Preprocessor,
    ) -> Result<impl Iterator<Item = Cell<'_>>> {
        let compiled =
            match self.compiled.take().filter(|compiled| compiled.sizes == preprocessor.sizes) {
                Some(compiled) => compiled,
                None => self.compile_network(preprocessor)?,
            };
        let CompiledNetwork { loaded, rgb: rgb_slice, records: slice, input_width, levels, .. } =
            self.compiled.insert(compiled);
        loaded.write(*rgb_slice, rgb)?;
        loaded.run(0)?;
        let len = RECORD_HEADER_LEN + self.head.channels();
        let first = |cells: usize| slice.floats(0..(slice.len / 4).min(1 + cells * len));
        loaded.read(first(PREFETCH_CELL_COUNT), &mut self.records)?;
        let count = self.records[0] as usize;
        if count > PREFETCH_CELL_COUNT {
            loaded.read(first(count), &mut self.records)?;
        }
        let records = &self.records;
        let record = move |index: usize| &records[1 + index * len..][..len];
        let record_key = move |index: usize| [0, 1].map(|part| record(index)[part] as usize);
        self.order.clear();
        self.order.extend(0..count);
        self.order.sort_unstable_by_key(|index| record_key(*index));
        Ok(self.order.iter().map(move |&index| {
            let [level, cell_index] = record_key(index);
            Cell {
                level,
                map: levels[level],
                input_width: *input_width,
                cell_index,
                values: &record(index)[RECORD_HEADER_LEN..],
            }
        }))
    }
}
