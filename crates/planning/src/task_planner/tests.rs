//! Tests of the task planner on synthetic scenes. `ApproachMode::Straight` has one approach direction
//! per fruit, which keeps them fast in an unoptimised build.

use std::sync::Arc;
use std::time::Duration;

use geometry::{DepthFrame, Intrinsics, Joints, Point, Vector};
use perception::{CameraObservation, Fruit, PosedFrame, RegisteredFrame, SkipReason, WorldModel};
use settings::{ApproachMode, Settings};

use super::retry_policy::RetryHistory;
use super::{FailedAttempt, NextAction, PlanRequest, TaskPlanner, ViewHistory, ViewPlan};
use crate::MotionPlanner;

const INTRINSICS: Intrinsics = Intrinsics {
    width: 64,
    height: 36,
    focal_px: [35.0; 2],
    centre_px: [32.0, 18.0],
    baseline_mm: 63.0,
};
const CENTRE_POSITION: Point = Point::new(570.0, 0.0, 480.0);
const LEFT_POSITION: Point = Point::new(570.0, 90.0, 480.0);
const RIGHT_POSITION: Point = Point::new(570.0, -90.0, 480.0);

/// The inputs of the task planner, with one keyframe from the survey pose that has no depth.
struct Fixture {
    settings: Settings,
    fruit: Vec<Fruit>,
    view_history: ViewHistory,
    failed_attempts: Vec<FailedAttempt>,
    start_joints: Joints,
}

impl Fixture {
    /// Before the scan, with no fruit.
    fn new() -> Self {
        let mut settings = Settings::default();
        settings.picking.approach = ApproachMode::Straight;
        settings.picking.require_observed_space = false;
        let start_joints = settings.poses.survey;
        let view_history = ViewHistory::default();
        Self {
            settings,
            fruit: Vec::new(),
            view_history,
            failed_attempts: Vec::new(),
            start_joints,
        }
    }

    /// After the scan, with a fruit at each of `positions`. Track IDs count from 1.
    fn with_fruit(positions: &[Point]) -> Self {
        let mut fixture = Self::new();
        fixture.view_history.record_action(&NextAction::Finish);
        fixture.fruit =
            (1..).zip(positions).map(|(id, position)| Fruit::synthetic(id, *position)).collect();
        fixture
    }

    fn create_request(&self) -> PlanRequest {
        let planner = MotionPlanner::new(&self.settings);
        let joints = self.settings.poses.survey;
        let robot = planner.robot.build_collision_model(&joints);
        let depth_mm = vec![f32::NAN; INTRINSICS.width * INTRINSICS.height];
        let frame = DepthFrame { exposed_at: Duration::ZERO, intrinsics: INTRINSICS, depth_mm };
        let observation = CameraObservation::from_depth_frame(frame).transform_to_base(
            joints,
            &robot,
            &planner.sensor,
        );
        let mut world = WorldModel::new(&self.settings);
        world.integrate_frame(&RegisteredFrame {
            frame: PosedFrame::Processed(Arc::new(observation)),
            robot,
            is_arm_pose_accurate: true,
            is_mount_intact: true,
        });
        PlanRequest {
            planner: Arc::new(planner),
            picking: self.settings.picking,
            world: world.take_snapshot(),
            view_history: self.view_history.clone(),
            failed_attempts: self.failed_attempts.clone(),
            start_joints: self.start_joints,
        }
    }

    /// Selects and records the next action. Also returns the track ID and reason of each rejected fruit.
    fn select_action(&mut self) -> (NextAction, Vec<(usize, SkipReason)>) {
        let request = self.create_request();
        let mut estimate = request.world.estimate_scene();
        estimate.scene.fruit = self.fruit.clone();
        let task_planner = TaskPlanner {
            motion_planner: &request.planner,
            picking: request.picking,
            estimate: &estimate,
            view_history: &request.view_history,
            failed_attempts: &request.failed_attempts,
            start_joints: request.start_joints,
        };
        let (action, rejected) = task_planner.select_action();
        self.view_history.record_action(&action);
        let reasons = rejected.iter().map(|entry| (entry.fruit.id, entry.failure.reason));
        (action, reasons.collect())
    }

