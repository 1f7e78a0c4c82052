//! Tests of both protocols against literal frames.

use pickd_firmware_protocol::arm::{
    Command, Feedback, FeedbackFormat, FeedbackReader, FeedbackUpdate,
};
use pickd_firmware_protocol::control_box::modbus::{ReplyReader, Server, encode_exchange_request};
use pickd_firmware_protocol::control_box::{
    Action, HostCommand, Inputs, Interlock, Permit, Status,
};

fn parse_hex(text: &str) -> Vec<u8> {
    text.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
}

fn read_last_update(format: FeedbackFormat, stream: &[u8]) -> Option<FeedbackUpdate> {
    let mut reader = FeedbackReader::new(format);
    stream.iter().filter_map(|byte| reader.push(*byte)).last()
}

const FEEDBACK: Feedback = Feedback {
    position_mm: [446.7, -15.5, 239.8],
    joints_deg: [-2.9, 30.33, 100.44, -0.5, 40.94, 0.01],
    wrist_deg: [46.6, 90.0],
    origin_mm: [344.1, 0.0, 417.4],
};

#[test]
fn linear_move_matches_the_documented_frame() {
    let frame = parse_hex(
        "ee 31 01 00 00 a7 43 00 00 00 00 00 c0 d0 43 00 00 00 00 00 00 b4 42 00 00 00 00 00 80 bb 44
         00 00 00 00 00 00 00 00 00 00 00 00 00 40 1c 45 ef",
    );
    let command =
        Command::MoveLinear { target: [334.0, 0.0, 417.5, 0.0, 90.0, 0.0], speed_mm_min: 2500.0 };
    assert_eq!(command.encode().as_slice(), frame);
    assert_eq!(Command::decode(&frame.try_into().unwrap()), Some(command));
}

#[test]
fn joint_move_and_control_commands_match_their_frames() {
    let command =
        Command::MoveJoints { target_deg: [0.0, -50.0, 50.0, 0.0, 100.0, 1.0], speed_deg_s: 10.0 };
    let frame = parse_hex(
        "ee 33 00 00 00 00 00 00 00 48 c2 00 00 48 42 00 00 00 00 00 00 c8 42 00 00 80 3f 00 80 bb 44
         00 00 00 00 00 00 00 00 00 00 00 00 00 00 20 41 ef",
    );
    assert_eq!(command.encode().as_slice(), frame);
    for (command, prefix) in [
        (Command::Home, "fc 0c 03"),
        (Command::ResetAdapter, "fc 0c 06"),
        (Command::TogglePause, "fc 1e 03 02"),
        (Command::SetWristMode { horizontal: false }, "fc 1e 09 00"),
        (Command::SetWristMode { horizontal: true }, "fc 1e 09 09"),
        (Command::SetOrigin([334.0, 1.0, 417.5]), "fc 14 01 00 00 a7 43 00 00 80 3f 00 c0 d0 43"),
    ] {
        let mut frame = parse_hex(prefix);
        frame.resize(47, 0);
        frame.push(0xfd);
        assert_eq!(command.encode().as_slice(), frame);
        assert_eq!(Command::decode(&command.encode()), Some(command));
    }
}

#[test]
fn nine_byte_packets_are_encoded_and_decoded() {
    let packets = [
        (0, "ce 11 73 ff 65 09 5e 00 cf"),
        (1, "ce fe de 0b d9 27 3c 01 cf"),
        (2, "ce 12 34 23 28 00 01 02 cf"),
        (3, "ce 0d 71 00 00 10 4e 03 cf"),
        (4, "ce 00 00 00 00 00 00 04 cf"),
        (5, "ce ff ce 0f fe 00 00 05 cf"),
    ];
    for (packet_id, packet) in packets {
        assert_eq!(
            FEEDBACK.encode_packet(FeedbackFormat::NineByte, packet_id).as_ref(),
            parse_hex(packet)
        );
    }
    let stream = packets.map(|(_, packet)| parse_hex(packet)).concat().repeat(2);
    assert_eq!(read_last_update(FeedbackFormat::NineByte, &stream).unwrap().feedback, FEEDBACK);
    assert_eq!(read_last_update(FeedbackFormat::ElevenByte, &stream), None);
}

#[test]
fn eleven_byte_packets_are_decoded() {
    let cycle = parse_hex(
        "ce 11 73 ff 65 09 5e fe de 00 cf  ce 0b d9 27 3c 12 34 23 28 01 cf
         ce 00 01 0d 71 00 00 10 4e 02 cf  ce 00 00 05 dc ff ce 0f fe 03 cf",
    );
    assert_eq!(read_last_update(FeedbackFormat::ElevenByte, &cycle[..33]), None);
    assert_eq!(
        read_last_update(FeedbackFormat::ElevenByte, &cycle.repeat(2)).unwrap().feedback,
        FEEDBACK
    );
}

#[test]
fn lost_or_inserted_byte_never_causes_a_wrong_value() {
    // Values made of the start and end markers: 0xCECF and 0xCFCE.
    let feedback = Feedback {
        position_mm: [-1259.3, -1233.8, 20.7],
        joints_deg: [-125.93, -123.38, 2.06, 2.07, -0.5, -0.49],
        ..FEEDBACK
    };
    let format = FeedbackFormat::ElevenByte;
    let cycle: Vec<u8> = format
        .packet_ids()
        .iter()
        .flat_map(|id| feedback.encode_packet(format, *id).as_ref().to_vec())
        .collect();
    for index in 2 * cycle.len()..3 * cycle.len() {
        for inserted_byte in [None, Some(0xce), Some(0x55)] {
            let mut stream = cycle.repeat(6);
            match inserted_byte {
                Some(byte) => stream.insert(index, byte),
                None => drop(stream.remove(index)),
            }
            let mut reader = FeedbackReader::new(format);
            let updates: Vec<_> = stream.iter().filter_map(|byte| reader.push(*byte)).collect();
            assert!(updates.len() >= 16, "error at byte {index}");
            assert!(
                updates.iter().all(|update| update.feedback == feedback),
                "error at byte {index}"
            );
        }
    }
}

