//! What gossip has told a node about the others.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::time::Duration;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use crate::advert::{Advert, NodeId};

/// Beyond this, a new node only takes the place of one that has gone silent.
pub const MAX_KNOWN_NODES: usize = 4096;

struct Entry {
    advert: Advert,
    heard_at_s: u64,
}

/// Every advert heard is looked up. The keys are few and come from members, so they need no keyed hash.
#[derive(Default)]
struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.write_u64(u64::from(*byte)));
    }

    fn write_u64(&mut self, word: u64) {
        self.0 = (self.0 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[derive(Default)]
pub(crate) struct View {
    /// In order of arrival, so that nothing depends on the map's order.
    entries: Vec<Entry>,
    slots: HashMap<NodeId, usize, BuildHasherDefault<IdHasher>>,
    now_s: u64,
}

impl View {
    pub(crate) fn advance(&mut self, now: Duration) {
        self.now_s = now.as_secs();
    }

    pub(crate) fn merge(&mut self, advert: Advert) {
        let entry = Entry { advert, heard_at_s: self.now_s };
        if let Some(&slot) = self.slots.get(&advert.node) {
            if advert.version > self.entries[slot].advert.version {
                self.entries[slot] = entry;
            }
        } else if self.entries.len() < MAX_KNOWN_NODES {
            self.slots.insert(advert.node, self.entries.len());
            self.entries.push(entry);
        } else if let Some(slot) = self.entries.iter().position(|old| !self.is_live(old)) {
            self.slots.remove(&self.entries[slot].advert.node);
            self.slots.insert(advert.node, slot);
            self.entries[slot] = entry;
        }
    }

    /// Messages are bounded, so news of any one node comes more rarely in a larger cluster.
    fn is_live(&self, entry: &Entry) -> bool {
        self.now_s.saturating_sub(entry.heard_at_s) < 60 + self.entries.len() as u64 / 2
    }

    pub(crate) fn get(&self, node: NodeId) -> Option<&Advert> {
        let entry = &self.entries[*self.slots.get(&node)?];
        self.is_live(entry).then_some(&entry.advert)
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = &Advert> {
        self.entries.iter().filter(|entry| self.is_live(entry)).map(|entry| &entry.advert)
    }

    /// The bits that it takes to count the known nodes, which traffic and peers grow with.
    pub(crate) fn log_size(&self) -> usize {
        (usize::BITS - self.entries.len().leading_zeros()) as usize
    }

    /// At most `count` live adverts, in a run from a random place.
    pub(crate) fn sample(&self, count: usize, rng: &mut Xoshiro256PlusPlus) -> impl Iterator<Item = Advert> {
        let (before, after) = self.entries.split_at(rng.random_range(0..self.entries.len().max(1)));
        after.iter().chain(before).filter(|entry| self.is_live(entry)).take(count).map(|entry| entry.advert)
    }
}
