//! What the processors offer for a frame's work.

use std::num::NonZero;
use std::sync::LazyLock;
use std::thread;

use fearless_simd::Level;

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
