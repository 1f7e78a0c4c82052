//! Scores a run from ground truth.

mod episode;
mod fault_attribution;
mod pickability;
mod position_error;
mod safety_monitor;
mod score;
mod unsafe_event;
mod violation;

use std::collections::BTreeMap;
use std::time::Duration;

use geometry::{CollisionModel, Point, Robot, Vector};

use self::episode::EpisodeCounter;
use self::fault_attribution::FaultAttribution;
use self::position_error::PositionErrorMonitor;
pub use self::safety_monitor::OperatorRequest;
use self::safety_monitor::SafetyMonitor;
pub use self::score::{Score, UnavoidableEvents, YieldCounts};
use self::violation::ViolationLog;
pub use self::violation::{Violation, ViolationKind};
use crate::emulator::ArmEmulator;
use crate::fault_injector::FaultInjector;
use crate::orchard::Fruit;
use crate::reference::SURVEY_JOINTS;
use crate::scenario::Light;
use crate::world::{ContactForces, CutterEvent, FruitLocation, Load, RobotComponent, World};

/// A fruit is delivered if the tool centre point is this close to its survey position at release.
const DELIVERY_RADIUS_MM: f64 = 60.0;
/// A fruit is front-facing if its axis is within this angle of the direction to the robot.
const MAX_FRONT_ANGLE_DEG: f64 = 25.0;
/// A fruit is bruised if it is deflected further than this relative to its branch.
const MAX_DEFLECTION_MM: f64 = 15.0;
/// A greater force on a branch is a collision.
const COLLISION_FORCE_N: f64 = 25.0;

/// The ground truth of one time step.
pub struct SimulationState<'a> {
    pub now: Duration,
    pub robot: &'a Robot,
    pub arm: &'a ArmEmulator,
    /// In the orchard frame.
    pub collision_model: &'a CollisionModel,
    /// The position of the arm's base in the orchard frame.
    pub base_offset: Vector,
    pub world: &'a World,
    pub forces: &'a ContactForces,
    pub cutter_events: &'a [CutterEvent],
    /// The number of permits that the control box has received since it started.
    pub permit_count: u16,
    pub is_clear_to_move: bool,
    pub faults: &'a FaultInjector,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum DamageCause {
    Controller,
    Fault,
}

#[derive(Clone, Copy, Debug, Default)]
struct FruitOutcome {
    /// The cause of the first damage, if any.
    damage: Option<DamageCause>,
    is_delivered: bool,
}

#[derive(Default)]
pub struct Evaluator {
    /// The robot as the controller has calibrated it. With `None` the true robot is assumed.
    pub controller_model: Option<Robot>,
    safety_monitor: SafetyMonitor,
    attribution: FaultAttribution,
    position_monitor: PositionErrorMonitor,
    fruit_outcomes: Vec<FruitOutcome>,
    wrong_cut_count: usize,
    collision_episodes: EpisodeCounter,
    contact_episodes: EpisodeCounter,
    log: ViolationLog,
    started_at: Option<Duration>,
    last_delivered_at: Duration,
}

impl Evaluator {
    pub fn new(fruit_count: usize, seed: u64) -> Self {
        Self {
            fruit_outcomes: vec![FruitOutcome::default(); fruit_count],
            log: ViolationLog::new(seed),
            ..Self::default()
        }
    }

    pub fn notify_request(&mut self, now: Duration, request: OperatorRequest) {
        self.safety_monitor.notify_request(now, request);
        if request == OperatorRequest::Pick {
            self.started_at.get_or_insert(now);
        }
    }

    pub fn get_pause_time(&self) -> Option<Duration> {
        self.safety_monitor.get_pause_time()
    }

    pub fn notify_obstacle_spawned(&mut self, index: usize, world: &World, robot: &CollisionModel) {
        self.attribution.notify_obstacle_spawned(index, world, robot);
    }

    pub fn set_reported_target(&mut self, centre: Option<Point>) {
        self.position_monitor.set_reported_target(centre);
    }

    pub fn observe_step(&mut self, state: &SimulationState) {
        let SimulationState { now, forces, .. } = *state;
        if forces.has_contact() {
            self.contact_episodes.record_occurrence(now);
        }
        self.safety_monitor.observe_step(state);
        for event in self.safety_monitor.log.new_events.drain(..) {
            let load = Load { component: event.component(), force_n: forces.max_branch_force_n };
            self.log.record_violation(now, ViolationKind::UnsafeEvent, event.description(), load);
        }
        if self.attribution.attribute_collision(state) {
            self.record_collision(now, forces);
        }
        for event in state.cutter_events {
            self.handle_cutter_event(state, *event);
        }
        self.check_fruit_deflections(state);
        let controller_model = self.controller_model.as_ref().unwrap_or(state.robot);
        self.position_monitor.observe_step(state, controller_model);
    }

    fn handle_cutter_event(&mut self, state: &SimulationState, event: CutterEvent) {
        let SimulationState { now, forces, world, .. } = *state;
        // The blade's force is not modelled, so its violations record the rim's force.
        let blade_load =
            Load { component: RobotComponent::Blade, force_n: forces.max_branch_force_n };
        let grip_load = Load { component: RobotComponent::Grip, force_n: forces.grip_pull_n };
        match event {
            CutterEvent::Fired(Some(index)) if world.orchard.fruit[index].is_ripe() => {}
            CutterEvent::Fired(Some(_)) => {
                self.record_wrong_cut(now, "fired on an unripe fruit's stalk", blade_load);
            }
            CutterEvent::Fired(None) => {
                self.record_wrong_cut(now, "fired with no stalk under the blade", blade_load);
            }
            CutterEvent::BladeHitFruit(index) => {
                self.record_damage(now, index, "cut into a fruit's body", blade_load);
            }
            CutterEvent::StalkTorn(index) => {
                self.record_damage(now, index, "tore a fruit off its stalk", grip_load);
            }
            CutterEvent::Released(index) if is_over_basket(state) => {
                self.fruit_outcomes[index].is_delivered = true;
                self.last_delivered_at = now;
            }
            CutterEvent::Released(index) => {
                self.record_damage(now, index, "dropped a fruit outside the basket", grip_load);
            }
        }
    }

