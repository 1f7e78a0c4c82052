//! The dashboard's API and access control, on a real `pickd --sim`.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use control::status::Step;

use crate::support::http::{self, Response, format_authorization, send_request};
use crate::support::*;

const START_CALL: &str = r#"{"request":"start"}"#;
const PAGE_POLL_PERIOD: Duration = Duration::from_millis(150);

/// An HTTP client that has the access token.
struct DashboardClient {
    host: String,
    token: String,
    authorization: String,
}

impl DashboardClient {
    fn new(daemon: &Daemon) -> Self {
        let (host, token) = daemon.get_host_and_token();
        Self { host, authorization: format_authorization(&token), token }
    }

    fn get_resource(&self, path: &str) -> Response {
        send_request(&self.host, path, &[&self.authorization], None)
    }

    fn post_call(&self, body: &str) -> Response {
        send_request(&self.host, "/api/call", &[&self.authorization], Some(body))
    }

    /// The timestamp of the newest frame, which is its identifier in the image routes.
    fn get_frame_timestamp_ms(&self) -> Option<u64> {
        self.get_resource("/api/view").parse_json()["picture"][0].as_u64()
    }

    /// Polls the view and fetches each new frame, as the page does, until `is_finished` is set.
    fn poll_frames(&self, is_finished: &AtomicBool) {
        let mut previous_timestamp_ms = None;
        while !is_finished.load(Ordering::Relaxed) {
            let timestamp_ms = self.get_frame_timestamp_ms();
            if timestamp_ms != previous_timestamp_ms {
                self.get_resource(&format!("/api/colour/{}", timestamp_ms.unwrap()));
                self.get_resource(&format!("/api/depth/{}", timestamp_ms.unwrap()));
            }
            previous_timestamp_ms = timestamp_ms;
            std::thread::sleep(PAGE_POLL_PERIOD);
        }
    }
}

