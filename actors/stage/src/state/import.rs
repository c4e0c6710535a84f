//! Loading chunks into keyed state.

use serde::{Serialize, de::DeserializeOwned};

use super::KeyedState;
use super::chunks::next_entry;
use super::group::Group;
use super::timers::Slot;
use crate::{KEY_GROUPS, Key, StageError};

/// Whether what is imported counts as changed since the last cut.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Counts {
    AsSaved,
    AsChanged,
}

/// What an import does to the timers. Applying it in the order of time spares most cache misses.
#[derive(Default)]
struct TimerChanges {
    set: Vec<(i64, Slot)>,
    withdrawn: Vec<i64>,
}

impl<V: Default + Serialize + DeserializeOwned> KeyedState<V> {
    pub(crate) fn import_saved(&mut self, chunks: &[(usize, &[u8])]) -> Result<(), StageError> {
        self.import(chunks, Counts::AsSaved)
    }

    pub(crate) fn import_changes(&mut self, key_group: usize, chunk: &[u8]) -> Result<(), StageError> {
        self.import(&[(key_group, chunk)], Counts::AsChanged)
    }

    pub(crate) fn clear(&mut self, key_group: usize) {
        let Some(group) = self.groups.get_mut(key_group) else { return };
        group.preserve_all();
        let times = group.stored.iter().filter_map(|stored| stored.timer).collect();
        group.clear();
        self.timers.withdraw(times, &self.groups);
    }

    fn import(&mut self, chunks: &[(usize, &[u8])], counts: Counts) -> Result<(), StageError> {
        let mut timers = TimerChanges::default();
        let outcome = chunks.iter().try_for_each(|&(key_group, chunk)| {
            self.prepare_group(key_group)?.import(key_group, chunk, counts, &mut timers)
        });
        timers.set.sort_by_key(|(time, _)| *time);
        timers.set.into_iter().for_each(|(time, slot)| self.timers.list(time, slot));
        self.timers.withdraw(timers.withdrawn, &self.groups);
        outcome
    }

    fn prepare_group(&mut self, key_group: usize) -> Result<&mut Group<V>, StageError> {
        if key_group >= KEY_GROUPS {
            return Err(unreadable(format!("it names key group {key_group}, and there are {KEY_GROUPS}")));
        }
        if self.groups.is_empty() {
            self.make_groups();
        }
        if self.groups[key_group].stored.is_empty() {
            // Keys hash evenly, so the groups that came before tell how large this one will be.
            let keys = self.groups.iter().map(Group::len).max().unwrap_or(0);
            self.groups[key_group].reserve(keys + keys / 16);
        }
        self.groups[key_group].preserve_all();
        Ok(&mut self.groups[key_group])
    }
}

impl<V: Default + Serialize + DeserializeOwned> Group<V> {
    fn import(
        &mut self,
        key_group: usize,
        mut chunk: &[u8],
        counts: Counts,
        timers: &mut TimerChanges,
    ) -> Result<(), StageError> {
        while !chunk.is_empty() {
            let (key, content) = next_entry(&mut chunk)?;
            let key = Key::new(key);
            if key.group() != key_group {
                return Err(unreadable(format!("key group {key_group} has a key of group {}", key.group())));
            }
            let position = match (self.find(key), counts) {
                (Some(position), _) => position,
                (None, _) if content.is_none() => continue,
                (None, Counts::AsSaved) => self.insert(key),
                (None, Counts::AsChanged) => self.insert_changed(key),
            };
            match counts {
                Counts::AsSaved => self.stored[position as usize].was_saved = true,
                Counts::AsChanged => self.touch(position),
            }
            let stored = &mut self.stored[position as usize];
            let timer = content.as_ref().and_then(|(timer, _)| *timer);
            if timer != stored.timer {
                timers.withdrawn.extend(std::mem::replace(&mut stored.timer, timer));
                timers.set.extend(timer.map(|time| (time, Slot { group: key_group as u32, position })));
            }
            match (content, counts) {
                (Some((_, value)), _) => stored.value = value,
                (None, Counts::AsSaved) => drop(self.remove(position)),
                (None, Counts::AsChanged) => self.remove_changed(position),
            }
        }
        Ok(())
    }
}

fn unreadable(cause: String) -> StageError {
    StageError(format!("saved state cannot be read: {cause}"))
}
