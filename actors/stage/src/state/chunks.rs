//! Keyed state as bytes.
//!
//! A chunk is entries one after another, each `(key, Some((timer, value)))`, or `(key, None)` for a key that
//! was removed. Importing a group's chunks in the order of their export gives its latest state.

use std::collections::VecDeque;
use std::mem::take;

use garua_record::encoding::{DecodeError, decode_next, encode_into};
use serde::{Serialize, Serializer, de::DeserializeOwned};

use super::group::Stored;

/// A chunk ends with the first entry that takes it past this size.
pub(super) const CHUNK_BYTES: usize = 256 << 10;

/// A key's timer and value, or `None` if it was removed.
pub(super) type Content<V> = Option<(Option<i64>, V)>;

/// Entries of one key group, in the order that they were pushed.
#[derive(Clone, Default)]
pub(super) struct Chunks {
    full: VecDeque<Vec<u8>>,
    open: Vec<u8>,
}

/// Serde would write a slice one byte at a time.
struct KeyBytes<'a>(&'a [u8]);

impl Serialize for KeyBytes<'_> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl Chunks {
    /// Gives the entry's size. A vacant position adds nothing.
    #[inline]
    pub(super) fn push<V: Serialize>(&mut self, stored: &Stored<V>) -> usize {
        if stored.is_live { self.push_entry(&stored.key, Some((stored.timer, &stored.value))) } else { 0 }
    }

    pub(super) fn push_removal(&mut self, key: &[u8]) {
        self.push_entry::<()>(key, None);
    }

    #[inline]
    fn push_entry<V: Serialize>(&mut self, key: &[u8], content: Content<&V>) -> usize {
        let start = self.open.len();
        encode_into(&(KeyBytes(key), content), &mut self.open);
        let end = self.open.len();
        if end >= CHUNK_BYTES {
            self.full.push_back(take(&mut self.open));
        }
        end - start
    }

    /// Makes room in the open chunk for as many of these as it will take, so that it is not copied as it grows.
    pub(super) fn reserve(&mut self, entries: usize, entry_bytes: usize) {
        let expected = entries.saturating_mul(entry_bytes).min(CHUNK_BYTES - self.open.len());
        if self.open.capacity() - self.open.len() < expected {
            self.open.reserve_exact(expected + expected / 8);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.full.is_empty() && self.open.is_empty()
    }

    pub(super) fn has_full(&self) -> bool {
        !self.full.is_empty()
    }

    /// The first chunk, full or not.
    pub(super) fn pop(&mut self) -> Option<Vec<u8>> {
        self.full.pop_front().or_else(|| (!self.open.is_empty()).then(|| take(&mut self.open)))
    }
}

/// Reads the entry at the front of `chunk`.
#[inline]
pub(super) fn next_entry<'a, V: DeserializeOwned>(
    chunk: &mut &'a [u8],
) -> Result<(&'a [u8], Content<V>), DecodeError> {
    decode_next(chunk)
}
