//! The stored form of the gate, in a recording's header. Its JSON keys are fixed.

use serde::{Deserialize, Serialize};

use super::{Authorization, CarrierInterlock, SafetyGate};
use crate::tracking_monitor::TrackingSnapshot;

#[derive(Serialize, Deserialize)]
#[serde(remote = "Authorization")]
enum StoredAuthorization {
    None,
    Move,
    Pick,
    #[serde(rename = "Bench")]
    CutterTest,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "CarrierInterlock")]
enum StoredCarrierInterlock {
    #[serde(rename = "Free")]
    Released,
    #[serde(rename = "Recalled")]
    LockRequested,
    #[serde(rename = "Held")]
    Locked,
}

/// Serialisable gate state. It is complete only while no contact zone is set.
#[derive(Serialize, Deserialize)]
pub struct GateSnapshot {
    #[serde(rename = "leave", with = "StoredAuthorization")]
    authorization: Authorization,
    #[serde(rename = "trail")]
    tracking: TrackingSnapshot,
    #[serde(rename = "last_speeds_deg_s")]
    last_velocities_deg_s: [f64; 6],
    #[serde(with = "StoredCarrierInterlock")]
    carrier: CarrierInterlock,
}

impl SafetyGate {
    /// Copies the gate's state, apart from the contact zone and what the settings determine.
    pub fn take_snapshot(&self) -> GateSnapshot {
        GateSnapshot {
            authorization: self.authorization,
            tracking: (&self.tracking).into(),
            last_velocities_deg_s: self.last_velocities_deg_s,
            carrier: self.carrier,
        }
    }

    /// Replaces the gate's state by `snapshot`, for a replay.
    pub fn restore_snapshot(&mut self, snapshot: GateSnapshot) {
        self.authorization = snapshot.authorization;
        self.tracking = snapshot.tracking.into();
        self.last_velocities_deg_s = snapshot.last_velocities_deg_s;
        self.carrier = snapshot.carrier;
    }
}
