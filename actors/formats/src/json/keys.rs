//! The keys that an input uses, recognised by their bytes instead of being parsed.

use std::collections::HashMap;
use std::ops::Range;

use garua_record::Schema;
use garua_record::limits::MAX_FIELDS;

use super::syntax::{key_at, skip_space};
use crate::loosely;
use crate::words::{equal, word};

/// An input whose keys are data, such as device ids, would otherwise fill the table without end.
const MAX_KEYS: usize = 2 * MAX_FIELDS;
const MAX_KEY_BYTES: usize = 256;
/// Keys that collide more than this, by chance or by design, are not learnt.
const MAX_PROBES: usize = 32;
const SLOTS_PER_KEY: usize = 16;
const HINTS: usize = 512;
const ODD_MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;
pub(crate) const HEAD_BYTES: usize = 16;

/// Up to [`HEAD_BYTES`] of text, to be compared as words.
#[derive(Clone, Copy)]
pub(crate) struct Head {
    words: [u64; 2],
    masks: [u64; 2],
}

impl Head {
    pub(crate) fn of(text: &[u8]) -> Self {
        let masks = &[0xFF; HEAD_BYTES][..text.len().min(HEAD_BYTES)];
        Self { words: [word(text, 0), word(text, 8)], masks: [word(masks, 0), word(masks, 8)] }
    }

    #[inline(always)]
    pub(crate) fn is_at(&self, bytes: &[u8], at: usize) -> bool {
        word(bytes, at) & self.masks[0] == self.words[0]
            && word(bytes, at + 8) & self.masks[1] == self.words[1]
    }
}

/// One spelling of a key: all that lies between a `{` or `,` and the value, such as ` "temp": `.
pub(crate) struct Key {
    head: Head,
    pub spelling: Box<[u8]>,
    /// Where in the spelling the quoted name is.
    pub quoted: Range<usize>,
    /// The number of its name. The schema's fields come first, in order.
    pub name: usize,
}

impl Key {
    /// The first key, which matches nothing.
    fn none() -> Self {
        Self { head: Head { words: [1; 2], masks: [0; 2] }, spelling: Box::default(), quoted: 0..0, name: 0 }
    }

    #[inline(always)]
    fn is_at(&self, bytes: &[u8], at: usize) -> bool {
        self.head.is_at(bytes, at)
            && (self.spelling.len() <= HEAD_BYTES || bytes[at..].starts_with(&self.spelling))
    }
}

pub(crate) struct Keys {
    pub keys: Vec<Key>,
    /// Indices of keys by their hash, with linear probing. Zero is empty.
    slots: Vec<u16>,
    /// The key last found for each hash of a first word, which is cheaper than the full hash.
    hints: Box<[u16; HINTS]>,
    names: HashMap<String, usize>,
    /// The fields that take other spellings, by their loose names.
    loose: HashMap<String, usize>,
    field_count: usize,
}

impl Keys {
    pub(crate) fn new(schema: &Schema, loose_fields: &[String]) -> Self {
        let names: HashMap<_, _> = schema.names().map(str::to_owned).zip(0..).collect();
        Self {
            keys: vec![Key::none()],
            slots: vec![0; 16 * SLOTS_PER_KEY],
            hints: Box::new([0; HINTS]),
            loose: loose_fields.iter().filter_map(|name| Some((loosely(name), *names.get(name)?))).collect(),
            field_count: names.len(),
            names,
        }
    }

    /// The index in the schema of the field called `name`.
    pub(crate) fn field(&self, name: &str) -> Option<usize> {
        self.names.get(name).copied().filter(|index| *index < self.field_count)
    }

    pub(crate) fn has_loose_fields(&self) -> bool {
        !self.loose.is_empty()
    }

    /// The index of the field that takes `name` as another spelling.
    pub(crate) fn loose_field(&self, name: &str) -> Option<usize> {
        self.has_loose_fields().then(|| self.loose.get(&loosely(name)).copied())?
    }

    /// Forgets every key if there is no room for more. Indices of keys and other names are then stale.
    pub(crate) fn make_room(&mut self) {
        if self.keys.len() >= MAX_KEYS {
            self.keys = vec![Key::none()];
            self.slots.fill(0);
            self.hints.fill(0);
            self.names.retain(|_, index| *index < self.field_count);
        }
    }

    /// The index of the key at `at`, which is learnt if it is new.
    #[inline(always)]
    pub(crate) fn find(&mut self, text: &str, at: usize) -> Option<usize> {
        let hint =
            (to_colon(text.as_bytes(), at).0.wrapping_mul(ODD_MULTIPLIER) >> (64 - HINTS.ilog2())) as usize;
        if !self.keys[usize::from(self.hints[hint])].is_at(text.as_bytes(), at) {
            self.hints[hint] = self.probe(text, at)? as u16;
        }
        Some(usize::from(self.hints[hint]))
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
        // At the end of the text, spaces may be yet to come.
        let is_whole = end < text.len() && !spelling.contains(&b'\n') && !spelling.contains(&b'\r');
        if !is_whole || spelling.len() > MAX_KEY_BYTES || self.keys.len() >= MAX_KEYS {
            return None;
        }
        let (name, name_count) = (key.content(&mut String::new()).to_owned(), self.names.len());
        let field = self.field(&name).or_else(|| self.loose_field(&name));
        self.slots[slot] = self.keys.len() as u16;
        self.keys.push(Key {
            head: Head::of(spelling),
            spelling: spelling.into(),
            quoted: quote - at..quote - at + key.text.len(),
            name: field.unwrap_or_else(|| *self.names.entry(name).or_insert(name_count)),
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

/// The word at `at` without what follows its first colon, and whether it has one.
#[inline(always)]
fn to_colon(bytes: &[u8], at: usize) -> (u64, bool) {
    let word = word(bytes, at);
    let colons = equal(word, b':');
    (word & (colons ^ colons.wrapping_sub(1)), colons != 0)
}

/// Of the bytes from `at` to the first colon.
fn hash(bytes: &[u8], at: usize) -> usize {
    let mut sum = 0_u64;
    for at in (at..at + MAX_KEY_BYTES).step_by(8) {
        let (word, is_last) = to_colon(bytes, at);
        sum = (sum.rotate_left(23) ^ word).wrapping_mul(ODD_MULTIPLIER);
        if is_last {
            break;
        }
    }
    (sum >> 48) as usize
}
