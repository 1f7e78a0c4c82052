//! Settings of format 1 load without loss, and errors quote the keys as the user wrote them.

use pickd_settings::Settings;
use toml::{Table, Value};

use crate::assert_rejected;

const FORMAT_1: &str = include_str!("../fixtures/settings-format-1.toml");
const FORMAT_2: &str = include_str!("../fixtures/settings-format-2.toml");
const CROP_SECTIONS: &str = include_str!("../fixtures/settings-crop-sections.toml");

fn serialize_to_table(settings: &Settings) -> Table {
    settings.to_toml().unwrap().parse().unwrap()
}

fn build_expected_table() -> Table {
    format!("{FORMAT_2}{CROP_SECTIONS}").parse().unwrap()
}

/// The dotted paths of the keys in `defaults` that `table` lacks or leaves at the default value.
fn find_default_keys(table: &Table, defaults: &Table) -> Vec<String> {
    let mut paths = Vec::new();
    for (key, default) in defaults {
        match (table.get(key), default) {
            (Some(Value::Table(subtable)), Value::Table(subtable_defaults)) => {
                let subpaths = find_default_keys(subtable, subtable_defaults);
                paths.extend(subpaths.iter().map(|subpath| format!("{key}.{subpath}")));
            }
            (Some(value), _) if value != default => {}
            _ => paths.push(key.clone()),
        }
    }
    paths
}

#[test]
fn fixtures_override_every_default() {
    let defaults = serialize_to_table(&Settings::default());
    assert_eq!(find_default_keys(&build_expected_table(), &defaults), ["format"]);
}

#[test]
fn both_formats_load_every_value_and_serialize_as_format_2() {
    for fixture in [FORMAT_1, FORMAT_2] {
        let settings = Settings::parse(&format!("{fixture}{CROP_SECTIONS}")).unwrap();
        assert_eq!(serialize_to_table(&settings), build_expected_table());
    }
}

#[test]
fn recorded_settings_of_format_1_are_migrated_without_the_force_limits() {
    let text = FORMAT_1.replace("uncut_n = 3.5", "uncut_n = 8.0");
    assert_eq!(Settings::parse_recorded(&text).unwrap().force.uncut_pull_threshold_n, 8.0);
    assert_rejected(&text, &["force.uncut_n is 8", "at most 4"]);
}

#[test]
fn old_key_in_an_override_file_replaces_the_base_value() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("overrides.toml");
    std::fs::write(&path, "format = 1\narm.halt_ms = 7").unwrap();
    let settings = Settings::parse(FORMAT_2).unwrap().with_overrides(&path).unwrap();
    assert_eq!(settings.arm.dwell_ms, 7);
    assert_eq!(settings.arm.feedback_period_ms, 270);
}

#[test]
fn old_and_new_keys_can_be_mixed_in_any_table_syntax() {
    let text = "format = 1\n\
        arm.dwell_ms = 5\n\
        camera = { zed = { most_doubt = 60 } }\n\
        keep_out = [{ name = 'mast', from_mm = [0, 800, 0], max_corner_mm = [9, 900, 9] }]";
    let settings = Settings::parse(text).unwrap();
    assert_eq!(settings.arm.dwell_ms, 5);
    assert_eq!(settings.camera.zed.confidence_threshold, 60);
    assert_eq!(settings.keep_out[0].min_corner_mm, [0.0, 800.0, 0.0]);
}

#[test]
fn both_names_of_one_key_are_rejected() {
    assert_rejected(
        "[arm]\ndwell_ms = 5\nhalt_ms = 6",
        &["line 3", "arm.halt_ms", "arm.dwell_ms", "both are set"],
    );
}

#[test]
fn errors_quote_the_key_as_written() {
    assert_rejected("picking.frames = 1", &["picking.frames is 1"]);
    assert_rejected("picking.min_detections = 1", &["picking.min_detections is 1"]);
    assert_rejected("arm.offsets_mm = [0, 0, 99, 0, 0, 0]", &["arm.offsets_mm is 99"]);
    assert_rejected("\n[arm]\nhalt_ms = 'long'", &["line 3", "halt_ms = 'long'"]);
}

#[test]
fn unsupported_format_is_reported_before_its_unknown_keys() {
    assert_rejected("format = 3\nfuture_key = 1", &["format is 3"]);
    assert_rejected("format = 0", &["format is 0"]);
}
