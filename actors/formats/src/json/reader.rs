//! JSON objects to columns.
//!
//! A line is tried against the shape of an earlier one, and then read by looking its keys up. Both give up at
//! anything unusual, and [`JsonReader::read_record`] decides. All three must agree on whatever they accept.

use std::collections::HashSet;

use garua_record::Schema;
use garua_record::suggest::quote;
use garua_record::time::TimeFormat;

use super::keys::Keys;
use super::shape::Shape;
use super::syntax::{Kind, Token, for_each_member};
use super::value::{push_token, read_any, read_plain, token_in_line};
use crate::ReadOptions;
use crate::buffer::{ColumnBuffer, fill_with_nulls};
use crate::missing::Markers;
use crate::words::byte;

/// The shape is no longer tried once this many lines in a row have not fitted it,
const MISFITS_TO_GIVE_UP: u32 = 4;
/// and is replaced after this many.
const MISFITS_TO_RESHAPE: u32 = 128;

pub(crate) struct JsonReader {
    schema: Schema,
    field_count: usize,
    is_open: bool,
    time: TimeFormat,
    missing: Markers,
    keys: Keys,
    shape: Shape,
    misfits: u32,
    /// The keys of the last line that was read by looking them up.
    key_order: Vec<usize>,
    /// By name, the last line that put it among the other fields.
    gathered_on: Vec<u64>,
    line_serial: u64,
    scratch: String,
}

impl JsonReader {
    pub(crate) fn new(schema: &Schema, options: &ReadOptions) -> Self {
        Self {
            schema: schema.clone(),
            field_count: schema.names().count(),
            is_open: schema.is_open(),
            time: options.time.clone(),
            missing: Markers::new(options),
            keys: Keys::new(schema, &options.loose_fields),
            shape: Shape::default(),
            misfits: MISFITS_TO_RESHAPE,
            key_order: Vec::new(),
            gathered_on: Vec::new(),
            line_serial: 0,
            scratch: String::new(),
        }
    }

    /// Reads the object at `at` as `row` if it is an ordinary one, and returns where it ends.
    #[inline(always)]
    pub(crate) fn read_quickly(
        &mut self,
        text: &str,
        at: usize,
        columns: &mut [ColumnBuffer],
        row: usize,
    ) -> Option<usize> {
        if self.misfits < MISFITS_TO_GIVE_UP {
            if let Some(end) = self.shape.read(text, at, columns, row, &self.time, &mut self.scratch) {
                self.misfits = 0;
                return Some(end);
            }
            columns.iter_mut().for_each(|column| column.truncate(row));
        }
        self.misfits = self.misfits.saturating_add(1);
        self.read_by_keys(text, at, columns, row)
    }

    #[inline(never)]
    fn read_by_keys(
        &mut self,
        text: &str,
        mut at: usize,
        columns: &mut [ColumnBuffer],
        row: usize,
    ) -> Option<usize> {
        let bytes = text.as_bytes();
        let (fields, others) = columns.split_at_mut(self.field_count);
        let (mut filled, mut has_others) = (0, false);
        self.key_order.clear();
        let mut separator = Some(b',').filter(|_| byte(bytes, at) == b'{')?;
        while separator == b',' {
            let index = self.keys.find(text, at + 1)?;
            self.key_order.push(index);
            let key = &self.keys.keys[index];
            let (start, mut column) = (at + 1 + key.spelling.len(), fields.get_mut(key.name));
            if column.as_ref().is_some_and(|column| column.len() > row) {
                return None;
            }
            filled += usize::from(column.is_some());
            at = if let Some(others) = others.first_mut()
                && column.is_none()
            {
                self.gather(text, start, index, !std::mem::replace(&mut has_others, true), others)?
            } else if let Some(window) = bytes.get(start..)?.first_chunk()
                && let Some(length) = read_plain(window, column.as_deref_mut(), &self.time)
                && matches!(window.get(length), Some(b',' | b'}'))
            {
                start + length
            } else {
                read_any(text, start, column, row, &self.time, &mut self.scratch)?
            };
            separator = byte(bytes, at);
        }
        if separator != b'}' {
            return None;
        }
        if filled < fields.len() {
            fill_with_nulls(fields, row);
        }
        if let Some(others) = others.first_mut() {
            end_others(others, has_others);
        }
        if self.misfits >= MISFITS_TO_RESHAPE && !has_others {
            let keys: Vec<_> = self.key_order.iter().map(|index| &self.keys.keys[*index]).collect();
            (self.shape, self.misfits) = (Shape::new(&keys, self.field_count, columns.len()), 0);
        }
        Some(at + 1)
    }

