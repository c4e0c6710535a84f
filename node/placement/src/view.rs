//! What gossip has told a node about the others.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::time::Duration;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use serde::{Deserialize, Serialize};

use crate::coordinate::Coordinate;

/// Beyond this, a new node only takes the place of one that has gone silent.
pub const MAX_KNOWN_NODES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

/// What a node has free, or an instance needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub millicores: u32,
    pub memory_mib: u32,
}

impl Resources {
    pub fn covers(self, needed: Self) -> bool {
        self.millicores >= needed.millicores && self.memory_mib >= needed.memory_mib
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            millicores: self.millicores.saturating_add(other.millicores),
            memory_mib: self.memory_mib.saturating_add(other.memory_mib),
        }
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            millicores: self.millicores.saturating_sub(other.millicores),
            memory_mib: self.memory_mib.saturating_sub(other.memory_mib),
        }
    }
}

/// What a node says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Advert {
    pub node: NodeId,
    /// Rises for as long as the node lives.
    pub version: u64,
    pub coordinate: Coordinate,
    pub free: Resources,
    /// The share of its processors that is busy.
    pub load_percent: u8,
}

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

    /// The `count` live nodes of lowest score, lowest first; those without a score are left out.
    pub(crate) fn lowest(&self, count: usize, score: impl Fn(&Advert) -> Option<f64>) -> Vec<NodeId> {
        let mut scored: Vec<_> =
            self.live().filter_map(|advert| Some((score(advert)?, advert.node))).collect();
        scored.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        scored.into_iter().take(count).map(|(_, node)| node).collect()
    }

    pub(crate) fn estimate_s(&self, a: NodeId, b: NodeId) -> Option<f64> {
        if a == b { Some(0.0) } else { Some(self.get(a)?.coordinate.estimate_s(&self.get(b)?.coordinate)) }
    }
}
