//! The I/O and the assembly of a dragon-fruit picking robot's software. See `docs/architecture.md`.
//!
//! The controller, in the crate `control`, is synchronous, with no I/O and no clock. [`runtime`] feeds
//! it events from the [`drivers`], which [`backend`] connects to hardware and [`sim_harness`] to the
//! simulator.

pub mod backend;
pub mod commissioning;
pub mod count;
pub mod doctor;
pub mod drivers;
pub mod dry_run;
pub mod overlay;
pub mod overwrite;
pub mod record;
pub mod runtime;
pub mod service;
pub mod sim_harness;
