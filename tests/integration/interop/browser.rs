//! The dashboard in headless Chromium.

use std::fs;
use std::path::Path;

use crate::support::*;

/// Writes the embedded model to `path`, with its class `ripe` renamed to `<script>`.
fn write_model_with_markup_class(path: &Path) {
    let model = fs::read(EMBEDDED_MODEL_PATH).unwrap();
    // A safetensors file is a 64-bit header length, a JSON header, and the tensor data.
    let (header_length, rest) = model.split_first_chunk().unwrap();
    let (header, tensors) = rest.split_at(u64::from_le_bytes(*header_length) as usize);
    let header = String::from_utf8_lossy(header).replace(r#"\"ripe\""#, r#"\"<script>\""#);
    let header_length = (header.len() as u64).to_le_bytes();
    fs::write(path, [&header_length, header.as_bytes(), tensors].concat()).unwrap();
}

#[test]
#[ignore = "needs chromium, and Python's playwright"]
fn dashboard_starts_pauses_stops_resets_and_warns_of_a_lost_link() {
    let directory = SerialTestDirectory::acquire();
    write_model_with_markup_class(&directory.join("markup.safetensors"));
    let settings = "detector = { model = 'markup.safetensors', pick_classes = ['<script>'] }";
    let settings_path = directory.write_file("settings.toml", settings);
    let scenario_path = directory.write_file("scenario.toml", TWO_FRUIT);
    let daemon =
        Daemon::start(&directory, &[&"--sim", &scenario_path, &"--config", &settings_path]);

    let script = get_repository_path("tests/integration/interop/operate_dashboard.py");
    let status = daemon.get_status();
    let url = status["dashboard"].as_str().unwrap();
    let daemon_pid = daemon.child.id().to_string();
    let screenshot_directory = env!("CARGO_TARGET_TMPDIR");
    let output = run_program("python3", &[&script, &url, &daemon_pid, &screenshot_directory]);
    assert!(output.status.success(), "{}\n{}", decode_stderr(&output), daemon.read_log());
}
