//! Python's `mcap` reads the recordings, `promtool` the metrics, and systemd the unit file.

use std::process::Command;
use std::time::Duration;

use control::status::Step;
use serde_json::Value;

use crate::support::*;

const RECORDED_TOPICS: [&str; 8] = [
    "/heading",
    "/entries",
    "/status",
    "/tf",
    "/camera/image",
    "/camera/annotations",
    "/incident/image",
    "/incident/depth",
];

/// Decodes a recording with Python's `mcap`, and returns the number of messages in each topic.
fn count_messages(directory: &SerialTestDirectory, recording_number: u32) -> Value {
    let mut command = Command::new("python3");
    command.arg(get_repository_path("tests/integration/interop/read_mcap.py"));
    command.arg(directory.join(&format!("state/recordings/pickd-{recording_number:06}.mcap")));
    serde_json::from_str(&capture_stdout(&mut command)).unwrap()
}

#[test]
#[ignore = "needs mcap, mcap-protobuf-support and promtool"]
fn mcap_reads_finished_and_recovered_recordings_and_promtool_accepts_the_metrics() {
    let directory = SerialTestDirectory::acquire();
    let daemon = Daemon::start(&directory, &[&"--sim"]);
    daemon.send_request("start");
    daemon.wait_for_step(Step::Insert);
    daemon.send_request("stop");
    let (host, _) = daemon.get_host_and_token();
    let metrics = http::fetch_metrics(&host);
    let mut promtool = Command::new("promtool");
    capture_stdout(promtool.args(["check", "metrics"]).stdin(directory.create_stdin(&metrics)));
    assert_contains(&metrics, "pickd_attempts_total 1");
    assert_contains(&metrics, "pickd_faults_total 1");
    assert_contains(&metrics, "pickd_state{state=\"stopped\"} 1");
    assert_contains(&metrics, "pickd_outcomes_total{outcome=\"interrupted\"} 1");

    std::thread::sleep(Duration::from_millis(1500));
    // Dropping the daemon sends SIGKILL. The next daemon recovers the unfinished recording.
    drop(daemon);
    Daemon::start(&directory, &[&"--sim"]).terminate();

    let recovered_counts = count_messages(&directory, 1);
    for topic in RECORDED_TOPICS {
        assert!(recovered_counts[topic].as_u64() > Some(0), "{topic} in {recovered_counts}");
    }
    let image_count = get_f64(&recovered_counts, "/camera/image");
    assert!((6.0..=13.0).contains(&image_count), "{recovered_counts}");
    assert_eq!(count_messages(&directory, 2)["/heading"], 1);
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_unit_is_valid_and_below_the_exposure_threshold() {
    let directory = SerialTestDirectory::acquire();
    let unit = include_str!("../../../deploy/pickd.service").replace("/usr/bin/pickd", PICKD);
    let unit_path = directory.write_file("pickd.service", &unit);
    let verification = run_program("systemd-analyze", &[&"verify", &"--man=no", &unit_path]);
    assert_eq!(decode_stderr(&verification), "");
    assert!(verification.status.success());
    let security_arguments: &[Argument] =
        &[&"security", &"--offline=true", &"--threshold=30", &unit_path];
    let security_analysis = run_program("systemd-analyze", security_arguments);
    assert!(security_analysis.status.success(), "{}", decode_stdout(&security_analysis));
}
