//! A stop is confirmed within 100 ms, through the socket and through HTTP, under any client load.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use pickd::service::RpcRequest;
use pickd::service::client::RpcClient;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

const MAX_STOP_LATENCY: Duration = Duration::from_millis(100);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);
/// systemd's default soft limit.
const DEFAULT_DESCRIPTOR_LIMIT: u64 = 1024;
const STOP_REPETITIONS: usize = 5;

/// A daemon, and a runtime for the clients that load it.
struct LoadTest {
    client_runtime: tokio::runtime::Runtime,
    connected_count: Arc<AtomicUsize>,
    daemon: Daemon,
    host: String,
    token: String,
}

impl LoadTest {
    fn start(directory: &SerialTestDirectory, descriptor_limit: u64) -> Self {
        // The daemon inherits the lower limit, and the clients need the higher one.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: Some(descriptor_limit), maximum }).unwrap();
        let daemon = Daemon::start(directory, &[&"--sim"]);
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
        let (host, token) = daemon.get_host_and_token();
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let client_runtime = builder.worker_threads(1).enable_all().build().unwrap();
        Self { client_runtime, connected_count: Arc::default(), daemon, host, token }
    }

    /// Each client sends `request` again after each response, and reconnects when the daemon disconnects it.
    fn add_http_clients(&self, client_count: usize, request: &str) {
        self.spawn_clients(client_count, |connected_count| {
            let host = self.host.clone();
            let request = request.to_owned();
            async move {
                let mut first_connection = Some(connected_count);
                let mut response = vec![0; 1 << 14];
                while let Ok(mut stream) = tokio::net::TcpStream::connect(&host).await {
                    if let Some(count) = first_connection.take() {
                        count.fetch_add(1, Ordering::Relaxed);
                    }
                    while stream.write_all(request.as_bytes()).await.is_ok()
                        && stream.read(&mut response).await.is_ok_and(|count| count > 0)
                    {
                    }
                }
            }
        });
    }

    /// Each client sends `request`, and then neither reads nor closes.
    fn add_socket_clients(&self, client_count: usize, request: &'static str) {
        self.spawn_clients(client_count, |connected_count| {
            let socket: PathBuf = self.daemon.socket.clone();
            async move {
                let mut stream = tokio::net::UnixStream::connect(&socket).await;
                if let Ok(stream) = &mut stream {
                    _ = stream.write_all(request.as_bytes()).await;
                }
                connected_count.fetch_add(1, Ordering::Relaxed);
                std::future::pending().await
            }
        });
    }

