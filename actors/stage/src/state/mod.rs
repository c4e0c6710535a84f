//! What an operator remembers: for each key a value and at most one timer, kept by key group.

mod chunks;

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::{KEY_GROUPS, Key};

type KeyBytes = SmallVec<[u8; 16]>;

pub struct KeyedState<V> {
    /// Empty until the first key, so that a stateless operator pays nothing.
    groups: Vec<Group<V>>,
    timers: Timers,
}

/// Each group has a table of its own, so growing one never pauses the instance for long.
struct Group<V> {
    index: HashTable<u32>,
    stored: Vec<Stored<V>>,
    vacant: Vec<u32>,
    /// The positions touched since the group was last saved, each once.
    changed: Vec<u32>,
    /// The keys that it had then, and that were removed since.
    removed: Vec<KeyBytes>,
}

#[derive(Default)]
struct Stored<V> {
    key: KeyBytes,
    timer: Option<i64>,
    value: V,
    is_live: bool,
    /// In [`Group::changed`].
    is_listed: bool,
    /// A checkpoint has this key, and so must hear of its removal.
    was_saved: bool,
}

#[derive(Clone, Copy)]
struct Slot {
    group: u32,
    position: u32,
}

/// A slot stays listed when its timer is changed or its key removed, and is passed over when its time comes.
#[derive(Default)]
struct Timers {
    waiting: BTreeMap<i64, Vec<Slot>>,
    /// The slots of `firing_time` that have yet to fire, the first key last.
    firing: Vec<Slot>,
    firing_time: i64,
}

/// One key's state. It dereferences to the value.
pub struct Entry<'a, V> {
    group: &'a mut Group<V>,
    timers: &'a mut Timers,
    slot: Slot,
}

impl<V> Default for KeyedState<V> {
    fn default() -> Self {
        Self { groups: Vec::new(), timers: Timers::default() }
    }
}

impl<V: Default> KeyedState<V> {
    /// The key's entry, which starts with the default value and stays until it is removed.
    #[inline]
    pub fn entry(&mut self, key: Key<'_>) -> Entry<'_, V> {
        if self.groups.is_empty() {
            self.groups.resize_with(KEY_GROUPS, Group::new);
        }
        let group = &mut self.groups[key.group()];
        let found = group.index.find(key.hash, |at| same_bytes(&group.stored[*at as usize].key, key.bytes));
        let position = found.copied().unwrap_or_else(|| group.insert(key));
        group.touch(position);
        Entry { group, timers: &mut self.timers, slot: Slot { group: key.group() as u32, position } }
    }

    pub(crate) fn len(&self) -> usize {
        self.groups.iter().map(|group| group.index.len()).sum()
    }

    /// No timer is earlier than this.
    pub(crate) fn next_timer(&self) -> Option<i64> {
        match self.timers.firing.is_empty() {
            true => self.timers.waiting.keys().next().copied(),
            false => Some(self.timers.firing_time),
        }
    }

    /// Clears the first timer due by `watermark`, and gives its time and entry.
    #[inline]
    pub(crate) fn pop_timer(&mut self, watermark: i64) -> Option<(i64, Entry<'_, V>)> {
        loop {
            let Some(slot) = self.timers.firing.pop() else {
                self.begin_firing(watermark)?;
                continue;
            };
            let time = self.timers.firing_time;
            let timer = &mut self.groups[slot.group as usize].stored[slot.position as usize].timer;
            if timer.take_if(|timer| *timer == time).is_some() {
                let group = &mut self.groups[slot.group as usize];
                group.touch(slot.position);
                return Some((time, Entry { group, timers: &mut self.timers, slot }));
            }
        }
    }

    /// Sorting by key makes the order of output the same wherever and whenever the state has moved.
    fn begin_firing(&mut self, watermark: i64) -> Option<()> {
        let (time, slots) =
            self.timers.waiting.first_entry().filter(|due| *due.key() <= watermark)?.remove_entry();
        let key = |slot: &Slot| &self.groups[slot.group as usize].stored[slot.position as usize].key[..];
        let mut sorted: Vec<(u128, Slot)> =
            slots.into_iter().map(|slot| (prefix(key(&slot)), slot)).collect();
        sorted.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| key(&a.1).cmp(key(&b.1))));
        self.timers.firing.extend(sorted.into_iter().rev().map(|(_, slot)| slot));
        self.timers.firing_time = time;
        Some(())
    }
}

impl<V: Default> Group<V> {
    fn new() -> Self {
        Self {
            index: HashTable::new(),
            stored: Vec::new(),
            vacant: Vec::new(),
            changed: Vec::new(),
            removed: Vec::new(),
        }
    }

