//! The rows of a batch that could not be computed.

use std::collections::BTreeMap;

/// Rows that could not be computed, with the first reason for each. It allocates nothing while empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Failures {
    reasons: BTreeMap<usize, String>,
    is_batch_too_large: bool,
}

impl Failures {
    pub fn is_empty(&self) -> bool {
        self.reasons.is_empty()
    }

    pub fn len(&self) -> usize {
        self.reasons.len()
    }

    /// A row that has already failed keeps its earlier reason.
    pub fn add(&mut self, row: usize, reason: impl Into<String>) {
        self.reasons.entry(row).or_insert_with(|| reason.into());
    }

    /// Adds the failures of `other`, each with its reason reworded.
    pub fn extend(&mut self, other: &Failures, reword: impl Fn(&str) -> String) {
        other.iter().for_each(|(row, reason)| self.add(row, reword(reason)));
        self.is_batch_too_large |= other.is_batch_too_large;
    }

    /// Whether rows failed only because a column had no room for their text. The caller should then compute
    /// fewer rows at a time. A single row always fits.
    pub fn is_batch_too_large(&self) -> bool {
        self.is_batch_too_large
    }

    pub fn set_batch_too_large(&mut self) {
        self.is_batch_too_large = true;
    }

    pub fn contains(&self, row: usize) -> bool {
        self.reasons.contains_key(&row)
    }

    /// The rows and their reasons, in row order.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &str)> {
        self.reasons.iter().map(|(row, reason)| (*row, reason.as_str()))
    }

    /// The rows, of the first `rows`, that did not fail.
    pub fn survivors(&self, rows: usize) -> Vec<u32> {
        let mut failed = self.reasons.keys().peekable();
        (0..rows).filter(|row| failed.next_if_eq(&row).is_none()).map(|row| row as u32).collect()
    }
}
