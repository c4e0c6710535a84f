//! Roughly how much memory keyed state takes.

use garua_record::encoding::encode_into;
use serde::Serialize;

use super::KeyedState;
use super::group::{Group, Stored};

/// Of each key group, so many entries are looked at, until they have taken so much.
const SAMPLES_IN_GROUP: usize = 2;
const SAMPLED_BYTES: usize = 1 << 20;

/// A key's place in the index, among the changed positions, and among the timers.
const BOOKKEEPING_BYTES: usize = 32;

impl<V: Serialize> KeyedState<V> {
    /// What a value holds outside of its entry is taken to be the size of its encoding.
    pub(crate) fn memory_bytes(&self) -> u64 {
        let spread = |group: &'_ Group<V>| group.stored.len().div_ceil(SAMPLES_IN_GROUP).max(1);
        let entries = self.groups.iter().flat_map(|group| {
            group.stored.chunks(spread(group)).filter_map(|run| run.iter().find(|stored| stored.is_live))
        });
        let (mut encoded, mut samples, mut sampled_bytes) = (Vec::new(), 0, 0);
        for stored in entries {
            encoded.clear();
            encode_into(&stored.value, &mut encoded);
            samples += 1;
            sampled_bytes += encoded.len() + if stored.key.spilled() { stored.key.capacity() } else { 0 };
            if sampled_bytes >= SAMPLED_BYTES {
                break;
            }
        }
        let each = (BOOKKEEPING_BYTES + sampled_bytes / samples.max(1) + size_of::<Stored<V>>()) as u64;
        self.groups.iter().map(|group| group.len() as u64 * each).sum()
    }
}
