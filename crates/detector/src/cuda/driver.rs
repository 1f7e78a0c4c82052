//! Loads programs onto the GPU and runs them. The driver's library is opened at run time.
#![allow(unsafe_code)]

use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::sys::{self, CUgraphInstantiate_flags, CUresult, CUstreamCaptureMode};
use cudarc::driver::{
    CudaContext, CudaGraph, CudaModule, CudaSlice, CudaStream, DevicePtr, DeviceRepr, DriverError,
    LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;

use super::program::{Arg, Bank, DeviceSlice, Launch, Program};
use crate::{Error, Result};

const KERNELS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin"));

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        let cause = error.error_string().map(|text| text.to_string_lossy().into_owned());
        Self::Gpu(cause.unwrap_or(format!("{:?}", error.0)))
    }
}

/// The first GPU, with this crate's kernels loaded.
#[derive(Clone)]
pub struct Gpu {
    name: String,
    stream: Arc<CudaStream>,
    kernels: Arc<CudaModule>,
}

impl Gpu {
    /// `None` on a machine that has no driver or no GPU.
    pub fn open() -> Result<Option<Self>> {
        // SAFETY: this only opens the driver's library, whose initialisers have no preconditions.
        if !unsafe { sys::is_culib_present() } {
            return Ok(None);
        }
        let context = match CudaContext::new(0) {
            Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => return Ok(None),
            context => context?,
        };
        // SAFETY: each buffer is used on a single stream, which orders its accesses. Event tracking
        // would break graph capture.
        unsafe { context.disable_event_tracking() };
        let kernels = context.load_module(Ptx::from_binary(KERNELS.to_vec()))?;
        Ok(Some(Self { name: context.name()?, stream: context.new_stream()?, kernels }))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn load(&self, program: &Program) -> Result<LoadedProgram> {
        if program.max_map_len > i32::MAX as usize {
            return Err(Error::Gpu(format!(
                "a feature map has {} values, above the limit of 2³¹ - 1; use smaller images",
                program.max_map_len
            )));
        }
        let [persistent, zeroed] = program.sizes.map(|len| self.stream.alloc_zeros(len));
        let mut loaded =
            LoadedProgram { stages: Vec::new(), banks: [persistent?, zeroed?], gpu: self.clone() };
        program.constants.iter().try_for_each(|(slice, bytes)| loaded.write(*slice, bytes))?;
        for (index, stage) in program.stages.iter().enumerate() {
            let graph = loaded.capture_stage(stage, program, index == 0)?;
            loaded.stages.push(graph);
        }
        Ok(loaded)
    }
}

/// A kernel argument with its device pointer resolved. The driver copies as many bytes as the
/// parameter's type has.
#[repr(C, align(8))]
struct ResolvedArg([u32; 6]);

// SAFETY: it is plain bytes, with a C layout.
unsafe impl DeviceRepr for ResolvedArg {}

/// A program with its device memory. The field order drops the graphs before the memory.
pub struct LoadedProgram {
    stages: Vec<CudaGraph>,
    banks: [CudaSlice<u8>; 2],
    gpu: Gpu,
}

// SAFETY: a graph may be used from any thread, by one at a time, and this is not `Sync`.
unsafe impl Send for LoadedProgram {}

impl Drop for LoadedProgram {
    /// Also makes the context current, which dropping the fields requires.
    fn drop(&mut self) {
        _ = self.gpu.stream.synchronize();
    }
}

impl LoadedProgram {
    fn capture_stage(
        &mut self,
        stage: &[Launch],
        program: &Program,
        clear_zeroed_bank: bool,
    ) -> Result<CudaGraph> {
        let stream = self.gpu.stream.clone();
        // Looking up a kernel may load it lazily, which is not allowed during capture.
        let kernel_name = |launch: &Launch| format!("{}_{}", launch.kernel, program.precision);
        let kernels =
            stage.iter().map(|launch| self.gpu.kernels.load_function(&kernel_name(launch)));
        let kernels = kernels.collect::<std::result::Result<Vec<_>, _>>()?;
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        let zeroed = &mut self.banks[Bank::Zeroed as usize];
        let cleared = if clear_zeroed_bank { stream.memset_zeros(zeroed) } else { Ok(()) };
        let launched = stage.iter().zip(&kernels).try_for_each(|(launch, kernel)| {
            let args: Vec<ResolvedArg> =
                launch.args.iter().map(|arg| self.resolve_arg(arg)).collect();
            let mut builder = stream.launch_builder(kernel);
            args.iter().for_each(|arg| _ = builder.arg(arg));
            let config = LaunchConfig {
                grid_dim: launch.blocks.map(|count| count as u32).into(),
                block_dim: (launch.threads as u32, 1, 1),
                shared_mem_bytes: 0,
            };
            // SAFETY: the program passes each kernel the arguments that it declares, and every
            // feature map was allocated for its shape.
            unsafe { builder.launch(config) }.map(drop)
        });
        let graph = stream.end_capture(CUgraphInstantiate_flags(0));
        cleared.and(launched)?;
        graph?.ok_or(Error::Gpu("stream capture returned no graph".into()))
    }

    fn resolve_arg(&self, &Arg { slice, mut words }: &Arg) -> ResolvedArg {
        if let Some(DeviceSlice { bank, start, .. }) = slice {
            let address = self.banks[bank as usize].device_ptr(&self.gpu.stream).0 + start as u64;
            words[..2].copy_from_slice(&bytemuck::cast::<u64, [u32; 2]>(address));
        }
        ResolvedArg(words)
    }

    /// Copies `values` to the start of `slice`.
    pub fn write(&mut self, slice: DeviceSlice, values: &[impl Pod]) -> Result<()> {
        let mut to =
            self.banks[slice.bank as usize].slice_mut(slice.start..slice.start + slice.len);
        Ok(self.gpu.stream.memcpy_htod(bytemuck::cast_slice::<_, u8>(values), &mut to)?)
    }

    pub fn run(&self, stage: usize) -> Result<()> {
        Ok(self.stages[stage].launch()?)
    }

    /// Copies the floats in `slice` to `values`, and synchronises the stream.
    pub fn read(&self, slice: DeviceSlice, values: &mut Vec<f32>) -> Result<()> {
        values.resize(slice.len / 4, 0.0);
        let from = self.banks[slice.bank as usize].slice(slice.start..slice.start + slice.len);
        self.gpu.stream.memcpy_dtoh(&from, bytemuck::cast_slice_mut::<_, u8>(values))?;
        Ok(self.gpu.stream.synchronize()?)
    }
}
