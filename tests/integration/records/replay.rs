//! Replay of recordings, and the export of failed picks and support bundles from them.

use std::fs::{self, File};
use std::time::Duration;

use control::request::Request;
use control::status::Step;
use flate2::read::GzDecoder;
use pickd::record::replay::replay_recording;
use pickd::sim_harness::scenario_runner::{SimulatedOperator, run_in_parallel};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use sim::{CycleStep, FaultKind, FaultSpec};
use strum::VariantArray;

use super::{assert_identical_replays, create_recording_runner, list_recording_paths};
use crate::support::*;

const BUNDLE_FILES: [&str; 6] = [
    "versions.txt",
    "journal.txt",
    "status.json",
    "all-settings.toml",
    "history.json",
    "last-fault.mcap",
];

fn sample_fault(rng: &mut ChaCha8Rng) -> FaultSpec {
    let trigger_step = CycleStep::VARIANTS.choose(rng).copied();
    let kind = *FaultKind::VARIANTS.choose(rng).unwrap();
    let duration_s = rng.random_range(0.05..3.0);
    FaultSpec { trigger_step, ..FaultSpec::new_immediate(kind, Some(duration_s)) }
}

#[test]
fn runs_with_faults_replay_to_identical_commands() {
    const MAX_FAULT_COUNT: u64 = 3;
    let run_count = if is_full_sweep() { 50 } else { 4 };
    let seeds: Vec<u64> = (get_first_seed()..).take(run_count).collect();
    let counts = run_in_parallel(&seeds, |&seed| {
        let directory = tempfile::tempdir()?;
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let faults = (0..seed % (MAX_FAULT_COUNT + 1)).map(|_| sample_fault(&mut rng));
        let runner = create_recording_runner(TWO_FRUIT, SHORT_SCAN, directory.path());
        let result = runner.with_faults(faults).run(seed, None, SimulatedOperator::run_harvest)?;
        let recording_paths = list_recording_paths(&directory.path().join(format!("seed{seed}")));
        let command_count = assert_identical_replays(&recording_paths);
        assert!(command_count > 50, "seed {seed}: {command_count} commands");
        Ok((command_count, result.messages.len()))
    });
    let counts = counts.unwrap();
    let command_count: usize = counts.iter().map(|(command_count, _)| command_count).sum();
    let message_count: usize = counts.iter().map(|(_, message_count)| message_count).sum();
    println!("{run_count} runs, {command_count} commands, {message_count} error messages");
    assert!(message_count > 0);
}

#[test]
fn each_station_of_a_row_replays_without_the_earlier_recordings() {
    let directory = tempfile::tempdir().unwrap();
    let scenario = format!("{ONE_FRUIT}[[fruit]]\nstalk_mm = [620, 480, 450]");
    let settings = format!("{SHORT_SCAN}row.pick_at_each_stop = true\nrecorder.quota_mb = 300");
    let runner = create_recording_runner(&scenario, &settings, directory.path());
    let result = runner.run(1, None, async |operator| {
        operator.send_request(Request::Start).await.unwrap();
        operator.wait_until_idle().await;
        // The recorder's thread runs on the real clock.
        std::thread::sleep(Duration::from_secs(1));
        for _ in 0..2 {
            tokio::time::sleep(Duration::from_millis(500)).await;
            inject_fault(&operator.simulation, FaultKind::BaseMoved, None);
        }
        operator.get_controller().wait_until(|status| status.station_count == 2).await;
    });
    assert_eq!(result.unwrap().score.picked_count, 2);
    let recording_paths = list_recording_paths(&directory.path().join("seed1"));
    fs::remove_file(&recording_paths[0]).unwrap();
    assert!(assert_identical_replays(&recording_paths[1..]) > 200);
}

