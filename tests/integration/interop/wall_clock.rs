//! The daemon under `libfaketime`, with a wall clock that jumps.

use control::status::{State, Step};

use crate::support::*;

#[test]
#[ignore = "needs faketime"]
fn wall_clock_jumps_affect_neither_the_pick_nor_its_records() {
    let directory = SerialTestDirectory::acquire();
    let faketime = run_program("faketime", &[&"-m", &"now", &"printenv", &"LD_PRELOAD"]);
    let scenario_path = directory.write_file("scenario.toml", ONE_FRUIT);
    let clock_path = directory.write_file("clock", "@1971-01-01 00:00:00");
    let daemon = Daemon::spawn_with(&directory, &[&"--sim", &scenario_path], |command| {
        command.env("LD_PRELOAD", decode_stdout(&faketime).trim());
        command.env("FAKETIME_TIMESTAMP_FILE", &clock_path);
        command.env("FAKETIME_CACHE_DURATION", "1");
        command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    });
    daemon.send_request("start");
    for (step, year) in [(Step::Transit, 2037), (Step::Cut, 1999)] {
        daemon.wait_for_step(step);
        directory.write_file("clock", &format!("@{year}-06-01 00:00:00"));
    }
    let status = daemon.wait_for_first_pick();
    assert_eq!(status.state, State::Running);
    assert_eq!(status.picked_count, 1);
    wait_until(|| daemon.get_history()["picked"] == 1);

    let log = daemon.terminate();
    for year_prefix in ["1971-", "2037-", "1999-"] {
        assert_contains(&log, year_prefix);
    }
    let recording = directory.join("state/recordings/pickd-000001.mcap");
    assert_contains(&run_pickctl(&[&"replay", &recording]), "attempt 1 picked");
}
