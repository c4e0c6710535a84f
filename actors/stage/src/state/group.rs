//! One key group's keys, and which of them have changed since the last cut.

use hashbrown::HashTable;
use hashbrown::hash_table::IterHash;
use serde::Serialize;
use smallvec::SmallVec;

use super::chunks::Chunks;
use super::export::Cut;
use super::fetching::prefetch;
use super::mirror::Mirror;
use crate::Key;

/// Each group has a table of its own, so growing one never pauses the instance for long.
#[derive(Default)]
pub(super) struct Group<V> {
    index: HashTable<u32>,
    pub(super) stored: Vec<Stored<V>>,
    vacant: Vec<u32>,
    /// What marks the positions touched since the last cut.
    pub(super) era: Era,
    /// Those positions, each once.
    pub(super) changed: Vec<u32>,
    /// The keys that the last cut has, and that were removed since.
    pub(super) removed: Chunks,
    pub(super) removed_keys: usize,
    /// What is left to export of the last cut.
    pub(super) cut: Option<Box<Cut>>,
    /// What has been imported of a large entry.
    pub(super) fragments: Vec<u8>,
    /// While it is being copied.
    pub(super) mirror: Option<Box<Mirror>>,
}

/// The time between two cuts. Two names are enough, since exporting a cut takes its era off every position.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Era {
    #[default]
    Even,
    Odd,
}

/// The order of its fields is fixed, so that all but the value lie together.
#[derive(Default)]
#[repr(C)]
pub(super) struct Stored<V> {
    pub(super) key: SmallVec<[u8; 16]>,
    pub(super) timer: Option<i64>,
    pub(super) is_live: bool,
    /// `None` once the change is exported.
    pub(super) changed_in: Option<Era>,
    /// The last cut has this key, so the next must tell of its removal. It is set by an era's first touch.
    pub(super) was_saved: bool,
    pub(super) value: V,
}

impl Era {
    pub(super) fn next(self) -> Self {
        if self == Self::Even { Self::Odd } else { Self::Even }
    }
}

impl<V> Group<V> {
    pub(super) fn len(&self) -> usize {
        self.index.len()
    }

    #[inline(always)]
    pub(super) fn find(&self, key: Key<'_>) -> Option<u32> {
        self.index.find(key.hash, |at| same_bytes(&self.stored[*at as usize].key, key.bytes)).copied()
    }

    /// The positions whose keys may have this hash.
    #[inline]
    pub(super) fn candidates(&self, hash: u64) -> IterHash<'_, u32> {
        self.index.iter_hash(hash)
    }

    /// It keeps its memory, for the keys that are about to be imported.
    pub(super) fn clear(&mut self) {
        self.index.clear();
        self.stored.clear();
        self.vacant.clear();
        self.changed.clear();
        (self.removed, self.removed_keys) = (Chunks::default(), 0);
    }

    /// Makes room for `keys` in all.
    pub(super) fn reserve(&mut self, keys: usize) {
        self.stored.reserve(keys.saturating_sub(self.stored.len()));
        if self.index.capacity() < keys {
            self.rebuild_index(keys);
        }
    }

    /// A table that grows by itself reads the keys in the order of their hashes, and misses the cache for each.
    #[cold]
    fn rebuild_index(&mut self, capacity: usize) {
        let hash = |at: &u32| Key::new(&self.stored[*at as usize].key).hash;
        self.index = HashTable::with_capacity(capacity.max(self.stored.len()));
        for position in (0..self.stored.len() as u32).filter(|at| self.stored[*at as usize].is_live) {
            self.index.insert_unique(hash(&position), position, hash);
        }
    }
}

impl<V: Default> Group<V> {
    /// Adds a key that the group does not have, without counting that as a change.
    #[inline]
    pub(super) fn insert(&mut self, key: Key<'_>) -> u32 {
        if self.index.len() == self.index.capacity() {
            self.rebuild_index(2 * self.index.len());
        }
        let position = self.vacant.pop().unwrap_or_else(|| {
            self.stored.push(Stored::default());
            self.stored.len() as u32 - 1
        });
        match self.vacant.last() {
            Some(next) => prefetch(&self.stored[*next as usize]),
            None => self.stored.spare_capacity_mut().first().into_iter().for_each(prefetch),
        }
        let stored = &mut self.stored[position as usize];
        (stored.key, stored.is_live) = (SmallVec::from_slice(key.bytes), true);
        self.index.insert_unique(key.hash, position, |at| Key::new(&self.stored[*at as usize].key).hash);
        position
    }

    #[inline(never)]
    pub(super) fn insert_changed(&mut self, key: Key<'_>) -> u32 {
        let position = self.insert(key);
        if self.stored[position as usize].changed_in.replace(self.era) != Some(self.era) {
            self.changed.push(position);
        }
        position
    }

    /// Removes a key without counting that as a change.
    pub(super) fn remove(&mut self, position: u32) {
        let stored = &mut self.stored[position as usize];
        if let Ok(found) = self.index.find_entry(Key::new(&stored.key).hash, |at| *at == position) {
            found.remove();
            self.vacant.push(position);
        }
        *stored = Stored { changed_in: stored.changed_in, ..Stored::default() };
    }

    /// `position` has been touched.
    pub(super) fn remove_changed(&mut self, position: u32) {
        let stored = &self.stored[position as usize];
        self.mirror.iter_mut().for_each(|mirror| mirror.removed.push_removal(&stored.key));
        if stored.was_saved {
            self.removed.push_removal(&stored.key);
            self.removed_keys += 1;
        }
        self.remove(position);
    }

    pub(super) fn note_removal(&mut self, key: &[u8]) {
        self.removed.push_removal(key);
        self.removed_keys += 1;
    }
}

impl<V: Serialize> Group<V> {
    /// Comes before any change to a key that is there.
    #[inline]
    pub(super) fn touch(&mut self, position: u32) {
        if self.stored[position as usize].changed_in != Some(self.era) {
            self.touch_first(position);
        }
        if let Some(mirror) = &mut self.mirror {
            mirror.note_change(position);
        }
    }

    #[inline(never)]
    fn touch_first(&mut self, position: u32) {
        let stored = &mut self.stored[position as usize];
        if let Some(cut) = &mut self.cut {
            cut.preserve(position, stored);
        }
        (stored.changed_in, stored.was_saved) = (Some(self.era), true);
        self.changed.push(position);
    }
}

/// Most keys are short, and two overlapping words compare them faster than a call to `memcmp`.
#[inline(always)]
fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len()
        && match a.len() {
            4..=8 => a.first_chunk::<4>() == b.first_chunk() && a.last_chunk::<4>() == b.last_chunk(),
            9..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
            _ => a == b,
        }
}
