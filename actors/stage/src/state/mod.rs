//! What an operator remembers: for each key a value and at most one timer, kept by key group.
//!
//! It is saved as a series of *cuts*, each of which has whole key groups or what changed in them since the cut
//! before. Fixing a cut copies nothing: its keys are encoded a few at a time while the operator goes on, and
//! a key that is touched before its turn is encoded first.

mod chunks;
mod export;
mod fetching;
mod group;
mod import;
mod memory;
mod mirror;
#[cfg(test)]
mod tests;
mod timers;

use std::ops::{Deref, DerefMut};
use std::time::Instant;

use serde::Serialize;

pub use export::Export;
use export::Progress;
pub use fetching::prefetch;
use fetching::{FETCHED_KEYS, fetch_keys};
use group::Group;
pub use mirror::{Mirrored, Piece};
use timers::{Slot, Timers};

use crate::{KEY_GROUPS, Key, KeyGroups, Keys};

pub struct KeyedState<V> {
    /// Empty until the first key, so that a stateless operator pays nothing.
    groups: Vec<Group<V>>,
    timers: Timers,
    export: Progress,
    /// Those that another instance works on. Their timers are passed over.
    pub(crate) frozen: KeyGroups,
}

/// One key's state. It dereferences to the value.
pub struct Entry<'a, V> {
    group: &'a mut Group<V>,
    timers: &'a mut Timers,
    slot: Slot,
}

impl<V> Default for KeyedState<V> {
    fn default() -> Self {
        Self {
            groups: Vec::new(),
            timers: Timers::default(),
            export: Progress::default(),
            frozen: KeyGroups::default(),
        }
    }
}

impl<V> KeyedState<V> {
    /// Looking is no change.
    pub fn get(&self, key: Key<'_>) -> Option<&V> {
        let group = self.groups.get(key.group())?;
        Some(&group.stored[group.find(key)? as usize].value)
    }

    pub(crate) fn len(&self, groups: KeyGroups) -> usize {
        groups.iter().filter_map(|key_group| self.groups.get(key_group)).map(Group::len).sum()
    }

    /// Rests between groups, so that the allocator's locks and a core are free for most of the time.
    pub(crate) fn free_gently(self) {
        for group in self.groups {
            let began = Instant::now();
            drop(group);
            std::thread::sleep(began.elapsed());
        }
    }
}

impl<V: Default + Serialize> KeyedState<V> {
    /// The key's entry, which starts with the default value and stays until it is removed.
    #[inline]
    pub fn entry(&mut self, key: Key<'_>) -> Entry<'_, V> {
        if self.groups.is_empty() {
            self.make_groups();
        }
        let group = &mut self.groups[key.group()];
        let position = group.find(key).unwrap_or_else(|| group.insert_changed(key));
        group.touch(position);
        Entry { group, timers: &mut self.timers, slot: Slot { group: key.group() as u32, position } }
    }

    /// As [`Self::entry`], and quicker for a batch's rows in their order.
    #[inline]
    pub fn entry_at(&mut self, keys: &Keys, row: usize) -> Entry<'_, V> {
        self.entry_fetching(keys, row, |_| {})
    }

    /// As [`Self::entry_at`]. `fetch_rest` may [`prefetch`] what the values of the next rows point to.
    #[inline]
    pub fn entry_fetching(&mut self, keys: &Keys, row: usize, fetch_rest: impl Fn(&V)) -> Entry<'_, V> {
        if row.is_multiple_of(FETCHED_KEYS) {
            fetch_keys(&self.groups, &keys.hashes()[row..], fetch_rest);
        }
        self.entry(keys.get(row))
    }

    #[cold]
    fn make_groups(&mut self) {
        self.groups.resize_with(KEY_GROUPS, Group::default);
    }

    /// Swaps `groups` with `other`, which has no keys in the rest.
    pub(crate) fn graft(&mut self, other: &mut Self, groups: KeyGroups) {
        self.swap_groups(other, groups);
        self.timers.absorb(std::mem::take(&mut other.timers));
    }

    /// Their timers stay listed here, and are passed over.
    pub(crate) fn split_off(&mut self, groups: KeyGroups) -> Self {
        let mut other = Self::default();
        if !self.groups.is_empty() {
            self.swap_groups(&mut other, groups);
        }
        other
    }

    fn swap_groups(&mut self, other: &mut Self, groups: KeyGroups) {
        self.make_groups();
        other.make_groups();
        groups.iter().for_each(|at| std::mem::swap(&mut self.groups[at], &mut other.groups[at]));
    }

    /// How many of the group's keys have changed since the last cut, and how many it has.
    pub(crate) fn changes(&self, key_group: usize) -> (usize, usize) {
        let count = |group: &Group<V>| (group.changed.len() + group.removed_keys, group.len());
        self.groups.get(key_group).map_or((0, 0), count)
    }

    /// No timer is earlier than this.
    pub(crate) fn next_timer(&self) -> Option<i64> {
        self.timers.next()
    }

    /// Clears the first timer due by `watermark`, and gives its time and entry.
    #[inline]
    pub(crate) fn pop_timer(&mut self, watermark: i64) -> Option<(i64, Entry<'_, V>)> {
        let mut due = std::iter::from_fn(|| self.timers.pop(watermark, &self.groups));
        let (time, slot) = due.find(|(_, slot)| !self.frozen.contains(slot.group as usize))?;
        let group = &mut self.groups[slot.group as usize];
        group.touch(slot.position);
        group.stored[slot.position as usize].timer = None;
        Some((time, Entry { group, timers: &mut self.timers, slot }))
    }
}

impl<V: Default> Entry<'_, V> {
    /// For [`crate::KeyColumns`].
    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.group.stored[self.slot.position as usize].key
    }

    /// Asks for a timer when the watermark reaches `time`, unless the key has an earlier one. When that one
    /// fires, ask again. From within a timer, `time` must be later than that timer's.
    #[inline]
    pub fn wake_at(&mut self, time: i64) {
        let timer = &mut self.group.stored[self.slot.position as usize].timer;
        if timer.is_none_or(|set| time < set) {
            *timer = Some(time);
            self.timers.list(time, self.slot);
        }
    }

    /// Forgets the key, its value and its timer.
    pub fn remove(self) {
        self.group.remove_changed(self.slot.position);
    }
}

impl<V> Deref for Entry<'_, V> {
    type Target = V;

    #[inline]
    fn deref(&self) -> &V {
        &self.group.stored[self.slot.position as usize].value
    }
}

impl<V> DerefMut for Entry<'_, V> {
    #[inline]
    fn deref_mut(&mut self) -> &mut V {
        &mut self.group.stored[self.slot.position as usize].value
    }
}
