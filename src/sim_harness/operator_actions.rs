//! Performs the manual actions of commissioning on the simulated rig.

use calibration::{TargetPlacement, target};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use geometry::{Pose, Vector};
use sim::TargetBoard;

use super::simulation::{FaultKind, FaultSpec, Simulation};
use crate::commissioning::{CheckRecord, ConfirmationKind, Device, OperatorAction, OperatorPrompt};

/// The simulated operator places the target with this error in translation and rotation.
const PLACEMENT_ERROR_MM: Vector = Vector::new(7.0, -5.0, 4.0);
const PLACEMENT_ERROR_DEG: Vector = Vector::new(1.5, -2.0, 1.0);

impl Simulation {
    /// Applies the effect of `action` to the rig.
    pub fn perform_action(&self, action: OperatorAction) {
        let mut rig = self.rig().lock();
        match action {
            OperatorAction::PressStop => {
                rig.inject_fault(FaultSpec::new_immediate(FaultKind::Estop, None));
            }
            OperatorAction::ReleaseStop => rig.clear_fault(FaultKind::Estop),
            OperatorAction::PressCup => rig.set_cup_pressed(true),
            OperatorAction::ReleaseCup => rig.set_cup_pressed(false),
            OperatorAction::PlaceTarget(placement) => {
                rig.set_target_board(placement.map(create_target_board));
            }
            OperatorAction::LoadCup(mass_g) => rig.set_cup_load(mass_g),
            OperatorAction::InsertTestBall => rig.insert_test_ball(),
        }
    }
}

/// A fully simulated session confirms every prompt, and performs every action itself.
impl OperatorPrompt for Simulation {
    fn is_simulated(&self, _: Device) -> bool {
        true
    }

    fn confirm(&self, _: Device, _: ConfirmationKind, _: String) -> LocalBoxFuture<'_, bool> {
        std::future::ready(true).boxed_local()
    }

    fn perform_action(&self, action: OperatorAction) {
        Simulation::perform_action(self, action);
    }

    fn report_check(&self, _: &CheckRecord) {}
}

/// Creates the printed calibration target at `placement`, offset by the placement error.
fn create_target_board(placement: TargetPlacement) -> TargetBoard {
    let dots = target::iter_dots_within(placement.size_mm());
    let placement_error = Pose::new(PLACEMENT_ERROR_MM, PLACEMENT_ERROR_DEG.map(f64::to_radians));
    TargetBoard {
        size_mm: placement.size_mm(),
        dots: dots.map(|dot| (dot.centre, [dot.hole_radius_mm, dot.radius_mm])).collect(),
        pose: placement.compute_local_pose() * placement_error,
        is_wrist_mounted: matches!(placement, TargetPlacement::ToolMounted(_)),
    }
}
