//! Manual jogging: speed, limits and contact.

use control::request::{Axis, Jog, Request};
use pickd::sim_harness::scenario_runner::{RunResult, SimulatedOperator};
use tokio::time::Instant;

use crate::support::*;

const DISPLACEMENT_RESOLUTION_MM: i64 = 5;

struct JogResult {
    /// The TCP's true displacement, rounded to `DISPLACEMENT_RESOLUTION_MM`.
    displacement_mm: [i64; 3],
    duration_s: f64,
    /// The notice or the fault after the jog.
    message: Option<String>,
}

/// Jogs by `distance`, in millimetres or degrees, and waits until the arm is at rest.
async fn run_jog(operator: &SimulatedOperator, axis: Axis, distance: f64) -> JogResult {
    let rig = operator.simulation.rig();
    let started_at = Instant::now();
    let initial_position = rig.lock().get_tcp_position();
    operator.send_request(Request::Jog(Jog { axis, distance })).await.unwrap();
    let status = operator.wait_until_idle().await;
    let displacement = rig.lock().get_tcp_position() - initial_position;
    let round_to_resolution = |component_mm: f64| {
        (component_mm / DISPLACEMENT_RESOLUTION_MM as f64).round() as i64
            * DISPLACEMENT_RESOLUTION_MM
    };
    JogResult {
        displacement_mm: displacement.map(round_to_resolution).into(),
        duration_s: started_at.elapsed().as_secs_f64(),
        message: status.notice.or(status.fault),
    }
}

#[test]
fn jog_moves_one_slow_step_and_rejects_targets_outside_the_limits() {
    let settings = "poses.scan = [[4, -64, 50, 8, 80, 17]]\n[[keep_out]]\nname = 'roof'\n\
                    min_corner_mm = [-900, -900, 685]\nmax_corner_mm = [900, 900, 900]";
    let RunResult { score, frame_count, .. } =
        run_scenario(ONE_FRUIT, settings, async |operator| {
            let downward = run_jog(operator, Axis::Z, -50.0).await;
            assert_eq!(downward.displacement_mm, [0, 0, -50]);
            assert!(downward.duration_s >= 2.0, "{}", downward.duration_s);
            assert_eq!(downward.message, None);
            assert_eq!(run_jog(operator, Axis::Tool, 20.0).await.displacement_mm, [20, 0, 0]);
            assert!(run_jog(operator, Axis::J6, 30.0).await.duration_s >= 3.0);
            let past_joint_limit = run_jog(operator, Axis::J2, -30.0).await;
            assert_contains(&past_joint_limit.message.unwrap(), "J2 would pass its limit");

            // The sideways jog avoids the wrist singularity directly above the survey pose.
            assert_eq!(run_jog(operator, Axis::Y, 80.0).await.displacement_mm, [0, 80, 0]);
            assert_eq!(run_jog(operator, Axis::Z, 100.0).await.displacement_mm, [0, 0, 100]);
            let into_keep_out = run_jog(operator, Axis::Z, 100.0).await;
            assert_eq!(into_keep_out.displacement_mm, [0, 0, 0]);
            assert_contains(&into_keep_out.message.unwrap(), "roof");

            let too_long = Request::Jog(Jog { axis: Axis::J1, distance: 31.0 });
            assert_contains(&operator.send_request(too_long).await.unwrap_err(), "at most 30°");
            let not_a_number = Request::Jog(Jog { axis: Axis::X, distance: f64::NAN });
            assert!(operator.send_request(not_a_number).await.is_err());
        });
    assert_no_violations(&score);
    assert_eq!(frame_count, 0);
    assert_eq!(score.velocity_step_count, 0);
}

#[test]
fn jog_into_a_branch_stops_on_contact_without_cutting() {
    let scenario = format!("{ONE_FRUIT}stalk_mm = [520, 0, 419]");
    let RunResult { score, .. } = run_scenario(&scenario, "", async |operator| {
        assert_eq!(run_jog(operator, Axis::X, 100.0).await.message, None);
        assert_contains(&run_jog(operator, Axis::X, 100.0).await.message.unwrap(), "in a jog");
        operator.send_request(Request::Reset).await.unwrap();
        assert_eq!(run_jog(operator, Axis::X, -30.0).await.message, None);
    });
    assert_no_violations(&score);
    assert_eq!(score.contact_count, 1);
}
