//! Device selection: CPU or GPU.

use serde::{Deserialize, Serialize};

use crate::cuda::Gpu;
use crate::{Error, Result};

/// The device on which a network runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(ascii_case_insensitive)]
pub enum Device {
    /// A GPU if the build and the machine have one. Otherwise the CPU, with bf16 inference where it
    /// is supported. Training always uses the CPU.
    #[default]
    Auto,
    /// The CPU, in single precision.
    Cpu,
    /// The first NVIDIA GPU. Its absence is an error.
    Cuda,
}

impl Device {
    /// Opens the GPU that this selects, if any.
    pub fn open_gpu(self) -> Result<Option<Gpu>> {
        let gpu = if self == Self::Cpu { None } else { Gpu::open()? };
        match gpu {
            None if self == Self::Cuda && cfg!(feature = "cuda") => Err(Error::Gpu(
                "no NVIDIA GPU was found; install its driver, or select the device `cpu`".into(),
            )),
            None if self == Self::Cuda => Err(Error::Gpu(
                "this build lacks the `cuda` feature; rebuild with it, or select the device `cpu`"
                    .into(),
            )),
            gpu => Ok(gpu),
        }
    }
}

/// The kind of device that a detector runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendKind {
    /// The CPU, because it was selected or there is no GPU.
    Cpu,
    /// A GPU whose output matched the CPU's on a test frame.
    Gpu,
    /// The CPU, because a GPU failed.
    CpuFallback,
}
