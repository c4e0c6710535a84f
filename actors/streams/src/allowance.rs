//! What logs may take of the node's disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What fills the budget may be the very records that wait for a log, in checkpoints and journals. Without some
/// leeway, nothing could then make room.
const LEEWAY_BYTES: u64 = 1 << 20;

/// The node's disk budget.
pub trait Allowance: Send + Sync {
    fn add(&self, bytes: u64);
    fn subtract(&self, bytes: u64);
    fn is_spent(&self) -> bool;
}

/// The budget, for logs that together may always hold a little.
pub(crate) struct WithLeeway {
    budget: Arc<dyn Allowance>,
    held_bytes: AtomicU64,
}

impl WithLeeway {
    pub(crate) fn new(budget: Arc<dyn Allowance>) -> Self {
        Self { budget, held_bytes: AtomicU64::new(0) }
    }
}

impl Allowance for WithLeeway {
    fn add(&self, bytes: u64) {
        self.held_bytes.fetch_add(bytes, Relaxed);
        self.budget.add(bytes);
    }

    fn subtract(&self, bytes: u64) {
        let _ = self.held_bytes.fetch_update(Relaxed, Relaxed, |held| Some(held.saturating_sub(bytes)));
        self.budget.subtract(bytes);
    }

    fn is_spent(&self) -> bool {
        self.budget.is_spent() && self.held_bytes.load(Relaxed) >= LEEWAY_BYTES
    }
}
