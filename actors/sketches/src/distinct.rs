//! Counting distinct values one by one.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

/// It keeps a 128-bit hash of each value, however long. Among millions, two agree with a chance below 1e-25.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Distinct {
    hashes: BTreeSet<u128>,
}

impl Distinct {
    pub fn add(&mut self, value: &[u8]) {
        self.hashes.insert(xxh3_128(value));
    }

    pub fn count(&self) -> u64 {
        self.hashes.len() as u64
    }

    pub fn merge(&mut self, other: &Self) {
        self.hashes.extend(&other.hashes);
    }

    pub fn size_bytes(&self) -> usize {
        self.hashes.len() * size_of::<u128>()
    }
}
