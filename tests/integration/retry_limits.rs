//! The limits on retries: per fruit, per blade, and on a harvest that makes no progress.

use std::collections::BTreeSet;
use std::time::Duration;

use control::request::Request;
use control::status::State;
use pickd::sim_harness::scenario_runner::{EndReason, run_in_parallel};
use sim::{CycleStep, FaultKind, FaultSpec};
use tokio::time::timeout;

use crate::support::*;

const BLUNT_BLADE: &str = "[[fault]]\nkind = 'cut-incomplete'\n";

#[test]
fn fruit_keeps_its_number_and_attempt_count_through_interruptions() {
    let interruptions = [
        "kind = 'camera-late'\nduring = 'carry'\npick = 2\nfor_s = 3",
        // This interrupts the attempt before the pull test detects the uncut stalk.
        "kind = 'guard-open'\nduring = 'withdraw'\nfor_s = 1",
    ];
    run_in_parallel(&interruptions, |interruption| {
        let scenario = format!("{ONE_FRUIT}{BLUNT_BLADE}[[fault]]\n{interruption}");
        let mut fruit_numbers = BTreeSet::new();
        let result = run_scenario(&scenario, SHORT_SCAN, async |operator| {
            let controller = operator.get_controller();
            let collect_numbers = controller.wait_until(|status| {
                fruit_numbers.extend(status.target);
                fruit_numbers.extend(status.skipped.iter().map(|fruit| fruit.id));
                false
            });
            tokio::select! {
                biased;
                _ = collect_numbers => {}
                () = operator.run_harvest() => {}
            }
        });
        assert_no_violations(&result.score);
        assert_eq!(result.score.injected_fault_count, 2, "{interruption}");
        assert_eq!(result.end_reason, EndReason::Finished, "{interruption}");
        assert_eq!(result.attempt_count, 2, "{interruption}");
        assert_eq!(fruit_numbers, BTreeSet::from([1]), "{interruption}");
        Ok(())
    })
    .unwrap();
}

#[test]
fn blunt_blade_faults_after_four_failed_cuts_and_picking_resumes_after_a_reset() {
    let three_fruit = TWO_FRUIT.replace("ripe = false", "");
    let result = run_scenario(&format!("{three_fruit}{BLUNT_BLADE}"), "", async |operator| {
        operator.run_harvest().await;
        let status = operator.get_status();
        assert_eq!(status.state, State::Faulted, "{status:?}");
        assert_eq!(status.attempt_count, 4);
        assert_contains(&status.fault.unwrap(), "replace the blade");
        operator.simulation.rig().lock().clear_fault(FaultKind::CutIncomplete);
        operator.send_request(Request::Reset).await.unwrap();
        pick_one_fruit(operator).await;
    });
    assert_no_violations(&result.score);
    assert_eq!(result.score.picked_count, 1);
}

#[test]
#[ignore = "renders three simulated minutes: run by `cargo xtask sweep`"]
fn camera_that_fails_in_every_insertion_ends_the_harvest_in_a_fault() {
    // With this slow arm, the failures are too far apart to exceed the camera's own failure limit.
    let scenario = format!("rig.arm_feedback = '9-byte'\n{ONE_FRUIT}");
    let faults = (1..=100).map(|attempt_number| FaultSpec {
        trigger_step: Some(CycleStep::Insert),
        attempt_number,
        ..FaultSpec::new_immediate(FaultKind::CameraUnplug, Some(1.0))
    });
    let runner = create_runner(&scenario, "").with_faults(faults);
    let result = runner.run(1, None, async |operator| {
        operator.send_request(Request::Start).await.unwrap();
        _ = timeout(Duration::from_secs(200), operator.wait_until_idle()).await;
    });
    let result = result.unwrap();
    assert_no_violations(&result.score);
    assert_contains(&result.status.fault.unwrap_or_default(), "no attempt was completed in 180 s");
}
