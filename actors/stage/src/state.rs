//! What an operator remembers: for each key a value and at most one timer, kept by key group.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use garua_record::encoding::{DecodeError, decode_next, encode_into};
use hashbrown::HashTable;
use serde::{Serialize, de::DeserializeOwned};
use smallvec::SmallVec;

use crate::{KEY_GROUPS, Key};

/// A chunk ends with the first entry that takes it past this size.
const CHUNK_BYTES: usize = 1 << 20;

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
}

#[derive(Default)]
struct Stored<V> {
    key: SmallVec<[u8; 16]>,
    timer: Option<i64>,
    value: V,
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

impl<V: Default + Serialize + DeserializeOwned> KeyedState<V> {
    /// A chunk is entries one after another, each `(key, timer, value)`.
    pub(crate) fn export(&self, key_group: usize) -> Vec<Vec<u8>> {
        let mut chunks: Vec<Vec<u8>> = Vec::new();
        let Some(group) = self.groups.get(key_group) else { return chunks };
        let mut chunk = Vec::new();
        for position in &group.index {
            let stored = &group.stored[*position as usize];
            encode_into(&(&stored.key, stored.timer, &stored.value), &mut chunk);
            if chunk.len() >= CHUNK_BYTES {
                chunks.push(std::mem::take(&mut chunk));
            }
        }
        chunks.extend((!chunk.is_empty()).then_some(chunk));
        chunks
    }

    pub(crate) fn import(&mut self, mut chunk: &[u8]) -> Result<(), DecodeError> {
        while !chunk.is_empty() {
            let (key, timer, value): (SmallVec<[u8; 16]>, Option<i64>, V) = decode_next(&mut chunk)?;
            let mut entry = self.entry(Key::new(&key));
            *entry = value;
            if let Some(time) = timer {
                entry.wake_at(time);
            }
        }
        Ok(())
    }
}

impl<V: Default> Group<V> {
    fn new() -> Self {
        Self { index: HashTable::new(), stored: Vec::new(), vacant: Vec::new() }
    }

    #[inline(never)]
    fn insert(&mut self, key: Key<'_>) -> u32 {
        let position = self.vacant.pop().unwrap_or_else(|| {
            self.stored.push(Stored::default());
            self.stored.len() as u32 - 1
        });
        self.stored[position as usize].key = SmallVec::from_slice(key.bytes);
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

    /// Forgets the key, its value and its timer.
    pub fn remove(self) {
        let stored = std::mem::take(&mut self.group.stored[self.slot.position as usize]);
        if let Ok(found) =
            self.group.index.find_entry(Key::new(&stored.key).hash, |at| *at == self.slot.position)
        {
            found.remove();
            self.group.vacant.push(self.slot.position);
        }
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

    fn moved(state: &KeyedState<u32>) -> KeyedState<u32> {
        let mut arrived = KeyedState::default();
        (0..KEY_GROUPS)
            .flat_map(|group| state.export(group))
            .for_each(|chunk| arrived.import(&chunk).unwrap());
        arrived
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn behaves_like_a_sorted_map_across_moves(steps in prop::collection::vec((0..8_u8, 0..24_usize, 1..20_i64), 0..200)) {
            let mut state = KeyedState::<u32>::default();
            let mut model: BTreeMap<Vec<u8>, (u32, Option<i64>)> = BTreeMap::new();
            let mut watermark = 0;
            for (action, number, delay) in steps {
                let key = format!("{}{}", "k".repeat(number / 2 * 2), number % 2).into_bytes();
                match action {
                    0 => state = moved(&state),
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
