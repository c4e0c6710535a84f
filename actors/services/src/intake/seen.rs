//! The latest ids of a source's records, by which it knows one that comes again.

use std::collections::{HashSet, VecDeque};

use serde::{Deserialize, Serialize};

/// Hashes, the oldest first.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Seen {
    order: VecDeque<u64>,
    /// Made anew from `order` after a move.
    #[serde(skip)]
    all: HashSet<u64>,
}

impl Seen {
    /// Says whether it is new.
    pub(super) fn note(&mut self, id: &[u8], remembered: usize) -> bool {
        if self.all.is_empty() {
            self.all.extend(&self.order);
        }
        let hash = xxhash_rust::xxh3::xxh3_64(id);
        let is_new = self.all.insert(hash);
        self.order.extend(is_new.then_some(hash));
        for old in self.order.drain(..self.order.len().saturating_sub(remembered)) {
            self.all.remove(&old);
        }
        is_new
    }
}
