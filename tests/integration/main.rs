//! The integration tests, in one binary so that the library is linked and instantiated once.
//!
//! Real-time tests need an idle CPU, so `.cargo/config.toml` runs one test at a time. Sweeps
//! distribute their own runs over all cores.

mod acceptance;
mod bad_input;
mod branch_contact;
mod calibration_routines;
mod commissioning;
mod commissioning_end_to_end;
mod count;
#[cfg(feature = "cuda")]
mod cuda;
mod daemon;
mod dashboard;
mod detector_commands;
mod fallen_fruit;
mod faults;
mod harvest;
mod hil;
mod interop;
mod jog;
mod model_targets;
mod motion_lifetime;
mod obstacles;
mod output_files;
mod packages;
mod picking;
mod port_safety;
mod real_images;
mod records;
mod retry_limits;
mod row;
mod run_endings;
mod serial;
mod skip_reasons;
mod state_directory;
mod stop_latency;
mod stop_under_load;
mod stored_formats;
mod support;
mod unknown_arm;
#[cfg(feature = "zed")]
mod zed;
