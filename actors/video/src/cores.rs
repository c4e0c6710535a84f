//! Sharing a frame's work among the processors.

use std::num::NonZero;
use std::sync::LazyLock;
use std::thread;

use fearless_simd::Level;
use parking_lot::Mutex;

/// Fewer are not worth a thread.
const LEAST_PIXELS: usize = 1 << 18;
/// More would only wait for memory.
const MAX_THREADS: usize = 8;

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

/// The widest that this processor has.
pub fn vector_instructions() -> String {
    format!("{:?}", Level::new()).split('(').next().unwrap_or_default().to_uppercase()
}

pub(crate) fn threads_for(pixels: usize) -> usize {
    (pixels / LEAST_PIXELS).clamp(1, MAX_THREADS.min(*CORES))
}

/// This thread works too, and does it all if no other can be started.
pub(crate) fn share<Band>(
    threads: usize,
    bands: impl Iterator<Item = Band> + Send,
    work: impl Fn(Band) + Sync,
) {
    let bands = Mutex::new(bands);
    let work = || std::iter::from_fn(|| bands.lock().next()).for_each(&work);
    thread::scope(|scope| {
        (1..threads).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, work)));
        work();
    });
}
