//! Emulates the S6H4D arm: command framing, the motion queue and feedback.

mod cartesian;
mod disturbances;
mod feedback;
mod mechanics;
mod motion_queue;

use std::time::Duration;

use firmware_protocol::arm::{COMMAND_LEN, Command, Feedback, QUEUE_CAPACITY};
use geometry::{Joints, Vector};
use rand_chacha::ChaCha8Rng;

use self::cartesian::{FirmwareKinematics, LinearPath};
use self::feedback::{FeedbackGenerator, add_line_noise};
use self::mechanics::ArmMechanics;
use self::motion_queue::{MIN_SPEED_DEG_S, MotionQueue, QueueEntry};
use super::SerialLink;
use crate::fault_injector::FaultInjector;
use crate::reference::MAX_JOINT_SPEED_DEG_S;
use crate::rng::RngStream;
use crate::scenario::arm::{
    ArmParameters, FeedbackSource, LostByteBehavior, PauseBehavior, UnreachableBehavior,
};
use crate::scenario::{FaultKind, Scenario};

/// One start bit, eight data bits and one stop bit.
const BITS_PER_BYTE: u32 = 10;
/// The index of the command byte that an `arm-lost-byte` fault drops.
const LOST_BYTE_INDEX: usize = COMMAND_LEN / 2;

/// The cause of the arm's current motion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MotionSource {
    /// The host's move commands.
    Host,
    /// Homing or stale moves, which the host triggered by a command or by opening the port.
    Firmware,
    Fault(FaultKind),
}

pub struct ArmEmulator {
    pub link: SerialLink,
    pub mechanics: ArmMechanics,
    /// The number of commands that were malformed, exceeded a published limit or overflowed the queue.
    pub invalid_command_count: usize,
    parameters: ArmParameters,
    kinematics: FirmwareKinematics,
    feedback_generator: FeedbackGenerator,
    dwell_s: f64,
    /// The bytes of the incomplete command frame.
    receive_buffer: Vec<u8>,
    is_byte_loss_pending: bool,
    is_misaligned: bool,
    is_paused: bool,
    is_rebooting: bool,
    command_queue: MotionQueue,
    /// A move from a previous session will run when the port is opened.
    has_stale_moves: bool,
    /// The command queue has survived an emergency stop, and the reset command cannot clear it.
    has_unclearable_moves: bool,
    /// Moves that no move command requested. They take priority over `command_queue`.
    disturbance_queue: MotionQueue,
    disturbance_source: Option<MotionSource>,
    rng: ChaCha8Rng,
}

impl ArmEmulator {
    pub fn new(scenario: &Scenario, seed: u64) -> Self {
        let link = scenario.get_arm_link_parameters();
        let parameters = &scenario.arm;
        let mut rng = RngStream::Arm.create_rng(seed);
        Self {
            link: SerialLink::new(link.baud, BITS_PER_BYTE),
            mechanics: ArmMechanics::new(parameters, &mut rng),
            invalid_command_count: 0,
            parameters: parameters.clone(),
            kinematics: FirmwareKinematics::new(scenario.build_firmware_arm(), parameters),
            feedback_generator: FeedbackGenerator::new(scenario),
            dwell_s: link.dwell.as_secs_f64(),
            receive_buffer: Vec::new(),
            is_byte_loss_pending: false,
            is_misaligned: false,
            is_paused: parameters.starts_paused,
            is_rebooting: false,
            command_queue: MotionQueue::default(),
            has_stale_moves: parameters.has_stale_moves,
            has_unclearable_moves: false,
            disturbance_queue: MotionQueue::default(),
            disturbance_source: None,
            rng,
        }
    }

    /// Returns the targets that the arm would still move to if the host stopped now: those in the
    /// queue, and then those of the joint commands in transmission.
    pub fn get_pending_targets(&self) -> Vec<Joints> {
        let mut bytes = self.receive_buffer.clone();
        bytes.extend(self.link.incoming.iter_in_flight());
        let (frames, _) = bytes.as_chunks();
        let in_flight_targets = frames.iter().filter_map(|frame| match Command::decode(frame)? {
            Command::MoveJoints { target_deg, .. } => Some(Joints(target_deg.map(f64::from))),
            _ => None,
        });
        self.command_queue.iter_targets().chain(in_flight_targets).collect()
    }

