//! The encoding of the controller's outputs, by which a replay compares them.
//!
//! Every string literal here is a frozen token of formats 1 and 2, and not a message: changing one
//! would make each existing recording diverge. No token is derived from a Rust name.

use std::fmt::Display;

use control::event::{ArmCommand, CameraCommand, Command, ControlBoxCommand};
use control::status::Attempt;
use firmware_protocol::control_box::Action;
use planning::task_planner::{NextAction, PlanResponse};
use safety::Segment;

/// A non-zero float whose magnitude is outside this range is written in scientific notation.
const DECIMAL_NOTATION_RANGE: std::ops::Range<f32> = 1e-4..1e16;

/// Encodes the planner's action, with the insertion line of a pick and the ids of the skipped fruit.
pub fn encode_plan_response(response: &PlanResponse) -> String {
    let action = match &response.action {
        NextAction::Pick(attempt) => {
            let endpoints = Attempt::from_plan(attempt, 0).insertion_line_mm.map(encode_list);
            format!("pick fruit {} along {}", attempt.track_id, encode_list(endpoints))
        }
        NextAction::Observe(_) => "look".into(),
        NextAction::Finish => "finish".into(),
        NextAction::RaiseFault(_) => "refuse".into(),
    };
    let skipped_ids = response.skipped.iter().map(|(fruit, _)| fruit.id);
    format!("decide to {action}, leaving {}", encode_list(skipped_ids))
}

pub fn encode_command(command: &Command) -> String {
    match command {
        Command::Arm(ArmCommand::OpenPort) => "open the arm's port".into(),
        Command::Arm(ArmCommand::Flush(_)) => "flush the arm's queue".into(),
        Command::Arm(ArmCommand::Move(segment)) => encode_segment(segment.as_inner()),
        Command::ControlBox(ControlBoxCommand::Execute(action)) => {
            format!("order the box: {}", encode_action(action.as_inner()))
        }
        Command::ControlBox(ControlBoxCommand::SetStowed(stowed)) => {
            format!("tell the box stowed = {}", stowed.as_inner().0)
        }
        Command::ControlBox(ControlBoxCommand::SuspendHeartbeat(_)) => "miss the heartbeat".into(),
        Command::Camera(CameraCommand::CaptureAndDetect) => "ask the camera: Look".into(),
        Command::Camera(CameraCommand::CaptureDepth) => "ask the camera: Glimpse".into(),
        Command::Camera(CameraCommand::CaptureRaw) => "ask the camera: Raw".into(),
        Command::Plan(..) => "ask the planner".into(),
        Command::SaveRetreatPath(_) => "save the way home".into(),
    }
}

/// The target angles are rounded to `f32`, as they are on the arm's wire.
fn encode_segment(segment: &Segment) -> String {
    let target_deg = segment.target.0.map(|angle_deg| encode_float(angle_deg as f32));
    format!("move to {} in {} µs", encode_list(target_deg), segment.duration.as_micros())
}

fn encode_action(action: &Action) -> String {
    match action {
        Action::None => "None".into(),
        Action::Tare => "Tare".into(),
        Action::Permit(permit) => format!(
            "Permit(Permit {{ valid_ms: {}, fire_at_cn: {} }})",
            permit.valid_ms, permit.trigger_cn
        ),
        Action::Revoke => "Revoke".into(),
        Action::Abort => "Abort".into(),
        Action::OpenGrip => "OpenGrip".into(),
        Action::AcknowledgeRestart => "Greet".into(),
    }
}

fn encode_list(items: impl IntoIterator<Item: Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    format!("[{}]", items.join(", "))
}

/// Writes the shortest digits that identify `value`, with at least one decimal in decimal notation.
fn encode_float(value: f32) -> String {
    if value != 0.0 && !DECIMAL_NOTATION_RANGE.contains(&value.abs()) {
        return format!("{value:e}");
    }
    let digits = value.to_string();
    if value.fract() == 0.0 { digits + ".0" } else { digits }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use firmware_protocol::control_box::Permit;
    use geometry::Joints;

    use super::*;

    #[test]
    fn segment_is_encoded_as_in_format_1() {
        let segment = Segment {
            start: Joints::default(),
            target: Joints([4.0, -63.912345678, -0.0, 0.0001, 0.000012, 100.5]),
            duration: Duration::from_micros(40_250),
        };
        assert_eq!(
            encode_segment(&segment),
            "move to [4.0, -63.912346, -0.0, 0.0001, 1.2e-5, 100.5] in 40250 µs"
        );
    }

    #[test]
    fn renamed_actions_are_encoded_as_in_format_1() {
        let permit = Action::Permit(Permit { valid_ms: 1000, trigger_cn: 350 });
        assert_eq!(encode_action(&permit), "Permit(Permit { valid_ms: 1000, fire_at_cn: 350 })");
        assert_eq!(encode_action(&Action::AcknowledgeRestart), "Greet");
    }
}