#[test]
fn replay_reports_the_first_divergence_and_handles_damaged_files() {
    let directory = SerialTestDirectory::acquire();
    let runner = create_recording_runner(ONE_FRUIT, SHORT_SCAN, directory.path());
    runner.run(1, None, SimulatedOperator::run_harvest).unwrap();
    let recording_path = directory.join("seed1/pickd-000001.mcap");
    assert_contains(&run_pickctl(&[&"replay", &recording_path]), "attempt 1 picked");

    let settings_path = directory.write_file("strict.toml", "picking.min_width_mm = 94");
    let output = run_program(PICKCTL, &[&"replay", &recording_path, &"--config", &settings_path]);
    let stdout = decode_stdout(&output);
    assert_eq!(output.status.code(), Some(1), "{stdout}");
    assert_contains(&stdout, "did: decide to pick fruit 1");
    assert_contains(&stdout, "does: decide to");

    let mut bytes = fs::read(&recording_path).unwrap();
    let midpoint = bytes.len() / 2;
    let truncated_path = directory.join("truncated.mcap");
    fs::write(&truncated_path, &bytes[..midpoint]).unwrap();
    assert!(get_f64(&run_pickctl_json(&[&"replay", &truncated_path]), "inputs") > 100.0);

    bytes[midpoint..midpoint + 64].fill(7);
    let corrupt_path = directory.join("corrupt.mcap");
    fs::write(&corrupt_path, bytes).unwrap();
    assert_fails_with(PICKCTL, &[&"replay", &corrupt_path], &["corrupt.mcap", "after"]);
    assert_fails_with(PICKCTL, &[&"replay", &settings_path], &["strict.toml", "no MCAP file"]);
}

#[test]
fn failed_pick_is_exported_as_a_dataset_and_the_bundle_omits_the_token() {
    let directory = SerialTestDirectory::acquire();
    let fault = "[[fault]]\nkind = 'cut-incomplete'\nduring = 'creep'\nfor_s = 3\n";
    let daemon = Daemon::start_simulated(&directory, &format!("{ONE_FRUIT}{fault}"));
    daemon.send_request("start");
    daemon.wait_for_status(|status| {
        let is_retrying = status.attempt_count == 2 && status.step == Some(Step::Transit);
        is_retrying || status.is_task_complete()
    });
    daemon.send_request("stop");
    let (_, token) = daemon.get_host_and_token();
    let last_fault_path = directory.join("state/recordings/last-fault.mcap");
    wait_until(|| {
        replay_recording(&last_fault_path, None)
            .is_ok_and(|replay| replay.events.iter().any(|(_, text)| text.contains("stopped by")))
    });
    let bundle_path = directory.join("bundle.tar.gz");
    run_pickctl(&[&"--socket", &daemon.socket, &"bundle", &"--out", &bundle_path]);
    let totals = daemon.get_history();
    assert_eq!(totals["attempts"], 2, "{totals}");
    assert_eq!(totals["failed"], 1, "{totals}");
    assert_eq!(totals["interrupted"], 1, "{totals}");
    daemon.terminate();

    let mut archive = tar::Archive::new(GzDecoder::new(File::open(&bundle_path).unwrap()));
    archive.unpack(directory.path()).unwrap();
    for name in BUNDLE_FILES {
        let bytes = fs::read(directory.join("pickd-bundle").join(name)).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains(&token), "{name} contains the token");
    }
    let bundled_recording = directory.join("pickd-bundle/last-fault.mcap");
    assert_contains(&run_pickctl(&[&"replay", &bundled_recording]), "the stalk held");

    let dataset = directory.join("failures");
    let export_arguments: &[Argument] = &[&"failures", &last_fault_path, &"--out", &dataset];
    run_pickctl(export_arguments);
    let report = run_pickctl_json(&[&"eval", &dataset]);
    assert!(get_f64(&report, "images") >= 3.0, "{report}");
    assert!(get_f64(&report, "recall") > 0.6, "{report}");
    assert_fails_with(PICKCTL, export_arguments, &["not empty"]);
}