    /// Adds the value at `at`, of the key numbered `key`, to the record's other fields.
    #[inline(never)]
    fn gather(
        &mut self,
        text: &str,
        at: usize,
        key: usize,
        is_first: bool,
        others: &mut ColumnBuffer,
    ) -> Option<usize> {
        let key = &self.keys.keys[key];
        self.line_serial += u64::from(is_first);
        self.gathered_on.resize(self.gathered_on.len().max(key.name + 1), 0);
        if std::mem::replace(&mut self.gathered_on[key.name], self.line_serial) == self.line_serial {
            return None;
        }
        let (value, end) = token_in_line(text, at)?;
        write_other(&key.spelling[key.quoted.clone()], value, is_first, others);
        Some(end)
    }

    /// It is done for whole columns, which keeps it off the paths that read lines.
    pub(crate) fn drop_missing_numbers(&self, columns: &mut [ColumnBuffer]) {
        if !self.missing.numbers.is_empty() {
            columns.iter_mut().for_each(|column| column.drop_numbers(&self.missing.numbers));
        }
    }

    /// Reads any record as one more row, or says why it cannot be read.
    pub(crate) fn read_record(&mut self, record: &str, columns: &mut [ColumnBuffer]) -> Result<(), String> {
        self.keys.make_room();
        let (mut values, mut unknown) = (vec![None; self.field_count], Vec::new());
        for_each_member(record, |key, value| match self.keys.field(key.content(&mut self.scratch)) {
            Some(index) => values[index] = Some(value),
            None if self.is_open || self.keys.has_loose_fields() => unknown.push((key, value)),
            None => {}
        })?;
        // A field's very name beats any other spelling.
        unknown.retain(|(key, value)| {
            let field = self.keys.loose_field(key.content(&mut self.scratch));
            field.filter(|field| values[*field].is_none()).map(|field| values[field] = Some(*value)).is_none()
        });
        for ((value, column), field) in values.into_iter().zip(&mut *columns).zip(self.schema.fields()) {
            let value = value.unwrap_or(Token { text: "null", kind: Kind::Null });
            let Err(cause) = push_token(value, column, &self.time, &mut self.scratch) else { continue };
            let cause = match value.kind {
                Kind::String { .. } => match value.content(&mut self.scratch).trim_ascii() {
                    text if self.missing.has(text) => {
                        column.push_null();
                        continue;
                    }
                    text => self.missing.advise(cause, text, field.kind),
                },
                _ => cause,
            };
            return Err(format!("field {}: {cause}", quote(&field.name)));
        }
        if let Some(others) = columns.get_mut(self.field_count) {
            // Of keys with one name the last wins, so they are met from the end.
            let mut names = HashSet::new();
            unknown.reverse();
            unknown.retain(|(key, _)| names.insert(key.content(&mut self.scratch).to_owned()));
            for (index, (key, value)) in unknown.iter().rev().enumerate() {
                write_other(key.text.as_bytes(), *value, index == 0, others);
            }
            end_others(others, !unknown.is_empty());
        }
        Ok(())
    }
}

fn write_other(quoted_name: &[u8], value: Token<'_>, is_first: bool, others: &mut ColumnBuffer) {
    others.text.push(if is_first { b'{' } else { b',' });
    others.text.extend_from_slice(quoted_name);
    others.text.push(b':');
    value.write_compact(&mut others.text);
}

#[inline(always)]
fn end_others(others: &mut ColumnBuffer, has_any: bool) {
    if has_any {
        others.text.push(b'}');
        others.end_text();
    } else {
        others.push_null();
    }
}
