//! Bounds the number of open connections without delaying a new one.
//!
//! A new connection may carry a stop, so a full pool closes its oldest connection to admit it.

use std::collections::BTreeMap;
use std::fs::File;
use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use rustix::process::{Resource, getrlimit};
use tokio::sync::{Notify, oneshot};

use crate::record::lower_thread_priority;

/// Connections that the kernel queues for a listener.
pub(super) const LISTEN_BACKLOG: u32 = 1024;
/// The nominal connection limits of both servers sum to less than this.
const NOMINAL_CLIENT_DESCRIPTORS: u64 = 896;
/// File descriptors that are left for devices, records and runtimes.
const RESERVED_DESCRIPTORS: u64 = 128;
const MIN_CONNECTION_LIMIT: usize = 4;
/// The accept loop yields after this fraction of the pool's capacity, so that each connection is
/// read before it can become the oldest.
const ACCEPT_BATCHES_PER_POOL: usize = 8;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(2);
/// When `accept` fails, a younger connection is not evicted: it may not have sent its request yet.
const MIN_EVICTION_AGE: Duration = Duration::from_millis(20);
/// Threads per server for JPEG encoding and database reads.
const MAX_BLOCKING_THREADS: usize = 2;

/// Reduces `nominal_limit` in proportion if the process may open fewer than 1,024 files.
pub(super) fn scale_connection_limit(nominal_limit: usize) -> usize {
    let descriptor_limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let available_count =
        descriptor_limit.saturating_sub(RESERVED_DESCRIPTORS).min(NOMINAL_CLIENT_DESCRIPTORS);
    let scaled_limit = nominal_limit as u64 * available_count / NOMINAL_CLIENT_DESCRIPTORS;
    (scaled_limit as usize).max(MIN_CONNECTION_LIMIT)
}

struct PoolEntry {
    admitted_at: Instant,
    eviction_signal: Arc<Notify>,
}

#[derive(Default)]
struct PoolState {
    next_id: u64,
    /// Ids increase with admission time, so the first entry is the oldest.
    entries: BTreeMap<u64, PoolEntry>,
}

/// A set of connections with a capacity. Clones share one set.
#[derive(Clone)]
pub(super) struct ConnectionPool {
    state: Arc<Mutex<PoolState>>,
    capacity: usize,
}

impl ConnectionPool {
    pub fn new(nominal_capacity: usize) -> Self {
        Self { state: Arc::default(), capacity: scale_connection_limit(nominal_capacity) }
    }

    fn lock_state(&self) -> MutexGuard<'_, PoolState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn admit_connection(&self, eviction_signal: Arc<Notify>) -> PoolMembership {
        let mut state = self.lock_state();
        if state.entries.len() >= self.capacity
            && let Some((_, oldest)) = state.entries.pop_first()
        {
            oldest.eviction_signal.notify_one();
        }
        let id = state.next_id;
        state.next_id += 1;
        state.entries.insert(id, PoolEntry { admitted_at: Instant::now(), eviction_signal });
        PoolMembership { pool: self.clone(), id }
    }

    fn evict_oldest(&self, min_age: Duration) {
        if let Some(oldest) = self.lock_state().entries.first_entry()
            && oldest.get().admitted_at.elapsed() >= min_age
        {
            oldest.remove().eviction_signal.notify_one();
        }
    }
}

/// Removes its connection from the pool when dropped.
struct PoolMembership {
    pool: ConnectionPool,
    id: u64,
}

impl Drop for PoolMembership {
    fn drop(&mut self) {
        self.pool.lock_state().entries.remove(&self.id);
    }
}

/// Lets a connection's handler change its pool.
#[derive(Clone, Default)]
pub(super) struct ConnectionHandle {
    eviction_signal: Arc<Notify>,
    membership: Arc<Mutex<Option<PoolMembership>>>,
}

impl ConnectionHandle {
    /// Makes the connection the newest of `pool`.
    pub fn move_to_pool(&self, pool: &ConnectionPool) {
        let mut membership = self.membership.lock().unwrap_or_else(PoisonError::into_inner);
        *membership = None;
        *membership = Some(pool.admit_connection(self.eviction_signal.clone()));
    }

    /// Exempts the connection from eviction. The caller must bound the number of such connections.
    pub fn leave_pool(&self) {
        *self.membership.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

/// Accepts connections into `pool` indefinitely, and runs `handle_connection` for each in its own task.
pub(super) async fn accept_connections<Stream, Address, Handler>(
    poll_accept: impl Fn(&mut Context) -> Poll<io::Result<(Stream, Address)>>,
    pool: ConnectionPool,
    handle_connection: impl Fn(Stream, ConnectionHandle) -> Handler,
) where
    Handler: Future<Output: Send> + Send + 'static,
{
    let batch_size = pool.capacity.div_ceil(ACCEPT_BATCHES_PER_POOL);
    let mut accepted_count = 0;
    // Closing this lets one `accept` succeed when the process has no file descriptor left.
    let mut spare_descriptor = None;
    loop {
        spare_descriptor = spare_descriptor.or_else(|| File::open("/dev/null").ok());
        let mut accepted = poll_fn(&poll_accept).await;
        if accepted.is_err() && spare_descriptor.take().is_some() {
            let Some(retried) = poll_fn(&poll_accept).now_or_never() else { continue };
            accepted = retried;
        }
        let Ok((stream, _)) = accepted else {
            pool.evict_oldest(MIN_EVICTION_AGE);
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        let connection = ConnectionHandle::default();
        connection.move_to_pool(&pool);
        let handler = handle_connection(stream, connection.clone());
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = handler => {}
                () = connection.eviction_signal.notified() => {}
            }
        });
        accepted_count += 1;
        if accepted_count % batch_size == 0 {
            tokio::task::yield_now().await;
        }
    }
}

/// A thread with its own runtime, so that its clients delay neither control nor the other server.
/// Dropping this ends the thread and closes its connections.
pub(super) struct ServerThread {
    _shutdown: oneshot::Sender<()>,
}

impl ServerThread {
    /// `create_server` is called inside the new runtime, on the calling thread.
    pub fn spawn<Server: Future<Output = ()> + Send + 'static>(
        name: &str,
        create_server: impl FnOnce() -> io::Result<Server>,
    ) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MAX_BLOCKING_THREADS)
            .on_thread_start(lower_thread_priority)
            .build()?;
        let server_result = {
            let _context = runtime.enter();
            create_server()
        };
        match server_result {
            Ok(server) => drop(runtime.spawn(server)),
            Err(error) => {
                runtime.shutdown_background();
                return Err(error);
            }
        }
        let (shutdown, shutdown_requested) = oneshot::channel();
        std::thread::Builder::new()
            .name(name.into())
            .spawn(move || _ = runtime.block_on(shutdown_requested))?;
        Ok(Self { _shutdown: shutdown })
    }
}
