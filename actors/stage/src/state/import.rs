//! Loading chunks into keyed state.

use std::thread;

use serde::{Serialize, de::DeserializeOwned};

use super::KeyedState;
use super::chunks::{join_fragments, next_entry};
use super::group::Group;
use super::timers::Slot;
use crate::{KEY_GROUPS, Key, StageError, map_on_threads};

/// An import takes a thread for each so many bytes, up to the limit. Each key group is left to one of them.
const THREAD_BYTES: usize = if cfg!(test) { 32 } else { 1 << 20 };
const MAX_THREADS: usize = 4;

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

impl<V: Default + Serialize + DeserializeOwned + Send> KeyedState<V> {
    pub(crate) fn import_saved(&mut self, chunks: &[(usize, &[u8])]) -> Result<(), StageError> {
        self.import(chunks, Counts::AsSaved)
    }

    pub(super) fn import_one(
        &mut self,
        key_group: usize,
        chunk: &[u8],
        is_change: bool,
    ) -> Result<(), StageError> {
        self.import(&[(key_group, chunk)], if is_change { Counts::AsChanged } else { Counts::AsSaved })
    }

    pub(crate) fn clear(&mut self, key_group: usize) {
        let Some(group) = self.groups.get_mut(key_group) else { return };
        group.preserve_all();
        let times = group.stored.iter().filter_map(|stored| stored.timer).collect();
        group.clear();
        self.timers.withdraw(times, &self.groups);
    }

    fn import(&mut self, chunks: &[(usize, &[u8])], counts: Counts) -> Result<(), StageError> {
        let mut by_group = vec![Vec::new(); KEY_GROUPS];
        for &(key_group, chunk) in chunks {
            let unknown =
                || unreadable(format!("it names key group {key_group}, and there are {KEY_GROUPS}"));
            by_group.get_mut(key_group).ok_or_else(unknown)?.push(chunk);
        }
        self.make_groups();
        // Keys hash evenly, so the groups that came before tell how large a new one will be.
        let group_keys = self.groups.iter().map(Group::len).max().unwrap_or(0);
        let jobs = self.groups.iter_mut().zip(by_group).enumerate();
        let jobs: Vec<_> = jobs.filter(|(_, (_, chunks))| !chunks.is_empty()).collect();
        let threads = threads_for(chunks).min(jobs.len());

        let mut timers = TimerChanges::default();
        let mut outcome = Ok(());
        for (changes, result) in map_on_threads(threads, jobs.into_iter(), |(key_group, (group, chunks))| {
            group.preserve_all();
            if group.stored.is_empty() {
                group.reserve(group_keys + group_keys / 16);
            }
            let mut changes = TimerChanges::default();
            let result =
                chunks.iter().try_for_each(|chunk| group.import(key_group, chunk, counts, &mut changes));
            (changes, result)
        }) {
            timers.set.extend(changes.set);
            timers.withdrawn.extend(changes.withdrawn);
            outcome = outcome.and(result);
        }
        timers.set.sort_by_key(|(time, _)| *time);
        timers.set.into_iter().for_each(|(time, slot)| self.timers.list(time, slot));
        self.timers.withdraw(timers.withdrawn, &self.groups);
        outcome
    }
}

fn threads_for(chunks: &[(usize, &[u8])]) -> usize {
    match chunks.iter().map(|(_, chunk)| chunk.len()).sum::<usize>() / THREAD_BYTES {
        0 | 1 => 1,
        worthwhile => worthwhile.min(MAX_THREADS).min(thread::available_parallelism().map_or(1, usize::from)),
    }
}

impl<V: Default + Serialize + DeserializeOwned> Group<V> {
    fn import(
        &mut self,
        key_group: usize,
        chunk: &[u8],
        counts: Counts,
        timers: &mut TimerChanges,
    ) -> Result<(), StageError> {
        let mut chunk = &*join_fragments(&mut self.fragments, chunk);
        while !chunk.is_empty() {
            let (key, content) = next_entry(&mut chunk)?;
            let key = Key::new(key);
            if key.group() != key_group {
                return Err(unreadable(format!("key group {key_group} has a key of group {}", key.group())));
            }
            let position = match (self.find(key), counts) {
                (Some(position), _) => position,
                (None, Counts::AsSaved) if content.is_none() => continue,
                // The last cut may have a key that was never sent here.
                (None, Counts::AsChanged) if content.is_none() => {
                    self.note_removal(key.bytes);
                    continue;
                }
                (None, Counts::AsSaved) => self.insert(key),
                (None, Counts::AsChanged) => self.insert_changed(key),
            };
            if counts == Counts::AsChanged {
                self.touch(position);
            }
            let stored = &mut self.stored[position as usize];
            stored.was_saved = true;
            let timer = content.as_ref().and_then(|(timer, _)| *timer);
            if timer != stored.timer {
                timers.withdrawn.extend(std::mem::replace(&mut stored.timer, timer));
                timers.set.extend(timer.map(|time| (time, Slot { group: key_group as u32, position })));
            }
            match (content, counts) {
                (Some((_, value)), _) => stored.value = value,
                (None, Counts::AsSaved) => self.remove(position),
                (None, Counts::AsChanged) => self.remove_changed(position),
            }
        }
        Ok(())
    }
}

fn unreadable(cause: String) -> StageError {
    StageError(format!("saved state cannot be read: {cause}"))
}
