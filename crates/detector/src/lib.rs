//! The fruit detector. It has no dependency on the robot.
//!
//! A network is described once, as a graph. A [`Detector`] runs its folded, fused form on this crate's
//! kernels, or with the `cuda` feature on a GPU. It runs an `.onnx` file through ONNX Runtime instead.
//!
//! The modules that are hidden from the documentation are shared with `pickd-detector-train` only.

#[doc(hidden)]
pub mod architecture;
#[doc(hidden)]
pub mod batch_norm_folding;
mod boxes;
#[doc(hidden)]
#[cfg_attr(not(feature = "cuda"), path = "cuda/stub.rs")]
pub mod cuda;
pub mod dataset_writer;
#[doc(hidden)]
pub mod decode;
mod detector;
mod device;
pub mod draw;
pub mod error;
#[doc(hidden)]
pub mod fused;
#[doc(hidden)]
pub mod graph;
#[doc(hidden)]
pub mod head;
pub mod image_io;
#[doc(hidden)]
pub mod kernels;
mod keypoints;
#[doc(hidden)]
pub mod model;
mod model_summary;
#[doc(hidden)]
pub mod native;
mod onnx_runtime;
#[doc(hidden)]
pub mod overrides;
#[doc(hidden)]
pub mod safetensors_io;

pub use architecture::{Architecture, Family};
pub use boxes::{Detection, Label, Rect};
pub use detector::{Detector, StageTimings};
pub use device::{BackendKind, Device};
pub use error::Error;
pub use keypoints::Keypoints;
pub use model::Model;
pub use model_summary::{Block, ModelSummary};
use unicode_normalization::UnicodeNormalization;

/// The result type of this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// The form in which class and file names are compared: lower case, in Unicode normalisation form C.
pub fn normalize_name(name: &str) -> String {
    name.to_lowercase().nfc().collect()
}
