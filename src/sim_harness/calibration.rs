//! Calibrates simulated rigs with the same routines as a real one.

use std::sync::{Arc, Mutex, OnceLock};

use anyhow::anyhow;
use calibration::{Calibration, CalibrationStep};
use geometry::Mount;
use settings::Settings;

use super::calibration_cache::get_or_calibrate;
use super::simulation::{Scenario, Simulation};
use crate::commissioning::calibrate::{self, DEFAULT_MASS_G};
use crate::drivers::state_store::InMemoryStore;

/// Identifies the calibration errors of a simulated rig.
#[derive(Clone, Copy, PartialEq)]
struct RigKey {
    mount: Mount,
    rig_seed: u64,
}

/// The first thread that needs the result computes it, and any other thread waits.
type CalibrationSlot = Arc<OnceLock<Result<Calibration, String>>>;

static CALIBRATION_SLOTS: Mutex<Vec<(RigKey, CalibrationSlot)>> = Mutex::new(Vec::new());

/// Returns the calibration of the rig that `seed` selects, made without the plants and the faults of
/// `scenario`. The first call for each rig takes a second or two.
pub fn get_calibration(scenario: &Scenario, seed: u64) -> anyhow::Result<Calibration> {
    let key = RigKey { mount: scenario.camera_mount(), rig_seed: sim::get_rig_seed(seed) };
    let result = get_slot(key).get_or_init(|| calibrate_on_new_thread(key)).clone();
    result.map_err(|error| anyhow!("the simulated rig could not be calibrated: {error}"))
}

fn get_slot(key: RigKey) -> CalibrationSlot {
    let mut slots = CALIBRATION_SLOTS.lock().expect("nothing panics under this lock");
    if let Some((_, slot)) = slots.iter().find(|(slot_key, _)| *slot_key == key) {
        return slot.clone();
    }
    let slot = CalibrationSlot::default();
    slots.push((key, slot.clone()));
    slot
}

/// The calibration needs its own tokio runtime, which cannot be nested in the caller's.
fn calibrate_on_new_thread(RigKey { mount, rig_seed }: RigKey) -> Result<Calibration, String> {
    let thread = std::thread::spawn(move || {
        get_or_calibrate(mount, rig_seed, || run_calibration(mount, rig_seed))
            .map_err(|error| format!("{error:#}"))
    });
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn run_calibration(mount: Mount, rig_seed: u64) -> anyhow::Result<Calibration> {
    let simulation = Simulation::in_memory(&Scenario::for_commissioning(mount), rig_seed)?;
    let mut settings = Settings::default();
    settings.set_mount(mount);
    let devices = simulation.build_devices(Arc::new(InMemoryStore::default()));
    calibrate::run_steps(&settings, &CalibrationStep::ALL, DEFAULT_MASS_G, devices, &simulation)
        .await
}
