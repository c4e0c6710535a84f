//! Asking memory for keys before their turn.
//!
//! Finding a key misses the cache up to four times, each depending on the one before. Taking each of those
//! steps for many keys at once lets the misses overlap.

use std::hint::black_box;
use std::ops::Range;

use super::group::Group;
use super::timers::Slot;
use crate::{Key, Keys};

/// How many keys are fetched together.
pub(super) const FETCHED_KEYS: usize = 32;

const LINE_BYTES: usize = 64;
const MAX_PREFETCHED_BYTES: usize = 8 * LINE_BYTES;

/// Where the keys of the latest rows probably are, by row number. Whoever uses one compares the key.
pub(super) struct Guesses([Slot; FETCHED_KEYS]);

impl Default for Guesses {
    fn default() -> Self {
        Self([Slot::NOWHERE; FETCHED_KEYS])
    }
}

impl Guesses {
    #[inline]
    pub(super) fn of(&self, row: usize) -> Slot {
        self.0[row % FETCHED_KEYS]
    }

    /// `fetch_rest` is for what a value keeps outside of itself.
    #[inline(never)]
    pub(super) fn fetch<V>(
        &mut self,
        groups: &[Group<V>],
        keys: &Keys,
        rows: Range<usize>,
        fetch_rest: impl Fn(&V),
    ) {
        let mut hashes = [(0, 0); FETCHED_KEYS];
        let hashes = &mut hashes[..rows.len()];
        for (hashed, row) in hashes.iter_mut().zip(rows) {
            let key = keys.get(row);
            *hashed = (key.group(), key.hash);
        }
        fetch_index(groups, hashes);
        for (guess, &(group, hash)) in self.0.iter_mut().zip(&*hashes) {
            let position = groups[group].candidates(hash).next().copied();
            *guess = Slot { group: group as u32, position: position.unwrap_or(Slot::NOWHERE.position) };
        }
        let guessed = || self.0[..hashes.len()].iter().filter_map(|slot| slot.stored(groups));
        guessed().for_each(prefetch);
        guessed().for_each(|stored| fetch_rest(&stored.value));
    }
}

/// For keys whose timers are about to fire, after which many of them are removed.
#[inline(never)]
pub(super) fn fetch_slots<V>(groups: &[Group<V>], slots: &[Slot]) {
    let stored = || slots.iter().filter_map(|slot| slot.stored(groups));
    stored().for_each(prefetch);
    let mut hashes = [(0, 0); FETCHED_KEYS];
    for (hashed, key) in hashes.iter_mut().zip(stored().map(|stored| Key::new(&stored.key))) {
        *hashed = (key.group(), key.hash);
    }
    let hashes = &hashes[..slots.len()];
    fetch_index(groups, hashes);
    for &(group, hash) in hashes {
        groups[group].candidates(hash).next().into_iter().for_each(prefetch);
    }
}

/// Beginning a search reads the table, and does not yet branch on what it finds.
#[inline]
fn fetch_index<V>(groups: &[Group<V>], hashes: &[(usize, u64)]) {
    for &(group, hash) in hashes {
        black_box(&groups[group].candidates(hash));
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
