//! Datasets, training, evaluation and ONNX export for the fruit detector. The daemon does not link this.
//!
//! Training runs a network's graph on candle's autograd with the detector's own kernels, or with the `cuda`
//! feature on a GPU.

mod chart;
#[cfg_attr(not(feature = "cuda"), path = "cuda/stub.rs")]
mod cuda;
pub mod dataset;
pub mod eval;
pub mod onnx;
pub mod train;
