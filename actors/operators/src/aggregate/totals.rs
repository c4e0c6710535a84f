//! What a stage's aggregates remember of one group of records. Zeros and empty slots mean no record.

use std::iter::repeat_n;

use garua_record::{Column, ColumnBuilder, FieldType, Value};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Slot;

/// How many words and slots make up totals.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shape {
    pub(crate) words: usize,
    pub(crate) texts: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Totals<'a> {
    pub(crate) words: &'a [u64],
    pub(crate) texts: &'a [Slot],
}

pub(crate) struct TotalsMut<'a> {
    pub(crate) words: &'a mut [u64],
    pub(crate) texts: &'a mut [Slot],
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct OwnedTotals {
    words: SmallVec<[u64; 6]>,
    texts: Box<[Slot]>,
}

impl Shape {
    /// Of the columns in which totals travel.
    pub(crate) fn kinds(self) -> impl Iterator<Item = FieldType> {
        repeat_n(FieldType::Int, self.words).chain(repeat_n(FieldType::Text, self.texts))
    }
}

impl Totals<'_> {
    /// `builders` has one for each of [`Shape::kinds`]. Gives the bytes of text that they got.
    pub(super) fn write(self, builders: &mut [ColumnBuilder]) -> usize {
        let (words, slots) = builders.split_at_mut(self.words.len());
        self.words.iter().zip(words).for_each(|(word, builder)| builder.push(Value::Int(*word as i64)));
        let written = self.texts.iter().zip(slots).map(|(slot, builder)| {
            let text = slot.to_text();
            builder.push(Value::Text(&text));
            text.len()
        });
        written.sum()
    }

    pub(crate) fn sketch_bytes(self) -> usize {
        self.texts.iter().map(Slot::sketch_bytes).sum()
    }

    #[inline]
    pub(super) fn after(self, offset: Shape) -> Self {
        Self { words: &self.words[offset.words..], texts: &self.texts[offset.texts..] }
    }

    pub(crate) fn to_owned(self) -> OwnedTotals {
        OwnedTotals { words: SmallVec::from_slice(self.words), texts: self.texts.into() }
    }
}

impl TotalsMut<'_> {
    #[inline]
    pub(super) fn after(&mut self, offset: Shape) -> TotalsMut<'_> {
        TotalsMut { words: &mut self.words[offset.words..], texts: &mut self.texts[offset.texts..] }
    }
}

impl OwnedTotals {
    pub(crate) fn empty(shape: Shape) -> Self {
        Self {
            words: SmallVec::from_elem(0, shape.words),
            texts: repeat_n(Slot::default(), shape.texts).collect(),
        }
    }

    /// Makes room for calls that were added since, which have seen no record.
    #[inline]
    pub(crate) fn grow(&mut self, shape: Shape) {
        // Every call has a word.
        if self.words.len() < shape.words {
            self.words.resize(shape.words, 0);
            let mut texts = std::mem::take(&mut self.texts).into_vec();
            texts.resize(shape.texts, Slot::default());
            self.texts = texts.into();
        }
    }

    /// Becomes the totals at `row` of the columns in which they travel, with each sketch still a text.
    pub(super) fn read(&mut self, columns: &[Column], row: usize) {
        let words = self.words.len();
        for (position, column) in columns.iter().enumerate() {
            match column.value(row) {
                Value::Int(word) => self.words[position] = word as u64,
                Value::Text(text) => self.texts[position - words].set_text(text),
                _ => {}
            }
        }
    }

    pub(crate) fn clear(&mut self) {
        self.words.fill(0);
        self.texts.iter_mut().for_each(Slot::clear);
    }

    #[inline]
    pub(crate) fn view(&self) -> Totals<'_> {
        Totals { words: &self.words, texts: &self.texts }
    }

    #[inline]
    pub(crate) fn view_mut(&mut self) -> TotalsMut<'_> {
        TotalsMut { words: &mut self.words, texts: &mut self.texts }
    }
}