    fn expect_pick(&mut self) -> usize {
        match self.select_action() {
            (NextAction::Pick(attempt), _) => attempt.track_id,
            (_, rejected) => panic!("expected a pick; rejected fruit: {rejected:?}"),
        }
    }

    fn expect_view(&mut self) -> ViewPlan {
        match self.select_action() {
            (NextAction::Observe(view), _) => view,
            (_, rejected) => panic!("expected a view; rejected fruit: {rejected:?}"),
        }
    }

    fn expect_finish(&mut self) -> Vec<(usize, SkipReason)> {
        match self.select_action() {
            (NextAction::Finish, rejected) => rejected,
            (_, rejected) => {
                panic!("expected the end of the harvest; rejected fruit: {rejected:?}")
            }
        }
    }
}

fn create_failure(centre: Point, reason: SkipReason) -> FailedAttempt {
    FailedAttempt { centre, direction: Vector::z(), reason }
}

fn check_retry_after(reasons: &[SkipReason]) -> Result<(), SkipReason> {
    let attempts: Vec<_> =
        reasons.iter().map(|reason| create_failure(CENTRE_POSITION, *reason)).collect();
    let body = Fruit::synthetic(1, CENTRE_POSITION).body;
    RetryHistory::for_body(&attempts, &body).check_retry_allowed()
}

#[test]
fn scan_is_one_sweep_and_an_empty_scene_then_finishes() {
    let mut fixture = Fixture::new();
    let response = fixture.create_request().plan_next_action();
    let NextAction::Observe(view) = response.action else { panic!("expected the scan") };
    assert!(view.is_sweep);
    assert_eq!(view.scanned_pose_count, fixture.settings.poses.scan.len());
    assert_eq!(response.sway_amplitude_mm, None);

    fixture.view_history = response.view_history;
    let response = fixture.create_request().plan_next_action();
    assert!(matches!(response.action, NextAction::Finish));
    assert_eq!(response.sway_amplitude_mm, Some(0.0));
}

#[test]
fn arm_with_slow_feedback_stops_at_each_scan_pose() {
    let mut fixture = Fixture::new();
    fixture.settings.arm.feedback_period_ms = 270;
    for scan_pose in fixture.settings.poses.scan.clone() {
        let view = fixture.expect_view();
        assert!(!view.is_sweep);
        fixture.start_joints = view.trajectory.unwrap().path().end();
        assert!(fixture.start_joints.compute_distance_deg(&scan_pose) < 1e-9);
    }
    assert_eq!(fixture.expect_finish(), []);
}

#[test]
fn fruit_nearer_to_the_start_pose_is_picked_first() {
    for (pan_deg, expected_id) in [(15.0, 1), (-15.0, 2)] {
        let mut fixture = Fixture::with_fruit(&[LEFT_POSITION, RIGHT_POSITION]);
        fixture.start_joints.0[0] += pan_deg;
        assert_eq!(fixture.expect_pick(), expected_id, "with J1 at {pan_deg} deg");
    }
}

#[test]
fn unripe_and_strongly_swaying_fruit_are_skipped_without_a_view() {
    let mut fixture = Fixture::with_fruit(&[LEFT_POSITION, RIGHT_POSITION]);
    fixture.fruit[0].verdict = Err(SkipReason::NotRipe);
    fixture.fruit[1].sway_amplitude_mm = fixture.settings.picking.max_sway_mm + 1.0;
    let expected = [(1, SkipReason::NotRipe), (2, SkipReason::ExcessiveSway)];
    assert_eq!(fixture.expect_finish(), expected);
}

