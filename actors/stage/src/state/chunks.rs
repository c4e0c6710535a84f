//! Keyed state as bytes: whole key groups, or what has changed in them.
//!
//! A chunk is entries one after another, each `(key, Some((timer, value)))`, or `(key, None)` for a key that
//! was removed. Importing a group's chunks in the order of their export gives its latest state.

use garua_record::encoding::{DecodeError, decode_next, encode_into};
use serde::{Serialize, de::DeserializeOwned};

use super::{Group, KeyBytes, KeyedState, Stored};
use crate::Key;

/// A chunk ends with the first entry that takes it past this size.
const CHUNK_BYTES: usize = 1 << 20;

impl<V: Default + Serialize + DeserializeOwned> KeyedState<V> {
    pub(crate) fn export(&self, key_group: usize) -> Vec<Vec<u8>> {
        let stored = self.groups.get(key_group).into_iter().flat_map(|group| &group.stored);
        chunks(stored.filter_map(Stored::entry))
    }

    pub(crate) fn export_changes(&self, key_group: usize) -> Vec<Vec<u8>> {
        let Some(group) = self.groups.get(key_group) else { return Vec::new() };
        // Removals go first, since a key may have come back.
        let removed = group.removed.iter().map(|key| (key, None));
        chunks(removed.chain(group.changed.iter().filter_map(|at| group.stored[*at as usize].entry())))
    }

    /// How many of the group's keys have changed since it was last saved, and how many it has.
    pub(crate) fn changes(&self, key_group: usize) -> (usize, usize) {
        let count = |group: &Group<V>| (group.changed.len() + group.removed.len(), group.index.len());
        self.groups.get(key_group).map_or((0, 0), count)
    }

    pub(crate) fn mark_saved(&mut self, key_group: usize) {
        let Some(group) = self.groups.get_mut(key_group) else { return };
        group.removed.clear();
        for position in group.changed.drain(..) {
            let stored = &mut group.stored[position as usize];
            (stored.is_listed, stored.was_saved) = (false, stored.is_live);
        }
    }

    pub(crate) fn import(&mut self, mut chunk: &[u8]) -> Result<(), DecodeError> {
        while !chunk.is_empty() {
            let (key, content): (KeyBytes, Option<(Option<i64>, V)>) = decode_next(&mut chunk)?;
            let mut entry = self.entry(Key::new(&key));
            let Some((timer, value)) = content else {
                entry.remove();
                continue;
            };
            *entry = value;
            entry.replace_timer(timer);
        }
        Ok(())
    }
}

type Exported<'a, V> = (&'a KeyBytes, Option<(Option<i64>, &'a V)>);

impl<V> Stored<V> {
    fn entry(&self) -> Option<Exported<'_, V>> {
        self.is_live.then_some((&self.key, Some((self.timer, &self.value))))
    }
}

fn chunks<'a, V: Serialize + 'a>(entries: impl Iterator<Item = Exported<'a, V>>) -> Vec<Vec<u8>> {
    let (mut chunks, mut chunk) = (Vec::new(), Vec::new());
    for entry in entries {
        encode_into(&entry, &mut chunk);
        if chunk.len() >= CHUNK_BYTES {
            chunks.push(std::mem::take(&mut chunk));
        }
    }
    chunks.extend((!chunk.is_empty()).then_some(chunk));
    chunks
}
