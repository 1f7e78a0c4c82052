//! Tests of the crate's public API, linked as one binary.

mod datasets;
mod fine_tuning;
mod keypoint_labels;
mod label_formats;
mod networks;
mod stored_formats;
