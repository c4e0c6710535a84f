//! A Bloom filter: a set that may claim values that it was never given.

use std::f64::consts::LN_2;

use crate::positions;

pub struct Bloom {
    words: Vec<u64>,
    hashes: usize,
    seed: u64,
}

impl Bloom {
    /// With `values` in it, it claims about the share `false_positives` of all others, which is between 0 and 1.
    pub fn new(values: usize, false_positives: f64, seed: u64) -> Self {
        let bits_per_value = -false_positives.ln() / (LN_2 * LN_2);
        let bits = (values as f64 * bits_per_value).ceil() as usize;
        let hashes = ((bits_per_value * LN_2).round() as usize).max(1);
        Self { words: vec![0; bits.div_ceil(64).max(1)], hashes, seed }
    }

    pub fn add(&mut self, value: &[u8]) {
        for bit in positions(value, self.seed, 64 * self.words.len()).take(self.hashes) {
            self.words[bit / 64] |= 1 << (bit % 64);
        }
    }

    pub fn may_contain(&self, value: &[u8]) -> bool {
        let mut bits = positions(value, self.seed, 64 * self.words.len()).take(self.hashes);
        bits.all(|bit| self.words[bit / 64] & 1 << (bit % 64) != 0)
    }
}
