//! Giving freed memory back to the system.

/// glibc keeps what is freed in the middle of its heaps, so a node that had held large state would stay large.
#[cfg(target_env = "gnu")]
pub(crate) fn release_freed() {
    #[allow(unsafe_code, reason = "malloc_trim has no precondition, and is safe on any thread")]
    unsafe extern "C" {
        safe fn malloc_trim(keep_bytes: usize) -> std::ffi::c_int;
    }
    malloc_trim(0);
}

#[cfg(not(target_env = "gnu"))]
pub(crate) fn release_freed() {}
