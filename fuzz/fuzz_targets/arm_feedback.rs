//! Each update matches the packet that has just ended, and the reader resynchronises within two cycles.
#![no_main]

use std::array::from_fn;

use firmware_protocol::arm::{Feedback, FeedbackFormat, FeedbackReader};

/// Feeds `noise` to `reader`, and checks each update against the last packet's bytes.
fn check_noise_updates(reader: &mut FeedbackReader, format: FeedbackFormat, noise: &[u8]) {
    let len = format.packet_len();
    for (index, byte) in noise.iter().enumerate() {
        let Some(update) = reader.push(*byte) else { continue };
        let received = &noise[index + 1 - len..=index];
        let packet_id = received[len - 2];
        let all_values = 1..len - 2;
        assert_eq!(received[0], 0xCE);
        assert_eq!(received[len - 1], 0xCF);
        assert!(format.packet_ids().contains(&packet_id));
        let (stored_range, joints): (_, &[usize]) = match (format, packet_id) {
            (FeedbackFormat::NineByte, 0 | 3) => (all_values, &[]),
            (FeedbackFormat::NineByte, 1) => (all_values, &[0, 1, 2]),
            (FeedbackFormat::NineByte, 5) => (1..5, &[3, 4]),
            (FeedbackFormat::ElevenByte, 0) => (all_values, &[0]),
            (FeedbackFormat::ElevenByte, 1) => (all_values, &[1, 2]),
            (FeedbackFormat::ElevenByte, 3) => (5..9, &[3, 4]),
            (_, 2) => (all_values, &[5]),
            _ => (0..0, &[]),
        };
        assert_eq!(
            update.feedback.encode_packet(format, packet_id).as_ref()[stored_range.clone()],
            received[stored_range]
        );
        assert!(joints.iter().all(|joint| update.updated_joints[*joint]));
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((values, noise)) = data.split_first_chunk::<28>() else { return };
    let read_value =
        |index: usize| f32::from(i16::from_be_bytes([values[2 * index], values[2 * index + 1]]));
    let feedback = Feedback {
        position_mm: from_fn(|axis| read_value(axis) / 10.0),
        joints_deg: from_fn(|joint| read_value(3 + joint) / 100.0),
        wrist_deg: from_fn(|angle| read_value(9 + angle) / 100.0),
        origin_mm: from_fn(|axis| read_value(11 + axis) / 10.0),
    };
    for format in FeedbackFormat::ALL {
        let mut reader = FeedbackReader::new(format);
        check_noise_updates(&mut reader, format, noise);

        let packets: Vec<_> = format
            .packet_ids()
            .iter()
            .map(|packet_id| feedback.encode_packet(format, *packet_id))
            .collect();
        // Without a checksum, the value bytes CF CE are indistinguishable from a packet boundary.
        if packets.iter().any(|packet| packet.as_ref().windows(2).any(|pair| pair == [0xCF, 0xCE]))
        {
            continue;
        }
        let two_cycles = packets.iter().chain(&packets).flat_map(|packet| packet.as_ref());
        let last_update = two_cycles.filter_map(|byte| reader.push(*byte)).last();
        assert_eq!(last_update.map(|update| update.feedback), Some(feedback));
    }
});
