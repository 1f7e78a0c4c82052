//! Version 1 of the controller's state in a recording's header.
//!
//! The JSON names and the order of the tuple members are part of the recording format. To change one,
//! add a version and a migration. Each component converts its own state to and from these structs.
//!
//! A snapshot is taken between stations, so it holds no tracks, map or plan. Any other state that is
//! missing here is written before it is next read.

use std::time::Duration;

use planning::{Jog, Path, RetreatPath};
use safety::GateSnapshot;
use safety::robot_state::RobotStateSnapshot;
use serde::{Deserialize, Serialize};

use crate::status::Attempt;

/// The stored form of a controller, from which a recording can be replayed.
#[derive(Serialize, Deserialize)]
pub struct ControllerSnapshot {
    pub(crate) cycle: CycleSnapshot,
    #[serde(rename = "readings")]
    pub(crate) robot_state: RobotStateSnapshot,
    pub(crate) gate: GateSnapshot,
}

#[derive(Serialize, Deserialize)]
pub struct CycleSnapshot {
    #[serde(rename = "rest")]
    pub state: StateSnapshot,
    #[serde(rename = "job")]
    pub task: TaskSnapshot,
    /// The counters, and the last track ID.
    pub harvest: (HarvestSnapshot, usize),
    pub camera: CameraSnapshot,
    /// The baseline force in newtons, and the time of the last tare.
    #[serde(rename = "touch")]
    pub force_monitor: (f64, Option<Duration>),
    #[serde(rename = "way_home")]
    pub retreat_path: RetreatPathSnapshot,
    #[serde(rename = "tickets")]
    pub last_request_id: u32,
    #[serde(rename = "finished")]
    pub is_station_finished: bool,
    #[serde(rename = "jammed_firing")]
    pub reported_jam_firing: Option<u16>,
    #[serde(rename = "accounted_at")]
    pub last_expected_motion_at: Duration,
    #[serde(rename = "since")]
    pub state_entered_at: Duration,
}

/// The states in which a snapshot can be taken.
#[derive(Serialize, Deserialize)]
pub enum StateSnapshot {
    Starting,
    Idle,
    Waiting { unparked_at: Option<Duration> },
}

#[derive(Serialize, Deserialize)]
pub enum TaskSnapshot {
    Harvest,
    Finish,
    Home,
    Pause,
    Jog(Jog),
}

#[derive(Serialize, Deserialize)]
pub struct HarvestSnapshot {
    #[serde(rename = "attempts")]
    pub attempt_count: usize,
    #[serde(rename = "last")]
    pub last_attempt: Option<Attempt>,
    #[serde(rename = "delivering")]
    pub is_delivery_pending: bool,
    #[serde(rename = "picked")]
    pub picked_count: usize,
    #[serde(rename = "picked_before_this_stop")]
    pub picked_count_before_station: usize,
    #[serde(rename = "stop_is_over")]
    pub has_station_ended: bool,
    #[serde(rename = "stops")]
    pub station_count: usize,
    /// This field and the next are absent from recordings of format 1.
    #[serde(default)]
    pub consecutive_failed_cuts: usize,
    #[serde(default)]
    pub is_grip_closed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct CameraSnapshot {
    #[serde(rename = "begun_at")]
    pub min_exposure_time: Duration,
    #[serde(rename = "asked_at")]
    pub last_request_at: Option<Duration>,
    #[serde(rename = "awaited")]
    pub is_capture_pending: bool,
    #[serde(rename = "has_worked")]
    pub has_received_frame: bool,
    /// The times of the first and the last failure of the current outage, and the last message.
    #[serde(rename = "trouble")]
    pub outage: Option<(Duration, Duration, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct RetreatPathSnapshot {
    withdrawal: Option<Path>,
    #[serde(rename = "returns")]
    return_paths: Vec<Path>,
    #[serde(rename = "guessed")]
    is_unverified: bool,
}

impl From<RetreatPath> for RetreatPathSnapshot {
    fn from(RetreatPath { withdrawal, return_paths, is_unverified }: RetreatPath) -> Self {
        Self { withdrawal, return_paths, is_unverified }
    }
}

impl From<RetreatPathSnapshot> for RetreatPath {
    fn from(snapshot: RetreatPathSnapshot) -> Self {
        let RetreatPathSnapshot { withdrawal, return_paths, is_unverified } = snapshot;
        Self { withdrawal, return_paths, is_unverified }
    }
}
