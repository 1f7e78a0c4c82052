//! Kernel launches on fixed buffers, as plain data.

use std::ops::Range;

use bytemuck::Pod;

use crate::kernels::resample::MaxPool;
use crate::kernels::{Activation, Filter, Shape};

/// Must match `cuda/gemm.cuh`.
const TILE: usize = 32;
const GEMM_THREADS: usize = 128;
const THREADS: usize = 256;
/// Buffer alignment in bytes, equal to that of `cuMemAlloc`.
const ALIGNMENT: usize = 256;

/// Which of the two sets of kernels runs.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Precision {
    Half,
    Single,
}

#[derive(Clone, Copy)]
pub enum Bank {
    Persistent,
    /// Zeroed at the start of every run of the first stage.
    Zeroed,
}

/// A byte range of device memory.
#[derive(Clone, Copy)]
pub struct DeviceSlice {
    pub bank: Bank,
    pub start: usize,
    pub len: usize,
}

impl DeviceSlice {
    /// The sub-slice that starts `bytes` into this one.
    pub fn skip_bytes(self, bytes: usize) -> Self {
        Self { start: self.start + bytes, len: self.len - bytes, ..self }
    }

    /// The sub-slice that holds the `f32` elements `values`.
    pub fn floats(self, values: Range<usize>) -> Self {
        assert!(4 * values.end <= self.len);
        Self { start: self.start + 4 * values.start, len: 4 * values.len(), ..self }
    }
}

#[derive(Clone, Copy)]
pub struct DeviceFeatureMap {
    pub slice: DeviceSlice,
    pub shape: Shape,
}

/// A kernel argument. If `slice` is set, its device pointer replaces the first two `words`.
#[derive(Clone, Copy, Default)]
pub struct Arg {
    pub slice: Option<DeviceSlice>,
    pub words: [u32; 6],
}

impl From<[usize; 2]> for Arg {
    fn from([first, second]: [usize; 2]) -> Self {
        Self { slice: None, words: [first as u32, second as u32, 0, 0, 0, 0] }
    }
}

impl From<usize> for Arg {
    fn from(number: usize) -> Self {
        [number, 0].into()
    }
}

impl From<f32> for Arg {
    fn from(number: f32) -> Self {
        (number.to_bits() as usize).into()
    }
}

impl From<Activation> for Arg {
    fn from(activation: Activation) -> Self {
        (activation as usize).into()
    }
}

impl From<Filter> for Arg {
    fn from(Filter { size, stride, .. }: Filter) -> Self {
        assert!(stride <= 2, "the kernels shift by the stride, and do not divide");
        [size, stride].into()
    }
}

impl From<MaxPool> for Arg {
    fn from(MaxPool { size, stride }: MaxPool) -> Self {
        [size, stride].into()
    }
}

impl From<DeviceSlice> for Arg {
    fn from(slice: DeviceSlice) -> Self {
        Self { slice: Some(slice), ..Self::default() }
    }
}

impl From<DeviceFeatureMap> for Arg {
    fn from(
        DeviceFeatureMap { slice, shape: Shape { batch, height, width, channels } }: DeviceFeatureMap,
    ) -> Self {
        Self { slice: Some(slice), words: [0, 0, batch, height, width, channels].map(|n| n as u32) }
    }
}

/// `None` is a null pointer.
impl<T: Into<Self>> From<Option<T>> for Arg {
    fn from(value: Option<T>) -> Self {
        value.map(Into::into).unwrap_or_default()
    }
}

pub struct Launch {
    pub kernel: &'static str,
    pub blocks: [usize; 3],
    pub threads: usize,
    pub args: Vec<Arg>,
}

impl Launch {
    /// A launch with one thread for each of `items`.
    pub fn elementwise(kernel: &'static str, items: usize, args: Vec<Arg>) -> Self {
        Self { kernel, blocks: [items.div_ceil(THREADS), 1, 1], threads: THREADS, args }
    }

    /// A launch with one block per tile of a GEMM's result.
    pub fn tiled(kernel: &'static str, [rows, columns]: [usize; 2], args: Vec<Arg>) -> Self {
        let blocks = [rows.div_ceil(TILE), columns.div_ceil(TILE), 1];
        Self { kernel, blocks, threads: GEMM_THREADS, args }
    }
}

/// The arguments of a launch.
#[doc(hidden)]
#[macro_export]
macro_rules! launch_args {
    ($($arg:expr),*) => { vec![$($crate::cuda::program::Arg::from($arg)),*] };
}
pub use launch_args as args;

pub struct Program {
    pub precision: Precision,
    /// The size of each [`Bank`] in bytes.
    pub sizes: [usize; 2],
    /// Uploaded once, when the program is loaded.
    pub constants: Vec<(DeviceSlice, Vec<u8>)>,
    /// Each becomes one captured graph.
    pub stages: Vec<Vec<Launch>>,
    /// The number of values in the largest feature map.
    pub max_map_len: usize,
}

impl Program {
    pub fn new(precision: Precision) -> Self {
        let sizes = [ALIGNMENT; 2];
        let stages = vec![Vec::new()];
        Self { precision, sizes, constants: Vec::new(), stages, max_map_len: 0 }
    }

    /// Adds to the first stage.
    pub fn launch(&mut self, launch: Launch) {
        self.stages[0].push(launch);
    }

    pub fn allocate_bytes(&mut self, bank: Bank, len: usize) -> DeviceSlice {
        let start = self.sizes[bank as usize];
        self.sizes[bank as usize] += len.next_multiple_of(ALIGNMENT);
        DeviceSlice { bank, start, len }
    }

    pub fn allocate_floats(&mut self, bank: Bank, count: usize) -> DeviceSlice {
        self.allocate_bytes(bank, 4 * count)
    }

    pub fn allocate_map(&mut self, bank: Bank, shape: Shape) -> DeviceFeatureMap {
        self.max_map_len = self.max_map_len.max(shape.len());
        let bytes_per_value = if matches!(self.precision, Precision::Half) { 2 } else { 4 };
        DeviceFeatureMap { slice: self.allocate_bytes(bank, bytes_per_value * shape.len()), shape }
    }

    pub fn add_constant(&mut self, values: &[impl Pod]) -> DeviceSlice {
        let slice = self.allocate_bytes(Bank::Persistent, size_of_val(values));
        self.constants.push((slice, bytemuck::cast_slice(values).to_vec()));
        slice
    }

    /// Adds a filter's weights as a constant, in the program's precision.
    pub fn add_weights(&mut self, values: &[f32]) -> DeviceSlice {
        match self.precision {
            Precision::Half => self.add_constant(&Vec::from_iter(
                values.iter().map(|value| half::f16::from_f32(*value)),
            )),
            Precision::Single => self.add_constant(values),
        }
    }
}
