//! JSON objects to columns.
//!
//! A line is first tried by one of two quick readers. They give up at anything unusual, and
//! [`JsonReader::read_record`] then decides. All three must agree on whatever they accept.

use std::collections::HashSet;

use garua_record::suggest::quote;
use garua_record::time::TimeFormat;
use garua_record::{FieldType, Schema};

use super::keys::{Keys, likely_value_end};
use super::string::plain_end;
use super::syntax::{Kind, Token, for_each_member, skip_number};
use crate::buffer::{ColumnBuffer, fill_with_nulls};
use crate::words::byte;

/// Lines in a row with unexpected keys, after which their order is no longer predicted.
const SURPRISES_TO_SCATTER: u32 = 32;
/// Lines that are then read in any order, before prediction gets another try.
const SCATTERED_LINES: u32 = 4000;
const MAX_SCATTERED_NAMES: usize = u64::BITS as usize;

pub(crate) struct JsonReader {
    schema: Schema,
    field_count: usize,
    is_open: bool,
    time: TimeFormat,
    keys: Keys,
    surprising_lines: u32,
    scattered_lines_left: u32,
    /// By name, where its value starts and seems to end in the line being read in any order.
    places: Box<[(usize, usize); MAX_SCATTERED_NAMES]>,
    /// By name, the last line that put it among the other fields.
    gathered_on: Vec<u64>,
    line_serial: u64,
    scratch: String,
}

