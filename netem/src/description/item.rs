//! A TOML value that knows its place, so that every complaint about it can point there.

use std::{borrow::Cow, fmt::Display};

use toml::{Spanned, de::DeValue};

use super::source::Source;
use crate::error::{Error, Result, unknown};

#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    source: Source<'a>,
    pub(super) key: &'a str,
    key_offset: usize,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Item<'a> {
    pub(super) fn root(source: Source<'a>, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self { source, key: "the file", key_offset: 0, value }
    }

    pub(super) fn error(&self, message: impl Display) -> Error {
        self.source.error(self.value.span().start, message.to_string())
    }

    pub(super) fn key_error(&self, message: impl Display) -> Error {
        self.source.error(self.key_offset, message.to_string())
    }

    fn mistyped(&self, wanted: &str) -> Error {
        let found = self.value.get_ref().type_str();
        self.error(format!("{} must be {wanted}, but this is of the type {found}", self.key.escape_debug()))
    }

    pub(super) fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    pub(super) fn as_bool(&self) -> Option<bool> {
        self.value.get_ref().as_bool()
    }

    /// A table's entries, in the file's order.
    pub(super) fn entries(&self) -> Result<Vec<Self>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.mistyped("a table"))?;
        let entries = table.iter().map(|(key, value)| Self {
            source: self.source,
            key: key.get_ref(),
            key_offset: key.span().start,
            value,
        });
        Ok(entries.collect())
    }

    /// The values of `keys`. The table may have no others, except those of `also`.
    pub(super) fn fields<const N: usize>(&self, keys: [&str; N], also: &[&str]) -> Result<[Option<Self>; N]> {
        let mut fields = [None; N];
        for entry in self.entries()? {
            match keys.iter().position(|key| *key == entry.key) {
                Some(index) => fields[index] = Some(entry),
                None if also.contains(&entry.key) => {}
                None => {
                    return Err(entry.key_error(unknown("key", entry.key, keys.iter().chain(also).copied())));
                }
            }
        }
        Ok(fields)
    }

    pub(super) fn elements(&self) -> Result<Vec<Self>> {
        let array = self.value.get_ref().as_array().ok_or_else(|| self.mistyped("a list"))?;
        Ok(array.iter().map(|value| Self { value, ..*self }).collect())
    }

    /// A string, or a number or boolean as text, so that `delay = 40` is told that it lacks a unit.
    pub(super) fn text(&self) -> Result<Cow<'a, str>> {
        match self.value.get_ref() {
            DeValue::String(text) => Ok(Cow::Borrowed(text)),
            DeValue::Integer(number) => Ok(number.to_string().into()),
            DeValue::Float(number) => Ok(number.as_str().into()),
            DeValue::Boolean(value) => Ok(value.to_string().into()),
            _ => Err(self.mistyped("a string")),
        }
    }

    pub(super) fn parse<T, E: Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T> {
        parse(&self.text()?).map_err(|problem| self.error(format!("{}: {problem}", self.key)))
    }
}
