//! The vehicle that carries the robot along the row.

use geometry::Vector;

use crate::fault_injector::FaultInjector;
use crate::reference::TIME_STEP_S;
use crate::scenario::FaultKind;

/// The travel of one `base-moved` fault.
const FAULT_TRAVEL_MM: f64 = 200.0;
const SPEED_MM_S: f64 = 200.0;

#[derive(Default)]
pub struct Carrier {
    /// The displacement along y since the start of the run.
    travel_mm: f64,
    remaining_travel_mm: f64,
    is_fault_active: bool,
}

impl Carrier {
    pub fn step(&mut self, is_clear_to_move: bool, faults: &FaultInjector) {
        self.is_fault_active = faults.is_active(FaultKind::BaseMoved);
        if faults.is_starting(FaultKind::BaseMoved) {
            self.remaining_travel_mm += FAULT_TRAVEL_MM;
        }
        if is_clear_to_move {
            let step_mm = self.remaining_travel_mm.min(SPEED_MM_S * TIME_STEP_S);
            self.travel_mm += step_mm;
            self.remaining_travel_mm -= step_mm;
        }
    }

    pub fn is_parked(&self) -> bool {
        !self.is_fault_active && self.remaining_travel_mm <= 0.0
    }

    /// The position of the arm's base in the orchard frame.
    pub fn base_offset(&self) -> Vector {
        Vector::y() * self.travel_mm
    }
}