    /// Whether the arm is moving or has pending moves that will run.
    pub fn is_moving(&self) -> bool {
        self.disturbance_source.is_some()
            || self.mechanics.is_moving()
            || (!self.is_paused && !self.get_pending_targets().is_empty())
    }

    pub fn step(&mut self, now: Duration, faults: &FaultInjector) {
        self.apply_faults(faults);
        while let Some((_, byte)) = self.link.incoming.receive_byte(now) {
            self.receive_byte(byte, faults);
        }

        let is_powered = !faults.is_active(FaultKind::Estop) && !self.is_rebooting;
        if self.disturbance_queue.entries.is_empty() {
            self.disturbance_source = None;
        }
        let velocities_deg_s = if self.disturbance_source.is_some() {
            self.disturbance_queue.advance_setpoint(&mut self.mechanics.setpoint)
        } else if is_powered && !self.is_paused {
            self.command_queue.advance_setpoint(&mut self.mechanics.setpoint)
        } else {
            [0.0; 6]
        };
        self.mechanics.track_setpoint(velocities_deg_s);

        let mut bytes = self.feedback_generator.poll_packet(now, || {
            build_feedback(&self.mechanics, &self.kinematics, &self.parameters)
        });
        if faults.is_active(FaultKind::ArmNoise) {
            bytes = add_line_noise(bytes, &mut self.rng);
        }
        if is_powered && !faults.is_active(FaultKind::ArmSilent) {
            self.link.outgoing.send_bytes(now, &bytes);
        }
    }

    /// Frames commands by byte count. After a lost byte, [`LostByteBehavior`] determines when the
    /// framing resynchronises.
    fn receive_byte(&mut self, byte: u8, faults: &FaultInjector) {
        if self.is_byte_loss_pending && self.receive_buffer.len() == LOST_BYTE_INDEX {
            self.is_byte_loss_pending = false;
            self.is_misaligned = true;
            return;
        }
        self.receive_buffer.push(byte);
        let can_resynchronize = self.parameters.lost_byte_behavior == LostByteBehavior::DropFrame
            || !faults.is_active(FaultKind::ArmLostByte);
        if self.is_misaligned && can_resynchronize && self.receive_buffer.len() == COMMAND_LEN - 1 {
            self.receive_buffer.clear();
            self.is_misaligned = false;
        }
        let Ok(frame) = <[u8; COMMAND_LEN]>::try_from(self.receive_buffer.as_slice()) else {
            return;
        };
        self.receive_buffer.clear();
        if self.is_rebooting || self.feedback_generator.uses_unsupported_protocol() {
            return;
        }
        match Command::decode(&frame) {
            Some(command) => self.execute_command(command),
            None => self.invalid_command_count += usize::from(!self.is_misaligned),
        }
    }

    fn execute_command(&mut self, command: Command) {
        match command {
            Command::MoveJoints { target_deg, speed_deg_s } => {
                self.enqueue_joint_move(Joints(target_deg.map(f64::from)), speed_deg_s.into());
            }
            Command::MoveLinear { target, speed_mm_min } => {
                self.enqueue_linear_move(target.map(f64::from), f64::from(speed_mm_min) / 60.0);
            }
            Command::TogglePause => self.toggle_pause(),
            Command::ResetAdapter => {
                if self.parameters.reset_empties_queue {
                    self.command_queue.entries.clear();
                }
            }
            Command::Home => self.start_homing(MotionSource::Firmware),
            Command::SetOrigin(origin) => {
                self.kinematics.origin_mm =
                    Vector::from(origin.map(f64::from)) * self.parameters.origin_unit_mm;
            }
            Command::SetWristMode { horizontal } => {
                self.kinematics.is_wrist_horizontal = horizontal;
            }
        }
    }

