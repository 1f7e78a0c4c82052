//! Property tests of each decoder, on seeded random frames with noise and with inserted or lost bytes.

use pickd_firmware_protocol::arm::{
    Command, Feedback, FeedbackFormat, FeedbackReader, FeedbackUpdate,
};
use pickd_firmware_protocol::control_box::modbus::{ReplyReader, Server, encode_exchange_request};
use pickd_firmware_protocol::control_box::{HostCommand, Interlock, Status};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const START_MARKER: u8 = 0xCE;
const END_MARKER: u8 = 0xCF;

/// A transmission error of one byte.
#[derive(Clone, Copy, Debug)]
enum ByteError {
    Inserted(Index, u8),
    Lost(Index),
}

fn corrupt_bytes(bytes: &[u8], error: ByteError) -> Vec<u8> {
    let mut corrupted = bytes.to_vec();
    match error {
        ByteError::Inserted(index, byte) => corrupted.insert(index.index(bytes.len()), byte),
        ByteError::Lost(index) => _ = corrupted.remove(index.index(bytes.len())),
    }
    corrupted
}

fn contains_sequence(bytes: &[u8], sequence: &[u8]) -> bool {
    bytes.windows(sequence.len()).any(|window| window == sequence)
}

/// A byte that is biased toward the packet markers and the packet IDs.
fn any_biased_byte() -> impl Strategy<Value = u8> {
    prop_oneof![Just(START_MARKER), Just(END_MARKER), 0..6_u8, any::<u8>()]
}

fn any_byte_error() -> impl Strategy<Value = ByteError> {
    (any::<Index>(), proptest::option::of(any_biased_byte())).prop_map(|(index, byte)| match byte {
        Some(byte) => ByteError::Inserted(index, byte),
        None => ByteError::Lost(index),
    })
}

fn any_arm_command() -> impl Strategy<Value = Command> {
    let any_move = any::<([f32; 6], f32)>;
    prop_oneof![
        any_move()
            .prop_map(|(target_deg, speed_deg_s)| Command::MoveJoints { target_deg, speed_deg_s }),
        any_move().prop_map(|(target, speed_mm_min)| Command::MoveLinear { target, speed_mm_min }),
        any::<[f32; 3]>().prop_map(Command::SetOrigin),
        any::<bool>().prop_map(|horizontal| Command::SetWristMode { horizontal }),
        select(&[Command::Home, Command::ResetAdapter, Command::TogglePause]),
    ]
}

fn any_feedback() -> impl Strategy<Value = Feedback> {
    let value_bytes = vec(any_biased_byte(), 28).prop_filter(
        "without a checksum, the value bytes CF CE are indistinguishable from a packet boundary",
        |bytes| !contains_sequence(bytes, &[END_MARKER, START_MARKER]),
    );
    value_bytes.prop_map(|bytes| {
        let read_value = |index: usize| f32::from(i16::from_be_bytes(bytes.as_chunks().0[index]));
        Feedback {
            position_mm: [0, 1, 2].map(|index| read_value(index) / 10.0),
            joints_deg: [3, 4, 5, 6, 7, 8].map(|index| read_value(index) / 100.0),
            wrist_deg: [9, 10].map(|index| read_value(index) / 100.0),
            origin_mm: [11, 12, 13].map(|index| read_value(index) / 10.0),
        }
    })
}

/// The 36-byte feedback frame of another firmware, which has the same markers around six floats.
fn any_foreign_frame() -> impl Strategy<Value = Vec<u8>> {
    vec(-180.0..180.0_f32, 6).prop_map(|joints| {
        let values: Vec<u8> = joints.iter().flat_map(|joint| joint.to_le_bytes()).collect();
        [&[START_MARKER, 0, 0], &values[..], &[0; 8], &[END_MARKER]].concat()
    })
}

