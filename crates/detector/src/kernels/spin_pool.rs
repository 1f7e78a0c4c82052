//! A spinning thread pool that parallelises each layer of a single image.
//!
//! Such a layer takes tens of microseconds, about the time to wake a sleeping thread. So the
//! workers spin for the duration of one image, and the calling thread takes chunks too. It never
//! waits for a worker to start.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use rayon::prelude::*;

/// The coarsest feature maps have too few rows for more threads.
const MAX_THREADS: usize = 4;
const SPINS_PER_YIELD: usize = 256;

type Job<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Default)]
struct WorkQueue {
    job: AtomicPtr<Job<'static>>,
    /// The range of unclaimed chunks: its start in the low 32 bits, its end in the high 32 bits.
    unclaimed: AtomicU64,
    completed: AtomicUsize,
    panicked: AtomicBool,
    stopped: AtomicBool,
}

thread_local!(static ACTIVE_QUEUE: RefCell<Option<Arc<WorkQueue>>> = const { RefCell::new(None) });

/// Stops the workers on drop, including when the calling thread panics.
struct PoolGuard(Arc<WorkQueue>);

impl Drop for PoolGuard {
    fn drop(&mut self) {
        ACTIVE_QUEUE.set(None);
        self.0.stopped.store(true, Release);
    }
}

/// The number of threads among which a layer's chunks are divided.
pub fn thread_count() -> usize {
    rayon::current_num_threads().min(MAX_THREADS)
}

/// Runs `callback` with spinning workers serving its calls of [`for_each_chunk`].
pub fn with_spin_pool<R>(callback: impl FnOnce() -> R) -> R {
    // A caller inside rayon's pool is already one of several parallel tasks, so no core is idle.
    if rayon::current_thread_index().is_some() || ACTIVE_QUEUE.with_borrow(Option::is_some) {
        return callback();
    }
    let queue = Arc::<WorkQueue>::default();
    for queue in std::iter::repeat_n(queue.clone(), thread_count() - 1) {
        rayon::spawn(move || queue.run_until(false, || queue.stopped.load(Acquire)));
    }
    ACTIVE_QUEUE.set(Some(queue.clone()));
    let _guard = PoolGuard(queue);
    callback()
}

/// Calls `callback(chunk index, chunk)` for each chunk of `len` values: on the spin pool if one is
/// active, or else on rayon's pool.
pub fn for_each_chunk(values: &mut [f32], len: usize, callback: impl Fn(usize, &mut [f32]) + Sync) {
    // A trait object, so that rayon's machinery is compiled once and not once per kernel.
    dispatch_chunks(values, len, &callback);
}

fn dispatch_chunks(values: &mut [f32], len: usize, callback: &(dyn Fn(usize, &mut [f32]) + Sync)) {
    let Some(queue) = ACTIVE_QUEUE.take() else {
        return values
            .par_chunks_mut(len)
            .enumerate()
            .for_each(|(index, chunk)| callback(index, chunk));
    };
    let start = AtomicPtr::new(values.as_mut_ptr());
    let total = values.len();
    queue.execute(total.div_ceil(len), &|index| {
        // SAFETY: `values` is borrowed until `execute` returns, the chunks are disjoint ranges
        // within it, and each is claimed once.
        let chunk = unsafe {
            let first = start.load(Relaxed).add(index * len);
            std::slice::from_raw_parts_mut(first, len.min(total - index * len))
        };
        callback(index, chunk);
    });
    ACTIVE_QUEUE.set(Some(queue));
}

impl WorkQueue {
    fn execute(&self, chunk_count: usize, job: Job) {
        self.job.store((&raw const job).cast_mut().cast(), Relaxed);
        self.completed.store(0, Relaxed);
        self.unclaimed.store((chunk_count as u64) << 32, Release);
        self.run_until(true, || self.completed.load(Acquire) == chunk_count);
        assert!(!self.panicked.load(Relaxed), "a kernel panicked");
    }

    /// The calling thread claims chunks from the start and workers from the end, so that each
    /// thread's rows stay in its own cache from layer to layer.
    fn run_until(&self, is_caller: bool, is_finished: impl Fn() -> bool) {
        let claim = |unclaimed: u64| {
            (unclaimed >> 32 > unclaimed & 0xFFFF_FFFF)
                .then(|| if is_caller { unclaimed + 1 } else { unclaimed - (1 << 32) })
        };
        let mut spins = 0_usize;
        while !is_finished() {
            let Ok(unclaimed) = self.unclaimed.fetch_update(AcqRel, Acquire, claim) else {
                spins += 1;
                match spins % SPINS_PER_YIELD {
                    0 => std::thread::yield_now(),
                    _ => std::hint::spin_loop(),
                }
                continue;
            };
            let index = if is_caller { unclaimed & 0xFFFF_FFFF } else { (unclaimed >> 32) - 1 };
            // SAFETY: the job was stored before its chunks were published, and `execute` does not
            // return until this chunk is counted as completed.
            let job = unsafe { *self.job.load(Relaxed) };
            if catch_unwind(AssertUnwindSafe(|| job(index as usize))).is_err() {
                self.panicked.store(true, Relaxed);
            }
            self.completed.fetch_add(1, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_chunk_runs_once_before_the_next_layer_starts() {
        let mut values = vec![0.0; 1000];
        with_spin_pool(|| {
            for layer in 0..2000 {
                for_each_chunk(&mut values, 1 + layer % 300, |_, chunk| {
                    assert!(chunk.iter().all(|value| *value == layer as f32));
                    chunk.iter_mut().for_each(|value| *value += 1.0);
                });
            }
        });
        assert_eq!(values, [2000.0; 1000]);
    }

    #[test]
    #[should_panic(expected = "a kernel panicked")]
    fn panic_in_a_chunk_reaches_the_caller() {
        with_spin_pool(|| for_each_chunk(&mut [0.0; 8], 1, |index, _| assert!(index != 7)));
    }
}
