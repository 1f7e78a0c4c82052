//! Runs CPU-bound or blocking work outside the control loop.

use std::sync::Arc;

use futures_util::future::BoxFuture;

/// Runs a closure on tokio's blocking pool, unless `inline` is set.
#[derive(Clone, Default)]
pub struct BlockingExecutor {
    /// Runs the closure in the calling task. A paused tokio clock needs this, because it would
    /// auto-advance while the task waited for another thread.
    pub inline: bool,
    /// Creates a future that is awaited before each closure, to inject latency or a hang.
    pub delay: Option<Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>>,
}

impl BlockingExecutor {
    /// Runs `job` and propagates its panic. If the future is dropped, `job` still runs to completion.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        if let Some(delay) = &self.delay {
            delay().await;
        }
        if self.inline {
            return job();
        }
        match tokio::task::spawn_blocking(job).await {
            Ok(result) => result,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The task was cancelled, so the runtime is shutting down.
            Err(_) => std::future::pending().await,
        }
    }
}
