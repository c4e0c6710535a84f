//! The most frequent values, by the summary of Misra and Gries, merged as Agarwal and others do.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What a counter takes beside its value's text.
const COUNTER_BYTES: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeavyHitters {
    counters: BTreeMap<String, u64>,
    capacity: usize,
    /// How much has been taken off every counter.
    shortfall: u64,
    bytes: usize,
}

impl HeavyHitters {
    /// A count is too low by at most the share `error` of all values, which is between 0 and 1.
    pub fn new(error: f64) -> Self {
        Self { counters: BTreeMap::new(), capacity: (1.0 / error).ceil() as usize, shortfall: 0, bytes: 0 }
    }

    pub fn add(&mut self, value: &str) {
        self.count(value, 1);
        self.trim();
    }

    /// `other` was made with the same `error`.
    pub fn merge(&mut self, other: &Self) {
        other.counters.iter().for_each(|(value, count)| self.count(value, *count));
        self.shortfall += other.shortfall;
        self.trim();
    }

    /// Up to `limit` values with their counts: the most frequent first, and equal ones in the order of their texts.
    pub fn top(&self, limit: usize) -> Vec<(&str, u64)> {
        let mut all = Vec::from_iter(self.counters.iter().map(|(value, count)| (Reverse(*count), &**value)));
        if limit < all.len() {
            all.select_nth_unstable(limit);
            all.truncate(limit);
        }
        all.sort_unstable();
        all.into_iter().map(|(Reverse(count), value)| (value, count)).collect()
    }

    /// No count is too high, and none is too low by more than this.
    pub fn error(&self) -> u64 {
        self.shortfall
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes
    }

    fn count(&mut self, value: &str, times: u64) {
        if let Some(count) = self.counters.get_mut(value) {
            *count += times;
        } else {
            self.counters.insert(value.to_owned(), times);
            self.bytes += value.len() + COUNTER_BYTES;
        }
    }

    /// Each call that does anything takes more than `capacity` off the counts, so the cost for each value is constant.
    fn trim(&mut self) {
        if self.counters.len() <= self.capacity {
            return;
        }
        let mut counts = Vec::from_iter(self.counters.values().map(|count| Reverse(*count)));
        let Reverse(cut) = *counts.select_nth_unstable(self.capacity).1;
        self.shortfall += cut;
        self.counters.retain(|_, count| {
            *count = count.saturating_sub(cut);
            *count > 0
        });
        self.bytes = self.counters.keys().map(|value| value.len() + COUNTER_BYTES).sum();
    }
}