fn collect_replies(request: &[u8], interlock: &mut Interlock) -> Vec<Vec<u8>> {
    let mut server = Server::default();
    request
        .iter()
        .filter_map(|byte| server.push(*byte, interlock))
        .map(|reply| reply.as_ref().to_vec())
        .collect()
}

#[test]
fn standard_modbus_frame_gets_an_address_exception_only_with_a_valid_crc() {
    let mut interlock = Interlock::default();
    assert_eq!(
        collect_replies(&parse_hex("01 03 00 00 00 02 c4 0b"), &mut interlock),
        [parse_hex("01 83 02 c0 f1")]
    );
    assert!(collect_replies(&parse_hex("01 03 00 00 00 02 c4 0c"), &mut interlock).is_empty());
}

#[test]
fn reply_has_the_request_sequence_despite_noise_and_echo() {
    let action = Action::Permit(Permit { valid_ms: 2000, trigger_cn: 350 });
    let request = encode_exchange_request(&HostCommand { sequence: 0x1234, action, stowed: false });
    assert_eq!(
        request.as_ref()[..21],
        parse_hex("01 17 00 64 00 0a 00 00 00 05 0a 12 34 00 02 07 d0 01 5e 00 00")
    );
    let replies = collect_replies(
        &[&[0x01, 0x17, 0xff], request.as_ref()].concat(),
        &mut Interlock::default(),
    );
    let mut reader = ReplyReader::default();
    let received = [request.as_ref(), &[0x01], &replies[0]].concat();
    let statuses: Vec<_> = received.iter().filter_map(|byte| reader.push(*byte)).collect();
    assert_eq!(statuses.len(), 1);
    assert_eq!(statuses[0].sequence, 0x1234);
    assert_eq!(statuses[0].permit_count, 1);
}

#[test]
fn documented_requests_get_the_documented_replies() {
    let mut interlock = Interlock::default();
    for (now_ms, force_cn) in [(0, 11), (2, 13), (4, 12)] {
        let switches = Inputs { blade_open: true, parked: true, ..Inputs::default() };
        interlock.step(now_ms, Inputs { force_cn: Some(force_cn), ..switches });
    }
    for (request, reply) in [
        ("01 03 00 64 00 01 c5 d5", "01 03 02 df 01 21 b4"),
        (
            "01 17 00 64 00 0a 00 00 00 05 0a 00 00 00 00 00 00 00 00 00 00 88 b2",
            "01 17 14 df 01 00 00 00 60 00 00 00 00 00 0c 00 00 00 00 00 00 00 00 78 31",
        ),
        ("01 10 00 00 00 05 0a 00 01 00 06 00 00 00 00 00 00 6a 68", "01 10 00 00 00 05 00 0a"),
        (
            "01 17 00 64 00 0a 00 00 00 05 0a 00 02 00 02 07 d0 01 5e 00 00 12 59",
            "01 17 14 df 01 00 02 00 40 00 01 00 00 00 0c 00 01 00 00 00 00 00 00 eb 08",
        ),
    ] {
        assert_eq!(collect_replies(&parse_hex(request), &mut interlock), [parse_hex(reply)]);
    }
}

#[test]
fn invalid_request_gets_its_exception_and_changes_nothing() {
    for (request, reply) in [
        // Function 6.
        ("01 06 00 01 00 02 59 cb", "01 86 01 83 a0"),
        // A read past the status.
        ("01 03 00 64 00 0b 45 d2", "01 83 02 c0 f1"),
        // A read of zero registers.
        ("01 03 00 64 00 00 04 15", "01 83 03 01 31"),
        // A write of part of a command.
        ("01 10 00 00 00 01 02 00 07 e7 92", "01 90 02 cd c1"),
        // An unknown action.
        ("01 17 00 64 00 0a 00 00 00 05 0a 00 03 00 07 00 00 00 00 00 00 ea 82", "01 97 03 0e 31"),
        // Stowed is neither 0 nor 1.
        ("01 17 00 64 00 0a 00 00 00 05 0a 00 03 00 00 00 00 00 00 00 02 1d 83", "01 97 03 0e 31"),
        // A valid command, with an invalid read address.
        ("01 17 00 63 00 0a 00 00 00 05 0a 00 03 00 06 00 00 00 00 00 00 4b 37", "01 97 02 cf f1"),
    ] {
        let mut interlock = Interlock::default();
        assert_eq!(collect_replies(&parse_hex(request), &mut interlock), [parse_hex(reply)]);
        assert_eq!(interlock.get_status(), Interlock::default().get_status());
    }
}

#[test]
fn each_flag_has_its_documented_bit() {
    let cleared = Status::default();
    let flags = [
        Status { emergency_stop: true, ..cleared },
        Status { guard_open: true, ..cleared },
        Status { sensor_failed: true, ..cleared },
        Status { overload: true, ..cleared },
        Status { holding: true, ..cleared },
        Status { restarted: true, ..cleared },
        Status { parked: true, ..cleared },
        Status { basket_full: true, ..cleared },
        Status { clear_to_move: true, ..cleared },
    ];
    for (bit, status) in flags.into_iter().enumerate() {
        assert_eq!(status.encode()[2], 1 << bit);
        assert_eq!(Status::decode(status.encode()), Some(status));
    }
}
