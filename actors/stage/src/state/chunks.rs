//! Keyed state as bytes.
//!
//! A chunk is entries one after another, each `(key, Some((timer, value)))`, or `(key, None)` for a key that
//! was removed. Importing a group's chunks in the order of their export gives its latest state.
//!
//! An entry that is too large for a message is cut into *fragments*. Each is a chunk of its own, with two bytes in front.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::mem::take;

use garua_record::encoding::{DecodeError, decode_next, encode_into};
use serde::{Serialize, Serializer, de::DeserializeOwned};

use super::group::Stored;

/// A chunk ends with the first entry that takes it past this size.
pub(super) const CHUNK_BYTES: usize = 256 << 10;

const MAX_WHOLE_ENTRY_BYTES: usize = 4 * CHUNK_BYTES;
/// No entry begins with this byte. The next has the flags.
const FRAGMENT: u8 = 0xff;
const IS_FIRST: u8 = 1;
const IS_LAST: u8 = 2;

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
        if end - start > MAX_WHOLE_ENTRY_BYTES {
            self.cut_up(start);
        } else if end >= CHUNK_BYTES {
            self.full.push_back(take(&mut self.open));
        }
        end - start
    }

    /// The open chunk's last entry, which begins at `start`.
    #[cold]
    fn cut_up(&mut self, start: usize) {
        let open = take(&mut self.open);
        self.full.extend((start > 0).then(|| open[..start].to_vec()));
        let parts = open[start..].chunks(CHUNK_BYTES);
        let last = parts.len() - 1;
        self.full.extend(parts.enumerate().map(|(at, part)| {
            let flags = if at == 0 { IS_FIRST } else { 0 } | if at == last { IS_LAST } else { 0 };
            [&[FRAGMENT, flags], part].concat()
        }));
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

pub(super) fn is_fragment(chunk: &[u8]) -> bool {
    chunk.first() == Some(&FRAGMENT)
}

/// The whole entries that `chunk` gives. A fragment gives none but the last, and is `gathered` until then.
pub(super) fn join_fragments<'a>(gathered: &mut Vec<u8>, chunk: &'a [u8]) -> Cow<'a, [u8]> {
    let [FRAGMENT, flags, part @ ..] = chunk else { return chunk.into() };
    if flags & IS_FIRST != 0 {
        gathered.clear();
    }
    gathered.extend_from_slice(part);
    if flags & IS_LAST != 0 { take(gathered).into() } else { Cow::default() }
}

/// Reads the entry at the front of `chunk`.
#[inline]
pub(super) fn next_entry<'a, V: DeserializeOwned>(
    chunk: &mut &'a [u8],
) -> Result<(&'a [u8], Content<V>), DecodeError> {
    decode_next(chunk)
}
