//! The actions that start an approach, and that request the permit for its cut.

use std::time::Duration;

use firmware_protocol::control_box::{Action, Grip, Status as BoxStatus};
use geometry::Point;
use perception::SkipReason;
use planning::{DYNAMIC_OBSTACLE_CLEARANCE_MM, InsertionZones, PickPlan, TimedFinalApproach};
use statig::prelude::*;

use super::states::CycleState;
use super::sway_timing::SwayPrediction;
use super::transitions::{Response, halt_motion};
use super::{Context, PickStateMachine};
use crate::monitors::{PermitTracker, create_permit};
use crate::trajectory_executor::ExecutorCommand;

/// The monitored clearance is this much below the planned one, so that noise does not end an approach.
const CLEARANCE_HYSTERESIS_MM: f64 = 5.0;
/// The clearance from new obstacles during an approach.
pub const APPROACH_CLEARANCE_MM: f64 = DYNAMIC_OBSTACLE_CLEARANCE_MM - CLEARANCE_HYSTERESIS_MM;

/// The local storage of the states in `approaching`.
#[derive(Clone, Debug)]
pub struct ApproachProgress {
    pub zones: InsertionZones,
    /// For a swaying fruit, the creep that has not been started yet.
    pub final_approach: Option<TimedFinalApproach>,
    /// When the transit began.
    pub started_at: Duration,
}

impl PickStateMachine {
    /// The target's sway during a move that is commanded now.
    pub(super) fn predict_sway(
        &self,
        context: &Context,
        zones: &InsertionZones,
    ) -> Option<SwayPrediction<'_>> {
        Some(SwayPrediction {
            target_tracker: self.harvest.target_tracker()?,
            start_time: context.now + self.planner.speed_limits.command_latency,
            direction: zones.creep.direction,
        })
    }

    pub(super) fn start_approach(&mut self, context: &mut Context, plan: &PickPlan) -> Response {
        self.save_retreat_path(context, plan.retreat_path.clone());
        // A color frame verifies the camera's mount before the cup nears a plant.
        self.capture_scheduler.reset_color_period();
        self.start_trajectory(context, plan.approach.clone(), APPROACH_CLEARANCE_MM);
        Transition(CycleState::Transiting {
            approach: Box::new(ApproachProgress {
                zones: plan.zones,
                final_approach: plan.final_approach.clone(),
                started_at: context.now,
            }),
        })
    }

    /// Ends the attempt as failed, and stops the arm with `stop_command`.
    pub(super) fn abort_approach(
        &mut self,
        context: &mut Context,
        reason: SkipReason,
        stop_command: ExecutorCommand,
    ) -> Response {
        self.fail_attempt(reason);
        halt_motion(context, stop_command)
    }

    /// Why the target tracker has lost its fruit, if it has.
    pub(super) fn detect_target_loss(&self) -> Option<SkipReason> {
        let tracker = self.harvest.target_tracker().filter(|tracker| tracker.is_lost())?;
        if tracker.is_fruit_missing() {
            Some(SkipReason::FruitMissing)
        } else {
            Some(SkipReason::TargetLost)
        }
    }

    /// Requests the permit, with the rim in the firing zone. `status` reflects every earlier command.
    pub(super) fn request_permit(
        &self,
        context: &mut Context,
        approach: &ApproachProgress,
        status: &BoxStatus,
    ) -> Result<PermitTracker, SkipReason> {
        // An approach may start while the grip is still opening after the previous release.
        if status.grip != Grip::Open {
            return Err(SkipReason::NotFired);
        }
        let fruit_centre = self.confirm_target(context.now, approach.started_at)?;
        let permit = create_permit(
            &approach.zones.firing,
            self.planner.speed_limits.creep_speed_mm_s(),
            self.config.cut_trigger_n * context.robot_state.force_gain,
        );
        context.commands.push(ExecutorCommand::ConfirmFruit(fruit_centre));
        context.commands.push(ExecutorCommand::BoxAction(Action::Permit(permit)));
        Ok(PermitTracker::new(status))
    }

    /// The target's centre, if the camera has seen the fruit itself since `started_at`, and its
    /// position still agrees with the plan.
    fn confirm_target(&self, now: Duration, started_at: Duration) -> Result<Point, SkipReason> {
        let tracker = self.harvest.target_tracker().ok_or(SkipReason::TargetLost)?;
        if tracker.is_fruit_missing() {
            Err(SkipReason::FruitMissing)
        } else if !tracker.is_confirmed(now) {
            Err(SkipReason::TargetLost)
        } else if !tracker.has_seen_fruit_since(started_at) {
            Err(SkipReason::FruitUnconfirmed)
        } else {
            Ok(tracker.equilibrium_centre())
        }
    }
}
