//! The keys' timers, by time.

use std::collections::{BTreeMap, btree_map};

use smallvec::SmallVec;

use super::fetching::{FETCHED_KEYS, fetch_slots, prefetch};
use super::group::{Group, Stored};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    pub(super) group: u32,
    pub(super) position: u32,
}

/// A slot stays listed when its timer is changed or its key removed, and is passed over when its time comes.
#[derive(Default)]
pub(super) struct Timers {
    waiting: BTreeMap<i64, Listed>,
    /// Those of key groups that were taken over. Merging them would take as long as they are many.
    absorbed: Vec<BTreeMap<i64, Listed>>,
    /// The slots of `firing_time` that have yet to fire, the first key last.
    firing: Vec<Slot>,
    firing_time: i64,
}

/// The slots of one time.
#[derive(Default)]
struct Listed {
    /// With sessions or a `ttl`, most times have one key.
    slots: SmallVec<[Slot; 2]>,
    /// How many of them [`Timers::withdraw`] was told of.
    stale: usize,
}

impl Slot {
    /// The position may be vacant.
    #[inline]
    pub(super) fn stored<V>(self, groups: &[Group<V>]) -> Option<&Stored<V>> {
        groups.get(self.group as usize)?.stored.get(self.position as usize)
    }

    /// Its key's state, if that has a timer for `time`.
    #[inline]
    fn waiting_for<V>(self, time: i64, groups: &[Group<V>]) -> Option<&Stored<V>> {
        self.stored(groups).filter(|stored| stored.timer == Some(time))
    }
}

impl Timers {
    #[inline(never)]
    pub(super) fn list(&mut self, time: i64, slot: Slot) {
        self.waiting.entry(time).or_default().slots.push(slot);
    }

    /// Takes note that a timer for each of `times` is gone, and sweeps a time once half of its slots are stale.
    /// A standby copy fires no timer, so nothing else would rid it of them.
    pub(super) fn withdraw<V>(&mut self, mut times: Vec<i64>, groups: &[Group<V>]) {
        times.sort_unstable();
        for same in times.chunk_by(i64::eq) {
            let btree_map::Entry::Occupied(mut entry) = self.waiting.entry(same[0]) else { continue };
            let Listed { slots, stale } = entry.get_mut();
            *stale += same.len();
            if 2 * *stale < slots.len() {
                continue;
            }
            slots.retain(|slot| slot.waiting_for(same[0], groups).is_some());
            // A position that lost this timer and got it again is listed twice.
            slots.sort();
            slots.dedup();
            *stale = 0;
            if slots.is_empty() {
                entry.remove();
            }
        }
    }

    /// `other` has never fired.
    pub(super) fn absorb(&mut self, other: Self) {
        self.absorbed.extend(Some(other.waiting).filter(|waiting| !waiting.is_empty()));
    }

    pub(super) fn next(&self) -> Option<i64> {
        let lists = [&self.waiting].into_iter().chain(&self.absorbed);
        match self.firing.is_empty() {
            true => lists.filter_map(|list| list.keys().next().copied()).min(),
            false => Some(self.firing_time),
        }
    }

    /// The first timer due by `watermark`, which the caller clears.
    #[inline]
    pub(super) fn pop<V>(&mut self, watermark: i64, groups: &[Group<V>]) -> Option<(i64, Slot)> {
        loop {
            if self.firing.len().is_multiple_of(FETCHED_KEYS)
                && let Some(next) = self.firing.last_chunk::<FETCHED_KEYS>()
            {
                fetch_slots(groups, next);
            }
            match self.firing.pop() {
                Some(slot) if slot.waiting_for(self.firing_time, groups).is_some() => {
                    return Some((self.firing_time, slot));
                }
                Some(_) => {}
                None => self.begin_firing(watermark, groups)?,
            }
        }
    }

    /// Sorting by key makes the order of output the same wherever and whenever the state has moved.
    fn begin_firing<V>(&mut self, watermark: i64, groups: &[Group<V>]) -> Option<()> {
        let time = self.next().filter(|time| *time <= watermark)?;
        let mut listed = self.waiting.remove(&time).unwrap_or_default();
        self.absorbed.retain_mut(|list| {
            listed.slots.extend(list.remove(&time).into_iter().flat_map(|more| more.slots));
            !list.is_empty()
        });
        let key = |slot: &Slot| &groups[slot.group as usize].stored[slot.position as usize].key[..];
        let prefixed = |slot: &Slot| Some((prefix(&slot.waiting_for(time, groups)?.key), *slot));
        let mut sorted = Vec::with_capacity(listed.slots.len());
        for slots in listed.slots.chunks(FETCHED_KEYS) {
            slots.iter().filter_map(|slot| slot.stored(groups)).for_each(|stored| prefetch(&stored.key));
            sorted.extend(slots.iter().filter_map(prefixed));
        }
        sorted.sort_unstable_by_key(|([high, low], _)| u128::from(*high) << 64 | u128::from(*low));
        for alike in sorted.chunk_by_mut(|a, b| a.0 == b.0).filter(|alike| alike.len() > 1) {
            alike.sort_unstable_by_key(|(_, slot)| key(slot));
        }
        self.firing.extend(sorted.into_iter().rev().map(|(_, slot)| slot));
        self.firing_time = time;
        Some(())
    }

    #[cfg(test)]
    pub(super) fn slots(&self) -> usize {
        self.waiting.values().map(|listed| listed.slots.len()).sum()
    }
}

/// Numbers that sort as the key's first bytes do. A `u128` would pad what is sorted by a third.
#[inline]
fn prefix(key: &[u8]) -> [u64; 2] {
    let word = |bytes: &[u8]| match bytes.first_chunk() {
        Some(eight) => u64::from_be_bytes(*eight),
        None => {
            bytes.iter().zip((0..8).rev()).fold(0, |word, (byte, at)| word | u64::from(*byte) << (8 * at))
        }
    };
    [word(key), word(key.get(8..).unwrap_or_default())]
}
