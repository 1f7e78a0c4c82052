//! A minimal HTTP/1.1 client that gives the caller control of every header.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

const HEAD_TERMINATOR: &[u8] = b"\r\n\r\n";

pub struct Response {
    pub status_code: u16,
    /// The status line and the headers.
    pub head: String,
    pub body: Vec<u8>,
}

impl Response {
    pub fn parse_json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// Sends a POST if there is a `body`, and a GET otherwise. Adds `Host: {host}` unless `headers` has one.
pub fn send_request(host: &str, path: &str, headers: &[&str], body: Option<&str>) -> Response {
    let mut stream = TcpStream::connect(host).unwrap();
    stream.write_all(format_request(host, path, headers, body).as_bytes()).unwrap();
    // The server must respond to a half-closed connection too.
    stream.shutdown(Shutdown::Write).unwrap();
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();

    let head_length =
        bytes.windows(HEAD_TERMINATOR.len()).position(|window| window == HEAD_TERMINATOR).unwrap();
    let head = String::from_utf8_lossy(&bytes[..head_length]).into_owned();
    let status_code = head.split(' ').nth(1).unwrap().parse().unwrap();
    Response { status_code, head, body: bytes[head_length + HEAD_TERMINATOR.len()..].to_vec() }
}

/// The body of `GET /metrics`.
pub fn fetch_metrics(host: &str) -> String {
    String::from_utf8(send_request(host, "/metrics", &[], None).body).unwrap()
}

pub fn format_authorization(token: &str) -> String {
    format!("Authorization: Bearer {token}")
}

/// An authenticated `POST /api/call` for a `request` such as `stop`.
pub fn format_call(host: &str, token: &str, request: &str) -> String {
    let body = format!(r#"{{"request":"{request}"}}"#);
    format_request(host, "/api/call", &[&format_authorization(token)], Some(&body))
}

fn format_request(host: &str, path: &str, headers: &[&str], body: Option<&str>) -> String {
    let method = if body.is_some() { "POST" } else { "GET" };
    let mut request = format!("{method} {path} HTTP/1.1\r\n");
    for header in headers {
        request += &format!("{header}\r\n");
    }
    if !headers.iter().any(|header| header.starts_with("Host")) {
        request += &format!("Host: {host}\r\n");
    }
    let body = body.unwrap_or_default();
    request += "Connection: close\r\nContent-Type: application/json\r\n";
    request + &format!("Content-Length: {}\r\n\r\n{body}", body.len())
}
