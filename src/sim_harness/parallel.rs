//! Distributes independent simulated runs over the CPU cores.

use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::ThreadPoolBuilder;

/// Calls `run` for each of `cases` in parallel, and returns the results in the order of `cases`. After
/// an error, no further case is started.
pub fn run_in_parallel<Case: Sync, T: Send>(
    cases: &[Case],
    run: impl Fn(&Case) -> anyhow::Result<T> + Sync,
) -> anyhow::Result<Vec<T>> {
    let core_count = rayon::current_num_threads();
    let worker_count = core_count.min(cases.len());
    if worker_count < 2 {
        return cases.iter().map(run).collect();
    }
    // Each worker has its own rayon pool. In a shared pool, work stealing could nest one run, with its
    // tokio runtime, inside another.
    let pools = (0..worker_count)
        .map(|_| ThreadPoolBuilder::new().num_threads(core_count / worker_count).build())
        .collect::<Result<Vec<_>, _>>()?;
    let next_index = AtomicUsize::new(0);
    let run_worker = || {
        let mut results = Vec::new();
        loop {
            let index = next_index.fetch_add(1, Ordering::Relaxed);
            let Some(case) = cases.get(index) else { return results };
            let result = run(case);
            if result.is_err() {
                next_index.store(cases.len(), Ordering::Relaxed);
            }
            results.push((index, result));
        }
    };
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> =
            pools.iter().map(|pool| scope.spawn(|| pool.install(run_worker))).collect();
        threads
            .into_iter()
            .flat_map(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
            .collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
