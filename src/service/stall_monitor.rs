//! Detects that a server thread was not running, so that requests queued meanwhile are refused.
//!
//! A request carries no timestamp, and the kernel queues connections and bytes for a frozen process.
//! So the age of a request is bounded by the gaps in a periodic tick on the thread that reads it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const TICK_PERIOD: Duration = Duration::from_millis(100);
/// A longer gap between ticks is a stall.
const MAX_TICK_GAP: Duration = Duration::from_secs(1);
/// The time after a stall in which the server reads what was queued during it.
const DRAIN_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
struct Stall {
    ended_at: Instant,
    duration: Duration,
}

struct TickState {
    last_tick: Instant,
    last_stall: Option<Stall>,
}

/// Measures the gaps between the ticks of one thread. Clones share one state.
#[derive(Clone)]
pub(super) struct StallMonitor(Arc<Mutex<TickState>>);

impl StallMonitor {
    /// Must be called when the listener starts to queue connections.
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(TickState { last_tick: Instant::now(), last_stall: None })))
    }

    /// Must run on the thread that reads the requests.
    pub async fn run_ticks(self) {
        loop {
            drop(self.record_tick());
            tokio::time::sleep(TICK_PERIOD).await;
        }
    }

    /// The duration of a stall during which a request that is read now may have been sent.
    pub fn find_recent_stall(&self) -> Option<Duration> {
        let stall = self.record_tick().last_stall?;
        (stall.ended_at.elapsed() < DRAIN_TIME).then_some(stall.duration)
    }

    fn record_tick(&self) -> MutexGuard<'_, TickState> {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        let gap = now - state.last_tick;
        if gap > MAX_TICK_GAP {
            state.last_stall = Some(Stall { ended_at: now, duration: gap });
        }
        state.last_tick = now;
        state
    }
}
