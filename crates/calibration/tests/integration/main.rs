//! The tests of the calibration crate, in one executable.

mod file_format;
mod pose_selection;
mod result;
mod solvers;
mod support;
mod target_detection;
