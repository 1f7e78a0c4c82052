//! Stated keys override the defaults, and invalid settings are rejected with their location and cause.

use std::path::Path;

use geometry::Cup;
use pickd_settings::Settings;

use crate::assert_rejected;

#[test]
fn stated_key_overrides_only_its_own_default() {
    let settings = Settings::parse("[cup]\r\nlength_mm = 150\r\n").unwrap();
    assert_eq!(settings.cup, Cup { length_mm: 150.0, ..Settings::default().cup });
}

#[test]
fn shipped_settings_files_are_valid() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    for file in ["config/apple.toml", "config/paper.toml", "deploy/pickd.toml"] {
        Settings::load(Some(&repository.join(file))).unwrap();
    }
}

#[test]
fn syntax_errors_give_the_line() {
    assert_rejected("\n[arm]\nprot = 'x'", &["line 3", "unknown field `prot`", "`port`"]);
    assert_rejected(
        "[camera.wrist]\nposition_mm = [60,5, 0, 100]",
        &["line 2", "expected 3 numbers, found 4"],
    );
    assert_rejected("calibration_file = '~/c.json'", &["calibration_file", "home directory"]);
}

#[test]
fn range_errors_give_the_key_the_value_and_the_limit() {
    assert_rejected("motion.tool_speed_mm_s = 400", &["motion.tool_speed_mm_s is 400", "to 163"]);
    assert_rejected("motion.joint_speed_deg_s = nan", &["joint_speed_deg_s is NaN"]);
    assert_rejected("arm.baud = 9600", &["arm.feedback_period_ms is 40", "from 60"]);
    assert_rejected("arm.baud = 0", &["arm.baud is 0"]);
    assert_rejected("crop.stalk_mm = { min = 9, max = 5 }", &["crop.stalk_mm.max is 5", "from 9"]);
    assert_rejected("crop.width_mm.sigma = 0", &["crop.width_mm.sigma is 0"]);
}

#[test]
fn force_thresholds_that_damage_fruit_are_rejected() {
    for key in ["force.uncut_pull_threshold_n", "force.collision_threshold_n"] {
        assert_rejected(&format!("{key} = 10"), &[&format!("{key} is 10"), "at most 4", "damage"]);
    }
}

#[test]
fn invalid_poses_are_rejected() {
    assert_rejected("poses.scan = [[19, -63, 47, 6, 79, 6]]", &["horizontal wire"]);
    assert_rejected("poses.scan = [[19, -63, 47, 0, 79, 30]]", &["both J4 and J6"]);
    assert_rejected("poses.survey = [0, -90, 50, 0, 100, 0]", &["poses.survey: J2"]);
    assert_rejected(
        "poses.scan = [[0, 0, 90, 0, 110, 0]]",
        &["pose 1 of poses.scan", "clear_radius_mm"],
    );
    assert_rejected(
        "[[keep_out]]\nname = 'mast'\nmin_corner_mm = [300, 0, 0]\nmax_corner_mm = [310, 10, 900]",
        &["poses.survey", "\"mast\""],
    );
}
