//! HTTP access control: a `Host` allow-list, a same-origin check, and a bearer token for the API.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

const TOKEN_FILE: &str = "token";
const TOKEN_FILE_MODE: u32 = 0o600;
/// The hexadecimal digits of a 128-bit token, and the minimum length of a stored one.
const TOKEN_LENGTH: usize = 32;
/// The page may load only same-origin resources, and cannot be framed, embedded or cached.
const SECURITY_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

#[derive(Clone, Copy, Debug, thiserror::Error)]
enum AccessError {
    #[error("this host name is not in dashboard.hosts")]
    UnknownHost,
    #[error("cross-origin requests are not allowed")]
    CrossOrigin,
    #[error("the token is missing or invalid; open the complete URL that `pickctl status` shows")]
    InvalidToken,
}

impl IntoResponse for AccessError {
    fn into_response(self) -> Response {
        let status_code = match self {
            Self::UnknownHost | Self::CrossOrigin => StatusCode::FORBIDDEN,
            Self::InvalidToken => StatusCode::UNAUTHORIZED,
        };
        (status_code, self.to_string()).into_response()
    }
}

pub(super) struct AccessControl {
    /// The listener's local address.
    pub address: SocketAddr,
    pub allowed_hosts: Vec<String>,
    pub token: String,
}

impl AccessControl {
    pub fn new(address: SocketAddr, allowed_hosts: &[String], state_directory: &Path) -> Self {
        let token = load_or_create_token(&state_directory.join(TOKEN_FILE));
        Self { address, allowed_hosts: allowed_hosts.to_vec(), token }
    }

    /// Defends against DNS rebinding, in which an attacker's host name resolves to this machine.
    fn is_allowed_host(&self, host: &str) -> bool {
        let local_ip = self.address.ip();
        if let Ok(ip) = host.trim_matches(['[', ']']).parse::<IpAddr>()
            && (local_ip.is_unspecified() || ip == local_ip || ip.is_loopback())
        {
            return true;
        }
        host.eq_ignore_ascii_case("localhost")
            || self.allowed_hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(host))
    }

    pub fn has_valid_token(&self, headers: &HeaderMap) -> bool {
        let authorization = headers.get(header::AUTHORIZATION).map(HeaderValue::as_bytes);
        let token = authorization.and_then(|value| value.strip_prefix(b"Bearer "));
        constant_time_eq::constant_time_eq(token.unwrap_or_default(), self.token.as_bytes())
    }

    fn authorize_request(&self, path: &str, headers: &HeaderMap) -> Result<(), AccessError> {
        let get_header =
            |name: HeaderName| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = get_header(header::HOST).unwrap_or_default();
        if !host.parse::<Authority>().is_ok_and(|authority| self.is_allowed_host(authority.host()))
        {
            return Err(AccessError::UnknownHost);
        }
        if get_header(header::ORIGIN).is_some_and(|origin| !is_same_origin(origin, host)) {
            return Err(AccessError::CrossOrigin);
        }
        if path.starts_with("/api/") && !self.has_valid_token(headers) {
            return Err(AccessError::InvalidToken);
        }
        Ok(())
    }
}

/// Compares the authorities only, since a tunnel or proxy may change the scheme.
fn is_same_origin(origin: &str, host: &str) -> bool {
    origin.split_once("://").is_some_and(|(_, authority)| authority == host)
}

/// Reuses a valid token in `path`, so that bookmarks survive a restart. Otherwise stores a new one.
fn load_or_create_token(path: &Path) -> String {
    if let Ok(text) = files::read_text(path)
        && is_well_formed_token(text.trim())
    {
        return text.trim().to_owned();
    }
    let token = format!("{:0TOKEN_LENGTH$x}", rand::random::<u128>());
    if let Err(error) = files::write_atomically(path, token.as_bytes(), TOKEN_FILE_MODE) {
        tracing::warn!(
            "{}: {error}; the dashboard's URL will change at the next start",
            path.display()
        );
    }
    token
}

fn is_well_formed_token(token: &str) -> bool {
    token.len() >= TOKEN_LENGTH && token.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

/// Middleware that rejects unauthorized requests, and adds [`SECURITY_HEADERS`] to every response.
pub(super) async fn enforce_access_control(
    State(access_control): State<Arc<AccessControl>>,
    request: Request,
    next: Next,
) -> Response {
    let authorization = access_control.authorize_request(request.uri().path(), request.headers());
    let mut response = match authorization {
        Ok(()) => next.run(request).await,
        Err(error) => error.into_response(),
    };
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