fn any_host_command() -> impl Strategy<Value = HostCommand> {
    (any::<[u16; 3]>(), 0..7_u16, 0..2_u16).prop_map(
        |([sequence, valid_ms, trigger_cn], action_code, stowed)| {
            HostCommand::decode([sequence, action_code, valid_ms, trigger_cn, stowed]).unwrap()
        },
    )
}

/// The packets of one feedback cycle.
fn encode_cycle(feedback: &Feedback, format: FeedbackFormat) -> Vec<Vec<u8>> {
    let packet_ids = format.packet_ids().iter();
    packet_ids.map(|id| feedback.encode_packet(format, *id).as_ref().to_vec()).collect()
}

fn read_updates(reader: &mut FeedbackReader, stream: &[u8]) -> Vec<FeedbackUpdate> {
    stream.iter().filter_map(|byte| reader.push(*byte)).collect()
}

fn count_complete_cycles(updates: &[FeedbackUpdate]) -> usize {
    updates.iter().filter(|update| update.cycle_complete).count()
}

/// Feeds `stream` to `server`, and returns the concatenated replies.
fn collect_replies(server: &mut Server, interlock: &mut Interlock, stream: &[u8]) -> Vec<u8> {
    let replies = stream.iter().filter_map(|byte| server.push(*byte, interlock));
    replies.flat_map(|reply| reply.as_ref().to_vec()).collect()
}

