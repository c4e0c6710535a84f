//! Fixing a cut, and exporting it a step at a time.

use std::mem::{replace, take};
use std::ops::Range;

use serde::Serialize;

use super::KeyedState;
use super::chunks::Chunks;
use super::fetching::{FETCHED_KEYS, prefetch};
use super::group::{Era, Group, Stored};

/// A step ends after this many positions or bytes, or when a chunk is full.
const STEP_POSITIONS: usize = if cfg!(test) { 2 } else { 512 };
const STEP_BYTES: usize = 128 << 10;

/// What one step of an export gave.
#[derive(Debug, PartialEq, Eq)]
pub enum Export {
    Chunk {
        key_group: usize,
        bytes: Vec<u8>,
    },
    /// No chunk is ready yet.
    Pending,
    Done,
}

#[derive(Default)]
pub(super) struct Progress {
    /// The groups before this one are exported.
    key_group: usize,
    /// The mean size of the latest entries.
    entry_bytes: usize,
}

/// One group's part of a cut.
pub(super) struct Cut {
    /// Removals go first, since a key may have come back.
    chunks: Chunks,
    owed: Owed,
    /// The size of the entry that was preserved last. A step may find all of its entries preserved.
    preserved_bytes: Option<usize>,
}

/// The positions that the export has yet to come to.
enum Owed {
    Whole(Range<u32>),
    Changed(std::vec::IntoIter<u32>),
}

impl Owed {
    fn len(&self) -> usize {
        match self {
            Self::Whole(positions) => positions.len(),
            Self::Changed(positions) => positions.len(),
        }
    }

    fn fetch<V>(&self, all: &[Stored<V>]) {
        let fetch = |position: u32| prefetch(&all[position as usize]);
        match self {
            Self::Whole(positions) => positions.clone().take(FETCHED_KEYS).for_each(fetch),
            Self::Changed(positions) => {
                positions.as_slice().iter().copied().take(FETCHED_KEYS).for_each(fetch)
            }
        }
    }

    #[inline]
    fn next(&mut self) -> Option<u32> {
        match self {
            Self::Whole(positions) => positions.next(),
            Self::Changed(positions) => positions.next(),
        }
    }
}

impl Cut {
    /// Encodes a key that is about to change for the first time since the cut, if the cut still lacks it.
    #[inline]
    pub(super) fn preserve<V: Serialize>(&mut self, position: u32, stored: &Stored<V>) {
        let is_owed = match &self.owed {
            Owed::Whole(positions) => positions.contains(&position),
            Owed::Changed(_) => stored.changed_in.is_some(),
        };
        if is_owed && stored.is_live {
            self.preserved_bytes = Some(self.chunks.push(stored));
        }
    }

    /// `era` is the one that began with the cut. A position changed in it has been preserved.
    fn step<V: Serialize>(&mut self, all: &mut [Stored<V>], era: Era, entry_bytes: &mut usize) {
        self.chunks.reserve(self.owed.len(), *entry_bytes);
        let (mut entries, mut bytes) = (0, 0);
        for seen in 0..STEP_POSITIONS {
            if seen % FETCHED_KEYS == 0 {
                self.owed.fetch(all);
            }
            let Some(position) = self.owed.next() else { break };
            let stored = &mut all[position as usize];
            if stored.changed_in == Some(era) {
                continue;
            }
            // Writing to every position of a whole group would double the traffic to memory.
            if stored.changed_in.is_some() {
                stored.changed_in = None;
            }
            entries += usize::from(stored.is_live);
            bytes += self.chunks.push(stored);
            if bytes >= STEP_BYTES || self.chunks.has_full() {
                break;
            }
        }
        *entry_bytes = bytes.checked_div(entries).or(self.preserved_bytes).unwrap_or(*entry_bytes);
    }
}

impl<V: Serialize> Group<V> {
    fn fix_cut(&mut self, whole: bool) {
        assert!(self.cut.is_none(), "a cut is fixed while the last one is being exported");
        let as_many = Vec::with_capacity(self.changed.len());
        let (changed, removed) = (replace(&mut self.changed, as_many), take(&mut self.removed));
        let (chunks, owed) = match whole {
            true => (Chunks::default(), Owed::Whole(0..self.stored.len() as u32)),
            false => (removed, Owed::Changed(changed.into_iter())),
        };
        let cut = Cut { chunks, owed, preserved_bytes: None };
        self.cut = (cut.owed.len() > 0 || !cut.chunks.is_empty()).then(|| Box::new(cut));
        (self.era, self.removed_keys) = (self.era.next(), 0);
        self.mirror.iter_mut().for_each(|mirror| mirror.note_cut());
    }

    /// Encodes all that the cut still lacks, so that keys may change without being touched.
    pub(super) fn preserve_all(&mut self) {
        let Some(cut) = &mut self.cut else { return };
        while cut.owed.len() > 0 {
            cut.step(&mut self.stored, self.era, &mut 0);
        }
    }
}

impl<V: Serialize> KeyedState<V> {
    pub(crate) fn begin_export(&mut self, whole: &[bool]) {
        for (key_group, group) in self.groups.iter_mut().enumerate() {
            group.fix_cut(whole.get(key_group) == Some(&true));
        }
        self.export.key_group = 0;
    }

    pub(crate) fn export_more(&mut self) -> Export {
        let Progress { key_group, entry_bytes } = &mut self.export;
        while let Some(group) = self.groups.get_mut(*key_group) {
            if let Some(cut) = &mut group.cut {
                let has_work = cut.owed.len() > 0 && !cut.chunks.has_full();
                if has_work {
                    cut.step(&mut group.stored, group.era, entry_bytes);
                }
                if (cut.owed.len() == 0 || cut.chunks.has_full())
                    && let Some(bytes) = cut.chunks.pop()
                {
                    return Export::Chunk { key_group: *key_group, bytes };
                }
                if has_work {
                    return Export::Pending;
                }
            }
            group.cut = None;
            *key_group += 1;
        }
        Export::Done
    }

    /// The mean size of the entries exported last.
    pub(crate) fn entry_bytes(&self) -> usize {
        self.export.entry_bytes
    }
}
