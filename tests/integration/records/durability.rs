//! The records after SIGKILL, and picking when the records cannot be written.

use std::fs;
use std::time::{Duration, Instant};

use pickd::record::replay::replay_recording;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use crate::support::*;

/// One kill in this many follows a reported pick immediately. The others come at a random time.
const KILL_AFTER_PICK_INTERVAL: usize = 5;
/// After one kill in this many, a restarted daemon recovers the records.
const RECOVERY_INTERVAL: usize = 10;

fn start_two_fruit_daemon(directory: &SerialTestDirectory) -> Daemon {
    let scenario_path = directory.write_file("scenario.toml", TWO_FRUIT);
    let settings_path = directory.write_file("settings.toml", SHORT_SCAN);
    Daemon::start(directory, &[&"--sim", &scenario_path, &"--config", &settings_path])
}

#[test]
fn kill_at_any_instant_loses_no_reported_pick_and_under_a_second_of_the_recording() {
    let kill_count = if is_full_sweep() { 50 } else { 1 };
    let mut rng = ChaCha8Rng::seed_from_u64(get_first_seed());
    let mut total_pick_count = 0;
    let mut max_lost_s = 0.0_f64;
    for kill_index in 0..kill_count {
        let directory = SerialTestDirectory::acquire();
        let mut daemon = start_two_fruit_daemon(&directory);
        let started_at = Instant::now();
        daemon.send_request("start");
        let status = if kill_index % KILL_AFTER_PICK_INTERVAL == 0 {
            daemon.wait_for_status(|status| status.picked_count > 0)
        } else {
            std::thread::sleep(Duration::from_secs_f64(rng.random_range(1.0..10.0)));
            daemon.query_status()
        };
        daemon.child.kill().unwrap();
        let run_duration_s = started_at.elapsed().as_secs_f64();
        drop(daemon);

        let state = directory.join("state");
        let history = run_pickctl_json(&[&"history", &"--state-dir", &state]);
        assert!(get_f64(&history, "picked") >= status.picked_count as f64, "{history}");
        let recording_path = state.join("recordings/pickd-000001.mcap");
        let replay = replay_recording(&recording_path, None).unwrap();
        let (start_time_s, _) = replay.events[0];
        let lost_s = run_duration_s - (replay.end_time_s - start_time_s);
        assert!(replay.divergence.is_none(), "{replay:?}");
        assert!(lost_s < 1.0, "{lost_s} s were lost: {replay:?}");
        total_pick_count += status.picked_count;
        max_lost_s = max_lost_s.max(lost_s);

        if kill_index % RECOVERY_INTERVAL == 0 {
            Daemon::start(&directory, &[&"--sim"]).terminate();
            let bytes = fs::read(recording_path).unwrap();
            assert!(mcap::MessageStream::new(&bytes).unwrap().all(|message| message.is_ok()));
            let attempts = run_pickctl(&[&"history", &"--list", &"--state-dir", &state]);
            assert!(!attempts.contains("open"), "{attempts}");
        }
    }
    println!("{total_pick_count} picks were reported; at most {max_lost_s:.2} s was lost");
}

#[test]
fn unwritable_records_do_not_stop_picking_and_recover_when_writable() {
    let directory = SerialTestDirectory::acquire();
    fs::create_dir(directory.join("state")).unwrap();
    let history_path = directory.join("state/history.sqlite");
    std::os::unix::fs::symlink("/dev/full", &history_path).unwrap();
    let recordings_path = directory.write_file("state/recordings", "a file, not a directory");
    let daemon = start_two_fruit_daemon(&directory);
    daemon.send_request("start");
    daemon.wait_for_first_pick();
    let status = daemon.send_request("pause");
    assert_eq!(status["picked"], 1, "{status}");
    assert_contains(status["records"].as_str().unwrap(), "picking goes on");

    fs::remove_file(history_path).unwrap();
    fs::remove_file(recordings_path).unwrap();
    wait_until(|| daemon.get_status()["records"] == "ok");
    assert_eq!(daemon.get_history()["picked"], 1);
}
