//! Giving freed memory back to the system.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// What ends together is released together.
const GATHERING: Duration = Duration::from_millis(500);

static IS_DUE: AtomicBool = AtomicBool::new(false);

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
