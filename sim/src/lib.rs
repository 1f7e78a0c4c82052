//! Simulator of the reference rig: orchard generator, renderer, device emulators and evaluator.
//!
//! This crate does not depend on the controller. A controller exchanges serial bytes and RGB-D
//! frames with a [`Rig`], and the evaluator scores the run from ground truth.
//! `docs/simulator.md` specifies the rig and the metrics.

mod calibration_errors;
mod emulator;
mod evaluator;
mod fault_injector;
mod fixtures;
mod orchard;
pub mod reference;
mod render;
mod rig;
mod rng;
mod robot_surface;
mod row;
pub mod samples;
mod scenario;
mod shared_rig;
mod world;

pub use calibration_errors::{CalibrationErrors, get_rig_seed};
pub use evaluator::{
    OperatorRequest, Score, UnavoidableEvents, Violation, ViolationKind, YieldCounts,
};
pub use fault_injector::FaultStatus;
pub use fixtures::TargetBoard;
pub use render::SceneSnapshot;
pub use rig::{Port, Rig};
pub use row::Row;
pub use scenario::{ArmLinkParameters, CycleStep, FaultKind, FaultSpec, Scenario, ScenarioError};
pub use shared_rig::SharedRig;
pub use world::RobotComponent;