fn decode_statuses(stream: &[u8]) -> Vec<Status> {
    let mut reader = ReplyReader::default();
    stream.iter().filter_map(|byte| reader.push(*byte)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn arm_command_round_trips(command in any_arm_command()) {
        prop_assert_eq!(Command::decode(&command.encode()), Some(command));
    }

    #[test]
    fn arm_command_with_a_wrong_delimiter_is_rejected(
        command in any_arm_command(),
        index in select(&[0, 47_usize]),
        flipped_bits in 1..=255_u8,
    ) {
        let mut frame = command.encode();
        frame[index] ^= flipped_bits;
        prop_assert_eq!(Command::decode(&frame), None);
    }

    #[test]
    fn arm_command_with_a_lost_byte_is_rejected(command in any_arm_command(), index: Index) {
        let frame = command.encode();
        let stream = [&corrupt_bytes(&frame, ByteError::Lost(index))[..], &frame].concat();
        prop_assert_eq!(Command::decode(stream.first_chunk().unwrap()), None);
    }

    #[test]
    fn feedback_reader_resynchronizes_within_two_cycles(
        feedback in any_feedback(),
        format in select(&FeedbackFormat::ALL),
        noise in vec(any_biased_byte(), 0..100),
    ) {
        let stream = [noise, encode_cycle(&feedback, format).concat().repeat(2)].concat();
        let updates = read_updates(&mut FeedbackReader::new(format), &stream);
        prop_assert_eq!(updates.last().map(|update| update.feedback), Some(feedback));
    }

    #[test]
    fn error_free_cycle_completes_once_and_updates_each_joint_once(
        feedback in any_feedback(),
        format in select(&FeedbackFormat::ALL),
    ) {
        let mut reader = FeedbackReader::new(format);
        let cycle = encode_cycle(&feedback, format).concat();
        read_updates(&mut reader, &cycle.repeat(2));
        let updates = read_updates(&mut reader, &cycle);
        prop_assert_eq!(count_complete_cycles(&updates), 1);
        for joint in 0..6 {
            let update_count = updates.iter().filter(|update| update.updated_joints[joint]).count();
            prop_assert_eq!(update_count, 1);
        }
    }

    #[test]
    fn foreign_frame_at_a_fixed_index_of_each_cycle_loses_no_value(
        feedbacks in [any_feedback(), any_feedback()],
        format in select(&FeedbackFormat::ALL),
        foreign_frame in any_foreign_frame(),
        index: Index,
    ) {
        let mut reader = FeedbackReader::new(format);
        for feedback in feedbacks {
            let mut packets = encode_cycle(&feedback, format);
            packets.insert(index.index(packets.len()), foreign_frame.clone());
            read_updates(&mut reader, &packets.concat().repeat(2));
            let updates = read_updates(&mut reader, &packets.concat().repeat(3));
            prop_assert_eq!(count_complete_cycles(&updates), 3);
            prop_assert!(updates.iter().all(|update| update.feedback == feedback));
        }
    }

    #[test]
    fn byte_error_causes_no_wrong_value_and_loses_at_most_one_cycle(
        feedback in any_feedback(),
        format in select(&FeedbackFormat::ALL),
        error in any_byte_error(),
    ) {
        let mut reader = FeedbackReader::new(format);
        let cycle = encode_cycle(&feedback, format).concat();
        read_updates(&mut reader, &cycle.repeat(2));
        let stream = [corrupt_bytes(&cycle, error), cycle.repeat(3)].concat();
        let updates = read_updates(&mut reader, &stream);
        prop_assert!(count_complete_cycles(&updates) >= 3);
        prop_assert!(updates.iter().all(|update| update.feedback == feedback));
    }

    #[test]
    fn host_command_round_trips(command in any_host_command()) {
        prop_assert_eq!(HostCommand::decode(command.encode()), Some(command));
    }

    #[test]
    fn status_decodes_if_and_only_if_its_codes_are_known(
        [sequence, force, permit_count, firing_count, tare] in any::<[u16; 5]>(),
        device_id in 0xDF01..=0xDF02_u16,
        flags in 0..0x200_u16,
        (cutter, grip, reason) in (0..5_u16, 0..5_u16, 0..15_u16),
    ) {
        let registers = [
            device_id, sequence, flags, cutter, grip, force, permit_count, firing_count, reason, tare,
        ];
        let is_known = device_id == 0xDF01 && cutter < 4 && grip < 4 && reason < 14;
        let reencoded = Status::decode(registers).map(|status| status.encode());
        prop_assert_eq!(reencoded, is_known.then_some(registers));
    }

    #[test]
    fn exchange_returns_the_status_after_its_command_despite_noise_and_echo(
        command in any_host_command(),
        [request_noise, reply_noise] in [vec(any_biased_byte(), 0..60), vec(any_biased_byte(), 0..60)],
    ) {
        let mut expected = Interlock::default();
        expected.handle_command(command);
        let sent = [&request_noise, encode_exchange_request(&command).as_ref()].concat();
        let reply = collect_replies(&mut Server::default(), &mut Interlock::default(), &sent);
        let received = [sent, reply_noise, reply].concat();
        prop_assert_eq!(decode_statuses(&received), [expected.get_status()]);
    }

    #[test]
    fn corrupted_request_is_ignored_and_the_next_is_served(
        command in any_host_command(),
        error in any_byte_error(),
    ) {
        let mut server = Server::default();
        let mut interlock = Interlock::default();
        let request = encode_exchange_request(&command);
        let corrupted = corrupt_bytes(request.as_ref(), error);
        prop_assume!(!contains_sequence(&corrupted, request.as_ref()));
        prop_assert_eq!(collect_replies(&mut server, &mut interlock, &corrupted), []);
        prop_assert_eq!(interlock.get_status(), Interlock::default().get_status());
        let reply = collect_replies(&mut server, &mut interlock, request.as_ref());
        prop_assert_eq!(decode_statuses(&reply), [interlock.get_status()]);
    }

    #[test]
    fn corrupted_reply_is_dropped_and_the_next_is_decoded(
        command in any_host_command(),
        error in any_byte_error(),
    ) {
        let mut interlock = Interlock::default();
        let request = encode_exchange_request(&command);
        let reply = collect_replies(&mut Server::default(), &mut interlock, request.as_ref());
        let corrupted = [&corrupt_bytes(&reply, error)[..], &[0x55]].concat();
        prop_assume!(!contains_sequence(&corrupted, &reply));
        prop_assert_eq!(decode_statuses(&[corrupted, reply].concat()), [interlock.get_status()]);
    }
}