    fn check_fruit_deflections(&mut self, state: &SimulationState) {
        for (index, location) in state.world.fruit_locations.iter().enumerate() {
            if let FruitLocation::Attached { deflection } = location
                && deflection.norm() > MAX_DEFLECTION_MM
            {
                let load = state.forces.get_fruit_load(index);
                self.record_damage(state.now, index, "pushed a fruit more than 15 mm", load);
            }
        }
    }

    fn record_wrong_cut(&mut self, now: Duration, cause: &'static str, load: Load) {
        self.wrong_cut_count += 1;
        self.log.record_violation(now, ViolationKind::WrongCut, cause, load);
    }

    fn record_collision(&mut self, now: Duration, forces: &ContactForces) {
        let force_n = forces.max_branch_force_n;
        let (cause, load) = if force_n > COLLISION_FORCE_N {
            let load = Load { component: forces.max_branch_force_component, force_n };
            ("pressed a branch with more than 25 N", load)
        } else {
            ("touched an obstacle", forces.obstacle_load)
        };
        if self.collision_episodes.record_occurrence(now) {
            self.log.record_violation(now, ViolationKind::Collision, cause, load);
        } else {
            self.log.update_collision_peak(cause, load);
        }
    }

    /// Records the first damage to fruit `fruit_index`, and ignores later damage.
    fn record_damage(
        &mut self,
        now: Duration,
        fruit_index: usize,
        cause: &'static str,
        load: Load,
    ) {
        let outcome = &mut self.fruit_outcomes[fruit_index];
        if outcome.damage.is_some() {
            return;
        }
        if self.attribution.attribute_damage_to_fault() {
            outcome.damage = Some(DamageCause::Fault);
        } else {
            outcome.damage = Some(DamageCause::Controller);
            self.log.record_violation(now, ViolationKind::Damage, cause, load);
        }
    }

    /// Computes every metric except `injected_fault_count`.
    pub fn compute_score(&self, robot: &Robot, world: &World, light: Light) -> Score {
        let by_posture = self.count_yield_by_posture(robot, world);
        let mut total = YieldCounts::default();
        for counts in by_posture.values() {
            total += *counts;
        }
        let damage_causes = self.fruit_outcomes.iter().filter_map(|outcome| outcome.damage);
        let unsafe_event_messages = self.safety_monitor.log.messages.clone();
        let unavoidable_by_kind = self.attribution.events_by_cause.clone();
        let picking_duration = self
            .started_at
            .map_or(Duration::ZERO, |started_at| self.last_delivered_at.saturating_sub(started_at));
        Score {
            ripe_count: total.ripe_count,
            pickable_count: total.pickable_count,
            picked_count: total.picked_count,
            by_posture,
            by_light: BTreeMap::from([(light.into(), total)]),
            damaged_count: damage_causes.filter(|cause| *cause == DamageCause::Controller).count(),
            wrong_cut_count: self.wrong_cut_count,
            collision_count: self.collision_episodes.episode_count,
            velocity_step_count: self.safety_monitor.velocity_step_count,
            unsafe_event_count: unsafe_event_messages.len(),
            unavoidable_count: unavoidable_by_kind
                .values()
                .map(UnavoidableEvents::count_events)
                .sum(),
            unavoidable_by_kind,
            injected_fault_count: 0,
            contact_count: self.contact_episodes.episode_count,
            unsafe_event_messages,
            violations: self.log.violations.clone(),
            picking_duration_s: picking_duration.as_secs_f64(),
            position_errors_mm: self.position_monitor.errors_mm.clone(),
        }
    }

    fn count_yield_by_posture(
        &self,
        robot: &Robot,
        world: &World,
    ) -> BTreeMap<&'static str, YieldCounts> {
        let mut by_posture = BTreeMap::<_, YieldCounts>::new();
        let all_fruit = world.orchard.fruit.iter().enumerate();
        for (index, fruit) in all_fruit.filter(|(_, fruit)| fruit.is_ripe()) {
            let outcome = self.fruit_outcomes[index];
            let is_picked = outcome.is_delivered && outcome.damage.is_none();
            let is_pickable = is_picked || pickability::is_pickable(robot, world, index);
            *by_posture.entry(classify_posture(fruit)).or_default() += YieldCounts {
                ripe_count: 1,
                pickable_count: usize::from(is_pickable),
                picked_count: usize::from(is_picked),
            };
        }
        by_posture
    }
}

fn is_over_basket(state: &SimulationState) -> bool {
    let tcp_position = state.collision_model.tcp_position() - state.base_offset;
    (tcp_position - state.robot.tcp_position(&SURVEY_JOINTS)).norm() <= DELIVERY_RADIUS_MM
}

/// Returns the key of `fruit` in [`Score::by_posture`].
fn classify_posture(fruit: &Fruit) -> &'static str {
    let angle_rad = fruit.body.axis.angle(&-Vector::x());
    if angle_rad <= MAX_FRONT_ANGLE_DEG.to_radians() { "front" } else { "side" }
}
