//! Inference on an NVIDIA GPU, with the kernels in the crate's `cuda` directory.
//!
//! A graph is lowered to a [`program::Program`], a list of launches on fixed buffers, which is
//! captured once as a CUDA graph and replayed for each image or batch.

pub mod driver;
pub mod forward;
mod network;
pub mod program;
mod verification;

pub use self::driver::Gpu;
pub use self::network::GpuNetwork;
pub use self::verification::verify_against_cpu;
