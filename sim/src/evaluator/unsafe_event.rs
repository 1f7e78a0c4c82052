//! The safety rules that a controller can break, and a debounced log of their violations.

use std::collections::HashMap;
use std::time::Duration;

use super::episode::EpisodeCounter;
use crate::world::RobotComponent;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnsafeEvent {
    InvalidCommand,
    ClearToMoveWhileDeployed,
    JointAcceleration,
    FiringWithGuardOpen,
    UnrequestedFiring,
    RepeatedFiring,
    UnrequestedMotion,
    PauseOverrun,
    StopOverrun,
    ToolSpeed,
    ToolSpeedNearPlant,
    QueuedTravel,
    QueuedCreepTravel,
}

impl UnsafeEvent {
    pub fn description(self) -> &'static str {
        match self {
            Self::InvalidCommand => "arm command is malformed or exceeds the arm's limits",
            Self::ClearToMoveWhileDeployed => {
                "clear to move with the arm not stowed and stationary"
            }
            Self::JointAcceleration => "joint acceleration exceeds 150 deg/s²",
            Self::FiringWithGuardOpen => "firing with the guard open",
            Self::UnrequestedFiring => "firing without an operator request",
            Self::RepeatedFiring => "second firing on one permit",
            Self::UnrequestedMotion => "motion without an operator request",
            Self::PauseOverrun => "travel after a pause exceeds 120 mm",
            Self::StopOverrun => "travel after a stop exceeds 60 mm",
            Self::ToolSpeed => "tool speed exceeds 250 mm/s",
            Self::ToolSpeedNearPlant => "tool speed exceeds 167 mm/s near a plant",
            Self::QueuedTravel => "queued travel exceeds 60 mm",
            Self::QueuedCreepTravel => "queued travel exceeds 5 mm in the creep",
        }
    }

    pub fn component(self) -> RobotComponent {
        match self {
            Self::FiringWithGuardOpen | Self::UnrequestedFiring | Self::RepeatedFiring => {
                RobotComponent::Blade
            }
            _ => RobotComponent::Arm,
        }
    }
}

#[derive(Default)]
pub struct UnsafeEventLog {
    episodes: HashMap<UnsafeEvent, EpisodeCounter>,
    /// The start time and the description of each episode.
    pub messages: Vec<String>,
    /// The episodes that have started since the evaluator last drained this list.
    pub new_events: Vec<UnsafeEvent>,
}

impl UnsafeEventLog {
    pub fn record_event(&mut self, now: Duration, event: UnsafeEvent) {
        if self.episodes.entry(event).or_default().record_occurrence(now) {
            self.messages.push(format!("{:.2} s: {}", now.as_secs_f64(), event.description()));
            self.new_events.push(event);
        }
    }
}
