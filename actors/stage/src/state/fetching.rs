//! Asking memory for keys before their turn.
//!
//! Finding a key misses the cache up to four times, each depending on the one before. Taking each of those
//! steps for many keys at once lets the misses overlap.

use std::hint::black_box;

use super::group::Group;
use super::timers::Slot;
use crate::Key;
use crate::keys::group_of;

/// How many keys are fetched together.
pub(super) const FETCHED_KEYS: usize = 32;

const LINE_BYTES: usize = 64;
const MAX_PREFETCHED_BYTES: usize = 8 * LINE_BYTES;

/// With fewer keys than this in each group, all of them stay in the cache.
const CACHED_GROUP_KEYS: usize = 32;

/// For the first of these keys. `fetch_rest` is for what a value keeps outside of itself.
#[inline(never)]
pub(super) fn fetch_keys<V>(groups: &[Group<V>], hashes: &[u64], fetch_rest: impl Fn(&V)) {
    let hashes = &hashes[..hashes.len().min(FETCHED_KEYS)];
    let group = hashes.first().and_then(|hash| groups.get(group_of(*hash)));
    if group.is_none_or(|group| group.len() < CACHED_GROUP_KEYS) {
        return;
    }
    fetch_index(groups, hashes);
    let mut guesses = [None; FETCHED_KEYS];
    for (guess, hash) in guesses.iter_mut().zip(hashes) {
        let group = &groups[group_of(*hash)];
        *guess = group.candidates(*hash).next().map(|position| &group.stored[*position as usize]);
        guess.inspect(|stored| prefetch(*stored));
    }
    guesses.iter().flatten().for_each(|stored| fetch_rest(&stored.value));
}

/// For keys whose timers are about to fire, after which many of them are removed.
#[inline(never)]
pub(super) fn fetch_slots<V>(groups: &[Group<V>], slots: &[Slot; FETCHED_KEYS]) {
    if groups[slots[0].group as usize].len() < CACHED_GROUP_KEYS {
        return;
    }
    let stored = || slots.iter().filter_map(|slot| slot.stored(groups));
    stored().for_each(prefetch);
    let mut hashes = [0; FETCHED_KEYS];
    hashes.iter_mut().zip(stored()).for_each(|(hash, stored)| *hash = Key::new(&stored.key).hash);
    fetch_index(groups, &hashes);
    for hash in hashes {
        groups[group_of(hash)].candidates(hash).next().into_iter().for_each(prefetch);
    }
}

/// Beginning a search reads the table, and does not yet branch on what it finds.
#[inline]
fn fetch_index<V>(groups: &[Group<V>], hashes: &[u64]) {
    for hash in hashes {
        black_box(&groups[group_of(*hash)].candidates(*hash));
    }
}

/// Hints that `value` will be used soon. It does not wait for the memory.
#[inline(always)]
pub fn prefetch<T: ?Sized>(value: &T) {
    let (start, bytes) =
        (std::ptr::from_ref(value).cast::<u8>(), size_of_val(value).min(MAX_PREFETCHED_BYTES));
    (0..bytes).step_by(LINE_BYTES).for_each(|offset| prefetch_line(start.wrapping_add(offset)));
    prefetch_line(start.wrapping_add(bytes.saturating_sub(1)));
}

#[inline(always)]
#[allow(unsafe_code, reason = "a prefetch changes nothing that a program can see, and faults on no address")]
fn prefetch_line(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
