//! Keeps the server thread free for `/api/call`: every other request passes a rate limiter.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use super::auth::AccessControl;
use crate::service::connections::{ConnectionHandle, ConnectionPool};

/// Connections that have presented the token. Clients without it cannot evict them.
const MAX_AUTHENTICATED_CONNECTIONS: usize = 128;
/// Each rate limiter passes at most 200 requests a second.
const MIN_REQUEST_INTERVAL: Duration = Duration::from_millis(5);

/// Holds the earliest time of the next request. The mutex is fair, so requests pass in FIFO order.
struct RateLimiter(Mutex<Instant>);

impl RateLimiter {
    fn new() -> Self {
        Self(Mutex::new(Instant::now()))
    }

    async fn wait_for_slot(&self) {
        let mut next_slot = self.0.lock().await;
        sleep_until(*next_slot).await;
        *next_slot = Instant::now() + MIN_REQUEST_INTERVAL;
    }
}

/// One rate limiter per kind of client, so that scrapers delay neither the page's loading nor its updates.
pub(super) struct AdmissionControl {
    access_control: Arc<AccessControl>,
    authenticated_pool: ConnectionPool,
    authenticated_queue: RateLimiter,
    metrics_queue: RateLimiter,
    anonymous_queue: RateLimiter,
}

impl AdmissionControl {
    pub fn new(access_control: Arc<AccessControl>) -> Self {
        Self {
            access_control,
            authenticated_pool: ConnectionPool::new(MAX_AUTHENTICATED_CONNECTIONS),
            authenticated_queue: RateLimiter::new(),
            metrics_queue: RateLimiter::new(),
            anonymous_queue: RateLimiter::new(),
        }
    }
}

/// Middleware that assigns the connection to its pool, and delays the request in its rate limiter.
pub(super) async fn admit_request(
    State(admission): State<Arc<AdmissionControl>>,
    request: Request,
    next: Next,
) -> Response {
    let is_authenticated = admission.access_control.has_valid_token(request.headers());
    if is_authenticated && let Some(connection) = request.extensions().get::<ConnectionHandle>() {
        connection.move_to_pool(&admission.authenticated_pool);
    }
    let queue = match request.uri().path() {
        "/api/call" if is_authenticated => None,
        "/metrics" => Some(&admission.metrics_queue),
        _ if is_authenticated => Some(&admission.authenticated_queue),
        _ => Some(&admission.anonymous_queue),
    };
    if let Some(queue) = queue {
        queue.wait_for_slot().await;
    }
    next.run(request).await
}
