//! The printed calibration target, its detector, and the solvers that calibrate a rig.
//!
//! This crate commands no motion and does no I/O. Each step's `solve` takes observations and returns
//! its part of a [`Calibration`] with residuals, or a [`CalibrationError`]. `docs/calibration.md` is
//! the manual.

pub mod arm;
mod bundle_adjustment;
mod error;
pub mod force;
mod format_v1;
pub mod hand_eye;
mod joint_noise;
mod observation;
pub mod park_martin;
mod placement;
pub mod pose_selection;
mod result;
mod solver;
pub mod target;
mod target_detection;
pub mod tool;

pub use bundle_adjustment::Residuals;
pub use error::{CalibrationError, ParseError};
pub use observation::{JointStateWithBacklash, MovingObservation, TargetObservation};
pub use placement::TargetPlacement;
pub use result::{Calibration, CalibrationStep};
pub use target_detection::{DetectedDot, TargetDetection};
