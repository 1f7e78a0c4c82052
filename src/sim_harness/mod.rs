//! Connects the controller to the simulator. This is the only module of the library that imports `sim`.

pub mod calibration;
mod calibration_cache;
pub mod emulator_server;
pub mod mixed_backend;
mod operator;
pub mod operator_action_socket;
mod operator_actions;
mod parallel;
mod pty;
mod render_cache;
pub mod scenario_runner;
mod simulated_devices;
pub mod simulation;
pub mod synthetic_dataset;
