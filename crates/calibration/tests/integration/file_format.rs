//! `calibration.json` of format 1, as release 0.1.0 reads and writes it.

use geometry::{CameraMount, Cup, Mount};
use pickd_calibration::arm::KinematicErrors;
use pickd_calibration::{Calibration, Residuals, arm, force, hand_eye, tool};

use crate::support::assert_contains;

/// Every value differs from its default and from every other value.
const FORMAT_1: &str = include_str!("../fixtures/calibration-format-1.json");

fn build_expected_calibration() -> Calibration {
    let mut calibration = Calibration::default();
    calibration.simulated = true;
    calibration.set_arm(arm::Fit {
        nominal_lengths_mm: [196.0, 55.0, 278.0, 97.8, 263.5, 105.0],
        errors: KinematicErrors {
            length_offsets_mm: [0.5, -0.6, 0.7, -0.8, 0.9, -1.1],
            zero_offsets_deg: [0.21, -0.22, 0.23, -0.24, 0.25, -0.26],
            backlash_deg: [0.11, 0.12, 0.13, 0.14, 0.15, 0.16],
        },
        residuals: Residuals { image_count: 25, rms_px: 0.31, max_px: 0.52 },
    });
    calibration.set_hand_eye(hand_eye::Fit {
        mount: CameraMount {
            kind: Mount::Fixed,
            position_mm: [151.0, -302.0, 753.0],
            roll_pitch_yaw_deg: [1.5, 27.0, 33.0],
        },
        focal_error: 0.002,
        disparity_offset_px: -0.17,
        disparity_sigma_px: 0.03,
        focal_baseline_px_mm: 44100.0,
        timestamp_offset_ms: 7.5,
        timestamp_sigma_ms: 0.4,
        residuals: Residuals { image_count: 23, rms_px: 0.33, max_px: 0.55 },
    });
    calibration.set_tool(tool::Fit {
        cup: Cup {
            length_mm: 145.0,
            depth_mm: 130.0,
            inner_diameter_mm: 110.0,
            outer_diameter_mm: 124.0,
        },
        length_mm: 146.25,
        sigma_mm: 0.06,
    });
    calibration.set_force(force::Fit { gain: 1.05, noise_n: 0.08, zero_shift_n: -0.02 });
    calibration
}

#[test]
fn format_1_fixture_loads_every_value() {
    assert_eq!(Calibration::from_json(FORMAT_1).unwrap(), build_expected_calibration());
}

#[test]
fn serialization_reproduces_the_format_1_fixture() {
    assert_eq!(build_expected_calibration().to_json(), FORMAT_1);
}

#[test]
fn invalid_file_is_rejected_with_its_cause() {
    for (original, replacement, expected) in [
        ("146.25", "1462.5", "cup: length error of 1317.50 mm exceeds the limit of 10 mm"),
        ("\"format\": 1", "\"format\": 2", "format is 2"),
        ("inside_mm", "inner_diameter_mm", "unknown field `inner_diameter_mm`"),
    ] {
        let error = Calibration::from_json(&FORMAT_1.replace(original, replacement)).unwrap_err();
        assert_contains(&error.to_string(), expected);
    }
}