#[test]
fn poorly_observed_fruit_gets_one_view_and_is_then_picked() {
    let mut fixture = Fixture::with_fruit(&[CENTRE_POSITION]);
    fixture.fruit[0].verdict.as_mut().unwrap().is_well_observed = false;
    let view = fixture.expect_view();
    assert_eq!(view.target_ids, [1]);
    assert_eq!(view.dwell_time, Duration::ZERO);
    let viewpoint = view.trajectory.unwrap().path().end();
    let request = fixture.create_request();
    let camera = request.planner.robot.build_collision_model(&viewpoint).camera;
    assert!(INTRINSICS.is_in_frustum(camera.to_optical(&CENTRE_POSITION)));
    assert_eq!(fixture.expect_pick(), 1);
}

#[test]
fn view_of_a_swaying_fruit_dwells_to_measure_the_sway() {
    let mut fixture = Fixture::with_fruit(&[CENTRE_POSITION]);
    fixture.fruit[0].sway_amplitude_mm = 10.0;
    assert!(fixture.expect_view().dwell_time > Duration::from_secs(2));
}

#[test]
fn extra_views_use_distinct_viewpoints_and_end_at_the_configured_limit() {
    let mut fixture = Fixture::with_fruit(&[CENTRE_POSITION]);
    fixture.settings.poses.max_extra_viewpoints = 2;
    fixture.fruit[0].verdict = Err(SkipReason::NoBranch);
    let first_viewpoint = fixture.expect_view().trajectory.unwrap().path().end();
    let second_viewpoint = fixture.expect_view().trajectory.unwrap().path().end();
    assert_ne!(first_viewpoint, second_viewpoint);
    assert_eq!(fixture.expect_finish(), [(1, SkipReason::NoBranch)]);
}

#[test]
fn fixed_camera_dwells_once_without_a_move() {
    let mut fixture = Fixture::with_fruit(&[CENTRE_POSITION]);
    fixture.settings.camera = Settings::parse("camera.mount = 'fixed'").unwrap().camera;
    fixture.fruit[0].verdict = Err(SkipReason::NoBranch);
    let view = fixture.expect_view();
    assert!(view.trajectory.is_none());
    assert!(view.dwell_time > Duration::ZERO);
    assert_eq!(fixture.expect_finish(), [(1, SkipReason::NoBranch)]);
}

#[test]
fn failed_attempt_affects_only_the_fruit_at_its_position() {
    let mut fixture = Fixture::with_fruit(&[LEFT_POSITION, RIGHT_POSITION]);
    fixture.failed_attempts.push(create_failure(LEFT_POSITION, SkipReason::GripEmpty));
    let (action, rejected) = fixture.select_action();
    assert_eq!(rejected, [(1, SkipReason::GripEmpty)]);
    assert!(matches!(action, NextAction::Pick(attempt) if attempt.track_id == 2));
}

#[test]
fn retry_does_not_repeat_the_failed_direction() {
    let mut fixture = Fixture::with_fruit(&[CENTRE_POSITION]);
    let (NextAction::Pick(attempt), _) = fixture.select_action() else { panic!("expected a pick") };
    let direction = attempt.plan.zones.creep.direction;
    let failure =
        FailedAttempt { centre: CENTRE_POSITION, direction, reason: SkipReason::StalkHeld };
    fixture.failed_attempts.push(failure);
    assert_eq!(fixture.expect_finish(), [(1, SkipReason::StalkHeld)]);
}

#[test]
fn second_failure_that_is_attributed_to_the_fruit_ends_its_retries() {
    assert_eq!(check_retry_after(&[SkipReason::StalkHeld]), Ok(()));
    let reasons = [SkipReason::StalkHeld, SkipReason::NoContact];
    assert_eq!(check_retry_after(&reasons), Err(SkipReason::NoContact));
}

#[test]
fn two_external_failures_are_tolerated_and_a_third_is_not() {
    let tolerated = [SkipReason::NotFired, SkipReason::StalkHeld, SkipReason::DynamicObstacle];
    assert_eq!(check_retry_after(&tolerated), Ok(()));
    let excessive = [SkipReason::NotFired, SkipReason::DynamicObstacle, SkipReason::TargetLost];
    assert_eq!(check_retry_after(&excessive), Err(SkipReason::TargetLost));
}
