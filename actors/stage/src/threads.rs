//! Sharing one step's work among threads.

use std::iter::from_fn;
use std::panic::resume_unwind;
use std::thread;

use parking_lot::Mutex;

/// The results come in any order. This thread works too, and does it all if no other can be started.
pub fn map_on_threads<J, R: Send>(
    threads: usize,
    jobs: impl Iterator<Item = J> + Send,
    run: impl Fn(J) -> R + Sync,
) -> Vec<R> {
    let jobs = Mutex::new(jobs);
    let next = || jobs.lock().next();
    let work = || from_fn(next).map(&run).collect::<Vec<R>>();
    thread::scope(|scope| {
        let others: Vec<_> =
            (1..threads).map_while(|_| thread::Builder::new().spawn_scoped(scope, work).ok()).collect();
        let mut results = work();
        results.extend(
            others.into_iter().flat_map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic))),
        );
        results
    })
}
