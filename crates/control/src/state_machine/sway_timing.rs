//! Times the start of an approach to the predicted sway of its fruit.

use std::time::Duration;

use geometry::Vector;
use perception::TargetTracker;
use planning::{PickPlan, TimedFinalApproach};

/// No start is delayed for longer than the longest sway period.
const MAX_WAIT_TIME: Duration = Duration::from_millis(2700);
/// The lateral displacement is tested at these offsets from the time when the rim passes the fruit's
/// widest section.
const ENTRY_SAMPLE_OFFSETS_S: [f64; 3] = [-0.16, -0.08, 0.0];
/// The displacement may exceed the cup's radial clearance by this tolerance, which grows while waiting.
const ENTRY_TOLERANCE_MM: f64 = 1.0;
const ENTRY_TOLERANCE_RATE_MM_S: f64 = 2.5;
/// The branch must cross its equilibrium toward the rim between this time and half of it before contact.
const CROSSING_LEAD_S: f64 = 0.12;
/// A branch needs no timing if its axial displacement is below this at each of these offsets from the
/// time of contact.
const MAX_NEGLIGIBLE_DISPLACEMENT_MM: f64 = 2.5;
const CONTACT_SAMPLE_OFFSETS_S: [f64; 4] = [0.0, 0.13, 0.3, 0.55];

/// The predicted sway during a move that starts at `start_time`.
pub struct SwayPrediction<'a> {
    pub target_tracker: &'a TargetTracker,
    pub start_time: Duration,
    /// The direction of the insertion.
    pub direction: Vector,
}

impl SwayPrediction<'_> {
    fn predict_displacement(&self, elapsed_s: f64) -> Vector {
        let timestamp = self.start_time + Duration::from_secs_f64(elapsed_s.max(0.0));
        self.target_tracker.predict_displacement(timestamp)
    }

    /// Whether the rim would pass the fruit without hitting it, or `wait_time` has run out.
    pub fn should_start_entry(&self, plan: &PickPlan, wait_time: Duration) -> bool {
        let max_displacement_mm = plan.radial_clearance_mm.max(0.0)
            + ENTRY_TOLERANCE_MM
            + ENTRY_TOLERANCE_RATE_MM_S * wait_time.as_secs_f64();
        let is_centred = |offset_s: &f64| {
            let displacement = self.predict_displacement(plan.entry_time_s + offset_s);
            displacement.cross(&self.direction).norm() <= max_displacement_mm
        };
        plan.final_approach.is_none()
            || ENTRY_SAMPLE_OFFSETS_S.iter().all(is_centred)
            || wait_time > MAX_WAIT_TIME
    }

    /// Whether the branch would meet the rim at its equilibrium, which damps its sway, or `wait_time`
    /// has run out. A branch that is deflected away returns with an impact, which could fire the blade
    /// before the rim has seated.
    pub fn should_start_final_approach(
        &self,
        approach: &TimedFinalApproach,
        wait_time: Duration,
    ) -> bool {
        // Positive away from the rim.
        let predict_axial_mm = |offset_s: f64| {
            self.predict_displacement(approach.contact_time_s + offset_s).dot(&self.direction)
        };
        let is_negligible = CONTACT_SAMPLE_OFFSETS_S
            .iter()
            .all(|offset_s| predict_axial_mm(*offset_s).abs() < MAX_NEGLIGIBLE_DISPLACEMENT_MM);
        let is_crossing = predict_axial_mm(-CROSSING_LEAD_S) > 0.0
            && predict_axial_mm(-CROSSING_LEAD_S / 2.0) <= 0.0;
        is_negligible || is_crossing || wait_time > MAX_WAIT_TIME
    }
}
