//! The hierarchical state machine of the pick cycle. `docs/architecture.md` shows its state tree.
//!
//! `states.rs` has every state. The other `impl PickStateMachine` blocks hold the actions that the
//! states call, and reach the components only through their methods.

mod actions;
mod approach;
mod context;
mod cycle;
mod inputs;
mod plan_request_tracker;
mod retreat;
mod scan;
mod snapshot;
mod states;
mod sway_timing;
mod task;
mod transitions;

use std::sync::Arc;
use std::time::Duration;

use geometry::Arm;
use perception::WorldModel;
use planning::{MotionPlanner, RetreatPath};
use settings::{PickingConfig, Settings};

pub use self::context::{Context, Input};
pub use self::cycle::PickCycle;
use self::plan_request_tracker::PlanRequestTracker;
use self::task::TaskState;
use crate::camera::{CameraWatchdog, CaptureScheduler, FramePoseSync, MountCheck};
use crate::harvest::HarvestState;
use crate::monitors::{CollisionMonitor, DeviceMonitor, ForceMonitor};

/// The settings that the states read.
struct CycleConfig {
    picking: PickingConfig,
    /// Why the rig must not pick, if its settings or its calibration are incomplete.
    picking_blockers: Option<String>,
    /// The uncalibrated model, which the arm's firmware also uses.
    nominal_arm: Arm,
    /// The applied force at which the blade fires.
    cut_trigger_n: f64,
    /// After a station, wait for the carrier to move and pick again.
    pick_at_each_station: bool,
}

/// The storage that all states share. Data that only one state needs is local to that state.
pub struct PickStateMachine {
    config: CycleConfig,
    planner: Arc<MotionPlanner>,
    state_entered_at: Duration,
    task: TaskState,
    harvest: HarvestState,
    world: WorldModel,
    plan_requests: PlanRequestTracker,
    retreat_path: RetreatPath,
    capture_scheduler: CaptureScheduler,
    camera_watchdog: CameraWatchdog,
    frame_sync: FramePoseSync,
    mount_check: MountCheck,
    collision_monitor: CollisionMonitor,
    force_monitor: ForceMonitor,
    device_monitor: DeviceMonitor,
}

impl PickStateMachine {
    fn new(settings: &Settings, retreat_path: RetreatPath) -> Self {
        Self {
            config: CycleConfig {
                picking: settings.picking,
                picking_blockers: settings.describe_picking_blockers(),
                nominal_arm: settings.build_nominal_robot().arm,
                cut_trigger_n: settings.force.cut_trigger_n,
                pick_at_each_station: settings.row.pick_at_each_stop,
            },
            planner: Arc::new(MotionPlanner::new(settings)),
            state_entered_at: Duration::ZERO,
            task: TaskState::default(),
            harvest: HarvestState::new(settings),
            world: WorldModel::new(settings),
            plan_requests: PlanRequestTracker::default(),
            retreat_path,
            capture_scheduler: CaptureScheduler::default(),
            camera_watchdog: CameraWatchdog::default(),
            frame_sync: FramePoseSync::new(Duration::ZERO),
            mount_check: MountCheck::new(settings.poses.clear_radius_mm),
            collision_monitor: CollisionMonitor::default(),
            force_monitor: ForceMonitor::new(settings.force),
            device_monitor: DeviceMonitor::default(),
        }
    }
}
