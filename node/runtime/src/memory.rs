//! Giving freed memory back to the system.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// What ends together is released together.
const GATHERING: Duration = Duration::from_millis(500);

/// Releasing holds the allocator's locks for a moment, so it is rare.
const RELEASE_INTERVAL: Duration = Duration::from_secs(60);

static IS_DUE: AtomicBool = AtomicBool::new(false);

/// Without it, a process stays as large as the greatest burst on each of its threads has made it.
pub async fn keep_releasing_memory() {
    loop {
        tokio::time::sleep(RELEASE_INTERVAL).await;
        release_after(async {}).await;
    }
}

/// Follows the end of some state.
pub(crate) async fn release_after(end: impl Future) {
    end.await;
    if !IS_DUE.swap(true, Ordering::Relaxed) {
        tokio::time::sleep(GATHERING).await;
        while garua_stage::is_discarding() {
            tokio::time::sleep(GATHERING).await;
        }
        IS_DUE.store(false, Ordering::Relaxed);
        tokio::task::spawn_blocking(release_freed);
    }
}

/// glibc keeps what is freed in the middle of its heaps, so a node that had held large state would stay large.
#[cfg(target_env = "gnu")]
fn release_freed() {
    #[allow(unsafe_code, reason = "malloc_trim has no precondition, and is safe on any thread")]
    unsafe extern "C" {
        safe fn malloc_trim(keep_bytes: usize) -> std::ffi::c_int;
    }
    malloc_trim(0);
}

#[cfg(not(target_env = "gnu"))]
fn release_freed() {}