    #[inline]
    fn touch(&mut self, position: u32) {
        let stored = &mut self.stored[position as usize];
        if !stored.is_listed {
            stored.is_listed = true;
            self.changed.push(position);
        }
    }

    #[inline(never)]
    fn insert(&mut self, key: Key<'_>) -> u32 {
        let position = self.vacant.pop().unwrap_or_else(|| {
            self.stored.push(Stored::default());
            self.stored.len() as u32 - 1
        });
        let stored = &mut self.stored[position as usize];
        (stored.key, stored.is_live) = (SmallVec::from_slice(key.bytes), true);
        self.index.insert_unique(key.hash, position, |at| Key::new(&self.stored[*at as usize].key).hash);
        position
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
            self.timers.waiting.entry(time).or_default().push(self.slot);
        }
    }

    fn replace_timer(&mut self, timer: Option<i64>) {
        let set = &mut self.group.stored[self.slot.position as usize].timer;
        if *set != timer {
            *set = None;
            timer.into_iter().for_each(|time| self.wake_at(time));
        }
    }

    /// Forgets the key, its value and its timer.
    pub fn remove(self) {
        let vacant = Stored { is_listed: true, ..Stored::default() };
        let stored = std::mem::replace(&mut self.group.stored[self.slot.position as usize], vacant);
        if let Ok(found) =
            self.group.index.find_entry(Key::new(&stored.key).hash, |at| *at == self.slot.position)
        {
            found.remove();
            self.group.vacant.push(self.slot.position);
        }
        self.group.removed.extend(stored.was_saved.then_some(stored.key));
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

/// Most keys are short, and two overlapping words compare them faster than a call to `memcmp`.
#[inline]
fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len()
        && match a.len() {
            4..=8 => a.first_chunk::<4>() == b.first_chunk() && a.last_chunk::<4>() == b.last_chunk(),
            9..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
            _ => a == b,
        }
}

/// A number that sorts as the key's first bytes do.
fn prefix(key: &[u8]) -> u128 {
    let mut bytes = [0; 16];
    bytes.iter_mut().zip(key).for_each(|(to, from)| *to = *from);
    u128::from_be_bytes(bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn exported(state: &KeyedState<u32>) -> Vec<Vec<u8>> {
        (0..KEY_GROUPS).flat_map(|group| state.export(group)).collect()
    }

    fn imported(chunks: &[Vec<u8>]) -> KeyedState<u32> {
        let mut state = KeyedState::default();
        chunks.iter().for_each(|chunk| state.import(chunk).unwrap());
        state
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn behaves_like_a_sorted_map_across_moves_and_restores(steps in prop::collection::vec((0..10_u8, 0..24_usize, 1..20_i64), 0..200)) {
            let mut state = KeyedState::<u32>::default();
            let mut model: BTreeMap<Vec<u8>, (u32, Option<i64>)> = BTreeMap::new();
            let (mut watermark, mut saved) = (0, Vec::new());
            for (action, number, delay) in steps {
                let key = format!("{}{}", "k".repeat(number / 2 * 2), number % 2).into_bytes();
                match action {
                    0 => (state, saved) = (imported(&exported(&state)), Vec::new()),
                    8 | 9 => {
                        for group in 0..KEY_GROUPS {
                            saved.extend(state.export_changes(group));
                            state.mark_saved(group);
                        }
                        if action == 9 {
                            state = imported(&saved);
                            (0..KEY_GROUPS).for_each(|group| state.mark_saved(group));
                        }
                    }
                    1 => {
                        state.entry(Key::new(&key)).remove();
                        model.remove(&key);
                    }
                    2 => {
                        watermark += delay;
                        let mut due: Vec<_> = model
                            .iter_mut()
                            .filter_map(|(key, (count, timer))| Some((timer.take_if(|t| *t <= watermark)?, key.clone(), *count)))
                            .collect();
                        due.sort();
                        let fired = std::iter::from_fn(|| state.pop_timer(watermark).map(|(t, e)| (t, e.key().to_vec(), *e)));
                        prop_assert_eq!(fired.collect::<Vec<_>>(), due);
                    }
                    _ => {
                        let mut entry = state.entry(Key::new(&key));
                        *entry += 1;
                        entry.wake_at(watermark + delay);
                        let (count, timer) = model.entry(key).or_default();
                        *count += 1;
                        *timer = Some(timer.unwrap_or(i64::MAX).min(watermark + delay));
                    }
                }
                prop_assert_eq!(state.len(), model.len());
            }
        }
    }
}
