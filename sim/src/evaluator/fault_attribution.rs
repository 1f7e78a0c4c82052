//! Attributes contact and damage either to the controller or to a cause that no controller can avoid.

use std::collections::BTreeMap;
use std::time::Duration;

use geometry::{CollisionModel, Point, RobotPart};

use super::episode::{EpisodeCounter, MAX_EPISODE_GAP};
use super::{COLLISION_FORCE_N, SimulationState, UnavoidableEvents};
use crate::emulator::MotionSource;
use crate::reference::INTRINSICS;
use crate::robot_surface::compute_signed_distance;
use crate::scenario::FaultKind;
use crate::world::World;

/// An obstacle that appears closer than this to the cup is unavoidable.
const SUDDEN_OBSTACLE_DISTANCE_MM: f64 = 100.0;
/// The key of `unavoidable_by_kind` for contacts with such obstacles.
const SUDDEN_OBSTACLE_KEY: &str = "obstacle";
/// During recovery from a fault, the controller may exceed the fault's peak force by this much.
const RECOVERY_FORCE_MARGIN_N: f64 = 2.0;
/// Visibility is tested at the ends of this many equal intervals of each capsule's axis.
const VISIBILITY_INTERVAL_COUNT: i32 = 20;
/// Occlusion by the cup is tested by ray marching with this step, up to 200 mm from the camera.
const RAY_STEP_MM: f64 = 2.0;
const RAY_STEP_COUNT: i32 = 100;

/// The interval from the start of a fault's arm motion until the resulting contact ends.
struct FaultEpisode {
    kind: FaultKind,
    start_position: Point,
    /// The latest time of fault motion or of contact.
    last_active_at: Duration,
    peak_force_n: f64,
    obstacle_index: Option<usize>,
    /// The controller has moved the arm since the fault did, so further damage is attributed to it.
    has_controller_moved: bool,
}

#[derive(Default)]
pub struct FaultAttribution {
    pub events_by_cause: BTreeMap<String, UnavoidableEvents>,
    sudden_obstacle_indices: Vec<usize>,
    episode: Option<FaultEpisode>,
    contact_episodes: EpisodeCounter,
}

impl FaultAttribution {
    /// Marks a new obstacle as unavoidable if it appeared near the cup or out of the camera's view.
    pub fn notify_obstacle_spawned(&mut self, index: usize, world: &World, robot: &CollisionModel) {
        let mut is_near_cup = false;
        world.find_obstacle_contacts(index, robot, SUDDEN_OBSTACLE_DISTANCE_MM, &mut |contact| {
            is_near_cup |= contact.is_on_cup();
        });
        if is_near_cup || !is_obstacle_visible(index, world, robot) {
            self.sudden_obstacle_indices.push(index);
        }
    }

    /// Returns whether `state` has a collision that is attributed to the controller.
    pub fn attribute_collision(&mut self, state: &SimulationState) -> bool {
        match state.arm.get_motion_source() {
            MotionSource::Fault(kind) => self.record_fault_motion(state, kind),
            MotionSource::Host | MotionSource::Firmware => self.update_recovery(state),
        }
        let force_n = state.forces.max_branch_force_n;
        let obstacle_index = state.forces.obstacle_index;
        let episode = self.episode.as_ref();
        let exempt_force_n =
            episode.map_or(0.0, |episode| episode.peak_force_n + RECOVERY_FORCE_MARGIN_N);
        let exempt_obstacle_index = episode.and_then(|episode| episode.obstacle_index);

        let hits_branch = force_n > COLLISION_FORCE_N;
        let hits_obstacle = obstacle_index.is_some();
        let hits_sudden_obstacle =
            obstacle_index.is_some_and(|index| self.sudden_obstacle_indices.contains(&index));
        let is_avoidable = (hits_branch && force_n > exempt_force_n)
            || (hits_obstacle && !hits_sudden_obstacle && obstacle_index != exempt_obstacle_index);
        if !is_avoidable && (hits_branch || hits_obstacle) {
            let cause = match episode {
                Some(episode) if !hits_sudden_obstacle => episode.kind.to_string(),
                _ => SUDDEN_OBSTACLE_KEY.to_string(),
            };
            let is_new_contact = self.contact_episodes.record_occurrence(state.now);
            self.events_by_cause.entry(cause).or_default().contact_count +=
                usize::from(is_new_contact);
        }
        is_avoidable
    }

    /// Counts damage in the current time step against the fault that moved the arm last. Returns
    /// false, and counts nothing, if the damage is attributed to the controller.
    pub fn attribute_damage_to_fault(&mut self) -> bool {
        let Some(episode) = self.episode.as_ref().filter(|episode| !episode.has_controller_moved)
        else {
            return false;
        };
        self.events_by_cause.entry(episode.kind.to_string()).or_default().damaged_count += 1;
        true
    }

    /// Extends the current episode while contact persists, and ends it afterwards.
    fn update_recovery(&mut self, state: &SimulationState) {
        self.episode.take_if(|episode| state.now - episode.last_active_at > MAX_EPISODE_GAP);
        if let Some(episode) = &mut self.episode
            && state.forces.has_contact()
        {
            episode.last_active_at = state.now;
            episode.has_controller_moved |= state.arm.is_moving();
        }
    }

    fn record_fault_motion(&mut self, state: &SimulationState, kind: FaultKind) {
        let SimulationState { now, robot, arm, forces, .. } = *state;
        let tcp_position = robot.tcp_position(&arm.mechanics.motor_angles);
        let events = self.events_by_cause.entry(kind.to_string()).or_default();
        self.episode.take_if(|episode| episode.kind != kind);
        events.motion_count += usize::from(self.episode.is_none());
        let episode = self.episode.get_or_insert(FaultEpisode {
            kind,
            start_position: tcp_position,
            last_active_at: now,
            peak_force_n: 0.0,
            obstacle_index: None,
            has_controller_moved: false,
        });
        episode.last_active_at = now;
        episode.peak_force_n = episode.peak_force_n.max(forces.max_branch_force_n);
        episode.obstacle_index = forces.obstacle_index.or(episode.obstacle_index);
        episode.has_controller_moved = false;

        let expected_position = match kind {
            FaultKind::ArmStall => robot.tcp_position(&arm.mechanics.setpoint),
            _ => episode.start_position,
        };
        let displacement_mm = (tcp_position - expected_position).norm();
        events.max_displacement_mm = events.max_displacement_mm.max(displacement_mm.ceil());
        events.max_force_n = events.max_force_n.max(forces.max_branch_force_n.ceil());
    }
}

/// Whether a sample point of the obstacle is in the camera's frustum and not occluded by the cup.
fn is_obstacle_visible(index: usize, world: &World, robot: &CollisionModel) -> bool {
    let mut points = world.orchard.obstacles[index].capsules.iter().flat_map(|capsule| {
        let [start, end] = capsule.ends;
        (0..=VISIBILITY_INTERVAL_COUNT).map(move |step| {
            start.lerp(&end, f64::from(step) / f64::from(VISIBILITY_INTERVAL_COUNT))
        })
    });
    points.any(|point| {
        INTRINSICS.is_in_frustum(robot.camera.to_optical(&point))
            && !is_occluded_by_cup(robot, &point)
    })
}

fn is_occluded_by_cup(robot: &CollisionModel, point: &Point) -> bool {
    let origin = robot.camera.origin();
    let direction = (point - origin).normalize();
    (1..RAY_STEP_COUNT).any(|step| {
        let sample = origin + direction * (RAY_STEP_MM * f64::from(step));
        compute_signed_distance(robot, RobotPart::CupWall, &sample) < 0.0
    })
}
