//! The recorder's disk quota, and memory use over a long run.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use control::request::Request;
use pickd::record::flight::retention::{LAST_FAULT_FILE, list_recordings};
use pickd::sim_harness::scenario_runner::SimulatedOperator;
use sim::{FaultKind, Scenario};

use super::{assert_identical_replays, create_recording_runner, list_recording_paths};
use crate::support::*;

const MEGABYTE: u64 = 1_000_000;
const FIVE_FRUIT: &str = "[orchard]\nfront = 5\nside = 0\nunripe = 0";

/// The total size of the numbered recordings. Ignores a file that the recorder deletes meanwhile.
fn measure_recording_bytes(directory: &Path) -> u64 {
    let paths = list_recording_paths(directory);
    paths.iter().filter_map(|path| path.metadata().ok()).map(|metadata| metadata.len()).sum()
}

fn read_resident_memory_mb() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let (_, suffix) = status.split_once("VmRSS:").unwrap();
    let resident_kb: u64 = suffix.split_whitespace().next().unwrap().parse().unwrap();
    resident_kb / 1000
}

#[test]
fn quota_deletes_the_oldest_recordings_and_no_other_file() {
    let directory = SerialTestDirectory::acquire();
    let recording_directory = directory.join("seed1");
    fs::create_dir(&recording_directory).unwrap();
    let recording_names = (1..=9).map(|number| format!("pickd-{number:06}.mcap"));
    for name in recording_names.chain(["user.mcap".into()]) {
        File::create(recording_directory.join(name)).unwrap().set_len(25 * MEGABYTE).unwrap();
    }
    let last_fault_path = recording_directory.join(LAST_FAULT_FILE);
    fs::hard_link(recording_directory.join("pickd-000001.mcap"), &last_fault_path).unwrap();

    let settings = format!("{SHORT_SCAN}recorder.quota_mb = 200");
    let runner = create_recording_runner(ONE_FRUIT, &settings, directory.path());
    runner.run(1, None, SimulatedOperator::run_harvest).unwrap();

    let recordings = list_recordings(&recording_directory);
    let (oldest_number, _) = recordings[0];
    assert!((5..=7).contains(&oldest_number), "{recordings:?}");
    assert!(measure_recording_bytes(&recording_directory) < 175 * MEGABYTE, "{recordings:?}");
    assert!(recording_directory.join("user.mcap").exists());
    assert!(last_fault_path.exists());
}

/// Moves the carrier to a new orchard of `seed`, and waits until the controller starts on it.
async fn advance_to_next_station(operator: &SimulatedOperator, seed: u64) {
    inject_fault(&operator.simulation, FaultKind::BaseMoved, None);
    tokio::time::sleep(Duration::from_millis(100)).await;
    let scenario = Scenario::parse(FIVE_FRUIT).unwrap();
    _ = operator.simulation.rig().lock().regenerate_orchard(&scenario, seed);
    operator.simulation.notify_request(Request::Start);
    operator.get_controller().wait_until(|status| !status.finished).await;
}

#[test]
#[ignore = "takes a quarter of an hour, and must be the only test in its process"]
fn thousand_picks_keep_memory_constant_and_recordings_within_the_quota() {
    let directory = SerialTestDirectory::acquire();
    let settings = "row.pick_at_each_stop = true\nrecorder.quota_mb = 500";
    let runner = create_recording_runner(FIVE_FRUIT, settings, directory.path());
    let recording_directory = directory.join("seed1");
    let mut memory_samples_mb = Vec::new();
    let mut max_recording_bytes = 0;
    let mut pick_count = 0;
    let result = runner.run(1, None, async |operator| {
        for seed in 9001.. {
            if !operator.get_status().state.is_active() {
                _ = operator.send_request(Request::Reset).await;
                operator.send_request(Request::Start).await.unwrap();
            }
            let status = operator.wait_until_idle().await;
            pick_count = status.picked_count;
            max_recording_bytes =
                max_recording_bytes.max(measure_recording_bytes(&recording_directory));
            memory_samples_mb.push(read_resident_memory_mb());
            if pick_count >= 1000 {
                return;
            }
            if status.finished {
                advance_to_next_station(operator, seed).await;
            }
        }
    });

    let samples_per_fifth = result.unwrap().status.station_count / 5;
    let medians_mb: Vec<u64> = memory_samples_mb
        .chunks_exact_mut(samples_per_fifth)
        .map(|samples| *samples.select_nth_unstable(samples_per_fifth / 2).1)
        .collect();
    println!(
        "{pick_count} picks; median memory in each fifth {medians_mb:?} MB; at most {} MB on disk",
        max_recording_bytes / MEGABYTE
    );
    // The first fifth includes the warm-up of the caches.
    assert!(medians_mb[4] < medians_mb[1] + 20);
    assert!(max_recording_bytes <= 500 * MEGABYTE);
    let history = run_pickctl_json(&[&"history", &"--state-dir", &recording_directory]);
    assert_eq!(get_f64(&history, "picked"), pick_count as f64);
    assert_identical_replays(list_recording_paths(&recording_directory).rchunks(3).next().unwrap());
}
