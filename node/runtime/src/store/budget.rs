//! Whether the store may grow.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::protocol::DiskUse;

/// Journals stop growing this far short of the limit, so that checkpoints can still be written and replaced.
const LEAST_HEADROOM_BYTES: u64 = 64 << 20;
const MOST_HEADROOM_BYTES: u64 = 512 << 20;

pub(crate) struct Budget {
    path: PathBuf,
    limit_bytes: Option<u64>,
    used_bytes: AtomicU64,
    /// Up to the headroom. `u64::MAX` until it is known.
    file_system_room: AtomicU64,
    files_set_aside: AtomicU64,
}

impl Budget {
    pub(super) fn new(path: &Path, limit_bytes: Option<u64>) -> Self {
        Self {
            path: path.to_owned(),
            limit_bytes,
            used_bytes: AtomicU64::new(0),
            file_system_room: AtomicU64::new(u64::MAX),
            files_set_aside: AtomicU64::new(0),
        }
    }

    pub(super) fn add(&self, bytes: u64) {
        self.used_bytes.fetch_add(bytes, Relaxed);
    }

    pub(super) fn subtract(&self, bytes: u64) {
        let _ = self.used_bytes.fetch_update(Relaxed, Relaxed, |used| Some(used.saturating_sub(bytes)));
    }

    pub(super) fn count_set_aside(&self) {
        self.files_set_aside.fetch_add(1, Relaxed);
    }

    /// Others fill the file system too. It may wait for the disk.
    pub(crate) fn look_at_file_system(&self) {
        if let Ok(found) = rustix::fs::statvfs(&self.path) {
            let [all, free] =
                [found.f_blocks, found.f_bavail].map(|blocks| blocks.saturating_mul(found.f_frsize));
            self.file_system_room.store(free.saturating_sub(headroom(all)), Relaxed);
        }
    }

    pub(crate) fn usage(&self) -> DiskUse {
        let used_bytes = self.used_bytes.load(Relaxed);
        let in_budget = self.limit_bytes.map(|limit| (limit - headroom(limit)).saturating_sub(used_bytes));
        let on_disk = Some(self.file_system_room.load(Relaxed)).filter(|room| *room != u64::MAX);
        let room_bytes = in_budget.into_iter().chain(on_disk).min();
        DiskUse {
            used_bytes,
            budget_bytes: self.limit_bytes,
            files_set_aside: self.files_set_aside.load(Relaxed),
            room_bytes,
            is_full: room_bytes == Some(0),
        }
    }
}

fn headroom(limit_bytes: u64) -> u64 {
    (limit_bytes / 10).clamp(LEAST_HEADROOM_BYTES, MOST_HEADROOM_BYTES).min(limit_bytes / 2)
}
