//! The count-min sketch of Cormode and Muthukrishnan: how often each value came, never too low.

use std::collections::BTreeMap;
use std::f64::consts::E;

use serde::{Deserialize, Serialize};

use crate::positions;

/// What a counter takes in a tree whose nodes are half full.
const SPARSE_COUNTER_BYTES: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CountMin {
    counters: Counters,
    width: usize,
    depth: usize,
    total: u64,
    seed: u64,
}

/// Row after row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Counters {
    /// Those that are not zero, while that takes less room. Many short windows may be open at once.
    Sparse(BTreeMap<usize, u64>),
    Dense(Vec<u64>),
}

impl CountMin {
    /// With probability `confidence`, an estimate is too high by at most the share `error` of all values. Both are
    /// between 0 and 1.
    pub fn new(error: f64, confidence: f64, seed: u64) -> Self {
        let width = (E / error).ceil() as usize;
        let depth = (-(1.0 - confidence).ln()).ceil().max(1.0) as usize;
        Self { counters: Counters::Sparse(BTreeMap::new()), width, depth, total: 0, seed }
    }

    /// Counts the value, and gives its new estimate.
    pub fn add(&mut self, value: &[u8]) -> u64 {
        self.total += 1;
        let places = places(value, self.seed, self.width, self.depth);
        places.map(|at| self.raise(at, 1)).min().unwrap_or(0)
    }

    pub fn estimate(&self, value: &[u8]) -> u64 {
        let count = |at| match &self.counters {
            Counters::Sparse(counters) => counters.get(&at).copied().unwrap_or(0),
            Counters::Dense(counters) => counters[at],
        };
        places(value, self.seed, self.width, self.depth).map(count).min().unwrap_or(0)
    }

    /// By how much an estimate is too high at most, with the confidence that was asked for.
    pub fn error(&self) -> u64 {
        (self.total as f64 * E / self.width as f64) as u64
    }

    /// `other` was made with the same arguments.
    pub fn merge(&mut self, other: &Self) {
        self.total += other.total;
        let raise = |(at, count): (usize, &u64)| _ = self.raise(at, *count);
        match &other.counters {
            Counters::Sparse(counters) => counters.iter().map(|(at, count)| (*at, count)).for_each(raise),
            Counters::Dense(counters) => counters.iter().enumerate().for_each(raise),
        }
    }

    /// Whether it may still grow.
    pub fn is_sparse(&self) -> bool {
        matches!(self.counters, Counters::Sparse(_))
    }

    /// It never falls.
    pub fn size_bytes(&self) -> usize {
        match &self.counters {
            Counters::Sparse(counters) => counters.len() * SPARSE_COUNTER_BYTES,
            Counters::Dense(counters) => size_of_val(&counters[..]),
        }
    }

    /// Gives the counter's new value.
    fn raise(&mut self, at: usize, by: u64) -> u64 {
        let length = self.width * self.depth;
        if let Counters::Sparse(sparse) = &self.counters
            && (sparse.len() + 1) * SPARSE_COUNTER_BYTES > length * size_of::<u64>()
        {
            let mut dense = vec![0; length];
            sparse.iter().for_each(|(at, count)| dense[*at] = *count);
            self.counters = Counters::Dense(dense);
        }
        let counter = match &mut self.counters {
            Counters::Sparse(counters) => counters.entry(at).or_default(),
            Counters::Dense(counters) => &mut counters[at],
        };
        *counter += by;
        *counter
    }
}

/// The value's counter in each row.
fn places(value: &[u8], seed: u64, width: usize, depth: usize) -> impl Iterator<Item = usize> {
    (0..depth).zip(positions(value, seed, width)).map(move |(row, at)| row * width + at)
}
