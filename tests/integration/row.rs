//! Harvesting at several stations of a row: the carrier interlock and the basket.

use std::time::Duration;

use control::request::Request;
use control::status::{State, Step};
use pickd::sim_harness::scenario_runner::RunResult;
use sim::FaultKind;
use tokio::time::sleep;

use crate::support::*;

/// One fruit in reach, and one that comes into reach after two `BaseMoved` events.
const TWO_STATIONS: &str = "[orchard]\nfront = 0\nside = 0\nunripe = 0\n[[fruit]]\n[[fruit]]\nstalk_mm = [620, 480, 450]\n";

#[test]
fn row_mode_picks_at_each_station_and_releases_the_carrier_between_them() {
    let settings = format!("{SHORT_SCAN}row.pick_at_each_stop = true");
    let RunResult { score, status, .. } = run_scenario(TWO_STATIONS, &settings, async |operator| {
        operator.send_request(Request::Start).await.unwrap();
        let status = operator.wait_until_idle().await;
        assert_eq!(status.state, State::Running);
        assert_eq!(status.step, Some(Step::Wait));
        assert_eq!(status.station_picked_count, 1);
        assert_eq!(status.station_count, 1);
        sleep(Duration::from_secs(5)).await;
        assert!(operator.get_status().clear_to_move);
        assert!(operator.get_status().finished);

        inject_fault(&operator.simulation, FaultKind::BaseMoved, None);
        sleep(Duration::from_millis(500)).await;
        inject_fault(&operator.simulation, FaultKind::BaseMoved, None);
        let status =
            operator.get_controller().wait_until(|status| status.step == Some(Step::Transit)).await;
        assert!(!status.clear_to_move);
        assert!(!status.finished);
        operator.wait_until_idle().await;
    });
    assert_no_violations(&score);
    assert_eq!(score.picked_count, 2);
    assert_eq!(status.station_picked_count, 1);
    assert_eq!(status.station_count, 2);
}

#[test]
fn new_station_starts_no_harvest_outside_row_mode() {
    let RunResult { score, status, .. } =
        run_scenario(TWO_STATIONS, SHORT_SCAN, async |operator| {
            operator.run_harvest().await;
            inject_fault(&operator.simulation, FaultKind::BaseMoved, None);
            sleep(Duration::from_secs(5)).await;
        });
    assert_no_violations(&score);
    assert_eq!(status.state, State::Idle);
    assert_eq!(status.attempt_count, 1);
    assert!(status.clear_to_move);
}

#[test]
fn carrier_is_not_released_while_the_arm_is_paused_in_the_canopy() {
    let RunResult { status, .. } = run_scenario(ONE_FRUIT, SHORT_SCAN, async |operator| {
        run_until_step(operator, Step::Insert).await;
        operator.send_request(Request::Pause).await.unwrap();
        sleep(Duration::from_secs(3)).await;
    });
    assert_eq!(status.state, State::Paused);
    assert!(!status.clear_to_move);
}

#[test]
fn full_basket_pauses_after_the_held_fruit_and_rejects_start() {
    let RunResult { score, .. } = run_scenario(TWO_FRUIT, "", async |operator| {
        run_until_step(operator, Step::Withdraw).await;
        inject_fault(&operator.simulation, FaultKind::BasketFull, Some(10.0));
        let status = operator.wait_until_idle().await;
        assert_eq!(status.state, State::Paused);
        assert_eq!(status.picked_count, 1);
        assert_contains(&status.notice.unwrap(), "basket");
        assert_contains(&operator.send_request(Request::Start).await.unwrap_err(), "basket");
        sleep(Duration::from_secs(12)).await;
        assert_eq!(operator.get_status().state, State::Paused);
        operator.run_harvest().await;
    });
    assert_no_violations(&score);
    assert_eq!(score.picked_count, 2);
}
