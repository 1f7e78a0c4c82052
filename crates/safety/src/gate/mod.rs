//! The safety gate's state. The checks are in `motion`, `tool` and `carrier`.

mod carrier;
mod motion;
mod snapshot;
mod tool;

use std::time::Duration;

use geometry::{Joints, Point, Robot};
use settings::{KeepOut, Settings};

use self::carrier::CarrierInterlock;
pub use self::carrier::Stowed;
pub use self::motion::{Flush, MAX_UNCONFIRMED_CREEP_MM, MAX_UNCONFIRMED_TRAVEL_MM};
pub use self::snapshot::GateSnapshot;
use crate::fault::Fault;
use crate::robot_state::ArmState;
use crate::tracking_monitor::TrackingMonitor;
use crate::{ContactZone, ReleaseZone, Violation};

/// A command that has passed the gate. Only the gate constructs one, and it is not `Clone`.
#[derive(Debug)]
#[must_use]
pub struct Authorized<T>(T);

impl<T> Authorized<T> {
    /// Consumes the authorization, to send the command once.
    pub fn into_inner(self) -> T {
        self.0
    }

    /// Borrows the command, for logging.
    pub fn as_inner(&self) -> &T {
        &self.0
    }
}

/// What the operator has enabled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Authorization {
    /// Only commands that make the tool safe.
    None,
    /// Arm motion.
    Move,
    /// Arm motion, and one blade permit for each contact zone.
    Pick,
    /// One blade permit with the arm at rest, away from any branch.
    CutterTest,
}

/// The contact zone of the current approach.
#[derive(Clone, Copy)]
struct ActiveZone {
    zone: ContactZone,
    is_permit_used: bool,
}

/// Checks each command against the limits, the operator's authorization and the robot's state.
pub struct SafetyGate {
    robot: Robot,
    survey_pose: Joints,
    release_zone: ReleaseZone,
    keep_out: Vec<KeepOut>,
    authorization: Authorization,
    tracking: TrackingMonitor,
    active_zone: Option<ActiveZone>,
    /// The fruit's centre, once the camera has confirmed it for `active_zone`.
    fruit_centre: Option<Point>,
    /// The joint velocities of the last authorized segment.
    last_velocities_deg_s: [f64; 6],
    carrier: CarrierInterlock,
}

impl SafetyGate {
    /// A gate with [`Authorization::None`].
    pub fn new(settings: &Settings) -> Self {
        let arm = &settings.arm;
        Self {
            robot: settings.build_calibrated_robot(),
            survey_pose: settings.poses.survey,
            release_zone: ReleaseZone::new(settings),
            keep_out: settings.keep_out.clone(),
            authorization: Authorization::None,
            tracking: TrackingMonitor::new(arm.feedback_period(), arm.segment_period()),
            active_zone: None,
            fruit_centre: None,
            last_velocities_deg_s: [0.0; 6],
            carrier: CarrierInterlock::LockRequested,
        }
    }

    /// The current authorization.
    pub fn authorization(&self) -> Authorization {
        self.authorization
    }

    /// Sets the authorization. [`Authorization::None`] also resets tracking.
    pub fn set_authorization(&mut self, authorization: Authorization) {
        self.authorization = authorization;
        if authorization == Authorization::None {
            self.reset_tracking();
        }
    }

    /// Drops the commanded waypoints and the contact zone. No segment is authorized until feedback
    /// shows the arm stationary.
    pub fn reset_tracking(&mut self) {
        self.tracking.reset();
        self.active_zone = None;
        self.last_velocities_deg_s = [0.0; 6];
    }

    /// Starts an approach to `zone`, or ends it with `None`. Clears the fruit's confirmation.
    pub fn set_contact_zone(&mut self, zone: Option<ContactZone>) {
        self.active_zone = zone.map(|zone| ActiveZone { zone, is_permit_used: false });
        self.fruit_centre = None;
    }

    /// Records the fruit's observed `centre`. It is valid until the next [`Self::set_contact_zone`].
    pub fn confirm_fruit(&mut self, centre: Point) {
        self.fruit_centre = Some(centre);
    }

    /// The target of the last authorized segment. `None` until feedback shows the arm stationary.
    pub fn commanded_joints(&self) -> Option<Joints> {
        self.tracking.last_waypoint().map(|waypoint| waypoint.joints)
    }

    /// Whether feedback shows the arm at [`Self::commanded_joints`].
    pub fn has_arrived(&self) -> bool {
        self.tracking.has_arrived()
    }

    /// Compares a feedback sample with the commanded path. Fails on a tracking error or a stall.
    pub fn check_tracking(&mut self, now: Duration, arm: &ArmState) -> Result<(), Fault> {
        if self.authorization == Authorization::None {
            return Ok(());
        }
        self.tracking.check_feedback(now, arm, &self.robot)
    }
}

/// Fails with `violation` unless `condition` holds. A comparison with NaN therefore fails.
fn require(condition: bool, violation: Violation) -> Result<(), Fault> {
    if condition { Ok(()) } else { Err(Fault::SafetyViolation(violation)) }
}

#[cfg(test)]
mod tests;
