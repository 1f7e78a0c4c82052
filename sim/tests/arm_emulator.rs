//! Tests the `[arm]` parameters that affect commands which `pickd` itself does not send.

use std::time::Duration;

use firmware_protocol::arm::{Command, Feedback, FeedbackFormat, FeedbackReader};
use pickd_sim::{Port, Rig, Scenario};

/// The flange position at the survey pose.
const SURVEY_POSITION_MM: [i32; 3] = [212, 0, 419];
const COMMAND_INTERVAL: Duration = Duration::from_millis(100);
const SETTLING_TIME: Duration = Duration::from_secs(3);

/// Sends `commands` to an arm with the `[arm]` table `arm_toml`. Returns the settled feedback.
fn run_commands(arm_toml: &str, commands: &[Command]) -> Feedback {
    let text = format!("orchard = {{ front = 0, side = 0, unripe = 0 }}\n[arm]\n{arm_toml}");
    let mut rig = Rig::new(&Scenario::parse(&text).unwrap(), 1).unwrap();
    let mut now = Duration::ZERO;
    for command in commands {
        rig.write(Port::Arm, &command.encode());
        now += COMMAND_INTERVAL;
        rig.advance_to(now);
    }
    rig.advance_to(now + SETTLING_TIME);
    let mut reader = FeedbackReader::new(FeedbackFormat::ElevenByte);
    let updates = rig.read(Port::Arm).into_iter().filter_map(|byte| reader.push(byte));
    updates.last().unwrap().feedback
}

fn round_position_mm(feedback: Feedback) -> [i32; 3] {
    feedback.position_mm.map(|coordinate_mm| coordinate_mm.round() as i32)
}

fn build_linear_move(target: [f32; 6]) -> Command {
    Command::MoveLinear { target, speed_mm_min: 10_000.0 }
}

/// Returns a move to the survey pose with the given J1 and J2.
fn build_joint_move(j1_deg: f32, j2_deg: f32) -> Command {
    Command::MoveJoints { target_deg: [j1_deg, j2_deg, 50.0, 0.0, 100.0, 0.0], speed_deg_s: 10.0 }
}

fn build_j1_move(j1_deg: f32) -> Command {
    build_joint_move(j1_deg, -50.0)
}

#[test]
fn linear_move_reaches_target_in_each_wrist_convention() {
    const EXPECTED_TILT_DEG: f32 = 100.0;
    /// The value of J5 − J2 + J3 at which the tool points vertically down.
    const ZERO_TILT_SUM_DEG: f32 = 110.0;
    let cases = [
        ("", None, [0.0, 100.0]),
        ("wrist_angles = ['-tilt', 'bearing']", None, [-100.0, 0.0]),
        ("wrist_horizontal = true", None, [0.0, 10.0]),
        ("", Some(Command::SetWristMode { horizontal: true }), [0.0, 10.0]),
    ];
    for (arm_toml, mode_command, [b0_deg, b1_deg]) in cases {
        let mut commands = Vec::from_iter(mode_command);
        commands.push(build_linear_move([250.0, 0.0, 400.0, b0_deg, b1_deg, 0.0]));
        let feedback = run_commands(arm_toml, &commands);
        let [_, j2_deg, j3_deg, _, j5_deg, _] = feedback.joints_deg;
        let tilt_deg = j5_deg - j2_deg + j3_deg - ZERO_TILT_SUM_DEG;
        assert_eq!(round_position_mm(feedback), [250, 0, 400], "{arm_toml}");
        assert_eq!(feedback.wrist_deg.map(f32::round), [b0_deg, b1_deg], "{arm_toml}");
        assert!((tilt_deg - EXPECTED_TILT_DEG).abs() < 0.1, "{arm_toml}: tilt is {tilt_deg} deg");
    }
}

#[test]
fn origin_offsets_linear_moves_and_optionally_feedback() {
    let commands = [
        Command::SetOrigin([100.0, 0.0, 0.0]),
        build_linear_move([240.0, 0.0, 419.0, 0.0, 90.0, 0.0]),
    ];
    let absolute = run_commands("origin_unit_mm = 0.1", &commands);
    let relative = run_commands("origin_unit_mm = 0.1\norigin_in_feedback = true", &commands);
    assert_eq!(round_position_mm(absolute), [250, 0, 419]);
    assert_eq!(round_position_mm(relative), [240, 0, 419]);
}

#[test]
fn unreachable_linear_target_is_ignored_or_clamped() {
    let commands = [build_linear_move([212.0, 0.0, -900.0, 0.0, 90.0, 0.0])];
    assert_eq!(round_position_mm(run_commands("", &commands)), SURVEY_POSITION_MM);
    let [_, _, z_mm] = round_position_mm(run_commands("unreachable = 'clamped'", &commands));
    assert!(z_mm < 410, "z is {z_mm} mm");
}

#[test]
fn joint_target_beyond_limit_clears_queue_only_in_midway_mode() {
    let commands = [build_joint_move(0.0, -60.0), build_j1_move(5.0)];
    let cases = [("ignored", [5.0, -50.0]), ("clamped", [5.0, -50.0]), ("midway", [0.0, -55.0])];
    for (behavior, expected_deg) in cases {
        let arm_toml = format!("limits_inset_deg = 10\nunreachable = '{behavior}'");
        assert_eq!(run_commands(&arm_toml, &commands).joints_deg[..2], expected_deg, "{behavior}");
    }
}

#[test]
fn pause_reset_and_home_commands_follow_arm_parameters() {
    let first_move = build_j1_move(10.0);
    let second_move = build_j1_move(20.0);
    let pause = Command::TogglePause;
    let reset = Command::ResetAdapter;
    let cases: [(&str, &[Command], f32); 9] = [
        ("", &[first_move, pause, second_move], 1.0),
        ("", &[first_move, pause, second_move, pause], 20.0),
        ("pause = 'queued'", &[first_move, pause, second_move], 10.0),
        ("pause = 'ignored'", &[first_move, pause, second_move], 20.0),
        ("paused = true", &[first_move], 0.0),
        ("paused = true", &[first_move, pause], 10.0),
        ("", &[first_move, reset], 1.0),
        ("reset_empties_queue = false", &[first_move, reset], 10.0),
        ("homing_s = 2\nhome = [30, -50, 50, 0, 100, 0]", &[Command::Home], 30.0),
    ];
    for (arm_toml, commands, expected_j1_deg) in cases {
        let j1_deg = run_commands(arm_toml, commands).joints_deg[0];
        assert_eq!(j1_deg.round(), expected_j1_deg, "{arm_toml}: {commands:?}");
    }
}
