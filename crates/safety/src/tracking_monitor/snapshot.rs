//! The stored form of the tracking monitor, in a recording's header. Its JSON keys are fixed.

use std::time::Duration;

use geometry::{Joints, Point};
use serde::{Deserialize, Serialize};

use super::{JOINT_COUNT, TrackingMonitor, Waypoint};

#[derive(Serialize, Deserialize)]
struct StoredWaypoint {
    joints: Joints,
    #[serde(rename = "rim")]
    tcp_position: Point,
    travel_mm: f64,
    passed_at: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TrackingSnapshot {
    #[serde(rename = "memory")]
    max_feedback_age: Duration,
    #[serde(rename = "most_unconfirmed")]
    max_unconfirmed_count: usize,
    #[serde(rename = "astray")]
    is_deviating: [bool; JOINT_COUNT],
    waypoints: Vec<StoredWaypoint>,
    #[serde(rename = "confirmed_mm")]
    confirmed_travel_mm: f64,
    #[serde(rename = "reported")]
    measured_joints: Joints,
    #[serde(rename = "headway_at")]
    last_progress_at: Duration,
    #[serde(rename = "sent_at")]
    last_command_at: Option<Duration>,
}

impl From<&TrackingMonitor> for TrackingSnapshot {
    fn from(monitor: &TrackingMonitor) -> Self {
        let waypoints = monitor.waypoints.iter().map(|waypoint| StoredWaypoint {
            joints: waypoint.joints,
            tcp_position: waypoint.tcp_position,
            travel_mm: waypoint.travel_mm,
            passed_at: waypoint.passed_at,
        });
        Self {
            max_feedback_age: monitor.max_feedback_age,
            max_unconfirmed_count: monitor.max_unconfirmed_count,
            is_deviating: monitor.is_deviating,
            waypoints: waypoints.collect(),
            confirmed_travel_mm: monitor.confirmed_travel_mm,
            measured_joints: monitor.measured_joints,
            last_progress_at: monitor.last_progress_at,
            last_command_at: monitor.last_command_at,
        }
    }
}

impl From<TrackingSnapshot> for TrackingMonitor {
    fn from(snapshot: TrackingSnapshot) -> Self {
        let waypoints = snapshot.waypoints.into_iter().map(|waypoint| Waypoint {
            joints: waypoint.joints,
            tcp_position: waypoint.tcp_position,
            travel_mm: waypoint.travel_mm,
            passed_at: waypoint.passed_at,
        });
        Self {
            max_feedback_age: snapshot.max_feedback_age,
            max_unconfirmed_count: snapshot.max_unconfirmed_count,
            is_deviating: snapshot.is_deviating,
            waypoints: waypoints.collect(),
            confirmed_travel_mm: snapshot.confirmed_travel_mm,
            measured_joints: snapshot.measured_joints,
            last_progress_at: snapshot.last_progress_at,
            last_command_at: snapshot.last_command_at,
        }
    }
}