impl JsonReader {
    pub(crate) fn new(schema: &Schema, time: &TimeFormat) -> Self {
        Self {
            schema: schema.clone(),
            field_count: schema.names().count(),
            is_open: schema.is_open(),
            time: time.clone(),
            keys: Keys::new(schema),
            surprising_lines: 0,
            scattered_lines_left: 0,
            places: Box::new([(0, 0); MAX_SCATTERED_NAMES]),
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
        if byte(text.as_bytes(), at) != b'{' {
            return None;
        }
        if self.scattered_lines_left > 0 {
            self.scattered_lines_left -= 1;
            if let Some(end) = self.read_scattered(text, at + 1, columns, row) {
                return Some(end);
            }
            // Nested values defeat it, and then it should soon give way.
            self.scattered_lines_left /= 8;
            columns.iter_mut().for_each(|column| column.truncate(row));
        }
        self.read_predicted(text, at + 1, columns, row)
    }

    /// Expects each key to be the one that followed the previous key last time.
    #[inline(always)]
    fn read_predicted(
        &mut self,
        text: &str,
        mut at: usize,
        columns: &mut [ColumnBuffer],
        row: usize,
    ) -> Option<usize> {
        let bytes = text.as_bytes();
        let (fields, others) = columns.split_at_mut(self.field_count);
        let (mut previous, mut next) = (0, self.keys.keys[0].next);
        let (mut filled, mut surprises, mut has_others) = (0, 0, false);
        loop {
            let mut key = &self.keys.keys[next];
            if !key.is_at(bytes, at) {
                next = self.keys.find(text, at)?;
                self.keys.keys[previous].next = next;
                (key, surprises) = (&self.keys.keys[next], surprises + 1);
            }
            (previous, next, at) = (next, key.next, at + key.spelling.len());
            at = match (fields.get_mut(key.name), others.first_mut()) {
                (Some(column), _) if column.len() == row => {
                    filled += 1;
                    read_value(text, at, column, &self.time, &mut self.scratch)?
                }
                (Some(_), _) => return None,
                (None, None) => skip_value(text, at)?,
                (None, Some(others)) => {
                    let is_first = !std::mem::replace(&mut has_others, true);
                    self.gather(text, at, previous, is_first, others)?
                }
            };
            match byte(bytes, at) {
                b',' => at += 1,
                b'}' => break,
                _ => return None,
            }
        }
        if filled < fields.len() {
            fill_with_nulls(fields, row);
        }
        if let Some(others) = others.first_mut() {
            end_others(others, has_others);
        }
        self.surprising_lines = if surprises > 0 { self.surprising_lines + 1 } else { 0 };
        if self.surprising_lines >= SURPRISES_TO_SCATTER {
            (self.surprising_lines, self.scattered_lines_left) = (0, SCATTERED_LINES);
        }
        Some(at + 1)
    }

    /// With keys in any order, the processor cannot guess which type comes next. So this only guesses where
    /// each value lies, and then reads the values in a fixed order, which proves the guesses.
    #[inline(never)]
    fn read_scattered(
        &mut self,
        text: &str,
        mut at: usize,
        columns: &mut [ColumnBuffer],
        row: usize,
    ) -> Option<usize> {
        let bytes = text.as_bytes();
        let mut names = 0_u64;
        loop {
            let index = self.keys.find(text, at)?;
            let key = &self.keys.keys[index];
            let start = at + key.spelling.len();
            let end = likely_value_end(bytes, start)?;
            *self.places.get_mut(key.name)? = (start, end);
            if names & 1 << key.name != 0 {
                return None;
            }
            (names, at) = (names | 1 << key.name, end + 1);
            if byte(bytes, end) == b'}' {
                break;
            }
        }
        while names != 0 {
            let name = names.trailing_zeros() as usize;
            let (start, guessed_end) = self.places[name];
            let end = match columns[..self.field_count].get_mut(name) {
                Some(column) => read_value(text, start, column, &self.time, &mut self.scratch)?,
                None if self.is_open => return None,
                None => skip_value(text, start)?,
            };
            if end != guessed_end {
                return None;
            }
            names &= names - 1;
        }
        fill_with_nulls(columns, row);
        Some(at)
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

    /// Reads any record as one more row, or says why it cannot be read.
    pub(crate) fn read_record(&mut self, record: &str, columns: &mut [ColumnBuffer]) -> Result<(), String> {
        self.keys.make_room();
        let (mut values, mut unknown) = (vec![None; self.field_count], Vec::new());
        for_each_member(record, |key, value| match self.keys.field(key.content(&mut self.scratch)) {
            Some(index) => values[index] = Some(value),
            None if self.is_open => unknown.push((key, value)),
            None => {}
        })?;
        for ((value, column), field) in values.into_iter().zip(&mut *columns).zip(self.schema.fields()) {
            let value = value.unwrap_or(Token { text: "null", kind: Kind::Null });
            push_token(value, column, &self.time, &mut self.scratch)
                .map_err(|cause| format!("field {}: {cause}", quote(&field.name)))?;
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

/// Pushes the value at `at`, and returns where it ends.
#[inline(always)]
fn read_value(
    text: &str,
    at: usize,
    column: &mut ColumnBuffer,
    time: &TimeFormat,
    scratch: &mut String,
) -> Option<usize> {
    let bytes = text.as_bytes();
    let end = if byte(bytes, at) != b'"' {
        column.push_plain_number(bytes, at, (b'.', time), |next| next == b',' || next == b'}')
    } else if column.kind == FieldType::Text {
        let end = plain_end(bytes, at + 1);
        (byte(bytes, end) == b'"').then(|| column.push_text(bytes, at + 1, end)).map(|()| end + 1)
    } else {
        column.push_plain_time(bytes, at + 1, |next| next == b'"').map(|end| end + 1)
    };
    end.or_else(|| read_any_value(text, at, column, time, scratch))
}

#[inline(never)]
fn read_any_value(
    text: &str,
    at: usize,
    column: &mut ColumnBuffer,
    time: &TimeFormat,
    scratch: &mut String,
) -> Option<usize> {
    let (value, end) = token_in_line(text, at)?;
    push_token(value, column, time, scratch).ok().map(|()| end)
}

#[inline(always)]
fn skip_value(text: &str, at: usize) -> Option<usize> {
    let bytes = text.as_bytes();
    let end = if byte(bytes, at) == b'"' {
        Some(plain_end(bytes, at + 1) + 1).filter(|end| byte(bytes, end - 1) == b'"')
    } else {
        skip_number(bytes, at)
    };
    end.or_else(|| token_in_line(text, at).map(|(_, end)| end))
}

/// The value at `at` and where the spaces after it end, unless it is invalid or goes on in the next line.
#[inline(never)]
fn token_in_line(text: &str, at: usize) -> Option<(Token<'_>, usize)> {
    let skip_blanks =
        |at: usize| Some(at + text.as_bytes().get(at..)?.iter().position(|byte| *byte != b' ')?);
    let at = skip_blanks(at)?;
    let token = Token::at(text, at).ok()?;
    if token.kind == (Kind::Nested { loose: true })
        && memchr::memchr2(b'\n', b'\r', token.text.as_bytes()).is_some()
    {
        return None;
    }
    Some((token, skip_blanks(at + token.text.len())?))
}

fn push_token(
    value: Token<'_>,
    column: &mut ColumnBuffer,
    time: &TimeFormat,
    scratch: &mut String,
) -> Result<(), String> {
    match (value.kind, column.kind) {
        (Kind::Null, _) => column.push_null(),
        (_, FieldType::Json) => {
            value.write_compact(&mut column.text);
            column.end_text();
        }
        (Kind::Nested { .. }, kind) => {
            return Err(format!(
                "{} is nested and does not fit the type {kind}; declare it as json",
                quote(value.text)
            ));
        }
        _ => column.push_parsed(value.content(scratch), time)?,
    }
    Ok(())
}
