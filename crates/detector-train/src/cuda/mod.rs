//! Training on an NVIDIA GPU: a reverse-mode tape that is lowered to the detector's CUDA kernels.

mod tape;
mod trainer;

pub use self::trainer::GpuTrainer;

#[cfg(test)]
mod tests;