    fn toggle_pause(&mut self) {
        match self.parameters.pause_behavior {
            PauseBehavior::Ignored => {}
            PauseBehavior::Immediate => self.is_paused = !self.is_paused,
            PauseBehavior::Queued => {
                let entries = &mut self.command_queue.entries;
                if matches!(entries.front(), Some(QueueEntry::Pause)) {
                    entries.pop_front();
                } else if self.is_paused {
                    self.is_paused = false;
                } else {
                    entries.push_back(QueueEntry::Pause);
                }
            }
        }
    }

    fn enqueue_joint_move(&mut self, target: Joints, speed_deg_s: f64) {
        let arm = &self.kinematics.arm;
        let is_within_limits = arm.find_joint_out_of_range(&target).is_none()
            && (f64::MIN_POSITIVE..=MAX_JOINT_SPEED_DEG_S).contains(&speed_deg_s);
        self.invalid_command_count += usize::from(!is_within_limits);
        let clamped_target = arm.clamp_to_limits(&target, self.parameters.limits_inset_deg);
        if speed_deg_s > 0.0 && clamped_target.0.iter().all(|angle_deg| angle_deg.is_finite()) {
            self.enqueue_moves(vec![(clamped_target, speed_deg_s)], clamped_target == target);
        }
    }

    fn enqueue_linear_move(&mut self, target: [f64; 6], speed_mm_s: f64) {
        let start = self.command_queue.iter_targets().last().unwrap_or(self.mechanics.setpoint);
        let LinearPath { waypoints, reaches_target } =
            self.kinematics.interpolate_line(&start, target);
        let get_flange_position =
            |joints: &Joints| self.kinematics.arm.forward_kinematics(joints).translation.vector;
        let segments = std::iter::once(&start).chain(&waypoints).zip(&waypoints);
        let moves = segments.map(|(from, to)| {
            let length_mm = (get_flange_position(to) - get_flange_position(from)).norm();
            let speed_deg_s = from.compute_distance_deg(to) * speed_mm_s / length_mm;
            (*to, speed_deg_s.max(MIN_SPEED_DEG_S))
        });
        self.invalid_command_count += usize::from(!reaches_target);
        self.enqueue_moves(moves.collect(), reaches_target);
    }

    /// Queues the `moves` of one command, each a target and a speed in degrees per second.
    fn enqueue_moves(&mut self, moves: Vec<(Joints, f64)>, reaches_target: bool) {
        if self.command_queue.count_commands() >= QUEUE_CAPACITY {
            self.invalid_command_count += 1;
            return;
        }
        let unreachable_behavior = self.parameters.unreachable_behavior;
        if !reaches_target && unreachable_behavior == UnreachableBehavior::Ignored {
            return;
        }
        let entries = &mut self.command_queue.entries;
        for (target, speed_deg_s) in moves {
            let speed_deg_s = speed_deg_s.min(self.parameters.max_speed_deg_s);
            entries.push_back(QueueEntry::Move { target, speed_deg_s });
        }
        if !reaches_target && unreachable_behavior == UnreachableBehavior::Aborted {
            entries.push_back(QueueEntry::Abort);
        }
        entries.push_back(QueueEntry::Dwell { remaining_s: self.dwell_s });
    }
}

fn build_feedback(
    mechanics: &ArmMechanics,
    kinematics: &FirmwareKinematics,
    parameters: &ArmParameters,
) -> Feedback {
    let joints = match parameters.feedback_source {
        FeedbackSource::Measured => mechanics.motor_angles,
        FeedbackSource::Commanded => mechanics.setpoint,
    };
    let flange_pose = kinematics.arm.forward_kinematics(&joints);
    let origin_mm = kinematics.origin_mm * f64::from(parameters.is_feedback_origin_relative);
    Feedback {
        position_mm: (flange_pose.translation.vector - origin_mm).cast().into(),
        joints_deg: joints.0.map(|angle_deg| angle_deg as f32),
        wrist_deg: kinematics
            .compute_wrist_angles_deg(&flange_pose)
            .map(|angle_deg| angle_deg as f32),
        origin_mm: kinematics.origin_mm.cast().into(),
    }
}
