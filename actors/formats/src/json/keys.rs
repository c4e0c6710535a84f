//! The keys that an input uses, recognised by their bytes instead of being parsed.

use std::collections::HashMap;
use std::ops::Range;

use garua_record::Schema;
use garua_record::limits::MAX_FIELDS;

use super::syntax::{key_at, skip_space};
use crate::words::{byte, chunk, equal, first};

/// An input whose keys are data, such as device ids, would otherwise fill the table without end.
const MAX_KEYS: usize = 2 * MAX_FIELDS;
const MAX_KEY_BYTES: usize = 256;
/// Keys that collide more than this, by chance or by design, are not learnt.
const MAX_PROBES: usize = 32;
const SLOTS_PER_KEY: usize = 16;
const HEAD_BYTES: usize = 16;

/// One spelling of a key: all that lies between a `{` or `,` and the value, such as ` "temp": `.
pub(crate) struct Key {
    head: u128,
    head_mask: u128,
    pub spelling: Box<[u8]>,
    /// Where in the spelling the quoted name is.
    pub quoted: Range<usize>,
    /// The number of its name. The schema's fields come first, in order.
    pub name: usize,
    /// The key that followed it last time.
    pub next: usize,
}

impl Key {
    /// Matches nothing. It is the first key, and its `next` is the key that opens a record.
    fn none() -> Self {
        Self { head: 1, head_mask: 0, spelling: Box::default(), quoted: 0..0, name: 0, next: 0 }
    }

    #[inline(always)]
    pub(crate) fn is_at(&self, bytes: &[u8], at: usize) -> bool {
        u128::from_le_bytes(chunk(bytes, at)) & self.head_mask == self.head
            && (self.spelling.len() <= HEAD_BYTES || bytes[at..].starts_with(&self.spelling))
    }
}

pub(crate) struct Keys {
    pub keys: Vec<Key>,
    /// Indices of keys by their hash, with linear probing. Zero is empty.
    slots: Vec<u16>,
    names: HashMap<String, usize>,
    field_count: usize,
}

impl Keys {
    pub(crate) fn new(schema: &Schema) -> Self {
        let names: HashMap<_, _> = schema.names().map(str::to_owned).zip(0..).collect();
        Self { keys: vec![Key::none()], slots: vec![0; 16 * SLOTS_PER_KEY], field_count: names.len(), names }
    }

    /// The index in the schema of the field called `name`.
    pub(crate) fn field(&self, name: &str) -> Option<usize> {
        self.names.get(name).copied().filter(|index| *index < self.field_count)
    }

    /// Forgets every key if there is no room for more. Indices of keys and other names are then stale.
    pub(crate) fn make_room(&mut self) {
        if self.keys.len() >= MAX_KEYS {
            self.keys = vec![Key::none()];
            self.slots.fill(0);
            self.names.retain(|_, index| *index < self.field_count);
        }
    }

    /// The index of the key at `at`, which is learnt if it is new.
    #[inline(always)]
    pub(crate) fn find(&mut self, text: &str, at: usize) -> Option<usize> {
        let index = usize::from(self.slots[hash(text.as_bytes(), at) & (self.slots.len() - 1)]);
        if self.keys[index].is_at(text.as_bytes(), at) { Some(index) } else { self.probe(text, at) }
    }

    #[inline(never)]
    fn probe(&mut self, text: &str, at: usize) -> Option<usize> {
        let home = hash(text.as_bytes(), at);
        for slot in (home..home + MAX_PROBES).map(|slot| slot & (self.slots.len() - 1)) {
            match usize::from(self.slots[slot]) {
                0 => return self.learn(text, at, slot),
                index if self.keys[index].is_at(text.as_bytes(), at) => return Some(index),
                _ => {}
            }
        }
        None
    }

    #[cold]
    fn learn(&mut self, text: &str, at: usize, slot: usize) -> Option<usize> {
        let quote = skip_space(text.as_bytes(), at);
        let (key, end) = key_at(text, quote).ok()?;
        let spelling = &text.as_bytes()[at..end];
        let has_line_break = spelling.contains(&b'\n') || spelling.contains(&b'\r');
        if has_line_break || spelling.len() > MAX_KEY_BYTES || self.keys.len() >= MAX_KEYS {
            return None;
        }
        let name_count = self.names.len();
        self.slots[slot] = self.keys.len() as u16;
        self.keys.push(Key {
            head: u128::from_le_bytes(chunk(spelling, 0)),
            head_mask: u128::MAX >> (8 * HEAD_BYTES.saturating_sub(spelling.len())),
            spelling: spelling.into(),
            quoted: quote - at..quote - at + key.text.len(),
            name: *self.names.entry(key.content(&mut String::new()).to_owned()).or_insert(name_count),
            next: 0,
        });
        if self.keys.len() * SLOTS_PER_KEY > self.slots.len() {
            self.grow();
        }
        Some(self.keys.len() - 1)
    }

    fn grow(&mut self) {
        self.slots = vec![0; 2 * self.slots.len()];
        let mask = self.slots.len() - 1;
        for (index, key) in self.keys.iter().enumerate().skip(1) {
            let home = hash(&key.spelling, 0);
            if let Some(slot) = (home..home + MAX_PROBES).find(|slot| self.slots[slot & mask] == 0) {
                self.slots[slot & mask] = index as u16;
            }
        }
    }
}

/// Of the bytes from `at` to the first colon. Short keys of any length take the same branches.
#[inline(always)]
fn hash(bytes: &[u8], at: usize) -> usize {
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
    let head = u128::from_le_bytes(chunk(bytes, at));
    let (low, high) = (head as u64, (head >> 64) as u64);
    let colons = u128::from(equal(low, b':')) | u128::from(equal(high, b':')) << 64;
    let kept = head & (colons ^ colons.wrapping_sub(1));
    let mut sum = (kept as u64) ^ ((kept >> 64) as u64).rotate_left(29);
    if colons == 0 {
        // Long names often differ only near their end.
        for index in HEAD_BYTES..MAX_KEY_BYTES {
            match byte(bytes, at + index) {
                b':' | 0 => break,
                byte => sum = sum.rotate_left(7) ^ u64::from(byte),
            }
        }
    }
    (sum.wrapping_mul(ODD) >> 48) as usize
}

/// The first `,` or `}` from `at` on, if it is near. Short values of any length take the same branches.
#[inline(always)]
pub(crate) fn likely_value_end(bytes: &[u8], at: usize) -> Option<usize> {
    const MAX_VALUE_BYTES: usize = 128;
    (at..at + MAX_VALUE_BYTES).step_by(HEAD_BYTES).find_map(|at| {
        let head = u128::from_le_bytes(chunk(bytes, at));
        let [low, high] =
            [head as u64, (head >> 64) as u64].map(|word| equal(word, b',') | equal(word, b'}'));
        (low | high != 0).then(|| at + first(low) + std::hint::select_unpredictable(low == 0, first(high), 0))
    })
}
