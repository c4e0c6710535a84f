//! The count-min sketch of Cormode and Muthukrishnan: how often each value came, never too low.

use std::f64::consts::E;

use serde::{Deserialize, Serialize};

use crate::positions;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CountMin {
    /// Row after row.
    counters: Vec<u64>,
    width: usize,
    total: u64,
    seed: u64,
}

impl CountMin {
    /// With probability `confidence`, an estimate is too high by at most the share `error` of all values. Both are
    /// between 0 and 1.
    pub fn new(error: f64, confidence: f64, seed: u64) -> Self {
        let width = (E / error).ceil() as usize;
        let depth = (-(1.0 - confidence).ln()).ceil().max(1.0) as usize;
        Self { counters: vec![0; width * depth], width, total: 0, seed }
    }

    /// Counts the value, and gives its new estimate.
    pub fn add(&mut self, value: &[u8]) -> u64 {
        self.total += 1;
        let rows = self.counters.chunks_mut(self.width).zip(positions(value, self.seed, self.width));
        let counts = rows.map(|(row, at)| {
            row[at] += 1;
            row[at]
        });
        counts.min().unwrap_or(0)
    }

    pub fn estimate(&self, value: &[u8]) -> u64 {
        let rows = self.counters.chunks(self.width).zip(positions(value, self.seed, self.width));
        rows.map(|(row, at)| row[at]).min().unwrap_or(0)
    }

    /// By how much an estimate is too high at most, with the confidence that was asked for.
    pub fn error(&self) -> u64 {
        (self.total as f64 * E / self.width as f64) as u64
    }

    /// `other` was made with the same arguments.
    pub fn merge(&mut self, other: &Self) {
        self.total += other.total;
        self.counters.iter_mut().zip(&other.counters).for_each(|(own, other)| *own += other);
    }

    pub fn size_bytes(&self) -> usize {
        size_of_val(&self.counters[..])
    }
}