#[test]
fn api_accepts_only_timely_same_origin_requests_with_the_token() {
    let directory = SerialTestDirectory::acquire();
    let settings_path =
        directory.write_file("hosts.toml", "dashboard.hosts = ['localhost', 'robot.farm']");
    let daemon = Daemon::start(&directory, &[&"--sim", &"--config", &settings_path]);
    let client = DashboardClient::new(&daemon);
    let DashboardClient { host, token, authorization } = &client;
    let wrong_authorization = format_authorization(&"0".repeat(32));
    for (headers, expected_code) in [
        (&[][..], 401),
        (&[wrong_authorization.as_str()], 401),
        (&["Authorization: Bearer "], 401),
        (&[authorization, "Origin: http://elsewhere.example"], 403),
        (&[authorization, "Origin: null"], 403),
        (&[authorization, "Origin: http://localhost:1"], 403),
        (&[authorization, "Host: elsewhere.example"], 403),
        (&[authorization, "Host: elsewhere.example", "Origin: http://elsewhere.example"], 403),
        (&[authorization, "Host: 192.0.2.1"], 403),
    ] {
        let routes =
            [("/api/call", Some(START_CALL)), ("/api/view", None), ("/api/colour/0", None)];
        for (path, body) in routes {
            let response = send_request(host, path, headers, body);
            assert_eq!(response.status_code, expected_code, "{path} {headers:?}");
        }
    }
    assert_eq!(send_request(host, "/metrics", &["Host: elsewhere.example"], None).status_code, 403);

    let late_start =
        client.post_call(r#"{"request":"start","seen":{"clock_ms":999999,"halts":0}}"#);
    assert_eq!(late_start.status_code, 409);
    assert_contains(late_start.parse_json()["refused"].as_str().unwrap(), "too late");
    let view_before_pause = client.get_resource("/api/view").parse_json();
    daemon.send_request("pause");
    let stale_start = format!(r#"{{"request":"start","seen":{}}}"#, view_before_pause["moment"]);
    assert_eq!(client.post_call(&stale_start).status_code, 409);
    assert_eq!(daemon.get_status()["state"], "idle");

    let page = send_request(host, "/", &[], None);
    assert_contains(&page.head, "frame-ancestors 'none'");
    assert!(!page.head.contains("access-control"), "{}", page.head);

    let headers = [authorization, "Host: Robot.Farm:80", "Origin: http://Robot.Farm:80"];
    let start = send_request(host, "/api/call", &headers, Some(START_CALL));
    assert_eq!(start.parse_json()["status"]["state"], "running");
    let late_stop = client.post_call(r#"{"request":"stop","seen":{"clock_ms":999999,"halts":0}}"#);
    assert_eq!(late_stop.parse_json()["status"]["state"], "stopped");

    assert!(!daemon.terminate().contains(token), "the log contains the token");
    let (_, token_after_restart) = Daemon::start(&directory, &[&"--sim"]).get_host_and_token();
    assert_eq!(&token_after_restart, token);
}

#[test]
fn idle_daemon_serves_images_and_stalled_clients_do_not_delay_a_stop() {
    let directory = SerialTestDirectory::acquire();
    let daemon = Daemon::start_simulated(&directory, ONE_FRUIT);
    let client = DashboardClient::new(&daemon);
    let mut timestamp_ms = None;
    wait_until(|| {
        timestamp_ms = client.get_frame_timestamp_ms();
        timestamp_ms.is_some()
    });
    let image_path = format!("/api/colour/{}", timestamp_ms.unwrap());
    let image = image::load_from_memory(&client.get_resource(&image_path).body).unwrap();
    assert_eq!(image.width(), 640);

    // One client in eight never reads its responses. The others never finish their request.
    let DashboardClient { host, authorization, .. } = &client;
    let pipelined_requests =
        format!("GET {image_path} HTTP/1.1\r\nHost: {host}\r\n{authorization}\r\n\r\n").repeat(200);
    let mut stalled_streams = Vec::new();
    for client_index in 0..40 {
        let request = if client_index % 8 == 0 { &pipelined_requests } else { "GET /" };
        let mut stream = TcpStream::connect(host).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stalled_streams.push(stream);
    }
    daemon.send_request("start");
    daemon.wait_for_step(Step::Transit);
    let sent_at = Instant::now();
    let stop = client.post_call(r#"{"request":"stop"}"#);
    assert_eq!(stop.parse_json()["status"]["state"], "stopped");
    assert!(sent_at.elapsed() < Duration::from_secs(2));
}

/// One cumulative bucket of a Prometheus histogram.
struct HistogramBucket {
    upper_bound_s: f64,
    count: f64,
}

/// The 99th percentile of `pickd_control_delay_seconds`, interpolated linearly within its bucket.
fn compute_p99_delay_ms(metrics: &str) -> f64 {
    let parse_bucket = |line: &str| {
        let suffix = line.strip_prefix("pickd_control_delay_seconds_bucket{le=\"")?;
        let (upper_bound_s, count) = suffix.split_once("\"} ")?;
        Some(HistogramBucket {
            upper_bound_s: upper_bound_s.parse().unwrap(),
            count: count.parse().unwrap(),
        })
    };
    let buckets: Vec<HistogramBucket> = metrics.lines().filter_map(parse_bucket).collect();
    let rank = 0.99 * buckets.last().unwrap().count;
    let [lower, upper] = buckets.array_windows().find(|[_, upper]| upper.count >= rank).unwrap();
    let fraction = (rank - lower.count) / (upper.count - lower.count);
    1e3 * (lower.upper_bound_s + fraction * (upper.upper_bound_s - lower.upper_bound_s))
}

/// Asserts a complete harvest with `viewer_count` dashboard clients, and returns the 99th percentile of
/// the control loop's delay.
fn measure_control_delay_ms(viewer_count: usize, is_recording: bool) -> f64 {
    let directory = SerialTestDirectory::acquire();
    std::fs::create_dir(directory.join("state")).unwrap();
    if !is_recording {
        // A file at the directory's path stops the writer thread. The control loop still copies its entries.
        directory.write_file("state/recordings", "");
    }
    let daemon = Daemon::start(&directory, &[&"--sim"]);
    let client = DashboardClient::new(&daemon);
    let is_finished = AtomicBool::new(false);
    let final_status = std::thread::scope(|scope| {
        for _ in 0..viewer_count {
            scope.spawn(|| client.poll_frames(&is_finished));
        }
        let final_status = daemon.send_request("start --wait");
        is_finished.store(true, Ordering::Relaxed);
        final_status
    });
    assert_eq!(final_status["picked"], 4);
    compute_p99_delay_ms(&http::fetch_metrics(&client.host))
}

/// The delays are printed but not asserted, since they depend on the machine.
#[test]
#[ignore = "takes three minutes of an idle machine"]
fn harvest_completes_with_recording_and_five_watchers() {
    for _ in 0..3 {
        let unloaded_ms = measure_control_delay_ms(0, false);
        let loaded_ms = measure_control_delay_ms(5, true);
        println!("99th percentile: {unloaded_ms:.2} ms without load, {loaded_ms:.2} ms with");
    }
}
