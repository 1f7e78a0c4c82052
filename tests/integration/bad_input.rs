//! Each invalid input gives one specific error message and a non-zero exit status.

use std::fs;

use image::RgbImage;

use crate::support::*;

#[test]
fn missing_daemon_is_reported_with_its_socket_path() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("none.sock");
    let expected = ["cannot reach pickd", "none.sock"];
    assert_fails_with(PICKCTL, &[&"--socket", &socket, &"start"], &expected);
}

#[test]
fn misspelt_setting_is_reported_with_its_file_and_line() {
    let directory = tempfile::tempdir().unwrap();
    let settings_path = directory.path().join("custom.toml");
    fs::write(&settings_path, "\u{feff}[motion]\r\n\r\ntool_sped_mm_s = 100\r\n").unwrap();
    let expected = ["custom.toml", "line 3", "tool_sped_mm_s", "tool_speed_mm_s"];
    assert_fails_with(PICKD, &[&"--config", &settings_path, &"--sim"], &expected);
    assert_fails_with(PICKCTL, &[&"sim", &"--config", &settings_path], &expected);
}

#[test]
fn port_in_a_missing_directory_is_reported_with_its_setting() {
    let directory = tempfile::tempdir().unwrap();
    let settings_path = directory.path().join("custom.toml");
    let port = directory.path().join("typo/no-arm");
    fs::write(&settings_path, format!("[arm]\nport = {port:?}")).unwrap();
    assert_fails_with(
        PICKD,
        &[&"--config", &settings_path, &"--state-dir", &directory.path()],
        &["arm.port", "no-arm"],
    );
}

#[test]
fn unknown_pick_class_is_reported_with_the_model_classes() {
    let directory = tempfile::tempdir().unwrap();
    let settings_path = directory.path().join("custom.toml");
    fs::write(&settings_path, "[detector]\npick_classes = ['DF_F']").unwrap();
    assert_fails_with(PICKCTL, &[&"sim", &"--config", &settings_path], &["DF_F", "ripe, unripe"]);
}

#[test]
fn invalid_scenario_is_reported_with_its_file_and_cause() {
    let directory = tempfile::tempdir().unwrap();
    let scenario_path = directory.path().join("row.toml");
    let cases = [("[orchard]\nfrnot = 1", "frnot"), ("wind_mm = -1", "wind_mm is -1")];
    for (scenario, expected_cause) in cases {
        fs::write(&scenario_path, scenario).unwrap();
        assert_fails_with(PICKCTL, &[&"sim", &scenario_path], &["row.toml", expected_cause]);
    }
}

#[test]
fn regular_file_at_the_socket_path_is_not_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("notes");
    fs::write(&path, "user data").unwrap();
    assert_fails_with(PICKD, &[&"--sim", &"--socket", &path], &["notes", "is not a socket"]);
    assert_eq!(fs::read(path).unwrap(), b"user data");
}

#[test]
fn corrupt_image_is_reported_and_the_other_images_are_processed() {
    let directory = tempfile::tempdir().unwrap();
    for name in ["a.png", "c.JPG"] {
        RgbImage::new(64, 48).save(directory.path().join(name)).unwrap();
    }
    fs::write(directory.path().join("b.jpg"), "not an image").unwrap();
    assert_fails_with(PICKCTL, &[&"detect", &directory.path()], &["b.jpg", "not a readable"]);
    let stdout = decode_stdout(&run_program(PICKCTL, &[&"detect", &directory.path(), &"--json"]));
    assert_eq!(stdout.lines().filter(|line| line.contains(r#""width":64,"height":48"#)).count(), 2);
}

#[test]
fn truncated_jpeg_is_rejected_and_trailing_data_is_accepted() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a.jpg");
    RgbImage::from_fn(200, 200, |x, y| [(x * y) as u8; 3].into()).save(&path).unwrap();
    let jpeg = fs::read(&path).unwrap();
    fs::write(&path, [&jpeg[..], b"a phone's video"].concat()).unwrap();
    run_pickctl(&[&"detect", &path]);
    fs::write(&path, &jpeg[..jpeg.len() / 2]).unwrap();
    assert_fails_with(PICKCTL, &[&"detect", &path], &["a.jpg", "ends before"]);
}

#[test]
fn drawing_into_the_input_directory_is_rejected() {
    let directory = tempfile::tempdir().unwrap();
    RgbImage::new(64, 48).save(directory.path().join("a.png")).unwrap();
    assert_fails_with(
        PICKCTL,
        &[&"detect", &directory.path(), &"--draw", &directory.path()],
        &["a.png", "overwrite"],
    );
}

#[test]
fn text_file_is_rejected_as_a_model() {
    assert_fails_with(
        PICKCTL,
        &[&"detect", &".", &"--model", &"Cargo.toml"],
        &["Cargo.toml", "not a pickd-model"],
    );
}

#[test]
fn truncated_model_and_foreign_safetensors_are_rejected() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("custom-model");
    let model = fs::read(EMBEDDED_MODEL_PATH).unwrap();
    let header = br#"{"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}"#;
    let foreign_model = [&(header.len() as u64).to_le_bytes()[..], header, &[0]].concat();
    for bytes in [&model[..model.len() - 1], &model[..100], &foreign_model] {
        fs::write(&path, bytes).unwrap();
        let expected = ["custom-model", "not a pickd-model"];
        assert_fails_with(PICKCTL, &[&"describe", &"--model", &path], &expected);
    }
}

#[test]
fn image_over_the_size_limit_is_rejected_from_its_header() {
    const BMP_WIDTH_AND_HEIGHT: std::ops::Range<usize> = 18..26;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a.bmp");
    RgbImage::new(4, 4).save(&path).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    bytes[BMP_WIDTH_AND_HEIGHT].copy_from_slice([20_000_u32.to_le_bytes(); 2].as_flattened());
    fs::write(&path, bytes).unwrap();
    assert_fails_with(PICKCTL, &[&"detect", &path], &["a.bmp", "20000×20000", "250 megapixels"]);
}

#[test]
fn export_onto_an_existing_model_is_rejected() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("custom-model");
    fs::copy(EMBEDDED_MODEL_PATH, &path).unwrap();
    assert_fails_with(PICKCTL, &[&"export", &"--out", &path], &["custom-model", "overwrite"]);
}

#[test]
fn usage_error_exits_with_status_2() {
    assert_eq!(run_program(PICKCTL, &[&"detect", &".", &"--conf", &"25"]).status.code(), Some(2));
}