    /// Connects in batches, so that no client is lost to a full listen backlog.
    fn spawn_clients<Client: Future<Output = ()> + Send + 'static>(
        &self,
        client_count: usize,
        create_client: impl Fn(Arc<AtomicUsize>) -> Client,
    ) {
        const BATCH_SIZE: usize = 20;
        for _ in 0..client_count / BATCH_SIZE {
            let expected_count = self.connected_count.load(Ordering::Relaxed) + BATCH_SIZE;
            for _ in 0..BATCH_SIZE {
                self.client_runtime.spawn(create_client(self.connected_count.clone()));
            }
            wait_until(|| self.connected_count.load(Ordering::Relaxed) >= expected_count);
        }
    }

    fn send_socket_stop(&self) -> std::io::Result<String> {
        let mut stream = UnixStream::connect(&self.daemon.socket)?;
        stream.set_read_timeout(Some(RESPONSE_TIMEOUT))?;
        stream.write_all(b"{\"request\":\"stop\"}\n")?;
        BufReader::new(stream).lines().take(3).collect()
    }

    fn send_http_stop(&self) -> std::io::Result<String> {
        let mut stream = TcpStream::connect_timeout(&self.host.parse().unwrap(), RESPONSE_TIMEOUT)?;
        stream.set_read_timeout(Some(RESPONSE_TIMEOUT))?;
        stream.write_all(http::format_call(&self.host, &self.token, "stop").as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        Ok(response)
    }

    /// Times each stop from the client's `connect` to the response that confirms the state.
    fn assert_stop_latency(&self) {
        type SendStop = fn(&LoadTest) -> std::io::Result<String>;
        let routes: [(&str, SendStop); 2] =
            [("HTTP", Self::send_http_stop), ("socket", Self::send_socket_stop)];
        for (route, send_stop) in routes {
            let mut max_latency = Duration::ZERO;
            for _ in 0..STOP_REPETITIONS {
                std::thread::sleep(Duration::from_millis(30));
                let sent_at = Instant::now();
                let response = send_stop(self).unwrap_or_else(|error| panic!("{route}: {error}"));
                max_latency = max_latency.max(sent_at.elapsed());
                assert!(response.contains(r#""state":"stopped""#), "{route}: {response}");
            }
            println!("stop by {route}: {max_latency:?} at most");
            assert!(max_latency <= MAX_STOP_LATENCY, "{route}: {max_latency:?}");
        }
    }

    fn format_metrics_request(&self) -> String {
        format!("GET /metrics HTTP/1.1\r\nHost: {}\r\n\r\n", self.host)
    }
}

#[test]
fn metrics_scrapers_without_a_token_do_not_delay_a_stop() {
    let directory = SerialTestDirectory::acquire();
    let test = LoadTest::start(&directory, DEFAULT_DESCRIPTOR_LIMIT);
    test.add_http_clients(300, &test.format_metrics_request());
    test.assert_stop_latency();
    // Above the connection limit, evicted clients reconnect continuously.
    test.add_http_clients(300, &test.format_metrics_request());
    test.assert_stop_latency();
}

#[test]
fn dashboard_clients_with_the_token_do_not_delay_a_stop() {
    let directory = SerialTestDirectory::acquire();
    let test = LoadTest::start(&directory, DEFAULT_DESCRIPTOR_LIMIT);
    let request = format!(
        "GET /api/view HTTP/1.1\r\nHost: {}\r\nAuthorization: Bearer {}\r\n\r\n",
        test.host, test.token
    );
    test.add_http_clients(300, &request);
    test.assert_stop_latency();
}

#[test]
fn status_subscribers_do_not_delay_a_stop_and_those_over_the_limit_are_rejected() {
    let directory = SerialTestDirectory::acquire();
    let test = LoadTest::start(&directory, DEFAULT_DESCRIPTOR_LIMIT);
    test.add_socket_clients(1100, "{\"watch\":true}\n");
    let request = RpcRequest { watch: true, ..RpcRequest::default() };
    let response = RpcClient::connect(&test.daemon.socket, request)
        .and_then(|mut client| client.receive_status());
    test.assert_stop_latency();
    assert_contains(&response.unwrap_err().to_string(), "limit of 128 clients");
}

#[test]
fn idle_and_slow_clients_do_not_delay_a_stop_under_a_low_descriptor_limit() {
    let directory = SerialTestDirectory::acquire();
    let test = LoadTest::start(&directory, 256);
    test.add_socket_clients(200, "");
    test.add_socket_clients(200, "{\"watch\":");
    test.add_http_clients(100, "GET /metr");
    test.assert_stop_latency();
    assert_eq!(test.daemon.get_status()["records"], "ok");
}

#[test]
fn stop_succeeds_when_the_daemon_has_no_free_descriptor() {
    let directory = SerialTestDirectory::acquire();
    let test = LoadTest::start(&directory, DEFAULT_DESCRIPTOR_LIMIT);
    test.add_socket_clients(100, "{\"watch\":true}\n");
    // The subscribers hold every descriptor number below this limit.
    let limit = Rlimit { current: Some(100), maximum: Some(100) };
    std::thread::sleep(Duration::from_millis(100));
    prlimit(Some(Pid::from_child(&test.daemon.child)), Resource::Nofile, limit).unwrap();
    test.assert_stop_latency();
}
